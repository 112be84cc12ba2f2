"""A data config's two selections as one `where`.

weaver still applies both to the shards. So `where` may keep more rows than they do, but never fewer.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shardmix.cli.weaver import logic
from shardmix.cli.weaver.data_config import DataConfig
from shardmix.cli.weaver.translator import Translator, shown
from shardmix.cli.weaver.values import InvalidExpressionError, UntranslatableError, Value
from shardmix.errors import InputError


@dataclass(frozen=True)
class _Cuts:
    """One selection."""

    terms: dict[str, Value]  # conditions that each of its rows meets, by their SQL
    notes: list[str]  # on what is left to weaver. Without any, the terms are all of the selection.


@dataclass(frozen=True)
class Selection:
    where: str | None
    has_test_rows: bool  # whether the test has a selection of its own
    training: str | None  # what tells the rows of training from the others that `where` keeps, if there are any
    is_training_exact: bool
    notes: list[str]


@contextmanager
def refusing_invalid(data: DataConfig, setting: str) -> Iterator[None]:
    try:
        yield
    except InvalidExpressionError as error:
        raise InputError(f"{data.path}: weaver would fail on {setting}. {error}") from None


def translate(data: DataConfig, translator: Translator) -> Selection:
    options = data.options
    training = _cuts(data, translator, "selection", options.selection)
    test = training
    if options.test_time_selection and options.test_time_selection != options.selection:
        test = _cuts(data, translator, "test_time_selection", options.test_time_selection)
    try:
        return _joined(training, test)
    except UntranslatableError as error:
        note = f"The whole selection is left to weaver, since {error}."
        return Selection(None, test is not training, training=None, is_training_exact=False, notes=[note])


def _joined(training: _Cuts, test: _Cuts) -> Selection:
    shared = [term for sql, term in training.terms.items() if sql in test.terms]
    only_training = [term for sql, term in training.terms.items() if sql not in test.terms]
    only_test = [term for sql, term in test.terms.items() if sql not in training.terms]
    if only_training and only_test:
        shared.append(logic.any_of([logic.all_of(only_training), logic.all_of(only_test)]))
    return Selection(
        where=logic.all_of(shared).sql if shared else None,
        has_test_rows=test is not training,
        training=logic.all_of(only_training).sql if only_training else None,
        is_training_exact=not training.notes,
        notes=training.notes + test.notes * (test is not training),
    )


def _cuts(data: DataConfig, translator: Translator, setting: str, text: str | None) -> _Cuts:
    """Translate a selection. Where that fails for `a & b`, each side that can be translated still holds."""
    terms: dict[str, Value] = {}
    waiting = [data.parse(text, setting)] if text else []
    failed: dict[ast.expr, str] = {}
    while waiting:
        if (node := waiting.pop()) in failed:
            continue
        try:
            with refusing_invalid(data, setting):
                terms |= {term.sql: term for term in logic.terms_of(translator.condition(node))}
        except UntranslatableError as error:
            failed[node] = f"In {setting}, {shown(node)} is left to weaver, since {error}."
            waiting += reversed(_sides(node, data))
    notes = [note for node, note in failed.items() if not any(side in failed for side in _sides(node, data))]
    return _Cuts(terms, notes)


def _sides(node: ast.expr, data: DataConfig) -> list[ast.expr]:
    while isinstance(node, ast.Name) and node.id in data.variables:
        node = data.variables[node.id]
    return [node.left, node.right] if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd) else []
