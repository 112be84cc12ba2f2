"""What a row costs in memory and on disk, estimated from the footers. It decides the number and the packing of jobs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.model.layout import Layout
from shardmix.model.sources import Footer, Source, Span
from shardmix.plan.streams import Pieces, lengths

Floats = NDArray[np.float64]
FILE_COST = 500_000  # opening a file takes about as long as decoding this many bytes
_ADDED_MEMORY, _ADDED_DISK = 32, 4  # guesses for a column that no file has


class ColumnShare:
    """Sums the bytes of some columns in any footer."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = set(names)
        self._positions: dict[int, list[int]] = {}

    def _of(self, footer: Footer) -> list[int]:
        """The columns' places in a footer. Files with equal schemas share one object, so this is found only once."""
        if id(footer.schema) not in self._positions:
            self._positions[id(footer.schema)] = [
                i for i, name in enumerate(footer.schema.names) if name in self._names
            ]
        return self._positions[id(footer.schema)]

    def memory(self, source: Source) -> int:
        return sum(map(source.footer.memory.__getitem__, self._of(source.footer)))

    def disk(self, source: Source) -> int:
        return sum(map(source.footer.disk.__getitem__, self._of(source.footer)))

    def added(self, source: Source) -> int:
        """How many of the columns the source does not have."""
        return len(self._names) - len(self._of(source.footer))

    def chunks(self, source: Source) -> list[int]:
        """Decoded bytes of each chunk."""
        scale = self.memory(source) / max(1, sum(source.footer.chunk_bytes))
        return [round(size * scale) for size in source.footer.chunk_bytes]


@dataclass(frozen=True)
class _Derived:
    """A derived column of text or lists, which is about as large as the source columns that it is made of."""

    parts: list[tuple[ColumnShare, float]]  # each with the bytes that one of its bytes becomes
    joined: bool  # Texts are joined end to end, while lists are combined item by item.

    def beyond_guess(self, source: Source) -> tuple[float, float]:
        """What a row takes, in memory and on disk, on top of the guess for any added column."""
        total = sum if self.joined else max
        memory = total(share.memory(source) * factor for share, factor in self.parts) / source.footer.rows
        disk = total(share.disk(source) * factor for share, factor in self.parts) / source.footer.rows
        return max(0, memory - _ADDED_MEMORY), max(0, disk - _ADDED_DISK)


def _derived_columns(layout: Layout, group: str) -> list[_Derived]:
    """The group's derived columns that are written, and hold text or lists from its sources."""
    if not layout.derive[group]:
        return []
    from shardmix.columns import sql

    used = {name for text in layout.derive[group].values() for name in sql.columns(text)}
    scope = sql.Scope(pa.schema([field for field in layout.inputs if field.name in used]))
    columns = []
    for name, text in layout.derive[group].items():
        kind = scope.derive(name, text).type
        carried = scope.carried_by(name)
        if carried and name in layout.output.names:
            parts = [
                (ColumnShare([part]), times * _growth(layout.inputs.field(part).type, kind))
                for part, times in carried.items()
            ]
            columns.append(_Derived(parts, joined=not types.is_list(kind)))
    return columns


def _growth(source: pa.DataType, derived: pa.DataType) -> float:
    """How much wider the items of a derived list of numbers are than those that it is made of."""
    before, after = ([kind for _, kind in types.leaves(whole)] for whole in (source, derived))
    if len(before) == len(after) == 1 and types.is_number(before[0]) and types.is_number(after[0]):
        return float(after[0].bit_width / before[0].bit_width)
    return 1


@dataclass(frozen=True)
class RowSizes:
    """The bytes of one row of each span."""

    memory: Floats  # in a decoded shard
    disk: Floats  # in a shard's file
    read: Floats  # of the source columns that are decoded for it
    read_columns: ColumnShare

    @classmethod
    def of(cls, spans: Sequence[Span], layout: Layout) -> "RowSizes":
        kept, read = ColumnShare(layout.output.names), ColumnShare(layout.reads)
        sources = [span.source for span in spans]
        rows = np.array([source.footer.rows for source in sources], float)
        added = np.array([kept.added(source) for source in sources], float)
        memory = np.array([kept.memory(source) for source in sources], float) / rows + added * _ADDED_MEMORY
        disk = np.array([kept.disk(source) for source in sources], float) / rows + added * _ADDED_DISK
        derived = {group: _derived_columns(layout, group) for group in layout.derive}
        for number, source in enumerate(sources):
            for column in derived[source.group]:
                more_memory, more_disk = column.beyond_guess(source)
                memory[number] += more_memory
                disk[number] += more_disk
        return cls(memory, disk, np.array([read.memory(source) for source in sources], float) / rows, read)

    def in_memory(self, pieces: Pieces) -> float:
        return float((lengths(pieces) * self.memory[pieces["span"]]).sum())

    def on_disk(self, pieces: Pieces) -> float:
        return float((lengths(pieces) * self.disk[pieces["span"]]).sum())
