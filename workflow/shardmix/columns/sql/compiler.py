"""Turning a parsed expression into a term, given the columns that it may use.

This stands between `parser` and `expression`. It walks the tree, and hands each node to the module for its kind.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from shardmix.columns.sql import branches, conditions, delegate, functions, lists, literals
from shardmix.columns.sql.dtypes import is_list
from shardmix.columns.sql.parser import BITWISE, COMPARISONS
from shardmix.columns.sql.syntax import ExpressionError, Kind, Node
from shardmix.columns.sql.terms import Term, revised

_TRANSFORMS = ("list_transform", "array_transform", "list_apply", "array_apply", "apply")
_FILTERS = ("list_filter", "array_filter", "filter")
_PLAIN_LITERAL = re.compile(r"-?[\d.]|'|NULL|TRUE|FALSE")


@dataclass(frozen=True)
class Compiler:
    columns: Mapping[str, Term]
    # Whether this is part of a `where` or a class. It changes no value, only which terms are marked as revised.
    in_condition: bool = False

    def term(self, node: Node) -> Term:
        # `a + b + c + …` is as deep as it is long, so the first operands are followed in a loop.
        chain = [node]
        while chain[-1].operands and chain[-1].kind is not Kind.LAMBDA:
            chain.append(chain[-1].operands[0])
        term = self._start(chain.pop())
        for step in reversed(chain):
            if step.kind is Kind.FUNCTION and step.name in (*_TRANSFORMS, *_FILTERS):
                term = self._with_lambda(step, term)
            else:
                term = self._step(step, [term, *map(self.term, step.operands[1:])])
        return term

    def _start(self, node: Node) -> Term:
        if node.kind is Kind.COLUMN:
            return self.columns[node.name]
        if node.kind is Kind.LITERAL:
            return literals.literal(node.name)
        if node.kind is Kind.LAMBDA:
            raise ExpressionError("has a lambda outside list_transform(l, lambda v: …) and list_filter.")
        return functions.apply(node, [])

    def _step(self, node: Node, operands: Sequence[Term]) -> Term:
        name = node.name
        if name == "CASE" or (name == "if" and len(operands) == 3):
            return literals.choose(partial(branches.case, operands[:-1:2]), [*operands[1::2], operands[-1]])
        if name == "coalesce" or (name == "ifnull" and len(operands) == 2):
            return literals.choose(branches.coalesce, operands)
        if name in (*COMPARISONS, "BETWEEN", "IN", "WHEN", "ANY"):
            return self._comparison(node, operands)
        if name in ("AND", "OR") or (name in ("&", "|") and any(term.dtype == pl.Boolean for term in operands)):
            return conditions.join(name, *operands)
        if name == "CHAIN":
            return revised(conditions.join("AND", *operands))
        if name == "INVERT":
            return _inverted(operands[0])
        if name in BITWISE and any(term.dtype == pl.Boolean for term in operands):
            for term in operands:
                conditions.require_boolean(term, f"beside {name}")
        return functions.apply(node, operands)

    def _comparison(self, node: Node, operands: Sequence[Term]) -> Term:
        if node.name in COMPARISONS:
            conditions.refuse_unclear_chain(node, operands[1])
        if node.name == "ANY":
            delegate.refuse_across_rows(node.form, operands)
        if node.name == "IN" and not all(_PLAIN_LITERAL.match(item.literal or "") for item in operands[1:]):
            # polars looks up plain literals in a set. For other items it nests one OR in the next.
            equal = Node(Kind.OPERATOR, "=", form="{} = {}")
            subject = operands[0]
            tests = [self._compared(equal, [subject, item]) for item in operands[1:]]
            return revised(conditions.any_of(tests), subject.dtype.is_float())
        return self._compared(node, operands)

    def _compared(self, node: Node, operands: Sequence[Term]) -> Term:
        return literals.choose(partial(conditions.compare, node, in_condition=self.in_condition), operands)

    def _with_lambda(self, node: Node, items: Term) -> Term:
        if len(node.operands) != 2 or node.operands[1].kind is not Kind.LAMBDA or not is_list(items.dtype):
            raise ExpressionError(
                f"should give {node.name} a list and a lambda, as in {node.name}(l, lambda v: v > 0)."
            )
        parameter = node.operands[1].name
        inner = replace(self, columns={**self.columns, parameter: lists.item_of(items, parameter)}, in_condition=False)
        body = inner.term(node.operands[1].operands[0])
        if node.name in _FILTERS:
            conditions.require_boolean(body, f"in the lambda of {node.name}")
        return lists.with_lambda(items, parameter, body, filters=node.name in _FILTERS)


def _inverted(term: Term) -> Term:
    """`~`, which as in NumPy is NOT for a boolean, and flips the bits of an integer."""
    if term.dtype.is_integer():
        return delegate.call("bit_not({})", [term], term.nulls)
    conditions.require_boolean(term, "after ~")
    return delegate.call("NOT {}", [term], term.nulls)
