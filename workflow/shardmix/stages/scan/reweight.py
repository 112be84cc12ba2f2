"""Turning the scans' histograms into a weight for each class and bin.

The head fits the weights once the histograms are scanned. Jobs then look them up, to resample rows or to fill the
column of weights.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import WeaverRules, Weights
from shardmix.model.manifest import ClassWeights, ReweightEntry
from shardmix.model.scan_results import BASE_WEIGHT, CELL_SUM, NO_CLASS, NO_VALUE, OUTSIDE_BINS, ScanResult
from shardmix.stages.scan import weaver_weights
from shardmix.stages.scan.histograms import GroupCells
from shardmix.storage.packs import Cached

MAX_WEIGHTS = 10_000_000
Floats = NDArray[np.float64]
GroupScans = dict[str, list[Cached[ScanResult]]]  # for each group, the results of its units


def outline(config: Config) -> Weights | None:
    """Give the classes and the bins of `reweight` with no weights yet, or None if the config does not reweight."""
    if (settings := config.reweight) is None:
        return None
    weights = Weights(
        classes={**(settings.classes or dict.fromkeys(config.groups))},
        bins={name: list(map(float, edges)) for name, edges in settings.bins.items()},
        column=config.weight_column,
        weaver=WeaverRules(settings.outside == "edge", settings.base_weight) if settings.method == "weaver" else None,
    )
    if (count := len(weights.classes) * weights.bin_count) > MAX_WEIGHTS:
        shape = " x ".join(f"{len(edges) - 1:,}" for edges in settings.bins.values())
        raise InputError(
            f"reweight: {shape} bins for each class make {count:,} weights, and "
            f"the limit is {MAX_WEIGHTS:,}. Give fewer edges in reweight.bins, or use fewer classes."
        )
    return weights


def _of_train(config: Config, cells: np.ndarray) -> np.ndarray:
    own: np.ndarray = cells[cells["split"] == list(config.all_splits).index("train")]
    return own


def _row_factors(config: Config, cells: GroupCells) -> dict[str, float]:
    """How much a row of each group counts. Where the weights are for a weighted mix, it is as much as it does there."""
    if not config.weighted or config.resamples or config.all_splits["train"].natural:
        return dict.fromkeys(cells, 1)
    return {
        group: float(config.groups[group].weight or 1) / max(1, int(_of_train(config, own)["rows"].sum()))
        for group, own in cells.items()
    }


def _histograms(config: Config, weights: Weights, cells: GroupCells, factors: dict[str, float]) -> Floats:
    """Count the rows of `train` by class and bin."""
    counts = np.zeros((len(weights.classes), weights.bin_count))
    for group, found in cells.items():
        own = _of_train(config, found)
        own = own[(own["class_number"] >= 0) & (own["bin"] >= 0)]
        counts[own["class_number"], own["bin"]] += own["rows"] * factors[group]
    return counts


def fit(config: Config, cells: GroupCells, scans: GroupScans) -> Weights:
    """Compute the weights that give each class the target's histogram, from the rows of `train`."""
    settings, weights = config.reweight, outline(config)
    assert settings
    assert weights
    if settings.table:
        table = np.array([settings.table[name] for name in weights.classes])
    elif settings.method == "weaver":
        table = _as_weaver(config, weights, _row_factors(config, cells), scans)
    else:
        table = _plain(config, list(weights.classes), _histograms(config, weights, cells, _row_factors(config, cells)))
    return replace(weights, table=table.astype(np.float32).tolist())


def _as_weaver(config: Config, weights: Weights, factors: dict[str, float], scans: GroupScans) -> np.ndarray:
    settings, sums = config.reweight, np.zeros(len(weights.classes) * weights.bin_count)
    assert settings
    for group, results in scans.items():
        for own in (stored.load() for result in results if (stored := result.array("weaver_sums", CELL_SUM))):
            sums[own["cell"]] += own["sum"] * factors[group]
    table = weaver_weights.fit(settings, list(weights.classes), sums.reshape(-1, weights.bin_count).astype(np.float32))
    if not settings.base_weight:
        return table
    bases = [
        (stored, factors[group])
        for group, results in scans.items()
        for result in results
        if (stored := result.array("base_weights", BASE_WEIGHT))
    ]
    return weaver_weights.scaled_for_base_weights(settings, table, bases)


def _plain(config: Config, names: list[str], counts: Floats) -> Floats:
    """The weights that give exactly the target's shape. The largest is 1."""
    settings = config.reweight
    assert settings
    target = np.ones(counts.shape[1]) if settings.target == "flat" else counts[names.index(settings.target)]
    table: Floats = np.divide(target, counts, out=np.zeros_like(counts), where=counts > 0)
    for name, row, histogram in zip(names, table, counts, strict=True):
        _scale_class(config, name, row, histogram)
    # Group weights set the classes' totals after resampling, so each class may then keep as many rows as it can.
    table /= table.max(axis=1, keepdims=True) if config.resamples and config.weighted else table.max()
    return table


def _scale_class(config: Config, name: str, weights: Floats, histogram: Floats) -> None:
    """Cap one class's weights at `max_weight` times their mean, and scale them to the class's total, in place."""
    settings = config.reweight
    assert settings
    total = weights @ histogram
    if not total:
        raise weaver_weights.empty_class(settings, name)
    if settings.max_weight:
        np.minimum(weights, float(settings.max_weight) * total / histogram.sum(), out=weights)
    weights *= float(settings.class_weights.get(name, 1)) / (weights @ histogram)


def describe(config: Config, weights: Weights, first: GroupCells, every: GroupCells) -> ReweightEntry:
    """Build the manifest's entry for the weights.

    `first` has the cells of the first generation, which decided the weights, and `every` those of all generations.
    """
    counts = _histograms(config, weights, first, dict.fromkeys(first, 1))
    table = np.array(weights.table)
    classes = {
        name: ClassWeights(histogram.astype(int).tolist(), row.tolist(), empty_bins=int((histogram == 0).sum()))
        for name, histogram, row in zip(weights.classes, counts, table, strict=True)
    }
    return ReweightEntry(weights.bins, classes, zero_weight=_rows_without_weight(table, every))


def _rows_without_weight(table: Floats, by_group: GroupCells) -> dict[str, int]:
    """Count the rows that weigh 0 under this table of weights, by the reason."""
    cells = np.concatenate(list(by_group.values()))
    classes, bins = cells["class_number"], cells["bin"]
    has_class = classes != NO_CLASS
    reasons = {
        "no_class": ~has_class,
        "nan": has_class & (bins == NO_VALUE),
        "outside": has_class & (bins == OUTSIDE_BINS),
        "empty_bin": has_class & (bins >= 0) & (table[classes, bins.clip(0)] == 0),
    }
    return {reason: int(cells["rows"][applies].sum()) for reason, applies in reasons.items()}
