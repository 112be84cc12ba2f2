"""Reading the shards of a published version as batches of PyTorch tensors. Training scripts import this."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardmix.api import opening, shard_rows, tensors
from shardmix.errors import InputError, did_you_mean, require
from shardmix.model import uploaded
from shardmix.plan import keyed

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["ShardDataset"]
# The places in the tensor that a dataset shares with its DataLoader's workers: the epoch, the batches of it that were
# used before it was resumed, and the number of workers, which is 0 where the main process reads.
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
        published = uploaded.resolve(output, version)
        self._files = opening.Version(published).files(split)
        self._rows: list[int] = [shard.rows for shard in published.manifest.splits[split].shards]
        names = [column.name for column in published.manifest.schema]
        self._columns = list(columns or names)
        for name in self._columns:
            if name not in names:
                raise InputError(f"The shards have no column '{name}'. {did_you_mean(name, names)}")
        self._rank, ranks = _rank_and_world_size(rank, world_size)
        if not 0 <= self._rank < ranks or not 0 < batch_size * ranks <= sum(self._rows):
            raise InputError(
                f"'{split}' has {sum(self._rows):,} rows, which give rank {self._rank} of {ranks} "
                f"no batch of {batch_size}."
            )
        self._batches, self.dropped_rows = divmod(sum(self._rows), batch_size * ranks)
        self._batch_size = batch_size
        self._pad_to = pad_to
        self._seed = seed if shuffle else None
        self._identity = {
            "version": published.manifest.version,
            "split": split,
            "batch_size": batch_size,
            "world_size": ranks,
            "seed": self._seed,
        }
        self._shared = torch.zeros(3, dtype=torch.int64).share_memory_()  # persistent workers see changes too
        self._given: int | None = None  # the batches of this epoch so far, known only without workers

    def __len__(self) -> int:
        """Batches in an epoch, the same on every rank."""
        return int(self._batches)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and with it the order of shards. Setting a loaded state's own epoch keeps its position."""
        if epoch != self._shared[_EPOCH]:
            self._shared[_EPOCH] = epoch
            self._shared[_SKIP] = 0
            self._given = None

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the position in the epoch, for `load_state_dict`.

        DataLoader workers read ahead, so with them pass `batches`: how many this epoch has used, counted from its start
        even if it was resumed.
        """
        epoch, skip, workers = self._shared.tolist()
        if batches is None and workers and self._given is None:
            raise InputError(
                "DataLoader workers read ahead, so call state_dict(batches=N) with the batches used so far."
            )
        if batches is None:
            batches = skip if self._given is None else self._given
        return self._identity | {"epoch": epoch, "batches": batches, "workers": workers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict` of the same version, split, batch size, world size and seed."""
        if differing := [key for key, value in self._identity.items() if state.get(key) != value]:
            raise InputError(f"The state was saved with another {' and '.join(differing)}, so it cannot be resumed.")
        self._shared[:] = torch.tensor([state["epoch"], state["batches"], state["workers"]])
        self._given = None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = torch.utils.data.get_worker_info()  # None in the main process
        readers = worker.num_workers if worker else 1
        epoch, skip, saved_workers = self._shared.tolist()
        if 0 < skip < self._batches and max(saved_workers, 1) != readers:
            raise InputError(f"The state was saved with {saved_workers} DataLoader workers. Resume with as many.")
        self._shared[_WORKERS] = readers if worker else 0
        batches = self._batches_of(worker.id if worker else 0, readers, skip)
        tables = self._tables(epoch, batches.start * self._batch_size, batches.stop * self._batch_size)
        for number, table in enumerate(tables, 1):
            self._given = None if worker else skip + number
            yield _as_tensors(tensors.batch_of(table, self._pad_to))
        if worker is None:
            self._shared[_SKIP] = 0

    def _batches_of(self, reader: int, readers: int, skip: int) -> range:
        """Return the batches of the epoch that one of this rank's `readers` has left once the rank has used `skip`.

        The rank's batches are cut into one contiguous run for each reader. A DataLoader takes a batch from each reader
        in turn, and begins with its first even when resuming. So the first takes over the run whose turn is next.
        """

        def turns(run: int, batches: int) -> int:
            """How many of the rank's first `batches` come from this run."""
            return len(range(run, batches, readers))

        run = (reader + skip) % readers
        first = self._rank * self._batches + sum(turns(earlier, self._batches) for earlier in range(run))
        return range(first + turns(run, skip), first + turns(run, self._batches))

    def _tables(self, epoch: int, start: int, stop: int) -> Iterator[pa.Table]:
        """Yield rows [start, stop) of the epoch's order of shards, one batch at a time."""
        count = len(self._files)
        order = (
            range(count) if self._seed is None else keyed.shuffled(count, keyed.salt_for(self._seed, epoch)).tolist()
        )
        shard_start = 0
        left_over: list[pa.Table] = []  # less than a batch, which the next row group fills up
        for shard in order:
            within = max(start - shard_start, 0), min(stop - shard_start, self._rows[shard])
            for table in shard_rows.read(self._files[shard], self._rows[shard], self._columns, *within):
                rows = pa.concat_tables([*left_over, table])
                whole = len(rows) - len(rows) % self._batch_size
                yield from (rows.slice(first, self._batch_size) for first in range(0, whole, self._batch_size))
                left_over = [rows.slice(whole)] if whole < len(rows) else []
            shard_start += self._rows[shard]


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in what was not given from `torch.distributed`, or as for a single process if that is not in use."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if rank is None:
        rank = torch.distributed.get_rank() if distributed else 0
    return rank, world_size or (torch.distributed.get_world_size() if distributed else 1)


def _as_tensors(batch: dict[str, Any]) -> dict[str, Any]:
    """Replace NumPy arrays by tensors. A mask that columns share stays one tensor, so a worker sends it once."""
    by_id = {id(value): torch.from_numpy(value) for value in batch.values() if isinstance(value, np.ndarray)}
    return {name: by_id.get(id(value), value) for name, value in batch.items()}
