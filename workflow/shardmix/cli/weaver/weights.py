"""A data config's `weights` as our `reweight`, if that gives the very same weights."""

import ast
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from shardmix.cli.weaver import logic
from shardmix.cli.weaver.branches import Branches
from shardmix.cli.weaver.data_config import Weights
from shardmix.cli.weaver.selection import Selection, refusing_invalid
from shardmix.cli.weaver.translator import Translator
from shardmix.cli.weaver.values import BOOL, FLOAT64, UntranslatableError, Value, as_type, constant, quoted, typed_sql
from shardmix.cli.weaver.yaml_text import in_lines
from shardmix.config.reweighting import Reweight


@dataclass(frozen=True)
class Reweighting:
    settings: dict[str, Any] = field(default_factory=dict)  # of `reweight`
    derive: dict[str, str] = field(default_factory=dict)  # the columns that only those settings need


def translate(weights: Weights, selection: Selection, branches: Branches, translator: Translator) -> Reweighting:
    """Raises an `UntranslatableError` if weaver has to make the weights."""

    def value_of(name: str, node: ast.expr | None = None) -> Value:
        try:
            with refusing_invalid(branches.data, name):
                return translator.per_row(node or ast.Name(name))
        except UntranslatableError as error:
            raise UntranslatableError(f"{name} cannot be translated: {error}") from None

    _require_same_rows(weights, selection)
    derive: dict[str, str] = {}
    in_training = []
    if selection.training:
        derive[flag := branches.free_name("for_training")] = selection.training
        in_training.append(Value(quoted(flag), BOOL))

    # With stored histograms, weaver goes by those and not by the list of classes.
    names = list(weights.reweight_hists or weights.reweight_classes or ())
    if len(set(names)) < len(names):
        raise UntranslatableError("reweight_classes names a class twice")
    members = {name: logic.compare("=", value_of(name), constant(1)) for name in names}
    classes = {name: in_lines(logic.all_of([*in_training, member]).sql) for name, member in members.items()}

    bins = {}
    for name, edges in (weights.reweight_vars or {}).items():
        value = value_of(name)
        if value.sql != quoted(name) or value.dtype == BOOL:
            is_hidden = name in branches.names or name in branches.data.options.file_magic
            derive[name := branches.free_name(name) if is_hidden else name] = _number_sql(value)
        bins[name] = list(map(_plain, edges))

    settings: dict[str, Any] = {"method": "weaver", "column": branches.free_name("weight")}
    if weights.reweight_basewgt:
        node = branches.data.parse(weights.reweight_basewgt, "weights.reweight_basewgt")
        settings["base_weight"] = _number_sql(value_of("reweight_basewgt", node))
    if not weights.reweight_discard_under_overflow:
        settings["outside"] = "edge"
    settings |= _shape(weights, names) | {"bins": bins, "classes": classes} | _totals(weights, names)
    try:
        Reweight.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc'][:2]))} {problem['msg'].removeprefix('Value error, ')}"
        raise UntranslatableError(f"for shardmix, {reason.strip()}") from None
    return Reweighting(settings, derive)


def _require_same_rows(weights: Weights, selection: Selection) -> None:
    if not selection.is_training_exact:
        raise UntranslatableError("its histograms count the rows of the whole selection")
    if selection.training and weights.reweight_basewgt and not weights.reweight_hists:
        raise UntranslatableError(
            "reweight_basewgt scales them by a percentile of the rows of selection, and the shards also have those of "
            "test_time_selection"
        )


def _shape(weights: Weights, names: list[str]) -> dict[str, Any]:
    """The settings that decide the weights within a class."""
    if weights.reweight_hists:
        return {}
    if weights.reweight_method == "ref" and names[0] == "flat":
        raise UntranslatableError("the first class is called flat, which as a target means something else")
    target = names[0] if weights.reweight_method == "ref" else "flat"
    return {"target": target, "threshold": _plain(weights.reweight_threshold)}


def _totals(weights: Weights, names: list[str]) -> dict[str, Any]:
    """The settings that decide the classes' total weights."""
    if tables := weights.reweight_hists:
        return {"table": {name: [weight for row in table for weight in row] for name, table in tables.items()}}
    given = dict(zip(names, map(_plain, weights.class_weights or ()), strict=False))
    return {"class_weights": given} if set(given.values()) - {1} else {}


def _number_sql(value: Value) -> str:
    """SQL whose result is a float, so that no integer has a type to overflow."""
    return typed_sql(value if value.is_float else as_type(value, FLOAT64))


def _plain(number: float) -> float:
    """200 rather than 200.0."""
    return int(number) if float(number).is_integer() and abs(number) < 1e15 else number
