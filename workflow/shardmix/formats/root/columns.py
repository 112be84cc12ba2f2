"""What TTrees and RNTuples share: awkward arrays as columns, and the columns that cannot be read."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmix.columns import types
from shardmix.errors import BadFileError, InputError, first_line, require
from shardmix.formats import messages
from shardmix.model.sources import Source
from shardmix.storage import retries

# A column that cannot be read stays in the footer, with its reason under this key, so that settings can still name it.
_REASON = b"shardmix:unreadable"


def to_arrow(values: Any) -> pa.Array:
    awkward = require("awkward", "root")
    return awkward.to_arrow(values, extensionarray=False, list_to32=True, string_to32=True)


def field_of(name: str, sample: Callable[[], Any]) -> pa.Field:
    """The field for values like those that `sample` gives, or a placeholder if it fails."""
    try:
        values = sample()
        kind = to_arrow(values).type
    except Exception as error:  # uproot has an error of its own for each kind of object that it cannot interpret
        if isinstance(error, MemoryError) or retries.is_storage_fault(error):
            raise
        return placeholder(name, first_line(error))
    if not _is_storable(kind):
        return placeholder(name, f"Parquet cannot store {kind}")
    return pa.field(name, kind, nullable=values.layout.is_option)


def _is_storable(kind: pa.DataType) -> bool:
    if pa.types.is_union(kind) or kind == pa.struct([]):
        return False
    return all(_is_storable(child.type) for child in types.children(kind))


def placeholder(name: str, reason: str) -> pa.Field:
    """The field that stands in a footer for a column that cannot be read."""
    return pa.field(name, pa.struct([]), metadata={_REASON: reason})


def why_unreadable(field: pa.Field) -> str | None:
    """The reason that was given to `placeholder`, or None for any other field."""
    reason = (field.metadata or {}).get(_REASON)
    return None if reason is None else str(reason.decode())


def unreadable_warnings(source: Source, schema: pa.Schema, rows: int) -> list[str]:
    """The warning about the placeholders in a schema. A file with rows and no other column is a bad file."""
    names = [field.name for field in schema if why_unreadable(field) is not None]
    if rows and len(names) == len(schema):
        raise BadFileError(f"has no branch that can be read. It has: {messages.quoted(names) or 'none'}")
    what = "branches that cannot be read into Parquet"
    return [f"{source.path} has {what}, which are left out: {messages.quoted(names, len(names))}."] if names else []


def column(source: Source, name: str, rows: int, values: Callable[[], Any]) -> pa.Array:
    """Call `values` for an awkward array, and give it as the column `name`, which must have `rows` rows."""
    try:
        array = to_arrow(values())
        _check(array, source.footer.schema.field(name).type, rows)
    except Exception as error:
        if isinstance(error, MemoryError) or retries.is_storage_fault(error):
            raise
        raise InputError(
            f"The branch '{name}' of {source.path} cannot be read: {first_line(error)}. "
            "Replace the file if it is damaged, or leave the branch out with columns or exclude_columns."
        ) from None
    return array


def _check(array: pa.Array, announced: pa.DataType, rows: int) -> None:
    """Raise ValueError unless the array has the length and the members that the footer announced.

    Otherwise members that the values lack would become nulls later on, and those that the footer lacks would vanish.
    """
    if len(array) != rows:
        raise ValueError(f"it gives {len(array):,} values for {rows:,} entries")
    if array.type != announced and dict(types.leaves(array.type)).keys() != dict(types.leaves(announced)).keys():
        raise ValueError(f"its type changes from {announced} to {array.type}")
