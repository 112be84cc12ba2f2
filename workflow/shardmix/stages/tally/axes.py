"""The axes along which rows are counted, and adding up counts along them.

An axis without edges has bins whose width is a power of two, with an edge at 0. Two such bins make one of the next
width, so counts that were taken apart can always be added, and no pass is needed to find the range first.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmix.config.model import Config
from shardmix.model.tallies import COUNT, TallyRules
from shardmix.plan.keyed import Ints
from shardmix.stages.scan import reweight

MOST_FOUND_BINS = 64
_MOST_BINNED_CELLS = 500_000  # They fit into any job. Nobody asked for these counts, so they must not stop a run.
# These stand in for the number of a bin. No real one comes near them.
BELOW, ABOVE, MISSING = -(1 << 62), -(1 << 62) + 1, -(1 << 62) + 2
BINS_PER_OCTAVE = 4  # of the weights
LEAST_EXPONENT = -1000
SUMS = ("rows", "weight", "squares")  # the fields of COUNT that add up


@dataclass(frozen=True)
class Axis:
    kind: Literal["classes", "histograms", "binned", "weights"]  # the field of `SplitDistributions` that it fills
    column: str = ""
    edges: list[float] | None = None


def rules_of(config: Config) -> TallyRules:
    """The rules of a config, with no table of weights yet."""
    weights = reweight.outline(config)
    known = weights.bins if weights else {}
    histograms = {
        name: list(map(float, edges)) if edges else known.get(name) for name, edges in config.histograms.items()
    }
    classes = list(weights.classes if weights else config.groups)
    return TallyRules(config.seed, len(config.all_splits), classes, weights, histograms)


def axes_of(rules: TallyRules) -> list[Axis]:
    axes = [Axis("classes"), *(Axis("histograms", *each) for each in rules.histograms.items())]
    if rules.weights:
        binned = [Axis("binned", *each) for each in rules.weights.bins.items()]
        axes += binned if cells_of(rules, binned) <= _MOST_BINNED_CELLS else []
        axes += [Axis("weights")] if rules.weights.column else []
    return axes


def cells_of(rules: TallyRules, axes: list[Axis]) -> int:
    """About how many numbers of rows these axes have, over all splits and classes."""
    return rules.splits * len(rules.classes) * sum(len(axis.edges or ()) or MOST_FOUND_BINS for axis in axes)


def bins_between(values: np.ndarray, edges: list[float]) -> Ints:
    bins = np.searchsorted(edges[1:-1], values, "right")
    return np.select([np.isnan(values), values < edges[0], values > edges[-1]], [MISSING, BELOW, ABOVE], bins)


def bins_of_weights(weights: np.ndarray) -> Ints:
    """Bin n holds the weights from 2**(n / BINS_PER_OCTAVE) on."""
    steps = np.floor(BINS_PER_OCTAVE * np.log2(np.where(weights > 0, weights, 1))).astype(np.int64)
    return np.where(weights > 0, steps, BELOW)


def finest_bins(values: np.ndarray, is_whole: bool) -> tuple[Ints, int]:
    """Bin the values as finely as their digits allow, and give the exponent of the width too."""
    is_finite = np.isfinite(values)
    finite = np.where(is_finite, values, 0)
    largest = np.abs(finite).max(initial=0)
    exponent = max(int(np.frexp(largest)[1]) - 52 if largest else LEAST_EXPONENT, 0 if is_whole else LEAST_EXPONENT)
    bins = np.floor(np.ldexp(finite, -exponent)).astype(np.int64)
    bins = np.where((finite < 0) & (bins == 0), -1, bins)  # A tiny value underflows to 0.
    return np.select([is_finite, values < 0, values > 0], [bins, BELOW, ABOVE], MISSING), exponent


def is_real(bins: Ints) -> np.ndarray:
    return bins > MISSING


class Counts:
    """The running counts along one axis."""

    def __init__(self, axis: Axis) -> None:
        self._finds_bins = axis.kind == "histograms" and axis.edges is None
        self.cells = np.zeros(0, COUNT)
        self.exponent = LEAST_EXPONENT

    def add(self, cells: np.ndarray, exponent: int) -> None:
        """Include an array of COUNT, in which a cell may occur many times. Its bins are changed."""
        if self._finds_bins:
            common = max(self.exponent, exponent)
            _widen(self.cells, common - self.exponent)
            _widen(cells, common - exponent)
            self.exponent = common
        cells = np.concatenate([self.cells, cells])
        if self._finds_bins and len(bins := cells["bin"][is_real(cells["bin"])]):
            low, high = int(bins.min()), int(bins.max())
            steps = next(n for n in range(64) if (high >> n) - (low >> n) < MOST_FOUND_BINS)
            _widen(cells, steps)
            self.exponent += steps
        self.cells = _added(cells)


def _widen(cells: np.ndarray, steps: int) -> None:
    """Double the width of the bins this many times, in place."""
    cells["bin"] = np.where(is_real(cells["bin"]), cells["bin"] >> min(steps, 63), cells["bin"])


def _added(cells: np.ndarray) -> np.ndarray:
    """One entry for each cell, in order."""
    if not len(cells):
        return cells
    real = is_real(cells["bin"])
    lowest = cells["bin"][real].min() if real.any() else 0
    places = np.where(real, cells["bin"] - lowest + 3, cells["bin"] - BELOW)  # The three stand-ins come first.
    keys = cells["split"], cells["class_number"] + 1, places
    codes = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
    distinct, which = np.unique(codes, return_inverse=True)
    examples = np.zeros(len(distinct), np.int64)
    examples[which] = np.arange(len(cells))
    total: np.ndarray = cells[examples]
    for name in SUMS:
        total[name] = np.bincount(which, cells[name], len(distinct))
    return total
