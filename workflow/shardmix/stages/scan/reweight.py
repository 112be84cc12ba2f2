"""From histograms to a weight for each class and bin."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Weights
from shardmix.model.manifest import ClassWeights, ReweightEntry

MAX_WEIGHTS = 10_000_000
Cells = dict[str, Counter[tuple[int, ...]]]
Floats = NDArray[np.float64]


def outline(config: Config) -> Weights | None:
    """The classes and the bins, with no weights yet."""
    if config.reweight is None:
        return None
    classes: dict[str, str | None] = {**(config.reweight.classes or dict.fromkeys(config.groups))}
    shape = [len(edges) - 1 for edges in config.reweight.bins.values()]
    if (count := len(classes) * math.prod(shape)) > MAX_WEIGHTS:
        raise InputError(
            f"reweight: {' x '.join(f'{bins:,}' for bins in shape)} bins for each class make {count:,} weights, and "
            f"the limit is {MAX_WEIGHTS:,}. Give fewer edges in reweight.bins, or use fewer classes."
        )
    return Weights(classes, {name: list(map(float, edges)) for name, edges in config.reweight.bins.items()})


def _histograms(config: Config, weights: Weights, cells: Cells, mixed: bool) -> Floats:
    """Rows of `train` by class and bin. `mixed` counts each group as heavily as its weight will."""
    train = list(config.all_splits).index("train")
    counts = np.zeros((len(weights.classes), math.prod(len(edges) - 1 for edges in weights.bins.values())))
    for group, found in cells.items():
        own = {cell[1:]: count for cell, count in found.items() if cell[0] == train}
        scale = float(config.groups[group].weight or 1) / max(1, sum(own.values())) if mixed else 1
        for (label, index), count in own.items():
            if label >= 0 and index >= 0:
                counts[label, index] += count * scale
    return counts


def fit(config: Config, cells: Cells) -> Weights:
    settings, weights = config.reweight, outline(config)
    assert settings
    assert weights
    mixed = config.weighted and not config.resamples and not config.all_splits["train"].natural
    counts = _histograms(config, weights, cells, mixed)
    names = list(weights.classes)
    target = np.ones(counts.shape[1]) if settings.target == "flat" else counts[names.index(settings.target)]
    table = np.divide(target, counts, out=np.zeros_like(counts), where=counts > 0)
    for name, row, histogram in zip(names, table, counts, strict=True):
        if not row @ histogram:
            shared = "" if settings.target == "flat" else f" that '{settings.target}' also fills"
            raise InputError(f"reweight: the class '{name}' has no rows of train in the bins{shared}. Check both.")
        if settings.max_weight:
            np.minimum(row, float(settings.max_weight) * (row @ histogram) / histogram.sum(), out=row)
        row *= float(settings.class_weights.get(name, 1)) / (row @ histogram)
    # Group weights set the classes' totals after resampling, so each class may then keep as many rows as it can.
    table /= table.max(axis=1, keepdims=True) if config.resamples and config.weighted else table.max()
    return replace(weights, table=table.astype(np.float32).tolist())


def describe(config: Config, weights: Weights, first: Cells, every: Cells) -> ReweightEntry:
    """For the manifest. `first` are the cells of the first generation, which decided the weights, and `every` all."""
    counts = _histograms(config, weights, first, mixed=False)
    table = np.array(weights.table)
    lost: Counter[str] = Counter(dict.fromkeys(("no_class", "nan", "outside", "empty_bin"), 0))
    for found in every.values():
        for (_, label, index), count in found.items():
            if label < 0 or index < 0 or not table[label, index]:
                lost["no_class" if label < 0 else {-1: "nan", -2: "outside"}.get(index, "empty_bin")] += count
    classes = {
        name: ClassWeights(histogram.astype(int).tolist(), row.tolist(), empty_bins=int((histogram == 0).sum()))
        for name, histogram, row in zip(weights.classes, counts, table, strict=True)
    }
    return ReweightEntry(weights.bins, classes, zero_weight=dict(lost))
