"""Fitting a layout to shards that are already published.

An earlier release gave some derived columns another type: nullable where no null can arise, or decimal where they are
now floats. New shards of an appended output must keep those types, and the deep check must expect them.
"""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.columns import types
from shardmix.model.layout import Layout, column_entries
from shardmix.model.manifest import ColumnEntry
from shardmix.model.versions import PublishedVersion


def differing_columns(version: PublishedVersion, schema: pa.Schema) -> list[str]:
    """The columns that only the version or only the schema has, or whose types differ."""

    def spelled(columns: list[ColumnEntry]) -> dict[str, str]:
        # Writers disagree about the name of a list's child, which is no part of its type.
        return {each.name: re.sub(r"list<\w+:", "list<", f"{each.type} {each.nullable}") for each in columns}

    then, now = spelled(version.manifest.schema), spelled(column_entries(schema))
    return [name for name in then | now if then.get(name) != now.get(name)]


def with_published_types(layout: Layout, version: PublishedVersion) -> Layout:
    """The layout with the version's types for derived columns, where those can take the same values."""
    names = set(differing_columns(version, layout.output)).intersection(layout.derived.names)
    stored = _stored_schema(version) if names else pa.schema([])
    output = layout.output
    for index, field in enumerate(layout.output):
        if field.name in names and field.name in stored.names and _takes(stored.field(field.name), field):
            # Parquet renames the children of lists, so the type is built from ours.
            output = output.set(index, _like(stored.field(field.name), field))
    return replace(layout, output=output)


def _stored_schema(version: PublishedVersion) -> pa.Schema:
    """The schema of the first shard that can be read."""
    for shard in version.shards:
        stored = [version.workspace.shard(shard.key)] if version.workspace else []
        for path in (version.path / shard.path, *stored):
            try:
                return pq.read_schema(path)
            except (FileNotFoundError, pa.ArrowException):
                continue
    return pa.schema([])


def _takes(published: pa.Field, field: pa.Field) -> bool:
    if field.nullable and not published.nullable:
        return False
    if pa.types.is_decimal(published.type) and pa.types.is_floating(field.type):
        return True
    inner = types.children(published.type), types.children(field.type)
    if inner[0] and len(inner[0]) == len(inner[1]) and published.type.id == field.type.id:
        return all(map(_takes, *inner))
    return bool(published.type == field.type)


def _like(published: pa.Field, field: pa.Field) -> pa.Field:
    inner = list(map(_like, types.children(published.type), types.children(field.type)))
    kind = types.with_children(field.type, inner) if inner else published.type
    return field.with_type(kind).with_nullable(published.nullable)
