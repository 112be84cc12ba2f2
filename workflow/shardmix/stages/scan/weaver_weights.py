"""The weights of `method: weaver`, which are those that weaver's `WeightMaker` finds for the rows of `train`.

Histograms and weights are float32, as they are there.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from shardmix.config.reweighting import Reweight
from shardmix.errors import InputError
from shardmix.model.scan_results import NO_CELL
from shardmix.storage.packs import StoredArray

Table = NDArray[np.float32]  # a row for each class, and a column for each bin
CountedValues = Callable[[], Iterable[tuple[NDArray[np.float32], NDArray[np.float64]]]]  # values, and how often each is

_THIN_BIN = 0.01  # of the median. A thinner bin has no say in where weights are capped.
_LIMITING_CLASS = 0.9  # the factor on the class that limits the others
_STEPS = 1024
_AT_ONCE = 1 << 20


def fit(settings: Reweight, names: list[str], histograms: Table) -> Table:
    """The weight of each class and bin, before any `base_weight` is allowed for."""
    table, totals = np.zeros_like(histograms), np.zeros(len(names))
    target = None if settings.target == "flat" else histograms[names.index(settings.target)]
    for number, (name, histogram) in enumerate(zip(names, histograms, strict=True)):
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = _flat(histogram, settings) if target is None else _like(target, histogram, settings)
        table[number] = weights.clip(0, 1)
        totals[number] = (histogram * table[number]).sum() / float(settings.class_weights.get(name, 1))
        if not totals[number] > 0:
            raise empty_class(settings, name)
    table *= (_LIMITING_CLASS * totals.min() / totals)[:, None].astype(np.float32)
    return table


def empty_class(settings: Reweight, name: str) -> InputError:
    shared = "" if settings.target == "flat" else f" that '{settings.target}' also fills"
    return InputError(f"reweight: the class '{name}' has no rows of train in the bins{shared}. Check both.")


def _flat(histogram: Table, settings: Reweight) -> Table:
    if not (histogram > 0).any():
        return np.zeros_like(histogram)
    substantial = histogram[histogram > _THIN_BIN * np.median(histogram[histogram > 0])]
    level = np.percentile(substantial, float(settings.threshold))
    return np.where(histogram > 0, level / histogram, 0).astype(np.float32)


def _like(target: Table, histogram: Table, settings: Reweight) -> Table:
    ratios = np.where(histogram != 0, target / histogram, 0).astype(np.float32)
    if not (ratios > 0).any():
        return np.zeros_like(histogram)
    return (ratios / np.percentile(ratios[ratios > 0], 100 - float(settings.threshold))).astype(np.float32)


def scaled_for_base_weights(settings: Reweight, table: Table, bases: Sequence[tuple[StoredArray, float]]) -> Table:
    """Scale the table so that `threshold` percent of the rows weigh more than 1.

    `bases` are arrays of BASE_WEIGHT, each with how much one of its rows counts in the mix.
    """
    least = min(factor for _, factor in bases)

    def row_weights() -> Iterable[tuple[NDArray[np.float32], NDArray[np.float64]]]:
        for stored, factor in bases:
            times = round(_STEPS * factor / least) / _STEPS  # Sums of these are exact.
            for start in range(0, stored.count, _AT_ONCE):
                part = stored.load(start, start + _AT_ONCE)
                weights = np.where(part["cell"] == NO_CELL, 0, table.ravel()[part["cell"]] * part["base"])
                yield weights.astype(np.float32), part["rows"] * times

    level = percentile(row_weights, 100 - float(settings.threshold))
    if not level > 0:
        raise InputError(
            f"reweight: {100 - float(settings.threshold):g}% of the rows of train have no positive weight, so weaver's "
            "scale for base_weight is not defined. Check classes, bins and base_weight, or lower threshold."
        )
    return table / np.float32(level)


def percentile(counted: CountedValues, percent: float) -> float:
    """What `np.percentile` would give, in bounded memory. The values are gone through twice."""
    coarse = sum((np.bincount(_ordered(values) >> 16, rows, 1 << 16) for values, rows in counted()), np.zeros(1 << 16))
    before = coarse.cumsum() - coarse
    place = (coarse.sum() - 1) * percent / 100
    ranks = np.array([np.floor(place), min(np.ceil(place), coarse.sum() - 1)])
    highs = coarse.cumsum().searchsorted(ranks, "right")
    fine = np.zeros((2, 1 << 16))
    for values, rows in counted():
        bits = _ordered(values)
        for counts, high in zip(fine, highs, strict=True):
            near = bits >> 16 == high
            counts += np.bincount(bits[near] & 0xFFFF, rows[near], 1 << 16)
    lows = [
        counts.cumsum().searchsorted(rank, "right") for counts, rank in zip(fine, ranks - before[highs], strict=True)
    ]
    lower, upper = _from_ordered((highs << 16 | np.array(lows)).astype(np.uint32)).tolist()
    return float(lower + (upper - lower) * (place - ranks[0]))


def _ordered(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Integers that sort as the floats do."""
    bits = values.view(np.uint32)
    return np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))


def _from_ordered(bits: NDArray[np.uint32]) -> NDArray[np.float32]:
    return np.where(bits >> 31, bits ^ np.uint32(1 << 31), ~bits).view(np.float32)
