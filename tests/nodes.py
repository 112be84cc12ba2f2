"""Running real commands on the simulated nodes of a shared file system. `simulated_node.py` lists the quirks."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import kit

IN_MIX_JOB = ".parquet."  # part of the hidden name under which a job writes a shard
IN_PUBLISHING = ".manifest.json."  # The publish job writes this while it holds the short lock.


def node(name, quirks="", **variables):
    """The environment of a process on this node."""
    folder = Path("nodes").absolute()
    if not folder.exists():
        folder.mkdir()
        shutil.copy(kit.ROOT / "tests/simulated_node.py", folder / "sitecustomize.py")
    search = os.pathsep.join([str(folder), str(kit.ROOT / "workflow")])
    return os.environ | {"PYTHONPATH": search, "NODES": str(folder), "NODE": name, "QUIRKS": quirks} | variables


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def paused(environment, at=IN_MIX_JOB, command=("shardmix", "run", "my.yaml")):
    """Start a command, and give its process once one of its own has paused. What is left of it is killed."""
    with open("paused.log", "w") as log:
        process = subprocess.Popen(
            [kit.BIN / command[0], *command[1:]], env=environment | {"PAUSE_AT": at}, stderr=log, start_new_session=True
        )
    try:
        wait_until(lambda: Path("paused").is_symlink() or process.poll() is not None)
        assert process.poll() is None, Path("paused.log").read_text()
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def resume(process, code=0):
    """Let a paused command end, and give what it said."""
    Path("resume").touch()
    assert process.wait(120) == code, Path("paused.log").read_text()
    return Path("paused.log").read_text()
