"""The plots of a split's shards and of a run's jobs. One shard or one job has nothing to be compared with, so no plot.

Each has a bounded size, however many shards, groups and jobs there are.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.model.manifest import SplitEntry
from shardmix.model.receipts import JobReceipt
from shardmix.model.source_map import SourceMap
from shardmix.report.chart import (
    BLUE,
    COLOURS,
    GREY,
    LIGHT,
    SKY,
    VERMILION,
    Axis,
    Band,
    Chart,
    Dividers,
    Mark,
    Numbers,
    Panel,
    Steps,
    Tick,
)
from shardmix.report.drift import Drift
from shardmix.units import MB

_PLOTTED_RULES = ("mix", "deal", "gather")
JOB_PLOTS = [f"{kind}-{rule}" for rule in _PLOTTED_RULES for kind in ("time", "memory")]

_MOST_STEPS = 200  # of one line
_EVEN_SIZES = 1.05  # Up to this ratio of the largest shard to the smallest, their plot would be a level line.
_MOST_FILE_DIVIDERS = 40
_MOST_DRIFTING_COLUMNS = 3
_SMALLEST_NAMED_GROUP = 0.065  # as a share of the source map's height


def of_shards(name: str, split: SplitEntry, source_map: SourceMap | None, drifts: dict[str, Drift]) -> list[Chart]:
    if len(split.shards) < 2:
        return []
    sizes = [shard.bytes for shard in split.shards]
    return [
        *([_composition(name, split)] if len(split.groups) > 1 else []),
        *([_sources(name, split, source_map)] if source_map and name in source_map.splits else []),
        *([_sizes(name, split)] if max(sizes) > _EVEN_SIZES * min(sizes) else []),
        *([_drift(name, drifts)] if drifts else []),
    ]


def of_jobs(jobs: Sequence[JobReceipt], memory_limit: int) -> list[Chart]:
    charts = []
    for rule, own in by_rule(jobs).items():
        if rule in _PLOTTED_RULES and len(own) > 2:  # Of two jobs, the page's table tells all.
            charts += [_job_times(rule, own), _job_memory(rule, own, memory_limit)]
    return charts


def by_rule(jobs: Sequence[JobReceipt]) -> dict[str, list[JobReceipt]]:
    rules: dict[str, list[JobReceipt]] = {}
    for job in jobs:
        rules.setdefault(job.rule, []).append(job)
    return rules


class _Runs:
    """Divides a row of values, such as one for each shard, into at most 200 runs. A run is drawn as one step."""

    def __init__(self, count: int) -> None:
        self.bounds = np.unique(np.linspace(0, count, _MOST_STEPS + 1).astype(int))
        self.edges = self.bounds - 0.5  # on an axis where the value number i is centred on i

    def mean(self, values: Numbers) -> NDArray[Any]:
        return np.asarray(self._reduce(np.add, values) / np.diff(self.bounds))

    def min(self, values: Numbers) -> NDArray[Any]:
        return self._reduce(np.minimum, values)

    def max(self, values: Numbers) -> NDArray[Any]:
        return self._reduce(np.maximum, values)

    def _reduce(self, function: np.ufunc, values: Numbers) -> NDArray[Any]:
        return function.reduceat(np.asarray(values, float), self.bounds[:-1])


def _chart(name: str, title: str, x: Axis, y: Axis, marks: list[Mark], shading: NDArray[Any] | None = None) -> Chart:
    return Chart(name, title, [Panel(x, y, marks, shading=shading)], panel_height=170)


def _counting_axis(thing: str, count: int) -> Axis:
    label = thing if count <= _MOST_STEPS else f"{thing} (neighbours are drawn together)"
    return Axis(label, -0.5, count - 0.5, whole_numbers=True)


def _axis_from_zero(label: str, largest: float, whole_numbers: bool = False) -> Axis:
    return Axis(label, 0, 1.08 * largest if largest > 0 else 1, whole_numbers)


def _composition(name: str, split: SplitEntry) -> Chart:
    """The rows or the measure of each group, stacked. With more groups than colours, the smallest share one band."""
    shown = list(split.groups)
    if len(shown) > len(COLOURS):
        shown = sorted(shown, key=lambda group: -split.groups[group].amount)[: len(COLOURS) - 1]
    runs = _Runs(len(split.shards))
    totals = runs.mean([sum(shard.amounts.values()) for shard in split.shards])
    bands, low = list[Mark](), np.zeros(len(totals))
    for group, colour in zip(shown, COLOURS, strict=False):
        high = low + runs.mean([shard.amounts.get(group, 0) for shard in split.shards])
        bands.append(Band(runs.edges, low, high, colour, group))
        low = high
    if others := len(split.groups) - len(shown):
        bands.append(Band(runs.edges, low, totals, GREY, f"{others} others"))
    return _chart(
        f"composition-{name}",
        f"Groups in each shard of {name}",
        x=_counting_axis("Shard", len(split.shards)),
        y=_axis_from_zero("Measure" if split.measure else "Rows", totals.max(), whole_numbers=not split.measure),
        marks=bands,
    )


def _sources(name: str, split: SplitEntry, source_map: SourceMap) -> Chart:
    """The source map, with lines between the groups and, where they are few, between the files."""
    rows = np.array(source_map.splits[name], float)
    darkest = max(1, rows.max())
    if split.shuffle == "global" and rows.any():
        darkest = max(darkest, 2 * rows[rows > 0].mean())  # an even field gets a middle shade
    named = [band for band in source_map.groups if band.stop - band.start > _SMALLEST_NAMED_GROUP]
    group_edges = sorted({edge for band in named for edge in (band.start, band.stop)} - {0, 1})
    file_edges = source_map.file_edges[1:-1] if len(source_map.file_edges) <= _MOST_FILE_DIVIDERS else []
    return _chart(
        f"sources-{name}",
        f"Sources of each shard of {name} ({split.shuffle})",
        x=Axis("Shard", -0.5, len(split.shards) - 0.5, whole_numbers=True),
        y=Axis("", 0, 1, ticks=[Tick((band.start + band.stop) / 2, band.group) for band in named]),
        shading=rows / darkest,
        marks=[Dividers(file_edges, "#C8C8C8"), Dividers(group_edges, "#333333")],
    )


def _sizes(name: str, split: SplitEntry) -> Chart:
    """The size of each shard. Where neighbours are drawn together, a band spans their smallest and largest."""
    megabytes = [shard.bytes / MB for shard in split.shards]
    runs = _Runs(len(megabytes))
    return _chart(
        f"sizes-{name}",
        f"Size of each shard of {name}",
        x=_counting_axis("Shard", len(megabytes)),
        y=_axis_from_zero("MB", max(megabytes)),
        marks=[
            Band(runs.edges, runs.min(megabytes), runs.max(megabytes), LIGHT),
            Steps(runs.edges, runs.mean(megabytes), BLUE),
        ],
    )


def _drift(name: str, drifts: dict[str, Drift]) -> Chart:
    """The columns that drift most, which come first in `drifts`. A run of shards shows the one that is furthest off."""
    scores = {column: drift.scores for column, drift in islice(drifts.items(), _MOST_DRIFTING_COLUMNS)}
    shards = max(map(len, scores.values()))
    lines = []
    for (column, own), colour in zip(scores.items(), COLOURS, strict=False):
        runs = _Runs(len(own))
        lowest, highest = runs.min(own), runs.max(own)
        lines.append(Steps(runs.edges, np.where(highest > -lowest, highest, lowest), colour, column))
    reach = 1.1 * max(4, *(np.abs(line.values).max() for line in lines))
    across = _counting_axis("Shard", shards)
    return _chart(
        f"drift-{name}",
        f"Drift of shard means in {name}",
        x=across,
        y=Axis("Standard errors from the mean", -reach, reach),
        # The line of the strongest drift comes last, so that it lies on top.
        marks=[Band([across.low, across.high], [-3], [3], LIGHT, "chance (±3)"), *lines[::-1]],
    )


def _job_times(rule: str, jobs: list[JobReceipt]) -> Chart:
    """The time of each job, against the share of their whole time that the planner's costs give it."""
    seconds = np.array([job.seconds for job in jobs], float)
    costs = np.array([job.planned for job in jobs], float)
    planned = costs * seconds.sum() / max(1, costs.sum())
    runs = _Runs(len(jobs))
    longest = runs.max(seconds)
    return _chart(
        f"time-{rule}",
        f"Time of each {rule} job",
        x=_counting_axis("Job", len(jobs)),
        y=_axis_from_zero("Seconds", max(seconds.max(), planned.max())),
        marks=[
            Band(runs.edges, np.zeros_like(longest), longest, SKY, "measured"),
            Steps(runs.edges, runs.mean(planned), VERMILION, "planned share"),
        ],
    )


def _job_memory(rule: str, jobs: list[JobReceipt], limit: int) -> Chart:
    runs = _Runs(len(jobs))
    peaks = runs.max([job.peak / MB for job in jobs])
    across = _counting_axis("Job", len(jobs))
    return _chart(
        f"memory-{rule}",
        f"Peak memory of each {rule} job",
        x=across,
        y=_axis_from_zero("MB", max(limit / MB, peaks.max())),
        marks=[
            Band(runs.edges, np.zeros_like(peaks), peaks, SKY, "measured"),
            Steps([across.low, across.high], [limit / MB], VERMILION, "limit", dashed=True),
        ],
    )
