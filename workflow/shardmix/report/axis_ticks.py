"""Where an axis has its ticks, and what they say. `drawing` imports this once matplotlib is set up."""

import math
from functools import cache

import numpy as np
from matplotlib.ticker import MaxNLocator

from shardmix.report.chart import Axis, Tick

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def ticks_of(axis: Axis, most: int) -> list[Tick]:
    """About `most` ticks with labels. A log axis also gets some without."""
    if axis.ticks is not None:
        return axis.ticks
    if axis.log:
        return _logarithmic(axis.low, axis.high, most)
    return _linear(axis.low, axis.high, most, axis.whole_numbers)


@cache
def _linear(low: float, high: float, most: int, whole_numbers: bool) -> list[Tick]:
    locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole_numbers, min_n_ticks=1)
    slack = (high - low) * 1e-9
    positions = [float(at) for at in locator.tick_values(low, high) if low - slack <= at <= high + slack]
    largest = max(abs(low), abs(high))
    digits = 4 + int(math.log10(largest / (high - low)) + 1)  # enough to tell neighbours apart
    return [Tick(at, _number(at if abs(at) > slack else 0, largest, digits)) for at in positions]


@cache
def _logarithmic(low: float, high: float, most: int) -> list[Tick]:
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)

    def multiples(factors: tuple[int, ...]) -> list[float]:
        values = (float(f"{factor}e{power}") for power in powers for factor in factors)
        return [value for value in values if low <= value <= high]

    dense, decades = multiples((1, 2, 5)), multiples((1,))
    if len(dense) < 2:
        return _linear(low, high, most, False)
    stride = math.ceil(len(decades) / (most + 1)) or 1
    sparse = [value for value in decades if round(math.log10(value)) % stride == 0]
    choices = (dense, multiples((1, 3)), sparse, [dense[0], dense[-1]])
    labelled = next(choice for choice in choices if 2 <= len(choice) <= most + 1)
    as_powers = (labelled[0] < 1e-3 or labelled[-1] >= 1e12) and set(labelled) <= set(decades)

    def plain(value: float) -> str:
        return _number(value, max(value, 1e4) if value >= 1e3 and high >= 1e4 else value, 6)

    minor = multiples(tuple(range(1, 10))) if len(powers) <= most + 1 else []
    return [
        *(Tick(value, _power(value) if as_powers else plain(value)) for value in labelled),
        *(Tick(value, "") for value in np.setdiff1d(minor, labelled).tolist()),
    ]


def _power(value: float) -> str:
    return "1" if value == 1 else "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def _number(value: float, largest: float, digits: int) -> str:
    """A tick's label that fits the margin. It has the unit that suits the `largest` value of its axis."""
    text = f"{value:,.{max(6, digits)}g}"
    for unit, letter in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
        if value and max(unit, 1e4) <= largest < 1000 * unit:
            text = f"{value / unit:.{digits}g}{letter}"
    return text.replace("-", "−")
