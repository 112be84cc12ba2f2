"""Keeping the files of an upload from being taken for sources. They hold all splits of several versions."""

import re

from shardmix.errors import InputError
from shardmix.model import upload_layout as layout
from shardmix.stages.catalog.discovery.patterns import Pattern
from shardmix.stages.catalog.discovery.remote_patterns import RemotePattern
from shardmix.storage import files, folders

_IN_UPLOAD = re.compile(rf"(?P<root>.*)/(?:{layout.KEY.pattern})", re.DOTALL)
_EXAMPLES = [
    *(f"{layout.OBJECTS}{'0' * 64}{suffix}" for suffix in (".parquet", ".h5")),
    layout.version_key("0" * 12, "manifest.json"),
    layout.POINTER,
]


def refuse_own(group: str, pattern: Pattern, url: str | None) -> None:
    """Refuse a pattern that would match what this config is going to upload."""
    if url and isinstance(pattern, RemotePattern) and pattern.would_take([f"{url}/{key}" for key in _EXAMPLES]):
        raise InputError(
            f"shardmix uploads to {url}, which overlaps '{pattern.text}', the input of group '{group}'. "
            "Its own files would be taken for sources, so choose a prefix outside the input."
        )


def refuse_any(pattern: Pattern, paths: list[str]) -> None:
    """Refuse the `paths` that a wildcard or a folder has found in an upload, or in a downloaded copy of one."""
    named = {f"{pattern.prefix}/{rest}" for rest in pattern.rests}
    for root in {found["root"] for path in paths if path not in named and (found := _IN_UPLOAD.fullmatch(path))}:
        exists = files.remote(root).is_object if files.is_remote(root) else folders.exists
        if exists(f"{root}/{layout.OWNER}"):
            raise InputError(
                f"'{pattern.text}' matches files of {root}, which is an upload of shardmix and holds all splits of "
                "several versions. Narrow the pattern, or list the shards that shardmix.open(…).files(SPLIT) gives."
            )
