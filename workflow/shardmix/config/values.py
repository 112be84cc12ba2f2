"""The types of the config's values, for the fields in `model` and `sections`.

They accept a value in any of the ways people write it, such as `1e6`, `1/3`, `512MB`, or one text for a list.
"""

import re
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

if TYPE_CHECKING:
    import pyarrow as pa

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _exact(value: object) -> Fraction:
    """Return exactly the number that was written, so that 0.1 is one tenth."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        top, slash, bottom = str(value).partition("/")
        try:
            parts = Decimal(top), Decimal(bottom if slash else 1)
            if all(part.is_finite() and abs(part.adjusted()) < 40 for part in parts):
                return Fraction(parts[0]) / Fraction(parts[1])
        except (InvalidOperation, ZeroDivisionError):
            pass
    raise ValueError("should be a number")


def _plain(value: Fraction) -> int | float | str:
    """Return a fraction in the simplest form for JSON that `_exact` reads back unchanged."""
    if value.denominator == 1:
        return int(value)
    return float(value) if _exact(float(value)) == value else str(value)


def _whole(value: object) -> int:
    number = _exact(value)
    if number.denominator != 1:
        raise ValueError("should be a whole number")
    return int(number)


def _with_unit(value: object, units: dict[str, int], wanted: str) -> int:
    """Return a number times the factor of its unit. `wanted` describes a valid value, for the error message."""
    match = re.fullmatch(r"\s*([\d_.]+(?:e[+-]?\d+)?)\s*([a-z]*)\s*", str(value).lower())
    if match is None or match[2] not in units:
        raise ValueError(f"should be {wanted}")
    return int(_exact(match[1]) * units[match[2]])


def _count_or_auto(value: object) -> int | str:
    if value == "auto":
        return "auto"
    try:
        if (number := _whole(value)) >= 1:
            return number
    except ValueError:
        pass
    raise ValueError("should be 'auto' or a whole number of at least 1")


def _interval(value: tuple[Fraction, Fraction]) -> tuple[Fraction, Fraction]:
    if not 0 <= value[0] < value[1] <= 1:
        raise ValueError("should be [from, to] with 0 <= from < to <= 1")
    return value


def _positive(value: Fraction) -> Fraction:
    if value <= 0:
        raise ValueError("should be greater than 0")
    return value


def _text(value: object) -> object:
    """Let `2018` name a column or a folder."""
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _listed(value: object) -> object:
    """Let a single value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _dtype(alias: str) -> str:
    """Check the name of an Arrow type. Python's `str`, `int` and `float` are replaced by Arrow's names."""
    import pyarrow as pa

    alias = {"str": "string", "int": "int64", "float": "float64"}.get(alias, alias)
    try:
        pa.type_for_alias(alias)
    except ValueError:
        raise ValueError("should be a type such as string, bool, int32, float32, date32 or timestamp[ms]") from None
    return alias


@cache
def arrow_type(name: str) -> "pa.DataType":
    """Return the type that a value of `cast` names. It may also be a decimal, or a timestamp with a time zone."""
    import pyarrow as pa

    if decimal := re.fullmatch(r"decimal(?:128|256)?\((\d\d?), *(\d\d?)\)", name):
        digits, places = map(int, decimal.groups())
        if not max(1, places) <= digits <= 76:
            raise ValueError("should be decimal(DIGITS, PLACES), with 1 to 76 digits that include the places")
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, places)
    if zoned := re.fullmatch(r"timestamp\[(s|ms|us|ns), *(?:tz=)?(.+)\]", name):
        kind = pa.timestamp(*zoned.groups())
        try:
            pa.nulls(1, pa.int64()).fill_null(0).view(kind).cast(pa.string())
        except pa.ArrowInvalid:
            raise ValueError("should have a time zone such as UTC, Europe/Paris or +01:00") from None
        return kind
    if "list" in name.lower():
        raise ValueError("should be the type of the values within the lists, such as float32")
    try:
        kind = pa.type_for_alias(_dtype(name))
    except ValueError:
        kind = pa.null()
    if pa.types.is_null(kind) or pa.types.is_interval(kind):
        raise ValueError(
            'should be a type such as string, bool, int32, float32, date32, "timestamp[ms]", "timestamp[us, UTC]" or '
            '"decimal(12, 2)"'
        )
    # Parquet has no views, and shardmix chooses how texts are held in memory.
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _cast_type(name: str) -> str:
    arrow_type(name)
    return name


_NUMBER = WithJsonSchema({"type": ["number", "string"]})

Exact = Annotated[Fraction, PlainValidator(_exact), PlainSerializer(_plain), _NUMBER]
Share = Annotated[Exact, AfterValidator(_positive)]
Interval = Annotated[tuple[Exact, Exact], AfterValidator(_interval)]
Whole = Annotated[int, BeforeValidator(_whole), _NUMBER]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole), _NUMBER]
CountOrAuto = Annotated[Any, PlainValidator(_count_or_auto), _NUMBER]
Size = Annotated[
    int, Field(ge=1), BeforeValidator(lambda v: _with_unit(v, _BYTES, "a size such as 512MB or 2GiB")), _NUMBER
]
Duration = Annotated[
    int, BeforeValidator(lambda v: _with_unit(v, _SECONDS, "a duration such as 30s, 10m, 2h or 1d")), _NUMBER
]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Dtype = Annotated[str, AfterValidator(_dtype)]
CastType = Annotated[str, AfterValidator(_cast_type)]
Texts = Annotated[
    list[Text],
    Field(min_length=1),
    BeforeValidator(_listed),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
