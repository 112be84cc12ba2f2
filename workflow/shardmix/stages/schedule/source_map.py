"""A coarse map of source rows against shards, for the report. It follows a sample of rows through the plan."""

from itertools import groupby

import numpy as np

from shardmix.model.versions import Json
from shardmix.plan import keyed, streams
from shardmix.plan.keyed import Ints
from shardmix.stages.schedule.dataset_plan import DatasetPlan, PlannedSection

_BINS = 112
_SAMPLE = 400_000
_PLOTTED_SPLITS = 5


def _follow(placed: PlannedSection, every: int) -> tuple[Ints, np.ndarray, Ints]:
    """For every so many rows: the span, about how far into it the row is, and its shard within the split."""
    section, takes = placed.section, placed.section.pieces
    edges = streams.edges_of(streams.lengths(takes))
    sample = np.arange(0, edges[-1], every)
    which = edges.searchsorted(sample, "right") - 1
    within, shards, laps = sample - edges[which], takes["shard"][which], takes["lap"][which]
    for number, lap in enumerate(section.laps):  # takes are in order of lap
        own = slice(*laps.searchsorted([number, number + 1]))
        positions = keyed.permuted(takes["position"][which[own]] + within[own], lap.size, lap.salt) + lap.start
        shards[own] = section.cuts[lap.stream].searchsorted(positions, "right") - 1
    depth = (takes["start"][which] + within) / (takes["subset_stop"] - takes["subset_start"])[which]
    return takes["span"][which], depth, shards + section.request.first_shard


def origins(plan: DatasetPlan) -> Json:
    """Sources are stacked by group. Places along them are fractions of all source rows."""
    order = list(plan.config.groups)
    sources = sorted(plan.sources, key=lambda source: order.index(source.group))
    edges = streams.edges_of([source.footer.rows for source in sources])
    firsts = {source.identity: int(edge) for source, edge in zip(sources, edges, strict=False)}
    starts, sizes = (
        np.array([(firsts[s.source.identity] + s.start, s.stop - s.start) for s in plan.spans]).T / edges[-1]
    )
    splits = {}
    for name in list(plan.config.all_splits)[:_PLOTTED_SPLITS]:
        if not (own := plan.splits[name].placed):
            continue
        count, rows = plan.splits[name].shards, sum(int(p.section.rows.sum()) for p in own)
        width = min(count, _BINS)
        every = 1 + rows // min(_SAMPLE, 100 * _BINS * width)
        spans, depth, shards = map(np.concatenate, zip(*(_follow(placed, every) for placed in own), strict=True))
        heights = np.minimum((starts[spans] + depth * sizes[spans]) * _BINS, _BINS - 1).astype(int)
        cells = np.bincount(heights * width + shards * width // count, minlength=_BINS * width).reshape(_BINS, width)
        splits[name] = (cells / np.bincount(np.arange(count) * width // count) * (count / width)).round(1).tolist()
    files, groups, at = (edges / edges[-1]).tolist(), [], 0
    for group, members in groupby(sources, lambda source: source.group):
        first, at = at, at + len(list(members))
        groups.append((group, files[first], files[at]))
    return {"splits": splits, "files": files, "groups": groups}
