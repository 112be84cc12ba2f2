"""`stats.json`: the statistics of each split's columns, and the totals and histograms of its classes."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass

import numpy as np

from shardmix.columns.statistics import Moments
from shardmix.columns.summary import Counts
from shardmix.model.distributions import BinCounts, Distributions, Total
from shardmix.model.manifest import FORMAT_VERSION
from shardmix.report.chart import Numbers
from shardmix.report.collected import Collected
from shardmix.storage import records
from shardmix.storage.records import OPTIONAL


@dataclass(frozen=True)
class ColumnStats:
    """`count` and the last four fields describe the finite values. Those four are None where there are none."""

    count: int
    nulls: int
    nans: int
    infinities: int
    min: int | float | None
    max: int | float | None
    mean: float | None  # this and `std` are also None if a sum overflowed
    std: float | None  # of the population


@dataclass(frozen=True)
class ClassHistogram:
    """The fields of `BinCounts`. Without a column of weights, the sums would only repeat `rows`."""

    rows: Numbers
    below: int
    above: int
    missing: int
    weight: Numbers | None  # left out if None, as is `squares`
    squares: Numbers | None


@dataclass(frozen=True)
class ColumnHistogram:
    edges: list[float]
    classes: dict[str, ClassHistogram]


@dataclass(frozen=True)
class Stats:
    """The stored format, whose fields are public. All but `padding` go by split first."""

    format_version: int
    splits: dict[str, dict[str, ColumnStats]]
    padding: dict[str, str] = field(default_factory=dict, metadata=OPTIONAL)  # the `valid` column of each column
    counts: dict[str, dict[str, Counts]] = field(default_factory=dict, metadata=OPTIONAL)
    classes: dict[str, dict[str, Total]] = field(default_factory=dict, metadata=OPTIONAL)
    histograms: dict[str, dict[str, ColumnHistogram]] = field(default_factory=dict, metadata=OPTIONAL)


def render(statistics: Collected, distributions: Distributions) -> str:
    splits = {
        split: {name: _column_stats(merged(shards)) for name, shards in columns.items()}
        for split, columns in statistics.moments.items()
    }
    histograms: dict[str, dict[str, ColumnHistogram]] = {}
    for split, own in distributions.items():
        for column, histogram in own.histograms.items():
            classes = {name: _class_histogram(bins, bool(own.weights)) for name, bins in histogram.classes.items()}
            histograms.setdefault(split, {})[column] = ColumnHistogram(histogram.edges, classes)
    totals = {split: own.classes for split, own in distributions.items()}
    stats = Stats(FORMAT_VERSION, splits, statistics.masks, statistics.counts, totals, histograms)
    return "".join([*_as_json(stats), "\n"])


def _as_json(value: object, indent: str = "") -> Iterator[str]:
    """JSON with a line for each key. A list stays on one line, since histograms would else be mostly blanks."""
    if isinstance(value, ClassHistogram):
        value = {key: _shortened(item) for key, item in vars(value).items() if item is not None}
    elif is_dataclass(value):
        value = records.members(value)
    if not (isinstance(value, dict) and value):
        yield json.dumps(value, allow_nan=False, separators=(",", ":"))
        return
    for number, (key, item) in enumerate(value.items()):
        yield f"{',' if number else '{'}\n{indent} {json.dumps(key)}: "
        yield from _as_json(item, indent + " ")
    yield f"\n{indent}}}"


def _shortened(numbers: Numbers | int) -> object:
    """Plain numbers. Sums of weights keep the seven digits that the weights have, which halves the file."""
    array = np.asarray(numbers)
    return [float(f"{number:.7g}") for number in array.tolist()] if array.dtype.kind == "f" else array.tolist()


def _class_histogram(bins: BinCounts, is_weighted: bool) -> ClassHistogram:
    sums = (bins.weight, bins.squares) if is_weighted else (None, None)
    return ClassHistogram(bins.rows, bins.below, bins.above, bins.missing, *sums)


def merged(shards: Sequence[Moments]) -> Moments:
    """The moments of all the shards' values together."""
    total = Moments()
    for moments in shards:
        total.merge(moments)
    return total


def _column_stats(total: Moments) -> ColumnStats:
    def if_known(value: float) -> float | None:
        return value if total.count and math.isfinite(value) else None

    return ColumnStats(
        count=total.count,
        nulls=total.nulls,
        nans=total.nans,
        infinities=total.infinities,
        min=total.min,
        max=total.max,
        mean=if_known(total.mean),
        std=if_known(math.sqrt(total.squares / max(1, total.count))),
    )
