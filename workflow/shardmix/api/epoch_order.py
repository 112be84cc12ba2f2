"""The order of all rows in one epoch, and reading a part of it. It does not depend on ranks, workers or batches."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmix.api.shard_file import ShardFile
from shardmix.columns.permuting import take_rows
from shardmix.model.sources import overlapping
from shardmix.plan import keyed

_Block = list[tuple[ShardFile, int]]  # row groups that are read together, each with its shard


@dataclass(frozen=True)
class EpochOrder:
    """The shards are shuffled, and taken in *windows*: one at a time, or with `reshuffle` up to that many."""

    paths: Sequence[Path | str]
    rows: Sequence[int]  # of each shard
    columns: Sequence[str]
    seed: int | None  # None keeps the order of the shards.
    reshuffle: int
    epoch: int

    @cached_property
    def _windows(self) -> list[list[int]]:
        count = len(self.paths)
        order = np.arange(count) if self.seed is None else keyed.shuffled(count, keyed.salt_for(self.seed, self.epoch))
        return [window.tolist() for window in np.array_split(order, -(-count // (self.reshuffle or 1)))]

    @cached_property
    def _edges(self) -> list[int]:
        return list(accumulate((sum(self.rows[shard] for shard in window) for window in self._windows), initial=0))

    def tables(self, places: range) -> Iterator[pa.Table]:
        """Yield the rows at these places of the order, a block at a time."""
        for window in overlapping(self._edges, places.start, places.stop):
            with ExitStack() as stack:
                own = self._windows[window]
                shards = [stack.enter_context(ShardFile(self.paths[each], self.rows[each])) for each in own]
                yield from self._of_window(window, shards, places)

    def _of_window(self, window: int, shards: list[ShardFile], places: range) -> Iterator[pa.Table]:
        blocks = self._blocks(window, shards)
        sizes = (sum(shard.group_rows[group] for shard, group in block) for block in blocks)
        edges = list(accumulate(sizes, initial=self._edges[window]))
        for number in overlapping(edges, max(places.start, edges[0]), min(places.stop, edges[-1])):
            wanted = slice(max(places.start - edges[number], 0), places.stop - edges[number])
            table = pa.concat_tables(shard.read(group, self.columns) for shard, group in blocks[number])
            if self.reshuffle:
                yield take_rows(table, self._shuffled(len(table), "rows", window, number)[wanted])
            else:
                yield table[wanted]

    def _blocks(self, window: int, shards: list[ShardFile]) -> list[_Block]:
        """With `reshuffle` a block has a random row group of each shard. One with fewer is spread over the blocks."""
        count = max(len(shard.group_rows) for shard in shards)
        blocks: list[_Block] = [[] for _ in range(count)]
        for number, shard in enumerate(shards):
            groups = len(shard.group_rows)
            order = self._shuffled(groups, "groups", window, number).tolist() if self.reshuffle else range(groups)
            for turn, group in enumerate(order):
                blocks[turn * count // groups].append((shard, group))
        return blocks

    def _shuffled(self, size: int, *purpose: str | int) -> keyed.Ints:
        assert self.seed is not None
        return keyed.shuffled(size, keyed.salt_for(self.seed, self.epoch, *purpose)).astype(np.int64)
