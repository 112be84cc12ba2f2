"""Drawing charts as SVG with matplotlib. Importing this module imports matplotlib, which takes half a second.

A run may have 32 plots, so they are drawn the quick way: without pyplot or a layout engine, with text kept as text,
and all on one figure, since making axes and their ticks takes longer than drawing them.
"""

import io
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.report import matplotlib_setup
from shardmix.report.chart import Axis, Band, Chart, Dividers, Numbers, Steps, Tick

matplotlib_setup.import_isolated()

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator

_INCHES = (6.5, 4.1)
_LEFT, _BOTTOM, _WIDTH, _HEIGHT = 0.145, 0.135, 0.815, 0.675  # of the axes, as fractions of the figure
_LEGEND_COLUMNS = 4
_INK, _FRAME = "#222222", "#666666"
_SHADES = LinearSegmentedColormap.from_list("shades", ["#FFFFFF", "#00508C"])
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, so it can be searched and has the glyphs of any script
    "text.parse_math": False,  # a `$` in a name is no formula
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 11,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.labelsize": 11.5,
    "axes.edgecolor": _FRAME,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "xtick.color": _FRAME,
    "ytick.color": _FRAME,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1.3,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.8,
    "legend.labelspacing": 0.3,
}


def draw(charts: Iterable[Chart]) -> dict[str, str]:
    """The text of an SVG file for each chart, by the chart's name. The same chart always gives the same text."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # matplotlib's font only measures the text, so it does not matter if it lacks a glyph.
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        canvas = _Canvas()
        return {chart.name: canvas.svg_of(chart) for chart in charts}


class _Canvas:
    """A figure on which one chart after another is drawn."""

    def __init__(self) -> None:
        self._figure = Figure(figsize=_INCHES, dpi=72)
        self._axes = self._figure.add_axes((_LEFT, _BOTTOM, _WIDTH, _HEIGHT))
        self._title = self._figure.text(_LEFT, 0.94, "", fontsize=13, fontweight="bold")
        # With fixed places for the labels, matplotlib does not measure the ticks to find them.
        self._axes.set_title("", y=1)
        self._axes.xaxis.set_label_coords(0.5, -0.115)
        self._axes.yaxis.set_label_coords(-0.135, 0.5)

    def svg_of(self, chart: Chart) -> str:
        self._title.set_text(_printable(chart.title, 52))
        contents = _add_contents(self._axes, chart)
        _set_up_axes(self._axes, chart)
        matplotlib.rcParams["svg.hashsalt"] = chart.name  # for ids that are not random, and differ between plots
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) | {"Title": self._title.get_text()}
        text = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(text, metadata=metadata)  # type: ignore[no-untyped-call]
        for artist in contents:
            artist.remove()
        return text.getvalue()


def _set_up_axes(axes: Axes, chart: Chart) -> None:
    """Give the axes the chart's ranges, ticks and labels."""
    axes.set_xlim(chart.x.low, chart.x.high)
    axes.set_ylim(chart.y.low, chart.y.high)
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        if axis.ticks is None:
            ticks = _numbered_ticks(axis)
        else:
            ticks = [Tick(tick.position, _printable(tick.label, 9)) for tick in axis.ticks]
        drawn.set_ticks([tick.position for tick in ticks], [tick.label for tick in ticks])
        drawn.set_label_text(_printable(axis.label, 60))
    framed = chart.shading is not None
    axes.spines[["top", "right"]].set_visible(framed)
    axes.yaxis.grid(not framed)


def _numbered_ticks(axis: Axis) -> list[Tick]:
    locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis.whole_numbers, min_n_ticks=1)
    positions = [float(position) for position in locator.tick_values(axis.low, axis.high)]
    largest = max(abs(axis.low), abs(axis.high))
    return [Tick(position, _number(position, largest)) for position in positions if axis.low <= position <= axis.high]


def _number(value: float, largest: float) -> str:
    """A tick's label that fits the margin. All ticks of an axis have the unit that suits its `largest` value."""
    text = f"{value:,.6g}"
    for unit, letter in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
        if value and max(unit, 1e5) <= largest < 1000 * unit:
            text = f"{value / unit:g}{letter}"
    return text.replace("-", "−")


def _add_contents(axes: Axes, chart: Chart) -> list[Artist]:
    """Put the chart's data and legend on the axes. Gives all that was added, so that it can be removed again."""
    added: list[Artist] = []
    if chart.shading is not None:
        extent = (chart.x.low, chart.x.high, chart.y.low, chart.y.high)
        colours = _SHADES(chart.shading, bytes=True)
        added.append(axes.imshow(colours, extent=extent, origin="lower", aspect="auto", interpolation="none"))
    added += [axes.add_artist(_divider_lines(dividers, chart.x)) for dividers in chart.dividers if dividers.heights]
    labelled = [(axes.add_artist(_area(band)), band.label) for band in chart.bands]
    labelled += [(axes.add_artist(_line(steps)), steps.label) for steps in chart.lines]
    added += [artist for artist, _ in labelled]
    if legend := {artist: _printable(label, 15) for artist, label in labelled if label}:
        # Labels that are passed like this are shown even if they start with `_`.
        added.append(axes.legend(list(legend), list(legend.values()), loc=(0, 1.025), ncols=_LEGEND_COLUMNS))
    return added


def _corners(edges: Numbers, values: Numbers) -> NDArray[np.float64]:
    """The points (x, y) of a line of steps, from left to right."""
    return np.column_stack([np.repeat(edges, 2)[1:-1], np.repeat(values, 2)]).astype(float)


def _area(band: Band) -> Polygon:
    outline = np.concatenate([_corners(band.edges, band.high), _corners(band.edges, band.low)[::-1]])
    return Polygon(outline, facecolor=band.colour, linewidth=0)


def _line(steps: Steps) -> Line2D:
    x, y = _corners(steps.edges, steps.values).T
    return Line2D(x, y, color=steps.colour, linewidth=1.6, linestyle="--" if steps.dashed else "-")


def _divider_lines(dividers: Dividers, across: Axis) -> Line2D:
    x = np.tile([across.low, across.high, np.nan], len(dividers.heights))  # a NaN breaks the line
    return Line2D(x, np.repeat(dividers.heights, 3), color=dividers.colour, linewidth=0.6)


def _printable(text: str, width: int) -> str:
    """A user's text, cut to about the width of so many Latin letters.

    Control characters and bytes that were not UTF-8 become spaces, since XML cannot hold them.
    """
    letters = [letter if letter.isprintable() else " " for letter in text[: width + 1]]
    ends = np.cumsum([2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters])
    if not letters or ends[-1] <= width:
        return "".join(letters)
    return "".join(letters[: ends.searchsorted(width)]) + "…"
