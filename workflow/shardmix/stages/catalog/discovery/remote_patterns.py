"""Finding the objects that a remote pattern names.

All keys below the fixed prefix are listed at once and then matched, where a disk is gone through folder by folder.
"""

import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import compress

from shardmix import formats
from shardmix.errors import InputError
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.braces import alternatives
from shardmix.stages.catalog.discovery.candidates import (
    UNKNOWN_FORMAT,
    Candidate,
    Claim,
    hidden_partition,
    is_clutter,
    matched,
)
from shardmix.stages.catalog.discovery.left_out import LeftOut, Reason
from shardmix.stages.catalog.discovery.patterns import Pattern
from shardmix.storage import access, files
from shardmix.storage.folders import Folders, RemoteFolders

_OTHER_FORMAT = Reason("of another format than the rest", "To read them, add a pattern with their extension.")


def _up_to_clutter(key: str) -> str | None:
    """Return a key as far as its first name that is clutter, or None if it has no such name."""
    names = key.split("/")
    return next(("/".join(names[:depth]) for depth, name in enumerate(names, 1) if is_clutter(name)), None)


def _formats_of_folder(keys: list[str], group_format: str | None) -> set[str] | None:
    """Return the formats whose extensions a bare folder takes, or None if it takes every file.

    Outputs have been published from buckets of which only Parquet was read, so other files must not join those.
    """
    present = {kind for key in keys if not _up_to_clutter(key) and (kind := formats.by_extension(key))}
    if group_format:
        return {group_format} if group_format in present and group_format != "parquet" else None
    return {"parquet"} if "parquet" in present else present


@dataclass(frozen=True)
class RemotePattern(Pattern):
    @classmethod
    def parse(cls, text: str) -> "RemotePattern":
        """Split an address into its fixed prefix and the rest. A prefix alone stands for all objects below it."""
        url, system = text.rstrip("/"), files.remote(text)
        path_start = len(access.origin(url))
        if not system.can_list and (url != text or not url[path_start:] or wildcards.has_wildcard(url[path_start:])):
            raise InputError(
                f"'{text}' needs a listing, which a web server does not give. Name each file, in a list or with "
                "braces, as in part-{000..199}.parquet."
            )
        if re.search(r"[*?{]", url[:path_start]):
            raise InputError(f"'{text}' has a pattern in the name of its bucket or server. Name that in full.")
        if magic := re.search(r"[*?\[{]", url[path_start:]):
            prefix = url[: path_start + magic.start()].rpartition("/")[0]
        else:
            prefix = url.rpartition("/")[0] if not system.can_list or system.is_object(url) else url
        return cls(text, prefix, alternatives(url[len(prefix) + 1 :] or "**"))

    def files(self, group_format: str | None = None, left_out: LeftOut | None = None) -> Iterator[str]:
        """Yield the paths of the objects. A single named one is not listed, since listing may be forbidden."""
        system = files.remote(self.prefix)
        if system.can_list and (len(self.rests) > 1 or wildcards.has_wildcard(self.rests[0])):
            return super().files(group_format, left_out)
        paths = [f"{self.prefix}/{rest}" for rest in self.rests]
        with ThreadPoolExecutor(16) as pool:
            return compress(paths, list(pool.map(system.is_object, paths)))

    def _search(self, group_format: str | None) -> tuple[Folders, list[Candidate]]:
        keys = files.remote(self.prefix).below(self.prefix)
        return RemoteFolders(self.prefix, keys), list(self._candidates(keys, group_format))

    def _candidates(self, keys: list[str], group_format: str | None) -> Iterator[Candidate]:
        """Yield a candidate for each of the `keys`, which are relative to the prefix, that the pattern names."""
        if self.rests == ["**"]:
            yield from self._in_folders(keys, group_format)
            return
        exact = set(self.rests)
        globs = {rest: wildcards.path_matcher(rest) for rest in self.rests if wildcards.has_wildcard(rest)}

        @cache
        def is_taken(folder: str) -> bool:
            """Whether the pattern names this folder, or one above it."""
            is_named = folder in exact or any(matches(folder) for matches in globs.values())
            return bool(folder) and (is_named or is_taken(posixpath.dirname(folder).rstrip("/")))

        in_folders = []
        for key in keys:
            path = f"{self.prefix}/{key}"
            rest = next((rest for rest, matches in globs.items() if matches(key)), None)
            if key in exact:
                yield Candidate(path, Claim.NAMED)
            elif rest is None:
                in_folders += [key] if is_taken(posixpath.dirname(key)) else []
            elif clutter := _up_to_clutter(key):
                yield from hidden_partition(f"{self.prefix}/{clutter}")
            else:
                yield matched(path, rest, group_format)
        yield from self._in_folders(in_folders, group_format)

    def _in_folders(self, keys: list[str], group_format: str | None) -> Iterator[Candidate]:
        """Yield the candidates for `keys` that lie in folders which the pattern names."""
        taken = _formats_of_folder(keys, group_format)
        for key in keys:
            path = f"{self.prefix}/{key}"
            if clutter := _up_to_clutter(key):
                yield from hidden_partition(f"{self.prefix}/{clutter}")
            elif taken is None or formats.by_extension(key) in taken:
                yield matched(path, "**", group_format)
            else:
                yield Candidate(path, _OTHER_FORMAT if formats.by_extension(key) else UNKNOWN_FORMAT)

    def missing(self, found: list[str]) -> list[str]:
        spelled = {f"{self.prefix}/{rest}" for rest in self.rests if not wildcards.has_wildcard(rest)}
        folders = {path[:index] for path in found for index, letter in enumerate(path) if letter == "/"}
        return sorted(spelled.difference(found, folders))

    def would_take(self, paths: list[str]) -> bool:
        """Whether the pattern would match any of these objects, if they existed."""
        keys = [path.removeprefix(f"{self.prefix}/") for path in paths if path.startswith(f"{self.prefix}/")]
        return any(isinstance(each.claim, Claim) for each in self._candidates(keys, None))

    def reaches(self, folder: str) -> bool:
        """The output lies on a disk, so a remote pattern never matches it."""
        return False
