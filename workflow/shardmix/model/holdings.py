"""`holdings.json`: which rows the shards of each generation hold. It is private, and part of the stored format.

`update: incremental` needs it to keep a generation whose neighbours have lost their sources, since rows that waited
may lie in the shards of a later generation. Without it, a run may write shards again, but gives no wrong row.
"""

import base64
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardmix.plan import streams
from shardmix.plan.streams import Pieces
from shardmix.storage import disk, records

HOLDINGS = "holdings.json"
# Each of these is stored as a column of little-endian integers of 64 bits.
_FIELDS = ["span", "label", "label_rows", "subset_start", "subset_stop", "start", "stop", "entity"]


@dataclass(frozen=True)
class HeldStream:
    group: str
    stratum: str
    pieces: int  # how many of the section's pieces belong to this stream


@dataclass(frozen=True)
class HeldSection:
    split: str
    generation: int
    keys: list[str]  # The keys of its shards tell whether the record belongs to a manifest.
    row_keys: list[str]  # the same without the categories and the plain metadata that other files add to a shard
    streams: list[HeldStream]
    pieces: str  # those of all streams, as `packed` gives them


@dataclass(frozen=True)
class Holdings:
    spans: list[str]  # the key of each span, by the number that the pieces have for it
    sections: list[HeldSection]

    @classmethod
    def in_folder(cls, folder: Path) -> "Holdings":
        """Read the holdings in a folder. They are empty if the file is missing or damaged."""
        return records.parsed(cls, disk.read_json(folder / HOLDINGS)) or cls([], [])

    def text(self) -> str:
        return json.dumps(self, default=records.members) + "\n"


def packed(pieces: Pieces) -> str:
    columns = np.array([pieces[name].astype("<i8") for name in _FIELDS])
    return base64.b64encode(zlib.compress(columns.tobytes(), 1)).decode()


def unpacked(text: str) -> Pieces | None:
    """Decode what `packed` gave, or return None if the text is damaged."""
    try:
        columns = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").reshape(len(_FIELDS), -1)
    except (ValueError, zlib.error):
        return None
    pieces = streams.whole_pieces(0, 0, columns[0])
    for name, column in zip(_FIELDS, columns, strict=True):
        pieces[name] = column
    return pieces
