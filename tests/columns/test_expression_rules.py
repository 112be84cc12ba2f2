"""The rules of expressions, one case at a time, and the examples in their page of the manual."""

import json
import re
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

import kit
from shardmix.columns import sql
from shardmix.errors import InputError

NAN = float("nan")
TABLE = pa.table(
    {
        "b": pa.array([100, -128, None], pa.int8()),
        "u": pa.array([3, 200, 0], pa.uint8()),
        "i": pa.array([100, -7, 2], pa.int32()),
        "w": pa.array([4_000_000_000, 2, 0], pa.uint32()),
        "n": pa.array([2**62, -7, 0], pa.int64()),
        "f": pa.array([0.1, -7.5, 2], pa.float32()),
        "x": [250, 120, NAN],
        "d": pa.array([Decimal("1.10"), Decimal("-2.25"), None], pa.decimal128(9, 2)),
        "t": [True, False, None],
        "s": ["a b", "12", None],
        "day": [date(2024, 1, 31), date(2020, 2, 29), None],
        "at": [datetime(2024, 1, 31, 5), datetime(2020, 2, 29), None],
        "point": [{"a": 1, "b": [1, 2]}, {"a": 2, "b": []}, None],
        "l": pa.array([[4, -7.5], [], None], pa.list_(pa.float32())),
        "k": pa.array([[100, -7], [1], None], pa.list_(pa.int8())),
        "big": pa.array([[2**31 - 1] * 2, [1], []], pa.list_(pa.int32())),
        "pair": pa.array([[100, 100], [1, 2], [0, 3]], pa.list_(pa.int8(), 2)),
        "nested": [[[1, 4], [9]], [None, []], None],
    }
)


def computed(text, table=TABLE):
    sql.Scope(table.schema).derive("result", text)
    return sql.evaluate(text, pl.DataFrame(table), "a.parquet")


def refusal(text):
    with pytest.raises(InputError) as caught:
        computed(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("100 < x < 150", [False, True, None]),
        ("300 >= x > 200 > i", [True, False, None]),
        ("NOT 0 < i <= 2", [True, True, False]),
        ("(i > 0) & (i > 50)", [True, False, False]),
        ("~(i > 0) | ~t", [False, True, None]),
        ("array_contains(list_transform(l, lambda v: v * 0 + f), 0.1)", [True, False, None]),
        ("~i", [-101, 6, -3]),
        ("x > 200", [True, False, None]),
        ("x > 200.5", [True, False, None]),
        ("x NOT IN (1, 120.0)", [True, False, None]),
        ("x NOT IN (1, i + 150)", [False, True, None]),
        (f"x IN ({'0, ' * 30}120.0) OR s IN ({', '.join(map(repr, ['{}'] * 30))}, 'a b')", [True, True, None]),
        ("x NOT BETWEEN 0 AND 200", [True, False, None]),
        ("CASE WHEN x > 200 THEN 1 ELSE 0 END", [1, 0, 0]),
        ("if(x > 200, 1, 0)", [1, 0, 0]),
        ("list_filter(sqrt(l), lambda v: v > 0)", [[2], [], None]),
        ("u - 10 < 0", [True, False, True]),
        ("-u < 0", [True, True, False]),
        ("-abs(1) < u AND u < pow(2, 8)", [True, True, True]),
        ("abs(b) > 0", [True, True, None]),
        ("b * 2 IN (200)", [True, False, None]),
        ("w * w * w % 1000003", [4_000_000_000**3 % 1000003, 8, 0]),
        ("n * 4 > 0", [True, False, False]),
        ("pow(b, 2) / 2", [5000, 8192, None]),
        ("pow(2, 40)", [2**40] * 3),
        ("pow(u, -1) > 0.3", [True, False, True]),
        ("b // -1", [-100, 128, None]),
        ("s || (b * 2)", ["a b200", "12-256", None]),
        ("array_sum(big) > 0", [True, True, False]),
        ("array_sum(k * k)", [10049, 1, None]),
        ("array_dot_product(pair, pair) / 1", [20000, 5, 9]),
        ("CASE WHEN b BETWEEN -9 AND 9 THEN b * 2 ELSE b END", [100, -128, None]),
        ("1.0 / 3000000 * i", [1 / 3000000 * i for i in (100, -7, 2)]),
        ("i / 0.25", [400, -28, 8]),
        ("0.5 * i", [50.0, -3.5, 1.0]),
        ("l * 0.5", [[2, -3.75], [], None]),
        ("array_contains(l, 4.0)", [True, False, None]),
        ("1_000 + i", [1100, 993, 1002]),
        ("k % 3", [[1, -1], [1], None]),
        ("l % 2", [[0, -1.5], [], None]),
        ("k // 2", [[50, -3], [0], None]),
        ("(k % 3 + 3) % 3", [[1, 2], [1], None]),
        ("sqrt(nested)", [[[1, 2], [3]], [None, []], None]),
        ("abs(pair - i)", [[0, 0], [8, 9], [2, 1]]),
        ("pair[-1] + array_length(pair)", [102, 4, 5]),
        ("k[array_length(k) - 1]", [100, None, None]),
        ("point.b[2]", [2, None, None]),
        ("s <> 'a b' AND CAST(s AS INT) > 3", [False, True, None]),
        ("s = 'a b' OR CAST(s AS INT) > 30", [True, False, None]),
        ("coalesce(nullif(i, -7), CAST(s AS INT))", [100, 12, 2]),
        ("CASE WHEN s = 'a b' THEN 0 WHEN CAST(s AS INT) > 3 THEN 1 END", [0, 1, None]),
        ("CASE WHEN i < 0 THEN list_transform(k, lambda v: CAST(s AS INT)) END", [None, [12], None]),
        ("CASE WHEN array_length(k) = array_length(l) THEN k + l END", [[104, -14.5], None, None]),
        ("CASE WHEN n < 9 THEN n * n * n END", [None, -343, 0]),
    ],
)
def test_values(text, values):
    assert computed(text).to_list() == values


@pytest.mark.parametrize(
    "texts",
    [
        "f * 2; f * 0.1; f / 3; f + 1e-1; f * (0.1 + 0.2); f * (1.0 / 2); pi() * f; f * ln(i); i + 1; i / 3; i // 3",
        "i % 3; -f; f % 2; pow(i, 2); pow(f, 0.5); sqrt(i); round(f, 1); floor(f); u + 1000; t + t; t * f; 1; 'a'",
        "f = 0.1; f > 0.1; f IN (0.1, 2); f BETWEEN 0 AND 0.1; i > 0.5; t = 1; i > 0 = t; (i > 0) + (u > 0) >= 2",
        "i & 4 = 4; i | 1; i XOR 3; t XOR true; NOT i; sign(u) AND sign(w); x = 'NaN'::double; x IS DISTINCT FROM 1",
        "coalesce(f, 0.1); greatest(f, 0.1); if(t, f, 0.1); nullif(f, 0.1); f * CASE WHEN t THEN 0.1 ELSE 2 END",
        "CASE i WHEN 2 THEN 'two' WHEN 100 THEN 1.50 END; CASE WHEN t THEN b ELSE 1000 END; coalesce(l, [1e0]); NULL",
        "d * 0.5; d / 3; d + i * 0.5; d * (1 + 0.05); d > 1.1; CAST(0.1 AS DECIMAL(20, 19)); s || 1.50; i AS other",
        "upper(s); s LIKE 'a%'; s NOT ILIKE 'A_'; s ~ '^1'; substring(s FROM 2 FOR 1); trim(BOTH 'a' FROM s)",
        "position('b' IN s); split_part(s, ' ', 2); concat_ws('-', s, i); TRY_CAST(s AS INT); normalize(s, NFC)",
        "day + INTERVAL '1 month'; at - INTERVAL 2 DAY; day > DATE '2021-01-01'; extract(year FROM at); at::date",
        "quarter(at); strftime(day, '%Y'); date_diff('day', day, at); day IN (DATE '2020-02-29')",
        "point.a; (point.b)[1]; point->>'a'; {'a': i}; [1, 2]; l * 2; l / 3; l / f; l * i; k / 2; k * i; l = l; k[-1]",
        "array_sum(l); array_sum(k); array_mean(k); array_reverse(l); 1 = ANY(k); CAST(k AS INT[]); pair * 1e0",
        'list_transform(l, lambda v: v * f); list_filter(k, lambda v: v > 0); "i" /* note */ - 1 -- note',
    ],
)
def test_what_polars_gets_right_keeps_its_values_and_types(texts):
    for text in texts.split("; "):
        expected = pl.DataFrame(TABLE).with_columns(result=pl.sql_expr(text))["result"]
        result = computed(text)
        assert (text, result.dtype, repr(result.to_list())) == (text, expected.dtype, repr(expected.to_list()))


@pytest.mark.parametrize(
    ("text", "message", "mended"),
    [
        ("i > 0 & i > 50", "(a > 0) & (b > 0)", "(i > 0) & (i > 50)"),
        ("i > 0 | u IN (0, 1)", "a > 0 OR b > 0", "i > 0 OR u IN (0, 1)"),
        ("i BETWEEN 0 AND 1 & u < 1", "binds tighter", "i BETWEEN 0 AND 1 AND u < 1"),
        ("(i > 0) & i > 50", "Int32 beside &", "(i > 0) & (i > 50)"),
        ("i = 1 OR 2", "Int32 beside OR", "i = 1 OR i = 2"),
        ("i = u = 1", "a = b AND b = c", "i = u AND u = 1"),
        ("(100 < x) < 150", "x > 100 AND x < 150", "x > 100 AND x < 150"),
        ("i AND u", "a <> 0 AND b <> 0", "i <> 0 AND u <> 0"),
        ("i & 'one'", "no text", "i & 1"),
        ("l[0]", "counts from 1", "l[1]"),
        ("array_get(l, 1 - 1)", "counts from 1", "l[-1]"),
        ("l[u - 3]", "l[i + 1]", "l[u - 3 + 1]"),
        ("l[u - 3]", "l[NULLIF(i, 0)]", "l[NULLIF(u - 3, 0)]"),
        ("l > 0", "list_transform(l, lambda v:", "list_transform(l, lambda v: v > 0)"),
        ("k + l", "lengths, 1 and 0", "CASE WHEN array_length(k) = array_length(l) THEN k + l END"),
        ("n * n * n > 0", "CAST(a AS DOUBLE)", "CAST(n AS DOUBLE) * n * n > 0"),
        ("pow(2, i) > 0", "pow(CAST(a AS DOUBLE), b)", "pow(CAST(2 AS DOUBLE), i) > 0"),
        ("x IS NAN", "isnan(x)", "isnan(x)"),
        ("x--1", "x - -1", "x - -1"),
        ("x > 1 t", "`t` cannot follow", "x > 1 AND t"),
        ("s = 'a", "quote at character 5", "s = 'a'"),
        ("(" * 70 + "i" + ")" * 70, "64 deep", "(" * 60 + "i" + ")" * 60),
        ("abs(" * 70 + "i" + ")" * 70, "64 deep", "abs(1 * " * 30 + "i" + ")" * 30),
        ("4 <> ANY(l)", "NOT array_contains(l, x)", "NOT array_contains(l, 4)"),
        ("0 < ANY(l)", "list_filter", "array_length(list_filter(l, lambda v: v > 0)) > 0"),
        ("day + INTERVAL '12 hours'", "CAST(d AS TIMESTAMP)", "CAST(day AS TIMESTAMP) + INTERVAL '12 hours'"),
        ("day - INTERVAL '1 day 5 seconds'", "part of a day", "day - INTERVAL '2 days 3 months 2 weeks'"),
    ],
)
def test_a_refusal_gives_a_form_that_works(text, message, mended):
    assert message in refusal(text)
    assert len(computed(mended)) == len(TABLE)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("b * 2", 200),
        ("-b", -100),
        ("abs(b)", 100),
        ("u - 10", -7),
        ("pow(b, 2)", 10_000),
        ("w * w * w", float(4_000_000_000**3)),
        ("n + n", float(2**63)),
        ("k * 2", [200, -14]),
        ("pair + pair", [200, 200]),
        ("list_transform(k, lambda v: v + 100)", [200, 93]),
        ("array_sum(big)", 2**32 - 2),
        ("CASE WHEN t THEN b + b ELSE b END", 200),
    ],
)
def test_an_integer_that_does_not_fit_names_a_cast_that_works(text, first):
    message = refusal(text)
    assert message.startswith(f"a.parquet: `{text}` gives")
    assert computed(re.search(r"Write (CAST.*)\.$", message)[1]).to_list()[0] == first


@pytest.mark.parametrize(
    ("texts", "in_where", "in_derive"),
    [
        ("i > 0; i > 0.5; s = 'a'; i % 3 = 0; i IN (1, 2); t = 1; d * 0.5 > 1; l[1] IS NULL", False, False),
        ("x > 200; x < 0.5; x BETWEEN 1.5 AND 2; f * 0.5 > 1; NOT x > 1; x < 1.5 OR x = 2.5", False, True),
        ("x > 0.5; NOT x < 0.5; x <> 0.5; x NOT IN (0.5); 0 < i < 9; u - 10 < 0; 0.5 * i > 1", True, True),
        ("f * 0.5; l / f; sqrt(x) + 1; i / 2; b + 1000; 1; CASE WHEN x < 1 THEN 1 END; array_sum(k)", None, False),
        ("i * 2; -b; 0.5; k % 2; k // 2; l[i]; array_sum(big); CASE WHEN x > 1 THEN 1 END; pow(2, 40)", None, True),
    ],
)
def test_which_texts_are_marked_as_revised(texts, in_where, in_derive):
    for text in texts.split("; "):
        scope = sql.Scope(TABLE.schema)
        if in_where is not None:
            scope.check_condition(text, "where")
            assert (text, text in scope.revised) == (text, in_where)
        scope.derive("result", text)
        assert (text, text in scope.revised) == (text, in_derive)


PAGE = (kit.ROOT / "docs/expressions.md").read_text()
PAGE_TYPES = {"decimal(9, 2)": pa.decimal128(9, 2), "list of float32": pa.list_(pa.float32())}


def test_the_tables_of_the_manual():
    row = {}
    for name, kind, value in re.findall(r"^\| `(\w+)` \| ([a-z]+[ (\d][^|]*) \| (.+) \|$", PAGE, re.MULTILINE):
        number = json.loads(value, parse_float=Decimal if "decimal" in kind else float)
        row[name] = pa.array([number], PAGE_TYPES.get(kind) or pa.type_for_alias(kind))
    examples = re.findall(r"^\| `([^`]+)` \| (`[^`]+`|refused) \|", PAGE, re.MULTILINE)
    assert len(row) + len(examples) == PAGE.count("\n| `")
    for text, shown in examples:
        try:
            value = computed(text, pa.table(row)).to_list()[0]
            result = f"`{value if isinstance(value, Decimal) else json.dumps(value)}`"
        except InputError:
            result = "refused"
        assert (text, result) == (text, shown)
