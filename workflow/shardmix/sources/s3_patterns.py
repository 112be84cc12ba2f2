"""From a pattern at `s3://` to the objects that it names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shardmix import formats, s3
from shardmix.errors import InputError
from shardmix.sources.patterns import Pattern, alternatives, is_clutter


def _matches(parts: list[str], steps: list[str]) -> bool:
    if not steps or not parts:
        return not steps and not parts
    if steps[0] == "**":
        return _matches(parts, steps[1:]) or _matches(parts[1:], steps) or len(steps) == 1
    return (parts[0] == steps[0] or fnmatchcase(parts[0], steps[0])) and _matches(parts[1:], steps[1:])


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

    def files(self, kind: str | None = None) -> Iterator[str]:
        exact = set(self.rests)
        globs = [rest.split("/") for rest in self.rests if re.search(r"[*?\[]", rest)]
        for key in s3.below(self.prefix):
            parts = key.split("/")
            wanted = kind or formats.by_extension(key) == "parquet" or self.rests != ["**"]
            if key in exact or (wanted and not any(map(is_clutter, parts)) and any(_matches(parts, g) for g in globs)):
                yield f"{self.prefix}/{key}"

    def missing(self, found: list[str]) -> list[str]:
        spelled = {f"{self.prefix}/{rest}" for rest in self.rests if not re.search(r"[*?\[]", rest)}
        return sorted(spelled - set(found))

    def reaches(self, folder: str) -> bool:
        return False
