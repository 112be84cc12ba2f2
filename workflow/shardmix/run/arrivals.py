"""Comparing the sources of this run with those that are published: which are ready, which are lost and which are new.

The head makes these checks at the start of a run, before it plans anything.
"""

import json
import time
from collections.abc import Iterator

from shardmix.config.loading import validate
from shardmix.config.model import Config
from shardmix.config.shaping import files_of, shaping, without_group_paths
from shardmix.errors import InputError, listing
from shardmix.model import cache_keys
from shardmix.model.manifest import Manifest, SkippedFile, SourceEntry
from shardmix.model.rollbacks import Rollback
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.run.run import Run
from shardmix.stages.catalog.ledger import ContentLedger, remembered
from shardmix.stages.catalog.schema import views
from shardmix.stages.schedule.history import History
from shardmix.storage import fingerprints

REBUILD = "mix everything again by running once with --config update=rebuild."
_MOST_BAD_FILES = 200  # that a message names
# These settings may change: `on_bad_file` concerns only unpublished files, and the others change no shard.
_FREE_UNDER_APPEND = ("on_bad_file", "export", "histograms")


def ready_files(run: Run) -> list[Source] | None:
    """Give the files that are older than `settle`, or None if the run must wait for one that is younger."""
    limit = time.time() - run.config.settle if run.config.settle else float("inf")
    ready = [source for source in run.found.sources if source.modified <= limit]
    young = [source for source in run.found.sources if source.modified > limit]
    published = {entry.identity for entry in run.previous_manifest.sources} if run.previous_manifest else set()
    if young and Rollback.in_force(run.workspace):  # A run without such a file would end the rollback.
        published |= {entry.identity for entry in remembered(run.workspace)}
    filled_groups = {source.group for source in ready}
    for source in young:
        if source.identity in published or source.group not in filled_groups:
            why = "is published" if source.identity in published else f"the group '{source.group}' has no older file"
            run.notes.append(
                f"Postponed: {source.path} changed less than {run.config.settle:,} s ago (settle), and {why}."
            )
            return None
    if young:
        run.notes.append(f"{len(young):,} file(s) are younger than settle, and wait for the next run.")
    return ready


def refuse_bad(config: Config, bad: list[SkippedFile]) -> None:
    """Refuse to go on without the files that cannot be read, unless `on_bad_file` allows it."""
    if bad and config.on_bad_file == "fail":
        files = listing((f"{file.path} {file.reason}" for file in bad), most=_MOST_BAD_FILES)
        raise InputError(
            f"Some sources cannot be read:{files}\nReplace them, or pass over them with on_bad_file: skip."
        )


def refuse_shrinking(run: Run, published: Manifest, sources: list[Source]) -> None:
    """Refuse to go on without the rows of a published file, unless the user has changed the patterns or allows it."""
    config = run.config
    present = {source.identity for source in sources if source.footer.rows}
    reasons = {file.identity: file.reason for file in run.found.bad}
    reasons |= {source.identity: "has no rows" for source in sources}
    lost = [
        f"{entry.path} {reasons.get(entry.identity, 'has vanished')}"
        for entry in published.sources
        if entry.rows and entry.identity not in present
    ]
    if lost and config.update == "append":
        raise InputError(
            f"update: append cannot take rows out of shards:{listing(lost)}\nRestore the files, or remix only their "
            "shards by setting update: incremental and allow_shrink: true, or mix everything again without them by "
            "running once with --config update=rebuild allow_shrink=true."
        )
    patterns = State.load(run.workspace).files or files_of(published.config)
    if lost and patterns == files_of(config.as_json()) and not config.allow_shrink:
        raise InputError(
            f"The data would shrink, because of sources of the current version:{listing(lost)}\n"
            "Restore them, or accept the loss with --allow-shrink (in the config: allow_shrink: true)."
        )


def refuse_other_settings(config: Config, previous: Manifest) -> None:
    """Refuse to append under other settings than those that shaped the published shards.

    The groups' patterns may change, since each published file is looked for by its identity and content.
    `rename` and `cast` are left to `refuse_other_views`, and a transform is compared by its content.
    """
    if config.update == "append" and previous.config["update"] == "incremental":
        raise InputError(
            f"update: append cannot follow update: incremental. Keep that, which appends too, or {REBUILD}"
        )
    now, then = (without_group_paths(shaping(_without_views(each))) for each in (config, validate(previous.config)))
    keys = [key for key in now | then if key not in _FREE_UNDER_APPEND]
    if changed := [key for key in keys if json.dumps(now.get(key)) != json.dumps(then.get(key))]:
        raise InputError(
            f"update: {config.update} needs the settings of the published shards, but these changed: "
            f"{', '.join(changed)}. Change them back, or {REBUILD}"
        )


def _without_views(config: Config) -> Config:
    cleared: dict[str, object] = {"rename": {}, "cast": {}, "transform": None}
    groups = {name: group.model_copy(update=cleared) for name, group in config.groups.items()}
    return config.model_copy(update=cleared | {"groups": groups})


def refuse_other_views(sources: list[Source], previous: Manifest) -> None:
    """Refuse to append where `rename` or `cast` has changed for a published file. For new files they may change."""
    published = {entry.identity for entry in previous.sources if entry.rows}
    now = [source for source in sources if source.identity in published]
    for source, before in zip(now, views.under(validate(previous.config), now), strict=True):
        old, new = cache_keys.view(before), cache_keys.view(source)
        if changed := [setting for setting in ("rename", "cast") if old.get(setting, []) != new.get(setting, [])]:
            raise InputError(
                f"update: append keeps the published shards, but the change of {' and '.join(changed)} affects a file "
                f"in them, {source.path}. Rename and cast only the new files' columns, to the published names and "
                f"types, or {REBUILD}"
            )


def is_unchanged(source: Source, entry: SourceEntry, ledger: ContentLedger) -> bool:
    """Tell whether the source still has the content that its entry in a manifest records."""
    # The first manifests of format version 1 have no record of the files that an HDF5 file links to.
    if entry.content_id == source.content_id or entry.fingerprint == fingerprints.own_fingerprint(source.fingerprint):
        return True
    return bool(entry.xxh128 and entry.xxh128 == ledger.checksum(source))


def unchanged_files(run: Run, sources: list[Source], ledger: ContentLedger) -> Iterator[tuple[Source, SourceEntry]]:
    """Yield each source whose file is published with its present content, and its entry in the manifest."""
    entries = run.previous_manifest.sources_by_identity() if run.previous_manifest else {}
    for source in sources:
        if (entry := entries.get(source.identity)) and is_unchanged(source, entry, ledger):
            yield source, entry


def assign_generations(sources: list[Source], history: History) -> list[Source]:
    """Give published sources their generation and new ones the next, and return all in order of generation."""
    known = history.version.manifest.sources_by_identity()
    for source in sources:
        entry = known.get(source.identity)
        if entry is None or (not entry.rows and source.footer.rows):
            source.generation = len(history.generations)
        else:
            source.generation = entry.generation
            source.algorithm = history.generations[source.generation].algorithm
    return sorted(sources, key=lambda source: source.generation)


def refuse_changes(sources: list[Source], history: History, ledger: ContentLedger) -> None:
    """Refuse to append where the content of a source of a published generation has changed."""
    known = history.version.manifest.sources_by_identity()
    published = [source for source in sources if source.generation < len(history.generations)]
    if changed := [source.path for source in published if not is_unchanged(source, known[source.identity], ledger)]:
        raise InputError(
            f"update: append cannot follow sources that changed:{listing(changed)}\nRestore them, or remix only their "
            f"shards by setting update: incremental, or {REBUILD}"
        )
