"""What every kind of indexed folder provides."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from shardmix.storage.folders import Folders


class UnreadableError(Exception):
    """No choice of whole files gives the folder's rows. The message is a clause, as in "it has delete files"."""


@dataclass(frozen=True)
class Index:
    live: frozenset[str]  # paths below the root
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kind:
    name: str
    is_at: Callable[[Folders, str], bool]
    read: Callable[[Folders, str, str], Index]  # takes the root, and the fixed prefix of the pattern that reached it
    export: str  # how to turn it into plain Parquet; {root} stands for its folder
    format: str = "parquet"  # of the files that it governs
    has_subfolders: bool = True
    index_files: re.Pattern[str] = re.compile("")  # its own files, where they are not hidden anyway

    @property
    def with_article(self) -> str:
        return f"{'an' if self.name[0] in 'AEIOU' else 'a'} {self.name}"


def path_below(location: str, path: str) -> str:
    """The part of a data file's address that lies below the table's. The two may be spelled with other schemes."""
    start, plain = (re.sub(r"^\w+:/*|^/", "", each) for each in (location.rstrip("/") + "/", path))
    if not plain.startswith(start):
        raise UnreadableError(f"it has data outside its folder, such as {path}")
    return plain.removeprefix(start)
