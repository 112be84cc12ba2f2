"""How a job's libraries are set up. This must happen before any of them is imported."""

import os
import sys

from shardmix.memory import allocator


class _NoPandas:
    """pyarrow imports pandas wherever it is installed. That costs each job 0.4 s and 30 MB."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def configure(threads: int) -> None:
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.update(allocator.LIBRARY_SETTINGS)
    sys.meta_path.insert(0, _NoPandas())
