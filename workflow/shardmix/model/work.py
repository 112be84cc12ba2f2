"""The work of each kind of job in a run, in the order of the stages."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from posixpath import dirname
from typing import Any, NamedTuple

from shardmix.memory import budget
from shardmix.model.exports import ExportDataset
from shardmix.model.holdings import Holdings
from shardmix.model.jobs import Shared, Work
from shardmix.model.layout import Layout
from shardmix.model.manifest import Manifest
from shardmix.model.pile_notes import ChunkName, ShardRun
from shardmix.model.plan_file import PlanFile
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.source_map import SourceMap
from shardmix.model.sources import Source, Span
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import PackedPieces
from shardmix.storage.packs import StoredArray
from shardmix.units import count


@dataclass
class DigestWork(Work):
    """Take the checksums of these sources."""

    rule = "digest"
    sources: list[Source]

    def describe(self) -> str:
        return f"take the checksums of {count(len(self.sources), 'file')}"


@dataclass
class IngestWork(Work):
    """Go through these sources, and cache what is found in `folder`."""

    rule = "ingest"
    folder: Path
    sources: list[Source]

    def describe(self) -> str:
        return f"convert or check {count(len(self.sources), 'file')}"


@dataclass
class ScanWork(Work):
    """Label the rows of these units."""

    rule = "scan"
    layout: Layout
    units: list[ScanUnit]

    def describe(self) -> str:
        return f"label {count(sum(unit.stop - unit.start for unit in self.units), 'row')}"


class UnitKeys(NamedTuple):
    """The split keys that the scan of a unit has found."""

    unit: ScanUnit
    keys: StoredArray


@dataclass
class KeyCheckWork(Work):
    """Look for a key that is in two splits."""

    rule = "keys"
    cache_key: str  # under which a passed check is stored
    layout: Layout
    scanned: list[UnitKeys]
    passes: int  # Each pass looks at a share of the keys that fits in memory.

    def describe(self) -> str:
        return "look for a key that is in two splits"


@dataclass(frozen=True)
class ParquetOptions:
    compression: str
    level: int | None
    row_group_rows: int | None  # None lets the writer choose
    list_stats: bool = False

    def row_group_bytes(self, shard_bytes: int, shard_rows: int) -> float:
        """About what one row group of such a shard takes when decoded."""
        return shard_bytes * min(1, self.row_group_rows / shard_rows) if self.row_group_rows else budget.ROW_GROUP


@dataclass(frozen=True)
class Shard:
    """A shard that a job is to write."""

    index: int  # in the plan, across all splits
    iteration: int  # its place in the version, which also has the shards that are no longer planned
    path: str  # within the version
    key: str  # in the store
    rows: int
    salt: int | None  # shuffles the slots. With None they are the final order.


def by_band(shards: Iterable[Shard], band_shards: int) -> dict[int, list[Shard]]:
    """The shards of each band of `band_shards` neighbours. They must come in the order of the plan."""
    return {band: list(own) for band, own in groupby(shards, lambda shard: shard.index // band_shards)}


class WritesShards(Work):
    shards: list[Shard]

    @property
    def iterations(self) -> list[int]:
        return [shard.iteration for shard in self.shards]

    def describe(self) -> str:
        """Such as `iterations 0-3 (train/shard-000000 to 000003)`, for each run of neighbours in one split."""
        runs: list[list[Shard]] = []
        for shard in sorted(self.shards, key=lambda each: each.iteration):
            last = runs[-1][-1] if runs else None
            if not last or last.iteration + 1 != shard.iteration or dirname(last.path) != dirname(shard.path):
                runs.append([])
            runs[-1].append(shard)
        return ", ".join(_describe_run(run[0], run[-1]) for run in runs)


def _describe_run(first: Shard, last: Shard) -> str:
    start, stop = (shard.path.removesuffix(".parquet") for shard in (first, last))
    if first is last:
        return f"iteration {first.iteration} ({start})"
    return f"iterations {first.iteration}-{last.iteration} ({start} to {stop.rpartition('-')[2]})"


@dataclass
class ReadSpec:
    """Rows for a job to read, and where the plan puts them."""

    layout: Layout
    seed: int
    spans: dict[int, Span]  # those that the pieces refer to, by number
    packed: PackedPieces  # Their `shard` is an index in the plan, and their `lap` one in the ShuffleTable.
    unhashed: list[Source]  # The job also takes the checksums of these.


@dataclass
class MixWork(WritesShards):
    """Read the rows of some shards, and write those shards."""

    rule = "mix"
    reading: ReadSpec
    shards: list[Shard]  # in the order in which to finish them
    options: ParquetOptions


@dataclass(frozen=True)
class LapShuffle:
    """All that it takes to find the shard and the slot of any row of one lap, under `shuffle: global`."""

    start: int  # where the lap starts in its stream
    size: int
    salt: int  # of the permutation
    cuts: Ints  # the boundaries of the shards in the stream
    first_slots: Ints  # the slot at which the stream starts in each shard
    first_shard: int  # the index of the first of these shards in the plan


@dataclass(eq=False)
class ShuffleTable(Shared):
    laps: list[LapShuffle]
    shards: int  # in the whole plan


class SourceChunk(NamedTuple):
    source: Source
    number: int

    @property
    def name(self) -> ChunkName:
        return ChunkName(self.source.group, self.source.name, self.number)

    @property
    def start(self) -> int:
        return self.source.footer.edges[self.number]

    @property
    def stop(self) -> int:
        return self.source.footer.edges[self.number + 1]


@dataclass
class DealShare:
    """The chunks that one job or thread reads under `shuffle: global`."""

    reading: ReadSpec
    shuffle: ShuffleTable
    chunks: list[SourceChunk]


@dataclass
class GlobalMixWork(WritesShards):
    """`shuffle: global` in one pass, for rows that all fit in memory: read everything, and then write the shards."""

    rule = "mix"
    variant = "global"
    shares: list[DealShare]  # Each has a thread.
    shards: list[Shard]
    options: ParquetOptions


@dataclass
class DealWork(Work):
    """The first of two passes of `shuffle: global`: read some chunks, and write their rows to a pile, by band."""

    rule = "deal"
    share: DealShare
    pile: Path
    wanted: list[ShardRun]  # the shards that are still missing. The rows of others are dropped.
    band_shards: int  # Shard i is in band `i // band_shards`.
    cached_on: str | None  # the boot whose page cache will hold the pile, or None if it must be synced

    def describe(self) -> str:
        shards = sum(run.stop - run.start for run in self.wanted)
        return f"deal {count(len(self.share.chunks), 'chunk')} to {count(shards, 'shard')}"


@dataclass(eq=False)
class PileList(Shared):
    paths: list[Path]


@dataclass
class GatherWork(WritesShards):
    """The second pass: collect the rows of some whole bands from all piles, and write their shards."""

    rule = "gather"
    layout: Layout
    piles: PileList
    shards: list[Shard]  # in the order of the plan
    options: ParquetOptions
    band_shards: int
    most_bands: int  # into which the job may deal a band again at one time
    # Whether to free the parts of piles that are used up. On a shared file system all nodes would fight for the locks.
    frees_piles: bool


@dataclass(frozen=True)
class ShardExport:
    """A shard that a job is to export."""

    path: str  # within the version
    rows: int
    shard_key: str
    source: Path  # where its file is, or will be
    sha256: str | None  # None if this run has yet to write it, and then its receipt has that
    key: str  # of the export in the store


@dataclass
class ExportWork(Work):
    """Write some finished shards as HDF5 files."""

    rule = "export"
    datasets: list[ExportDataset]
    exports: list[ShardExport]

    def describe(self) -> str:
        return f"write {count(len(self.exports), 'shard')} as HDF5"


@dataclass
class PublishWork(Work):
    """Publish the stored shards as a version."""

    rule = "publish"
    manifest: Manifest  # without its id, its time, and the sizes and checksums of the shards
    plan_file: PlanFile
    holdings: Holdings | None  # of an output that grows
    plan_hash: str  # lets the next run see that it would publish the same again
    source_map: SourceMap
    settings: dict[str, Any]  # those of the config that enter the version's id
    kept: set[str]  # the paths of the shards that are taken from the previous version as they are
    tallies: list[str]  # the keys of the counts that add up to the version's distributions

    def describe(self) -> str:
        return f"publish {count(len(self.manifest.shards), 'shard')}"
