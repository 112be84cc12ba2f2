"""Translating weaver's Python expressions into SQL, from their syntax trees. None of their code is ever run.

This walks the tree, and finds each operator and function in a table. `logic`, `arithmetic` and `lists` write the SQL.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from shardmix.cli.weaver import arithmetic, lists, logic
from shardmix.cli.weaver.values import (
    InvalidExpressionError,
    UntranslatableError,
    Value,
    as_type,
    constant,
    for_ufunc,
)
from shardmix.columns import sql
from shardmix.errors import InputError

# Python's operators, each with its function for Python's numbers and the name of NumPy's.
_OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "subtract"),
    ast.Mult: (operator.mul, "multiply"),
    ast.Div: (operator.truediv, "divide"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "power"),
    ast.BitAnd: (operator.and_, "bitwise_and"),
    ast.BitOr: (operator.or_, "bitwise_or"),
    ast.BitXor: (operator.xor, "bitwise_xor"),
    ast.USub: (operator.neg, "negative"),
    ast.UAdd: (operator.pos, "positive"),
    ast.Invert: (operator.invert, "invert"),
    ast.Lt: (operator.lt, "less"),
    ast.LtE: (operator.le, "less_equal"),
    ast.Gt: (operator.gt, "greater"),
    ast.GtE: (operator.ge, "greater_equal"),
    ast.Eq: (operator.eq, "equal"),
    ast.NotEq: (operator.ne, "not_equal"),
}
_SIGNS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "=", "not_equal": "<>"}
_UFUNCS: dict[str, Callable[..., Value]] = {
    **{name: partial(logic.compare, sign) for name, sign in _SIGNS.items()},
    **{name: partial(logic.bitwise, getattr(np, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: partial(arithmetic.function, name) for name in (*arithmetic.EXACT, *arithmetic.ROUNDED)},
    **{name: partial(arithmetic.whole, name) for name in ("floor", "ceil")},
    "add": partial(arithmetic.combine, "+"),
    "subtract": partial(arithmetic.combine, "-"),
    "multiply": partial(arithmetic.combine, "*"),
    "divide": arithmetic.divide,
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "power": arithmetic.power,
    "square": lambda value: arithmetic.combine("*", *for_ufunc(np.square, value) * 2),
    "negative": arithmetic.negative,
    "positive": lambda value: for_ufunc(np.positive, value)[0],
    "invert": arithmetic.invert,
    "absolute": arithmetic.absolute,
    "maximum": partial(logic.extreme, ">"),
    "minimum": partial(logic.extreme, "<"),
    "isnan": logic.is_nan,
    "logical_and": lambda *values: logic.all_of(list(map(logic.truth, values))),
    "logical_or": lambda *values: logic.any_of(list(map(logic.truth, values))),
    "logical_not": lambda value: logic.negation(logic.truth(value)),
}
_SYNONYMS = {"abs": "absolute", "mod": "remainder", "true_divide": "divide"}
_REDUCERS = {"sum": lists.total, "count_nonzero": lists.count_nonzero, "any": lists.any_item, "all": lists.all_items}
_FILLS = {"zeros_like": 0, "ones_like": 1}
_MODULES = {"np": "np", "numpy": "np", "ak": "ak", "awkward": "ak", "math": "math"}
_NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_MATH = ("log", "log10", "sqrt", "exp")
_MAX_EXPONENT = 1024  # of constants, which are worked out here
_NO_TRUTH = (
    "Python's and, or, not, if and chains such as 1 < x < 2 do not work on arrays. "
    "Use &, | and ~, and put each comparison in brackets, as in (x > 1) & (x < 2)."
)


def shown(node: ast.AST) -> str:
    """The start of an expression, for a message."""
    try:
        text = ast.unparse(node)
    except RecursionError:
        return "a long expression"
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


class Translator:
    """`variables` are the data config's definitions. `branch` gives the value of any other name."""

    def __init__(self, variables: Mapping[str, ast.expr], branch: Callable[[str], Value]) -> None:
        self._variables, self._branch = variables, branch
        self._known: dict[str, Value] = {}

    def per_row(self, node: ast.expr) -> Value:
        """Translate an expression that must give one number for each row."""
        try:
            value = self._value(node)
        except RecursionError:
            raise UntranslatableError("it is nested too deeply") from None
        if value.items_of or not value.sql:
            raise UntranslatableError(f"it gives {'a list' if value.items_of else 'the same number'} for each row")
        try:
            sql.columns(f"(((({value.sql}))))")  # The brackets leave room for joining it to other conditions.
        except InputError:
            raise UntranslatableError("its SQL would be nested too deeply") from None
        return value

    def condition(self, node: ast.expr) -> Value:
        """Translate a selection, which keeps the rows where its value is not 0."""
        return logic.truth(self.per_row(node))

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self._named(name)
            case ast.Constant(bool() | int() | float() as number):
                return constant(number)
            case ast.Attribute(ast.Name("np" | "numpy" | "math"), name) if name in _NUMBERS:
                return constant(_NUMBERS[name])
            case ast.BinOp(left, ast.AST() as sign, right) | ast.Compare(left, [sign], [right]):
                return self._operator(node, sign, [left, right])
            case ast.UnaryOp(ast.Not(), tested) | ast.IfExp(tested) | ast.BoolOp(_, [tested, *_]):
                self._refuse_arrays([tested])
            case ast.Compare(left, _, [right, *_]):
                self._refuse_arrays([left, right])
            case ast.UnaryOp(unary, operand):
                return self._operator(node, unary, [operand])
            case ast.Call():
                return self._call(node)
            case ast.Subscript(items, index):
                return self._subscript(self._value(items), index)
        raise UntranslatableError(f"there is no translation for {shown(node)}")

    def _named(self, name: str) -> Value:
        if name not in self._known:
            value = self._value(self._variables[name]) if name in self._variables else self._branch(name)
            # weaver stores a variable in its table, where a Python number gets a type.
            self._known[name] = as_type(value, value.dtype)
        return self._known[name]

    def _refuse_arrays(self, nodes: Sequence[ast.expr]) -> None:
        if any(self._value(node).sql for node in nodes):
            raise InvalidExpressionError(_NO_TRUTH)

    def _operator(self, node: ast.expr, sign: ast.AST, nodes: Sequence[ast.expr]) -> Value:
        if type(sign) not in _OPERATORS:
            raise UntranslatableError(f"there is no translation for {shown(node)}")
        on_numbers, name = _OPERATORS[type(sign)]
        return _applied(name, on_numbers, [self._value(each) for each in nodes])

    def _call(self, node: ast.Call) -> Value:
        match node.func:
            case ast.Name("abs"):
                module, name = "python", "absolute"
            case ast.Attribute(ast.Name(alias), attribute) if alias in _MODULES:
                module, name = _MODULES[alias], _SYNONYMS.get(attribute, attribute)
            case _:
                module = name = ""
        if (name in _REDUCERS and module != "math") or (module, name) == ("ak", "num"):
            return self._reduced(name, node)
        if not node.keywords and (function := _function(module, name, len(node.args))):
            return function([self._value(each) for each in node.args])
        raise UntranslatableError(f"there is no translation for {shown(node)}")

    def _reduced(self, name: str, node: ast.Call) -> Value:
        options = [
            *map(ast.unparse, node.args[1:]),
            *(ast.unparse(each).removeprefix("axis=") for each in node.keywords),
        ]
        if not node.args or not (options in (["1"], ["-1"]) or (name == "num" and not options)):
            raise UntranslatableError(f"{shown(node)} is translated only with axis=1, and no other option")
        return _REDUCERS.get(name, lists.length)(self._value(node.args[0]))

    def _subscript(self, items: Value, index: ast.expr) -> Value:
        match index:
            case ast.Tuple([ast.Slice(None, None, None), ast.Constant() | ast.UnaryOp() as place]):
                if type(number := self._value(place).number) is int:
                    return lists.item_at(items, number)
        return lists.masked(items, self._value(index))


def _function(module: str, name: str, count: int) -> Callable[[list[Value]], Value] | None:
    """What translates a call with this many arguments, if anything does."""
    if name in _UFUNCS and module in ("np", "python") and count == getattr(np, name).nin:
        return partial(_applied, name, getattr(np, name) if module == "np" else abs)
    if module == "math":
        return partial(_worked_out, getattr(math, name)) if name in _MATH else None
    if name == "where" and count == 3:
        return _where
    if name in _FILLS and count == 1:
        return partial(_filled, _FILLS[name])
    return None


def _where(operands: list[Value]) -> Value:
    if operands[0].is_constant:
        raise UntranslatableError("the condition of a where in it is a constant")
    return lists.for_each_item("where", logic.where, operands)


def _filled(number: int, operands: list[Value]) -> Value:
    if operands[0].items_of or not operands[0].sql:
        raise UntranslatableError("zeros_like and ones_like are translated only for one number in each row")
    return as_type(constant(number), operands[0].dtype)


def _applied(name: str, on_numbers: Callable[..., Any], operands: list[Value]) -> Value:
    if not all(value.is_constant for value in operands):
        return lists.for_each_item(name, _UFUNCS[name], operands)
    if name == "power" and abs(operands[1].number) > _MAX_EXPONENT:
        raise UntranslatableError(f"it has an exponent of more than {_MAX_EXPONENT}")
    if not any(value.sql for value in operands):
        return _worked_out(on_numbers, operands)
    # A constant that has its SQL stands for an array, as that of `ones_like` does.
    result = _worked_out(getattr(np, name), operands)
    return as_type(result, result.dtype)


def _worked_out(function: Callable[..., Any], operands: list[Value]) -> Value:
    """Apply one of the tables' functions to constants."""
    try:
        with np.errstate(all="ignore"):
            number = function(*(value.number for value in operands))
    except (ArithmeticError, TypeError, ValueError):
        number = None
    if not isinstance(number, int | float | np.bool_ | np.integer | np.floating):
        raise UntranslatableError("a part of it that should be a constant has no value")
    return constant(number)
