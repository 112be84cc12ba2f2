"""Balanced, shuffle-mixed Parquet shards for training.

The names in `__all__` and `shardmix.torch.ShardDataset` are the public Python API. All else is private.
"""

import importlib
from typing import TYPE_CHECKING

from shardmix.errors import ShardmixError

if TYPE_CHECKING:
    from shardmix.api.loading import load
    from shardmix.api.opening import open

__all__ = ["ShardmixError", "__version__", "load", "open"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """Import on first use, so that jobs and commands start quickly."""
    if name == "torch":
        return importlib.import_module("shardmix.torch")
    if module := {"load": "loading", "open": "opening"}.get(name):
        return getattr(importlib.import_module(f"shardmix.api.{module}"), name)
    raise AttributeError(f"module 'shardmix' has no attribute '{name}'")
