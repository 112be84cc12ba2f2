"""Piles: files on scratch that hold rows for many shards. Deal jobs write them, and so does a job that spills.

A pile is a sequence of plain Arrow messages, its parts. Each has rows of one band, which is one shard or several
neighbours. A finished pile goes on with a list of each band's parts. It ends with one record for each band, counted
from the end, which says where that list is. So a job reads only the index of its own bands.
"""

import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa
import xxhash

from shardmix.columns import types
from shardmix.formats import HasRoom
from shardmix.memory.handover import Handover
from shardmix.stages.mix.parts import SHARD, SLOT, DamagedPileError, PilePart, RoutedRows
from shardmix.stages.mix.sorting import in_shard_order

_EXTENT = struct.Struct("<QQQ")  # the offset, length and checksum of a part, or of a list of parts


class PileWriter:
    def __init__(self, file: IO[bytes], output: pa.Schema, band_shards: int = 1) -> None:
        """`output` is the shards' schema. The rows come, and are stored, in its form for transit.

        Shard i is in band `i // band_shards`.
        """
        self._file, self._output, self._band_shards = file, output, band_shards
        self._hashed = _HashingFile(file)
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self._hashed, "w"), 1 << 18)
        stored = pa.schema([*types.in_transit(output), *([SHARD] if band_shards > 1 else []), SLOT])
        self._writer = pa.ipc.new_stream(self._sink, stored)
        # The schema is written with the first batch, and must not become a part of any band's.
        self._writer.write_batch(pa.RecordBatch.from_pylist([], stored))
        self._sink.flush()
        self._lists: dict[int, bytearray] = defaultdict(bytearray)

    @classmethod
    def unnamed(cls, scratch: Path, output: pa.Schema, band_shards: int = 1) -> "PileWriter":
        """A pile for this job alone. Its space comes back when its last part is used, or when the job dies."""
        scratch.mkdir(parents=True, exist_ok=True)
        return cls(tempfile.TemporaryFile(dir=scratch), output, band_shards)

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, routed: Handover[RoutedRows], has_room: HasRoom) -> list[tuple[int, PilePart]]:
        """Write the rows, sorted by shard. Gives the parts that they became, each with its band."""
        written = []
        for table, routes in in_shard_order(routed, self._output, has_room):
            if self._band_shards > 1:
                table = table.append_column(SHARD, pa.array(routes.shards, SHARD.type))
            batch = table.append_column(SLOT, pa.array(routes.slots, SLOT.type)).combine_chunks().to_batches()[0]
            written += [(band, self._write_part(batch[own])) for band, own in routes.slices(self._band_shards).items()]
        self._file.flush()
        for band, part in written:
            self._lists[band] += _EXTENT.pack(part.offset, part.length, part.checksum)
        return written

    def _write_part(self, batch: pa.RecordBatch) -> PilePart:
        offset = self.size
        self._hashed.checksum.reset()
        self._writer.write_batch(batch)
        self._sink.flush()
        return PilePart(self._file, offset, self.size - offset, self._hashed.checksum.intdigest())

    def finish(self, bands: int) -> None:
        """End the file with the index of the first `bands` bands. A pile that only its writer reads needs none."""
        records = []
        for band in range(bands):
            parts = bytes(self._lists.get(band, b""))
            records.append(_EXTENT.pack(self.size, len(parts), xxhash.xxh3_64_intdigest(parts, seed=band)))
            self._sink.write(parts)
        self._sink.write(b"".join(reversed(records)))
        self._sink.flush()


class _HashingFile:
    """A file that hashes what is written to it, and that outlives its writer."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.flush = file, file.flush
        self.checksum = xxhash.xxh3_64()

    def write(self, data: bytes) -> int:
        self.checksum.update(data)
        return self._file.write(data)

    def close(self) -> None:
        """Leave the file open."""


def parts_for(piles: Sequence[Path], band: int) -> list[PilePart]:
    """The parts of a band in finished piles."""
    return [PilePart(pile, *extent) for pile in piles for extent in _EXTENT.iter_unpack(_list_of_parts(pile, band))]


def is_sound(pile: Path, bands: Iterable[int]) -> bool:
    """Whether the pile's index and its parts for these bands match their checksums."""
    try:
        parts = [part for band in bands for part in parts_for([pile], band)]
        for part in sorted(parts, key=lambda each: each.offset):
            part.read()
    except DamagedPileError:
        return False
    return True


def _list_of_parts(pile: Path, band: int) -> bytes:
    if not pile.exists():
        raise DamagedPileError(pile)
    with pile.open("rb", buffering=0) as file:
        record = file.seek(max(0, pile.stat().st_size - (band + 1) * _EXTENT.size))
        offset, length, checksum = _EXTENT.unpack(file.read(_EXTENT.size).ljust(_EXTENT.size))
    if offset + length > record:
        raise DamagedPileError(pile)
    return bytes(PilePart(pile, offset, length, checksum).read(seed=band))
