"""What `update: append` or `incremental` has published so far.

Under `append`, published shards stay as the manifest lists them. Their generations are planned again all the same,
because that shows which rows are still waiting. This needs the values that each generation was planned with, so the
manifest records them. `incremental` cannot plan from sources that are gone, and has the `holdings` instead.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

from shardmix.model.holdings import Holdings, unpacked
from shardmix.model.manifest import ClosedGenerations, Generation, ShardEntry
from shardmix.model.plan_file import Iteration, PlanFile
from shardmix.model.versions import PublishedVersion


class History:
    def __init__(self, version: PublishedVersion, work: Path) -> None:
        self._work = work
        self.version = version
        manifest = version.manifest
        count = 1 + max(source.generation for source in manifest.sources)
        self.generations = manifest.generations or [Generation()] * count
        self.closed = manifest.closed
        self.shards = {shard.path: shard for shard in manifest.shards}
        # The paths of the shards that would now be written differently.
        self.outdated = {shard.path for shard in manifest.shards if shard.outdated}
        self.damaged: set[str] = set()  # Under `incremental`, the paths of those that must be made again.

    def shards_of(self, split: str) -> list[ShardEntry]:
        return self.version.manifest.splits[split].shards

    def first_shard_rows(self, split: str) -> int:
        """The mean rows that the first generation's shards were published with."""
        if recorded := self.generations[0].shard_rows.get(split):
            return recorded
        rows = [shard.rows for shard in self.shards_of(split) if shard.generation == 0]
        return sum(rows) // len(rows)

    def first_shard_measure(self, split: str) -> float:
        """The same for their measure."""
        if recorded := self.generations[0].shard_measure.get(split):
            return recorded
        return fmean(sum(shard.amounts.values()) for shard in self.shards_of(split) if shard.generation == 0)

    def first_with_sizes(self) -> Generation:
        """The record of the first generation with the size of its shards, which must outlast them."""
        splits = self.version.manifest.splits
        if self.version.manifest.config.get("measure"):
            return replace(self.generations[0], shard_measure={name: self.first_shard_measure(name) for name in splits})
        return replace(self.generations[0], shard_rows={name: self.first_shard_rows(name) for name in splits})

    def numbers(self, split: str) -> dict[int, range]:
        """The numbers in the names of each generation's shards."""
        found = defaultdict(list)
        for shard in self.shards_of(split):
            found[shard.generation].append(shard.number)
        return {generation: range(own[0], own[-1] + 1) for generation, own in found.items()}

    @cached_property
    def holdings(self) -> Holdings:
        """The rows that each generation holds, from the version's file or from the copy among the work files.

        A file counts only if it has the manifest's shard keys, and of two that do, the more complete one.
        """
        keys = defaultdict(list)
        for name, split in self.version.manifest.splits.items():
            for shard in split.shards:
                keys[name, shard.generation].append(shard.key)
        found = [Holdings.in_folder(folder) for folder in (self._work, self.version.path)]
        own = [each for each in found if all(keys[one.split, one.generation] == one.keys for one in each.sections)]
        return max(own, key=lambda each: len(each.sections), default=Holdings([], []))

    def lacks_holdings(self, generations: Collection[int]) -> bool:
        """Whether one of these generations should have a record of its rows, and that is lost or damaged."""
        manifest = self.version.manifest
        if manifest.config["update"] != "incremental":  # The others' generations can be planned again.
            return False
        recorded = {(each.split, each.generation): each.pieces for each in self.holdings.sections}
        published = {(name, shard.generation) for name in manifest.splits for shard in self.shards_of(name)}
        return any(unpacked(recorded.get(own, "")) is None for own in published if own[1] in generations)

    @cached_property
    def row_keys(self) -> dict[str, str]:
        """Those of the `holdings`, by the keys of their shards."""
        return {key: own for each in self.holdings.sections for key, own in zip(each.keys, each.row_keys, strict=False)}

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
