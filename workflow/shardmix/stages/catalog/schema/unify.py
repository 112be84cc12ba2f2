"""Giving each column one type for all sources, or saying which files stand in the way. `layout` calls `unify`."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.types import FieldPath
from shardmix.columns.widen import ConflictError, widen
from shardmix.config.model import Config
from shardmix.errors import InputError, first_few, listing
from shardmix.stages.catalog.schema import advice
from shardmix.stages.catalog.schema.source_columns import SourceColumns


def unify(
    config: Config, columns: SourceColumns, names: Collection[str], used: Collection[str], optional: Collection[str]
) -> list[pa.Field]:
    """Return, for each of the `names`, the field that holds that column of every file without loss.

    Expressions look at the `used` ones. Those in `optional` may be absent from files whatever `schema` says.
    """
    rule = config.schema_rule
    _refuse_flaws(columns, names)
    partial = [name for name in names if name not in optional and not columns.everywhere(name)]
    if partial and rule == "strict":
        raise InputError(
            f"Some columns are not in every file:{listing(_absence(columns, name) for name in partial)}\n"
            "Set schema: union to fill them with nulls, or schema: common or exclude_columns to drop them."
            + advice.rename_for(config, columns, partial, used)
        )
    fields, conflicts, uneven = [], {}, []
    for name in names:
        present = [variant.fields[name] for variant in columns.having(name)]
        try:
            fields.append(widen(present, rule, absent=len(present) < len(columns.variants)))
        except ConflictError:
            if advice.joins_as_union(present):
                uneven += _absent_members(columns, name)
            else:
                conflicts[name] = _conflict(columns, name)
    if conflicts:
        raise InputError(
            f"Some columns have types that no one type holds without loss:{listing(conflicts.values())}\n"
            "Rewrite the files with one type, or drop the columns with exclude_columns if no other setting uses them."
            + advice.cast_for(config, columns, list(conflicts))
        )
    if uneven:
        raise InputError(
            f"Some members of structs are not in every file:{listing(uneven)}\n"
            "Set schema: union to fill them with nulls, or drop the columns with exclude_columns."
        )
    return fields


def _refuse_flaws(columns: SourceColumns, names: Collection[str]) -> None:
    """Refuse a file in which one of these columns has a repeated name or a union. Other columns may have them."""
    wanted = set(names)
    for variant in columns.distinct():
        for column, flaw in _flaws([field for field in variant.schema if field.name in wanted]):
            raise InputError(
                f"{variant.example} has {flaw}. Rewrite the file, or drop '{column}' with exclude_columns."
            )


def _absence(columns: SourceColumns, name: str) -> str:
    """Return a clause that names a file with this column, and some files without it."""
    without = [source.path for variant in columns.variants if name not in variant.fields for source in variant.sources]
    return f"'{name}' is in {columns.having(name)[0].example} but not in {first_few(without, 3)}"


def _conflict(columns: SourceColumns, name: str) -> str:
    """Return a clause that names the types of a column, each with a file that has it."""
    examples = {_spelled(variant.fields[name].type): variant.example for variant in reversed(columns.having(name))}
    return f"'{name}' is " + " and ".join(f"{kind} in {path}" for kind, path in sorted(examples.items())[:4])


def _absent_members(columns: SourceColumns, name: str) -> list[str]:
    """Return a clause for each member of a column's structs that some files lack."""
    members = {variant.example: list(_members(variant.fields[name].type, (name,))) for variant in columns.having(name)}
    holders = {member: path for path, own in reversed(members.items()) for member in own}
    lacking = {}
    for path, own in reversed(members.items()):
        for member in holders:
            has_parent = len(member) == 2 or member[:-1] in own  # else it is enough to name the parent
            if has_parent and member not in own:
                lacking[member] = path
    return [f"'{'.'.join(member)}' is in {holders[member]} but not in {lacking[member]}" for member in lacking]


def _members(kind: pa.DataType, path: FieldPath) -> Iterator[FieldPath]:
    """Yield the paths of the members of the structs in a type, at any depth. Lists and maps add no step."""
    is_struct = is_.is_struct(types.storage(kind))
    for child in types.children(kind):
        if is_struct:
            yield (*path, child.name)
        yield from _members(child.type, (*path, child.name) if is_struct else path)


def _flaws(fields: Sequence[pa.Field], path: FieldPath = ()) -> Iterator[tuple[str, str]]:
    """Yield what keeps these columns, or children of the column at `path`, from being read.

    Each item is the column's name and a phrase for its flaw.
    """
    counts = Counter(field.name for field in fields)
    for field in fields:
        own = (*path, field.name)
        if counts[field.name] > 1:
            yield own[0], f"two {'members' if path else 'columns'} called '{'.'.join(own)}'"
        elif is_.is_union(field.type):
            yield own[0], f"a union in '{own[0]}', which Parquet cannot store"
        elif field.type.num_fields:
            yield from _flaws(types.children(field.type), own)


def _spelled(kind: pa.DataType) -> str:
    """Return a type for a message, with lists of fixed size as the shape of a tensor."""
    shape = []
    while is_.is_fixed_size_list(kind):
        shape.append(str(kind.list_size))
        kind = kind.value_type
    return f"{kind} of shape (rows, {', '.join(shape)})" if shape else str(kind)
