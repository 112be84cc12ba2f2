"""Which values a cast takes, and what it makes of them. The deep check's own cast must agree in every case."""

import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmix.columns import cast
from shardmix.config.values import arrow_type
from shardmix.stages.verify import views

REFUSED = "refused"
NOON, MIDNIGHT = datetime(2024, 5, 1, 12), datetime(2024, 5, 1)

CASES = [
    (2**53 + 1, "int64", "float64", REFUSED),
    (2**53 + 2, "int64", "float64", 2.0**53 + 2),
    (2**63 - 1, "int64", "float64", REFUSED),
    (2**24 + 1, "int32", "float32", REFUSED),
    (2049, "int64", "float16", REFUSED),
    (10**6, "int64", "float16", REFUSED),
    (128, "int64", "int8", REFUSED),
    (-1, "int8", "uint64", REFUSED),
    (2**63, "uint64", "int64", REFUSED),
    (3.0, "float64", "int8", 3),
    (3.5, "float64", "int64", REFUSED),
    (math.nan, "float64", "int64", REFUSED),
    (math.inf, "float32", "int64", REFUSED),
    (2.0**63, "float64", "int64", REFUSED),
    (2.0**63, "float64", "uint64", 2**63),
    (0.1, "float64", "float32", 0.10000000149011612),
    (1e-300, "float64", "float32", 0.0),
    (1e300, "float64", "float32", REFUSED),
    (-math.inf, "float64", "float32", -math.inf),
    (70000.0, "float32", "float16", REFUSED),
    (1, "int64", "bool", True),
    (2, "int64", "bool", REFUSED),
    (0.5, "float64", "bool", REFUSED),
    (True, "bool", "float16", 1.0),
    (True, "bool", "decimal(3, 1)", Decimal(1)),
    (False, "bool", "string", "false"),
    ("TRUE", "string", "bool", True),
    ("0", "string", "bool", False),
    ("yes", "string", "bool", REFUSED),
    ("-7", "string", "int8", -7),
    ("7.0", "string", "int8", 7),
    *((text, "string", "int64", REFUSED) for text in ("007", "+7", " 7", "0x10", "", "7.5", "1,000", "nan", "1_0")),
    (str(2**128 + 5), "string", "int64", REFUSED),
    (str(2**64 - 1), "string", "uint64", 2**64 - 1),
    ("1.50", "string", "float64", 1.5),
    ("0.10000000000000001", "string", "float64", 0.1),
    ("-Inf", "string", "float32", -math.inf),
    ("01.5", "string", "float64", REFUSED),
    ("1e400", "string", "float64", REFUSED),
    (str(2**53 + 1), "string", "float64", REFUSED),
    (123456789012.0, "float64", "string", "123456789012"),
    (0.1, "float32", "string", "0.1"),
    (-7, "int64", "string", "-7"),
    (Decimal(0), "decimal(20, 10)", "string", "0.0000000000"),
    (Decimal("0.10"), "decimal(5, 2)", "float64", 0.1),
    (Decimal("0.12345678901234567891"), "decimal(38, 20)", "float64", REFUSED),
    (Decimal("2.00"), "decimal(5, 2)", "int8", 2),
    (Decimal("2.01"), "decimal(5, 2)", "int8", REFUSED),
    (Decimal("2.01"), "decimal(5, 2)", "decimal(50, 1)", REFUSED),
    (0.1, "float64", "decimal(5, 2)", Decimal("0.1")),
    (0.125, "float64", "decimal(5, 2)", REFUSED),
    (math.nan, "float64", "decimal(5, 2)", REFUSED),
    (999, "int64", "decimal(5, 2)", Decimal(999)),
    (1000, "int64", "decimal(5, 2)", REFUSED),
    (NOON, "timestamp[us]", "timestamp[s]", NOON),
    (NOON.replace(microsecond=1), "timestamp[us]", "timestamp[ms]", REFUSED),
    (datetime(3000, 1, 1), "timestamp[s]", "timestamp[ns]", REFUSED),
    (NOON, "timestamp[ms]", "timestamp[us, UTC]", NOON.replace(tzinfo=UTC)),
    (NOON.replace(tzinfo=UTC), "timestamp[ms, Asia/Tokyo]", "timestamp[ms, UTC]", NOON.replace(tzinfo=UTC)),
    (NOON, "timestamp[ms]", "date32", REFUSED),
    (MIDNIGHT, "timestamp[ms]", "date32", MIDNIGHT.date()),
    (date(2024, 5, 1), "date32", "timestamp[ms]", MIDNIGHT),
    (date(2024, 5, 1), "date32", "string", "2024-05-01"),
    ("2024-05-01T14:00:00+02:00", "string", "timestamp[ms, UTC]", NOON.replace(tzinfo=UTC)),
    ("2024-05-01T14:00:00+02:00", "string", "timestamp[ms]", REFUSED),
    ("01/05/2024", "string", "date32", REFUSED),
    (time(1, 2, 3, 4), "time64[us]", "time32[ms]", REFUSED),
    (timedelta(seconds=2), "duration[ms]", "duration[s]", timedelta(seconds=2)),
    ("é".encode(), "binary", "string", "é"),
    (b"\xff", "binary", "string", REFUSED),
]


def outcomes(value, kind, target):
    """What the run and the deep check make of a value that stands between nulls in a slice."""
    array = pa.array([value, None, value, None], arrow_type(kind))[1:]
    try:
        ours = cast.cast(array, arrow_type(target)).to_pylist()
    except cast.ChangedValueError as error:
        way_out = arrow_type(cast.type_name(cast.roomier(error.value, arrow_type(target))))
        is_explained = error.row == 1 and cast.spelled(error.value) and cast.holds(error.value, way_out)
        ours = [None, REFUSED, None] if is_explained else error
    try:
        theirs = views.expected(array, arrow_type(target)).to_pylist()
    except (ValueError, ArithmeticError):
        theirs = [None, REFUSED, None]
    return ours, theirs


def test_single_values():
    for value, kind, target, wanted in CASES:
        assert cast.obstacle(arrow_type(kind), arrow_type(target)) is None
        assert outcomes(value, kind, target) == ([None, wanted, None],) * 2, (value, kind, target)


CODES = {"int8": "b", "uint8": "B", "int32": "i", "int64": "q", "uint64": "Q"}
CODES |= {"float16": "e", "float32": "f", "float64": "d"}
EDGES = st.builds(
    lambda sign, bits, step: sign * 2**bits + step,
    st.sampled_from([1, -1]),
    st.sampled_from([0, 7, 8, 11, 16, 24, 31, 53, 63, 64]),
    st.sampled_from([-1, 0, 1, 2, 0.5]),
)


def packed(number, kind):
    """The number as Python's `struct` stores it in this type, or REFUSED."""
    try:
        number = float(number) if "float" in kind else int(number)
        return struct.unpack(f"<{CODES[kind]}", struct.pack(f"<{CODES[kind]}", number))[0]
    except (OverflowError, struct.error):
        return REFUSED


@given(EDGES | st.floats(allow_nan=False), st.sampled_from(list(CODES)))
def test_numbers_against_struct(number, kind):
    if (value := packed(number, kind)) is REFUSED:
        return
    for target in CODES:
        wanted = packed(value, target)
        if wanted != value and not ("float" in kind and "float" in target):
            wanted = REFUSED
        assert outcomes(value, kind, target) == ([None, wanted, None],) * 2, target


def test_what_lies_below_a_null_list_is_no_value():
    values, mask = pa.array([1.0, 2.0, 0.5, math.nan, 3.0, 4.0]), pa.array([False, True, False])
    for lists in (
        pa.LargeListArray.from_arrays([0, 2, 4, 6], values, mask=mask),
        pa.FixedSizeListArray.from_arrays(values, 2, mask=mask),
    ):
        for function in (cast.cast, views.expected):
            assert function(lists, pa.int8()).to_pylist() == [[1, 2], None, [3, 4]]
            assert function(lists[1:2], pa.int8()).to_pylist() == [None]


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("int64", "timestamp[s]"),
        ("timestamp[s]", "int64"),
        ("timestamp[s]", "timestamp[s, Europe/Paris]"),
        ("timestamp[s, Europe/Paris]", "date32"),
        ("duration[s]", "string"),
        ("binary", "int64"),
    ],
)
def test_a_cast_that_would_be_a_guess(kind, target):
    assert cast.obstacle(arrow_type(kind), arrow_type(target))
