"""What the jobs of a deep check are told, and how they count what they find."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, SupportsInt

from shardmix.model.jobs import Work
from shardmix.model.layout import Layout
from shardmix.model.manifest import ShardEntry
from shardmix.model.scan_rules import ScanRules
from shardmix.model.sources import Source
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.records import Mask, Shares

Labels = Literal["entities", "strata"]  # what the sources' rows are labelled with: a config cannot ask for both


@dataclass
class Faults:
    """How many faults of one kind were found, and the numbers that describe the first."""

    count: int = 0
    example: dict[str, int] = field(default_factory=dict)

    def add(self, count: SupportsInt, **example: SupportsInt) -> None:
        self.count += int(count)
        self.example = self.example or {name: int(number) for name, number in example.items()}


@dataclass(frozen=True)
class Allowance:
    """How often each row that a group gives to a split must appear."""

    split: str
    group: str
    least: int
    most: int


@dataclass(frozen=True)
class SourceRows:
    number: int
    source: Source
    start: int
    stop: int
    rules: ScanRules
    columns: list[str]  # those that the rules look at
    ranges: dict[str, list[tuple[int, int, int]]]  # (shard, start, stop), for the splits whose plan has ranges


@dataclass(frozen=True)
class ShardRows:
    number: int
    entry: ShardEntry
    split: int
    by_range: bool


@dataclass
class HashWork(Work):
    rule = "hash"
    version: Path
    layout: Layout
    allowances: list[Allowance]
    items: list[SourceRows | ShardRows]
    folder: Path
    labels: Labels | None


@dataclass
class CompareWork(Work):
    rule = "compare"
    shares: Shares
    allowances: list[Allowance]
    groups: list[int]  # of each source
    labels: Labels | None


@dataclass
class KeyWork(Work):
    rule = "compare"
    shares: Shares


@dataclass
class EntityWork(Work):
    rule = "compare"
    shares: Shares
    most: int  # records that fit in memory
    shard_rows: list[int]


@dataclass
class StrataWork(Work):
    """Each array has an entry for each shard."""

    rule = "compare"
    shares: Shares
    most: int  # records that fit in memory
    stratified: Mask
    peers: Ints  # a number that the shards of one split and generation have in common
    untraced: Ints  # rows whose values tell no one stratum
    untraced_in_group: Ints  # rows whose values tell no one stratum, or no one group
