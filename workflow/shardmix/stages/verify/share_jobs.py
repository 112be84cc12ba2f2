"""Planning the jobs that work through the records in shares, so that each share fits in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardmix.config.model import Config
from shardmix.memory import budget
from shardmix.model.jobs import Job, Work
from shardmix.model.sources import Source
from shardmix.model.versions import PublishedVersion
from shardmix.plan import packing
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.verify import findings, records
from shardmix.stages.verify.records import Mask, Shares
from shardmix.stages.verify.work import Allowance, CompareWork, EntityWork, KeyWork, Labels, StrataWork

_COPIES = 8  # a job needs up to this many times the bytes of the records that it has read


def labels_of(config: Config) -> Labels | None:
    if config.keep_together:
        return "entities"
    return "strata" if config.stratify else None


def labelled_shards(config: Config, version: PublishedVersion) -> Mask:
    """Marks the shards that must have whole entities, or their shares of the strata."""
    splits = version.manifest.splits.values()
    shuffled = np.array([split.shuffle == "global" for split in splits for _ in split.shards])
    return shuffled if config.stratify else np.full(len(shuffled), bool(config.keep_together))


@dataclass(frozen=True)
class ShareJobs:
    config: Config
    version: PublishedVersion
    folder: Path
    sizing: JobSizing

    def scratch_bytes(self) -> int:
        """An estimate that takes every source row as selected, and the tallies of the strata as few."""
        config = self.config
        source_rows: int = sum(entry.rows for entry in self.version.manifest.sources)
        rows: int = source_rows + sum(entry.rows for entry in self.version.shards)
        size = rows * (records.LABELLED_ROW if labels_of(config) else records.ROW).itemsize
        if config.keep_together:
            size += rows * records.MEMBER.itemsize
        if (config.split_key or config.keep_together) and len(config.all_splits) > 1:
            size += source_rows * records.KEY.itemsize
        return size

    def for_rows(self, allowances: list[Allowance], sources: list[Source]) -> list[Job[Work]]:
        """The jobs that compare the rows, and those that look for a key in two splits."""
        groups = [list(self.config.groups).index(source.group) for source in sources]
        jobs = self._jobs("rows", lambda shares: CompareWork(shares, allowances, groups, labels_of(self.config)))
        if records.files(self.folder, "keys"):
            jobs += self._jobs("keys", KeyWork)
        self.sizing.give_threads(jobs)
        return jobs

    def for_labels(self) -> list[Job[Work]]:
        """The jobs that check the entities or the strata, once the rows have been compared."""
        jobs = self._for_entities() if self.config.keep_together else self._for_strata()
        self.sizing.give_threads(jobs)
        return jobs

    def _for_entities(self) -> list[Job[Work]]:
        most, shard_rows = self._room // records.MEMBER.itemsize, [shard.rows for shard in self.version.shards]
        return self._jobs("entities", lambda shares: EntityWork(shares, most, shard_rows), uneven=True)

    def _for_strata(self) -> list[Job[Work]]:
        numbers: dict[tuple[str, int], int] = {}
        peers = np.array(
            [
                numbers.setdefault((name, shard.generation), len(numbers))
                for name, split in self.version.manifest.splits.items()
                for shard in split.shards
            ]
        )
        compared = findings.of("compare", self.folder)
        untraced = findings.untraced(compared, "untraced", len(peers))
        in_group = findings.untraced(compared, "untraced_in_group", len(peers))
        most, stratified = self._room // records.TALLY.itemsize, labelled_shards(self.config, self.version)
        return self._jobs(
            "strata", lambda shares: StrataWork(shares, most, stratified, peers, untraced, in_group), uneven=True
        )

    @property
    def _room(self) -> int:
        """The bytes of records that a job may read at a time."""
        return budget.usable(self.sizing.limit) // _COPIES

    def _jobs(self, name: str, work: Callable[[Shares], Work], uneven: bool = False) -> list[Job[Work]]:
        """Shares are `uneven` where many records have one hash. A job then divides those that are too large."""
        size = sum(path.stat().st_size for path in records.files(self.folder, name))
        count = 1 + size // self._room
        runs = packing.runs([1] * count, self.sizing.job_count(4 * size, count))
        needs = budget.limit_for(_COPIES * (min(size, self._room) if uneven else size / count))
        cost = 4 * size // len(runs)
        return [Job(work(Shares(self.folder, run, count)), cost, needs, len(run)) for run in runs]
