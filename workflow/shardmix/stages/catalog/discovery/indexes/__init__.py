"""Tables and other folders whose own index says which files are live, such as those of Delta and Iceberg.

Their other files hold deleted, replaced or cached rows. `Pattern.files` passes all that it finds through `Indexes`. A
new kind of index is one module of this package and one entry in `_KINDS`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmix import formats
from shardmix.errors import InputError, first_line
from shardmix.stages.catalog.discovery.candidates import Candidate, Claim
from shardmix.stages.catalog.discovery.indexes import delta, exported, hudi, hugging_face, iceberg, spark_stream
from shardmix.stages.catalog.discovery.indexes.base import Index, Kind, UnreadableError
from shardmix.stages.catalog.discovery.left_out import Reason
from shardmix.storage import files
from shardmix.storage.folders import Folders

_KINDS = [
    delta.KIND,
    iceberg.KIND,
    hudi.KIND,
    spark_stream.KIND,
    hugging_face.DATASET,
    hugging_face.CACHE,
    exported.KIND,
]


@dataclass(frozen=True)
class _Place:
    """Where a folder lies within an indexed one."""

    kind: Kind
    root: str
    below: str = ""  # the folder's path below `root`

    def of(self, name: str) -> str:
        """Return the path below the root of a file in this folder."""
        return os.path.join(self.below, name)


class Indexes:
    """Checks the files that one pattern found against the indexes that govern them.

    `prefix` is the pattern's fixed folder, and `warn` receives each warning.
    """

    def __init__(self, folders: Folders, prefix: str, warn: Callable[[str], None]) -> None:
        self._folders, self._prefix, self._warn = folders, prefix, warn
        self._places: dict[str, _Place | None] = {}
        self._indexes: dict[str, Index] = {}
        self._with_dead_files: dict[str, Kind] = {}

    def sift(self, candidates: Sequence[Candidate]) -> Iterator[Candidate]:
        """Yield the candidates, apart from the files of an index itself. One that is not live is marked as left out."""
        for candidate in candidates:
            if candidate.claim is Claim.NAMED:
                yield candidate
                continue
            folder, name = os.path.split(candidate.path)
            if name == hugging_face.SPLITS:
                continue
            if (place := self._place(folder)) is None:
                yield candidate
            elif not place.kind.index_files.fullmatch(place.of(name)):
                yield self._judged(candidate, place, name)
        for root, index in self._indexes.items():
            self._check_whole(root, index)
        used = [root for root, index in self._indexes.items() if index.live]
        for warning in hugging_face.joined_splits(self._folders, used):
            self._warn(warning)

    def _judged(self, candidate: Candidate, place: _Place, name: str) -> Candidate:
        """Return the candidate as it is if its index lists it or does not govern it, and else as left out."""
        kind = place.kind
        governed = candidate.claim is Claim.MATCHED and formats.by_extension(name) in (kind.format, None)
        if not governed or place.of(name) in self._index(place).live:
            return candidate
        self._with_dead_files[place.root] = kind
        what = f"that their {kind.name} does not list as live"
        return Candidate(candidate.path, Reason(what, "To read one all the same, name it without a wildcard."))

    def _place(self, folder: str) -> _Place | None:
        if folder not in self._places:
            self._places[folder] = self._search(folder)
        return self._places[folder]

    def _search(self, folder: str) -> _Place | None:
        """Find the nearest index at or above a folder, if there is one.

        Above the pattern's prefix, the search goes on only from folders that are named like the parts of a table.
        """
        for kind in _KINDS:
            if kind.is_at(self._folders, folder):
                return _Place(kind, folder)
        parent, name = os.path.split(folder)
        within_pattern = folder.startswith(os.path.join(self._prefix, "")) and folder != self._prefix
        if not files.is_top(folder) and (within_pattern or _is_table_part(folder)):
            above = self._place(parent)
            if above and above.kind.has_subfolders:
                return _Place(above.kind, above.root, above.of(name))
        real = self._folders.resolved(folder)  # a link may lead into the middle of a table
        return self._place(real) if real != folder and _is_table_part(real) else None

    def _index(self, place: _Place) -> Index:
        """Read the index of a place, once. One that cannot be followed raises an `InputError`."""
        if place.root not in self._indexes:
            try:
                index = place.kind.read(self._folders, place.root, self._prefix)
            except UnreadableError as error:
                raise _refusal(place.kind, place.root, str(error)) from None
            except (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
                raise _refusal(place.kind, place.root, f"its index cannot be read ({first_line(error)})") from None
            self._indexes[place.root] = index
            for warning in index.warnings:
                self._warn(warning)
        return self._indexes[place.root]

    def _check_whole(self, root: str, index: Index) -> None:
        """Warn of live files that were not found, or refuse the table if rows could be lost.

        They may be missing from a partial copy, or have been written after the folder was listed.
        """
        paths = (os.path.join(root, name) for name in sorted(index.live))
        below = os.path.join(self._prefix, "")
        missing = [path for path in paths if path.startswith(below) and not self._folders.has(path)]
        if not missing:
            return
        problem = f"its index lists {len(missing):,} file(s) that were not found, such as {missing[0]}"
        if kind := self._with_dead_files.get(root):
            # The missing files may have replaced those that are left out, so that their rows would be lost.
            raise InputError(
                f"{root} is {kind.with_article}, and {problem}. Restore them, or run again if it was being written."
            )
        self._warn(f"{root} is incomplete: {problem}.")


def _is_table_part(folder: str) -> bool:
    """Whether tables give their folders such names: a partition, or Iceberg's `data`."""
    name = os.path.basename(folder)
    return "=" in name or name == "data"


def _refusal(kind: Kind, root: str, problem: str) -> InputError:
    return InputError(
        f"{root} is {kind.with_article}, and {problem}, so its files alone may not give its rows. "
        f"Export it to plain Parquet and use that: {kind.export.format(root=root)}."
    )
