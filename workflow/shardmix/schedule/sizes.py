"""What rows cost, estimated from the footers."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from shardmix.model import Footer, Layout, Source, Span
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
        return len(self._names) - len(self._of(source.footer))

    def chunks(self, source: Source) -> list[int]:
        """Decoded bytes of each chunk."""
        scale = self.memory(source) / max(1, sum(source.footer.chunk_bytes))
        return [round(size * scale) for size in source.footer.chunk_bytes]


class RowSizes:
    """Bytes of one row of each span."""

    def __init__(self, spans: Sequence[Span], layout: Layout) -> None:
        kept, self.reads = ColumnShare(layout.output.names), ColumnShare(layout.reads)
        sizes = [
            (s.footer.rows, kept.memory(s), kept.disk(s), self.reads.memory(s), kept.added(s))
            for s in (span.source for span in spans)
        ]
        rows, memory, stored, read, added = np.array(sizes, float).reshape(-1, 5).T
        self.memory: Floats = memory / rows + added * _ADDED_MEMORY
        self.disk: Floats = stored / rows + added * _ADDED_DISK
        self.read: Floats = read / rows

    def on_disk(self, pieces: Pieces) -> float:
        return float((lengths(pieces) * self.disk[pieces["span"]]).sum())

    def in_memory(self, pieces: Pieces) -> Floats:
        result: Floats = lengths(pieces) * self.memory[pieces["span"]]
        return result
