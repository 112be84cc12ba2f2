"""Which columns are read, which are added and which are written."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from shardmix.columns import types
from shardmix.config.model import Config
from shardmix.errors import InputError, did_you_mean
from shardmix.model.layout import PROVENANCE, WEIGHT, Layout
from shardmix.model.sources import Source
from shardmix.stages.catalog.schema.unify import Columns, fit_categories
from shardmix.stages.catalog.schema.unreadable import Unreadable


def build_layout(config: Config, sources: Sequence[Source]) -> Layout:
    """Settle the schema of the sources, which all have rows, and check every setting that names a column."""
    columns = Columns(sources)
    derive = {name: config.derive | group.derive for name, group in config.groups.items()}
    added = list(dict.fromkeys(name for expressions in derive.values() for name in expressions))
    usable = [name for name in columns.names if config.schema_rule != "common" or columns.everywhere(name)]
    unreadable = Unreadable(sources)
    usable = [name for name in usable if name not in unreadable]
    kept = _kept(config, usable, columns.names, added)
    _refuse_clashes(config, added, columns.names, kept)
    used: list[str] = []
    checks = None
    if _looks_at_rows(config):
        from shardmix.stages.catalog.schema.expressions import Expressions

        checks = Expressions(config, derive, columns.names, sources)
        used = checks.used
    unreadable.refuse([*(config.columns or ()), *used])
    names = [name for name in columns.names if name in kept or name in used]
    local = [name for name in used if name not in kept and not (checks and name in checks.used_by_all)]
    listed: dict[tuple[str, ...], Any] = {}
    categories = columns.categories()
    fields = columns.unify(names, config.schema_rule, optional=local)
    inputs = pa.schema([fit_categories(field, categories, listed, (field.name,)) for field in fields])
    checked = checks.check(inputs) if checks else None
    derived, revised = (checked.derived, checked.revised) if checked else (pa.schema([]), frozenset())
    output = [field for field in (*inputs, *derived) if field.name in kept]
    if config.reweight and not config.resamples:
        output.append(pa.field(WEIGHT, pa.float32(), nullable=False))
    if config.provenance:
        kinds = pa.string(), pa.string(), pa.int64()
        output += [pa.field(name, kind, nullable=False) for name, kind in zip(PROVENANCE, kinds, strict=True)]
    needed = set(kept) | set(checks.used_for_output if checks else ())
    schema = pa.schema(output, metadata=columns.metadata(output) or None)
    _refuse_unwritable(schema)
    reads = [name for name in names if name in needed]
    return Layout(inputs, schema, derived, derive, reads, listed, config.provenance, revised=revised)


def _looks_at_rows(config: Config) -> bool:
    own = any(group.where or group.derive for group in config.groups.values())
    keys = config.keep_together or config.stratify or config.split_key
    splits = any(split.where for split in config.all_splits.values())
    return bool(own or keys or splits or config.where or config.derive or config.reweight)


def _matching(patterns: list[str], names: list[str], setting: str) -> set[str]:
    matched = set()
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found:
            raise InputError(f"{setting}: '{pattern}' matches no column. {did_you_mean(pattern, names)}")
        matched.update(found)
    return matched


def _kept(config: Config, usable: list[str], known: list[str], added: list[str]) -> set[str]:
    wanted = _matching(config.columns, known + added, "columns") if config.columns else set(known)
    kept = (wanted & set(usable) | set(added)) - _matching(
        config.exclude_columns or [], known + added, "exclude_columns"
    )
    if not kept:
        raise InputError("No column is left to write. Check columns, exclude_columns and schema.")
    return kept


def _refuse_clashes(config: Config, added: list[str], known: list[str], kept: set[str]) -> None:
    for name in added:
        if name in known:
            raise InputError(f"derive: the sources already have a column '{name}'. Choose another name.")
    ours = [*(PROVENANCE if config.provenance else ()), *([WEIGHT] if config.reweight and not config.resamples else ())]
    for name in ours:
        if name in kept:
            setting = "reweight" if name == WEIGHT else "provenance"
            raise InputError(f"{setting} adds the column '{name}', which exists. Drop that one with exclude_columns.")


def _refuse_unwritable(schema: pa.Schema) -> None:
    for field in schema:
        for _, kind in types.leaves(field.type):
            if pa.types.is_struct(kind) or pa.types.is_interval(kind) or pa.types.is_union(field.type):
                raise InputError(f"Parquet cannot store '{field.name}' ({field.type}). Drop it with exclude_columns.")
