"""Fitting users' text into a plot. `drawing` imports this once matplotlib is set up."""

import unicodedata
from functools import cache

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

_BOLD = 1.15  # how much wider bold letters are


def width_of(text: str, size: float) -> float:
    """In points, with DejaVu Sans. That is the widest of the fonts that a browser may choose."""
    return size * sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.2
    letter = letter if letter.isprintable() else " "
    font = FontProperties(family=["DejaVu Sans"], size=100)
    between, without = (text_to_path.get_text_width_height_descent(x, font, False)[0] for x in (f"|{letter}|", "||"))
    return float(between - without) / 100


def fitted(text: str, size: float, room: float, bold: bool = False) -> str:
    """The text, without its middle if it is wider than `room` points. Long names tend to differ at their ends.

    Control characters and bytes that were not UTF-8 become spaces, since XML cannot hold them.
    """
    text = text if len(text) <= 600 else text[:300] + text[-300:]
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    widths = np.array([_letter_width(letter) for letter in text]) * size * (_BOLD if bold else 1)
    if widths.sum() <= room + 1e-6:
        return text
    half = (room - size) / 2
    head, tail = (int(side.cumsum().searchsorted(half)) for side in (widths, widths[::-1]))
    return f"{text[:head]}…{text[len(text) - tail :]}"
