"""Reading shards as batches of PyTorch tensors."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.api import opening, tensors
from shardmix.errors import InputError, did_you_mean, require
from shardmix.model import versions
from shardmix.plan import keyed

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["ShardDataset"]
_EPOCH, _SKIP, _WORKERS = range(3)


class ShardDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Batches of one split, as dicts of tensors. Use it with `DataLoader(dataset, batch_size=None)`.

    Each epoch puts the shards in a new order, and cuts their rows into one equal run of whole batches for each
    rank. The last `dropped_rows` rows of that order, fewer than one batch for each rank, sit the epoch out.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        split: str = "train",
        batch_size: int = 512,
        *,
        columns: Sequence[str] | None = None,
        pad_to: int | Mapping[str, int] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        version: str | None = None,
    ) -> None:
        published = versions.resolve(output, version)
        self._files = opening.Version(published).files(split)
        self._rows: list[int] = [shard.rows for shard in published.manifest.splits[split].shards]
        names = [column.name for column in published.manifest.schema]
        self._columns = list(columns or names)
        for name in self._columns:
            if name not in names:
                raise InputError(f"The shards have no column '{name}'. {did_you_mean(name, names)}")
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._rank = rank if rank is not None else torch.distributed.get_rank() if distributed else 0
        ranks: int = world_size or (torch.distributed.get_world_size() if distributed else 1)
        if not 0 <= self._rank < ranks or not 0 < batch_size * ranks <= sum(self._rows):
            raise InputError(
                f"'{split}' has {sum(self._rows):,} rows, which give rank {self._rank} of {ranks} "
                f"no batch of {batch_size}."
            )
        self._batches, self.dropped_rows = divmod(sum(self._rows), batch_size * ranks)
        self._batch_size, self._pad_to, self._seed = batch_size, pad_to, seed if shuffle else None
        self._identity = {
            "version": published.manifest.version,
            "split": split,
            "batch_size": batch_size,
            "world_size": ranks,
            "seed": self._seed,
        }
        self._shared = torch.zeros(3, dtype=torch.int64).share_memory_()  # persistent workers see changes too
        self._given: int | None = None

    def __len__(self) -> int:
        """Batches in an epoch, the same on every rank."""
        return int(self._batches)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. The epoch that a loaded state is in keeps its position."""
        if epoch != self._shared[_EPOCH]:
            self._shared[_EPOCH], self._shared[_SKIP], self._given = epoch, 0, None

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """The position. Workers read ahead, so with them give the `batches` that this epoch has used in all."""
        epoch, skip, workers = self._shared.tolist()
        if batches is None and workers and self._given is None:
            raise InputError(
                "DataLoader workers read ahead, so call state_dict(batches=N) with the batches used so far."
            )
        done = batches if batches is not None else skip if self._given is None else self._given
        return self._identity | {"epoch": epoch, "batches": done, "workers": workers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if differing := [key for key, value in self._identity.items() if state.get(key) != value]:
            raise InputError(f"The state was saved with another {' and '.join(differing)}, so it cannot be resumed.")
        self._shared[:], self._given = torch.tensor([state["epoch"], state["batches"], state["workers"]]), None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        info = torch.utils.data.get_worker_info()
        epoch, skip, before = self._shared.tolist()
        count = info.num_workers if info else 1
        if 0 < skip < self._batches and max(before, 1) != count:
            raise InputError(f"The state was saved with {before} DataLoader workers. Resume with as many.")
        self._shared[_WORKERS] = count if info else 0
        # A DataLoader takes a batch from each worker in turn, beginning with its first. Each has a contiguous run.
        role = ((info.id if info else 0) + skip) % count
        first = self._rank * self._batches + sum(len(range(other, self._batches, count)) for other in range(role))
        start, stop = (first + len(range(role, end, count)) for end in (skip, self._batches))
        for number, table in enumerate(self._tables(epoch, start * self._batch_size, stop * self._batch_size), 1):
            self._given = None if info else skip + number
            batch = tensors.batch_of(table, self._pad_to)
            made = {id(v): torch.from_numpy(v) for v in batch.values() if isinstance(v, np.ndarray)}
            yield {name: made.get(id(value), value) for name, value in batch.items()}
        if info is None:
            self._shared[_SKIP] = 0

    def _tables(self, epoch: int, start: int, stop: int) -> Iterator[pa.Table]:
        count, at = len(self._files), 0
        order = range(count) if self._seed is None else keyed.shuffled(count, keyed.key(self._seed, epoch)).tolist()
        held: list[pa.Table] = []
        for shard in order:
            for table in self._read(self._files[shard], max(start - at, 0), min(stop - at, self._rows[shard])):
                rows = pa.concat_tables([*held, table])
                whole = len(rows) - len(rows) % self._batch_size
                yield from (rows.slice(first, self._batch_size) for first in range(0, whole, self._batch_size))
                held = [rows.slice(whole)] if whole < len(rows) else []
            at += self._rows[shard]

    def _read(self, path: Path, start: int, stop: int) -> Iterator[pa.Table]:
        """With pyarrow, since polars' threads do not survive the fork that starts a worker."""
        if start >= stop:
            return
        with pq.ParquetFile(path) as file:
            at = 0
            for group in range(file.num_row_groups):
                rows = file.metadata.row_group(group).num_rows
                if at < stop and at + rows > start:
                    yield file.read_row_group(group, self._columns, use_threads=False)[max(start - at, 0) : stop - at]
                at += rows
