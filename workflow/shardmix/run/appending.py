"""Keeping the published shards and the published schema under `update: append`.

The head calls these while it plans a version that adds to a published one. `arrivals` has checked the sources by then.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from shardmix import units
from shardmix.errors import InputError, listing
from shardmix.model.layout import Layout
from shardmix.model.manifest import ShardEntry
from shardmix.model.sources import Source
from shardmix.run.arrivals import REBUILD
from shardmix.stages.catalog.schema.published_schema import differing_columns, with_published_types
from shardmix.stages.publish import store
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.history import History
from shardmix.storage.workspace import Workspace

_MOST_COLUMNS = 10  # that a message names
_SEE_NOTES = "A renamed Hive folder can cause that, or a correction that the manual's page on upgrading lists."


def keep_schema(history: History, layouts: list[Layout], warnings: list[str]) -> list[Layout]:
    """Fit each generation's layout to the published columns and types, where possible. Adds to `warnings`."""
    published = {column.name: column.type for column in history.version.manifest.schema}
    # The first generation's files are all published, so only a corrected reader can find new columns in them.
    gained = [name for name in layouts[0].output.names if name not in published]
    if gained and set(published) <= set(layouts[0].output.names):
        warnings.append(
            f"The sources have columns that an earlier release did not read, such as '{gained[0]}'. New shards keep "
            f"the published schema without them. To include them, {REBUILD}"
        )
        layouts = [_without(layout, gained) for layout in layouts]
    return keep_derived_types(history, layouts, warnings)


def keep_derived_types(history: History, layouts: list[Layout], warnings: list[str]) -> list[Layout]:
    """Give derived columns their published types, where those can take the same values. Adds to `warnings`."""
    fitted = [with_published_types(layout, history.version) for layout in layouts]
    for now, kept in zip(layouts[-1].output, fitted[-1].output, strict=True):
        if now.type.id != kept.type.id:
            warnings.append(
                f"derive: '{now.name}' is now {now.type}, but new shards keep the published {kept.type}, which can "
                f"lose digits. To change it, {REBUILD}"
            )
    return fitted


def _without(layout: Layout, names: list[str]) -> Layout:
    fields = [field for field in layout.output if field.name not in names]
    return replace(layout, output=pa.schema(fields, layout.output.metadata))


def reason_to_stop(history: History, layouts: list[Layout], newest: Source) -> str | None:
    """Check that the sources still give the published schema, and give None if they do.

    If they do not, new files are refused. Without new files, this gives the warning with which the run ends. `newest`
    is a source of the latest generation.
    """
    if not (differing := ", ".join(differing_columns(history.version, layouts[-1].output)[:_MOST_COLUMNS])):
        return None
    if newest.generation < len(history.generations):
        return (
            f"The published shards are kept, but their sources now give other columns or types in "
            f"{differing}. {_SEE_NOTES} No rows can be added until you {REBUILD}"
        )
    raise InputError(
        f"New files, such as {newest.path}, would change the schema in {differing}, and update: append keeps the "
        f"published one. Rewrite the new files with it, or {REBUILD}"
    )


def doubtful(history: History, plan: DatasetPlan) -> dict[int, ShardEntry]:
    """Find the published shards whose cache keys have changed, by their index in the plan.

    A corrected reader or expression may give them other values. Only making them again can tell.
    """
    return {
        index: shard
        for index, path in enumerate(plan.paths)
        if (shard := history.shards.get(path)) and shard.key != plan.keys[index] and path not in history.outdated
    }


def find_outdated(workspace: Workspace, shards: dict[str, ShardEntry]) -> Iterator[str]:
    """Compare published shards with those made again under these keys, and yield the paths of those that differ.

    The new copy of such a shard is deleted, since the published one stays.
    """
    for key, shard in shards.items():
        if not store.holds(workspace, key, shard):
            workspace.receipt(key).unlink(missing_ok=True)
            workspace.shard(key).unlink(missing_ok=True)
            yield shard.path


def intact(workspace: Workspace, history: History, outdated: list[str]) -> set[str]:
    """Give the paths of the published shards that need no repair.

    Refuses to go on if an `outdated` shard is damaged, since that one cannot be made again.
    """
    whole = {path for path, shard in history.shards.items() if store.intact_copy(workspace, history.version, shard)}
    if lost := [path for path in outdated if path not in whole]:
        raise InputError(
            f"Published shards are missing or damaged, and the sources no longer give them:{listing(lost)}\n"
            f"To replace them, {REBUILD}"
        )
    return whole


def outdated_warning(plan: DatasetPlan) -> list[str]:
    """Give a list with the warning that outdated shards are kept, or an empty one if there are none."""
    if not plan.outdated:
        return []
    waiting = sum(sum(closed.unused.values()) for closed in plan.closed.values())
    left_out = f", and the {units.count(waiting, 'row')} that waited beside them stay out" if waiting else ""
    shards = units.count(len(plan.outdated), "published shard")
    return [
        f"The sources and settings now give other rows or values than those in {shards}, such as {plan.outdated[0]}. "
        f"{_SEE_NOTES} update: append keeps such shards as they are{left_out}. To correct them, {REBUILD}"
    ]
