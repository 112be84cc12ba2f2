"""The report's plots. Each has a bounded size, however many shards and groups there are."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.model.versions import Json
from shardmix.report.chart import COLOURS, Chart
from shardmix.report.drift import Drift
from shardmix.units import MB

_POINTS = 200
_LIGHT = "#DDDDDD"


def _binned(values: Any, reduce: np.ufunc | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The edges of at most 200 runs of neighbours, and the mean or another reduction of each."""
    values = np.asarray(values, float)
    edges = np.unique(np.linspace(0, len(values), _POINTS + 1).astype(int))
    reduced = (reduce or np.add).reduceat(values, edges[:-1])
    return edges - 0.5, reduced if reduce else reduced / np.diff(edges)


def _by_shard(name: str, title: str, y_label: str, shards: int, y: tuple[float, float]) -> Chart:
    return Chart(
        name,
        title,
        "Shard" if shards <= _POINTS else "Shard (neighbours are drawn together)",
        y_label,
        (-0.5, shards - 0.5),
        y,
    )


def composition(name: str, split: Json) -> Chart:
    shards, groups = split["shards"], list(split["groups"])
    shown = (
        groups
        if len(groups) <= len(COLOURS)
        else sorted(groups, key=lambda g: -split["groups"][g]["rows"])[: len(COLOURS) - 1]
    )
    edges, totals = _binned([shard["rows"] for shard in shards])
    chart = _by_shard(
        f"composition-{name}", f"Groups in each shard of {name}", "Rows", len(shards), (0, 1.05 * totals.max())
    )
    low = np.zeros(len(totals))
    for group, colour in zip(shown, COLOURS, strict=False):
        high = low + _binned([shard["groups"][group] for shard in shards])[1]
        chart.band(edges, low, high, colour, group)
        low = high
    if len(shown) < len(groups):
        chart.band(edges, low, totals, COLOURS[-1], f"{len(groups) - len(shown)} others")
    return chart


def sizes(name: str, split: Json) -> Chart:
    megabytes = [shard["bytes"] / MB for shard in split["shards"]]
    chart = _by_shard(f"sizes-{name}", f"Size of each shard of {name}", "MB", len(megabytes), (0, 1.1 * max(megabytes)))
    chart.band(*_binned(megabytes, np.minimum), _binned(megabytes, np.maximum)[1], _LIGHT)
    chart.steps(*_binned(megabytes), COLOURS[0])
    return chart


def source_map(name: str, split: Json, origins: Json) -> Chart:
    title = f"Sources of each shard of {name} ({split['shuffle']})"
    chart = _by_shard(f"sources-{name}", title, "", len(split["shards"]), (0, 1))
    chart.x_label, chart.y_names = "Shard", []
    counts = np.array(origins["splits"][name], float)
    chart.image(counts / max(1, counts.max(), 2 * counts[counts > 0].mean() if split["shuffle"] == "global" else 0))
    for edge in origins["files"][1:-1] if len(origins["files"]) <= 40 else ():
        chart.band(chart.x, [edge - 0.001], [edge + 0.001], "#BBBBBB")
    for group, low, high in origins["groups"]:
        if high - low > 0.05:
            chart.y_names.append(((low + high) / 2, group))
            chart.band(chart.x, [high - 0.002], [min(1, high + 0.002)], "#444444")
    return chart


def drift(name: str, measured: dict[str, Drift]) -> Chart:
    strongest = dict(islice(measured.items(), 3))
    reach = 1.1 * max(4, *(np.abs(value.scores).max() for value in strongest.values()))
    count = len(next(iter(strongest.values())).scores)
    chart = _by_shard(
        f"drift-{name}", f"Drift of shard means in {name}", "Standard errors from the mean", count, (-reach, reach)
    )
    chart.band(chart.x, [-3], [3], _LIGHT, "chance (±3)")
    for (column, value), colour in reversed(list(zip(strongest.items(), COLOURS, strict=False))):
        (edges, low), (_, high) = _binned(value.scores, np.minimum), _binned(value.scores, np.maximum)
        chart.steps(edges, np.where(high > -low, high, low), colour, column)
    return chart


def histograms(reweight: Json) -> Iterator[Chart]:
    shape = [len(edges) - 1 for edges in reweight["bins"].values()]
    classes = list(reweight["classes"].items())[: len(COLOURS)]
    for axis, (column, edges) in enumerate(reweight["bins"].items()):
        for stage in ("before", "after"):
            counts = [np.multiply(own["histogram"], own["weights"] if stage == "after" else 1) for _, own in classes]
            shares = [np.moveaxis(c.reshape(shape), axis, 0).reshape(shape[axis], -1).sum(1) / c.sum() for c in counts]
            top = 1.15 * max(share.max() for share in shares)
            title = f"{column} {stage} reweighting"
            chart = Chart(
                f"reweight-{axis}-{stage}",
                title,
                column,
                "Share of the class in a bin",
                (edges[0], edges[-1]),
                (0, top),
                False,
            )
            for number, ((label, _), share) in enumerate(zip(classes, shares, strict=True)):
                chart.steps(edges, share, COLOURS[number], label, dashed=number % 2 == 1)
            yield chart


def load(rule: str, jobs: list[Json], limit: int) -> Iterator[Chart]:
    seconds, planned, peaks = (np.array([job[key] for job in jobs], float) for key in ("seconds", "planned", "peak"))
    planned *= seconds.sum() / max(1, planned.sum())
    across = (-0.5, len(jobs) - 0.5)
    chart = Chart(
        f"time-{rule}",
        f"Time of each {rule} job",
        "Job",
        "Seconds",
        across,
        (0, 1.1 * max(seconds.max(), planned.max())),
    )
    edges, measured = _binned(seconds, np.maximum)
    chart.band(edges, 0 * measured, measured, COLOURS[4], "measured")
    chart.steps(*_binned(planned), COLOURS[5], "planned share")
    yield chart
    chart = Chart(f"memory-{rule}", f"Peak memory of each {rule} job", "Job", "MB", across, (0, 1.1 * limit / MB))
    chart.band(edges, 0 * measured, _binned(peaks / MB, np.maximum)[1], COLOURS[4], "measured")
    chart.steps(across, [limit / MB], COLOURS[5], "limit", dashed=True)
    yield chart
