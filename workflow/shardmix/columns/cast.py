"""The config's `cast`: giving a column the type that the user names, and refusing where that would change a value.

The named type is that of the innermost values, so lists and tensors keep their shape. Arrow's own safe cast is not
enough: it turns 2 into true, "007" into 7, 1e300 into infinity and an afternoon into a date.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import nulls
from shardmix.columns.widen import UTC

_NUMBER = r"^-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?$"  # A leading zero or plus marks a code, as in "007".
_NOT_FINITE = r"(?i)^-?(nan|inf|infinity)$"
# The CSV reader puts this key into the metadata of a column whose numbers it hands over as text, so that no float
# rounds them before their cast. The column that the cast makes does not have it.
NUMBERS_AS_TEXT = b"shardmix.numbers_as_text"


class ChangedValueError(Exception):
    """A cast would change `value`, an array of one element, which is in this row of the array."""

    def __init__(self, row: int, value: pa.Array) -> None:
        super().__init__(row, value)
        self.row, self.value = row, value


def innermost(kind: pa.DataType) -> pa.DataType:
    """Return the type of the values within any lists, tensors and dictionaries."""
    kind = types.storage(kind)
    holds_values = types.is_list(kind) or is_.is_dictionary(kind) or is_.is_run_end_encoded(kind)
    return innermost(kind.value_type) if holds_values else kind


def cast_type(kind: pa.DataType, target: pa.DataType) -> pa.DataType:
    """Return the type that a column of the type `kind` has once its values are cast to `target`."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.fixed_shape_tensor(target, kind.shape, kind.dim_names, kind.permutation)
    if not types.is_list(kind := types.storage(kind)):
        return target
    inner = kind.value_field
    return types.with_children(kind, [pa.field(inner.name, cast_type(inner.type, target), inner.nullable)])


def is_numeric(kind: pa.DataType) -> bool:
    """Whether its values are numbers of any kind. Booleans count as 0 and 1."""
    return bool(types.is_number(kind) or is_.is_decimal(kind) or is_.is_boolean(kind))


def _is_binary(kind: pa.DataType) -> bool:
    return bool(types.is_bytes(kind) or is_.is_fixed_size_binary(kind))


def _is_moment(kind: pa.DataType) -> bool:
    return bool(is_.is_timestamp(kind) or is_.is_date(kind))


def obstacle(kind: pa.DataType, target: pa.DataType) -> str | None:
    """Say why no column of the type `kind` can be cast to `target`, or give None if that depends on its values."""
    kind = innermost(kind)
    if is_.is_nested(kind):
        return "cast does not reach into structs and maps"
    if _is_moment(kind) and _is_moment(target):
        zones = [zone for each in (kind, target) if (zone := getattr(each, "tz", None))]
        is_guess = len(zones) == 1 and not UTC.fullmatch(zones[0])
        return "only UTC can be added or removed as a time zone" if is_guess else None
    alike = any(test(kind) and test(target) for test in (is_numeric, _is_binary, is_.is_time, is_.is_duration))
    is_written = types.is_text(target) and not is_.is_duration(kind) and not is_.is_interval(kind)
    is_parsed = types.is_text(kind) and not is_.is_duration(target) and not is_.is_time(target)
    return None if is_.is_null(kind) or alike or is_written or is_parsed else "these types hold different things"


def cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast the innermost values of an array that has its type in transit. Raises ChangedValueError for the first
    value that would change.
    """
    target = types.roomy(pa.field("", target)).type
    try:
        return _cast(array, target)
    except pa.ArrowInvalid:
        row = _first_refused(array, target)
        values = array.slice(row, 1)
        while types.is_list(values.type):
            values = values.flatten()
        raise ChangedValueError(row, values.slice(_first_refused(values, target), 1)) from None


def holds(values: pa.Array, target: pa.DataType) -> bool:
    """Whether these values can be cast to `target`."""
    try:
        return obstacle(values.type, target) is None and _cast(values, target) is not None
    except pa.ArrowInvalid:
        return False


def type_name(kind: pa.DataType) -> str:
    """Spell the type of a column's innermost values as `cast` takes it. Arrow's `float` would mean float64 there."""
    kind = innermost(kind)
    if is_.is_floating(kind):
        return f"float{kind.bit_width}"
    if is_.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    if is_.is_date(kind):
        return f"date{kind.bit_width}"
    return "string" if types.is_text(kind) else "binary" if _is_binary(kind) else str(kind).replace("tz=", "")


def roomier(value: pa.Array, refused: pa.DataType) -> pa.DataType:
    """Find a type like `refused` that holds the value, or else give the value's own."""
    candidates = []
    if is_numeric(refused):
        candidates = [pa.float64(), pa.int64()] if is_.is_floating(refused) else [pa.int64(), pa.float64()]
    elif _is_moment(refused):
        zones = [getattr(refused, "tz", None), None, "UTC"]
        candidates = [pa.timestamp(unit, zone) for zone in zones for unit in ("us", "ns")]
    return next((kind for kind in candidates if holds(value, kind)), value.type)


def spelled(value: pa.Array) -> str:
    """Show the one element of an array in a message."""
    if is_.is_temporal(value.type):
        return str(value.cast(pa.string())[0])
    return str(value[0].as_py()) if is_numeric(value.type) else repr(value[0].as_py()[:80])


def _first_refused(array: pa.Array, target: pa.DataType) -> int:
    """Find the first row that cannot be cast by bisection, since Arrow's errors do not name it."""
    low, high = 0, len(array)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(array[low:middle], target) else (low, middle)
    return low


def _require(condition: object) -> None:
    if not condition:
        raise pa.ArrowInvalid("a value would change")


def _all(mask: pa.Array) -> bool:
    """Whether the mask is true wherever it is not null."""
    return bool(pc.all(mask, min_count=0).as_py())


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    kind = array.type
    if types.is_list(kind):
        return _cast_lists(array, target)
    if kind == target:
        return array
    if is_.is_null(kind):
        return pa.nulls(len(array), target)
    if types.is_text(target):
        return _as_text(array)
    if not is_numeric(target):
        result = array.cast(target)
        _require(not is_.is_temporal(kind) or result.cast(kind).equals(array))
        return result
    if types.is_text(kind):
        return _parsed(array, target)
    if is_.is_decimal(kind) or is_.is_decimal(target):
        result = _parsed(_as_text(array.cast(pa.int8()) if is_.is_boolean(kind) else array), target)
        _require(not is_.is_floating(target) or _parsed(_as_text(result), kind).equals(array))
        return result
    return _cast_numbers(array, target)


def _cast_lists(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Whatever lies below a null list is no value, and is left out."""
    kind, values = cast_type(array.type, target), _cast(array.flatten(), target)
    mask = array.is_null() if array.null_count else None
    if not is_.is_fixed_size_list(kind):
        offsets = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum(dtype=np.int64))
        return pa.LargeListArray.from_arrays(offsets, values, type=kind, mask=mask)
    if not len(values):
        return nulls(kind, len(array)) if kind.list_size else array.cast(kind)
    if mask is not None:  # A null still takes up room, which the values of another row fill.
        rows = (array.is_valid().to_numpy(False).cumsum() - 1).clip(0)
        values = values.take((rows[:, None] * kind.list_size + np.arange(kind.list_size)).ravel())
    return pa.FixedSizeListArray.from_arrays(values, type=kind, mask=mask)


def _cast_numbers(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast among integers, floats and booleans, which count as 0 and 1."""
    old = array.drop_null().to_numpy(False) if array.null_count else array.to_numpy(False)
    with np.errstate(all="ignore"):
        new = old.astype(target.to_pandas_dtype())
    if not is_.is_floating(target):
        low, high = (0, 1) if is_.is_boolean(target) else (np.iinfo(new.dtype).min, np.iinfo(new.dtype).max)
        # Python compares a float with an integer exactly, which NumPy does not. A NaN fails the comparison.
        _require(not len(old) or (low <= old.min().item() and old.max().item() <= high))
        _require(not is_.is_floating(array.type) or (np.floor(old) == old).all())
    elif is_.is_floating(array.type):
        _require(np.isinf(new).sum() == np.isinf(old).sum())
    else:
        _require_exact(new, lambda places: old[places].tolist())
    if not array.null_count:
        return pa.array(new)
    missing = array.is_null().to_numpy(False)
    spread = np.zeros(len(array), new.dtype)
    spread[~missing] = new
    return pa.array(spread, mask=missing)


def _require_exact(floats: np.ndarray, integers_at: Callable[[np.ndarray], list[int]]) -> None:
    """Compare floats with the integers that they were made of, where they are too large to be sure of."""
    places = np.flatnonzero(np.abs(floats) >= 2 ** (np.finfo(floats.dtype).nmant + 1))
    _require(floats[places].tolist() == integers_at(places))


def _as_text(array: pa.Array) -> pa.Array:
    """A whole float is written as the integer is, so that 7.0 and 7 give the same text."""
    texts = array.cast(pa.large_string())
    if is_.is_floating(array.type):
        wide = array.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        return pc.if_else(is_whole, pc.if_else(is_whole, wide, 0).cast(pa.int64()).cast(texts.type), texts)
    if is_.is_decimal(array.type):  # Arrow writes small ones, and even zero, with an exponent.
        has_exponent = pc.match_substring(texts, "E").fill_null(False)
        plain = [f"{value:f}" for value in array.filter(has_exponent).to_pylist()]
        return pc.replace_with_mask(texts, has_exponent, pa.array(plain, texts.type))
    return texts


def _parsed(texts: pa.Array, target: pa.DataType) -> pa.Array:
    """Read numbers from text. A fraction becomes the nearest float, and all else must fit exactly."""
    is_number = pc.match_substring_regex(texts, _NUMBER)
    if is_.is_boolean(target):
        return _cast_numbers(_parsed(texts, pa.int8()), target) if _all(is_number) else texts.cast(target)
    if is_.is_floating(target):
        _require(_all(pc.or_(is_number, pc.match_substring_regex(texts, _NOT_FINITE))))
        floats = texts.cast(target)
        _require(_all(pc.is_finite(floats.filter(is_number).cast(pa.float64()))))
        is_whole = pc.match_substring_regex(texts, r"^-?\d+$").fill_null(False)
        whole = texts.filter(is_whole)
        _require_exact(floats.filter(is_whole).to_numpy(), lambda at: list(map(int, whole.take(at).to_pylist())))
        return floats
    _require(_all(is_number))
    exact = texts.cast(target if is_.is_decimal(target) else pa.decimal128(38, 0))
    # Arrow lets a number with too many digits wrap around, which a rough comparison shows.
    got, written = (each.cast(pa.float64()).drop_null().to_numpy() for each in (exact, texts))
    _require(np.allclose(got, written, rtol=1e-9, atol=0))
    return exact.cast(target)
