"""Finding the one type that holds several files' types without loss. The catalog unifies each column with it.

Whether there is such a type, and what it can hold, never depends on the order of the files.
"""

import re
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types

_UNITS = ["s", "ms", "us", "ns"]
UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT([+-]?0)?|Universal|Zulu)|Z|[+-]00(:?00)?", re.IGNORECASE)  # its spellings
_EXACT_INTEGER_BITS = {16: 8, 32: 16, 64: 32}  # the widest integers that each float holds exactly


class ConflictError(Exception):
    """No type holds them all."""


def widen(fields: Sequence[pa.Field], rule: str, absent: bool = False) -> pa.Field:
    """Return the field that holds all these fields of one name, or raise a `ConflictError`.

    `rule` is the config's `schema`, which also applies to the members of structs. `absent` says that some files lack
    the field, which makes it nullable. Metadata is kept where all fields agree on it.
    """
    typed = [field for field in fields if not is_.is_null(field.type)] or fields[:1]
    kinds = [field.type for field in typed]
    kind = _type(kinds, rule)
    metadata = {
        key: value
        for key, value in (typed[0].metadata or {}).items()
        if all((field.metadata or {}).get(key) == value for field in typed)
    }
    name = metadata.get(b"ARROW:extension:name")
    if name in (b"awkward", None) or any(kind != other for other in kinds):
        metadata = {key: value for key, value in metadata.items() if not key.startswith(b"ARROW:extension:")}
    return pa.field(fields[0].name, kind, absent or any(field.nullable for field in fields), metadata or None)


def _type(kinds: list[pa.DataType], rule: str) -> pa.DataType:
    """Return the type that holds all `kinds`, whatever they are. The functions below each take one family."""
    first = kinds[0]
    same = all(kind == first for kind in kinds)
    if any(map(types.is_extension, kinds)):
        if not same and (tensors := [kind for kind in kinds if isinstance(kind, pa.FixedShapeTensorType)]):
            return _tensor(tensors, kinds, rule)
        keep = same and first.extension_name != "awkward"
        return first if keep else _type([types.storage(kind) for kind in kinds], rule)
    if all(kind.num_fields or is_.is_struct(kind) for kind in kinds) and any(kind.num_fields for kind in kinds):
        return _nested(kinds, rule)
    if same:
        return first
    if any(map(is_.is_dictionary, kinds)):
        values = _type([kind.value_type if is_.is_dictionary(kind) else kind for kind in kinds], rule)
        if not all(map(is_.is_dictionary, kinds)):
            return values
        return pa.dictionary(_number([kind.index_type for kind in kinds]), values, all(kind.ordered for kind in kinds))
    return _scalar(kinds)


def _tensor(tensors: list[pa.DataType], kinds: list[pa.DataType], rule: str) -> pa.DataType:
    """Widen `kinds`, of which `tensors` are tensor types.

    Tensors are stored flat, so their shapes and axes are compared here: their storage would join even where those
    differ.
    """
    axes = [(kind.shape, kind.permutation or list(range(len(kind.shape)))) for kind in tensors]
    names = {tuple(kind.dim_names or ()) for kind in tensors}
    if any(each != axes[0] for each in axes) or len(names - {()}) > 1:
        raise ConflictError
    if len(tensors) < len(kinds):
        return _type([types.storage(kind) for kind in kinds], rule)
    shape, order = axes[0]
    values = _type([kind.value_type for kind in tensors], rule)
    return pa.fixed_shape_tensor(values, shape, list(max(names)) or None, None if order == sorted(order) else order)


def _scalar(kinds: list[pa.DataType]) -> pa.DataType:
    """Widen differing types that have no children."""
    if all(map(types.is_number, kinds)):
        return _number(kinds)
    if all(map(types.is_text, kinds)):
        return pa.large_string()
    if all(types.is_bytes(kind) or is_.is_fixed_size_binary(kind) for kind in kinds):
        return pa.large_binary()
    if all(map(is_.is_decimal, kinds)):
        scale = max(kind.scale for kind in kinds)
        digits = scale + max(kind.precision - kind.scale for kind in kinds)
        if digits <= 76:
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if all(map(is_.is_date, kinds)):
        return pa.date64()
    return _temporal(kinds)


def _temporal(kinds: list[pa.DataType]) -> pa.DataType:
    """Widen timestamps, times or durations to the finest unit. Time zones must agree, or all mean UTC."""
    if not any(all(map(test, kinds)) for test in (is_.is_timestamp, is_.is_time, is_.is_duration)):
        raise ConflictError
    finest = max(kinds, key=lambda kind: _UNITS.index(kind.unit))
    zones = {getattr(kind, "tz", None) for kind in kinds}
    if len(zones) == 1:
        return finest
    if all(zone and UTC.fullmatch(zone) for zone in zones):
        return pa.timestamp(finest.unit, "UTC")
    raise ConflictError


def _number(kinds: list[pa.DataType]) -> pa.DataType:
    """Return the narrowest type that holds every value of these integer and float types exactly."""
    signed, unsigned, floating = (
        max((kind.bit_width for kind in kinds if test(kind)), default=0)
        for test in (is_.is_signed_integer, is_.is_unsigned_integer, is_.is_floating)
    )
    if floating:
        for bits, holds in _EXACT_INTEGER_BITS.items():
            if bits >= floating and holds >= max(signed, unsigned):
                return getattr(pa, f"float{bits}")()
    elif not signed:
        return getattr(pa, f"uint{unsigned}")()
    elif unsigned < 64:
        return getattr(pa, f"int{max(signed, 2 * unsigned)}")()
    raise ConflictError


def _struct(kinds: list[pa.DataType], rule: str) -> pa.DataType:
    """Widen structs member by member. `rule` says what becomes of a member that only some of them have."""
    members: dict[str, list[pa.Field]] = {}
    for kind in kinds:
        for field in kind:
            members.setdefault(field.name, []).append(field)
    kept = [fields for fields in members.values() if rule != "common" or len(fields) == len(kinds)]
    if not kept or (rule == "strict" and any(len(fields) < len(kinds) for fields in kept)):
        raise ConflictError
    return pa.struct([widen(fields, rule, absent=len(fields) < len(kinds)) for fields in kept])


def _nested(kinds: list[pa.DataType], rule: str) -> pa.DataType:
    """Widen structs, lists or maps. Lists of different kinds become large lists, unless all have fixed sizes."""
    if all(map(is_.is_struct, kinds)):
        return _struct(kinds, rule)
    if not (all(map(types.is_list, kinds)) or all(map(is_.is_map, kinds))):
        raise ConflictError
    inner = [widen(fields, rule) for fields in zip(*map(types.children, kinds), strict=True)]
    shapes = {types.with_children(kind, inner) for kind in kinds}
    if len(shapes) == 1:
        return shapes.pop()
    if all(map(is_.is_fixed_size_list, kinds)):
        raise ConflictError
    return pa.map_(*inner) if is_.is_map(kinds[0]) else pa.large_list(inner[0])
