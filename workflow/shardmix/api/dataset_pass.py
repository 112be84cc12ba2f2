"""The iterator of a `ShardDataset`. A DataLoader makes one in each of its workers, or else in the main process."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from shardmix.api import saved_states
from shardmix.api.epoch_deal import Position
from shardmix.api.rank_batches import RankBatches
from shardmix.errors import InputError, require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

_MOST_PREFETCHED = 16  # batches of a worker. A loader's default is 2.


class DatasetPass:
    """One process's part of a pass over a dataset. StatefulDataLoader saves and loads the state of this.

    A loader takes one batch from each worker in turn, so a worker can tell from its own count how far the rank has
    come. The `clock` counts the loader's batches. It shows whose saved state is the latest, and whose turn is next.
    """

    def __init__(self, rank_batches: RankBatches) -> None:
        worker = torch.utils.data.get_worker_info()
        self._rank_batches, self._shared = rank_batches, rank_batches.shared
        self._worker: int = worker.id if worker else 0
        self._workers: int = worker.num_workers if worker else 0
        self._number = self._shared.count_pass(self._worker, self._workers)
        self._clock, self._position, self._is_loaded = 0, self._shared.next_start, False
        self._start_clock, self._start = 0, self._position
        self._batches: Iterator[tuple[int, dict[str, Any]]] | None = None  # each with the rank's count in this pass

    def __iter__(self) -> "DatasetPass":
        return self

    def __next__(self) -> dict[str, Any]:
        readers = max(1, self._workers)
        if self._batches is None:
            self._start = self._shared.start_pass(self._worker, self._workers)
            if self._is_loaded:  # Every worker has loaded its state before any is asked for a batch.
                self._start_clock, self._start = self._shared.latest_offer(readers)
            turn = (self._worker - self._start_clock) % readers
            self._batches = zip(count(turn + 1, readers), self._rank_batches.read(self._start, turn, readers))
            self._rank_batches.reached = self._start
        self._check_epoch()
        try:
            given, batch = next(self._batches)
        except StopIteration:
            self._shared.end_pass(self._worker, self._workers, self._number)
            raise
        self._shared.advance(self._worker, self._workers, given)
        self._clock = self._start_clock + given
        self._position = self._rank_batches.reached = self._start.after(self._rank_batches.shape(readers), given)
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
        return self._rank_batches.state(self._position, self._workers) | {saved_states.CLOCK: self._clock}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The loader does this only when it starts, so a later epoch that the user has set meanwhile must win."""
        if not self._workers:  # It has loaded the dataset's state too, which would outlast this pass.
            self._rank_batches.start_at(self._rank_batches.replaced)
        saved, epoch = self._rank_batches.position(state), self._shared.loaded.epoch
        if saved.epoch > epoch:
            self._shared.load(Position(saved.epoch))
        self._position = saved if saved.epoch >= epoch else Position(epoch)
        self._clock, self._is_loaded = state[saved_states.CLOCK], True
        self._shared.offer(self._worker, self._clock, self._position)
