"""A file that a pattern has come across, and the rules by which its name says whether it is data.

The searches of a disk and of a server both yield candidates. `Pattern.files` then takes each one or leaves it out.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from shardmix import formats
from shardmix.stages.catalog.discovery.left_out import Reason

UNKNOWN_FORMAT = Reason("of no known format", "To read them, name them in a group that sets `format`.")
HIDDEN_PARTITION = Reason("whose name starts with _", "To read them, use a pattern such as _name=*.", "folder")


class Claim(Enum):
    """How plainly a pattern asks for a file."""

    NAMED = auto()  # it is spelled out, so it is read whatever an index says
    MATCHED = auto()
    IF_ALONE = auto()  # a .json file, which beside other data is more often a note about it


@dataclass(frozen=True)
class Candidate:
    path: str
    claim: Claim | Reason  # a reason says why it is left out


def is_clutter(name: str) -> bool:
    """Whether a name is that of a hidden file, a checksum, or a marker such as _SUCCESS."""
    if name.startswith(".") or name.endswith(".crc"):
        return True
    return name.startswith("_") and (not formats.by_extension(name) or formats.is_json(name))


def hidden_partition(path: str) -> Iterator[Candidate]:
    """Yield a left-out candidate if `path` is a folder such as `_day=1`, and else nothing.

    Such a folder is passed over like `_temporary`, but is likely to hold data, so the run names it.
    """
    name = os.path.basename(path)
    if name.startswith("_") and "=" in name:
        yield Candidate(path, HIDDEN_PARTITION)


def matched(path: str, rest: str, group_format: str | None) -> Candidate:
    """Return the candidate for a file that the glob `rest` matches. JSON is in doubt unless it was asked for."""
    unasked = group_format is None and formats.is_json(path) and "json" not in os.path.basename(rest).lower()
    return Candidate(path, Claim.IF_ALONE if unasked else Claim.MATCHED)
