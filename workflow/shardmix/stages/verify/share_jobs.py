"""Planning the jobs that work through the records in shares, so that each share fits in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from shardmix.config.model import Config
from shardmix.memory import budget
from shardmix.model.jobs import Job, Work
from shardmix.model.sources import Source
from shardmix.model.versions import PublishedVersion
from shardmix.plan import packing
from shardmix.plan.keyed import Ints
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.verify import sorted_files
from shardmix.stages.verify.findings import (
    CopyFindings,
    EntityFindings,
    Findings,
    HashFindings,
    KeyFindings,
    RowFindings,
    ShardCount,
    StrataFindings,
)
from shardmix.stages.verify.sorted_files import Mask, Shares
from shardmix.stages.verify.upsampled import BinAllowances
from shardmix.stages.verify.work import Allowance, CompareWork, CopyWork, EntityWork, KeyWork, Labels, StrataWork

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
    findings: Findings
    sizing: JobSizing

    def scratch_bytes(self) -> int:
        """An estimate that takes every source row as selected, and the tallies of the strata as few."""
        config = self.config
        source_rows: int = sum(entry.rows for entry in self.version.manifest.sources)
        rows: int = source_rows + sum(entry.rows for entry in self.version.shards)
        size = rows * sorted_files.row_type(bool(labels_of(config)), bool(config.measure)).itemsize
        if config.keep_together:
            size += rows * sorted_files.MEMBER.itemsize
        if (config.split_key or config.keep_together) and len(config.all_splits) > 1:
            size += source_rows * sorted_files.KEY.itemsize
        if config.dedupe:
            size += source_rows * (sorted_files.VALUE.itemsize + sorted_files.COPY.itemsize)
        return size

    def for_copies(self) -> list[Job[Work]]:
        """The jobs that find the rows which `dedupe` must drop."""
        most = self._room // sorted_files.VALUE.itemsize

        def work(shares: Shares) -> CopyWork:
            return CopyWork(shares, self.findings.expect(CopyFindings), most, self.findings.folder)

        names = [name for hashed in self.findings.load(HashFindings) for name in hashed.value_files]
        jobs = self._jobs(names, work, uneven=True)
        self.sizing.give_threads(jobs)
        return jobs

    def for_rows(self, allowances: list[Allowance], sources: list[Source]) -> list[Job[Work]]:
        """The jobs that compare the rows, and those that look for a key in two splits."""
        groups = [list(self.config.groups).index(source.group) for source in sources]
        folder, labels, measured = self.findings.folder, labels_of(self.config), bool(self.config.measure)
        bins = BinAllowances.of(self.config, self.version.manifest, first=len(allowances))

        def compare(shares: Shares) -> CompareWork:
            findings = self.findings.expect(RowFindings)
            return CompareWork(shares, findings, allowances, folder, groups, labels, measured, bins)

        hashed = self.findings.load(HashFindings)
        jobs = self._jobs([name for found in hashed for name in found.row_files], compare)
        if key_files := [name for found in hashed for name in found.key_files]:
            jobs += self._jobs(key_files, lambda shares: KeyWork(shares, self.findings.expect(KeyFindings)))
        self.sizing.give_threads(jobs)
        return jobs

    def for_labels(self) -> list[Job[Work]]:
        """The jobs that check the entities or the strata, once the rows have been compared."""
        jobs = self._for_entities() if self.config.keep_together else self._for_strata()
        self.sizing.give_threads(jobs)
        return jobs

    def _for_entities(self) -> list[Job[Work]]:
        most, shard_rows = self._room // sorted_files.MEMBER.itemsize, [shard.rows for shard in self.version.shards]
        names = [name for hashed in self.findings.load(HashFindings) for name in hashed.entity_files]
        names += [name for compared in self.findings.load(RowFindings) for name in compared.label_files]

        def work(shares: Shares) -> EntityWork:
            return EntityWork(shares, self.findings.expect(EntityFindings), most, shard_rows)

        return self._jobs(names, work, uneven=True)

    def _for_strata(self) -> list[Job[Work]]:
        numbers: dict[tuple[str, int], int] = {}
        peers = np.array(
            [
                numbers.setdefault((name, shard.generation), len(numbers))
                for name, split in self.version.manifest.splits.items()
                for shard in split.shards
            ]
        )
        compared = self.findings.load(RowFindings)
        untraced = self._by_shard(count for found in compared for count in found.untraced)
        in_group = self._by_shard(count for found in compared for count in found.untraced_in_group)
        most, stratified = self._room // sorted_files.TALLY.itemsize, labelled_shards(self.config, self.version)

        def work(shares: Shares) -> StrataWork:
            return StrataWork(shares, self.findings.expect(StrataFindings), most, stratified, peers, untraced, in_group)

        return self._jobs([name for found in compared for name in found.label_files], work, uneven=True)

    def _by_shard(self, counts: Iterable[ShardCount]) -> Ints:
        rows = np.zeros(len(self.version.shards), np.int64)
        for count in counts:
            rows[count.shard] += count.rows
        return rows

    @property
    def _room(self) -> int:
        """The bytes of records that a job may read at a time."""
        return budget.usable(self.sizing.limit) // _COPIES

    def _jobs(self, names: list[str], work: Callable[[Shares], Work], uneven: bool = False) -> list[Job[Work]]:
        """The jobs that share out the sorted files with these names.

        Shares are `uneven` where many records have one hash. A job then divides those that are too large.
        """
        paths = [self.findings.folder / name for name in names]
        size = sum(path.stat().st_size for path in paths)
        count = 1 + size // self._room
        runs = packing.runs([1] * count, self.sizing.job_count(4 * size, count))
        needs = budget.limit_for(_COPIES * (min(size, self._room) if uneven else size / count))
        cost = 4 * size // len(runs)
        return [Job(work(Shares(paths, run, count)), cost, needs, len(run)) for run in runs]
