"""Reading a source's rows in the run's common types, and adding the columns that the config asks for.

The scan, the mix and the deep check all see rows through this module. It stands between them and the readers in
`formats`, which know neither the other sources nor the config.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix import formats
from shardmix.columns import cast, sql, types
from shardmix.columns.convert import conform
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.config.snippets import flow
from shardmix.errors import BadFileError, InputError, first_line
from shardmix.memory.handover import Handover
from shardmix.model.layout import PROVENANCE, Layout
from shardmix.model.sources import Source
from shardmix.plan.keyed import Ints
from shardmix.stages import weighting
from shardmix.storage import file_names, retries
from shardmix.units import MB

BATCH_BYTES = 16 * MB
MOST_BATCH_ROWS = 1 << 19  # rows: bounds the arrays that are computed for each row


@dataclass
class RowBatch:
    """Consecutive rows of one source."""

    start: int  # the number of its first row in the source
    table: pa.Table
    last: bool  # the reader holds no more decoded rows


def read(source: Source, schema: pa.Schema, start: int, stop: int, room: formats.HasRoom) -> Iterator[RowBatch]:
    """Yield rows [start, stop) of a source in order, converted to `schema`, which `schema_of` gives.

    The schema has the names that columns have after `rename`, and their `cast` comes before this conversion.
    A column that the file lacks is filled from its Hive folders, or else with nulls. After a passing fault of the
    storage, reading goes on where it stopped. A source that is damaged, or that changes meanwhile, is an error.
    """
    stored, renamed = source.stored, source.view.renamed if source.view else {}
    in_file = {renamed.get(name, name): name for name in stored.footer.schema.names}
    columns = [in_file[name] for name in schema.names if name in in_file]
    wanted = set(schema.names).difference(in_file)
    folders = {name: value for name, value in stored.partitions.items() if renamed.get(name, name) in wanted}
    source.check_unchanged()

    def read_from(first: int) -> Iterator[Handover[pa.Table]]:
        return formats.reader(stored).read(stored, columns, first, stop, room)

    def conformed(table: pa.Table, first: int) -> pa.Table:
        for name, value in folders.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.large_string()), len(table)))
        return conform(_viewed(table, source, first), schema) if len(schema) else table

    decoded = retries.resume(source.path, read_from, start, stop) if columns else _blank(stop - start)
    position = start
    try:
        for waiting in map(_into_batches, decoded):
            source.check_conversion()
            while waiting:
                # The table gets no name here, since that would keep it alive while the caller works.
                first, position = position, position + len(waiting[0])
                yield RowBatch(first, conformed(waiting.popleft(), first), last=not waiting)
    except BadFileError as error:  # It is too late to pass over the file.
        source.check_unchanged()
        raise unreadable(source, f"it {error}") from None
    except (OSError, pa.ArrowException) as error:
        source.check_unchanged()
        raise unreadable(source, first_line(error)) from None
    source.check_unchanged()
    if position != stop:
        raise unreadable(source, f"it has {'fewer' if position < stop else 'more'} rows than its footer says")


def unreadable(source: Source, reason: str) -> InputError:
    """The error for a source whose damage shows only when its rows are read."""
    return InputError(
        f"The rows of {source.path} cannot be read: {reason}. Replace the file, or take it out of the group."
    )


def _blank(rows: int) -> Iterator[Handover[pa.Table]]:
    """Tables that have only a length, for when no column of the file is wanted."""
    for start in range(0, rows, MOST_BATCH_ROWS):
        yield Handover([pa.table({"": pa.nulls(min(MOST_BATCH_ROWS, rows - start))})])


def _into_batches(tables: Handover[pa.Table]) -> deque[pa.Table]:
    """Take the tables over, and cut them into slices of at most `MOST_BATCH_ROWS` rows.

    Strings of a view type may share their bytes, and grow when they are converted. So those are also cut by size.
    """
    has_views = "_view" in str(tables[0].schema.types)
    windows = [
        table.slice(start, MOST_BATCH_ROWS)
        for table in tables.drain()
        for start in range(0, len(table), MOST_BATCH_ROWS)
    ]
    if has_views:
        windows = [window[low:high] for window in windows for low, high in runs_by_size(row_bytes(window), BATCH_BYTES)]
    return deque(windows)


def _viewed(table: pa.Table, source: Source, first: int) -> pa.Table:
    """Rename and cast stored rows of the source, which start at its row `first`."""
    if (view := source.view) is None:
        return table
    for index, stored in enumerate(table.column_names):
        name, column = view.renamed.get(stored, stored), table.column(index)
        if name in view.casts:
            if stored in view.footer.schema.names:  # A reader may give another type than its footer has.
                column = conform(
                    table.select([index]), types.in_transit(pa.schema([view.footer.schema.field(stored)]))
                )[0]
            column = _cast(column, view.casts[name], source, name, first)
        table = table.set_column(index, name, column)
    return table


def _cast(column: pa.ChunkedArray, target: pa.DataType, source: Source, name: str, first: int) -> pa.ChunkedArray:
    chunks = []
    for chunk in column.chunks:
        try:
            chunks.append(cast.cast(chunk, target))
        except cast.ChangedValueError as error:
            place = f"row {first + error.row:,} of {source.path}"
            other = flow({name: cast.type_name(cast.roomier(error.value, target))})
            raise InputError(
                f"cast: {source.cast[name]} cannot hold the value {cast.spelled(error.value)} of '{name}' in {place}. "
                f"Correct the file, or cast to a type that holds it, as with cast: {other}."
            ) from None
        first += len(chunk)
    return pa.chunked_array(chunks)


def schema_of(layout: Layout, names: Sequence[str]) -> pa.Schema:
    """The schema in which jobs hold the input columns with these `names`, in the layout's order."""
    return types.in_transit(pa.schema([field for field in layout.inputs if field.name in names]))


def frame_of(
    table: pa.Table, source: Source, derive: dict[str, str], texts: Sequence[str], names: Sequence[str]
) -> pl.DataFrame:
    """Make a polars frame of the table on which the SQL expressions `texts` can be evaluated.

    It has the columns that they use, those in `names`, and the derived columns. `derive` has the SQL of each of those
    by name.
    """
    used = {*names, *(name for text in (*texts, *derive.values()) for name in sql.columns(text))}
    chosen = table.select([name for name in table.column_names if name in used])
    frame = pl.DataFrame(chosen) if chosen.num_columns else pl.DataFrame({"": pl.repeat(None, len(table), eager=True)})
    return with_derived(frame, source, derive)


def with_derived(
    frame: pl.DataFrame, source: Source, derive: dict[str, str], relevant: np.ndarray | None = None
) -> pl.DataFrame:
    """Add those columns of `derive` that the frame lacks. Only rows in the mask `relevant` can cause an error."""
    for name, text in derive.items():
        if name not in frame:
            frame = frame.hstack([sql.evaluate(text, frame, source.path, relevant).alias(name)])
    return frame


def with_added(table: pa.Table, layout: Layout, source: Source, numbers: Ints) -> pa.Table:
    """Append the derived columns, the weight and the provenance. `numbers` are the rows' places in the source."""
    derive = layout.derive[source.group]
    if derive or layout.weights:
        frame = frame_of(table, source, derive, *(layout.weights.looks_at() if layout.weights else ([], [])))
        for name in derive:
            table = table.append_column(name, frame[name].to_arrow(compat_level=pl.CompatLevel.oldest()))
        if weights := layout.weights:
            values = weighting.row_weights(frame, *weighting.cells(frame, weights, source), weights, source)
            table = table.select([name for name in table.column_names if name != weights.column])
            table = table.append_column(weights.column, pa.array(values))
    if layout.provenance:
        identity = map(file_names.as_text, source.identity)
        texts = [pa.repeat(pa.scalar(text, pa.large_string()), len(table)) for text in identity]
        table = table.select([name for name in table.column_names if name not in PROVENANCE])
        for name, values in zip(PROVENANCE, [*texts, pa.array(numbers, pa.int64())], strict=True):
            table = table.append_column(name, values)
    return table
