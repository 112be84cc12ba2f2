"""What every kind of indexed folder provides. Each other module of this package defines a `Kind`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from shardmix.storage.folders import Folders


class UnreadableError(Exception):
    """No choice of whole files gives the folder's rows. The message is a clause, as in "it has delete files"."""


@dataclass(frozen=True)
class Index:
    """What a folder's index says: which of its files hold its rows today."""

    live: frozenset[str]  # paths below the root
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kind:
    """One kind of indexed folder: how to recognise it, and how to read its index."""

    name: str
    is_at: Callable[[Folders, str], bool]  # whether a folder is the root of one
    read: Callable[[Folders, str, str], Index]  # takes the root, and the fixed prefix of the pattern that reached it
    export: str  # how to turn it into plain Parquet; {root} stands for its folder
    format: str = "parquet"  # of the files that it governs
    has_subfolders: bool = True
    index_files: re.Pattern[str] = re.compile("")  # its own files, where they are not hidden anyway

    @property
    def with_article(self) -> str:
        return f"{'an' if self.name[0] in 'AEIOU' else 'a'} {self.name}"


def path_below(location: str, path: str) -> str:
    """Return the part of a data file's `path` below the table's `location`. Their schemes may differ."""
    start, plain = (re.sub(r"^\w+:/*|^/", "", each) for each in (location.rstrip("/") + "/", path))
    if not plain.startswith(start):
        raise UnreadableError(f"it has data outside its folder, such as {path}")
    return plain.removeprefix(start)
