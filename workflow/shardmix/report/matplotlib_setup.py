"""Importing matplotlib so that nothing of the user's own setup reaches the plots or can fail the job."""

import contextlib
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping

from shardmix.memory.imports import without_collector


def import_isolated() -> None:
    """Import matplotlib, unless that has been done.

    On import it reads a `matplotlibrc` from the working folder or the home, fails on an unknown `MPLBACKEND`, and
    opens every font of the system to write a list of them into the home. Here it gets an empty folder for all of that.
    """
    if "matplotlib.font_manager" in sys.modules:
        return
    with tempfile.TemporaryDirectory(prefix="shardmix-", ignore_cleanup_errors=True) as folder:
        variables = {
            "MPLCONFIGDIR": folder,
            "MATPLOTLIBRC": folder,
            "MPLBACKEND": "svg",
            "MPL_IGNORE_SYSTEM_FONTS": "1",
        }
        with _environment(variables), without_collector():
            with contextlib.chdir(folder):
                importlib.import_module("matplotlib")
            importlib.import_module("matplotlib.figure")


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
