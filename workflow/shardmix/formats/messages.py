"""Words that several readers use in their errors and warnings.

The reason of a BadFileError follows the file's path in a message, so it starts with a verb.
"""

from collections.abc import Sequence

from shardmix.errors import first_few
from shardmix.model.sources import Source

JOINED = "is several files joined end to end, as by `cat`, and only one of them can be read: keep them apart"


def why_no_data(start: bytes) -> str | None:
    """Why a file with these first 64 bytes holds no data of any format, or None if it may hold some."""
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer: fetch the data with `git lfs pull`"
    return None if start else "is empty"


def quoted(names: Sequence[str], most: int = 50) -> str:
    """The first `most` names in quotes, and the number of the others."""
    return first_few([f"'{name}'" for name in names], most)


def left_out(source: Source, what: str, names: Sequence[str]) -> list[str]:
    """A list with the warning that these parts of a file are not read, or an empty one if there are no `names`."""
    return [f"{source.path} has {what}, which are left out: {quoted(names)}."] if names else []
