"""An RNTuple as a table, with a column for each top-level field. uproot decodes whole clusters, so they are chunks."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from shardmix.errors import require
from shardmix.formats.chunks import CHUNK_BYTES
from shardmix.formats.protocol import HasRoom
from shardmix.formats.root import columns as root_columns
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import remote_file

_MOST_PASSES = 16  # how often a cluster is decoded when there is no room to hold it


class NTuple:
    def __init__(self, source: Source, ntuple: Any) -> None:
        self._source, self._ntuple = source, ntuple
        self._fields = {field.name: field for field in ntuple.fields}

    def describe(self) -> Footer:
        clusters = self._ntuple.cluster_summaries
        fields, memory, disk = [], [], []
        for name, stored in self._fields.items():
            fields.append(root_columns.field_of(name, partial(self._no_entries, stored)))
            is_readable = root_columns.why_unreadable(fields[-1]) is None
            columns = _physical_columns(stored) if is_readable else set()
            memory.append(sum(map(self._decoded_bytes, columns)))
            disk.append(sum(page.locator.num_bytes for column in columns for page in self._pages(column)))
        schema = pa.schema(fields)
        chunks = [int(cluster.num_entries) for cluster in clusters if cluster.num_entries]
        warnings = root_columns.unreadable_warnings(self._source, schema, sum(chunks))
        return Footer(schema, chunks, chunks, memory, disk, warnings=tuple(warnings))

    def _no_entries(self, field: Any) -> Any:
        """An empty awkward array of the field's type."""
        form = field.to_akform()[0]
        return require("awkward", "root").Array(form.length_zero_array())[field.name]

    def _pages(self, column: int) -> Iterator[Any]:
        """The pages of a stored column. One that was added while writing has none in the clusters before."""
        for cluster in self._ntuple.page_link_list:
            yield from cluster[column].pages if column < len(cluster) else ()

    def _decoded_bytes(self, column: int) -> int:
        bits = int(self._ntuple.column_records[column].nbits)
        return sum(int(page.num_elements) for page in self._pages(column)) * math.ceil(bits / 8)

    def read(
        self, stream: io.BufferedReader, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        footer = self._source.footer
        row_bytes = max(1, sum(footer.memory[footer.schema.get_field_index(name)] for name in columns) // footer.rows)
        chunks = footer.chunks_with(start, stop)
        for chunk in remote_file.prefetching(stream, chunks, partial(self._places, columns), room):
            rows = footer.chunk_rows[chunk]
            fits = room(2 * rows * row_bytes)
            step = rows if fits else max(CHUNK_BYTES // 4 // row_bytes, math.ceil(rows / _MOST_PASSES))
            last = min(stop, footer.edges[chunk + 1])
            for low in range(max(start, footer.edges[chunk]), last, step):
                high = min(low + step, last)
                yield Handover([pa.table({name: self._column(name, low, high, high - low < rows) for name in columns})])

    def _places(self, columns: Sequence[str], chunk: int) -> list[range]:
        """Where the pages of a chunk lie in the file. A checksum of 8 bytes may follow each."""
        filled = [index for index, cluster in enumerate(self._ntuple.cluster_summaries) if cluster.num_entries]
        cluster = self._ntuple.page_link_list[filled[chunk]]
        stored = {column for name in columns for column in _physical_columns(self._fields[name])}
        found = (page.locator for column in stored if column < len(cluster) for page in cluster[column].pages)
        return [range(each.offset, each.offset + each.num_bytes + 8) for each in found]

    def _column(self, name: str, start: int, stop: int, is_slice: bool) -> pa.Array:
        """Rows [start, stop) of a field. `is_slice` says that they are only a part of their cluster."""
        awkward = require("awkward", "root")

        def values() -> Any:
            decoded = self._fields[name].array(entry_start=start, entry_stop=stop)
            # A slice would keep its whole cluster in memory.
            return awkward.copy(awkward.to_packed(decoded)) if is_slice else decoded

        return root_columns.column(self._source, name, stop - start, values)


def _physical_columns(field: Any) -> set[int]:
    """The numbers of the columns in which a field is stored. uproot notes them in the keys of the field's form."""
    return set(map(int, re.findall(r'"form_key": "column-(\d+)', field.to_akform()[0].to_json())))
