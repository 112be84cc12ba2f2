"""What a dataset shares with the workers of its DataLoader. It lies in tensors, which persistent workers see change."""

import time
from typing import TYPE_CHECKING, NamedTuple

from shardmix.api.epoch_deal import Leg, Position, Shape
from shardmix.errors import InputError, require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

MOST_WORKERS, MOST_LEGS = 128, 200
_MAIN = MOST_WORKERS  # the slot of the main process, after those of the workers
_HEADER, _LEG = 3, 4  # A slot has a clock, an epoch and the number of legs, and then the legs.
_IS_SPENT, _WORKERS = range(2)
# What a reader notes: the passes that it has begun and the last that it has ended. Then, of its latest pass, whether
# that was resumed, how many batches of the rank it has come to, and when.
_BEGUN, _ENDED, _WAS_RESUMED, _GIVEN, _TIME = range(5)


class _Candidate(NamedTuple):
    """A pass that a user may have counted the batches of. The order of the fields is that of their weight."""

    has_come_so_far: bool
    is_open: bool
    time: int
    start: Position
    workers: int


class SharedProgress:
    """A loaded position holds for one whole pass. Later passes of that epoch start from its beginning."""

    def __init__(self) -> None:
        self._flags = torch.zeros(2, dtype=torch.int64).share_memory_()
        self._slots = torch.zeros((MOST_WORKERS + 1, _HEADER + _LEG * MOST_LEGS), dtype=torch.int64).share_memory_()
        # By the number of workers, which is 0 for the main process, and then by reader.
        self._passes = torch.zeros((MOST_WORKERS + 1, MOST_WORKERS, 5), dtype=torch.int64).share_memory_()

    @property
    def loaded(self) -> Position:
        return self._read(_MAIN)

    @property
    def workers(self) -> int:
        """Those of the latest pass. There are 0 if the main process has read."""
        return int(self._flags[_WORKERS])

    @property
    def next_start(self) -> Position:
        return Position(self.loaded.epoch) if self._flags[_IS_SPENT] else self.loaded

    def counted_pass(self, batches: int) -> tuple[Position, int]:
        """The start and the workers of the pass that a user has counted so many batches of.

        That is not always the latest, since one may peek at a batch or evaluate in the middle of an epoch.
        """
        found = self._latest_passes(batches)
        return (found[-1].start, found[-1].workers) if found else (self.loaded, self.workers)

    def is_ambiguous(self, batches: int) -> bool:
        """Whether passes with different numbers of workers are unfinished, and have each given so many batches."""
        return sum(each.has_come_so_far and each.is_open for each in self._latest_passes(batches)) > 1

    def _latest_passes(self, batches: int) -> list[_Candidate]:
        """The latest pass for each number of workers. The likeliest to have been counted comes last."""
        passes, found = self._passes.numpy(), []
        for workers in passes[:, :, _TIME].any(axis=1).nonzero()[0].tolist():
            readers = passes[workers, : max(1, workers)]
            latest = readers[readers[:, _TIME].argmax()]
            start = self.loaded if latest[_WAS_RESUMED] else Position(self.loaded.epoch)
            has_come_so_far = start.batches + readers[:, _GIVEN].max() >= batches
            is_open = (readers[:, _BEGUN] != readers[:, _ENDED]).any()
            found.append(_Candidate(has_come_so_far, is_open, latest[_TIME], start, workers))
        return sorted(found)

    def load(self, position: Position) -> None:
        self._write(_MAIN, 0, position)
        self._flags[_IS_SPENT] = False
        self._passes[:, :, _TIME] = 0

    def count_pass(self, worker: int, workers: int) -> int:
        """Give the number of the pass that this worker begins. All workers of a loader come to the same."""
        if workers > MOST_WORKERS:
            raise InputError(f"The DataLoader has {workers} workers, and the limit is {MOST_WORKERS}.")
        self._passes[workers, worker, _BEGUN] += 1
        return int(self._passes[workers, worker, _BEGUN])

    def start_pass(self, worker: int, workers: int) -> Position:
        start = self.next_start
        self._flags[_WORKERS], self._passes[workers, worker, _WAS_RESUMED] = workers, bool(start.legs)
        self.advance(worker, workers, 0)
        return start

    def advance(self, worker: int, workers: int, given: int) -> None:
        self._passes.numpy()[workers, worker, [_GIVEN, _TIME]] = given, time.monotonic_ns()

    def end_pass(self, worker: int, workers: int, number: int) -> None:
        """Only the last worker to end a pass can spend the position, since the others may not have read it yet."""
        self._passes[workers, worker, _ENDED] = number
        if (self._passes[workers, :workers, _ENDED] == number).all():
            self._flags[_IS_SPENT] = True

    def offer(self, worker: int, clock: int, position: Position) -> None:
        """Show the other workers the position that this one has saved. One with a higher `clock` is later."""
        self._write(worker, clock, position)

    def latest_offer(self, readers: int) -> tuple[int, Position]:
        worker = int(self._slots[:readers, 0].argmax())
        return int(self._slots[worker, 0]), self._read(worker)

    def _write(self, slot: int, clock: int, position: Position) -> None:
        if len(position.legs) > MOST_LEGS:
            raise InputError(
                f"The ranks, workers or batch size have changed more than {MOST_LEGS} times in this epoch, which is "
                "the limit. Resume from an earlier state, or start the next epoch."
            )
        numbers = [clock, position.epoch, len(position.legs)]
        numbers += [number for leg in position.legs for number in (*leg.shape, leg.batches)]
        self._slots[slot, : len(numbers)] = torch.tensor(numbers)

    def _read(self, slot: int) -> Position:
        _, epoch, count = self._slots[slot, :_HEADER].tolist()
        legs = self._slots[slot, _HEADER : _HEADER + _LEG * count].reshape(count, _LEG).tolist()
        return Position(epoch, tuple(Leg(Shape(*leg[:-1]), leg[-1]) for leg in legs))
