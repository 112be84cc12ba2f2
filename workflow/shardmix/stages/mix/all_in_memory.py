"""The mix job of `shuffle: global`, for rows that all fit in its memory.

It does the work of the deal and gather jobs in threads, and keeps in a buffer what they would put into piles. If the
footers have understated the rows' size, the buffer spills as that of any job does.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardmix.formats import HasRoom
from shardmix.memory import budget
from shardmix.memory.handover import Handover
from shardmix.model.jobs import JobContext
from shardmix.model.work import DealShare, GlobalMixWork, Shard
from shardmix.stages.mix.parts import RoutedRows
from shardmix.stages.mix.reading import read_share
from shardmix.stages.mix.sorting import PendingRows, in_shard_order
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.stages.mix.storing import ShardWriter, still_missing

_Item = TypeVar("_Item")


class _ToWrite(NamedTuple):
    """The shards of one thread. It has a buffer of its own, so that the threads share nothing that changes."""

    shards: list[Shard]
    buffer: SpillBuffer


def mix(work: GlobalMixWork, context: JobContext) -> None:
    if not (shards := still_missing(work.shards, context)):
        return
    layout = work.shares[0].reading.layout
    turns = {shard.index: turn for turn, shard in enumerate(shards)}
    buffer = SpillBuffer(layout.output, turns, context.gauge, context.workspace.scratch)
    _read_all(work.shares, list(turns), layout.output, buffer, context)

    threads = len(work.shares) if _fit_side_by_side(len(work.shares), shards, work, buffer) else 1
    context.spilled += buffer.spilled

    def write(own: _ToWrite) -> None:
        with ShardWriter(own.buffer, layout, work.options, context) as writer:
            for shard in own.shards:
                writer.write(shard)

    lists = [shards[first::threads] for first in range(min(threads, len(shards)))]
    _in_threads(write, [_ToWrite(own, buffer.split_off([shard.index for shard in own])) for own in lists])


def _read_all(
    shares: list[DealShare], shards: list[int], output: pa.Schema, buffer: SpillBuffer, context: JobContext
) -> None:
    """Fill the buffer with tables that are sorted by shard, so that a shard's rows are a slice of each."""
    lock = threading.Lock()

    def has_room(needed: int) -> bool:
        with lock:  # Every thread may be about to take as much.
            return buffer.make_room(needed * len(shares))

    def keep(rows: Handover[RoutedRows], has_room: HasRoom) -> None:
        for table, routes in in_shard_order(rows, output, has_room):
            with lock:
                buffer.add(RoutedRows(table, replace(routes, rows=np.arange(len(routes), dtype=np.uint32))))
            has_room(0)  # Rows that are repeated may take far more than those that were read.

    def read(share: DealShare) -> None:
        read_share(share, shards, PendingRows(keep, has_room, len(shards)), context, after_chunk=lambda: None)

    _in_threads(read, shares)


def _fit_side_by_side(threads: int, shards: list[Shard], work: GlobalMixWork, buffer: SpillBuffer) -> bool:
    """Whether so many threads can each make a sorted copy of a shard and write it, with nothing spilled."""

    def needs(shard: Shard) -> int:
        size = buffer.size_of(shard.index)
        row_group = work.options.row_group_bytes(size, shard.rows)
        return size + budget.ORDER_BYTES * shard.rows + budget.writer_needs(row_group, threads)

    return threads == 1 or (not buffer.spilled and buffer.gauge.fits(threads * max(map(needs, shards))))


def _in_threads(function: Callable[[_Item], None], items: Sequence[_Item]) -> None:
    """Call the function on all items at once. Raises the error of the first that has failed."""
    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(function, items))
