"""A small SVG chart. Importing matplotlib alone would take longer than the whole report may."""

import base64
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from shardmix.report import templates

# Okabe and Ito's colours, which readers with any common kind of colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999"]
_WIDTH, _HEIGHT = 520, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 498, 62, 284
Numbers = Sequence[float] | NDArray[Any]


def _ticks(low: float, high: float, whole: bool) -> list[float]:
    rough = (high - low) / 6
    step = next(s for s in (m * 10.0 ** math.floor(math.log10(rough)) for m in (1, 2, 5, 10)) if s >= rough)
    step = max(step, 1) if whole else step
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _label(value: float) -> str:
    return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value:,.6g}"


def _short(text: str, most: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else text[: most - 1] + "…"


@dataclass
class Chart:
    name: str
    title: str
    x_label: str
    y_label: str
    x: tuple[float, float]
    y: tuple[float, float]
    counted: bool = True  # the x axis counts shards or jobs
    y_names: list[tuple[float, str]] | None = None  # instead of numbers
    paths: list[dict[str, Any]] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)
    picture: str = ""

    def __post_init__(self) -> None:
        self.y = self.y if self.y[1] > self.y[0] else (self.y[0], self.y[0] + 1)

    def _place(self, x: float, y: float) -> tuple[float, float]:
        across, up = (x - self.x[0]) / (self.x[1] - self.x[0]), (y - self.y[0]) / (self.y[1] - self.y[0])
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(_BOTTOM - up * (_BOTTOM - _TOP), 1)

    def _steps(self, edges: Numbers, values: Numbers) -> list[str]:
        corners = ((edges[index + side], value) for index, value in enumerate(values) for side in (0, 1))
        return ["{},{}".format(*self._place(x, y)) for x, y in corners]

    def _add(self, path: str, colour: str, label: str, **style: Any) -> None:
        self.paths.append({"d": path, "fill": "none", "stroke": "none", "dashed": False} | style)
        self.legend += [(_short(label, 15), colour)] if label else []

    def band(self, edges: Numbers, low: Numbers, high: Numbers, colour: str, label: str = "") -> None:
        self._add(f"M{'L'.join(self._steps(edges, high) + self._steps(edges, low)[::-1])}Z", colour, label, fill=colour)

    def steps(self, edges: Numbers, values: Numbers, colour: str, label: str = "", dashed: bool = False) -> None:
        self._add("M" + "L".join(self._steps(edges, values)), colour, label, stroke=colour, dashed=dashed)

    def image(self, values: NDArray[Any]) -> None:
        """Fill the plot with values from 0 (white) to 1 (dark blue). The first row is at the bottom."""
        pixels = (255 - values[::-1, :, None] * np.array([255, 175, 115])).astype(np.uint8)

        def chunk(kind: bytes, data: bytes) -> bytes:
            return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

        header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
        rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
        png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
        self.picture = base64.b64encode(png).decode()

    def svg(self) -> Markup:
        names = [(y, _short(name, 8)) for y, name in self.y_names or ()]
        y_ticks = names if self.y_names is not None else [(y, _label(y)) for y in _ticks(*self.y, False)]
        text = (
            templates()
            .get_template("chart.svg.j2")
            .render(
                chart=self,
                title=_short(self.title, 56),
                x_label=_short(self.x_label, 60),
                size=(_WIDTH, _HEIGHT),
                box=(_LEFT, _TOP, _RIGHT, _BOTTOM),
                x_ticks=[(self._place(x, 0)[0], _label(x)) for x in _ticks(*self.x, self.counted)],
                y_ticks=[(self._place(0, y)[1], label) for y, label in y_ticks],
            )
        )
        return Markup(text)
