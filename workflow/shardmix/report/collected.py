"""The statistics of a version's columns, collected from the receipts of its shards."""

import json
from collections import Counter
from collections.abc import Iterable

from shardmix.columns.statistics import Moments
from shardmix.columns.summary import ColumnSummary, Counts
from shardmix.columns.value_counts import MOST_LABEL_VALUES, MOST_VALUES
from shardmix.model.manifest import Manifest
from shardmix.model.receipts import ShardReceipt

ShardMoments = dict[str, dict[str, list[Moments]]]  # by split and column, with one entry for each shard


class Collected:
    """Takes in one receipt after another. It gives only what all shards have, so no figure is partial or mixed."""

    def __init__(self, manifest: Manifest) -> None:
        self.lists: bool = manifest.config["list_stats"]
        self.labels = _label_columns(manifest)
        counted = [c.name for c in manifest.schema if self.lists or "list" not in c.type or c.name in self.labels]
        limits = {name: MOST_LABEL_VALUES if name in self.labels else MOST_VALUES for name in counted}
        self._order = counted
        self._all, self._valid = _Sums(manifest.splits, limits), _Sums(manifest.splits, limits)
        self._masks: dict[str, str] | None = None

    def add(self, split: str, receipt: ShardReceipt) -> None:
        details = receipt.details
        assert details, "kept.with_details completes a receipt"
        self._all.add(split, receipt.statistics, details.counts)
        self._valid.add(split, details.valid_summaries, details.valid_counts)
        known = details.masks if self._masks is None else self._masks
        self._masks = {name: mask for name, mask in known.items() if details.masks.get(name) == mask}

    @property
    def masks(self) -> dict[str, str]:
        """The columns whose padding is left out, each with the column that marks it."""
        masks = self._masks or {}
        return {name: masks[name] for name in self._order if name in masks}

    @property
    def moments(self) -> ShardMoments:
        masks = self.masks
        return {
            split: {name: self._valid.moments[split][name] if name in masks else own for name, own in columns.items()}
            for split, columns in self._all.moments.items()
        }

    @property
    def counts(self) -> dict[str, dict[str, Counts]]:
        """By split and column, in the order of the values."""
        masks, counts = self.masks, dict[str, dict[str, Counts]]()
        for name in self._order:
            for split, own in (self._valid if name in masks else self._all).counts.get(name, {}).items():
                counts.setdefault(split, {})[name] = {value: own[value] for value in sorted(own, key=json.loads)}
        return counts


class _Sums:
    """Moments and counts of either all values, or the valid ones. `limits` has the most values of each column."""

    def __init__(self, splits: Iterable[str], limits: dict[str, int]) -> None:
        self._limits = limits
        self.moments: ShardMoments = {split: {} for split in splits}
        self.counts: dict[str, dict[str, Counter[str]]] = {name: {} for name in limits}  # by column and split

    def add(self, split: str, summaries: dict[str, ColumnSummary], counts: dict[str, Counts]) -> None:
        for name, summary in summaries.items():
            self.moments[split].setdefault(name, []).append(Moments.of(summary))
        for name, splits in list(self.counts.items()):
            splits.setdefault(split, Counter()).update(counts.get(name, {}))
            if name not in counts or len(set().union(*splits.values())) > self._limits[name]:
                del self.counts[name]


def _label_columns(manifest: Manifest) -> set[str]:
    """The columns that an export has as its `labels`. Those inside a struct have no statistics."""
    datasets = manifest.hdf5.datasets if manifest.hdf5 else []
    return {field.column for dataset in datasets for field in dataset.fields if field.classes and not field.members}
