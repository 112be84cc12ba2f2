"""Reading the shards of a published version as batches of PyTorch tensors. Training scripts import this."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from shardmix.api import opening
from shardmix.api.dataset_pass import DatasetPass
from shardmix.api.epoch_deal import Position
from shardmix.api.epoch_order import EpochOrder
from shardmix.api.rank_batches import RankBatches
from shardmix.errors import InputError, did_you_mean, require
from shardmix.model import uploaded
from shardmix.model.manifest import Manifest

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["ShardDataset"]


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
        rank, ranks = _rank_and_world_size(rank, world_size)
        if not 0 <= rank < ranks:
            raise InputError(f"rank is {rank}, and should be below world_size, which is {ranks}.")
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, and should be at least 1.")
        if drop_last and batch_size * ranks > sum(rows):
            raise InputError(
                f"'{split}' has {sum(rows):,} rows, which give rank {rank} of {ranks} no batch of {batch_size}. "
                "Use smaller batches, or drop_last=False."
            )
        order = EpochOrder(files, rows, list(columns or names), seed if shuffle else None, reshuffle, epoch=0)
        self._batches = RankBatches(
            manifest.version, split, order, rank, ranks, batch_size, drop_last, pad_to, wraps=pad_mode == "wrap"
        )

    def __len__(self) -> int:
        """Batches in the epoch, with any that were used before it was resumed."""
        start, _ = self._batches.shared.counted_pass(0)
        deal, used = self._batches.deal(start, start.legs[-1].shape.readers if start.legs else 1)
        return start.batches + max(0, deal.batches(self._batches.rank) - used)

    @property
    def dropped_rows(self) -> int:
        """The rows that sit the epoch out."""
        return self._batches.deal(self._batches.shared.counted_pass(0)[0], readers=1)[0].dropped_rows

    @property
    def resumed_batches(self) -> int:
        """The batches of the epoch that the next pass leaves out, because they were used before it was resumed."""
        return self._batches.shared.next_start.batches

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and with it the order of rows. Setting a loaded state's own epoch keeps its position."""
        if epoch != self._batches.shared.loaded.epoch:
            self._batches.start_at(Position(epoch))

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the position in the epoch, for `load_state_dict`. It is the same on all ranks.

        DataLoader workers read ahead, so with them pass `batches`: how many this epoch has used, counted from its start
        even if it was resumed. The count does not say which loader it is of, so give each loader a dataset of its own.
        torchdata's StatefulDataLoader needs no such count.
        """
        if batches is not None:
            start, workers = self._batches.shared.counted_pass(batches)
            if batches > start.batches + 1 and self._batches.shared.is_ambiguous(batches):  # A peek takes one batch.
                warnings.warn(
                    "Two unfinished passes over this dataset have given as many batches as state_dict was told. It "
                    f"takes the count for the one that read last, with num_workers={workers}. If that is the wrong "
                    "one, resuming repeats some rows and loses others. Give each loader a ShardDataset of its own.",
                    stacklevel=2,
                )
            position = start.after(self._batches.shape(workers), self._since(start, batches))
            return self._batches.state(position, workers)
        workers = self._batches.shared.workers
        if workers and torch.utils.data.get_worker_info() is None:
            raise InputError(
                "DataLoader workers read ahead, so call state_dict(batches=N) with the batches used so far, or use "
                "torchdata's StatefulDataLoader and save its state."
            )
        return self._batches.state(self._batches.reached or self._batches.shared.loaded, workers)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`, or from a StatefulDataLoader's. Ranks, workers and batch size may differ."""
        position = self._batches.position(state)
        if torch.utils.data.get_worker_info() is None:  # In a worker, torchdata goes on to load the state of the pass.
            self._batches.replaced = self._batches.shared.next_start
            self._batches.start_at(position)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return DatasetPass(self._batches)

    def _since(self, start: Position, batches: int) -> int:
        """How many batches the pass has given, if the user has counted so many."""
        if 0 < batches < start.batches and not self._batches.counts_from_resume:
            self._batches.counts_from_resume = True
            warnings.warn(
                f"state_dict(batches={batches}) is below the {start.batches} batches that were resumed, so this pass "
                "takes it as counted from the resume. Start the count at resumed_batches + 1.",
                stacklevel=3,
            )
        return batches if self._batches.counts_from_resume else max(0, batches - start.batches)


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
