"""The tree that `parser` builds and `compiler` reads, and the error that both raise."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

ACROSS_ROWS = (
    "has an aggregate, a window, a clock or a random number, so its value would depend on the batch. "
    "Use only the row's own values. For lists there are array_sum, array_length and the like."
)


class ExpressionError(Exception):
    """What is wrong with an expression, as the rest of a sentence that starts with its text."""


class Kind(Enum):
    COLUMN = auto()
    LITERAL = auto()
    OPERATOR = auto()
    FUNCTION = auto()
    LAMBDA = auto()  # its name is the parameter, and its one operand the body


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    kind: Kind
    name: str  # of the column, operator or function; for a literal, its SQL
    operands: tuple["Node", ...] = ()
    form: str = ""  # the SQL of this one step, with {} in the place of each operand
    bracketed: bool = False

    def is_bare(self, *operators: str) -> bool:
        """Whether it is one of these operators, written without brackets around it."""
        return self.kind is Kind.OPERATOR and self.name in operators and not self.bracketed

    def walk(self) -> Iterator[tuple["Node", frozenset[str]]]:
        """Every node from left to right, with the parameters of the lambdas around it."""
        waiting = [(self, frozenset[str]())]
        while waiting:
            node, parameters = waiting.pop()
            yield node, parameters
            if node.kind is Kind.LAMBDA:
                parameters |= {node.name}
            waiting += [(operand, parameters) for operand in reversed(node.operands)]

    def columns(self) -> list[str]:
        names = (node.name for node, bound in self.walk() if node.kind is Kind.COLUMN and node.name not in bound)
        return list(dict.fromkeys(names))


def shortened(text: str) -> str:
    """An expression at a length that suits a message."""
    return text if len(text) <= 200 else f"{text[:120]} … {text[-60:]}"
