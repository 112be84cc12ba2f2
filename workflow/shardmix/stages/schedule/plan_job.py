"""The job that writes a run's plan file. The head has worked the plan out, since it holds all the footers."""

from shardmix.model.jobs import JobContext
from shardmix.model.run_plan import RUN_PLAN, PlanWork
from shardmix.storage import records


def write_plan(work: PlanWork, context: JobContext) -> None:
    records.save(context.run_folder / RUN_PLAN, work.plan, synced=False)  # Only this run reads it.
    context.advance()
