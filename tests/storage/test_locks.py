"""Who counts as the holder of an output. `system/test_shared_file_systems.py` has whole runs on several hosts."""

import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import kit
from nodes import node
from shardmix.cli import app
from shardmix.errors import LockedError
from shardmix.storage import disk, leases, locks
from shardmix.storage.processes import Process
from shardmix.storage.workspace import Workspace

COUNT = """
from pathlib import Path
from shardmix.storage import locks
from shardmix.storage.workspace import Workspace

for _ in range(40):
    with locks.exclusive(Workspace(Path("out"))):
        Path("count").write_text(str(int(Path("count").read_text()) + 1))
"""


@pytest.fixture
def workspace():
    workspace = Workspace(Path("out").absolute())
    workspace.work.mkdir(parents=True)
    return workspace


@pytest.fixture
def watched(monkeypatch):
    """For how many seconds each lease would have been watched. None gives a sign of life."""
    waits = []
    monkeypatch.setattr(leases, "beats_within", lambda file, seconds: waits.append(seconds) or False)
    return waits


def leave_lease(workspace, monkeypatch, **differences):
    """Leave the run's lease as a killed process would, which differs so from this one."""
    holder = replace(Process.this(), **differences)
    with monkeypatch.context() as patch:
        patch.setattr(Process, "this", lambda: holder)
        patch.setattr(leases.Lease, "_beat", lambda self: None)
        return leases.take(workspace.leases / "run", "dead", workspace.work.stat().st_dev).file


@pytest.mark.parametrize("quirk", ["local-flock", "no-flock"])
def test_the_short_lock_admits_one_host_at_a_time(workspace, quirk):
    Path("count").write_text("0")
    hosts = [subprocess.Popen([sys.executable, "-c", COUNT], env=node(name, quirk)) for name in "abcd"]
    assert [host.wait(120) for host in hosts] == [0] * 4
    assert Path("count").read_text() == "160"
    assert not list(workspace.leases.iterdir())


@pytest.mark.parametrize(
    ("differences", "waits"),
    [
        ({"start": "1"}, []),  # Its number belongs to another process by now.
        ({"host": "container", "namespace": "pid:[1]"}, []),
        ({"boot": "before the restart"}, [3 * leases.BEAT_SECONDS]),
        ({"host": "other", "boot": "other"}, [leases.EXPIRY_SECONDS]),
    ],
)
def test_how_long_a_dead_run_holds_up_the_next(workspace, monkeypatch, watched, differences, waits):
    os.utime(leave_lease(workspace, monkeypatch, **differences), (0, 0))
    with locks.acquire(workspace, "next"):
        assert (watched, os.listdir(workspace.leases / "run")) == (waits, ["next"])


def test_a_second_machine_of_the_same_name_is_watched_in_full(workspace, monkeypatch, watched):
    leave_lease(workspace, monkeypatch, boot="other")
    locks.acquire(workspace, "next").close()
    assert watched == [leases.EXPIRY_SECONDS]


def test_status_and_gc_after_a_run_died_on_another_host(workspace, monkeypatch, watched):
    file = leave_lease(workspace, monkeypatch, host="other", boot="other")
    assert locks.seems_running(workspace)
    os.utime(file, (0, 0))
    assert (locks.seems_running(workspace), file.exists()) == (False, True)
    app.gc(Path("out"))
    with pytest.raises(locks.LockLostError):
        locks.check_held(workspace, "dead")


def test_a_copy_made_during_a_run_is_free(workspace, watched):
    with locks.acquire(workspace, "original"):
        shutil.copytree("out", "copy")
        locks.acquire(Workspace(Path("copy").absolute()), "next").close()
        locks.check_held(workspace, "original")
    assert not watched


def test_another_path_to_the_output_is_no_copy(workspace, monkeypatch):
    monkeypatch.setattr(locks, "_flock", lambda file, mode: None)
    Path("alias").symlink_to("out")
    with locks.acquire(workspace, "first"), pytest.raises(LockedError):
        locks.acquire(Workspace(Path("alias").absolute()), "second")


def test_a_run_that_lost_its_lease_does_not_publish_although_its_folder_is_there():
    def lose(job):
        if job.rule == "publish":
            shutil.rmtree("out/.work/leases/run")

    with pytest.raises(locks.LockLostError):
        kit.run(kit.numbered({"a": [5]}), before=lose)
    assert not Path("out/versions").exists()


def test_gc_frees_a_disk_that_has_no_room_for_a_lease(monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    kit.run(kit.numbered({"a": [5]}))
    unused = Path("out/.work/store/unused.parquet")
    unused.touch()
    monkeypatch.setattr(disk, "write_json", full)
    app.gc(Path("out"))
    assert not unused.exists()
