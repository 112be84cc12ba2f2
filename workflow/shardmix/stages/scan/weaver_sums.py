"""What a scan gathers of the rows of `train`, so that the head can find the weights of `method: weaver`."""

import numpy as np
import polars as pl

from shardmix.model.layout import Weights
from shardmix.model.scan_results import BASE_WEIGHT, CELL_SUM, NO_CELL
from shardmix.model.scan_rules import ScanUnit
from shardmix.stages import weighting
from shardmix.stages.scan.decisions import Decisions
from shardmix.storage.packs import PackWriter


class WeaverSums:
    """The histograms of one unit, as weaver fills them: by `base_weight`, and with a row in all its classes."""

    def __init__(self, unit: ScanUnit, weights: Weights, writer: PackWriter) -> None:
        self._source, self._weights, self._writer = unit.source, weights, writer
        self._train = [split.name for split in unit.rules.splits].index("train")
        self._sums = np.zeros((len(weights.classes), weights.bin_count))

    def add(self, decisions: Decisions) -> None:
        assert decisions.cells
        frame, weights, (splits, classes, bins) = decisions.frame, self._weights, decisions.cells
        in_train = splits == self._train
        has_cell = in_train & (classes >= 0) & (bins >= 0)
        bases = weighting.base_weights(frame, weights, self._source, has_cell)
        counted_in = weighting.histogram_bins_as_weaver(frame, weights)
        memberships = weighting.class_members(frame, weights, self._source, in_train)
        for sums, members in zip(self._sums, memberships, strict=True):
            counted = members & in_train & (counted_in >= 0)
            np.add.at(sums, counted_in[counted], bases[counted])  # This adds in order, whatever the batches are.
        if weights.weaver and weights.weaver.base_weight:
            cells = np.where(has_cell, classes * weights.bin_count + bins, NO_CELL)
            distinct = pl.DataFrame({"cell": cells, "base": bases}).filter(in_train).group_by("cell", "base").len()
            self._writer.extend("base_weights", distinct.to_numpy(structured=True).astype(BASE_WEIGHT))

    def finish(self) -> None:
        filled = np.flatnonzero(self._sums)
        sums = np.zeros(len(filled), CELL_SUM)
        sums["cell"], sums["sum"] = filled, self._sums.ravel()[filled]
        self._writer.extend("weaver_sums", sums)
