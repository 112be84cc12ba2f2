"""Parsing an expression.

The grammar and the order of operators are those of polars SQL. Its own parser cannot serve, because its result no
longer shows where the brackets were, and it passes over a stray word at the end in silence.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from shardmix.columns.sql.syntax import ACROSS_ROWS, ExpressionError, Kind, Node
from shardmix.columns.sql.tokens import Tokens

MAX_OPERATIONS = 10_000
MAX_DEPTH = 64

COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
BITWISE = ("&", "|", "XOR")
_PATTERNS = ("LIKE", "ILIKE", "REGEXP", "RLIKE")
_MATCHES = ("~", "~*", "!~", "!~*", "~~", "~~*", "!~~", "!~~*", "^@")
_PREDICATES = (*COMPARISONS, "<=>", "BETWEEN", "IN", "IS", "CHAIN", "NOT", *_PATTERNS, *_MATCHES)
_SPELLINGS = {"==": "=", "!=": "<>"}

# How tightly each operator binds.
_OR, _AND, _NOT, _IS, _LIKE, _COMPARE, _BIT_OR, _BIT_AND, _XOR, _ADD, _MULTIPLY, _SUFFIX = range(1, 13)
_BINDING = {
    "OR": _OR,
    "AND": _AND,
    "IS": _IS,
    "|": _BIT_OR,
    "&": _BIT_AND,
    "XOR": _XOR,
    "+": _ADD,
    "-": _ADD,
    **dict.fromkeys(_PATTERNS, _LIKE),
    **dict.fromkeys([*COMPARISONS, *_SPELLINGS, *_MATCHES, "<=>", "BETWEEN", "IN"], _COMPARE),
    **dict.fromkeys(["*", "/", "//", "%", "||"], _MULTIPLY),
    **dict.fromkeys(["::", "[", ".", "->", "->>", "#>", "#>>"], _SUFFIX),
}
_NEGATABLE = ("BETWEEN", "IN", *_PATTERNS)
_PLAIN_LITERAL = re.compile(r"-?[\d.][\d.eE+-]*|'.*'", re.DOTALL)
_SHORT_LIST = 16
_CLOCKS = re.compile(r"CURRENT_(DATE|TIME|TIMESTAMP)|LOCALTIME(STAMP)?")
_TYPE_WORDS = ("PRECISION", "UNSIGNED", "VARYING", "WITH", "WITHOUT", "TIME", "ZONE")
_TIME_UNITS = re.compile(r"(YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|(MILLI|MICRO|NANO)?SECOND)S?")


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    return _Parser(text).whole()


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _size(node: Node) -> int:
    """Count the operations in a tree. They count towards the limit each time that the tree is computed."""
    return sum(bool(part.operands) for part, _ in node.walk())


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = Tokens(text)
        self._depth = self._operations = 0

    def whole(self) -> Node:
        node = self._expression()
        if self._tokens.accept("AS"):
            self._tokens.take("word", "quoted", "string")  # The config names the column, so an alias means nothing.
        if self._tokens.peek().kind != "end":
            raise self._tokens.unexpected()
        return node

    def _step(self, name: str, form: str, *operands: Node, kind: Kind = Kind.OPERATOR) -> Node:
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise ExpressionError(
                f"has more than {MAX_OPERATIONS:,} operators and functions, which is the limit. "
                "Write many equalities as x IN (…), or divide the expression among several derived columns."
            )
        return Node(kind, name, operands, form)

    def _expression(self, binding: int = 0) -> Node:
        """Read on until an operator comes that binds no tighter than `binding`."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ExpressionError(
                f"is nested more than {MAX_DEPTH} deep, which is the limit. Make an inner part a derived column."
            )
        node = self._operand()
        while True:
            negated = self._tokens.peek().key == "NOT" and self._tokens.peek(1).key in _NEGATABLE
            key = self._tokens.peek(negated).key
            if _BINDING.get(key, 0) <= binding:
                self._depth -= 1
                return node
            self._tokens.accept(*(["NOT", key] if negated else [key]))
            node = self._operator(_SPELLINGS.get(key, key), node)
            if negated:
                node = self._step("NOT", "NOT {}", node)

    def _operator(self, key: str, left: Node) -> Node:
        if key in _PREDICATES:
            _refuse_bitwise_between_conditions(left)
        if key in COMPARISONS:
            return self._comparison(key, left)
        if key == "IS":
            return self._is(left)
        if key == "BETWEEN":
            low = self._expression(_COMPARE)
            self._tokens.expect("AND")
            return self._step(key, "{} BETWEEN {} AND {}", left, low, self._expression(_COMPARE))
        if key == "IN":
            return self._in(left)
        if key in ("::", "[", "."):
            return self._suffix(key, left)
        return self._step(key, f"{{}} {key} {{}}", left, self._expression(_BINDING[key]))

    def _comparison(self, key: str, left: Node) -> Node:
        if self._tokens.peek().key in ("ANY", "SOME", "ALL") and self._tokens.peek(1).key == "(":
            word = self._tokens.take().key
            if key != "=" or word == "ALL":  # polars would take `<> ANY` for "is not in", and the others for aggregates
                raise ExpressionError(
                    f"has {key} {word}, and only = ANY works. Write NOT array_contains(l, x), or count the items, as "
                    "in array_length(list_filter(l, lambda v: v > x)) > 0."
                )
            return self._step("ANY", f"{{}} {key} {word}({{}})", left, self._operand())
        right = self._expression(_COMPARE)
        if key[0] in "<>" and key != "<>" and left.is_bare("<", "<=", ">", ">=", "CHAIN"):
            # As in Python, `a < b < c` is `a < b AND b < c`.
            last = left.operands[-1] if left.name == "CHAIN" else left
            link = self._step(key, f"{{}} {key} {{}}", last.operands[-1], right)
            self._operations += _size(last.operands[-1])
            return self._step("CHAIN", "{} AND {}", left, link)
        return self._step(key, f"{{}} {key} {{}}", left, right)

    def _in(self, left: Node) -> Node:
        self._tokens.expect("(")
        items = self._several(self._expression, ")")
        written = []
        if all(item.kind is Kind.LITERAL and _PLAIN_LITERAL.fullmatch(item.name) for item in items):
            # A long list of literals goes to polars as it is written, so that each need not be looked at.
            items, written = items[:_SHORT_LIST], [_escaped(item.name) for item in items[_SHORT_LIST:]]
        else:
            self._operations += len(items) * (1 + _size(left))  # Each item is compared on its own.
        return self._step("IN", f"{{}} IN ({', '.join(['{}'] * len(items) + written)})", left, *items)

    def _is(self, left: Node) -> Node:
        negation = " NOT" if self._tokens.accept("NOT") else ""
        if self._tokens.accept("DISTINCT", "FROM"):
            return self._step("IS", f"{{}} IS{negation} DISTINCT FROM {{}}", left, self._expression(_IS))
        if self._tokens.peek().key not in ("NULL", "TRUE", "FALSE"):
            raise self._tokens.unexpected("IS takes NULL, TRUE, FALSE or DISTINCT FROM. To find a NaN, use isnan(x).")
        return self._step("IS", f"{{}} IS{negation} {self._tokens.take().key}", left)

    def _suffix(self, key: str, left: Node) -> Node:
        if key == "::":
            return self._step("cast", f"CAST({{}} AS {self._type()})", left, kind=Kind.FUNCTION)
        if key == ".":
            return self._step(key, "({})." + _escaped(self._tokens.take("word", "quoted").text), left)
        index = self._expression()
        self._tokens.expect("]")
        return self._step("array_get", "array_get({}, {})", left, index, kind=Kind.FUNCTION)

    def _type(self) -> str:
        """The name of a type, such as `DOUBLE PRECISION`, `DECIMAL(9, 2)`, `INT[]` or `ARRAY<INT>`."""
        parts = [self._tokens.take("word").text]
        closers = {"(": ")", "[": "]"} | ({"<": ">"} if parts[0].upper() == "ARRAY" else {})
        unclosed = 0
        while unclosed or self._tokens.peek().key in (*_TYPE_WORDS, *closers):
            token = self._tokens.take("word", "number", "symbol")
            unclosed += (token.key in closers) - (token.key in closers.values())
            parts.append(token.text)
        return _escaped(" ".join(parts))

    def _several(self, item: Callable[[], Node], closer: str) -> list[Node]:
        items: list[Node] = []
        while not self._tokens.accept(closer):
            if items and not self._tokens.accept(","):
                raise self._tokens.unexpected(f"Expected a comma or {closer}.")
            items.append(item())
        return items

    def _operand(self) -> Node:
        token = self._tokens.peek()
        if token.kind == "symbol":
            return self._after_symbol()
        self._tokens.take()
        if token.kind == "word":
            return self._after_word(token.text)
        return Node(Kind.COLUMN, token.name) if token.kind == "quoted" else Node(Kind.LITERAL, token.text)

    def _after_symbol(self) -> Node:
        if self._tokens.accept("("):
            node = self._expression()
            self._tokens.expect(")")
            return replace(node, bracketed=True)
        if self._tokens.accept("["):
            items = self._several(self._expression, "]")
            return self._step("ARRAY", f"[{', '.join(['{}'] * len(items))}]", *items)
        if self._tokens.accept("{"):
            return self._struct()
        if self._tokens.peek().key not in ("-", "+", "~", "~~"):
            raise self._tokens.unexpected()
        sign = self._tokens.take().key
        operand = self._expression(_MULTIPLY)
        if sign[0] == "~":
            return self._step("INVERT", "", operand if sign == "~" else self._step("INVERT", "", operand))
        if operand.kind is Kind.LITERAL and re.match(r"(?!0x)[\d.]", operand.name):
            return Node(Kind.LITERAL, sign.strip("+") + operand.name)
        return self._step(sign, f"{{}} {sign} {{}}", Node(Kind.LITERAL, "0"), operand)

    def _struct(self) -> Node:
        names = []

        def member() -> Node:
            names.append(_escaped(self._tokens.take("string", "word", "quoted").text))
            self._tokens.expect(":")
            return self._expression()

        values = self._several(member, "}")
        return self._step("STRUCT", "{{" + ", ".join(f"{name}: {{}}" for name in names) + "}}", *values)

    def _after_word(self, word: str) -> Node:
        key, following = word.upper(), self._tokens.peek()
        if _CLOCKS.fullmatch(key) or (key == "SELECT" and following.kind in ("word", "number", "quoted")):
            raise ExpressionError(ACROSS_ROWS)
        if key in ("NULL", "TRUE", "FALSE"):
            return Node(Kind.LITERAL, key)
        if key == "NOT":
            return self._step(key, "NOT {}", self._expression(_NOT))
        if key == "CASE":
            return self._case()
        if following.key == "(":
            return self._function(word.lower())
        if key == "ARRAY" and following.key == "[":
            return self._after_symbol()
        if following.kind == "string" or (key == "INTERVAL" and following.kind == "number"):
            words = [word, self._tokens.take().text]  # a literal with its type, as in DATE '2024-01-31'
            if key == "INTERVAL" and _TIME_UNITS.fullmatch(self._tokens.peek().key):
                words.append(self._tokens.take().text)
            return Node(Kind.LITERAL, " ".join(words))
        return Node(Kind.COLUMN, word)

    def _case(self) -> Node:
        """Its operands are pairs of a condition and a value, and last the value for all other rows."""
        subject = None if self._tokens.peek().key == "WHEN" else self._expression()
        size = _size(subject) if subject else 0
        operands: list[Node] = []
        self._tokens.expect("WHEN")
        while not operands or self._tokens.accept("WHEN"):
            condition = self._expression()
            if subject:
                self._operations += size
                condition = self._step("WHEN", "CASE {} WHEN {} THEN true ELSE false END", subject, condition)
            self._tokens.expect("THEN")
            operands += [condition, self._expression()]
        operands.append(self._expression() if self._tokens.accept("ELSE") else Node(Kind.LITERAL, "NULL"))
        self._tokens.expect("END")
        self._operations += len(operands) // 2 - 1
        return self._step("CASE", "", *operands)

    def _function(self, name: str) -> Node:
        tokens = self._tokens
        tokens.expect("(")
        if name in ("now", "random", "rand") or tokens.peek().key in ("*", "DISTINCT"):
            raise ExpressionError(ACROSS_ROWS)
        parts: list[str] = []
        operands: list[Node] = []
        if name == "extract" or (name == "trim" and tokens.peek().key in ("BOTH", "LEADING", "TRAILING")):
            parts.append(_escaped(tokens.take("word", "string").text))
        while not tokens.accept(")"):
            if name in ("cast", "try_cast", "safe_cast") and tokens.accept("AS"):
                parts += ["AS", self._type()]
            elif tokens.peek().key in (",", "FROM", "FOR", "IN") and parts and parts[-1] != ",":
                parts.append(tokens.take().text)
            elif parts and parts[-1] == "{}":
                raise tokens.unexpected("Expected a comma or ).")
            elif tokens.peek(1).key == "=>":  # a named argument
                parts += [tokens.take("word").text, tokens.take().text]
            elif name == "normalize" and operands:
                parts.append(tokens.take("word").text)
            else:
                operands.append(self._argument(name))
                parts.append("{}")
        if tokens.peek().key in ("OVER", "FILTER", "WITHIN"):
            raise ExpressionError(ACROSS_ROWS)
        return self._step(name, f"{name}({' '.join(parts)})", *operands, kind=Kind.FUNCTION)

    def _argument(self, function: str) -> Node:
        if self._tokens.peek(2).key == ":" and self._tokens.accept("LAMBDA"):
            parameter = self._tokens.take("word", "quoted").name
            self._tokens.expect(":")
            return self._step(parameter, "", self._expression(), kind=Kind.LAMBDA)
        return self._expression(_COMPARE if function == "position" else 0)


def _refuse_bitwise_between_conditions(left: Node) -> None:
    """Refuse `a > 0 & b > 0`, of which `left` is `a > 0 & b`."""
    while left.is_bare("CHAIN", "NOT"):
        left = left.operands[-1]
    if left.is_bare(*_PREDICATES) and len(left.operands) > 1 and left.operands[-1].is_bare(*BITWISE):
        operator = left.operands[-1].name
        word = {"&": "a > 0 AND b > 0, or ", "|": "a > 0 OR b > 0, or "}.get(operator, "")
        raise ExpressionError(
            f"has {operator} between two conditions, but {operator} binds tighter than a comparison. "
            f"Write {word}(a > 0) {operator} (b > 0)."
        )
