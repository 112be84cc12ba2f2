"""All that a run means to publish: the plan of the shards, and what follows from it."""

from dataclasses import dataclass
from functools import cached_property

from shardmix.config.shaping import shaping
from shardmix.run.run import Run
from shardmix.stages.export.planning import ExportPlan
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.tally.planning import Tallies
from shardmix.storage import disk


@dataclass(frozen=True)
class PlannedVersion:
    """Each part goes through the whole plan, so it is built once, when it is first needed."""

    run: Run
    plan: DatasetPlan

    @cached_property
    def exports(self) -> ExportPlan:
        return ExportPlan.of(self.plan)

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies.of(self.plan, self.run.workspace)

    @cached_property
    def plan_hash(self) -> str:
        """A hash of the plan, by which a later run sees that it would publish the same version again."""
        plan, config = self.plan, self.run.config
        sources = [(source.identity, source.content_id, source.generation) for source in plan.sources]
        skipped = [file.identity for file in self.run.found.bad]
        # A rebuild has the same keys as an append that keeps outdated shards, and must still replace those.
        further = [*plan.outdated, *self.exports.keys]
        further += ["incremental"] if config.update == "incremental" else []  # A switch to it records the holdings.
        return disk.digest(plan.keys, sources, skipped, shaping(config), *further)
