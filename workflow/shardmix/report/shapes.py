"""Histograms made ready to draw: their axis, their density and its errors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from shardmix.report.chart import Axis, Floats, Numbers, Tick

_WIDEST_BIN = 0.8  # With a bin that takes more of the axis than this, all are drawn equally wide.
_LOG_RANGE = 60  # Where the peak is this many times the low bins, the y axis is logarithmic.


class Sums(NamedTuple):
    """For each bin, the sum of the weights and that of their squares. Without weights, both are the rows."""

    weight: Numbers
    squares: Numbers


class Shape(NamedTuple):
    """A histogram whose area is 1, or 0 if it is empty."""

    values: Floats
    errors: Floats

    def over(self, other: "Shape") -> "Shape":
        """Its ratio to another, with its own errors alone. It is NaN where the other has no rows."""
        divisor = np.where(other.values > 0, other.values, np.nan)
        return Shape(self.values / divisor, self.errors / divisor)


@dataclass(frozen=True)
class Bins:
    """The bins of a column as they are drawn."""

    axis: Axis
    edges: Floats  # on that axis
    sizes: Floats  # by which a bin's share is divided, to give a density
    y_label: str
    merged: int  # how many of the column's bins make one of these
    tails_matter: bool = False  # whether the y axis must show even the lowest bin

    @classmethod
    def of(cls, column: str, all_edges: Sequence[float], most: int) -> Self:
        """At most `most` bins, on the scale that makes them most even."""
        given = np.array(all_edges, float)
        merged = math.ceil((len(given) - 1) / most)
        edges = np.append(given[:-1:merged], given[-1])
        with np.errstate(all="ignore"):
            linear, logarithmic = _unevenness(given), _unevenness(np.log(given))
            is_log = bool(logarithmic < linear and given[-1] > (3 if logarithmic < 1.1 else 30) * given[0])
            widths = np.diff(np.log10(edges) if is_log else edges)
            is_drawable = widths.min() > 1e-100 and widths.sum() < 1e100 and widths.sum() > 1e-12 * abs(edges).max()
        axis = Axis(column, edges[0], edges[-1], log=is_log)
        if not (is_drawable or is_log) or (len(widths) > 1 and widths.max() > _WIDEST_BIN * widths.sum()):
            ticks = [Tick(number, f"{edge:g}") for number, edge in enumerate(edges)]
            axis = Axis(f"{column} (bins not to scale)", 0, len(widths), ticks=ticks)
            return cls(axis, np.arange(len(edges), dtype=float), np.ones(len(widths)), "Fraction per bin", merged)
        if linear < 1.001:
            return cls(axis, edges, widths / widths[0], "Fraction per bin", merged)
        if is_log and logarithmic < 1.1:
            return cls(axis, edges, widths, "Density per decade", merged)
        return cls(axis, edges, np.diff(edges), "Density", merged)

    def places(self, share: float = 0.5) -> Floats:
        """The point that lies this share of the way across each bin."""
        low, high = self.edges[:-1], self.edges[1:]
        return low ** (1 - share) * high**share if self.axis.log else low + share * (high - low)

    def shape(self, sums: Sums) -> Shape:
        starts = np.arange(0, len(sums.weight), self.merged)
        weight, squares = (np.add.reduceat(np.asarray(values, float), starts) for values in sums)
        area = (weight.sum() or 1) * self.sizes
        return Shape(weight / area, np.sqrt(squares) / area)

    def y_axis(self, shapes: Iterable[Shape]) -> Axis:
        """An axis for all these shapes. It is logarithmic where a linear one would hide many of their bins."""
        values, errors = (np.concatenate(part) for part in zip(*shapes, strict=True))
        if not (values > 0).any():
            return Axis(self.y_label, 0, 1)
        filled, peak = values[values > 0], float(values.max())
        if peak > _LOG_RANGE * np.quantile(filled, 0 if self.tails_matter else 0.15):
            return Axis(self.y_label, max(float(filled.min()), peak * 1e-9) / 2, peak * 2.5, log=True)
        return Axis(self.y_label, 0, 1.08 * min(float((values + errors).max()), 1.3 * peak))


def _unevenness(edges: Floats) -> float:
    """The widest bin over the narrowest."""
    widths = np.diff(edges)
    return float(np.nan_to_num(widths.max() / widths.min(), nan=np.inf, posinf=np.inf))


def ratio_axis(label: str, ratios: Iterable[Shape]) -> Axis:
    """An axis around 1 that holds most ratios with their error bars, and up to tenfold all that differ for sure."""
    values, errors = (np.concatenate(part) for part in zip(Shape(np.ones(1), np.zeros(1)), *ratios, strict=True))
    values, errors = values[values > 0], errors[values > 0]
    factors, errors = np.maximum(values, 1 / values), errors / values
    is_sure = (errors < 0.1) & (factors > 1 + 3 * errors)
    factor = max(float(np.quantile(factors + errors, 0.8)), min(10, factors.max(initial=1, where=is_sure)))
    for reach in (0.02, 0.05, 0.1, 0.2, 0.5):
        if factor < 1 + 1.5 * reach:
            ticks = [Tick(at, f"{at:g}") for at in (1 - reach, 1, 1 + reach)]
            return Axis(label, 1 - 1.6 * reach, 1 + 1.6 * reach, ticks=ticks)
    reach = next((reach for reach in (2, 5, 10, 100) if factor < reach**1.5), 1000)
    ticks = [Tick(at, f"{at:g}") for at in (1 / reach, 1, reach)]
    return Axis(label, reach**-1.6, reach**1.6, ticks=ticks, log=True)
