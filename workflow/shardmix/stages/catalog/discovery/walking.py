"""Going through the folders of a disk to find what a pattern names. `patterns` uses it for local paths.

Every listing goes through `storage.folders`, so that a passing fault never hides a file.
"""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardmix import formats
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.candidates import (
    UNKNOWN_FORMAT,
    Candidate,
    Claim,
    hidden_partition,
    is_clutter,
    matched,
)
from shardmix.stages.catalog.discovery.left_out import Reason
from shardmix.storage import folders, retries
from shardmix.storage.folders import DiskFolders, Entry

Result = TypeVar("Result")
# Paths below the prefix, each with whether it is a folder. That is None where no listing has told yet.
_Matches = dict[str, bool | None]

_OTHER_FORMAT = Reason("of another format than the group's", "To read them, name them in another group.")
_DENIED = Reason("that may not be opened", "To read them, get the permission.", "path")


class Walker:
    """Finds the candidates of one pattern on a disk.

    `prefix` is the pattern's fixed folder. `group_format` is the group's `format`, which chooses among the files of a
    folder, or None if it has none.
    """

    def __init__(self, disk: DiskFolders, prefix: str, group_format: str | None) -> None:
        self._disk = disk
        self._prefix = prefix
        self._format = group_format
        self._walked: set[str] = set()  # real paths, so that links give no folder twice
        self._passed_over: list[Candidate] = []  # what a glob has left out, and the run has yet to name

    def candidates(self, rest: str) -> Iterator[Candidate]:
        """Yield the files that `rest`, a path or a glob below the prefix, names. A folder stands for all its files."""
        named = self._visible(os.path.join(self._prefix, rest), folders.exists)
        matches: _Matches = {rest: None} if named else self._matches(rest)
        for match, is_folder in matches.items():
            path = os.path.normpath(os.path.join(self._prefix, match))
            if folders.is_folder(path) if is_folder is None else is_folder:
                yield from self._walk(path)
            else:
                yield Candidate(path, Claim.NAMED) if named else matched(path, rest, self._format)
        while self._passed_over:
            yield self._passed_over.pop()

    def _walk(self, folder: str) -> Iterator[Candidate]:
        """Yield the files at any depth below a folder, unless it has been walked already."""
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
        """Decide whether a file that was found in a folder is data of the group's format."""
        found = formats.by_extension(name)
        # Hive and Trino write Parquet files with no extension.
        if self._format in (None, "parquet") and "." not in name and entry is Entry.FILE:
            found = "parquet" if self._disk.read(path, 4) == b"PAR1" else None
        if found is None:
            return UNKNOWN_FORMAT
        if self._format not in (None, found):
            return _OTHER_FORMAT
        return Claim.IF_ALONE if formats.is_json(name) else Claim.MATCHED

    def _matches(self, rest: str) -> _Matches:
        """Return what the glob `rest` matches, in sorted order."""
        if not wildcards.has_wildcard(rest):
            return {}
        with_clutter = rest.startswith("_") or "/_" in rest
        found: _Matches = {}
        if "[" in rest:  # brackets are taken as part of the name if any file has them so
            found = dict(self._glob("", wildcards.with_plain_brackets(rest).split("/"), with_clutter))
        if not found:
            found = dict(self._glob("", rest.split("/"), with_clutter))
        return {match: found[match] for match in sorted(found) if match}

    def _glob(
        self, below: str, steps: list[str], with_clutter: bool, is_folder: bool | None = True
    ) -> Iterator[tuple[str, bool | None]]:
        """Follow the remaining `steps` of a glob from the path `below`, and yield the items of `_Matches`.

        `is_folder` is what is known of `below`. Only the folders that the steps lead into are listed. As in a shell, a
        hidden name is matched only by a step that starts with a dot.
        """
        if not steps:
            yield below, is_folder
            return
        if is_folder is False:
            return
        step, further = steps[0], steps[1:]
        folder = os.path.join(self._prefix, below) if below else self._prefix
        if not wildcards.has_wildcard(step):
            if (with_clutter or not is_clutter(step)) and self._visible(os.path.join(folder, step), folders.exists):
                yield from self._glob(os.path.join(below, step), further, with_clutter, None)
            return
        any_depth = step == wildcards.ANY_DEPTH
        if any_depth:  # it may stand for no folder at all
            yield from self._glob(os.path.join(below, ""), further, with_clutter, is_folder)
        entries = self._visible(folder, lambda path: self._disk.entries(os.path.normpath(path))) or {}
        for name in filter(wildcards.name_matcher(step), entries):
            if is_clutter(name) and not with_clutter:
                self._passed_over += hidden_partition(os.path.join(folder, name))
            elif step.startswith(".") or not name.startswith("."):
                is_subfolder = entries[name] is Entry.FOLDER
                remaining = steps if any_depth and is_subfolder else further
                yield from self._glob(os.path.join(below, name), remaining, with_clutter, is_subfolder)

    def _visible(self, path: str, look: Callable[[str], Result]) -> Result | None:
        """Return `look(path)`, or None where access is denied, as to lost+found. The run then names the path."""
        try:
            return look(path)
        except retries.AccessError:
            self._passed_over.append(Candidate(os.path.normpath(path), _DENIED))
            return None
