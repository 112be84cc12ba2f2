"""Finding the files that a glob matches or a folder holds, and saying which of them are data."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from shardmix import formats
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.left_out import Reason
from shardmix.storage import folders, retries
from shardmix.storage.folders import DiskFolders, Entry

Result = TypeVar("Result")

UNKNOWN_FORMAT = Reason("of no known format", "To read them, name them in a group that sets `format`.")
_OTHER_FORMAT = Reason("of another format than the group's", "To read them, name them in another group.")
_DENIED = Reason("that may not be opened", "To read them, get the permission.", "path")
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
    """Whether it is hidden, a checksum, or a marker such as _SUCCESS."""
    is_data = formats.by_extension(name) and not formats.is_json(name)
    return name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and not is_data)


def hidden_partition(path: str) -> Iterator[Candidate]:
    """Name a folder such as `_day=1`, which is passed over like `_temporary` but is likely to hold data."""
    name = os.path.basename(path)
    if name.startswith("_") and "=" in name:
        yield Candidate(path, HIDDEN_PARTITION)


def matched(path: str, rest: str, kind: str | None) -> Candidate:
    """A file that the glob `rest` matches, in a group whose format is `kind`."""
    unasked = kind is None and formats.is_json(path) and "json" not in os.path.basename(rest).lower()
    return Candidate(path, Claim.IF_ALONE if unasked else Claim.MATCHED)


class Walker:
    """Goes through a disk below `prefix`. `kind` is the group's format, which chooses among the files of a folder."""

    def __init__(self, disk: DiskFolders, prefix: str, kind: str | None) -> None:
        self._disk, self._prefix, self._kind = disk, prefix, kind
        self._walked: set[str] = set()
        self._passed: list[Candidate] = []

    def candidates(self, rest: str) -> Iterator[Candidate]:
        named = self._visible(os.path.join(self._prefix, rest), folders.exists)
        for match, is_folder in [(rest, None)] if named else self._matches(rest):
            path = os.path.normpath(os.path.join(self._prefix, match))
            if folders.is_folder(path) if is_folder is None else is_folder:
                yield from self._walk(path)
            else:
                yield Candidate(path, Claim.NAMED) if named else matched(path, rest, self._kind)
        while self._passed:
            yield self._passed.pop()

    def _walk(self, folder: str) -> Iterator[Candidate]:
        if (real := self._disk.resolved(folder)) in self._walked:
            return
        self._walked.add(real)
        for name, entry in self._disk.entries(folder).items():
            path = os.path.join(folder, name)
            if is_clutter(name):
                yield from hidden_partition(path)
            elif entry is Entry.FOLDER:
                yield from self._walk(path)
            else:
                yield Candidate(path, self._claim(path, name, entry))

    def _claim(self, path: str, name: str, entry: Entry) -> Claim | Reason:
        found = formats.by_extension(name)
        # Hive and Trino write Parquet files with no extension.
        if self._kind in (None, "parquet") and "." not in name and entry is Entry.FILE:
            found = "parquet" if self._disk.read(path, 4) == b"PAR1" else None
        if found is None:
            return UNKNOWN_FORMAT
        if self._kind not in (None, found):
            return _OTHER_FORMAT
        return Claim.IF_ALONE if formats.is_json(name) else Claim.MATCHED

    def _matches(self, rest: str) -> list[tuple[str, bool | None]]:
        """Each match, and whether it is a folder, where that is known already."""
        if not wildcards.has_wildcard(rest):
            return []
        asked = rest.startswith("_") or "/_" in rest
        # Brackets are taken as part of the name if any file has them so.
        literal = dict(self._glob("", wildcards.with_plain_brackets(rest).split("/"), asked)) if "[" in rest else {}
        found = literal or dict(self._glob("", rest.split("/"), asked))
        return [(match, found[match]) for match in sorted(found) if match]

    def _glob(
        self, below: str, steps: list[str], asked: bool, is_folder: bool | None = True
    ) -> Iterator[tuple[str, bool | None]]:
        """What Python's recursive `glob` finds, without clutter unless that is `asked` for."""
        if not steps:
            yield below, is_folder
            return
        if is_folder is False:
            return
        step, further = steps[0], steps[1:]
        folder = os.path.join(self._prefix, below) if below else self._prefix
        if not wildcards.has_wildcard(step):
            if (asked or not is_clutter(step)) and self._visible(os.path.join(folder, step), folders.exists):
                yield from self._glob(os.path.join(below, step), further, asked, None)
            return
        if step == wildcards.ANY_DEPTH:
            yield from self._glob(os.path.join(below, ""), further, asked, is_folder)
        entries = self._visible(folder, lambda path: self._disk.entries(os.path.normpath(path))) or {}
        for name in filter(wildcards.name_matcher(step), entries):
            path, inner = os.path.join(below, name), entries[name] is Entry.FOLDER
            if is_clutter(name) and not asked:
                self._passed += hidden_partition(os.path.join(folder, name))
            elif step.startswith(".") or not name.startswith("."):
                yield from self._glob(path, steps if step == wildcards.ANY_DEPTH and inner else further, asked, inner)

    def _visible(self, path: str, look: Callable[[str], Result]) -> Result | None:
        """A glob passes over what it may not open, such as lost+found, and the run names it."""
        try:
            return look(path)
        except retries.AccessError:
            self._passed.append(Candidate(os.path.normpath(path), _DENIED))
            return None
