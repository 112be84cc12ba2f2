"""The artists for what a panel shows. `drawing` imports this once matplotlib is set up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.text import Text

from shardmix.report.chart import Axis, Band, Bars, Dividers, Floats, Mark, Numbers, Points, Steps

_BAR = 0.36  # half the thickness of a bar, in rows


@dataclass(frozen=True)
class Scale:
    """An axis that is laid from `start` to `stop` on the figure, in points."""

    axis: Axis
    start: float
    stop: float

    @property
    def length(self) -> float:
        return self.stop - self.start

    def __call__(self, values: Numbers | float) -> Floats:
        """Where the values lie on the figure. Those beyond the axis lie on its ends."""
        low, high = self.axis.low, self.axis.high
        within = np.clip(np.asarray(values, float), low, high)
        if self.axis.log:
            within, low, high = np.log(within), np.log(low), np.log(high)
        return np.asarray(self.start + (within - low) / (high - low) * self.length)


def segments(x0: Any, y0: Any, x1: Any, y1: Any, colour: str, width: float, cap: str = "butt") -> Line2D:
    """Many straight lines as one artist, which is far quicker to draw and smaller than one for each."""
    x0, y0, x1, y1, gap = np.broadcast_arrays(x0, y0, x1, y1, np.nan)
    x, y = np.column_stack([x0, x1, gap]).ravel(), np.column_stack([y0, y1, gap]).ravel()
    return Line2D(x, y, color=colour, linewidth=width, solid_capstyle=cap)  # type: ignore[arg-type]


def artists_of(mark: Mark, x: Scale, y: Scale) -> Iterator[Artist]:
    weight = 1 if x.length > 200 else 0.65  # Small panels get thinner lines.
    match mark:
        case Band():
            high, low = (_corners(x(mark.edges), y(np.nan_to_num(side))) for side in (mark.high, mark.low))
            yield Polygon(_without_repeats(np.concatenate([high, low[::-1]])), facecolor=mark.colour, linewidth=0)
        case Steps():
            across, up = _corners(x(mark.edges), y(mark.values)).T
            yield Line2D(across, up, color=mark.colour, linewidth=1.5 * weight, linestyle="--" if mark.dashed else "-")
        case Dividers() if mark.heights:
            yield segments(x.start, y(mark.heights), x.stop, y(mark.heights), mark.colour, 0.6)
        case Bars():
            yield from _bars(mark, x, y)
        case Points():
            yield from _points(mark, x, y, weight)


def legend_handle(mark: Band | Bars | Steps | Points) -> Artist:
    if isinstance(mark, Steps):
        return Line2D([], [], color=mark.colour, linewidth=1.8, linestyle="--" if mark.dashed else "-")
    if isinstance(mark, Points):
        return Line2D([], [], color=mark.colour, linestyle="", marker="o", markersize=4.5)
    return Rectangle((0, 0), 1, 1, facecolor=mark.colour, linewidth=0)


def _corners(edges: Floats, values: Floats) -> Floats:
    """The points (x, y) of a line of steps, from left to right."""
    return np.column_stack([np.repeat(edges, 2)[1:-1], np.repeat(values, 2)])


def _without_repeats(outline: Floats) -> Floats:
    """Leave out the corners within a level stretch, such as the floor of a filled histogram."""
    heights = outline[:, 1]
    is_inner = np.append(False, np.append((heights[1:-1] == heights[:-2]) & (heights[1:-1] == heights[2:]), False))
    return np.compress(~is_inner, outline, axis=0)


def _bars(bars: Bars, x: Scale, y: Scale) -> Iterator[Artist]:
    heights, ends = y(-np.arange(len(bars.values))), x(bars.values)
    thickness = min(2 * _BAR * y.length / (y.axis.high - y.axis.low), 20)
    yield segments(x.start, heights, ends, heights, bars.colour, thickness)
    for text, end, height in zip(bars.texts, ends, heights, strict=False):
        yield Text(end + 4, height, text, fontsize=8.5, verticalalignment="center_baseline")


def _points(points: Points, x: Scale, y: Scale, weight: float) -> Iterator[Artist]:
    values = np.asarray(points.y, float)
    is_known = np.isfinite(values) & np.isfinite(points.x)
    across, values = x(points.x)[is_known], values[is_known]
    is_above, is_below = values > y.axis.high, values < y.axis.low
    if points.errors is not None:
        errors = np.asarray(points.errors, float)[is_known]
        low, high = y(values - errors), y(values + errors)
        is_seen = high - low > 1
        yield segments(across[is_seen], low[is_seen], across[is_seen], high[is_seen], points.colour, 0.9 * weight)
    if not points.has_dots:
        return
    # A dot is a very short line with round ends, which takes a fifth of the bytes of a marker.
    inside = ~(is_above | is_below)
    size = 4.5 if points.errors is None else float(np.clip(0.7 * x.length / len(points.x), 1.6, 3.6 * weight))
    heights = y(values[inside])
    yield segments(across[inside] - 0.1, heights, across[inside] + 0.1, heights, points.colour, size, "round")
    for is_beyond, edge, inwards in ((is_above, y.stop, -1), (is_below, y.start, 1)):
        if is_beyond.any():
            arrow_x = across[is_beyond, None] + np.array([-2, 0, 2, np.nan]) * weight
            arrow_y = np.broadcast_to(edge + inwards * weight * np.array([4.5, 1, 4.5, np.nan]), arrow_x.shape)
            yield Line2D(arrow_x.ravel(), arrow_y.ravel(), color=points.colour, linewidth=0.9 * weight)
