"""Generated expressions against plain Python arithmetic."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import assume, given, note, reject, settings
from hypothesis import strategies as st

from shardmix.columns import sql
from shardmix.errors import InputError

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
ROWS = 24
MANY = settings(max_examples=2 * settings.default.max_examples)


def make_table():
    """Extreme and small values of each type. Each also comes as a list, and as a column that has no null."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 4, ROWS)
    pools = {name: [0, 1, 2, 7, 100, int(np.iinfo(name).min), int(np.iinfo(name).max)] for name in INTEGERS}
    pools |= {name: [*pool, -1, -7] for name, pool in pools.items() if name[0] == "i"}
    pools |= {name: [0.0, 0.5, -7.25, 3.0, 100.0, math.nan, math.inf] for name in ("float32", "float64")}
    columns, fields = [], []
    for name, pool in pools.items():
        kind = pa.type_for_alias(name)

        def draw(count, pool=pool, blank=True):
            return [[*pool, None][index] for index in rng.integers(0, len(pool) + blank, count)]

        lists = [None if rng.random() < 0.1 else draw(length) for length in lengths]
        columns += [draw(ROWS), draw(ROWS, blank=False), lists, [draw(length, blank=False) for length in lengths]]
        fields += [
            pa.field(name, kind),
            pa.field(f"{name}_full", kind, nullable=False),
            pa.field(f"{name}_list", pa.list_(kind)),
            pa.field(f"{name}_full_list", pa.list_(pa.field("item", kind, nullable=False)), nullable=False),
        ]
    return pa.table(columns, schema=pa.schema(fields))


TABLE = make_table()
FRAME, RECORDS = pl.DataFrame(TABLE), TABLE.to_pylist()


@dataclass
class Case:
    text: str
    value: Callable  # of a row


class TooLargeError(Exception):
    pass


def on_items(function):
    """The function with SQL's nulls, for each item of a list."""

    def apply(*values):
        lists = [value for value in values if isinstance(value, list)]
        if lists:
            return [apply(*(v[k] if isinstance(v, list) else v for v in values)) for k in range(len(lists[0]))]
        result = None if None in values else function(*values)
        if isinstance(result, int) and abs(result) >= 10**37:
            raise TooLargeError
        return result

    return apply


def step(form, function, *parts, of_lists=()):
    """`of_lists` are the parts that are lists. If one is null, so is the result."""

    def value(row):
        if any(part.value(row) is None for part in of_lists):
            return None
        return function(*(part.value(row) for part in parts))

    return Case(form.format(*(part.text for part in parts)), value)


def remainder(a, b):
    if isinstance(a, int) and isinstance(b, int):
        return None if b == 0 else abs(a) % abs(b) * (-1 if a < 0 else 1)
    return math.nan if b == 0 or math.isinf(a) else math.fmod(a, b)


def quotient(a, b):
    return a / b if b else math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1, b)


def compared(function):
    return on_items(lambda a, b: None if a != a or b != b else function(a, b))


def both(a, b):
    return False if False in (a, b) else None if None in (a, b) else True


def either(a, b):
    return True if True in (a, b) else None if None in (a, b) else False


ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": remainder}
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = ORDERINGS | {"=": operator.eq, "<>": operator.ne}


@st.composite
def columns(draw, kinds, suffix=""):
    name = draw(st.sampled_from([f"{kind}{full}{suffix}" for kind in kinds for full in ("", "_full")]))
    return Case(name, operator.itemgetter(name))


def constants(*values):
    return st.sampled_from(values).map(lambda value: Case(f"({value})", lambda row: value))


def binary(operations, left, right, lift=on_items, lists=()):
    def build(name, *parts):
        return step(f"({{}} {name} {{}})", lift(operations[name]), *parts, of_lists=[parts[k] for k in lists])

    return st.builds(build, st.sampled_from(list(operations)), left, right)


def unary(form, function, parts):
    return parts.map(lambda part: step(form, function, part))


def numbers(leaves, operations):
    def extend(inner):
        def branch(test, a, b):
            text = f"CASE WHEN {test.text} THEN {a.text} ELSE {b.text} END"
            return Case(text, lambda row: (a if test.value(row) else b).value(row))

        return st.one_of(
            binary(operations, inner, inner),
            binary(operations, leaves, inner),
            unary("abs({})", on_items(abs), inner),
            unary("(-{})", on_items(operator.neg), inner),
            st.builds(branch, binary(COMPARISONS, inner, leaves, compared), inner, inner),
            st.builds(lambda a, b: step("coalesce({}, {})", lambda a, b: b if a is None else a, a, b), inner, inner),
        )

    return extend(st.recursive(leaves, extend, max_leaves=3))


def lists(leaves, scalars, operations):
    def extend(inner):
        return st.one_of(
            binary(operations, inner, inner, lists=[0, 1]),
            binary(operations, inner, scalars, lists=[0]),
            binary(operations, scalars, inner, lists=[1]),
            unary("abs({})", on_items(abs), inner),
        )

    return extend(st.recursive(leaves, extend, max_leaves=2))


INTEGER_LEAVES = columns(INTEGERS) | constants(0, 1, 3, -2, 10, 200, 70_000, 2**40)
INTEGER = numbers(INTEGER_LEAVES, ARITHMETIC)
# Python has no float32, so those are widened first. A float has no more than 53 bits of an integer.
WIDENED = columns(["float32", "int8", "uint16", "int32"]).map(
    lambda part: step("({} * CAST(1 AS DOUBLE))", on_items(float), part)
)
FLOAT_LEAVES = columns(["float64"]) | WIDENED
FLOAT_LEAVES |= binary(ARITHMETIC, FLOAT_LEAVES, constants(0.1, -2.5, 3))
FLOAT = numbers(FLOAT_LEAVES, ARITHMETIC | {"/": quotient})
INTEGER_LIST = lists(columns(INTEGERS, "_list"), INTEGER_LEAVES, ARITHMETIC)
FLOAT_LIST = lists(columns(["float64"], "_list"), FLOAT_LEAVES, ARITHMETIC | {"/": quotient})
SUM = unary("array_sum({})", lambda items: None if items is None else sum(filter(None, items)), INTEGER_LIST)


def chain(low, first, middle, second, high):
    def value(a, b, c):
        return both(compared(ORDERINGS[first])(a, b), compared(ORDERINGS[second])(b, c))

    return step(f"({{}} {first} {{}} {second} {{}})", value, low, middle, high)


LIMITS, ORDERING = constants(-7.25, 0, 0.5, 100), st.sampled_from(list(ORDERINGS))
CONDITION = st.recursive(
    st.one_of(
        binary(COMPARISONS, INTEGER | SUM, INTEGER_LEAVES, compared),
        binary(COMPARISONS, FLOAT | columns(["float32"]), FLOAT_LEAVES | LIMITS, compared),
        st.builds(chain, LIMITS, ORDERING, columns([*INTEGERS, "float32", "float64"]), ORDERING, LIMITS),
        unary("({} IN (0, 0.5, 3))", on_items(lambda a: None if a != a else a in (0, 0.5, 3)), FLOAT),
        unary("({} IS NULL)", lambda a: a is None, INTEGER | FLOAT),
    ),
    lambda inner: st.one_of(
        binary({"AND": both, "&": both, "OR": either, "|": either}, inner, inner, lift=lambda function: function),
        unary("(NOT {})", on_items(operator.not_), inner),
        unary("(~{})", on_items(operator.not_), inner),
    ),
    max_leaves=3,
)


def spelled(value):
    """The value in a form in which two NaN are equal, and so are 0.0 and -0.0."""
    return [spelled(item) for item in value] if isinstance(value, list) else "NaN" if value != value else value


def flat(values):
    return [item for value in values for item in (value if isinstance(value, list) else [value]) if item is not None]


@pytest.mark.parametrize(
    "cases",
    [INTEGER, FLOAT, CONDITION, INTEGER_LIST | SUM, FLOAT_LIST],
    ids=["integers", "floats", "conditions", "lists of integers", "lists of floats"],
)
@MANY
@given(data=st.data())
def test_against_python(cases, data):
    case = data.draw(cases)
    note(case.text)
    assume(sql.columns(case.text))
    try:
        expected = [case.value(row) for row in RECORDS]
    except TooLargeError:
        reject()
    field = sql.Scope(TABLE.select(sql.columns(case.text)).schema).derive("result", case.text)
    item = field.type.value_field if field.type.num_fields else field
    limits = np.iinfo(str(item.type)) if pa.types.is_integer(item.type) else None
    fits = [not limits or all(limits.min <= number <= limits.max for number in flat([value])) for value in expected]
    if not all(fits):
        with pytest.raises(InputError, match="cannot hold"):
            sql.evaluate(case.text, FRAME, "a.parquet")
        digits = sql.evaluate(f"CAST(CAST({case.text} AS HUGEINT) AS DECIMAL(38, 0))", FRAME, "a.parquet")
        assert digits.to_list() == expected
    result = sql.evaluate(case.text, FRAME.filter(fits), "a.parquet")
    assert spelled(result.to_list()) == spelled([value for value, fit in zip(expected, fits, strict=True) if fit])
    assert field.nullable or None not in expected
    assert item.nullable or all(None not in value for value in expected if isinstance(value, list))
