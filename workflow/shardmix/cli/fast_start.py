"""Starting and ending Snakemake sooner, which matters for a scheduled run that finds nothing to do."""

import gc
import importlib
import sys
import threading
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_snakemake() -> None:
    """The collector finds nothing among new modules, and the Slurm plugin rarely uses its pandas."""
    pandas = sys.modules.setdefault("pandas", _Deferred("pandas"))
    gc.disable()
    importlib.import_module("snakemake.cli")
    gc.freeze()
    gc.enable()
    if isinstance(pandas, _Deferred) and sys.modules["pandas"] is pandas:
        del sys.modules["pandas"]


def cancel_timers() -> None:
    """Snakemake's scheduler leaves a timer of a second running, which Python would wait for."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()
