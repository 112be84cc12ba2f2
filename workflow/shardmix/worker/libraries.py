"""How a job's libraries are set up. This must happen before any of them is imported."""

import os
import sys


class _NoPandas:
    """pyarrow imports pandas wherever it is installed. That costs each job 0.4 s and 30 MB."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def configure(threads: int) -> None:
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # see heap.py
    # polars has a jemalloc of its own: one arena for all threads, in huge pages, which go back soon after their use.
    os.environ["_RJEM_MALLOC_CONF"] = (
        "narenas:1,thp:always,dirty_decay_ms:250,muzzy_decay_ms:0,lg_extent_max_active_fit:40"
    )
    sys.meta_path.insert(0, _NoPandas())
