"""Warning where published rows may have changed their splits, because their file has another name or place."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardmix.config.loading import validate
from shardmix.config.model import Config
from shardmix.model.manifest import Manifest
from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.file_rule import FileRule
from shardmix.storage import fingerprints


class _Move(NamedTuple):
    old_path: str
    new_path: str


def warnings(config: Config, sources: Sequence[Source], manifest: Manifest) -> Iterator[str]:
    if config.splits_by_row_number and (move := _taken_for_new(sources, manifest)):
        yield (
            f"{move.old_path} has left, and {move.new_path} counts as a new file. If it has the same rows, "
            "they are split afresh, so that rows have moved between splits. With split_key, rows keep their split in "
            "any file, and with storage.checksum a remote file is known wherever it moves."
        )
    if any(split.files for split in config.all_splits.values()):
        yield from _in_other_splits(config, sources, manifest)


def _taken_for_new(sources: Sequence[Source], manifest: Manifest) -> _Move | None:
    """Find a published file that counts as new because it was renamed, or seems to be both moved and changed."""
    present = {source.identity: fingerprints.without_ctime(source.fingerprint) for source in sources}
    renamed, moved = {}, {}
    for entry in manifest.sources:
        if (mark := fingerprints.without_ctime(entry.fingerprint)) != present.get(entry.identity):
            renamed[entry.group, mark] = entry.path
        if entry.identity not in present:
            moved[entry.group, os.path.basename(entry.path)] = entry.path
    published = {entry.identity for entry in manifest.sources}
    for source in sources:
        old = renamed.get((source.group, present[source.identity]))
        old = old or moved.get((source.group, os.path.basename(source.path)))
        if old and source.identity not in published:
            return _Move(old, source.path)
    return None


def _in_other_splits(config: Config, sources: Sequence[Source], manifest: Manifest) -> Iterator[str]:
    paths = {entry.identity: entry.path for entry in manifest.sources}
    then, now = (
        {name: FileRule(split.files) for name, split in each.all_splits.items() if split.files}
        for each in (validate(manifest.config), config)
    )
    for source in sources:
        before = copy.copy(source)
        before.path = paths.get(source.identity, source.path)
        if before.path == source.path:
            continue
        old = [name for name, rule in then.items() if rule.matches(before)]
        new = [name for name, rule in now.items() if rule.matches(source)]
        if old and new and old != new:
            yield f"{before.path} has moved to {source.path}, and its published rows from '{old[0]}' to '{new[0]}'."
            return
