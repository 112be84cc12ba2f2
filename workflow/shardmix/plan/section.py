"""A section is the shards that one generation adds to one split. These are its records, and `planner` fills them in.

Every stream is cut into as many parts as there are shards, and a shard is one part of each stream. Its rows are first
laid out stream after stream. A row's place in that layout is its slot, and the slots are shuffled last.
"""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np

from shardmix.plan import keyed, streams
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import PackedPieces
from shardmix.plan.quotas import ShardRule
from shardmix.plan.streams import Pieces, Stream

Supply = MutableMapping[tuple[str, str], Pieces]  # the unused rows of each (group, stratum), in order


@dataclass(frozen=True)
class Request:
    """What the config asks of one section."""

    split: str
    seed: int = 0
    shuffle: str = "ranges"
    cuts: str = "rows"
    shards: ShardRule = field(default_factory=ShardRule)
    weights: dict[str, Fraction] | None = None  # by group
    total_rows: int | None = None  # None for as many as there are without repeats
    entities: bool = False  # whether `keep_together` is set
    first_shard: int = 0  # the number of the section's first shard within its split
    shard_rows: int | None = None  # set when appending: only whole shards of this size are made
    max_epochs: dict[str, Fraction] = field(default_factory=dict)  # by group
    # With a `measure`, these take the places of `total_rows` and `shard_rows`.
    total_measure: Fraction | None = None
    shard_measure: float | None = None

    @property
    def appends(self) -> bool:
        return bool(self.shard_rows or self.shard_measure)

    def takes_in_turn(self, strata: Iterable[Pieces]) -> bool:
        """Whether a group gives its first rows, where it would otherwise give a uniform subset.

        An append always does. So does a group of which shards have already taken part of a piece, since a subset can
        only be drawn from whole pieces or from entities.
        """
        is_divided = any((streams.lengths(pieces) < pieces["label_rows"]).any() for pieces in strata)
        return self.appends or (is_divided and not self.entities)

    def salt(self, *purpose: str | int) -> int:
        """The key for one use of randomness in this section."""
        return keyed.salt_for(self.seed, self.split, self.first_shard, *purpose)


@dataclass(frozen=True)
class Lap:
    """Under `shuffle: global`, positions [start, start + size) of a stream. A keyed permutation fills them."""

    stream: int
    start: int
    size: int
    salt: int


@dataclass
class Section:
    request: Request
    streams: list[Stream]
    cuts: Ints  # a row for each stream, with the boundaries of the shards in it
    placed: PackedPieces = field(default_factory=lambda: PackedPieces.joined([]))  # in order of shard, or else of lap
    laps: list[Lap] = field(default_factory=list)  # only where the pieces go to laps instead of shards
    capped: frozenset[str] = frozenset()  # the groups that `max_epochs` holds back

    @property
    def shards(self) -> int:
        return int(self.cuts.shape[1]) - 1

    @property
    def pieces(self) -> Pieces:
        """An unpacked copy of all the `placed` pieces."""
        return self.placed.unpacked()

    @cached_property
    def counts(self) -> Ints:
        """The rows of each stream (axis 0) in each shard (axis 1)."""
        return np.diff(self.cuts, axis=1)

    @cached_property
    def rows(self) -> Ints:
        """The rows of each shard."""
        result: Ints = self.counts.sum(axis=0)
        return result

    @cached_property
    def first_slots(self) -> Ints:
        """The slot at which each stream (axis 0) starts in each shard (axis 1)."""
        result: Ints = self.counts.cumsum(axis=0) - self.counts
        return result

    @cached_property
    def _piece_edges(self) -> list[int]:
        edges: list[int] = self.placed.column("shard").searchsorted(np.arange(self.shards + 1)).tolist()
        return edges

    def pieces_of(self, shard: int) -> Pieces:
        """The pieces of one shard. There are none where the pieces go to laps."""
        return self.placed[self._piece_edges[shard] : self._piece_edges[shard + 1]]

    def shards_of_lap(self, number: int, positions: Ints) -> Ints:
        """The shards that the rows at these positions of a lap go to."""
        lap = self.laps[number]
        in_stream = lap.start + keyed.permuted(positions, lap.size, lap.salt)
        shards: Ints = self.cuts[lap.stream].searchsorted(in_stream, "right") - 1
        return shards

    def order_salt(self, shard: int) -> int | None:
        """The key that shuffles a shard's slots, or None where they are the final positions."""
        final = self.request.shuffle == "none" or self.request.entities
        return None if final else self.request.salt("order", shard)
