"""Reading and checking a data config of weaver's, and finding the branches and variables that it needs."""

import ast
import io
import re
import warnings
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, ValidationError, model_validator

from shardmix.config.base import refuse
from shardmix.errors import InputError, did_you_mean, listing
from shardmix.storage import text_encoding

TRAINING_FLAG = "aux_training_"  # weaver adds this to every table
_NOT_DATA = {"np", "numpy", "ak", "awkward", "math"}
_Names = list[str]


class _Section(BaseModel):
    """weaver passes over the keys that it does not know, except at the top."""

    model_config = ConfigDict(extra="allow", frozen=True, protected_namespaces=())


class Input(_Section):
    length: int | None
    vars: Annotated[list[Any], Field(min_length=1)]

    @property
    def names(self) -> list[Any]:
        return [entry[0] if isinstance(entry, list) and entry else entry for entry in self.vars]

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse(not all(isinstance(name, str) for name in self.names), "each of vars should be or start with a name")
        return self


class Labels(_Section):
    type: str
    value: Any
    names: Any = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind, wanted = (list, "a list of labels") if self.type == "simple" else (dict, "names with their expressions")
        is_valid = isinstance(self.value, kind) and self.value and all(isinstance(name, str) for name in self.value)
        refuse(not is_valid, f"with type: {self.type}, value should be {wanted}")
        return self


class Weights(_Section):
    use_precomputed_weights: bool
    weight_branches: _Names | None = None
    reweight_method: Literal["flat", "ref"] | None = None
    reweight_vars: dict[str, list[StrictFloat]] | None = None
    reweight_classes: _Names | None = None
    class_weights: list[StrictFloat] | None = None
    reweight_basewgt: str | None = None
    reweight_threshold: StrictFloat = 10
    reweight_discard_under_overflow: bool | None = True
    reweight_hists: dict[str, list[list[float]]] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.use_precomputed_weights:
            refuse(not self.weight_branches, "use_precomputed_weights: true needs weight_branches")
            return self
        classes, edges = self.reweight_classes or [], list((self.reweight_vars or {}).values())
        refuse(not (self.reweight_method and classes), "needs reweight_method and reweight_classes")
        refuse(len(edges) != 2, "reweight_vars should name two variables, each with the edges of its bins")
        refuse(any(len(each) < 2 or each != sorted(each) for each in edges), "reweight_vars needs rising edges")
        count = len(classes if self.class_weights is None else self.class_weights)
        refuse(count < len(classes), f"has {count} class_weights for {len(classes)} reweight_classes")
        rows, columns = (len(each) - 1 for each in edges)
        for name, table in (self.reweight_hists or {}).items():
            is_whole = [len(row) for row in table] == [columns] * rows
            refuse(not is_whole, f"reweight_hists.{name} should have {rows} lists of {columns}, as the bins do")
        return self


class Bucketing(_Section):
    var: str
    bins: Any


class Preprocess(_Section):
    method: str = "manual"
    data_fraction: Any = None
    params: Any = None


class Options(_Section):
    treename: str | None = None
    branch_magic: dict[str, str] = {}
    file_magic: dict[str, dict[re.Pattern[str], bool | int | StrictFloat]] = {}
    selection: str | None = None
    test_time_selection: str | None = None
    preprocess: Preprocess = Preprocess()
    new_variables: dict[str, Any] = {}
    inputs: Annotated[dict[str, Input], Field(min_length=1)]
    labels: Labels
    observers: _Names = []
    monitor_variables: _Names = []
    weights: Weights | None = None
    bucketing: Bucketing | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self.model_extra or ():
            refuse(True, f"weaver has no key '{key}'. {did_you_mean(key, type(self).model_fields)}")
        refuse(self.observers and self.monitor_variables, "weaver takes observers or monitor_variables, not both")
        return self


def _load(path: Path) -> Any:
    """Read YAML by the rules that weaver does, which are not those of our own config."""
    try:
        data = path.read_bytes()
        encoding = text_encoding.detect(io.BytesIO(data))
        return yaml.safe_load(data.decode(encoding.name if encoding else "utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read the data config {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", "it is not plain text")
        raise InputError(f"{path}{place} is not YAML that weaver can read: {problem}.") from None


def _checked(document: Any, path: Path) -> Options:
    if not isinstance(document, dict) or "groups" in document:
        raise InputError(f"{path} is not a data config of weaver's, which has keys such as inputs and labels.")
    try:
        return Options.model_validate({key: value for key, value in document.items() if value is not None})
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}".removeprefix(": ")
            for each in error.errors()
        ]
        has_text = any(each["type"] == "float_type" and isinstance(each["input"], str) for each in error.errors())
        advice = "\nTo weaver, 2e3 and '2000' are text. Write 2000 or 2.0e+3." * has_text
        raise InputError(f"The data config {path} is not valid:{listing(problems)}{advice}") from None


def names_in(node: ast.AST) -> list[str]:
    """The branches and variables that an expression uses, and any functions of weaver's that it only passes on."""
    functions = {id(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
    found = [each for each in ast.walk(node) if isinstance(each, ast.Name) and id(each) not in functions]
    return [name for name in dict.fromkeys(each.id for each in found) if name not in _NOT_DATA]


class DataConfig:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.document: dict[str, Any] = _load(path)  # as it is written
        self.options = options = _checked(self.document, path)
        labels = {} if options.labels.type == "simple" else options.labels.value
        definitions = options.new_variables | {name: text for name, text in labels.items() if text}
        # A variable that stands for itself is a branch. weaver computes none that `file_magic` has set.
        self._definitions = {
            name: text for name, text in definitions.items() if name != text and name not in options.file_magic
        }
        self.variables: dict[str, ast.expr] = {}  # those that `needs` has met, since weaver never looks at the others

    def parse(self, text: object, setting: str) -> ast.expr:
        if not isinstance(text, str):
            raise InputError(f"{self.path}: {setting} should be an expression that uses a branch or a variable.")
        try:
            with warnings.catch_warnings(action="ignore"):
                node = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "it is too long, or is not text")
            raise InputError(f"{self.path}: {setting} is not a Python expression: {reason}.") from None
        for name in names_in(node):
            if name.startswith("_"):
                raise InputError(
                    f"{self.path}: {setting} uses '{name}', but in an expression weaver cannot see a name that "
                    "starts with _. Give it another name, if need be with branch_magic."
                )
        return node

    def needs(self, uses: Mapping[str, Iterable[str]]) -> dict[str, str]:
        """Follow the names that some settings use through the variables.

        Gives each variable and branch with a setting that uses it. They come after all that they are made from.
        """
        users = {name: setting for setting, names in reversed(list(uses.items())) for name in names}
        graph: dict[str, list[str]] = {}
        waiting = list(users)
        for name in waiting:
            if name in self._definitions and name not in self.variables:
                self.variables[name] = self.parse(self._definitions[name], f"the variable '{name}'")
            graph[name] = names_in(self.variables[name]) if name in self.variables else []
            waiting += [used for used in graph[name] if used not in users]
            users = dict.fromkeys(graph[name], f"the variable '{name}'") | users
        try:
            return {name: users[name] for name in TopologicalSorter(graph).static_order()}
        except CycleError as error:
            raise InputError(
                f"{self.path}: the variable '{error.args[1][0]}' is made from itself, on which weaver hangs. "
                "A variable hides the branch of the same name, so give it another."
            ) from None

    def uses(self, setting: str, texts: Iterable[str | None]) -> dict[str, list[str]]:
        """The names that a setting's expressions use, in the form that `needs` takes."""
        return {setting: [name for text in texts if text for name in names_in(self.parse(text, setting))]}

    def used_by_network(self) -> dict[str, list[str]]:
        """The names that all settings use but the observers and the weights."""
        options, labels = self.options, self.options.labels
        return {
            **{f"inputs.{name}": each.names for name, each in options.inputs.items()},
            **(self.uses("labels", labels.value) if labels.type == "simple" else {"labels": list(labels.value)}),
            **self.uses("selection", [options.selection]),
            **self.uses("test_time_selection", [options.test_time_selection]),
            "monitor_variables": options.monitor_variables,
            "bucketing": [options.bucketing.var] if options.bucketing else [],
        }

    def used_by_weights(self) -> dict[str, list[str]]:
        if (weights := self.options.weights) is None:
            return {}
        if weights.use_precomputed_weights:
            return self.uses("weights.weight_branches", weights.weight_branches or [])
        return {
            "weights.reweight_vars": list(weights.reweight_vars or ()),
            "weights.reweight_classes": weights.reweight_classes or [],
            "weights.reweight_hists": list(weights.reweight_hists or ()),
            **self.uses("weights.reweight_basewgt", [weights.reweight_basewgt]),
        }

    def ignored_keys(self) -> list[str]:
        """The keys that weaver passes over. They may be misspelt, or be those of a fork."""
        options = self.options
        sections = {"labels": options.labels, "weights": options.weights, "preprocess": options.preprocess}
        return [f"{name}.{key}" for name, section in sections.items() if section for key in section.model_extra or ()]
