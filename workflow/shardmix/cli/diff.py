"""`shardmix diff`: what differs between two versions, and why shards were written again. `--json` prints the records.

It reads only the manifests and the plans.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardmix import units
from shardmix.cli.rewrites import Causes
from shardmix.config import loading
from shardmix.config.shaping import OPERATIONAL
from shardmix.errors import listing
from shardmix.model.manifest import Manifest, ShardEntry, SourceEntry
from shardmix.model.versions import PublishedVersion

_ORDERED = ("groups", "splits", "derive", "classes", "bins")  # The order of their keys changes the result.
_LONGEST_VALUE = 80  # as it is shown to people


@dataclass(frozen=True)
class Change:
    """Of a setting, a column's type, a library's version or a number of rows. None stands for absent."""

    name: str
    old: Any
    new: Any


@dataclass(frozen=True)
class SourceChange:
    group: str
    path: str  # in the new version, unless it was removed
    old_rows: int | None
    new_rows: int | None


@dataclass(frozen=True)
class Sources:
    added: list[SourceChange]
    removed: list[SourceChange]
    changed: list[SourceChange]
    moved: list[SourceChange]  # with the same content
    skipped: list[SourceChange]  # by the new version, as bad files, and not by the old


@dataclass(frozen=True)
class Rewritten:
    path: str
    reasons: list[str]


@dataclass(frozen=True)
class Shards:
    """By their paths within a version."""

    kept: list[str]  # whose bytes the old version has too
    added: list[str]
    removed: list[str]
    rewritten: list[Rewritten]


@dataclass(frozen=True)
class Difference:
    old: str
    new: str
    sources: Sources
    settings: list[Change]
    columns: list[Change]
    libraries: list[Change]
    rows: list[Change]  # by split
    shards: Shards


def between(old: PublishedVersion, new: PublishedVersion) -> Difference:
    then, now = old.manifest, new.manifest
    sources = _sources(then, now)
    settings = list(_changes(_settings(then), _settings(now)))
    columns, libraries, rows = (list(_changes(part(then), part(now))) for part in (_columns, _libraries, _rows))
    causes = Causes(
        old,
        new,
        settings=[change.name for change in settings],
        columns=[change.name for change in columns],
        changed={(source.group, source.path) for source in sources.changed},
        has_other_sources=bool(sources.added or sources.removed or sources.changed),
    )
    return Difference(
        then.version, now.version, sources, settings, columns, libraries, rows, _shards(then, now, causes)
    )


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    """The values that differ, at any depth."""
    for key in {**old, **new}:
        then, now = old.get(key), new.get(key)
        if isinstance(then, dict) and isinstance(now, dict):
            yield from _changes(then, now, f"{prefix}{key}.")
            if then.keys() == now.keys() and list(then) != list(now) and key in _ORDERED:
                yield Change(f"{prefix}{key} (order)", list(then), list(now))
        elif then != now:
            yield Change(f"{prefix}{key}", then, now)


def _settings(manifest: Manifest) -> dict[str, Any]:
    """The settings that shape a version, with the defaults of those that an earlier release did not know."""
    config = loading.validate(manifest.config)
    settings = {key: value for key, value in config.as_json().items() if key not in OPERATIONAL}
    settings["histograms"] = {name: bins or "no bins given" for name, bins in settings["histograms"].items()}
    codes = {f"the files of the transform of '{group}'": own.digest for group, own in manifest.transforms.items()}
    return settings | codes


def _columns(manifest: Manifest) -> dict[str, str]:
    return {column.name: column.type + " not null" * (not column.nullable) for column in manifest.schema}


def _libraries(manifest: Manifest) -> dict[str, str]:
    return manifest.libraries


def _rows(manifest: Manifest) -> dict[str, int]:
    return {name: split.rows for name, split in manifest.splits.items()}


def _sources(then: Manifest, now: Manifest) -> Sources:
    old, found = then.sources_by_identity(), Sources([], [], [], [], [])
    for entry in now.sources:
        earlier = old.pop(entry.identity, None)
        change = SourceChange(entry.group, entry.path, earlier.rows if earlier else None, entry.rows)
        if earlier is None:
            found.added.append(change)
        elif not _has_same_content(earlier, entry):
            found.changed.append(change)
        elif earlier.path != entry.path:
            found.moved.append(change)
    found.removed.extend(SourceChange(entry.group, entry.path, entry.rows, None) for entry in old.values())
    skipped = {file.identity for file in then.skipped}
    found.skipped.extend(
        SourceChange(bad.group, bad.path, None, 0) for bad in now.skipped if bad.identity not in skipped
    )
    return found


def _has_same_content(old: SourceEntry, new: SourceEntry) -> bool:
    return old.content_id == new.content_id or bool(old.xxh128 and old.xxh128 == new.xxh128)


def _shards(then: Manifest, now: Manifest, causes: Causes) -> Shards:
    old, found = {shard.path: shard for shard in then.shards}, Shards([], [], [], [])
    old_checksums, new_checksums = ({shard.sha256 for shard in each.shards} for each in (then, now))
    # A remixed generation that has grown may have moved to other names.
    peers = {_section(shard): shard for shard in then.shards} if now.config["update"] == "incremental" else {}
    for shard in now.shards:
        earlier = old.pop(shard.path, None) or peers.get(_section(shard))
        if shard.sha256 in old_checksums:
            found.kept.append(shard.path)
        elif earlier is None:
            found.added.append(shard.path)
        else:
            found.rewritten.append(Rewritten(shard.path, causes.of(earlier, shard)))
    found.removed.extend(path for path, shard in old.items() if shard.sha256 not in new_checksums)
    return found


def _section(shard: ShardEntry) -> tuple[str, int]:
    return shard.path.partition("/")[0], shard.generation


def lines(difference: Difference) -> Iterator[str]:
    """The difference for people. Long lists are cut off."""
    yield f"From {difference.old} to {difference.new}"
    for word, changes in vars(difference.sources).items():
        if changes:
            yield f"{units.count(len(changes), 'source')} {word}:{listing(map(_source_line, changes))}"
    for title in ("settings", "columns", "libraries", "rows"):
        if changes := getattr(difference, title):
            texts = (f"{change.name}: {_shown(change.old)} -> {_shown(change.new)}" for change in changes)
            yield f"{title.capitalize()}:{listing(texts, most=30)}"
    shards = difference.shards
    yield "Shards: " + ", ".join(f"{len(paths):,} {word}" for word, paths in vars(shards).items())
    if reasons := Counter(" and ".join(shard.reasons) for shard in shards.rewritten):
        yield "Rewritten:" + listing(f"{units.count(count, 'shard')}, since {why}" for why, count in reasons.items())


def _source_line(change: SourceChange) -> str:
    counts = dict.fromkeys(f"{rows:,}" for rows in (change.old_rows, change.new_rows) if rows is not None)
    return f"{change.path} in '{change.group}', rows: {' -> '.join(counts)}"


def _shown(value: object) -> str:
    if value is None:
        return "none"
    text = f"{value:,}" if type(value) is int else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"
