"""What a plot shows, as plain records. `plots` makes them from a version, and `drawing` turns them into SVG."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

Numbers = Sequence[float] | NDArray[Any]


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


@dataclass(frozen=True)
class Band:
    """A filled area. Between `edges[i]` and `edges[i + 1]` it reaches from `low[i]` to `high[i]`."""

    edges: Numbers
    low: Numbers
    high: Numbers
    colour: str
    label: str = ""  # for the legend


@dataclass(frozen=True)
class Steps:
    """A line that is at `values[i]` between `edges[i]` and `edges[i + 1]`."""

    edges: Numbers
    values: Numbers
    colour: str
    label: str = ""  # for the legend
    dashed: bool = False


@dataclass(frozen=True)
class Dividers:
    """Thin lines across the whole plot."""

    heights: list[float]
    colour: str


@dataclass(frozen=True)
class Chart:
    """One plot. Its shading is drawn first, then its dividers, bands and lines, each over those before it."""

    name: str  # that of its file, without the ending
    title: str
    x: Axis
    y: Axis
    # A grid that fills the plot, with values from 0 (white) to 1 (dark blue). Its first row is at the bottom.
    shading: NDArray[Any] | None = None
    dividers: list[Dividers] = field(default_factory=list)
    bands: list[Band] = field(default_factory=list)
    lines: list[Steps] = field(default_factory=list)
