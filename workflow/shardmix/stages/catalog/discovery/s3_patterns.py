"""From a pattern at `s3://` to the objects that it names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardmix import formats
from shardmix.errors import InputError
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.braces import alternatives
from shardmix.stages.catalog.discovery.left_out import Reason
from shardmix.stages.catalog.discovery.patterns import Pattern
from shardmix.stages.catalog.discovery.walking import (
    UNKNOWN_FORMAT,
    Candidate,
    Claim,
    hidden_partition,
    is_clutter,
    matched,
)
from shardmix.storage import s3
from shardmix.storage.folders import Folders, S3Folders

_NOT_PARQUET = Reason("of formats that are not read from S3", "To read them, copy them to a disk.")


@dataclass(frozen=True)
class S3Pattern(Pattern):
    @classmethod
    def parse(cls, text: str) -> "S3Pattern":
        url = text.rstrip("/")
        if magic := re.search(r"[*?\[{]", url):
            prefix = url[: magic.start()].rpartition("/")[0]
            if len(prefix) <= len(s3.SCHEME):
                raise InputError(f"'{text}' has a pattern in the name of its bucket. Name the bucket in full.")
        else:
            prefix = url.rpartition("/")[0] if s3.is_object(url) else url
        return cls(text, prefix, alternatives(url[len(prefix) + 1 :] or "**"))

    def _search(self, kind: str | None) -> tuple[Folders, list[Candidate]]:
        folders = S3Folders(self.prefix)
        return folders, list(self._candidates(folders.keys, kind))

    def _candidates(self, keys: list[str], kind: str | None) -> Iterator[Candidate]:
        exact = set(self.rests)
        globs = {rest: wildcards.path_matcher(rest) for rest in self.rests if wildcards.has_wildcard(rest)}
        for key in keys:
            path, parts = f"{self.prefix}/{key}", key.split("/")
            rest = next((rest for rest, matches in globs.items() if matches(key)), None)
            clutter = [depth for depth, part in enumerate(parts, 1) if is_clutter(part)]
            if key in exact:
                yield Candidate(path, Claim.NAMED)
            elif rest is None:
                continue
            elif clutter:
                yield from hidden_partition("/".join([self.prefix, *parts[: clutter[0]]]))
            elif kind or self.rests != ["**"] or formats.by_extension(key) == "parquet":
                yield matched(path, rest, kind)
            else:
                yield Candidate(path, _NOT_PARQUET if formats.by_extension(key) else UNKNOWN_FORMAT)

    def missing(self, found: list[str]) -> list[str]:
        spelled = {f"{self.prefix}/{rest}" for rest in self.rests if not wildcards.has_wildcard(rest)}
        return sorted(spelled - set(found))

    def reaches(self, folder: str) -> bool:
        return False
