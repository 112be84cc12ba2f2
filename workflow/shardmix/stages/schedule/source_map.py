"""Computing the report's map of sources against shards, by following a sample of rows through the plan."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix.model.source_map import GroupBand, SourceMap
from shardmix.plan import streams
from shardmix.plan.keyed import Ints
from shardmix.plan.section import Section
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.split_plan import SplitPlan

_GRID = 112  # cells along each side, at most
_MOST_SAMPLES = 400_000
_SAMPLES_PER_CELL = 100
_PLOTTED_SPLITS = 5


class _SpanPlaces(NamedTuple):
    """Where each span of the plan lies on the axis of all source rows, which goes from 0 to 1."""

    starts: NDArray[np.float64]
    lengths: NDArray[np.float64]


def source_map(plan: DatasetPlan) -> SourceMap:
    group_order = list(plan.config.groups)
    sources = sorted(plan.sources, key=lambda source: group_order.index(source.group))
    edges = streams.edges_of([source.footer.rows for source in sources])
    first_rows = {source.identity: int(edge) for source, edge in zip(sources, edges, strict=False)}
    places = _SpanPlaces(
        np.array([first_rows[span.source.identity] + span.start for span in plan.spans]) / edges[-1],
        np.array([span.stop - span.start for span in plan.spans]) / edges[-1],
    )
    grids = {
        name: _grid(split, places) for name, split in list(plan.splits.items())[:_PLOTTED_SPLITS] if split.sections
    }
    file_edges, bands, first = (edges / edges[-1]).tolist(), [], 0
    for group, members in groupby(sources, lambda source: source.group):
        stop = first + len(list(members))
        bands.append(GroupBand(group, file_edges[first], file_edges[stop]))
        first = stop
    return SourceMap(grids, file_edges, bands)


def _grid(split: SplitPlan, places: _SpanPlaces) -> list[list[float]]:
    """Count sampled rows of one split by their place among the sources and by their shard."""
    sections, shards = [planned.section for planned in split.sections], split.shards
    width, first = min(shards, _GRID), split.closed.shards if split.closed else 0
    rows = sum(int(section.rows.sum()) for section in sections)
    step = 1 + rows // min(_MOST_SAMPLES, _SAMPLES_PER_CELL * _GRID * width)
    counts = np.zeros(_GRID * width, np.int64)
    for section in sections:
        for along, shard in _follow(section, step, places):
            grid_rows = np.minimum(along * _GRID, _GRID - 1).astype(int)
            counts += np.bincount(grid_rows * width + (first + shard) * width // shards, minlength=len(counts))
        first += section.shards
    # Some columns cover one shard more than others, which must not make them darker.
    shards_per_column = np.bincount(np.arange(shards) * width // shards)
    grid: list[list[float]] = (counts.reshape(_GRID, width) / shards_per_column * (shards / width)).round(1).tolist()
    return grid


def _follow(section: Section, step: int, places: _SpanPlaces) -> Iterator[tuple[NDArray[np.float64], Ints]]:
    """For every `step`th row of a section: about where it lies among the sources, and its shard in the section."""
    passed = 0  # the rows of earlier blocks
    for pieces in section.placed.blocks():
        edges = streams.edges_of(streams.lengths(pieces))
        sample = np.arange(-passed % step, edges[-1], step)
        passed += int(edges[-1])
        piece = edges.searchsorted(sample, "right") - 1
        within, shards, laps = sample - edges[piece], pieces["shard"][piece], pieces["lap"][piece]
        for number in np.unique(laps).tolist() if section.laps else ():
            own = slice(*laps.searchsorted([number, number + 1]))  # The pieces are in order of their laps.
            shards[own] = section.shards_of_lap(number, pieces["position"][piece[own]] + within[own])
        depth = (pieces["start"][piece] + within) / streams.subset_rows(pieces)[piece]
        spans = pieces["span"][piece]
        yield places.starts[spans] + depth * places.lengths[spans], shards
