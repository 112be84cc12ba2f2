"""`weaver.yaml`: the data config, changed as little as it must be to train on the shards."""

import ast
import copy
import keyword
import re
from collections.abc import Sequence
from typing import Any

from shardmix.cli.weaver.data_config import TRAINING_FLAG, DataConfig, names_in
from shardmix.cli.weaver.yaml_text import Inline, comment, document
from shardmix.errors import InputError

_READING = ("treename", "branch_magic", "file_magic")  # The shards already have what these would do.
_SELECTIONS = ("selection", "test_time_selection")
_MAX_REPLACEMENTS = 1000


def settings(data: DataConfig, needed: Sequence[str], observers: list[str], weight: str | None) -> dict[str, Any]:
    """`needed` are the variables and branches that weaver will use, and `weight` our column of weights, if any."""
    changed: dict[str, Any] = {key: _usable(data, text) for key in _SELECTIONS if (text := data.document.get(key))}
    changed |= {"new_variables": _variables(data, needed), "observers": observers}
    if "selection" not in changed:
        changed["selection"] = _every_row(data, needed)
    if weight:
        changed["weights"] = Inline(use_precomputed_weights=True, weight_branches=[weight])
    everything = dict.fromkeys(_SELECTIONS) | data.document | changed
    return {key: value for key, value in everything.items() if value and key not in _READING}


def _variables(data: DataConfig, needed: Sequence[str]) -> dict[str, Any]:
    """The variables that are still used. weaver computes them in order, so each comes after those that it uses."""
    written = {name: text for name, text in data.options.new_variables.items() if name in data.variables}
    names = [name for name in written if name in needed]
    if any(used in names[place:] for place, name in enumerate(names) for used in names_in(data.variables[name])):
        names = [name for name in needed if name in written]
    return {name: _with_numpys_abs(str(written[name])) for name in names}


def _with_numpys_abs(text: str) -> str:
    """weaver would take Python's own `abs` for a branch."""
    return re.sub(r"(?<![\w.])abs(?=\s*\()", "np.abs", text)


def _usable(data: DataConfig, text: str) -> str:
    """A selection that weaver can compute. Beforehand it makes only the variables that are named in it, by name."""
    node = data.parse(text, "selection")
    named = sorted(name for name in names_in(node) if name in data.variables)
    if all(_variables_in(data, name) <= set(named[:place]) for place, name in enumerate(named)):
        return _with_numpys_abs(text.strip())
    try:
        return _with_numpys_abs(ast.unparse(_SpellOut(data).visit(node)))
    except RecursionError:
        raise InputError(
            f"{data.path}: weaver cannot compute a selection from variables that are made from others, and these are "
            "too many to write out. Write the selection with fewer steps."
        ) from None


def _variables_in(data: DataConfig, name: str) -> set[str]:
    return data.variables.keys() & names_in(data.variables[name])


class _SpellOut(ast.NodeTransformer):
    """Replaces each variable that is made from others by its definition."""

    def __init__(self, data: DataConfig) -> None:
        self._data, self._count = data, 0

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self._data.variables or not _variables_in(self._data, node.id):
            return node
        self._count += 1
        if self._count > _MAX_REPLACEMENTS:
            raise RecursionError
        return self.visit(copy.deepcopy(self._data.variables[node.id]))


def _every_row(data: DataConfig, needed: Sequence[str]) -> str | None:
    """A selection that keeps all rows. Without one, weaver fails when it reads a part of a Parquet row group."""
    for name in needed:
        is_branch = name not in data.variables and name != TRAINING_FLAG
        if is_branch and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_"):
            return f"ak.local_index({name}, axis=0) >= 0"
    return None


def text(data: DataConfig, config_name: str, values: dict[str, Any], notes: list[str]) -> str:
    head = comment(
        f"The data config for the shards of {config_name}, made from {data.path.name}.",
        "It can use only the branches that are listed there under columns.",
        *(f"Note: {note}" for note in notes),
    )
    reason = (
        "weaver applies this again to the rows that shardmix has kept. Leave it in: without a selection"
        if data.options.selection
        else "This keeps every row. Without a selection"
    )
    comments = dict.fromkeys(values, "")
    comments["selection"] = comment(f"{reason}, weaver fails when it reads a part of a Parquet file.")
    if isinstance(values.get("weights"), Inline):
        comments["weights"] = comment(f"shardmix has made the weights, by reweight in {config_name}.")
    return document(head, values, comments)
