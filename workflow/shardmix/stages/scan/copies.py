"""`mode: upsample` in a scan job: how often each row is written."""

import numpy as np

from shardmix.errors import ShardmixError
from shardmix.model.scan_results import NO_SPLIT
from shardmix.model.scan_rules import Draws, ScanUnit
from shardmix.plan import keyed
from shardmix.plan.keyed import Ints
from shardmix.stages.scan import histograms
from shardmix.stages.scan.decisions import RowCells


class CopyCounter:
    """Deals a unit's copies to its rows, which it must be given in order.

    The rows of a cell are numbered as they come. A keyed permutation of those numbers picks the ones that get one more
    copy than the others, so the choice does not follow the order of the file.
    """

    def __init__(self, unit: ScanUnit, draws: Draws) -> None:
        self._path, self._cells = unit.source.path, draws.cells
        salt = keyed.salt_for(draws.seed, "copies", *unit.source.identity, unit.start)
        self._salts = keyed.hashed(self._cells["code"], salt)
        self._seen = np.zeros(len(self._cells), np.int64)

    def copies(self, cells: RowCells) -> Ints:
        """The copies of the next rows. A row without a split has none."""
        in_splits = cells.splits != NO_SPLIT
        codes = histograms.cell_codes(*(each[in_splits] for each in cells))
        if not np.isin(codes, self._cells["code"]).all():
            raise self._changed()
        places = self._cells["code"].searchsorted(codes)
        counts = np.bincount(places, minlength=len(self._cells))
        ranks = np.empty(len(places), np.int64)
        ranks[places.argsort(kind="stable")] = np.arange(len(places))
        ranks += (self._seen - (counts.cumsum() - counts))[places]
        self._seen += counts
        if (self._seen > self._cells["rows"]).any():
            raise self._changed()
        rows = self._cells["rows"][places]
        each, extra = np.divmod(self._cells["copies"][places], rows)
        copies = np.zeros(len(in_splits), np.int64)
        copies[in_splits] = each + (keyed.permuted_each(ranks, rows, self._salts[places]) < extra)
        return copies

    def _changed(self) -> ShardmixError:
        return ShardmixError(
            f"The rows of {self._path} fall into other bins than in the first scan. Run again with --forcerun scan."
        )
