"""Checking the arguments of `load`. `ranks` checks the rank and the world size, and `team` the communicator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shardmix.api import ranks
from shardmix.config import loading
from shardmix.config.model import Config
from shardmix.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """The arguments of `load`, once they are checked."""

    config: Config
    rank: ranks.Rank
    balance: str
    dtype: DTypeLike | None
    as_numpy: bool
    stack: bool
    provenance: bool

    @property
    def axis(self) -> int:
        return self.config.groups["source"].read.axis or 0


def as_config(
    source: PathLike | Sequence[PathLike],
    columns: Sequence[str] | None,
    axis: int,
    read: Mapping[str, Any] | None,
    storage: Mapping[str, Any] | None,
) -> Config:
    """The arguments of `load` as a config with one group, so that they are checked and used as a run's would be."""
    options = _as_dict("read", read, "{'separator': ';'}") | ({"axis": axis} if axis else {})
    group = {
        "files": _paths(source),
        "format": options.pop("format", None),
        "read": options,
        "storage": _as_dict("storage", storage, "{'anonymous': True}"),
    }
    return loading.validate({"groups": {"source": group}, "output": "unused", "columns": columns})


def check_dtype(dtype: DTypeLike | None) -> None:
    try:
        np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"dtype is {dtype!r}, and should be one of NumPy's, such as 'float32'.") from None


def _paths(source: PathLike | Sequence[PathLike]) -> list[str]:
    try:
        return [os.fspath(source)] if isinstance(source, str | os.PathLike) else [os.fspath(each) for each in source]
    except TypeError:
        raise InputError("source should be a path or a glob, or a list of them, each a str or a Path.") from None


def _as_dict(name: str, value: Mapping[str, Any] | None, example: str) -> dict[str, Any]:
    """The message does not show the value, since `storage` may have been given an address with a secret."""
    try:
        return dict(value or {})
    except (TypeError, ValueError):
        raise InputError(f"{name} should be a dict, such as {name}={example}.") from None
