"""Turning YAML files and overrides into a checked `Config`, which is where every run starts.

`read_yaml` reads one file, `merge` lays the files and overrides over each other, and `validate` checks the result.
"""

import io
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from shardmix.config.model import Config
from shardmix.errors import InputError, listing
from shardmix.storage import text_encoding

MAX_VALUES = 3_000_000
_MEASURES = {"count", "rows", "size"}  # the keys of `shards` that exclude each other
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|\.inf|\.nan)", re.ASCII | re.IGNORECASE)
Keys = tuple[str, ...]  # those that lead from the top of the config to a value


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a config file. Keys and numbers stay as written, so `no`, `2018` and `010` mean what they say."""
    try:
        root = yaml.compose(_text(path), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} should hold keys such as groups and output. `shardmix init` writes an example.")
        if _count(root, {}) > MAX_VALUES:
            raise InputError(f"{path} expands to more than {MAX_VALUES:,} values, which is the limit. Use globs.")
        return _mapping(root, path, ())
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply, or an alias in it contains itself.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{path}{place} is not valid YAML: {getattr(error, 'problem', 'it is not text')}. Indent with spaces, "
            "and put quotes around a value that starts with * or {, that holds ': ', or that has { or [ in a list."
        ) from None


def _text(path: Path) -> str:
    data = path.read_bytes()
    if found := text_encoding.detect(io.BytesIO(data)):
        with suppress(UnicodeError):
            return data.decode(found.name).removeprefix("\ufeff")
    raise InputError(f"The config {path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _count(node: yaml.Node, known: dict[int, int]) -> int:
    """Return how many values a node has once its aliases are expanded, without expanding them.

    `known` holds the counts of the nodes that were already visited, by their `id`.
    """
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        children = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_count(child, known) for child in children)
    return known[id(node)]


def _value(node: yaml.Node, path: Path, keys: Keys) -> Any:
    """Return a node's value. Only plain integers, null, true and false are converted, and other scalars stay text."""
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, path, keys)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, path, keys) for item in node.value]
    if isinstance(node, yaml.ScalarNode) and node.style:
        return node.value
    return _argument(node.value) if _is_in_args(keys) else _scalar(node.value)


def _scalar(text: str) -> Any:
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,30}", text) else _WORDS.get(text.lower(), text)


def _is_in_args(keys: Keys) -> bool:
    return ("transform", "args") in pairwise(keys)


def _argument(text: str) -> Any:
    """Return a value in a transform's `args`. No model says which type it should have, so all numbers are converted."""
    if _FLOAT.fullmatch(text):
        return float(text.replace(".", "") if text[-1].isalpha() else text)
    return int(text) if re.fullmatch(r"[-+]?[1-9]\d{0,30}(_\d{3}){0,9}", text) else _scalar(text)


def with_typed_args(value: Any, keys: Keys = ()) -> Any:
    """Return the settings of `--config` with numbers in a transform's `args`. Snakemake leaves nested values text."""
    if isinstance(value, Mapping):
        return {key: with_typed_args(child, (*keys, key)) for key, child in value.items()}
    if isinstance(value, list):
        return [with_typed_args(item, keys) for item in value]
    return _argument(value) if isinstance(value, str) and value and _is_in_args(keys) else value


def _mapping(node: yaml.MappingNode, path: Path, keys: Keys) -> dict[str, Any]:
    """Return a mapping, with the keys that it inherits through `<<`. A repeated key is refused."""
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, child in node.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{place}: a key must be a name. Put quotes around text with braces or brackets.")
        if key.value in own:
            raise InputError(f"{place}: the key '{key.value}' is repeated. Keep one of the two.")
        value = _value(child, path, keys if key.value == "<<" else (*keys, key.value))
        parents = value if isinstance(value, list) else [value]
        if key.value == "<<" and all(isinstance(parent, dict) for parent in parents):
            for parent in parents:
                inherited = parent | inherited
        else:
            own[key.value] = value
    return inherited | own


def merge(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Lay settings over each other, key by key at every depth, as Snakemake does.

    A new count, rows or size of shards replaces the old, whichever that was.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = merged.get(key)
            if isinstance(value, Mapping) and isinstance(earlier, Mapping):
                if key == "shards" and _MEASURES & value.keys():
                    earlier = {name: old for name, old in earlier.items() if name not in _MEASURES}
                merged[key] = merge([earlier, value])
            else:
                merged[key] = value
    return merged


def validate(settings: Mapping[str, Any]) -> Config:
    """Return the `Config` for these settings, or raise an `InputError` that lists their problems."""
    try:
        return Config.model_validate(dict(settings))
    except ValidationError as error:
        problems = [_explain(dict(problem)) for problem in error.errors()]
        raise InputError(f"The config is not valid:{listing(problems)}") from None


def _explain(problem: dict[str, Any]) -> str:
    """Reword one of pydantic's errors as a line that names the setting and says what is wrong with it."""
    place = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    given = problem["input"]
    if "[key]" in problem["loc"]:
        message = "is not a name. Put it in quotes"
    elif problem["type"] == "missing":
        message = "is required"
    elif problem["type"] in ("model_type", "dict_type"):
        example = "such as {count: 200}" if problem["loc"][-1] == "shards" else "as {key: value}"
        message = f"should hold keys, {example}"
    elif not isinstance(given, dict) and "://" not in str(given):  # an address may hold a secret
        message += f", not {'empty' if given is None else repr(given)[:80]}"
    return f"{place}: {message}" if place else message
