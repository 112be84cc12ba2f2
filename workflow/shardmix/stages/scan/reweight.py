"""Turning the scans' histograms into a weight for each class and bin.

The head fits the weights once the histograms are scanned. Jobs then look them up, to resample rows or to fill the
column of weights.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Weights
from shardmix.model.manifest import ClassWeights, ReweightEntry
from shardmix.model.scan_results import NO_CLASS, NO_VALUE, OUTSIDE_BINS

MAX_WEIGHTS = 10_000_000
Cells = dict[str, Counter[tuple[int, ...]]]  # for each group, its rows by (split, class, bin)
Floats = NDArray[np.float64]


def outline(config: Config) -> Weights | None:
    """Give the classes and the bins of `reweight` with no weights yet, or None if the config does not reweight."""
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
    """Count the rows of `train` by class and bin. With `mixed`, each group counts as much as its weight in the mix."""
    train = list(config.all_splits).index("train")
    counts = np.zeros((len(weights.classes), math.prod(len(edges) - 1 for edges in weights.bins.values())))
    for group, found in cells.items():
        own = {
            (class_number, bin_number): count
            for (split, class_number, bin_number), count in found.items()
            if split == train
        }
        scale = float(config.groups[group].weight or 1) / max(1, sum(own.values())) if mixed else 1
        for (class_number, bin_number), count in own.items():
            if class_number >= 0 and bin_number >= 0:
                counts[class_number, bin_number] += count * scale
    return counts


def fit(config: Config, cells: Cells) -> Weights:
    """Compute the weights that give each class the target's histogram, from the rows of `train`. The largest is 1."""
    settings, weights = config.reweight, outline(config)
    assert settings
    assert weights
    mixed = config.weighted and not config.resamples and not config.all_splits["train"].natural
    counts = _histograms(config, weights, cells, mixed)
    names = list(weights.classes)
    target = np.ones(counts.shape[1]) if settings.target == "flat" else counts[names.index(settings.target)]
    table = np.divide(target, counts, out=np.zeros_like(counts), where=counts > 0)
    for name, row, histogram in zip(names, table, counts, strict=True):
        _scale_class(config, name, row, histogram)
    # Group weights set the classes' totals after resampling, so each class may then keep as many rows as it can.
    table /= table.max(axis=1, keepdims=True) if config.resamples and config.weighted else table.max()
    return replace(weights, table=table.astype(np.float32).tolist())


def _scale_class(config: Config, name: str, weights: Floats, histogram: Floats) -> None:
    """Cap one class's weights at `max_weight` times their mean, and scale them to the class's total, in place."""
    settings = config.reweight
    assert settings
    total = weights @ histogram
    if not total:
        shared = "" if settings.target == "flat" else f" that '{settings.target}' also fills"
        raise InputError(f"reweight: the class '{name}' has no rows of train in the bins{shared}. Check both.")
    if settings.max_weight:
        np.minimum(weights, float(settings.max_weight) * total / histogram.sum(), out=weights)
    weights *= float(settings.class_weights.get(name, 1)) / (weights @ histogram)


def describe(config: Config, weights: Weights, first: Cells, every: Cells) -> ReweightEntry:
    """Build the manifest's entry for the weights.

    `first` has the cells of the first generation, which decided the weights, and `every` those of all generations.
    """
    counts = _histograms(config, weights, first, mixed=False)
    table = np.array(weights.table)
    classes = {
        name: ClassWeights(histogram.astype(int).tolist(), row.tolist(), empty_bins=int((histogram == 0).sum()))
        for name, histogram, row in zip(weights.classes, counts, table, strict=True)
    }
    return ReweightEntry(weights.bins, classes, zero_weight=_rows_without_weight(table, every))


def _rows_without_weight(table: Floats, cells: Cells) -> dict[str, int]:
    """Count the rows that weigh 0 under this table of weights, by the reason."""
    counts = {"no_class": 0, "nan": 0, "outside": 0, "empty_bin": 0}
    for found in cells.values():
        for (_, class_number, bin_number), count in found.items():
            if class_number == NO_CLASS:
                counts["no_class"] += count
            elif bin_number == NO_VALUE:
                counts["nan"] += count
            elif bin_number == OUTSIDE_BINS:
                counts["outside"] += count
            elif not table[class_number, bin_number]:
                counts["empty_bin"] += count
    return counts
