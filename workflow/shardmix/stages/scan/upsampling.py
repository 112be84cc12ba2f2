"""`mode: upsample` in the head: from the first scan's histograms to the copies that each unit must give.

A second scan then gives each row its number of copies (`copies`), and the planner takes every copy as a row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Weights
from shardmix.model.manifest import UpsampledRows
from shardmix.model.scan_rules import DRAW, Draws
from shardmix.plan import keyed, upsampling
from shardmix.plan.allocate import apportion
from shardmix.plan.keyed import Ints
from shardmix.plan.upsampling import Pool, Wish
from shardmix.stages.scan import histograms
from shardmix.stages.scan.histograms import GroupCells

MAX_CELLS = 1_000_000  # of one split. The manifest lists them.
_NOTABLE_SHARE = 0.01  # of a class's rows that are off the target's shape
_SQUARE_FITS = 3_000_000_000  # The product of two smaller numbers fits into int64.


@dataclass
class _Bins:
    """The filled bins that the rows of some groups are drawn from, in all splits that are upsampled."""

    codes: Ints  # of their cells, sorted
    available: Ints
    rows: Ints  # to be written
    passed: Ints  # the available rows of the units that have their draws


class Upsampling:
    def __init__(self, config: Config, weights: Weights, cells: GroupCells) -> None:
        self._config, self.weights, self._cells = config, weights, cells
        self.entries: list[UpsampledRows] = []
        self.warnings: list[str] = []
        self._bins: dict[str | None, _Bins] = {}  # by group, or all under None where the groups have no weights

    @classmethod
    def planned(cls, config: Config, weights: Weights, cells: GroupCells) -> "Upsampling":
        """Decide how many rows each bin gives to each split. `cells` are the first scan's."""
        plan = cls(config, weights, cells)
        for wish in plan._wishes():
            plan._add_split(wish)
        plan._bins = {group: plan._bins_of(group) for group in plan._pooled_cells()}
        return plan

    def _wishes(self) -> Iterator[Wish]:
        """The splits share `total_rows` in proportion to their rows."""
        config, settings = self._config, self._config.reweight
        assert settings
        names = [name for name, split in config.all_splits.items() if not split.natural]
        offered = [sum(self.available(name, group) for group in config.groups) for name in names]
        totals = [None] * len(names) if config.total_rows == "auto" else apportion(config.total_rows, offered)
        weights = {name: group.weight for name, group in config.groups.items() if group.weight}
        weights = weights or {name: settings.class_weights.get(name, Fraction(1)) for name in self.weights.classes}
        target = None if settings.target == "flat" else settings.target
        for name, total in zip(names, totals, strict=True):
            yield Wish(name, target, weights, total, settings.max_repeats)

    def available(self, split: str, group: str) -> int:
        """The rows that a group has in a split, also those without a class or a bin."""
        cells = self._cells[group]
        return int(cells["rows"][cells["split"] == self._number_of(split)].sum())

    def _number_of(self, split: str) -> int:
        return list(self._config.all_splits).index(split)

    def _pooled_cells(self) -> dict[str | None, np.ndarray]:
        if self._config.weighted:
            return dict(self._cells.items())
        return {None: histograms.merged(self._cells.values())}

    def _pools(self, split: str) -> Iterator[Pool]:
        """The pools that have rows, and an empty one for each class that has none."""
        names, size, filled = list(self.weights.classes), self.weights.bin_count, set()
        for group, cells in self._pooled_cells().items():
            own = cells[(cells["split"] == self._number_of(split)) & (cells["class_number"] >= 0) & (cells["bin"] >= 0)]
            for number in np.unique(own["class_number"]).tolist():
                of_class = own[own["class_number"] == number]
                filled.add(names[number])
                yield Pool(names[number], group, np.bincount(of_class["bin"], of_class["rows"], size).astype(np.int64))
        for name in names:
            if name not in filled:
                yield Pool(name, next(iter(self._pooled_cells())), np.zeros(size, np.int64))

    def _add_split(self, wish: Wish) -> None:
        pools = []
        for pool in self._pools(wish.split):
            pools.append(pool)
            if len(pools) * self.weights.bin_count > MAX_CELLS:
                raise InputError(
                    f"reweight: under mode: upsample, the bins of all classes, counted for each group that has a "
                    f"weight, are limited to {MAX_CELLS:,}. Give fewer edges in reweight.bins."
                )
        allotment = upsampling.allot(wish, pools)
        for pool, rows in zip(pools, allotment.rows, strict=True):
            unique = int(np.minimum(rows, pool.available).sum())
            largest = math.ceil((rows / pool.available.clip(1)).max())
            self.entries.append(
                UpsampledRows(
                    wish.split, pool.name, pool.group, pool.available.tolist(), rows.tolist(), unique, largest
                )
            )
        if off := [f"{share:.1%} of '{name}'" for name, share in allotment.off_shape.items() if share > _NOTABLE_SHARE]:
            conflict = ", or the groups' weights ask for another shape" if len(pools) > len(allotment.off_shape) else ""
            self.warnings.append(
                f"upsample: in '{wish.split}', {', '.join(off)} lie in other bins than the target's shape has them. "
                f"Some bins are empty or held back by max_repeats{conflict}. Use wider bins, fewer total_rows or a "
                "higher max_repeats."
            )

    def _bins_of(self, group: str | None) -> _Bins:
        names = list(self.weights.classes)
        parts = []
        for entry in self.entries:
            if entry.group == group:
                bins = np.flatnonzero(entry.available)
                split, number = np.full(len(bins), self._number_of(entry.split)), names.index(entry.name)
                codes = histograms.cell_codes(split, np.full(len(bins), number), bins)
                parts.append(np.array([codes, np.take(entry.available, bins), np.take(entry.rows, bins)]))
        codes, available, rows = np.concatenate(parts, axis=1)
        return _Bins(codes, available, rows, passed=np.zeros_like(rows))

    def draws(self, group: str, cells: np.ndarray) -> Draws:
        """The copies that the next unit must give, whose histogram is `cells`. Call it once for each unit, in order.

        Every row of a bin gets the same number of copies, and some get one more. Those are shared among the units in
        proportion to their rows, so that they add up exactly.
        """
        bins = self._bins[group if self._config.weighted else None]
        draws = np.zeros(len(cells), DRAW)
        draws["code"], draws["rows"] = histograms.codes_of(cells), cells["rows"]
        is_natural = np.array([split.natural for split in self._config.all_splits.values()])[cells["split"]]
        draws["copies"][is_natural] = cells["rows"][is_natural]

        is_drawn = ~is_natural & (cells["class_number"] >= 0) & (cells["bin"] >= 0)
        rows, places = cells["rows"][is_drawn], bins.codes.searchsorted(draws["code"][is_drawn])
        available, passed = bins.available[places], bins.passed[places]
        each, extra = np.divmod(bins.rows[places], available)
        # Without a random start, the last file would always get a bin's only extra copy.
        salt = keyed.salt_for(self._config.seed, "upsample")
        start = (keyed.hashed(bins.codes[places], salt) % available.astype(np.uint64)).astype(np.int64)
        extra = extra.astype(object) if available.max(initial=0) > _SQUARE_FITS else extra
        more = ((passed + rows) * extra + start) // available - (passed * extra + start) // available
        draws["copies"][is_drawn] = rows * each + more
        bins.passed[places] += rows
        return Draws(self._config.seed, draws)

    def mean_copies(self) -> list[list[float]]:
        """For each class and bin, the mean number of copies of a row of `train`. These stand for the weights."""
        names = list(self.weights.classes)
        available, rows = np.zeros((2, len(names), self.weights.bin_count))
        for entry in self.entries:
            if entry.split == "train":
                available[names.index(entry.name)] += entry.available
                rows[names.index(entry.name)] += entry.rows
        is_natural = self._config.all_splits["train"].natural
        table: list[list[float]] = (np.ones_like(rows) if is_natural else rows / available.clip(1)).tolist()
        return table
