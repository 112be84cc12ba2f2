"""Writing complete shards, and putting them into the store."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from shardmix.columns.statistics import Statistics
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.model.jobs import JobContext
from shardmix.model.layout import Layout
from shardmix.model.receipts import ShardReceipt
from shardmix.model.work import ParquetOptions, Shard
from shardmix.stages.mix import paging
from shardmix.stages.mix.ordering import MisplacedRowsError, OrderedShard, RowGroup, order_in_memory
from shardmix.stages.mix.parquet_writer import encode
from shardmix.stages.mix.parts import PilePart
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.stages.mix.windows import order_in_windows
from shardmix.storage import disk, packs, records

_MOST_UNSYNCED = 2  # how many shards the disk may lag behind


def still_missing(shards: list[Shard], context: JobContext) -> list[Shard]:
    """Those of a job's shards that no earlier attempt at it has finished. The others count as its first steps."""
    missing = [shard for shard in shards if not context.workspace.receipt(shard.key).exists()]
    for _ in range(len(shards) - len(missing)):
        context.advance()
    return missing


def _written_early(shard: OrderedShard, path: Path) -> OrderedShard:
    """The same shard. Each time that a row group is taken, the disk gets what `path` has of the earlier ones."""

    def after_earlier(row_group: RowGroup) -> RowGroup:
        paging.start_writing(path)
        return row_group

    return replace(shard, row_groups=map(after_earlier, shard.row_groups))


class ShardWriter:
    """Writes shards from a buffer. Each is checksummed and synced in the background, while the next is being read."""

    def __init__(self, buffer: SpillBuffer, layout: Layout, options: ParquetOptions, context: JobContext) -> None:
        self._buffer, self._layout, self._options, self._context = buffer, layout, options, context
        self._background = ThreadPoolExecutor(2)
        self._storing: deque[Future[None]] = deque()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._background.shutdown()
        self._wait_for_disk(0)
        self._context.spilled += self._buffer.spilled

    def write(self, shard: Shard, spent: Sequence[PilePart] = ()) -> None:
        """Write a shard whose rows have all arrived. The `spent` parts of piles are freed once all are safe."""
        workspace = self._context.workspace
        partial = disk.partial_name(workspace.shard(shard.key))
        try:
            statistics = encode(partial, _written_early(self._ordered(shard), partial), self._layout, self._options)
            self._wait_for_disk(_MOST_UNSYNCED)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if isinstance(error, MisplacedRowsError):
                raise ShardmixError(
                    f"{error} A work file is damaged. Delete the folders {workspace.cache(packs.SCANS)} and "
                    f"{workspace.piles}, where they exist, and run again."
                ) from None
            raise
        earlier = list(self._storing)
        self._storing.append(self._background.submit(self._store, shard, partial, statistics, spent, earlier))

    def _ordered(self, shard: Shard) -> OrderedShard:
        """Shuffle the shard in memory if room can be made for that, and else through scratch."""
        buffer, output, threads = self._buffer, self._layout.output, self._context.threads
        row_group_rows = self._options.row_group_rows
        writing = budget.writer_needs(self._options.row_group_bytes(buffer.size_of(shard.index), shard.rows), threads)
        if buffer.make_room_for(shard.index, budget.ORDER_BYTES * shard.rows + writing):
            return order_in_memory(buffer, shard, output, row_group_rows, reserved=writing // 2)
        return order_in_windows(buffer, shard, output, row_group_rows, threads)

    def _wait_for_disk(self, most: int) -> None:
        """Wait until at most this many shards are still being stored. Raises the error of any that has failed."""
        while self._storing and (len(self._storing) > most or self._storing[0].done()):
            self._storing.popleft().result()

    def _store(
        self,
        shard: Shard,
        written: Path,
        statistics: Statistics,
        spent: Sequence[PilePart],
        earlier: list[Future[None]],
    ) -> None:
        """Sync the file and give it its name. The receipt comes last, since a shard counts once that is there."""
        workspace = self._context.workspace
        libraries = {"polars": pl.__version__, "pyarrow": pa.__version__}
        size, checksum = written.stat().st_size, disk.sha256(written)
        receipt = ShardReceipt(shard.rows, size, checksum, statistics.summaries(), libraries, statistics.details())
        disk.sync(written)
        written.replace(workspace.shard(shard.key))
        records.save(workspace.receipt(shard.key), receipt)
        self._context.advance()
        # A newer run may have been planned before this receipt was there, and would then need the piles whole.
        if spent and not any(each.exception() for each in earlier) and self._context.is_wanted():
            disk.sync(workspace.store)
            paging.discard(spent)
