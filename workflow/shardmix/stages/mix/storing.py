"""Putting finished shards into the store."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa

from shardmix.columns.summary import ColumnSummary
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.model.jobs import JobContext
from shardmix.model.layout import Layout
from shardmix.model.receipts import ShardReceipt
from shardmix.model.work import ParquetOptions, Shard
from shardmix.stages.mix import ordering, paging, windows
from shardmix.stages.mix.parquet_writer import encode
from shardmix.stages.mix.piles import PilePart
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.storage import disk, records
from shardmix.storage.packs import SCANS

_UNSYNCED = 2  # how many shards the disk may lag behind


class ShardWriter:
    """Each shard is checksummed and synced in the background, while the next is being read."""

    def __init__(self, buffer: SpillBuffer, layout: Layout, encoding: ParquetOptions, context: JobContext) -> None:
        self._buffer, self._layout, self._encoding, self._context = buffer, layout, encoding, context
        self._background = ThreadPoolExecutor(2)
        self._storing: deque[Future[None]] = deque()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._background.shutdown()
        self._wait(0)
        self._context.spilled = self._buffer.spilled

    def _wait(self, most: int) -> None:
        while self._storing and (len(self._storing) > most or self._storing[0].done()):
            self._storing.popleft().result()

    def write(self, shard: Shard, spent: Sequence[PilePart] = ()) -> None:
        """The `spent` parts are discarded once the shard is safe."""
        try:
            self._write(shard, spent)
        except ordering.MisplacedRowsError as error:
            workspace = self._context.workspace
            raise ShardmixError(
                f"{error} A work file is damaged. Delete the folders {workspace.cache(SCANS)} and "
                f"{workspace.scratch / 'piles'}, where they exist, and run again."
            ) from None

    def _write(self, shard: Shard, spent: Sequence[PilePart]) -> None:
        buffer, output, threads = self._buffer, self._layout.output, self._context.threads
        fixed = self._encoding.row_group_rows
        group = buffer.size_of(shard.index) * min(1, fixed / shard.rows) if fixed else budget.ROW_GROUP
        writing = budget.writer_needs(group, threads)
        if buffer.room_for(shard.index, budget.ORDER_BYTES * shard.rows + writing):
            groups = ordering.in_memory(buffer, shard, output, fixed, writing // 2)
        else:
            groups = windows.in_windows(buffer, shard, output, fixed, threads)
        partial = disk.partial_name(self._context.workspace.shard(shard.key))
        try:
            statistics = encode(partial, groups, self._layout, self._encoding)
            self._wait(_UNSYNCED)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        self._storing.append(self._background.submit(self._store, shard, partial, statistics, spent))

    def _store(
        self, shard: Shard, written: Path, statistics: dict[str, ColumnSummary], spent: Sequence[PilePart]
    ) -> None:
        """The receipt comes last: a shard counts only once that is there."""
        workspace = self._context.workspace
        libraries = {"polars": pl.__version__, "pyarrow": pa.__version__}
        receipt = ShardReceipt(shard.rows, written.stat().st_size, disk.sha256(written), statistics, libraries)
        disk.sync(written)
        written.replace(workspace.shard(shard.key))
        records.save(workspace.receipt(shard.key), receipt)
        self._context.advance()
        if spent and self._context.run.exists():  # a newer run may have planned before this receipt was there
            disk.sync(workspace.store)
            paging.discard(spent)
