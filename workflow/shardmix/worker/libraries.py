"""Setting up the libraries of a job's process. The worker does this first, since they read their settings on import."""

import os
import sys

from shardmix.memory import allocator


class _NoPandas:
    """An import hook that hides pandas. pyarrow would import it if installed, which costs a job 0.4 s and 30 MB."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def configure(threads: int, rule: str) -> None:
    """Limit the libraries to `threads` threads, and set their allocators' options. Only a transform gets pandas."""
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.update(allocator.LIBRARY_SETTINGS)
    if rule != "transform":
        sys.meta_path.insert(0, _NoPandas())
