"""From JSON values to Arrow arrays, and the one type that holds the values of several arrays.

A path names a key at any depth, as in `meta.score`. The elements of a list have the path of the list.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns.convert import unnest
from shardmix.errors import first_line

_WORDS = {dict: "objects", list: "lists", str: "strings", bool: "booleans", int: "numbers", float: "numbers"}
_EMPTY = pa.struct([])
_INEXACT = "holds numbers that neither int64 nor float64 keeps exact"


class NoTypeError(ValueError):
    """The values at a path fit no one column."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"'{path}' {reason}. read.dtypes can make it a string, as in {{{json.dumps(path)}: string}}")


def _below(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def array(values: list[Any], dtypes: Mapping[str, str], path: str = "") -> pa.Array:
    """Make an Arrow array of the JSON values at `path`. `dtypes` has the declared types by path.

    Unlike `pyarrow.array`, this never takes `true` for a number or a string for a list, at any depth, but raises
    NoTypeError.
    """
    words = sorted({_WORDS[kind] for kind in set(map(type, values)) if kind in _WORDS})
    declared = pa.type_for_alias(dtypes[path]) if path in dtypes else None
    if declared is not None and (words != ["lists"] or _holds_text(declared)):
        return _declared(values, declared, path)
    if len(words) > 1:
        raise NoTypeError(path, f"holds both {words[0]} and {words[1]}")
    if words not in (["objects"], ["lists"]):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            raise NoTypeError(path, _INEXACT) from None
    mask = pa.array([value is None for value in values])
    if words == ["lists"]:
        offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
        elements = array(list(chain.from_iterable(filter(None, values))), dtypes, path)
        return pa.ListArray.from_arrays(offsets, elements, mask=mask)
    keys = list(dict.fromkeys(chain.from_iterable(filter(None, values))))
    if not keys:
        return pa.array(values, _EMPTY)
    members = [
        array([value.get(key) if value else None for value in values], dtypes, _below(path, key)) for key in keys
    ]
    return pa.StructArray.from_arrays(members, keys, mask=mask)


def _holds_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _declared(values: list[Any], kind: pa.DataType, path: str) -> pa.Array:
    """Convert values to their declared type by way of their text."""
    texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    try:
        return pa.array(texts, pa.string()).cast(kind)
    except pa.ArrowException as error:
        raise NoTypeError(path, f"has a value that is not {kind} ({first_line(error)})") from None


def merged(kinds: Sequence[pa.DataType], path: str = "") -> pa.DataType:
    """The one type that holds the values of all these types, or NoTypeError.

    Integers and floats merge, since JSON has one kind of number. So do structs, since an object may leave any key out.
    """
    typed = [kind for kind in kinds if not is_.is_null(kind)]
    if typed and all(map(is_.is_struct, typed)):
        members: dict[str, list[pa.DataType]] = {}
        for field in chain.from_iterable(typed):
            members.setdefault(field.name, []).append(field.type)
        return pa.struct([(key, merged(own, _below(path, key))) for key, own in members.items()])
    if typed and all(map(is_.is_list, typed)):
        return pa.list_(merged([kind.value_type for kind in typed], path))
    if set(typed) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if len(set(typed)) > 1:
        raise NoTypeError(path, f"holds both {' and '.join(sorted(map(str, set(typed)))[:2])}")
    return typed[0] if typed else pa.null()


def paths(kind: pa.DataType, path: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Each path below this one, with the type of its values, or of their elements if they are lists."""
    for field in kind if is_.is_struct(kind) else ():
        inner = field.type
        while is_.is_list(inner):
            inner = inner.value_type
        yield _below(path, field.name), inner
        yield from paths(inner, _below(path, field.name))


def without_empty(kind: pa.DataType, substitute: pa.DataType) -> pa.DataType:
    """The type with `substitute` for each struct that has no members, since Parquet cannot store that."""
    if is_.is_list(kind):
        return pa.list_(without_empty(kind.value_type, substitute))
    if not is_.is_struct(kind):
        return kind
    return pa.struct([(f.name, without_empty(f.type, substitute)) for f in kind]) if kind.num_fields else substitute


def widened(values: pa.Array, kind: pa.DataType, path: str = "") -> pa.Array:
    """Convert values to `kind`, which `merged` and `without_empty` made of their own type and others."""
    if values.type == kind:
        return values
    if is_.is_null(kind) or is_.is_null(values.type):
        return pa.nulls(len(values), kind)
    if is_.is_list(kind):
        offsets, elements = unnest(values)
        inner = widened(elements, kind.value_type, path)
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), inner, type=kind, mask=values.is_null())
    if not is_.is_struct(kind):
        try:
            return values.cast(kind)
        except pa.ArrowInvalid:
            raise NoTypeError(path, _INEXACT) from None
    own = {field.name: values.field(index) for index, field in enumerate(values.type)}
    members = [widened(own.get(f.name, pa.nulls(len(values))), f.type, _below(path, f.name)) for f in kind]
    return pa.StructArray.from_arrays(members, fields=list(kind), mask=values.is_null())
