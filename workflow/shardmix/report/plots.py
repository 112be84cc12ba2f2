"""Which plots a version has, and what each shows. `drawing` turns them into SVG.

Each has a bounded size, however many shards, groups, bins and jobs there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.model.manifest import Manifest, ReweightEntry, SplitEntry
from shardmix.model.receipts import JobReceipt
from shardmix.model.source_map import SourceMap
from shardmix.report.chart import Axis, Band, Chart, Dividers, Numbers, Steps, Tick
from shardmix.report.drift import Drift, Drifts
from shardmix.units import MB

# Okabe and Ito's colours, which readers with any common kind of colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999"]
_BLUE, _SKY, _VERMILION, _GREY = COLOURS[0], COLOURS[4], COLOURS[5], COLOURS[7]
_LIGHT = "#DDDDDD"

_PLOTTED_RULES = ("mix", "deal", "gather")
JOB_PLOTS = [f"{kind}-{rule}" for rule in _PLOTTED_RULES for kind in ("time", "memory")]

_MOST_STEPS = 200  # of one line
_MOST_FILE_DIVIDERS = 40
_MOST_DRIFTING_COLUMNS = 3
_MOST_SPLITS = 5
_SMALLEST_NAMED_GROUP = 0.05  # as a share of the source map's height


@dataclass(frozen=True)
class Plots:
    """The plots of a version, by the section of the report that shows them."""

    splits: dict[str, list[Chart]]
    reweighting: list[Chart]
    jobs: list[Chart]

    def all(self) -> list[Chart]:
        return [*(chart for charts in self.splits.values() for chart in charts), *self.reweighting, *self.jobs]


def of_run(manifest: Manifest, source_map: SourceMap, drifts: Drifts, jobs: Sequence[JobReceipt]) -> Plots:
    """All plots of a version that is being published. They cover the splits that the source map has."""
    splits = {}
    for name, split in manifest.splits.items():
        if name in source_map.splits:
            splits[name] = [_composition(name, split), _sources(name, split, source_map), _sizes(name, split)]
            if drifts[name]:
                splits[name].append(_drift(name, drifts[name]))
    job_charts = []
    for rule, own in by_rule(jobs).items():
        if rule in _PLOTTED_RULES:
            job_charts += [_job_times(rule, own), _job_memory(rule, own, manifest.config["execution"]["memory"])]
    return Plots(splits, _reweighting(manifest.reweight), job_charts)


def of_manifest(manifest: Manifest) -> Plots:
    """The plots that need nothing but the manifest, and so can be made for any published version."""
    splits = {
        name: [_composition(name, split), _sizes(name, split)]
        for name, split in islice(manifest.splits.items(), _MOST_SPLITS)
        if split.shards
    }
    return Plots(splits, _reweighting(manifest.reweight), jobs=[])


def lost(name: str) -> Chart:
    """An empty plot to stand for one whose file and data are both gone."""
    nothing = Axis("", 0, 1, ticks=[])
    return Chart(name, "This plot was lost, and cannot be drawn again", nothing, nothing)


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
    bands, low = [], np.zeros(len(totals))
    for group, colour in zip(shown, COLOURS, strict=False):
        high = low + runs.mean([shard.amounts.get(group, 0) for shard in split.shards])
        bands.append(Band(runs.edges, low, high, colour, group))
        low = high
    if others := len(split.groups) - len(shown):
        bands.append(Band(runs.edges, low, totals, _GREY, f"{others} others"))
    return Chart(
        f"composition-{name}",
        f"Groups in each shard of {name}",
        x=_counting_axis("Shard", len(split.shards)),
        y=_axis_from_zero("Measure" if split.measure else "Rows", totals.max(), whole_numbers=not split.measure),
        bands=bands,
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
    return Chart(
        f"sources-{name}",
        f"Sources of each shard of {name} ({split.shuffle})",
        x=Axis("Shard", -0.5, len(split.shards) - 0.5, whole_numbers=True),
        y=Axis("", 0, 1, ticks=[Tick((band.start + band.stop) / 2, band.group) for band in named]),
        shading=rows / darkest,
        dividers=[Dividers(file_edges, "#C8C8C8"), Dividers(group_edges, "#333333")],
    )


def _sizes(name: str, split: SplitEntry) -> Chart:
    """The size of each shard. Where neighbours are drawn together, a band spans their smallest and largest."""
    megabytes = [shard.bytes / MB for shard in split.shards]
    runs = _Runs(len(megabytes))
    return Chart(
        f"sizes-{name}",
        f"Size of each shard of {name}",
        x=_counting_axis("Shard", len(megabytes)),
        y=_axis_from_zero("MB", max(megabytes)),
        bands=[Band(runs.edges, runs.min(megabytes), runs.max(megabytes), _LIGHT)],
        lines=[Steps(runs.edges, runs.mean(megabytes), _BLUE)],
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
    return Chart(
        f"drift-{name}",
        f"Drift of shard means in {name}",
        x=across,
        y=Axis("Standard errors from the mean", -reach, reach),
        bands=[Band([across.low, across.high], [-3], [3], _LIGHT, "chance (±3)")],
        lines=lines[::-1],  # the strongest lies on top
    )


def _reweighting(reweight: ReweightEntry | None) -> list[Chart]:
    if reweight is None:
        return []
    return [_histogram(reweight, axis, weighted) for axis in range(len(reweight.bins)) for weighted in (False, True)]


def _histogram(reweight: ReweightEntry, axis: int, weighted: bool) -> Chart:
    """How the first classes are spread over the bins of the column number `axis`, with or without their weights."""
    column, edges = list(reweight.bins.items())[axis]
    shape = [len(own) - 1 for own in reweight.bins.values()]
    other_axes = tuple(other for other in range(len(shape)) if other != axis)
    runs = _Runs(shape[axis])
    run_edges = np.array(edges, float)[runs.bounds]
    lines = []
    for number, (label, own) in enumerate(islice(reweight.classes.items(), len(COLOURS))):
        rows = np.multiply(own.histogram, own.weights if weighted else 1.0).reshape(shape).sum(other_axes)
        shares = rows / (rows.sum() or 1)
        # Reweighted classes lie on one another, and dashes let the one below show.
        lines.append(Steps(run_edges, runs.mean(shares), COLOURS[number], label, dashed=number % 2 == 1))
    stage = "after" if weighted else "before"
    return Chart(
        f"reweight-{axis}-{stage}",
        f"{column} {stage} reweighting",
        x=Axis(column, edges[0], edges[-1]),
        y=_axis_from_zero("Share of the class in a bin", max(np.max(line.values) for line in lines)),
        lines=lines,
    )


def _job_times(rule: str, jobs: list[JobReceipt]) -> Chart:
    """The time of each job, against the share of their whole time that the planner's costs give it."""
    seconds = np.array([job.seconds for job in jobs], float)
    costs = np.array([job.planned for job in jobs], float)
    planned = costs * seconds.sum() / max(1, costs.sum())
    runs = _Runs(len(jobs))
    longest = runs.max(seconds)
    return Chart(
        f"time-{rule}",
        f"Time of each {rule} job",
        x=_counting_axis("Job", len(jobs)),
        y=_axis_from_zero("Seconds", max(seconds.max(), planned.max())),
        bands=[Band(runs.edges, np.zeros_like(longest), longest, _SKY, "measured")],
        lines=[Steps(runs.edges, runs.mean(planned), _VERMILION, "planned share")],
    )


def _job_memory(rule: str, jobs: list[JobReceipt], limit: int) -> Chart:
    runs = _Runs(len(jobs))
    peaks = runs.max([job.peak / MB for job in jobs])
    across = _counting_axis("Job", len(jobs))
    return Chart(
        f"memory-{rule}",
        f"Peak memory of each {rule} job",
        x=across,
        y=_axis_from_zero("MB", max(limit / MB, peaks.max())),
        bands=[Band(runs.edges, np.zeros_like(peaks), peaks, _SKY, "measured")],
        lines=[Steps([across.low, across.high], [limit / MB], _VERMILION, "limit", dashed=True)],
    )
