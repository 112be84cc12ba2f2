"""The tally job. It counts the written rows of some bundles along every axis, and caches the counts."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardmix.model.jobs import JobContext
from shardmix.model.scan_results import NO_SPLIT
from shardmix.model.tallies import COUNT, TallyResult, TallyRules, TallyWork, WrittenRows
from shardmix.plan.keyed import Ints
from shardmix.stages import rows, weighting
from shardmix.stages.schedule.assignments import SpanWalker
from shardmix.stages.tally import axes
from shardmix.stages.tally.axes import Axis, Counts
from shardmix.storage.packs import TALLIES, PackWriter

_AT_ONCE = 1 << 17  # rows
_COUNTING_BYTES = 300 * _AT_ONCE


def tally(work: TallyWork, context: JobContext) -> None:
    writer = PackWriter(context.workspace.cache(TALLIES))
    all_axes = axes.axes_of(work.rules)
    for bundle in work.bundles:
        counts = [Counts(axis) for axis in all_axes]
        for part in bundle.parts:
            for frame, cells, weights in _written(part, work, context):
                for axis, own in zip(all_axes, counts, strict=True):
                    cells["bin"], exponent = _bins(axis, frame, weights)
                    own.add(cells, exponent)
        for number, own in enumerate(counts):
            writer.extend(str(number), own.cells)
        writer.add(bundle.key, TallyResult([own.exponent for own in counts]))
        context.advance()
    writer.seal()


def _written(
    part: WrittenRows, work: TallyWork, context: JobContext
) -> Iterator[tuple[pl.DataFrame, np.ndarray, np.ndarray]]:
    """The written rows of a span, some at a time: their columns, a COUNT without a bin for each, and their weights."""
    span, rules = part.span, work.rules
    walker, schema = SpanWalker(span, part.pieces, rules.seed), rows.schema_of(work.layout, part.columns)

    def has_room(size: int) -> bool:
        return context.gauge.fits(size + _COUNTING_BYTES)

    for batch in rows.read(span.source, schema, span.start, span.stop, has_room):
        for offset in range(0, len(batch.table), _AT_ONCE):
            count = min(_AT_ONCE, len(batch.table) - offset)
            splits, copies = _copies(walker, batch.start + offset, count)
            is_written = copies > 0
            # Columns are derived last, so that they cannot fail on rows that are left out.
            frame = rows.frame_of(batch.table.slice(offset, count), span.source, {}, [], part.columns)
            frame = rows.with_derived(frame.filter(is_written), span.source, part.derive)
            classes, weights = _classes_and_weights(frame, rules, part)
            cells = np.zeros(len(frame), COUNT)
            cells["split"], cells["class_number"], cells["rows"] = splits[is_written], classes, copies[is_written]
            cells["weight"] = cells["rows"] * weights
            cells["squares"] = cells["weight"] ** 2
            yield frame, cells, weights
        del batch  # This frees its rows before the next batch is read.


def _copies(walker: SpanWalker, start: int, count: int) -> tuple[Ints, Ints]:
    """The split of each of these rows of the file, and how often it is written."""
    splits, copies = np.full(count, NO_SPLIT), np.zeros(count, np.int64)
    for assignment in walker.assignments(start, start + count):
        places, size = assignment.file_rows - start, len(assignment.file_rows) + 1
        for split in np.unique(assignment.pieces["shard"]):
            own = assignment.pieces["shard"] == split
            steps = np.bincount(assignment.starts[own], None, size) - np.bincount(assignment.stops[own], None, size)
            times = steps.cumsum()[:-1]
            copies[places] += times
            splits[places[times > 0]] = split
    return splits, copies


def _classes_and_weights(frame: pl.DataFrame, rules: TallyRules, part: WrittenRows) -> tuple[Ints, np.ndarray]:
    source, weights = part.span.source, rules.weights
    if weights is None:
        return np.full(len(frame), rules.classes.index(source.group)), np.ones(len(frame))
    classes, bins = weighting.cells(frame, weights, source)
    if not weights.column:
        return classes, np.ones(len(frame))
    return classes, weighting.row_weights(frame, classes, bins, weights, source).astype(np.float64)


def _bins(axis: Axis, frame: pl.DataFrame, weights: np.ndarray) -> tuple[Ints, int]:
    """Each row's bin on the axis, and the exponent of the bins' width if they are found here."""
    if axis.kind == "classes":
        return np.zeros(len(frame), np.int64), 0
    if axis.kind == "weights":
        return axes.bins_of_weights(weights), 0
    column = frame[axis.column]
    values = column.cast(pl.Float64).to_numpy()
    if axis.edges:
        return axes.bins_between(values, axis.edges), 0
    return axes.finest_bins(values, is_whole=not column.dtype.is_float())
