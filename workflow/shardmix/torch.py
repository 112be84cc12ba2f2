"""Reading the shards of a published version as batches of PyTorch tensors. Training scripts import this."""

import os
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from shardmix.api import batching, opening, saved_states, tensors
from shardmix.api.epoch_deal import Deal, Position, Shape
from shardmix.api.epoch_order import EpochOrder
from shardmix.api.shared_progress import SharedProgress
from shardmix.errors import InputError, did_you_mean, require
from shardmix.model import uploaded
from shardmix.model.manifest import Manifest

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["ShardDataset"]
_MOST_PREFETCHED = 16  # batches of a worker. A loader's default is 2.


class ShardDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Batches of one split, as dicts of tensors. Use it with `DataLoader(dataset, batch_size=None)`.

    Each epoch puts the shards in a new order, and with `reshuffle=N` mixes the rows of N shards at a time. It cuts the
    rows into one equal run of batches for each rank. The last `dropped_rows` rows of that order, fewer than one batch
    for each rank, sit the epoch out, unless `drop_last` is false.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        split: str = "train",
        batch_size: int = 512,
        *,
        columns: Sequence[str] | None = None,
        pad_to: int | Mapping[str, int] | None = None,
        pad_mode: Literal["constant", "wrap"] = "constant",
        shuffle: bool = True,
        reshuffle: int = 0,
        drop_last: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        version: str | None = None,
    ) -> None:
        published = uploaded.resolve(output, version)
        manifest, files = published.manifest, opening.Version(published).files(split)
        rows, names = [shard.rows for shard in manifest.splits[split].shards], manifest.column_names
        columns = [columns] if isinstance(columns, str) else columns
        for name in columns or ():
            if name not in names:
                raise InputError(f"The shards have no column '{name}'. {did_you_mean(name, names)}")
        _check_padding(names, pad_to, pad_mode)
        _check_reshuffle(manifest, reshuffle, shuffle and seed is not None)
        self._rank, ranks = _rank_and_world_size(rank, world_size)
        if not 0 <= self._rank < ranks:
            raise InputError(f"rank is {self._rank}, and should be below world_size, which is {ranks}.")
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, and should be at least 1.")
        if drop_last and batch_size * ranks > sum(rows):
            raise InputError(
                f"'{split}' has {sum(rows):,} rows, which give rank {self._rank} of {ranks} no batch of {batch_size}. "
                "Use smaller batches, or drop_last=False."
            )
        self._order = EpochOrder(files, rows, list(columns or names), seed if shuffle else None, reshuffle, epoch=0)
        self._world_size, self._batch_size, self._drop_last = ranks, batch_size, drop_last
        self._pad_to, self._wraps = pad_to, pad_mode == "wrap"
        self._settings = {"version": manifest.version, "split": split, "seed": self._order.seed}
        self._settings |= {"reshuffle": reshuffle, "drop_last": drop_last}
        self._shared = SharedProgress()
        self._reached: Position | None = None  # by the latest pass of this process
        self._replaced = Position()  # by the last `load_state_dict`
        self._counts_from_resume = False

    def __len__(self) -> int:
        """Batches in the epoch, with any that were used before it was resumed."""
        start, _ = self._shared.counted_pass(0)
        deal, used = self._deal(start, start.legs[-1].shape.readers if start.legs else 1)
        return start.batches + max(0, deal.batches(self._rank) - used)

    @property
    def dropped_rows(self) -> int:
        """The rows that sit the epoch out."""
        return self._deal(self._shared.counted_pass(0)[0], readers=1)[0].dropped_rows

    @property
    def resumed_batches(self) -> int:
        """The batches of the epoch that the next pass leaves out, because they were used before it was resumed."""
        return self._shared.next_start.batches

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and with it the order of rows. Setting a loaded state's own epoch keeps its position."""
        if epoch != self._shared.loaded.epoch:
            self._start_at(Position(epoch))

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the position in the epoch, for `load_state_dict`. It is the same on all ranks.

        DataLoader workers read ahead, so with them pass `batches`: how many this epoch has used, counted from its start
        even if it was resumed. torchdata's StatefulDataLoader needs no such count.
        """
        if batches is not None:
            start, workers = self._shared.counted_pass(batches)
            return self._state(start.after(self._shape(workers), self._since(start, batches)), workers)
        workers = self._shared.workers
        if workers and torch.utils.data.get_worker_info() is None:
            raise InputError(
                "DataLoader workers read ahead, so call state_dict(batches=N) with the batches used so far, or use "
                "torchdata's StatefulDataLoader and save its state."
            )
        return self._state(self._reached or self._shared.loaded, workers)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`, or from a StatefulDataLoader's. Ranks, workers and batch size may differ."""
        position = saved_states.to_position(self._settings, state)
        if torch.utils.data.get_worker_info() is None:  # In a worker, torchdata goes on to load the state of the pass.
            self._replaced = self._shared.next_start
            self._start_at(position)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return _Pass(self)

    def _start_at(self, position: Position) -> None:
        self._shared.load(position)
        self._reached, self._counts_from_resume = None, False

    def _since(self, start: Position, batches: int) -> int:
        """How many batches the pass has given, if the user has counted so many."""
        if 0 < batches < start.batches and not self._counts_from_resume:
            self._counts_from_resume = True
            warnings.warn(
                f"state_dict(batches={batches}) is below the {start.batches} batches that were resumed, so this pass "
                "takes it as counted from the resume. Start the count at resumed_batches + 1.",
                stacklevel=3,
            )
        return batches if self._counts_from_resume else max(0, batches - start.batches)

    def _shape(self, workers: int) -> Shape:
        return Shape(self._world_size, self._batch_size, max(1, workers))

    def _state(self, position: Position, workers: int) -> dict[str, Any]:
        return saved_states.to_state(self._settings, position, self._shape(workers), workers)

    def _deal(self, start: Position, readers: int) -> tuple[Deal, int]:
        """The deal that a pass from `start` follows, and the batches of it that each rank has used already."""
        earlier, used = start.before_and_within(self._shape(readers))
        return Deal.after(earlier, sum(self._order.rows), self._shape(readers), self._drop_last), used

    def _batches(self, start: Position, turn: int, readers: int) -> Iterator[dict[str, Any]]:
        """The batches of the reader that the loader asks at this `turn`. The first takes the run that is next."""
        deal, used = self._deal(start, readers)
        rank, order = self._rank, replace(self._order, epoch=start.epoch)
        batches = deal.run(rank, (used + turn) % readers, used)
        sizes = (deal.edge(rank, batch + 1) - deal.edge(rank, batch) for batch in batches)
        blocks: Generator[pa.Table] = (table for part in deal.places_of(rank, batches) for table in order.tables(part))
        with closing(batching.read_ahead(blocks)) as tables:
            for table in batching.cut(tables, sizes):
                yield _as_tensors(tensors.batch_of(table, self._pad_to, self._wraps))


class _Pass:
    """One process's part of a pass over a dataset. StatefulDataLoader saves and loads the state of this.

    A loader takes one batch from each worker in turn, so a worker can tell from its own count how far the rank has
    come. The `clock` counts the loader's batches. It shows whose saved state is the latest, and whose turn is next.
    """

    def __init__(self, dataset: ShardDataset) -> None:
        worker = torch.utils.data.get_worker_info()
        self._dataset, self._shared = dataset, dataset._shared
        self._worker: int = worker.id if worker else 0
        self._workers: int = worker.num_workers if worker else 0
        self._number = self._shared.count_pass(self._worker, self._workers)
        self._clock, self._position, self._is_loaded = 0, self._shared.next_start, False
        self._start_clock, self._start = 0, self._position
        self._batches: Iterator[tuple[int, dict[str, Any]]] | None = None  # each with the rank's count in this pass

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> dict[str, Any]:
        readers = max(1, self._workers)
        if self._batches is None:
            self._start = self._shared.start_pass(self._worker, self._workers)
            if self._is_loaded:  # Every worker has loaded its state before any is asked for a batch.
                self._start_clock, self._start = self._shared.latest_offer(readers)
            turn = (self._worker - self._start_clock) % readers
            self._batches = zip(count(turn + 1, readers), self._dataset._batches(self._start, turn, readers))
            self._dataset._reached = self._start
        self._check_epoch()
        try:
            given, batch = next(self._batches)
        except StopIteration:
            self._shared.end_pass(self._worker, self._workers, self._number)
            raise
        self._shared.advance(self._worker, self._workers, given)
        self._clock = self._start_clock + given
        self._position = self._dataset._reached = self._start.after(self._dataset._shape(readers), given)
        return batch

    def _check_epoch(self) -> None:
        """Workers start one by one, and fill their queues before the user asks for a batch."""
        is_early = self._position.batches - self._start.batches < _MOST_PREFETCHED * self._workers
        if self._workers and is_early and self._shared.loaded.epoch != self._start.epoch:
            raise InputError(
                "set_epoch was called after the loader had started its workers, so this pass could mix two epochs. "
                "Call it before iter(loader) and before loader.state_dict()."
            )

    def state_dict(self) -> dict[str, Any]:
        return self._dataset._state(self._position, self._workers) | {saved_states.CLOCK: self._clock}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The loader does this only when it starts, so a later epoch that the user has set meanwhile must win."""
        if not self._workers:  # It has loaded the dataset's state too, which would outlast this pass.
            self._dataset._start_at(self._dataset._replaced)
        saved, epoch = saved_states.to_position(self._dataset._settings, state), self._shared.loaded.epoch
        if saved.epoch > epoch:
            self._shared.load(Position(saved.epoch))
        self._position = saved if saved.epoch >= epoch else Position(epoch)
        self._clock, self._is_loaded = state[saved_states.CLOCK], True
        self._shared.offer(self._worker, self._clock, self._position)


def _check_padding(names: list[str], pad_to: int | Mapping[str, int] | None, pad_mode: str) -> None:
    if pad_mode not in ("constant", "wrap"):
        raise InputError(f"pad_mode is {pad_mode!r}, and should be 'constant' or 'wrap'.")
    for width in pad_to.values() if isinstance(pad_to, Mapping) else [pad_to]:
        if width and (width < 0 or width != int(width)):
            raise InputError(f"pad_to has the width {width}, which should be a whole number above 0.")
    for name in pad_to if isinstance(pad_to, Mapping) else ():
        if name not in names:
            warnings.warn(f"pad_to names '{name}', which is no column. {did_you_mean(name, names)}", stacklevel=3)


def _check_reshuffle(manifest: Manifest, reshuffle: int, shuffle: bool) -> None:
    if isinstance(reshuffle, bool) or not isinstance(reshuffle, int) or reshuffle < 0:
        raise InputError(f"reshuffle is {reshuffle!r}, and should be the number of shards to mix, such as 4.")
    if reshuffle and not shuffle:
        raise InputError("reshuffle mixes the rows, and shuffle=False or seed=None keeps their order. Remove one.")
    if reshuffle and manifest.config.get("keep_together"):
        raise InputError("reshuffle would scatter the rows that keep_together has kept adjacent. Leave it out.")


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
