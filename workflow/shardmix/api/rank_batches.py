"""What a `ShardDataset` and its passes have in common: the batches of one rank, and how far they have been read."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardmix.api import batching, saved_states, tensors
from shardmix.api.epoch_deal import Deal, Position, Shape
from shardmix.api.epoch_order import EpochOrder
from shardmix.api.shared_progress import SharedProgress
from shardmix.errors import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


@dataclass
class RankBatches:
    """Each worker has a copy of this. Only `shared` shows a change in one process to the others."""

    version: str
    split: str
    order: EpochOrder
    rank: int
    world_size: int
    batch_size: int
    drop_last: bool
    pad_to: int | Mapping[str, int] | None
    wraps: bool  # Lists are padded with their own values, and not with zeros.
    shared: SharedProgress = field(default_factory=SharedProgress)
    reached: Position | None = None  # by the latest pass of this process
    replaced: Position = field(default_factory=Position)  # by the dataset's last `load_state_dict`
    counts_from_resume: bool = False  # The user counts batches from the resume, and not from the epoch's start.

    def start_at(self, position: Position) -> None:
        self.shared.load(position)
        self.reached, self.counts_from_resume = None, False

    def shape(self, workers: int) -> Shape:
        return Shape(self.world_size, self.batch_size, max(1, workers))

    def state(self, position: Position, workers: int) -> dict[str, Any]:
        return saved_states.to_state(self._settings(), position, self.shape(workers), workers)

    def position(self, state: Mapping[str, Any]) -> Position:
        return saved_states.to_position(self._settings(), state)

    def deal(self, start: Position, readers: int) -> tuple[Deal, int]:
        """The deal that a pass from `start` follows, and the batches of it that each rank has used already."""
        earlier, used = start.before_and_within(self.shape(readers))
        return Deal.after(earlier, sum(self.order.rows), self.shape(readers), self.drop_last), used

    def read(self, start: Position, turn: int, readers: int) -> Iterator[dict[str, Any]]:
        """The batches of the reader that the loader asks at this `turn`. The first takes the run that is next."""
        deal, used = self.deal(start, readers)
        rank, order = self.rank, replace(self.order, epoch=start.epoch)
        batches = deal.run(rank, (used + turn) % readers, used)
        sizes = (deal.edge(rank, batch + 1) - deal.edge(rank, batch) for batch in batches)
        blocks: Generator[pa.Table] = (table for part in deal.places_of(rank, batches) for table in order.tables(part))
        with closing(batching.read_ahead(blocks)) as tables:
            for table in batching.cut(tables, sizes):
                yield _as_tensors(tensors.batch_of(table, self.pad_to, self.wraps))

    def _settings(self) -> dict[str, Any]:
        """These decide the order of an epoch, so a state resumes only with the same."""
        return {
            "version": self.version,
            "split": self.split,
            "seed": self.order.seed,
            "reshuffle": self.order.reshuffle,
            "drop_last": self.drop_last,
        }


def _as_tensors(batch: dict[str, Any]) -> dict[str, Any]:
    """Replace NumPy arrays by tensors. A mask that columns share stays one tensor, so a worker sends it once."""
    by_id = {id(value): torch.from_numpy(value) for value in batch.values() if isinstance(value, np.ndarray)}
    return {name: by_id.get(id(value), value) for name, value in batch.items()}
