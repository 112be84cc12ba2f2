"""Real heads and jobs that start in milliseconds, because they are forked from a server that has imported everything.

A head is either `shardmix run` with Snakemake, or the same session with a plain loop in the place of Snakemake.
Both start a job by a shell script that stands in for Python, and that has a launcher fork `scripts/job.py`.
The launcher is forked before the head does any work, since the libraries' thread pools would not survive a fork.
"""

import contextlib
import ctypes
import gc
import importlib
import itertools
import os
import pickle
import pkgutil
import runpy
import secrets
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from system.faults.moments import HEAD, Fault, Watch

_ROOT = Path(__file__).resolve().parents[3]
_LIBRARIES = (
    "h5py",
    "polars",
    "pyarrow.parquet",
    "pyarrow.csv",
    "pyarrow.compute",
    "snakemake.cli",
    "snakemake.workflow",
)
TWO_BANDS = "two-bands"  # A head that finds this file lets every pile have only two bands.
_PR_SET_CHILD_SUBREAPER = 36
_STAND_IN = """#!/bin/bash
mkfifo said.$$
echo $$ "$@" >requests
cat said.$$
exit $(<code.$$)
"""


@dataclass(frozen=True)
class Request:
    folder: Path  # It holds my.yaml, whose output is `out`.
    fault: Fault | None = None
    snakemake: bool = False


class ForkServer:
    """The test's end of the server."""

    def __init__(self) -> None:
        search = os.pathsep.join(str(_ROOT / name) for name in ("workflow", "tests"))
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__} as module; module.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search},
        )

    @contextlib.contextmanager
    def run(self, request: Request) -> Iterator[int]:
        """Give the head's exit code. Jobs that outlive their head go on until the block ends."""
        code = self._ask(request)
        try:
            yield code
        finally:
            self._ask(None)

    def _ask(self, message: Request | None) -> int:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        return int(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def serve() -> None:
    """For each request, start a head and answer with its exit code. At the next message, end what is left of it."""
    _import_everything()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans then become this process's children.
    while sys.stdin.buffer.peek():
        head = _fork(_head, pickle.load(sys.stdin.buffer))
        try:
            print(_exit_code(head), flush=True)
            pickle.load(sys.stdin.buffer)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(head, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
        print(0, flush=True)


def _import_everything() -> None:
    import shardmix

    os.environ |= {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in _LIBRARIES:
        importlib.import_module(name)
    for module in pkgutil.walk_packages(shardmix.__path__, "shardmix."):
        if not any(word in module.name for word in ("__main__", "torch", "api", "drawing", "root", "hdf5")):
            importlib.import_module(module.name)
    gc.freeze()


def _fork(function: Callable[..., object], *arguments: object) -> int:
    """Call the function in a new process, which ends as Python would. Gives its id."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        function(*arguments)
        code = 0
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _exit_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _send_output_to(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _head(request: Request) -> None:
    from shardmix.cli.app import main
    from shardmix.stages.schedule import bands

    os.setsid()
    signal.alarm(300)  # A run that hangs then fails its round.
    os.chdir(request.folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _send_output_to("head.log")
    os.mkfifo("requests")
    _fork(_launch_jobs, request)
    stand_in = request.folder / "python"
    stand_in.write_text(_STAND_IN)
    stand_in.chmod(0o755)
    sys.executable = str(stand_in)
    if Path(TWO_BANDS).exists():
        bands._bands_of = lambda sorted_bytes: 2
    Watch(request.folder, HEAD, request.fault).install()
    if request.snakemake:
        sys.argv = ["shardmix", "run", "my.yaml", "--cores", "2"]
        main()
    else:
        _run_without_snakemake()


def _launch_jobs(request: Request) -> None:
    with os.fdopen(os.open("requests", os.O_RDWR)) as lines:
        for line in lines:
            shell, *arguments = line.split()
            _fork(_supervise, request, shell, arguments)


def _supervise(request: Request, shell: str, arguments: list[str]) -> None:
    """Run a job for the stand-in whose process id is `shell`, which then gets its output and its exit code."""
    _send_output_to(f"said.{shell}")
    code = _exit_code(_fork(_job, request, arguments))
    Path(f"code.{shell}").write_text(str(code if code >= 0 else 128 - code))


def _job(request: Request, arguments: list[str]) -> None:
    script, receipt = arguments[:2]
    Watch(request.folder, Path(receipt).parent.name, request.fault).install()
    sys.argv = arguments
    runpy.run_path(script, run_name="__main__")


def _run_without_snakemake() -> None:
    """Run the jobs of each rule two at a time, until one fails."""
    from shardmix.config import loading
    from shardmix.errors import ShardmixError
    from shardmix.model.rule_order import Scope
    from shardmix.run.pipeline import Pipeline
    from shardmix.run.run_files import RunFiles
    from shardmix.run.session import Session
    from shardmix.stages.schedule.site import Site

    files = RunFiles(secrets.token_hex(8))

    def succeeds(job) -> bool:
        log = files.logs / job.rule / f"{job.number}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, _ROOT / "scripts/job.py", files.of_job(*job, ".json"), "1", "2000"]
        with log.open("w") as file:
            return subprocess.run(command, stdout=file, check=False).returncode == 0

    task = Pipeline(loading.validate(loading.read_yaml(Path("my.yaml"))), Site(cores=2))
    session = Session(task, files, Scope(), live=True)
    files.mark_start()
    try:
        session.open()
        with ThreadPoolExecutor(2) as pool:
            for stage in itertools.takewhile(bool, map(session.stage, itertools.count())):
                # A stage lists its jobs in an order in which they can run, apart from the one that writes the plan.
                jobs = sorted(stage.jobs, key=lambda job: job.rule != "plan")
                by_rule = itertools.groupby(jobs, key=lambda job: job.rule)
                if not all(all(list(pool.map(succeeds, alike))) for _, alike in by_rule):
                    break
        session.conclude("A job failed.")
    except ShardmixError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        session.close()
