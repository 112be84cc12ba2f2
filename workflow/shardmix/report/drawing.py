"""Drawing charts as SVG with matplotlib. Importing this module imports matplotlib, which takes half a second.

A report may have over a thousand panels, so they are drawn the quick way. Text is kept as text, and artists are put
straight on the figure, in points, since making an `Axes` with its ticks takes far longer than drawing its contents.
"""

import io
import math
import re
import warnings
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from shardmix.report import as_ascii, matplotlib_setup
from shardmix.report.chart import INK, Axis, Chart, Dividers, Panel, Tick

matplotlib_setup.import_isolated()

import matplotlib
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform

from shardmix.report.axis_ticks import ticks_of
from shardmix.report.lettering import fitted, width_of
from shardmix.report.marks import Scale, artists_of, legend_handle, segments

# Lengths are in points.
_WIDTH, _WIDE = 468, 956
_LEFT, _RIGHT, _BOTTOM = 68, 20, 42  # the least margins
_LINK = 56  # The page puts its download link into the upper right corner.
_LONGEST_NAME = 190  # on an axis or in the legend
_RATIO = 0.36  # the height of a ratio panel, as a share of that of the panel above it
_TICK_SIZE, _LEGEND_SIZE, _LABEL_SIZE = 10, 10, 11.5
_FRAME, _FAINT = "#555555", "#ECECEC"
_SHADES = LinearSegmentedColormap.from_list("shades", ["#FFFFFF", "#00508C"])
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, so it can be searched and has the glyphs of any script
    "text.parse_math": False,  # a `$` in a name is no formula
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "text.color": INK,
    "path.simplify": False,  # which would drop the short lines that are dots
    "lines.solid_capstyle": "butt",
    "lines.solid_joinstyle": "miter",
    "legend.fontsize": _LEGEND_SIZE,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
}


def draw(charts: Iterable[Chart]) -> dict[str, str]:
    """The text of an SVG file for each chart, by the chart's name. The same chart always gives the same text."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # matplotlib's font only measures the text, so it does not matter if it lacks a glyph.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        return {chart.name: _Sheet(chart).svg() for chart in charts}


class _Sheet:
    """The figure of one chart. Heights count upwards from its lower edge."""

    def __init__(self, chart: Chart) -> None:
        first = chart.panels[0]
        self._chart, self._figure = chart, Figure(dpi=72)
        self._width = _WIDE if chart.is_wide else _WIDTH
        names = [tick.label for tick in first.y.ticks or ()]
        self._name_room = _LONGEST_NAME if chart.is_wide else _LONGEST_NAME / 2
        self._left = max([_LEFT, *(width_of(fitted(x, _TICK_SIZE, self._name_room), _TICK_SIZE) + 14 for x in names)])
        self._shares_x = all(panel.x == first.x for panel in chart.panels)
        self._gap = 14 if self._shares_x else 26
        self._ratio_height = _RATIO * chart.panel_height + 5 if first.ratio else 0
        self._row_height = self._ratio_height + chart.panel_height + (22 if first.title else 4)
        self._rows = math.ceil(len(chart.panels) / chart.columns)
        self._top = _BOTTOM + self._rows * self._row_height  # of the panels

    def svg(self) -> str:
        chart = self._chart
        title = self._heading()
        step = (self._width - self._left - _RIGHT + self._gap) / chart.columns
        for number, panel in enumerate(chart.panels):
            row, column = divmod(number, chart.columns)
            x = Scale(panel.x, self._left + column * step, self._left + (column + 1) * step - self._gap)
            is_lowest = number + chart.columns >= len(chart.panels)
            self._cell(panel, x, self._top - (row + 1) * self._row_height, is_lowest, is_leftmost=not column)
        self._axis_labels()
        matplotlib.rcParams["svg.hashsalt"] = chart.name  # for ids that are not random, and differ between plots
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) | {"Title": title}
        text = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(text, metadata=metadata)  # type: ignore[no-untyped-call]
        self._figure.clear()
        svg = re.sub(r'<path d="[^"]*"', _shortened, text.getvalue())
        return as_ascii(svg)

    def _heading(self) -> str:
        """Stack the legend, the subtitle and the title on the panels, which gives the figure its size."""
        chart, left = self._chart, 8
        room = self._width - 2 * left
        handles = {
            mark.label: legend_handle(mark)
            for panel in chart.panels
            for mark in panel.marks
            if not isinstance(mark, Dividers) and mark.label
        }
        labels = [fitted(label, _LEGEND_SIZE, _LONGEST_NAME - 10) for label in handles]
        widths = [width_of(label, _LEGEND_SIZE) + 3.1 * _LEGEND_SIZE for label in labels]
        legend_room = self._width - self._left
        columns = max(1, len(labels) if sum(widths) <= legend_room else int(legend_room // max(widths)))
        height = self._top + 4 + 14 * math.ceil(len(labels) / columns)
        if chart.subtitle:
            self._text(left, height + 7, fitted(chart.subtitle, 9.5, room), 9.5, "left", "baseline", color=_FRAME)
            height += 15
        title = fitted(chart.title, 13, room - _LINK, bold=True)
        self._text(left, height + 9, title, 13, "left", "baseline", fontweight="bold")
        height += 28
        self._figure.set_size_inches(self._width / 72, height / 72)
        if labels:  # Labels that are passed like this are shown even if they start with `_`.
            corner = (self._left / self._width, (self._top + 2) / height)
            self._figure.legend(list(handles.values()), labels, loc=corner, ncols=columns)
        return title

    def _cell(self, panel: Panel, x: Scale, bottom: float, is_lowest: bool, is_leftmost: bool) -> None:
        """Draw a panel with its title and its ratio. Only the outer ones of a grid get numbers."""
        y = Scale(panel.y, bottom + self._ratio_height, bottom + self._ratio_height + self._chart.panel_height)
        ticks = _spaced(panel.x, x)
        self._panel(panel, x, y, ticks, is_leftmost)
        if panel.ratio:
            self._panel(panel.ratio, x, Scale(panel.ratio.y, bottom, y.start - 5), ticks, is_leftmost)
        if panel.title:
            self._text(x.start, y.stop + 4, fitted(panel.title, 9.5, x.length), 9.5, "left", "baseline")
        for tick in ticks if is_lowest else ():
            place, half = float(x(tick.position)), width_of(tick.label, _TICK_SIZE) / 2
            if self._chart.is_wide:  # Its neighbour has numbers too.
                place = min(max(place, x.start + half - self._gap / 6), x.stop - half + self._gap / 6)
            self._text(min(place, self._width - half - 1), bottom - 14, tick.label, _TICK_SIZE, "center", "baseline")
        if not self._shares_x:
            self._label(x.start + x.length / 2, 9, panel.x.label, x.length + self._gap)

    def _panel(self, panel: Panel, x: Scale, y: Scale, x_ticks: list[Tick], has_numbers: bool) -> None:
        y_ticks = ticks_of(panel.y, int(np.clip(y.length // 24, 3, 6)))
        if panel.shading is not None:
            width, height = self._figure.bbox.size
            axes = self._figure.add_axes((x.start / width, y.start / height, x.length / width, y.length / height))
            axes.imshow(_SHADES(panel.shading, bytes=True), origin="lower", aspect="auto", interpolation="none")
            axes.set_axis_off()
        else:
            heights = y([tick.position for tick in y_ticks if tick.label])
            self._add(segments(x.start, heights, x.stop, heights, _FAINT, 0.7))
        for mark in panel.marks:
            for artist in artists_of(mark, x, y):
                self._add(artist)
        self._add(Rectangle((x.start, y.start), x.length, y.length, fill=False, edgecolor=_FRAME, linewidth=0.7))
        across, length = _tick_marks(x_ticks, x)
        self._add(segments(across, y.start, across, y.start + length, _FRAME, 0.7))
        if panel.y.ticks is None:
            up, length = _tick_marks(y_ticks, y)
            self._add(segments(x.start, up, x.start + length, up, _FRAME, 0.7))
        size = _TICK_SIZE if self._rows == 1 else 8.5
        if y.length < 35:  # In a low ratio panel, the line at 1 needs no number.
            y_ticks = y_ticks[::2]
        for tick in y_ticks if has_numbers else ():
            label = fitted(tick.label, size, self._name_room)
            self._text(x.start - 5, float(y(tick.position)), label, size, "right", "center_baseline")

    def _axis_labels(self) -> None:
        first, height = self._chart.panels[0], self._chart.panel_height
        if self._shares_x:
            self._label((self._left + self._width - _RIGHT) / 2, 9, first.x.label, self._width - self._left)
        if self._rows > 1:
            label = f"{first.y.label}; below: {first.ratio.y.label}" if first.ratio else first.y.label
            self._label(16, (_BOTTOM + self._top) / 2, label, self._top - _BOTTOM + 60, rotation=90)
            return
        self._label(16, _BOTTOM + self._ratio_height + height / 2, first.y.label, height + 10, rotation=90)
        if first.ratio:
            label, middle = first.ratio.y.label, _BOTTOM + self._ratio_height / 2 - 6
            self._label(16, middle, label, self._ratio_height + 10, rotation=90)

    def _label(self, x: float, y: float, text: str, room: float, rotation: int = 0) -> None:
        """The label of an axis, in smaller letters where it would not fit."""
        size = round(max(8.5, min(_LABEL_SIZE, room / max(1, width_of(text, 1)) - 0.05)), 1)
        self._text(x, y, fitted(text, size, room), size, "center", "baseline", rotation=rotation)

    def _text(self, x: float, y: float, text: str, size: float, across: str, up: str, **style: Any) -> None:
        if text:
            self._add(Text(x, y, text, fontsize=size, ha=across, va=up, rotation_mode="anchor", **style))

    def _add(self, artist: Artist) -> None:
        artist.set_transform(IdentityTransform())
        artist.set_zorder(1)  # so that they are drawn in the order in which they come
        self._figure.add_artist(artist)


def _spaced(axis: Axis, x: Scale) -> list[Tick]:
    """The most ticks whose labels do not touch."""
    for most in range(7, 0, -1):
        ticks = ticks_of(axis, most)
        if axis.ticks:
            ticks = ticks[:: math.ceil(len(ticks) / (most + 1))]
        named = [(float(x(at)), width_of(label, _TICK_SIZE) / 2) for at, label in ticks if label]
        if all(left + half + 12 <= right - other for (left, half), (right, other) in pairwise(named)):
            break
    return ticks


def _tick_marks(ticks: list[Tick], scale: Scale) -> tuple[Any, Any]:
    return scale([tick.position for tick in ticks]), np.array([4 if tick.label else 2 for tick in ticks])


def _shortened(path: re.Match[str]) -> str:
    """A path to a tenth of a point, and on one line. That halves the size of a plot."""
    return re.sub(r"(?<=\.\d)\d+|\s+(?=[MLCz\"])|(?<=[MLC]) ", "", path[0])
