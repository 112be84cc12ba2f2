"""What the jobs of a deep check are told."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardmix.model import Layout, Source
from shardmix.scan.rules import Rules
from shardmix.versions import Json

# `origin` is a source's number, or ~number for a shard. `kind` says how often a source's row may appear.
RECORD = np.dtype([("hash", "<u8"), ("row", "<i8"), ("origin", "<i4"), ("kind", "<i4")])
EXAMPLES = 5  # of each kind of problem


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
    rules: Rules
    columns: list[str]  # those that the rules look at
    ranges: dict[str, list[tuple[int, int, int]]]  # (shard, start, stop), for the splits whose plan has ranges


@dataclass(frozen=True)
class ShardRows:
    number: int
    entry: Json
    split: int
    by_range: bool


@dataclass
class HashWork:
    version: Path
    layout: Layout
    allowances: list[Allowance]
    items: list[SourceRows | ShardRows]
    folder: Path


@dataclass
class CompareWork:
    folder: Path
    allowances: list[Allowance]
    groups: list[int]  # of each source
    shares: range
    of: int
