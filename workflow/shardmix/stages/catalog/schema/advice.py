"""Lines of `rename` and `cast` that settle a disagreement among the files, for the errors that report it.

A line can be pasted at the top level of the config. It repeats what the setting already has there.
"""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import cast, types
from shardmix.columns.widen import ConflictError, widen
from shardmix.config.model import Config
from shardmix.config.snippets import flow
from shardmix.stages.catalog.schema.source_columns import SourceColumns

_MOST_COLUMNS = 50  # Among more columns that only some files have, a match by name would be chance.
_AFTER_TRANSFORM = "\nThese are the columns after the transform. rename and cast apply before it."


def rename_for(config: Config, columns: SourceColumns, partial: Sequence[str], used: Collection[str]) -> str:
    """Suggest which other columns could fill in for the `partial` ones, or give "". `used` are in expressions."""
    if _are_transformed(columns):
        return _AFTER_TRANSFORM
    fixed = {*used, *(config.columns or ()), *(config.exclude_columns or ())}  # Settings need these names to stay.
    for rename, casts in map(config.rename_and_cast, config.groups):
        fixed.update(rename, rename.values(), casts)
    free = [name for name in columns.names if name not in fixed and not columns.everywhere(name)]
    if len(free) > _MOST_COLUMNS:
        return ""
    renames: dict[str, str] = {}
    for name in sorted(partial, key=lambda name: name not in fixed):
        if name not in renames:
            taken = {name, *renames, *renames.values()}
            renames |= dict.fromkeys(_stand_ins(columns, name, [each for each in free if each not in taken]), name)
    if not renames:
        return ""
    return _line("If these are the same under other names", "rename", config.rename, renames)


def _stand_ins(columns: SourceColumns, name: str, others: list[str]) -> list[str]:
    """Choose others so that each file has just one of them or `name`. The most alike in name and place come first."""

    def files(column: str) -> set[int]:
        return {id(variant) for variant in columns.having(column)}

    def place(column: str) -> int:
        return list(columns.having(column)[0].fields).index(column)

    def likeness(other: str) -> float:
        return SequenceMatcher(None, name.lower(), other.lower()).ratio() + (place(name) == place(other)) / 4

    chosen, covered = [], files(name)
    for other in sorted(others, key=likeness, reverse=True):
        fields = _fields(columns, name) + _fields(columns, other)
        are_numbers = all(types.is_number(field.type) for field in fields)
        if covered.isdisjoint(files(other)) and (are_numbers or joins_as_union(fields)):
            chosen.append(other)
            covered |= files(other)
    return chosen if len(covered) == len(columns.variants) else []


def cast_for(config: Config, columns: SourceColumns, conflicting: Sequence[str]) -> str:
    """Suggest a type for each of these columns whose files could be cast to one, or give ""."""
    if _are_transformed(columns):
        return _AFTER_TRANSFORM
    casts, notes = {}, []
    for name in conflicting:
        fields = _fields(columns, name)
        kinds = [kind for field in fields if not is_.is_null(kind := cast.innermost(field.type))]
        if not kinds or any(cast.obstacle(kind, target := _common_type(kinds)) for kind in kinds):
            continue
        if not joins_as_union([field.with_type(cast.cast_type(field.type, target)) for field in fields]):
            continue
        casts[name] = cast.type_name(target)
        if getattr(target, "tz", None) and not all(getattr(kind, "tz", None) for kind in kinds):
            notes.append(f"That takes the times of '{name}' that have no zone as UTC.")
        if owners := [f"'{group}'" for group, settings in config.groups.items() if name in settings.cast]:
            notes.append(f"Also take '{name}' out of the cast of {' and '.join(owners)}.")
    if not casts:
        return ""
    return "\n".join([_line("To give them one type", "cast", config.cast, casts), *notes])


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    """The type that is the most likely to hold the values of all these, which have no children."""
    if all(is_.is_timestamp(kind) or is_.is_date(kind) for kind in kinds):
        unit = max((getattr(kind, "unit", "ms") for kind in kinds), key=["s", "ms", "us", "ns"].index)
        return pa.timestamp(unit, "UTC" if any(getattr(kind, "tz", None) for kind in kinds) else None)
    if not all(map(cast.is_numeric, kinds)):
        return pa.binary() if any(map(types.is_bytes, kinds)) else pa.string()
    if any(map(is_.is_floating, kinds)):
        return pa.float64()
    if scales := [kind.scale for kind in kinds if is_.is_decimal(kind)]:
        return pa.decimal128(38, min(38, max(scales)))
    return pa.uint64() if pa.uint64() in kinds else pa.int64()


def _are_transformed(columns: SourceColumns) -> bool:
    return any(source.transformed for source in columns.sources)


def _fields(columns: SourceColumns, name: str) -> list[pa.Field]:
    return [variant.fields[name] for variant in columns.having(name)]


def joins_as_union(fields: Sequence[pa.Field]) -> bool:
    """Whether the fields would have one type under `schema: union`."""
    try:
        widen(fields, "union")
    except ConflictError:
        return False
    return True


def _line(lead: str, setting: str, present: dict[str, str], added: dict[str, str]) -> str:
    action = f"replace the top-level {setting} with" if present else "add at the top level"
    return f"\n{lead}, {action}:\n  {setting}: {flow(present | added)}"
