"""Choosing the schema metadata that the shards carry over from their sources. `layout` calls `output_metadata`."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from shardmix.errors import InputError, listing
from shardmix.stages.catalog.schema import meanings
from shardmix.stages.catalog.schema.categories import contradicting_orders
from shardmix.stages.catalog.schema.source_columns import SourceColumns

# These describe one file's rows, index or exact set of columns, and would mislead the reader of a shard.
_STALE = re.compile(rb"pandas$|awkward_array_metadata$|ak:|org\.apache\.spark|parquet\.avro|ARROW:|iceberg|geo$|r$")


def output_metadata(columns: SourceColumns, output: Sequence[pa.Field]) -> dict[bytes, bytes]:
    """Return the metadata that all files share and that still holds for the `output` fields.

    Files that give one value two meanings are refused.
    """
    _refuse_two_meanings(columns, output)
    first, *others = (variant.schema.metadata or {} for variant in columns.variants)
    kept = {
        key: value
        for key, value in first.items()
        if not _STALE.match(key) and all(other.get(key) == value for other in others)
    }
    if meanings.HUGGING_FACE in kept:
        fields = columns.variants[0].fields
        same = {field.name for field in output if field.name in fields and fields[field.name].type == field.type}
        kept[meanings.HUGGING_FACE] = _only_features_of(same, kept[meanings.HUGGING_FACE])
    elif features := _shared_features(columns, output):
        kept[meanings.HUGGING_FACE] = json.dumps({"info": {"features": features}}).encode()
    return kept


def statements(columns: SourceColumns, names: Collection[str]) -> list[meanings.Statement]:
    """Return what the files' metadata says about the values of the columns with these `names`."""
    return [
        meanings.Statement(topic, value, variant.example)
        for variant in columns.distinct()
        for name, field in variant.fields.items()
        if name in names
        for topic, value in meanings.of_column(variant.schema, field).items()
    ]


def _refuse_two_meanings(columns: SourceColumns, output: Sequence[pa.Field]) -> None:
    stated = statements(columns, {field.name for field in output})
    if found := [*meanings.contradictions(stated).values(), *contradicting_orders(columns, output)]:
        raise InputError(
            f"In some columns a value means one thing in one file and another in the next:{listing(found)}\n"
            "Rewrite the files so that they agree, or drop the columns with exclude_columns. "
            "With a group for each meaning, each group's derive can make a new column from a dropped one."
        )


def _shared_features(columns: SourceColumns, output: Sequence[pa.Field]) -> dict[str, Any]:
    """Return the Hugging Face features, such as class names, on which files agree that differ in other ones."""
    variants = columns.distinct()
    shared = {}
    for field in output:
        schemas = [variant.schema for variant in variants if field.name in variant.fields]
        if feature := meanings.shared_feature(field.name, schemas):
            shared[field.name] = feature
    return shared


def _only_features_of(names: Collection[str], value: bytes) -> bytes:
    """Return Hugging Face's metadata with only these columns' features. What cannot be parsed stays as it is."""
    try:
        features = json.loads(value)["info"]["features"]
        kept = {name: feature for name, feature in features.items() if name in names}
    except (ValueError, KeyError, TypeError, AttributeError):
        return value
    return value if kept == features else json.dumps({"info": {"features": kept}}).encode()
