"""Deciding which columns are read, which are added and which are written.

The catalog stage ends with this. Every job that reads rows follows the `Layout` that it gives.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import pyarrow as pa

from shardmix.columns import types
from shardmix.config.model import Config
from shardmix.errors import InputError, did_you_mean
from shardmix.model.layout import PROVENANCE, Layout
from shardmix.model.sources import Source
from shardmix.stages.catalog.schema.categories import Categories, fit_categories, merged_categories
from shardmix.stages.catalog.schema.metadata import output_metadata
from shardmix.stages.catalog.schema.source_columns import SourceColumns
from shardmix.stages.catalog.schema.unify import unify
from shardmix.stages.catalog.schema.unreadable import Unreadable

if TYPE_CHECKING:
    from shardmix.stages.catalog.schema.expressions import Expressions


def build_layout(config: Config, sources: Sequence[Source], order: Sequence[str] = ()) -> Layout:
    """Unify the schemas of the sources, which all have rows, and check every setting that names a column.

    Columns come as in the first files that have them, but those in `order` keep that order among themselves.
    """
    columns = SourceColumns.of(sources).in_order(order)
    derive = {name: config.derive | group.derive for name, group in config.groups.items()}
    unreadable = Unreadable(sources)
    kept = _kept(config, columns, unreadable, derive)

    expressions = _expressions(config, derive, columns)
    used = expressions.used if expressions else []
    unreadable.refuse([*(config.columns or ()), *used])

    # A column that is not written, and that only some groups look at, need not be in the files of the others.
    optional = set(used) - kept - expressions.used_by_all if expressions else set()
    fields = unify(config, columns, [name for name in columns.names if name in kept or name in used], used, optional)
    inputs, dictionaries = _with_categories(columns, fields)

    checked = expressions.check(inputs) if expressions else None
    derived = checked.derived if checked else pa.schema([])
    written = [field for field in (*inputs, *derived) if field.name in kept] + _own_fields(config)
    output = pa.schema(written, metadata=output_metadata(columns, written) or None)
    _refuse_unwritable(output)

    needed = kept | expressions.used_for_output if expressions else kept
    return Layout(
        inputs=inputs,
        output=output,
        derived=derived,
        derive=derive,
        reads=[field.name for field in fields if field.name in needed],
        dictionaries=dictionaries,
        provenance=config.provenance,
        revised=checked.revised if checked else frozenset(),
    )


def _expressions(config: Config, derive: dict[str, dict[str, str]], columns: SourceColumns) -> "Expressions | None":
    """Return the settings that look at rows, or None if there are none, which spares the import of their parser."""
    if not _looks_at_rows(config):
        return None
    from shardmix.stages.catalog.schema.expressions import Expressions

    return Expressions.parse(config, derive, columns)


def _with_categories(columns: SourceColumns, fields: list[pa.Field]) -> tuple[pa.Schema, Categories]:
    """Return the fields with room for all files' categories, and the categories that every shard is to list."""
    categories = merged_categories(columns)
    listed: Categories = {}
    return pa.schema([fit_categories(field, categories, listed, (field.name,)) for field in fields]), listed


def _own_fields(config: Config) -> list[pa.Field]:
    """Return the columns that shardmix itself adds: the weight, and where each row came from."""
    fields = []
    if config.weight_column:
        fields.append(pa.field(config.weight_column, pa.float32(), nullable=False))
    if config.provenance:
        kinds = pa.string(), pa.string(), pa.int64()
        fields += [pa.field(name, kind, nullable=False) for name, kind in zip(PROVENANCE, kinds, strict=True)]
    return fields


def _looks_at_rows(config: Config) -> bool:
    own = any(group.where or group.derive for group in config.groups.values())
    keys = config.keep_together or config.stratify or config.split_key or config.dedupe
    splits = any(split.where for split in config.all_splits.values())
    counts = config.reweight or config.measure or config.histograms
    return bool(own or keys or splits or counts or config.where or config.derive)


def _matching(patterns: list[str], names: list[str], setting: str) -> set[str]:
    """Return the names that the patterns of a `setting` match. Each pattern must match at least one."""
    matched = set()
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found:
            raise InputError(f"{setting}: '{pattern}' matches no column. {did_you_mean(pattern, names)}")
        matched.update(found)
    return matched


def _kept(
    config: Config, columns: SourceColumns, unreadable: Unreadable, derive: dict[str, dict[str, str]]
) -> set[str]:
    """Return the names of the source columns and derived columns that are written."""
    known = columns.names
    added = list(dict.fromkeys(name for expressions in derive.values() for name in expressions))
    wanted = _matching(config.columns, known + added, "columns") if config.columns else set(known)
    excluded = _matching(config.exclude_columns or [], known + added, "exclude_columns")
    usable = {name for name in known if name not in unreadable}
    if config.schema_rule == "common":
        usable = set(filter(columns.everywhere, usable))
    kept = ((wanted & usable) | set(added)) - excluded
    if not kept:
        raise InputError("No column is left to write. Check columns, exclude_columns and schema.")
    _refuse_clashes(config, added, known, kept)
    return kept


def _refuse_clashes(config: Config, added: list[str], known: list[str], kept: set[str]) -> None:
    """Refuse a new column whose name is taken: by any source column if it is derived, and else by a kept one."""
    for name in added:
        if name in known:
            raise InputError(f"derive: the sources already have a column '{name}'. Choose another name.")
    for name in PROVENANCE if config.provenance else ():
        if name in kept:
            raise InputError(f"provenance adds the column '{name}', which exists. Drop that one with exclude_columns.")
        if name == config.weight_column:
            raise InputError(f"reweight.column: provenance adds a column '{name}' too. Choose another name.")
    if config.weight_column in kept:
        raise InputError(
            f"reweight adds the column '{config.weight_column}', which exists. Drop that one with exclude_columns, or "
            "choose another name with reweight.column."
        )


def _refuse_unwritable(schema: pa.Schema) -> None:
    for field in schema:
        for _, kind in types.leaves(field.type):
            if pa.types.is_struct(kind) or pa.types.is_interval(kind) or pa.types.is_union(field.type):
                raise InputError(f"Parquet cannot store '{field.name}' ({field.type}). Drop it with exclude_columns.")
