"""The job that writes a run's plan file. The head has worked the plan out, since it holds all the footers."""

from shardmix.model.jobs import JobContext
from shardmix.model.run_plan import RUN_PLAN, PlanWork
from shardmix.storage import disk, records


def write_plan(work: PlanWork, context: JobContext) -> None:
    disk.write_json(context.run_folder / RUN_PLAN, records.to_json(work.plan), synced=False)  # Only this run reads it.
    context.advance()
