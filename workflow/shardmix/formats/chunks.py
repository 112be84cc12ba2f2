"""How many rows a reader decodes at once, for the formats that may start at any row.

A chunk is a run of rows that the planner treats as one unit of decoding. Parquet's chunks are its row groups. A format
without such a unit gets chunks of equal size from `even_footer`, and reads in the ranges that `steps` gives.
"""

from collections.abc import Iterator

import pyarrow as pa

from shardmix.formats.protocol import HasRoom
from shardmix.model.sources import Footer, Source
from shardmix.units import MB

CHUNK_BYTES = 16 * MB


def even_footer(schema: pa.Schema, rows: int, memory: list[int], disk: list[int], seekable: bool = True) -> Footer:
    """The footer of a file whose rows are about equally large.

    `memory` and `disk` are the bytes of each column, decoded and stored. A file that is not `seekable` can be read only
    from its start, and so is one chunk.
    """
    step = max(1, CHUNK_BYTES * rows // max(1, sum(memory)) if seekable else rows)
    chunk_rows = [min(step, rows - start) for start in range(0, rows, step)]
    return Footer(schema, chunk_rows, chunk_rows, memory, disk)


def steps(source: Source, start: int, stop: int, room: HasRoom) -> Iterator[tuple[int, int]]:
    """Cut rows [start, stop) into ranges to decode one by one: a chunk each, or a quarter where memory is short."""
    size = CHUNK_BYTES if room(3 * CHUNK_BYTES) else CHUNK_BYTES // 4
    step = max(1, size * source.footer.rows // max(1, sum(source.footer.memory)))
    return ((first, min(first + step, stop)) for first in range(start, stop, step))
