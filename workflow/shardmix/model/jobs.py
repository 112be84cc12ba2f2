"""What a job is told. The head writes a spec once, and the job never sees the live config."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmix.memory.gauge import Gauge
from shardmix.storage.workspace import Workspace

if TYPE_CHECKING:
    from shardmix.model.layout import Layout
    from shardmix.model.manifest import Manifest
    from shardmix.model.plan_file import PlanFile
    from shardmix.model.source_map import SourceMap
    from shardmix.model.sources import Source, Span
    from shardmix.plan.keyed import Ints
    from shardmix.plan.streams import Pieces


@dataclass
class Job:
    rule: str
    work: Any
    cost: int  # bytes decoded and encoded
    needs: int  # the resident memory with which it runs at full speed
    steps: int = 1  # how often it reports progress
    shared: Any = None  # a large part of the spec that several jobs have in common
    threads: int = 1


@dataclass
class Stage:
    """Jobs that can be planned together. The next stage is planned when they are all done."""

    jobs: list[Job]
    last: bool = False


@dataclass
class JobContext:
    """What a running job has to hand."""

    workspace: Workspace
    run: Path
    gauge: Gauge
    threads: int = 1
    shared: Any = None
    advance: Callable[[], object] = lambda: None
    decoded: int = 0  # bytes, for the job's receipt
    spilled: int = 0


@dataclass(frozen=True)
class ParquetOptions:
    compression: str
    level: int | None
    row_group_rows: int | None
    list_stats: bool = False


@dataclass(frozen=True)
class Shard:
    index: int  # in the plan
    key: str
    rows: int
    salt: int | None  # shuffles the slots


@dataclass(frozen=True)
class LapShuffle:
    """Sends a position in a permuted lap to its shard and slot."""

    start: int
    size: int
    salt: int
    cuts: "Ints"
    slots: "Ints"
    first: int  # the plan's index of the first shard


@dataclass
class ShuffleTable:
    """What all deal jobs share."""

    laps: list[LapShuffle]
    shards: int  # in the whole plan


@dataclass
class ReadSpec:
    """Rows to read, and where they go."""

    layout: "Layout"
    seed: int
    spans: "dict[int, Span]"
    pieces: "Pieces"
    unhashed: "list[Source]"  # this job also records their checksums


@dataclass
class MixWork:
    reading: ReadSpec
    shards: list[Shard]  # in the order in which to finish them
    encoding: ParquetOptions


@dataclass
class DealWork:
    reading: ReadSpec
    chunks: "list[tuple[Source, int]]"
    pile: Path
    wanted: list[tuple[int, int]]  # runs of the shards that are still missing
    cached_on: str | None  # the boot whose page cache holds the pile, or None if it must be synced


@dataclass
class GatherWork:
    layout: "Layout"
    piles: list[Path]
    shards: list[Shard]
    encoding: ParquetOptions
    local: bool  # on a shared file system, freeing parts of piles would make all nodes fight for their locks


@dataclass
class PublishWork:
    """All of a version that is known before its shards are."""

    manifest: "Manifest"  # without its id, its time, and the sizes and checksums of the shards
    plan_file: "PlanFile"
    plan_hash: str  # lets the next run see that it would publish the same again
    source_map: "SourceMap"
    settings: dict[str, Any]  # those of the config that enter the version's id
    kept: set[str]  # the paths of the shards that are taken from the previous version as they are
