"""Comparing the sources of this run with those that are published."""

import json
import time
from collections.abc import Sequence

from shardmix.config.loading import validate
from shardmix.config.model import Config
from shardmix.config.shaping import files_of, shaping, without_group_paths
from shardmix.errors import InputError, listing
from shardmix.model.sources import Source
from shardmix.model.versions import Json
from shardmix.stages.catalog.digests import ContentLedger
from shardmix.stages.catalog.discovery.discover import Skipped
from shardmix.stages.schedule.history import History
from shardmix.storage import fingerprints

REBUILD = "mix everything again by running once with --config update=rebuild."


def settled(config: Config, sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """The sources that are old enough, and the others."""
    limit = time.time() - config.settle if config.settle else float("inf")
    return [s for s in sources if s.modified <= limit], [s for s in sources if s.modified > limit]


def reason_to_wait(config: Config, ready: list[Source], young: list[Source], published: Sequence[Json]) -> str | None:
    known = {(source["group"], source["name"]) for source in published}
    filled = {source.group for source in ready}
    for source in young:
        fact = f"Postponed: {source.path} changed less than {config.settle:,} s ago (settle), and"
        if source.identity in known:
            return f"{fact} is published."
        if source.group not in filled:
            return f"{fact} the group '{source.group}' has no older file."
    return None


def refuse_bad(config: Config, bad: list[Skipped]) -> None:
    if bad and config.on_bad_file == "fail":
        files = listing((f"{file.path} {file.reason}" for file in bad), most=200)
        raise InputError(
            f"Some sources cannot be read:{files}\nReplace them, or pass over them with on_bad_file: skip."
        )


def refuse_shrinking(config: Config, earlier: Json, sources: list[Source], bad: list[Skipped], previous: Json) -> None:
    """`earlier` has the patterns of each group as they were last published."""
    present = {source.identity for source in sources if source.footer.rows}
    reasons = {(file.group, file.name): file.reason for file in bad} | {s.identity: "has no rows" for s in sources}
    lost = [
        f"{source['path']} {reasons.get((source['group'], source['name']), 'has vanished')}"
        for source in previous["sources"]
        if source["rows"] and (source["group"], source["name"]) not in present
    ]
    if lost and config.update == "append":
        raise InputError(
            f"update: append cannot take rows out of shards:{listing(lost)}\nRestore the files, or mix everything "
            "again without them by running once with --config update=rebuild allow_shrink=true."
        )
    if lost and earlier == files_of(config.as_json()) and not config.allow_shrink:
        raise InputError(
            f"The data would shrink, because of sources of the current version:{listing(lost)}\n"
            "Restore them, or accept the loss with --allow-shrink (in the config: allow_shrink: true)."
        )


def refuse_other_settings(config: Config, previous: Json) -> None:
    """The groups' patterns may change, since each published file is looked for by its identity and content."""
    now, then = (without_group_paths(shaping(each)) for each in (config, validate(previous["config"])))
    keys = [key for key in now | then if key != "on_bad_file"]  # that only concerns files which are not published
    if changed := [key for key in keys if json.dumps(now.get(key)) != json.dumps(then.get(key))]:
        raise InputError(
            f"update: append needs the settings of the published shards, but these changed: {', '.join(changed)}. "
            f"Change them back, or {REBUILD}"
        )


def is_unchanged(source: Source, entry: Json, ledger: ContentLedger) -> bool:
    """Whether the source has the content that its entry in a manifest had."""
    # The first manifests of format version 1 have no record of the files that an HDF5 file links to.
    if entry["token"] == source.content_id or entry["fingerprint"] == fingerprints.own_fingerprint(source.fingerprint):
        return True
    return bool(entry["xxh128"] and entry["xxh128"] == ledger.checksum(source))


def assign_generations(sources: list[Source], history: History, ledger: ContentLedger) -> list[Source]:
    """Published sources keep their generation and new ones get the next. Gives them in order of generation."""
    known = {(source["group"], source["name"]): source for source in history.version.manifest["sources"]}
    changed = []
    for source in sources:
        entry = known.get(source.identity)
        if entry is None or (not entry["rows"] and source.footer.rows):
            source.generation = len(history.generations)
            continue
        source.generation = entry["generation"]
        source.algorithm = history.generations[source.generation].algorithm
        if not is_unchanged(source, entry, ledger):
            changed.append(source.path)
    if changed:
        raise InputError(
            f"update: append cannot follow sources that changed:{listing(changed)}\nRestore them, or {REBUILD}"
        )
    return sorted(sources, key=lambda source: source.generation)
