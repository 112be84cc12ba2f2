"""Importing Snakemake without pandas and the clouds' clients, which would take a quarter of a command's start.

This is only for our own commands, which load the shipped Snakefile from the disk.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

_EFFICIENCY_REPORT = "snakemake_executor_plugin_slurm.efficiency_report"  # It imports pandas.


def _create_efficiency_report(*arguments: Any, **options: Any) -> Any:
    """What `--slurm-efficiency-report` calls at the end of a run."""
    return importlib.import_module(_EFFICIENCY_REPORT).create_efficiency_report(*arguments, **options)


@contextmanager
def without_unused_libraries() -> Iterator[None]:
    """Import Snakemake within this block. Afterwards every module can be imported as usual."""
    stand_ins: dict[str, Any] = {
        _EFFICIENCY_REPORT: SimpleNamespace(create_efficiency_report=_create_efficiency_report),
        # Snakemake opens Snakefiles with smart_open. None makes an import fail, and smart_open then skips that scheme.
        **dict.fromkeys(f"smart_open.{scheme}" for scheme in ("s3", "gcs", "http", "webhdfs")),
    }
    names = stand_ins.keys() - sys.modules.keys()
    sys.modules.update({name: stand_ins[name] for name in names})
    try:
        yield
        importlib.import_module("smart_open")
    finally:
        for name in names:
            del sys.modules[name]
