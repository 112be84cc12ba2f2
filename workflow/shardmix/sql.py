"""Users' SQL expressions. They are parsed by polars as single expressions, and never pasted into a query."""

import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import polars as pl

from shardmix.errors import InputError, did_you_mean, first_line

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_ACROSS_ROWS = {"Agg", "Over", "Window", "Len", "Explode", "Rolling", "Sort", "SortBy", "SubPlan", "Selector"}
_COMPARISONS = {"Eq", "NotEq", "Lt", "LtEq", "Gt", "GtEq"}
_CLOCK = re.compile(r"\b(now|random|rand)\s*\(|\b(current_(date|time|timestamp)|localtime(stamp)?)\b", re.IGNORECASE)


@lru_cache(maxsize=1024)
def parse(text: str) -> pl.Expr:
    return pl.sql_expr(text)


def columns(text: str, setting: str) -> list[str]:
    """The columns that the expression uses. `setting` names it in messages."""
    try:
        return list(dict.fromkeys(parse(text).meta.root_names()))
    except FAILURES as error:
        raise InputError(f"{setting}: `{text}` is not a valid SQL expression: {first_line(error)}") from None


def check_columns(text: str, setting: str, known: list[str]) -> None:
    for name in columns(text, setting):
        if name not in known:
            raise InputError(
                f"{setting}: `{text}` uses the column '{name}', which the sources do not have. "
                f"{did_you_mean(name, known)} In SQL, text goes in single quotes and odd column names in double quotes."
            )


def result_type(text: str, setting: str, empty: pl.DataFrame) -> pl.DataType:
    """Try the expression on a frame with no rows, and refuse one whose value depends on more than its row."""
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "", text)
    if _CLOCK.search(unquoted) or any(map(_looks_across_rows, _nodes(_tree(parse(text))))):
        raise InputError(
            f"{setting}: `{text}` has an aggregate, a window, a clock or a random number, so its value would depend "
            "on the batch. Use only the row's own values. For lists there are array_sum, array_length and the like."
        )
    try:
        return empty.with_columns(parse(text).alias("\0result")).schema["\0result"]
    except FAILURES as error:
        raise InputError(f"{setting}: `{text}` does not fit the columns' types: {first_line(error)}") from None


def _tree(expression: pl.Expr) -> Any:
    return json.loads(expression.meta.serialize(format="json"))


def _expression(tree: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Every node, apart from literals and what is evaluated within one row's list."""
    if tree == "Len":
        yield {"Len": None}
    elif isinstance(tree, list):
        for item in tree:
            yield from _nodes(item)
    elif isinstance(tree, dict):
        yield tree
        for key, value in tree.items():
            if key not in ("evaluation", "Literal", "Column", "function"):
                yield from _nodes(value)


def _looks_across_rows(node: dict[str, Any]) -> bool:
    if "Function" in node and node["Function"]["input"]:
        # Judged on its own, with plain columns as its arguments.
        alone = node["Function"] | {"input": [{"Column": "x"}] * len(node["Function"]["input"])}
        try:
            return not _expression({"Function": alone}).meta.is_row_separable()
        except FAILURES:
            return False  # polars asks for types only where they select among row-wise operations
    return bool(_ACROSS_ROWS & node.keys())


def condition(text: str, schema: pl.Schema) -> pl.Expr:
    """True where the condition is met. A comparison with a NaN is unknown, as one with a null is."""
    return _condition(text, tuple(schema.items()))


@lru_cache(maxsize=1024)
def _condition(text: str, schema: tuple[tuple[str, pl.DataType], ...]) -> pl.Expr:
    frame = pl.LazyFrame(schema=dict(schema))

    def guarded(operand: Any) -> Any:
        expression = _expression(operand)
        floating = "Literal" not in operand and frame.select(expression).collect_schema().dtypes()[0].is_float()
        return _tree(expression.fill_nan(None)) if floating else operand

    def rewrite(tree: Any) -> Any:
        if isinstance(tree, list):
            return [rewrite(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        node = {key: value if key == "evaluation" else rewrite(value) for key, value in tree.items()}
        if node.get("op") in _COMPARISONS:
            node["left"], node["right"] = guarded(node["left"]), guarded(node["right"])
        elif "input" in node and re.search(r"IsIn|IsBetween", json.dumps(node.get("function"))):
            node["input"] = [guarded(operand) for operand in node["input"]]
        return node

    return _expression(rewrite(_tree(parse(text)))).fill_null(False)
