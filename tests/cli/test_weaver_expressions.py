"""The translator of `init --weaver` against Python's own `eval` on awkward arrays, which is how weaver computes."""

import ast
import math
import os
import random
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest

import kit
from shardmix.cli.weaver import lists
from shardmix.cli.weaver.translator import Translator
from shardmix.cli.weaver.values import (
    InvalidExpressionError,
    UntranslatableError,
    as_type,
    like_numpy,
    of_type,
    quoted,
    typed_sql,
)
from shardmix.columns import sql

ak = pytest.importorskip("awkward")

ROWS = 120
CASES = 10 * int(os.environ.get("EXAMPLES", 60))
CONSTANTS = ["0", "1", "2", "3", "7", "49", "100", "(-1)", "(-3)", "0.1", "0.5", "(-2.5)", "0.3", "1e-07", "16777217"]
CONSTANTS += ["0.123456789012", "True", "np.pi", "np.inf", "(-0.0)", "np.sqrt(2)", "math.sqrt(2)", "2**62", "1e30"]


def numbers(rng, dtype, count):
    """Small values that meet each other and the constants, with the type's extremes and oddities."""
    if dtype == "bool":
        return rng.random(count) < 0.5
    if dtype.startswith("float"):
        edges = np.array([0, 1, 2, 3, 49, 98, 0.1, 0.3, 0.5, -2.5, 0.123456789012, 2**24, 1e-7, np.pi, 1e30], dtype)
        odd = [
            np.nan,
            np.nan,
            np.inf,
            -np.inf,
            -0.0,
            *edges,
            *-edges,
            *np.nextafter(edges, 9),
            *np.nextafter(edges, -9),
        ]
        return np.where(rng.random(count) < 0.6, rng.choice(odd, count), rng.normal(0, 9, count)).astype(dtype)
    info = np.iinfo(dtype)
    odd = np.array([info.min, info.min + 1, info.max - 1, info.max, info.max // 3, 49, 98, 100], dtype)
    return np.where(rng.random(count) < 0.3, rng.choice(odd, count), rng.integers(-7, 8, count).astype(dtype))


def make_table():
    rng = np.random.default_rng(0)
    scalars = {"b": "bool", "c": "bool", "f": "float32", "g": "float32", "d": "float64", "end": "int32", "j": "int32"}
    scalars |= {"i": "int8", "h": "int16", "n": "int64", "u": "uint8", "w": "uint32", "q": "uint64"}
    counts = rng.integers(0, 4, ROWS)
    jagged = {"px": "float32", "py": "float32", "ids": "int16", "flags": "bool"}
    return {name: ak.Array(numbers(rng, dtype, ROWS)) for name, dtype in scalars.items()} | {
        name: ak.unflatten(numbers(rng, dtype, counts.sum()), counts) for name, dtype in jagged.items()
    }


TABLE = make_table()
FRAME = pl.DataFrame(ak.to_arrow_table(ak.Array(TABLE), extensionarray=False))
SCALARS = [name for name, column in TABLE.items() if column.ndim == 1]


def branch(name):
    dtype = ak.to_numpy(ak.ravel(TABLE[name])).dtype
    return (of_type if name in SCALARS else lists.list_of)(quoted(name), dtype)


def translated(text, **variables):
    trees = {name: ast.parse(each, mode="eval").body for name, each in variables.items()}
    return Translator(trees, branch).per_row(ast.parse(text, mode="eval").body)


def by_python(text):
    with np.errstate(all="ignore"):
        return ak.to_numpy(eval(text, {"np": np, "ak": ak, "math": math, **TABLE}))


def by_sql(value):
    value = like_numpy(as_type(value, value.dtype))
    text = f"CAST(({value.sql}) AS TEXT)" if value.is_integer else typed_sql(value)
    result = sql.evaluate(text, FRAME, "test")
    assert not result.has_nulls(), text
    return np.array(list(map(int, result)), value.dtype) if value.is_integer else result.to_numpy()


def assert_same(text, value):
    ours, theirs = by_sql(value), by_python(text)
    assert ours.dtype == theirs.dtype, (text, value.sql)
    np.testing.assert_array_equal(ours, theirs, f"{text}\n{value.sql}")
    if value.is_float and "imum" not in text:  # NumPy leaves open which of two zeros is the greater.
        np.testing.assert_array_equal(
            np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]), f"{text}\n{value.sql}"
        )


UNARY = ["(-{})", "(~{})", "abs({})", "np.abs({})", "np.sqrt({})", "np.tanh({})", "np.floor({})", "np.isnan({})"]
UNARY += ["({})**2", "np.square({})", "np.logical_not({})", "np.ceil({})", "({})**0.5", "np.arcsinh({})"]
BINARY = [f"({{}} {sign} {{}})" for sign in 2 * ["+", "-", "*", "/", "//", "%", "&", "|"] + ["^"]]
BINARY += [f"({{}} {sign} {{}})" for sign in ["<", "<=", ">", ">=", "==", "!="]]
BINARY += [f"np.{name}({{}}, {{}})" for name in ["maximum", "minimum", "hypot", "logical_and", "logical_or"]]
BINARY += ["{} - {}", "{} * {}", "{} % {}", "{} | {}"]  # Without brackets, Python's precedence decides.
ON_LISTS = ["ak.num({})", "ak.sum({}, axis=1)", "ak.any({}, axis=-1)", "ak.all({}, axis=1)", "ak.count_nonzero({}, 1)"]


def expression(rng, depth, names=SCALARS):
    def operand():
        return rng.choice(CONSTANTS) if rng.random() < 0.4 else expression(rng, depth - 1, names)

    choice = rng.random()
    if depth == 0 or choice < 0.05:
        return rng.choice(names)
    inner = expression(rng, depth - 1, names)
    if choice < 0.25:
        return rng.choice(UNARY).format(inner)
    if choice < 0.35:
        return f"ak.where({inner}, {operand()}, {operand()})"
    if choice < 0.45 and names is SCALARS:
        own = rng.choice([["px", "px", "f"], ["ids", "ids", "i"], ["px", "py"], ["flags", "ids"], ["flags"]])
        items = expression(rng, depth - 1, own)
        return rng.choice(ON_LISTS).format(f"({items})[{expression(rng, 1, own)} > 0]" if choice < 0.37 else items)
    return rng.choice(BINARY).format(*rng.sample([inner, operand()], 2))


def test_random_expressions_mean_what_they_do_in_python():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(CASES):
        text = expression(rng, rng.randint(1, 3))
        try:
            value = translated(text)
        except UntranslatableError:
            outcomes["left to weaver"] += 1
        except InvalidExpressionError:
            outcomes["invalid"] += 1
            with pytest.raises((TypeError, ValueError, OverflowError)):
                by_python(text)
        else:
            outcomes["same"] += 1
            assert_same(text, value)
    assert outcomes["same"] > CASES / 2
    assert outcomes["invalid"]


@pytest.mark.parametrize(
    "text",
    [
        *("j % 7", "j % -7", "j // 7", "j // i", "j // -1", "j % u", "q // 7", "f % 7", "f // 0.1", "d // 0.3"),
        *("j / 49", "f / 49", "j / 0", "u - 1 > 5", "i * i", "j * 1000 % 7", "n * 2654435761 % 100", "q - 1", "-u"),
        *("~(f > 1)", "f != 1", "~((f > 1) | (g < 2))", "(f > 1) ^ b", "~j", "~u", "j & b", "b + c", "b + 1", "b * f"),
        *("f > 0.1", "f == 0.1", "f * j", "f == 16777217", "f > np.sqrt(2)", "ak.where(b, f, 0) == 0.1", "q > n"),
        *(
            "np.maximum(f, g)",
            "np.minimum(0, f)",
            "abs(i)",
            "abs(n) < 4",
            "-f ** 2",
            "2 ** 3 * j",
            "j - 281 == 5",
            "j ** 3",
        ),
        *("ak.sum(np.hypot(px, py) > f, axis=1)", "ak.any((px > 1) & (abs(py) < 2.4), axis=1)", "ak.num(px[px > 1])"),
        *("ak.sum(ids, axis=1)", "ak.all(flags, axis=-1)", "ak.ones_like(f) / 3", "ak.sum(px / 3 > 1, axis=1)"),
    ],
)
def test_known_traps(text):
    assert_same(text, translated(text))


@pytest.mark.parametrize("text", ["np.log(f)", "np.log(j)", "np.exp(f)", "np.arctan2(f, g)", "f ** 3", "np.log10(d)"])
def test_functions_that_differ_between_processors_agree_but_for_the_last_bits(text):
    ours, theirs = by_sql(translated(text)), by_python(text)
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, rtol=4 * np.finfo(ours.dtype).eps, atol=1e-44)


def test_variables_build_on_each_other_and_hide_branches():
    value = translated("twice + f", f="j % 3", twice="f * two", two="2")
    np.testing.assert_array_equal(by_sql(value), by_python("j % 3 * 3"))
    assert value.dtype == np.int64


def test_an_item_of_a_list():
    has_items = FRAME.filter(pl.col("px").list.len() > 0)
    for index in (0, -1):
        ours = sql.evaluate(translated(f"px[:, {index}]").sql, has_items, "test")
        np.testing.assert_array_equal(ours, TABLE["px"][ak.num(TABLE["px"]) > 0][:, index])


@pytest.mark.parametrize(
    "text", ["1 < f < 2", "f > 1 & g < 2", "(f > 1) and b", "not b", "f & g", "b - c", "1 if b else 2"]
)
def test_what_python_refuses_is_invalid(text):
    with pytest.raises((TypeError, ValueError)):
        by_python(text)
    with pytest.raises(InvalidExpressionError):
        translated(text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ak.sum(px, axis=1)", "order"),
        ("ak.sum(flags) > 3", "axis=1"),
        ("ak.num(px[ak.argsort(py)])", "no translation for `ak.argsort"),
        ("ak.num(px[ids])", "index one list by another"),
        ("px > 1", "a list"),
        ("np.log(i)", "float16"),
        ("i + 300", "does not fit int8"),
        ("f > 9**9**9", "exponent"),
        ("open('made', 'w').write('') + f", "no translation for"),
        ("+".join(["f"] * 900), "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_left_to_weaver(text, reason):
    with pytest.raises(UntranslatableError, match=reason):
        translated(text)
    assert not os.listdir()


def test_variables_that_double_at_every_step_are_given_up_quickly():
    variables = {f"v{step}": f"v{step - 1} * v{step - 1}" for step in range(1, 60)}
    with pytest.raises(UntranslatableError, match="characters"):
        translated("v59", v0="f", **variables)


def test_the_examples_of_the_manual():
    page = (kit.ROOT / "docs/weaver.md").read_text().partition("| Python | SQL |")[2].partition("\n\n")[0]
    examples = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", page, re.MULTILINE)
    assert len(examples) > 5
    for text, expected in examples:
        assert re.sub(r"\bj\b", "n", translated(text, n="j").sql) == expected
