"""The plan of one split, with a section for each of its generations. `split_planner` makes it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shardmix.model.layout import Layout
from shardmix.model.manifest import ClosedGenerations
from shardmix.model.work import Shard
from shardmix.plan import streams
from shardmix.plan.section import Request, Section, Supply


@dataclass
class PlannedSection:
    """A section, and where its shards stand in the whole plan."""

    section: Section
    generation: int
    layout: Layout
    measures: list[dict[str, float]] | None  # of each group in each shard, if the config has a `measure`
    # These are set once all splits are planned.
    first: int = 0  # the index of its first shard
    first_iteration: int = 0  # that shard's place in the version
    keys: list[str] = field(default_factory=list)  # of its shards in the store
    row_keys: list[str] = field(default_factory=list)  # as `holdings.json` has them, if the output grows

    @property
    def split(self) -> str:
        return self.section.request.split

    @property
    def two_pass(self) -> bool:
        return self.section.request.shuffle == "global"

    @property
    def indices(self) -> range:
        return range(self.first, self.first + self.section.shards)

    def measure_of(self, shard: int) -> dict[str, float] | None:
        return self.measures[shard] if self.measures else None

    def shard(self, index: int) -> Shard:
        """The shard with this index in the whole plan, as a job is told of it."""
        own = index - self.first
        rows, salt = int(self.section.rows[own]), self.section.order_salt(own)
        return Shard(index, self.first_iteration + own, self.paths[own], self.keys[own], rows, salt)

    @cached_property
    def paths(self) -> list[str]:
        """Where the shards lie within a version."""
        first = self.section.request.first_shard
        return [f"{self.split}/shard-{number:06d}.parquet" for number in range(first, first + self.section.shards)]

    @cached_property
    def shard_groups(self) -> list[dict[str, int]]:
        """For each shard, the rows of each group."""
        names = np.array([stream.group for stream in self.section.streams], object)
        rows = {name: self.section.counts[names == name].sum(axis=0).tolist() for name in dict.fromkeys(names)}
        return [dict(zip(rows, counts, strict=True)) for counts in zip(*rows.values(), strict=True)]


@dataclass
class SplitPlan:
    """One split, planned up to some generation."""

    request: Request
    available: dict[str, int]  # by group, the rows that the sources have offered
    closed: ClosedGenerations | None = None  # the generations before those in `sections`
    sections: list[PlannedSection] = field(default_factory=list)
    left: Supply = field(default_factory=dict)  # the rows that no shard uses
    available_measure: dict[str, float] = field(default_factory=dict)  # that of the `available` rows, if there is one
    appended: dict[int, Request] = field(default_factory=dict)  # for each later generation that this run adds

    @property
    def shards(self) -> int:
        return (self.closed.shards if self.closed else 0) + sum(planned.section.shards for planned in self.sections)

    @property
    def waiting(self) -> dict[str, int]:
        """The rows that are `left`, by group."""
        rows = dict.fromkeys(self.available, 0)
        for (group, _), pieces in self.left.items():
            rows[group] += streams.rows_of(pieces)
        return rows

    @property
    def unused(self) -> dict[str, int]:
        """The rows that wait, and those of closed generations that never will be used."""
        return {group: rows + (self.closed.unused[group] if self.closed else 0) for group, rows in self.waiting.items()}
