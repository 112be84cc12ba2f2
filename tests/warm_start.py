"""Runs commands in processes that are forked from a server, which has imported Snakemake once for all of them.

That import takes longer than a small run. Nothing of shardmix is loaded in advance, and jobs start as they always do.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PRELOADED = ("snakemake.cli", "snakemake.report", "smart_open")
_FIRST_ENVIRONMENT = dict(os.environ)  # The server must not keep what the test that starts it has set.


@dataclass(frozen=True)
class _Request:
    arguments: list[str]  # The first is a Python script.
    cwd: str
    environment: dict[str, str]
    streams: str  # a folder for the files `1` and `2`, which get the output and the errors


def run(arguments: list[str], timeout: float, cwd: str | Path = ".") -> subprocess.CompletedProcess[str]:
    """Run a Python script to its end, as `subprocess.run` with `capture_output` and `text` would."""
    server = _server()
    with tempfile.TemporaryDirectory() as streams:
        request = _Request(arguments, os.path.abspath(cwd), dict(os.environ), streams)
        server.stdin.write(pickle.dumps(vars(request)))
        pid = int(server.stdout.readline())
        try:
            if not select.select([server.stdout], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(arguments, timeout)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        finally:
            code = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, code, *(Path(streams, name).read_text() for name in "12"))


@cache
def _server() -> subprocess.Popen[bytes]:
    """The server of this process. Its answers are not buffered, since `select` would not see what a buffer holds."""
    pipe = subprocess.PIPE
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, bufsize=0, env=_FIRST_ENVIRONMENT
    )
    atexit.register(server.communicate)
    return server


def _serve() -> _Request:
    """Answer each request with the id of a new process, and later with its exit code. Only that process returns."""
    # These would import the clouds' clients, which must read their endpoints from the environment of each test.
    sys.modules["smart_open.s3"] = sys.modules["smart_open.gcs"] = None
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():
        request = _Request(**pickle.load(sys.stdin.buffer))
        if not (pid := os.fork()):
            return request
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


def _become(request: _Request) -> None:
    """Run the script as this process's main program. Python then ends as usual, with its exit handlers."""
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    for number in (1, 2):
        with open(Path(request.streams, str(number)), "a") as stream:
            os.dup2(stream.fileno(), number)
    os.chdir(request.cwd)
    os.environ.clear()
    os.environ.update(request.environment)
    sys.argv[:] = request.arguments
    runpy.run_path(request.arguments[0], run_name="__main__")


if __name__ == "__main__":
    _become(_serve())
