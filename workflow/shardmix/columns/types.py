"""Questions about Arrow types, and the form that each type takes between reading and writing.

This is the base of the package `columns`. It looks only at types, and never at values.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import types as is_

FieldPath = tuple[str, ...]  # a column's name, followed by a `step` for each level of nesting
_EXACT_IN_POLARS = {pa.bool_(), pa.float32(), pa.float64(), pa.date32()} | {
    pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC")
}


def is_text(kind: pa.DataType) -> bool:
    return bool(is_.is_string(kind) or is_.is_large_string(kind) or is_.is_string_view(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(is_.is_binary(kind) or is_.is_large_binary(kind) or is_.is_binary_view(kind))


def is_jagged(kind: pa.DataType) -> bool:
    """Whether it is a list whose length may differ from row to row, and is not a list view."""
    return bool(is_.is_list(kind) or is_.is_large_list(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(
        is_jagged(kind) or is_.is_fixed_size_list(kind) or is_.is_list_view(kind) or is_.is_large_list_view(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    return bool(is_.is_integer(kind) or is_.is_floating(kind))


def is_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType)


def needs_categories(kind: pa.DataType) -> bool:
    """Whether this is a dictionary whose categories matter to its type: it is ordered, or has narrow indices."""
    return bool(is_.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32))


def storage(kind: pa.DataType) -> pa.DataType:
    """Return the type in which an extension type is stored. Any other type is returned as it is."""
    return kind.storage_type if is_extension(kind) else kind


def children(kind: pa.DataType) -> list[pa.Field]:
    """Return the fields inside a type: a struct's members, a list's element, or a map's key and item."""
    kind = storage(kind)
    if is_.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(index) for index in range(kind.num_fields)]


def with_children(kind: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    """Return the same kind of container with `fields` as its children. A type without children is unchanged."""
    if is_.is_struct(kind):
        return pa.struct(fields)
    if is_.is_map(kind):
        return pa.map_(fields[0], fields[1], keys_sorted=kind.keys_sorted)
    if is_.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if is_.is_list_view(kind) or is_.is_large_list_view(kind):
        return (pa.list_view if is_.is_list_view(kind) else pa.large_list_view)(fields[0])
    return (pa.list_ if is_.is_list(kind) else pa.large_list)(fields[0]) if fields else kind


def step(kind: pa.DataType, index: int) -> str:
    """Return the name that child `index` has in a `FieldPath`.

    Writers disagree about the names inside lists and maps, so those are numbered.
    """
    return str(kind.field(index).name) if is_.is_struct(kind) else str(index)


def leaves(kind: pa.DataType, path: FieldPath = ()) -> Iterator[tuple[FieldPath, pa.DataType]]:
    """Yield the path and type of each innermost field, in the order of Parquet's columns."""
    kind = storage(kind)
    if not kind.num_fields:
        yield path, kind
    for index, child in enumerate(children(kind)):
        yield from leaves(child.type, (*path, step(kind, index)))


def is_plain(field: pa.Field) -> bool:
    """Whether polars is known to read and write this field unchanged. It silently alters some other types."""
    return bool(field.name) and _has_plain_type(field)  # it gives a name of its own to a column that has none


def _has_plain_type(field: pa.Field) -> bool:
    kind = field.type
    if is_.is_struct(kind):
        masks_required = field.nullable and not all(child.nullable for child in kind)
        return bool(kind.num_fields) and not masks_required and all(map(_has_plain_type, kind))
    if is_jagged(kind):
        return _has_plain_type(kind.value_field)
    return not is_extension(kind) and (
        is_.is_integer(kind) or is_text(kind) or is_bytes(kind) or kind in _EXACT_IN_POLARS
    )


def roomy(field: pa.Field, loose: bool = False) -> pa.Field:
    """Return the field with 64-bit offsets, and without dictionaries, extension types or metadata.

    `loose` also makes it nullable at every depth.
    """
    kind = storage(field.type)
    if is_.is_dictionary(kind):
        kind = kind.value_type
    inner = [roomy(child, loose) for child in children(kind)]
    if is_text(kind):
        kind = pa.large_string()
    elif is_bytes(kind):
        kind = pa.large_binary()
    elif is_list(kind) and not is_.is_fixed_size_list(kind):
        kind = pa.large_list(inner[0])
    else:
        kind = with_children(kind, inner)
    return pa.field(field.name, kind, loose or field.nullable)


def in_transit(schema: pa.Schema) -> pa.Schema:
    """Return the schema that rows have between being read and being written to a shard.

    In this form, the columns that are `is_plain` pass to polars and back without a copy.
    """
    return pa.schema([roomy(field, loose=is_plain(field)).with_nullable(True) for field in schema])


def for_polars_writer(field: pa.Field) -> pa.Field:
    """The field as polars' writer wants it: with its own nullability, but large lists and string views."""
    kind = field.type
    if is_text(kind) or is_bytes(kind):
        kind = pa.string_view() if is_text(kind) else pa.binary_view()
    inner = [for_polars_writer(child) for child in children(kind)]
    return pa.field(
        field.name,
        pa.large_list(inner[0]) if is_jagged(kind) else with_children(kind, inner),
        field.nullable,
    )
