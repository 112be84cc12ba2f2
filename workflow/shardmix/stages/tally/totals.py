"""Adding the cached tallies up to the distributions of a version."""

import math
import sys

import numpy as np

from shardmix.config import loading
from shardmix.errors import DamagedWorkError
from shardmix.model.distributions import NO_CLASS_NAME, BinCounts, Distributions, Histogram, SplitDistributions, Total
from shardmix.model.manifest import Manifest
from shardmix.model.scan_results import NO_CLASS
from shardmix.model.tallies import COUNT, TallyResult
from shardmix.stages.tally import axes
from shardmix.stages.tally.axes import Axis, Counts
from shardmix.storage import packs
from shardmix.storage.workspace import Workspace


def add_up(keys: list[str], manifest: Manifest, workspace: Workspace) -> Distributions:
    """The distributions that the tallies with these keys make together."""
    folder, rules = workspace.cache(packs.TALLIES), axes.rules_of(loading.validate(manifest.config))
    cached, all_axes = packs.read(folder, TallyResult), axes.axes_of(rules)
    counts = [Counts(axis) for axis in all_axes]
    for key in keys:
        for number, own in enumerate(counts):
            if key not in cached or (stored := cached[key].array(str(number), COUNT)) is None:
                raise DamagedWorkError(f"A file in {folder}")
            own.add(stored.load(), cached[key].result.exponents[number])
    return {name: _of_split(number, rules.classes, all_axes, counts) for number, name in enumerate(manifest.splits)}


def _of_split(split: int, names: list[str], all_axes: list[Axis], counts: list[Counts]) -> SplitDistributions:
    totals = counts[0].cells[counts[0].cells["split"] == split]
    classes = dict(enumerate(names)) | ({NO_CLASS: NO_CLASS_NAME} if NO_CLASS in totals["class_number"] else {})
    by_class = dict.fromkeys(classes.values(), Total(0, 0.0, 0.0))
    for _, number, _, *total in totals.tolist():
        by_class[classes[number]] = Total(*total)
    histograms: dict[str, dict[str, Histogram]] = {"histograms": {}, "binned": {}, "weights": {}}
    for axis, own in zip(all_axes[1:], counts[1:], strict=True):
        first, edges = _edges(axis, own)
        cells = own.cells[own.cells["split"] == split]
        filled = {
            name: _bin_counts(cells[cells["class_number"] == number], first, len(edges) - 1)
            for number, name in classes.items()
        }
        histograms[axis.kind][axis.column] = Histogram(edges, filled)
    return SplitDistributions(by_class, histograms["histograms"], histograms["binned"], histograms["weights"].get(""))


def _edges(axis: Axis, counts: Counts) -> tuple[int, list[float]]:
    """The number of the first bin, and the edges. Where the axis has none, they cover the filled bins of all splits."""
    if axis.edges:
        return 0, axis.edges
    bins = counts.cells["bin"][axes.is_real(counts.cells["bin"])]
    numbers = range(int(bins.min()), int(bins.max()) + 2) if len(bins) else range(2)
    if axis.kind == "weights":
        return numbers[0], [2 ** (number / axes.BINS_PER_OCTAVE) for number in numbers]
    width = math.ldexp(1, 0 if counts.exponent == axes.LEAST_EXPONENT and not bins.any() else counts.exponent)
    return numbers[0], [min(max(number * width, -sys.float_info.max), sys.float_info.max) for number in numbers]


def _bin_counts(cells: np.ndarray, first: int, count: int) -> BinCounts:
    real = cells[axes.is_real(cells["bin"])]
    rows, weight, squares = (np.bincount(real["bin"] - first, real[name], count) for name in axes.SUMS)
    outside = (int(cells["rows"][cells["bin"] == kind].sum()) for kind in (axes.BELOW, axes.ABOVE, axes.MISSING))
    return BinCounts(rows.astype(np.int64), weight, squares, *outside)
