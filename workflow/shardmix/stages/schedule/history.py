"""What `update: append` has published so far.

Published shards stay as the manifest lists them. Their generations are planned again all the same, because that shows
which rows are still waiting. This needs the values that each generation was planned with, so the manifest records them.
"""

from functools import cached_property
from statistics import fmean

from shardmix.model.manifest import ClosedGenerations, Generation, ShardEntry
from shardmix.model.plan_file import Iteration, PlanFile
from shardmix.model.versions import PublishedVersion


class History:
    def __init__(self, version: PublishedVersion) -> None:
        self.version = version
        manifest = version.manifest
        count = 1 + max(source.generation for source in manifest.sources)
        self.generations = manifest.generations or [Generation()] * count
        self.closed = manifest.closed
        self.shards = {shard.path: shard for shard in manifest.shards}
        # The paths of the shards that would now be written differently.
        self.outdated = {shard.path for shard in manifest.shards if shard.outdated}

    def shards_of(self, split: str) -> list[ShardEntry]:
        return self.version.manifest.splits[split].shards

    def first_shard_rows(self, split: str) -> int:
        """The mean rows of the first generation's shards."""
        rows = [shard.rows for shard in self.shards_of(split) if shard.generation == 0]
        return sum(rows) // len(rows)

    def first_shard_measure(self, split: str) -> float:
        """The mean measure of the first generation's shards."""
        return fmean(sum(shard.amounts.values()) for shard in self.shards_of(split) if shard.generation == 0)

    def available(self, split: str) -> dict[str, int]:
        """The rows that each group has offered to the split."""
        return {group: counts.available for group, counts in self.version.manifest.splits[split].groups.items()}

    def all_closed(self, split: str) -> ClosedGenerations:
        """The record that closes all published generations of the split."""
        unused = {group: counts.unused for group, counts in self.version.manifest.splits[split].groups.items()}
        return ClosedGenerations(len(self.generations), len(self.shards_of(split)), self.available(split), unused)

    @cached_property
    def iterations(self) -> dict[str, Iteration]:
        """The published plan by each shard's path, or nothing if `plan.json` is lost."""
        plan = PlanFile.of_version(self.version.path)
        if plan is None or len(plan.iterations) != len(self.shards):
            return {}
        return dict(zip(self.shards, plan.iterations, strict=True))
