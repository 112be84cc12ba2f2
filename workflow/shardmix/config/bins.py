"""Bins as people write them: a list of edges, a range such as `{from: 0, to: 10, count: 5}`, or several ranges.

All of them become a list of edges while the config is checked, so nothing else knows the difference.
"""

from fractions import Fraction
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from shardmix.config.base import ConfigSection, refuse
from shardmix.config.values import Count, Exact

MAX_BINS_IN_RANGES = 100_000


class BinRange(ConfigSection):
    start: Exact = Field(alias="from")
    """The lowest edge."""
    to: Exact
    """The highest edge."""
    count: Count
    """The number of bins between them."""
    scale: Literal["linear", "log"] = "linear"
    """`linear` makes bins of equal width, and `log` bins whose edges have equal ratios."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        refuse(self.start >= self.to, "from should be less than to")
        refuse(self.scale == "log" and self.start <= 0, "with scale: log, from should be greater than 0")
        return self

    def edges(self) -> list[Fraction]:
        steps = [Fraction(step, self.count) for step in range(1, self.count)]
        if self.scale == "linear":
            inner = [self.start + (self.to - self.start) * step for step in steps]
        else:
            # Rounding hides the last digits of a power, which differ between machines.
            ratio = float(self.to / self.start)
            inner = [Fraction(f"{float(self.start) * ratio ** float(step):.11e}") for step in steps]
        return [self.start, *inner, self.to]


def _as_edges(value: object) -> object:
    """Turn one range, or several that follow each other, into their edges."""
    items = value if isinstance(value, list) else [value]
    nested = any(isinstance(item, list) for item in items)
    refuse(nested, "should be edges, or ranges with their names, as in {from: 0, to: 1, count: 5}")
    if not any(isinstance(item, dict) for item in items):
        return value
    refuse(not all(isinstance(item, dict) for item in items), "should be a list of edges or of ranges, not of both")
    ranges = [BinRange.model_validate(item) for item in items]
    count = sum(each.count for each in ranges)
    refuse(count > MAX_BINS_IN_RANGES, f"has {count:,} bins, and the limit is {MAX_BINS_IN_RANGES:,}")
    for before, after in pairwise(ranges):
        gap = f"one range ends at {float(before.to):g} and the next starts at {float(after.start):g}"
        refuse(before.to != after.start, f"{gap}, but they should meet")
    return [ranges[0].start, *(edge for each in ranges for edge in each.edges()[1:])]


def _rising(edges: list[Fraction]) -> list[Fraction]:
    refuse(len(edges) < 2 or any(low >= high for low, high in pairwise(edges)), "should be two or more rising edges")
    return edges


Edges = Annotated[
    list[Exact],
    BeforeValidator(_as_edges, json_schema_input_type=list[Exact] | BinRange | list[BinRange]),
    AfterValidator(_rising),
]
