"""What the jobs of a deep check are told. Each must save its findings at the path `findings`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardmix.model.jobs import Work
from shardmix.model.layout import Layout
from shardmix.model.manifest import ShardEntry
from shardmix.model.overlaps import SharedRows
from shardmix.model.scan_rules import ScanRules
from shardmix.model.sources import Source
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.sorted_files import Mask, Shares
from shardmix.stages.verify.upsampled import BinAllowances

Labels = Literal["entities", "strata"]  # what the sources' rows are labelled with: a config cannot ask for both


@dataclass(frozen=True)
class Allowance:
    """How often each row that a group gives to a split must appear."""

    split: str
    group: str
    least: int
    most: int


@dataclass(frozen=True)
class PlannedRange:
    """Rows [start, stop) of a source, which the plan puts in one shard."""

    shard: int
    start: int
    stop: int


@dataclass(frozen=True)
class SourceRows:
    """Rows [start, stop) of a source, to be hashed."""

    number: int
    source: Source
    start: int
    stop: int
    rules: ScanRules
    columns: list[str]  # those that the rules look at
    ranges: dict[str, list[PlannedRange]]  # for the splits whose plan has ranges
    rank: int  # of the source's first row, if all rows are counted in the order in which they win under `dedupe`


@dataclass(frozen=True)
class ShardRows:
    """All rows of a shard, to be hashed."""

    number: int
    entry: ShardEntry
    split: int
    by_range: bool  # whether the plan says which rows belong in this very shard


Item = SourceRows | ShardRows | SharedRows  # The last are looked through for a row that two groups select.


@dataclass
class HashWork(Work):
    rule = "hash"
    version: Path
    layout: Layout
    allowances: list[Allowance]
    items: list[Item]
    folder: Path  # for the sorted files
    labels: Labels | None
    measured: bool  # whether the config has a `measure`
    findings: Path
    copies: list[Path] | None  # the sorted files of the rows that `dedupe` drops, or None while those are unknown
    bins: BinAllowances | None


@dataclass
class CopyWork(Work):
    rule = "compare"
    shares: Shares
    findings: Path
    most: int  # records that fit in memory
    folder: Path  # for the sorted files


@dataclass
class CompareWork(Work):
    rule = "compare"
    shares: Shares
    findings: Path
    allowances: list[Allowance]
    folder: Path  # for the sorted files
    groups: list[int]  # of each source
    labels: Labels | None
    measured: bool
    bins: BinAllowances | None


@dataclass
class KeyWork(Work):
    rule = "compare"
    shares: Shares
    findings: Path


@dataclass
class EntityWork(Work):
    rule = "compare"
    shares: Shares
    findings: Path
    most: int  # records that fit in memory
    shard_rows: list[int]


@dataclass
class StrataWork(Work):
    """Each array has an entry for each shard."""

    rule = "compare"
    shares: Shares
    findings: Path
    most: int  # records that fit in memory
    stratified: Mask
    peers: Ints  # a number that the shards of one split and generation have in common
    untraced: Ints  # rows whose values tell no one stratum
    untraced_in_group: Ints  # rows whose values tell no one stratum, or no one group
