"""What a plot shows, as plain records. `plots` makes them from a version, and `drawing` turns them into SVG."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = Sequence[float] | NDArray[Any]
Floats = NDArray[np.float64]

# Okabe and Ito's colours, which readers with any common kind of colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999"]
BLUE, _, GREEN, PURPLE, SKY, VERMILION, _, GREY = COLOURS
LIGHT, INK = "#DDDDDD", "#222222"
PALE_BLUE, MID_BLUE, DARK_BLUE = "#C2DDEF", "#7DB9DE", "#004A75"
SAMPLE_COLOURS = [INK, VERMILION, GREEN, PURPLE]  # of the splits that are compared with train, which is blue


class Tick(NamedTuple):
    position: float
    label: str


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    whole_numbers: bool = False  # it counts things, so no tick lies between two of them
    ticks: list[Tick] | None = None  # names to show in place of numbers
    log: bool = False


@dataclass(frozen=True)
class Band:
    """A filled area. Between `edges[i]` and `edges[i + 1]` it reaches from `low[i]` to `high[i]`."""

    edges: Numbers
    low: Numbers
    high: Numbers
    colour: str
    label: str = ""  # for the legend


@dataclass(frozen=True)
class Bars:
    """A bar for each value, from the left edge. That of `values[i]` lies at the height -i."""

    values: Numbers
    colour: str
    label: str = ""
    texts: Sequence[str] = ()  # at the end of each bar


@dataclass(frozen=True)
class Steps:
    """A line that is at `values[i]` between `edges[i]` and `edges[i + 1]`. A NaN leaves a gap."""

    edges: Numbers
    values: Numbers
    colour: str
    label: str = ""
    dashed: bool = False


@dataclass(frozen=True)
class Points:
    """Dots with error bars. A NaN has no dot, and one above or below the axis is an arrowhead at the edge."""

    x: Numbers
    y: Numbers
    colour: str
    label: str = ""
    errors: Numbers | None = None
    has_dots: bool = True


@dataclass(frozen=True)
class Dividers:
    """Thin lines across the whole panel."""

    heights: list[float]
    colour: str


Mark = Band | Bars | Steps | Points | Dividers


@dataclass(frozen=True)
class Panel:
    """A pair of axes. Its shading is drawn first, and then its marks, each over those before it."""

    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    title: str = ""
    # A grid that fills the panel, with values from 0 (white) to 1 (dark blue). Its first row is at the bottom.
    shading: NDArray[Any] | None = None
    ratio: "Panel | None" = None  # a low panel right under this one, with the same x axis


@dataclass(frozen=True)
class Chart:
    """One plot. Several panels lie in a grid, and must have the same y axis."""

    name: str  # that of its file, without the ending
    title: str
    panels: list[Panel]
    subtitle: str = ""
    columns: int = 1
    panel_height: float = 200  # in points

    @property
    def is_wide(self) -> bool:
        return self.columns > 1
