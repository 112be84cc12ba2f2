"""Balanced, shuffle-mixed Parquet shards for training.

The names in `__all__` are the public Python API. Every submodule is private unless the manual names it.
"""

from shardmix.errors import ShardmixError

__all__ = ["ShardmixError", "__version__"]
__version__ = "0.1.0"
