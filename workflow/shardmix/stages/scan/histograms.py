"""The histograms of `reweight`, as arrays of their filled cells. A scan leaves one for each unit."""

from collections.abc import Iterable

import numpy as np

from shardmix.model.scan_results import CELL, NO_CLASS, OUTSIDE_BINS
from shardmix.plan.keyed import Ints

GroupCells = dict[str, np.ndarray]  # for each group, an array of CELL

_BITS = 24  # They hold the number of any class, and of any bin.
_MERGE_AT = 1 << 20  # cells


def cell_codes(splits: Ints, classes: Ints, bins: Ints) -> Ints:
    """One number for each cell, which sorts cells by split, class and bin."""
    codes: Ints = (splits.astype(np.int64) << _BITS | classes - NO_CLASS) << _BITS | bins - OUTSIDE_BINS
    return codes


def codes_of(cells: np.ndarray) -> Ints:
    return cell_codes(cells["split"], cells["class_number"], cells["bin"])


def counted(splits: Ints, classes: Ints, bins: Ints) -> np.ndarray:
    """The filled cells of some rows."""
    _, firsts, rows = np.unique(cell_codes(splits, classes, bins), return_index=True, return_counts=True)
    cells = np.zeros(len(rows), CELL)
    cells["split"], cells["class_number"], cells["bin"] = splits[firsts], classes[firsts], bins[firsts]
    cells["rows"] = rows
    return cells


def merged(histograms: Iterable[np.ndarray]) -> np.ndarray:
    """Add histograms up, a few at a time. The cells of the result are sorted."""
    waiting, count = [np.zeros(0, CELL)], 0
    for histogram in histograms:
        waiting.append(histogram)
        count += len(histogram)
        if count > _MERGE_AT:
            waiting, count = [_added(waiting)], 0
    return _added(waiting)


def _added(histograms: list[np.ndarray]) -> np.ndarray:
    cells = np.concatenate(histograms)
    _, firsts, which = np.unique(codes_of(cells), return_index=True, return_inverse=True)
    total = cells[firsts]
    total["rows"] = np.bincount(which, cells["rows"], len(firsts))
    return total
