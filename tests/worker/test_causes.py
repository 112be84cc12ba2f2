"""A run that ends early says why, and its jobs stop with it."""

import errno
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pyarrow as pa
import pytest

import kit
from shardmix import errors
from shardmix.errors import InputError, ShardmixError
from shardmix.stages.mix import storing
from shardmix.storage.workspace import Workspace
from shardmix.worker import failures

HEADS = {
    "shardmix": [kit.BIN / "shardmix", "run", "my.yaml"],
    "snakemake": [kit.BIN / "snakemake", "-s", kit.ROOT / "Snakefile", "-c", "1", "--configfile", "my.yaml"],
}
# Python runs this at its start. It puts a fault at the first file whose path has some text in it.
FAULT = """
import ctypes, errno, os, signal, sys, time

def wait():
    with open("waiting.partial", "w") as file:
        file.write(str(os.getpid()))
    os.rename("waiting.partial", "waiting")
    time.sleep(300)

def fail(error):
    raise error

def hook(event, arguments):
    if event == "open" and {path!r} in str(arguments[0]):
        {action}

sys.addaudithook(hook)
"""
IN_JOB, IN_HEAD = ".work/store/.", ".needs"


@pytest.fixture(autouse=True)
def _config():
    kit.config_file(kit.numbered({"a": [5]}))


def faulty(path, action):
    """An environment whose Python processes have a fault."""
    Path("fault").mkdir()
    Path("fault/sitecustomize.py").write_text(FAULT.format(path=path, action=action))
    search = [str(Path("fault").absolute()), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(search), "TMPDIR": str(Path("fault").absolute())}


def error_of(head, environment, *options):
    """What shardmix itself says at the end of a real run that fails."""
    said = kit.command(*HEADS[head], *options, env=environment, code=1).stderr
    assert not Path("out/current").exists()
    return said[re.search("^Error: ", said, re.MULTILINE).end() :]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def details(message):
    return Path(re.search(r"is in (\S+\.log)", message)[1]).read_text()


@pytest.mark.workflow
@pytest.mark.parametrize(
    ("head", "path", "kill", "sent"),
    [
        ("shardmix", IN_JOB, os.kill, signal.SIGTERM),
        ("shardmix", IN_JOB, os.killpg, signal.SIGINT),
        ("shardmix", IN_JOB, os.kill, signal.SIGHUP),
        ("shardmix", IN_JOB, os.kill, signal.SIGKILL),
        ("snakemake", IN_JOB, os.killpg, signal.SIGTERM),
        ("snakemake", IN_HEAD, os.kill, signal.SIGTERM),
    ],
)
def test_a_signal_stops_the_head_and_its_jobs(head, path, kill, sent):
    run = subprocess.Popen(
        HEADS[head],
        env=faulty(path, "wait()"),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: [
            signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)
        ],  # as in a terminal
    )
    while not Path("waiting").exists():
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.02)
    waiting = psutil.Process(int(Path("waiting").read_text()))
    kill(run.pid, sent)
    said = run.communicate(timeout=120)[1]
    deadline = time.monotonic() + 120
    while is_running(waiting):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    if sent != signal.SIGKILL:
        assert run.returncode == 1
        assert re.search(rf"^Error: The run was stopped by .*{sent.name}.* resumes the work.\n\Z", said, re.MULTILINE)
        assert "Traceback" not in said
    assert kit.run({"a": "data/a"}).written == 1


@pytest.mark.workflow
def test_a_job_that_is_killed():
    message = error_of("snakemake", faulty(IN_JOB, "os.kill(os.getpid(), signal.SIGKILL)"))
    assert message.startswith("A mix job was killed by SIGKILL")
    assert "disk" not in message


@pytest.mark.workflow
def test_a_job_that_crashes():
    message = error_of("shardmix", faulty(IN_JOB, "ctypes.string_at(0)"))
    assert message.startswith("A mix job crashed with SIGSEGV")
    assert "storing.py" in details(message)


@pytest.mark.workflow
@pytest.mark.parametrize(("head", "path"), [("snakemake", IN_JOB), ("shardmix", IN_HEAD)])
def test_an_unexpected_exception(head, path):
    message = error_of(head, faulty(path, "fail(KeyError('odd'))"))
    assert "failed with an unexpected KeyError: 'odd'" in message
    assert ("storing.py" if path == IN_JOB else "session.py") in details(message)


@pytest.mark.workflow
def test_a_full_quota_under_which_a_job_cannot_record_its_error():
    message = error_of("shardmix", faulty("mix/0.steps", "fail(OSError(errno.EDQUOT, 'Disk quota exceeded'))"))
    assert message.startswith(f"The disk quota is used up at {Path('out').absolute()}.")


@pytest.mark.workflow
def test_a_plan_file_that_is_damaged_during_the_run():
    empty_it = "[os.truncate(path, 0) for path in __import__('glob').glob('out/.work/runs/*/plan.json')]"
    kit.command(*HEADS["shardmix"], env=faulty("plan/.0.json", empty_it))
    assert next(Path("out/.work/runs").glob("*/plan.json")).read_text() == ""
    assert sorted(kit.published().column()) == list(range(5))


def test_an_error_of_snakemake_itself_is_shown():
    Path(".snakemake").touch()
    assert re.search(r"Snakemake failed: .*\.snakemake", error_of("shardmix", None), re.DOTALL)


@pytest.mark.parametrize("number", [errno.EDQUOT, errno.ENOSPC])
@pytest.mark.parametrize(
    "worded",
    [
        lambda number, words: OSError(number, words),
        lambda number, words: pa.ArrowIOError(f"Error writing bytes to file. Detail: [errno {number}] {words}"),
        lambda number, words: pl.exceptions.ComputeError(
            f"parquet: File out of specification: underlying IO error: {words} (os error {number})"
        ),
    ],
    ids=["python", "pyarrow", "polars"],
)
def test_a_quota_is_told_from_a_disk_in_the_words_of_each_library(monkeypatch, number, worded):
    def fail(*_):
        raise worded(number, os.strerror(number))

    monkeypatch.setattr(storing, "encode", fail)
    with pytest.raises(ShardmixError, match="^The disk quota" if number == errno.EDQUOT else "^No space is left"):
        kit.run({"a": "data/a"})


def test_a_value_that_reads_like_a_full_disk_is_not_taken_for_one():
    kit.write("logs.parquet", {"line": ["No space left on device"]})
    assert "`CAST(line AS INT)` fails" in kit.refusal({"a": "logs.parquet"}, derive={"n": "CAST(line AS INT)"})


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("", "ended together with its shell"),
        ("exit status 143\n", "was stopped by SIGTERM"),
        ("bash: python: command not found\nexit status 127\n", "exit status 127: bash: python: command not found"),
    ],
)
def test_a_job_that_recorded_nothing(tmp_path, monkeypatch, log, words):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("mix").mkdir()
    assert failures.error_of([Path("mix/0")], Workspace(Path("out"))) is None
    Path("mix/0.steps").touch()
    Path("mix/0.log").write_text(log)
    assert words in str(failures.error_of([Path("mix/0")], Workspace(Path("out"))))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "is not installed"),
        ("raise ValueError('numpy.dtype size changed')", "fails on import with ValueError: numpy.dtype size changed"),
        ("import its_dependency", "fails on import with ModuleNotFoundError: No module named 'its_dependency'"),
    ],
)
def test_an_extra_that_cannot_be_imported(tmp_path, monkeypatch, source, words):
    if source:
        Path("some_extra.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=rf"(?s){words}.*pip install .*'\.\[hdf5\]'"):
        errors.require("some_extra", "hdf5")
    assert "some_extra" not in sys.modules
