"""Writing a shard's rows as a Parquet file with the sources' types, and taking its statistics on the way.

polars writes it if it handles all the columns exactly, since it is faster. Otherwise pyarrow does.
"""

import base64
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from shardmix.columns import types
from shardmix.columns.convert import conform
from shardmix.columns.statistics import Statistics
from shardmix.model.layout import Layout
from shardmix.model.work import ParquetOptions
from shardmix.stages.mix.ordering import OrderedShard


def encode(path: Path, shard: OrderedShard, layout: Layout, options: ParquetOptions) -> Statistics:
    """Write the file, and give the statistics of its columns."""
    statistics = Statistics(layout.output, options.list_stats)
    if all(map(types.is_plain, layout.output)):
        _with_polars(path, shard, layout.output, options, statistics)
    else:
        _with_pyarrow(path, shard, layout, options, statistics)
    return statistics


def _has_one_form(field: pa.Field) -> bool:
    """Whether equal values always lie in equal buffers: no mask that may be left out, and no shared strings."""
    strings = types.is_text(field.type) or types.is_bytes(field.type)
    return not field.nullable and not strings and all(map(_has_one_form, types.children(field.type)))


def _with_polars(
    path: Path, shard: OrderedShard, schema: pa.Schema, options: ParquetOptions, statistics: Statistics
) -> None:
    """polars pulls the row groups from a generator, so that only a few are in memory at a time."""
    failures: list[BaseException] = []
    # polars sizes pages by a column's buffers. A trip through Arrow makes those depend on the values alone.
    varying = [str(index) for index, field in enumerate(schema) if not _has_one_form(field)]

    def frames(*_: object) -> Iterator[pl.DataFrame]:
        try:
            for rows, start, stop in shard.row_groups:
                frame = rows.frame(start, stop)
                del rows
                if varying:
                    frame = frame.with_columns(
                        pl.DataFrame(frame[varying].to_arrow(compat_level=pl.CompatLevel.oldest()))
                    )
                frame.columns = schema.names
                statistics.add(partial(_column_of_frame, frame))
                yield frame
        except Exception as error:  # polars would wrap it beyond recognition
            failures.append(error)

    codec: Any = "uncompressed" if options.compression == "none" else options.compression
    stored = {key.decode(): value.decode() for key, value in (schema.metadata or {}).items() if _is_text(key + value)}
    register_io_source(frames, schema=pl.DataFrame(types.in_transit(schema).empty_table()).schema).sink_parquet(
        path,
        compression=codec,
        compression_level=options.level,
        row_group_size=shard.row_group_rows,
        arrow_schema=pa.schema(map(types.for_polars_writer, schema)),
        metadata=stored | {"ARROW:schema": base64.b64encode(schema.serialize()).decode()},
    )
    if failures:
        raise failures[0]


def _column_of_frame(frame: pl.DataFrame, name: str) -> pa.Array:
    return frame.get_column(name).to_arrow()


def _column_of_table(table: pa.Table, name: str) -> pa.Array:
    return table.column(name).chunk(0)


def _is_text(data: bytes) -> bool:
    """Whether it is UTF-8. Other metadata survives only within the stored Arrow schema."""
    return data.decode(errors="ignore").encode() == data


def _with_pyarrow(
    path: Path, shard: OrderedShard, layout: Layout, options: ParquetOptions, statistics: Statistics
) -> None:
    transit = types.in_transit(layout.output)
    # Dictionaries pay for values that repeat, which floats rarely do. Categories within lists need them everywhere.
    flat = [field.name for field in layout.output if not types.children(field.type)]
    repeating = [name for name in flat if not pa.types.is_floating(layout.output.field(name).type)]
    nested_categories = "dictionary<" in str([field.type for field in layout.output if field.name not in flat])
    with pq.ParquetWriter(
        path,
        layout.output,
        compression=options.compression,
        compression_level=options.level,
        write_statistics=flat,
        use_dictionary=nested_categories or repeating,
        data_page_version="1.0",
    ) as writer:
        for rows, start, stop in shard.row_groups:
            table = rows.table(start, stop, transit).combine_chunks()
            del rows
            statistics.add(partial(_column_of_table, table))
            writer.write_table(conform(table, layout.output, layout.dictionaries), row_group_size=shard.row_group_rows)
