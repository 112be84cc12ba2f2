"""Finding the objects that a pattern at `s3://` names.

All keys below the fixed prefix are listed at once and then matched, where a disk is gone through folder by folder.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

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
from shardmix.stages.catalog.discovery.left_out import Reason
from shardmix.stages.catalog.discovery.patterns import Pattern
from shardmix.storage import s3
from shardmix.storage.folders import Folders, S3Folders

_NOT_PARQUET = Reason("of formats that are not read from S3", "To read them, copy them to a disk.")


def _up_to_clutter(key: str) -> str | None:
    """Return a key as far as its first name that is clutter, or None if it has no such name."""
    names = key.split("/")
    return next(("/".join(names[:depth]) for depth, name in enumerate(names, 1) if is_clutter(name)), None)


@dataclass(frozen=True)
class S3Pattern(Pattern):
    @classmethod
    def parse(cls, text: str) -> "S3Pattern":
        """Split an address into its fixed prefix and the rest. A prefix alone stands for all objects below it."""
        url = text.rstrip("/")
        if magic := re.search(r"[*?\[{]", url):
            prefix = url[: magic.start()].rpartition("/")[0]
            if len(prefix) <= len(s3.SCHEME):
                raise InputError(f"'{text}' has a pattern in the name of its bucket. Name the bucket in full.")
        else:
            prefix = url.rpartition("/")[0] if s3.is_object(url) else url
        return cls(text, prefix, alternatives(url[len(prefix) + 1 :] or "**"))

    def _search(self, group_format: str | None) -> tuple[Folders, list[Candidate]]:
        folders = S3Folders(self.prefix)
        return folders, list(self._candidates(folders.keys, group_format))

    def _candidates(self, keys: list[str], group_format: str | None) -> Iterator[Candidate]:
        """Yield a candidate for each of the `keys`, which are relative to the prefix, that the pattern names."""
        exact = set(self.rests)
        globs = {rest: wildcards.path_matcher(rest) for rest in self.rests if wildcards.has_wildcard(rest)}
        for key in keys:
            path = f"{self.prefix}/{key}"
            rest = next((rest for rest, matches in globs.items() if matches(key)), None)
            if key in exact:
                yield Candidate(path, Claim.NAMED)
            elif rest is None:
                continue
            elif clutter := _up_to_clutter(key):
                yield from hidden_partition(f"{self.prefix}/{clutter}")
            elif group_format or self.rests != ["**"] or formats.by_extension(key) == "parquet":
                yield matched(path, rest, group_format)
            else:
                yield Candidate(path, _NOT_PARQUET if formats.by_extension(key) else UNKNOWN_FORMAT)

    def missing(self, found: list[str]) -> list[str]:
        spelled = {f"{self.prefix}/{rest}" for rest in self.rests if not wildcards.has_wildcard(rest)}
        return sorted(spelled - set(found))

    def reaches(self, folder: str) -> bool:
        """shardmix writes only to disks, so a pattern at S3 never matches its output."""
        return False
