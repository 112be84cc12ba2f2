"""What the jobs of a deep check find. Each job saves one of these records, and the head loads them.

Sources, shards, groups, splits and allowances are given by their numbers. `messages` turns those into names.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, SupportsInt, TypeVar

from shardmix.errors import ShardmixError
from shardmix.storage import records

Example = TypeVar("Example")
Kind = TypeVar("Kind")


@dataclass
class Faults(Generic[Example]):
    """How many faults of one kind were found, and the first of them."""

    count: int
    example: Example | None

    @classmethod
    def none(cls) -> "Faults[Example]":
        return cls(0, None)

    @classmethod
    def total(cls, parts: Iterable["Faults[Example]"]) -> "Faults[Example]":
        """The faults of several jobs together."""
        total = cls.none()
        for part in parts:
            total.add(part.count, part.example)
        return total

    def add(self, count: SupportsInt, example: Example | None) -> None:
        self.count += int(count)
        if self.example is None:
            self.example = example


@dataclass(frozen=True)
class SourcePlace:
    source: int
    row: int


@dataclass(frozen=True)
class ShardPlace:
    shard: int
    row: int


@dataclass(frozen=True)
class HashFindings:
    """The findings of a job that hashes rows."""

    problems: list[str]
    damaged_shards: list[int]
    available: list[int]  # the sources' rows that were seen under each allowance
    available_measure: list[float]  # their measure, or zeros where the config has none
    row_files: list[str]  # the names of the sorted files that the job wrote
    key_files: list[str]
    entity_files: list[str]
    value_files: list[str]
    available_in_bins: list[int] = field(default_factory=list)  # under `upsample`


@dataclass(frozen=True)
class SourceCount:
    source: int
    rows: int


@dataclass(frozen=True)
class CopyFindings:
    """The findings of a job that looks for the rows that `dedupe` must drop."""

    kept: list[SourceCount]
    copy_files: list[str]


@dataclass(frozen=True)
class ShardCount:
    shard: int
    rows: int


@dataclass(frozen=True)
class GroupCount:
    shard: int
    group: int
    rows: int


@dataclass(frozen=True)
class MeasureBounds:
    """What the measure of some of a shard's rows can be."""

    shard: int
    group: int  # -1 for rows whose values tell no one group
    least: float
    most: float


@dataclass(frozen=True)
class RowFindings:
    """The findings of a job that compares the sources' rows with the shards'."""

    lost: Faults[SourcePlace]
    surplus: Faults[ShardPlace]
    composition: list[GroupCount]  # only of the rows whose values tell their group
    measures: list[MeasureBounds]
    untraced: list[ShardCount]  # rows whose values tell no one entity or stratum
    untraced_in_group: list[ShardCount]  # rows whose values tell no one stratum, or no one group
    label_files: list[str]  # the names of the sorted files of entities or strata that the job wrote
    # Under `upsample`, this counts the rows whose values tell their bin.
    written_in_bins: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class KeyUse:
    """A row that has a key, and the split that it is in."""

    place: SourcePlace
    split: int


@dataclass(frozen=True)
class LeakedKey:
    first: KeyUse
    second: KeyUse


@dataclass(frozen=True)
class KeyFindings:
    leaked: Faults[LeakedKey]


@dataclass(frozen=True)
class BrokenEntity:
    start: SourcePlace  # the entity's first row
    seen_at: ShardPlace  # a row of it that is out of place


@dataclass(frozen=True)
class EntityFindings:
    broken: Faults[BrokenEntity]
    too_large: int  # entities that did not fit in memory, and were not checked


@dataclass(frozen=True)
class MissedShare:
    """A shard that has too many or too few rows of a stratum."""

    stratum: SourcePlace  # a row that is in the stratum
    in_group: bool  # whether only the rows of that row's group were counted
    shard: int
    rows: int
    share: float  # the rows that the shard should have


@dataclass(frozen=True)
class StrataFindings:
    missed: Faults[MissedShare]


class Findings:
    """The head's list of the files that it expects from its jobs. A job whose file is not there has not passed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._expected: dict[type, list[Path]] = defaultdict(list)

    def expect(self, kind: type) -> Path:
        """Give one more job the path at which it must save findings of this kind."""
        paths = self._expected[kind]
        paths.append(self.folder / f"{kind.__name__}-{len(paths)}.json")
        return paths[-1]

    def load(self, kind: type[Kind]) -> list[Kind]:
        """The findings of all jobs of this kind, which must have finished. Raises if any cannot be loaded."""
        return [_load(kind, path) for path in self._expected[kind]]


def _load(kind: type[Kind], path: Path) -> Kind:
    found = records.load(kind, path)
    if found is None:
        raise ShardmixError(f"The check is incomplete: {path} is missing or damaged. Verify again.")
    return found
