"""Faults of a disk or a mount, which say nothing about a file's content."""

import builtins
import errno
import io
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pytest

import kit
import shardmix
from shardmix.errors import BadFileError
from shardmix.storage import retries


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))


def system_error(code):
    return OSError(code, os.strerror(code))


def test_pauses_grow_and_then_the_fault_is_named(monkeypatch):
    slept = []
    monkeypatch.setattr(retries, "PAUSES", (1, 2, 4))
    monkeypatch.setattr(retries.time, "sleep", slept.append)

    def reader():
        try:
            raise system_error(errno.ESTALE)
        except OSError:
            raise BadFileError("is damaged") from None

    with pytest.raises(retries.StorageError, match=r"Cannot read f: Stale file handle\. It failed 4 times") as caught:
        retries.call("f", lambda: retries.call("f", reader))
    assert caught.value.exit_code == 1
    assert slept == [1, 2, 4]


@pytest.mark.parametrize(
    "error",
    [OSError("bad page"), ValueError(), *map(system_error, (errno.ENOENT, errno.EINVAL, errno.ENOSPC))],
    ids=str,
)
def test_other_errors_pass_at_once_even_while_the_caller_handles_a_fault(error):
    calls = []

    def action():
        calls.append(1)
        raise error

    try:
        raise system_error(errno.EIO)
    except OSError:
        with pytest.raises(type(error)) as caught:
            retries.call("f", action)
    assert caught.value is error
    assert len(calls) == 1


def test_reading_resumes_without_losing_or_doubling_a_row():
    def read(first):
        assert first < 20
        yield [[first], [first + 1]]
        raise system_error(errno.EIO)

    rows = [row for tables in retries.resume("f", read, 4, 20) for table in tables for row in table]
    assert rows == list(range(4, 20))


class Disk:
    """Stands between the program and the files below `d`, and fails the accesses that it is told to."""

    def __init__(self, monkeypatch):
        self.accesses, self.failing, self.code, self.only = 0, (), errno.EIO, ""
        for owner, name in [
            (builtins, "open"),
            (io, "open"),
            (pa, "OSFile"),
            (os, "scandir"),
            (os, "stat"),
            (os, "lstat"),
        ]:
            monkeypatch.setattr(owner, name, self._guarded(getattr(owner, name), name))

    def _guarded(self, function, name):
        folder = os.path.abspath("d")

        def guarded(path, *arguments, **options):
            # The check that the output lies outside the input resolves links, and reads no source.
            is_source = not isinstance(path, int) and os.fsdecode(path).startswith(folder)
            if is_source and self.only in f"{name} {os.fsdecode(path)}" and not self._in_lenient_realpath():
                self.accesses += 1
                if self.accesses in self.failing:
                    raise OSError(self.code, os.strerror(self.code), os.fsdecode(path))
            return function(path, *arguments, **options)

        return guarded

    @staticmethod
    def _in_lenient_realpath():
        caller = sys._getframe(2)
        return "realpath" in caller.f_code.co_name and not caller.f_locals["strict"]

    def fail(self, accesses, code=errno.EIO, only=""):
        self.accesses, self.failing, self.code, self.only = 0, accesses, code, only


@pytest.fixture
def disk(monkeypatch):
    kit.write("d/k=1/a.parquet", {"id": [1]})
    Path("d/k=1/b.csv").write_text("id\n2\n")
    feather.write_feather(pa.table({"id": [3]}), "d/k=1/c.arrow")
    np.savez("d/k=1/d.npz", id=[4])
    return Disk(monkeypatch)


FOR_GOOD = 10**9


@pytest.mark.parametrize("pattern", ["d", "d/**/*.*"])
def test_load_outlasts_a_fault_at_any_access_or_fails_with_1(disk, pattern):
    expected = shardmix.load(pattern)
    assert expected["id"].to_list() == [1, 2, 3, 4]
    for access in range(1, disk.accesses + 1):
        disk.fail({access}, errno.ESTALE)
        assert shardmix.load(pattern).equals(expected), access
        disk.fail(range(access, FOR_GOOD))
        with pytest.raises(retries.StorageError):
            shardmix.load(pattern)


@pytest.mark.parametrize("setting", ["fail", "skip"])
def test_a_run_outlasts_a_fault_at_any_opening_and_never_remembers_one(disk, setting):
    def run(output):
        result = kit.run({"a": "d"}, output=output, on_bad_file=setting, where="id > 0", shuffle="none")
        assert (result.column(), result.manifest["skipped"]) == ([1, 2, 3, 4], [])

    disk.fail((), only="open ")
    run("first")
    for access in range(1, disk.accesses + 1):
        disk.fail({access}, only="open ")
        run(f"once{access}")
        disk.fail(range(access, FOR_GOOD), only="open ")
        with pytest.raises(retries.StorageError):
            run(f"long{access}")
        disk.fail(())
        run(f"long{access}")


def test_a_denied_permission_is_refused_even_under_skip(disk):
    for name in ("a.parquet", "b.csv", "d.npz"):
        disk.fail(range(FOR_GOOD), errno.EACCES, only=os.path.abspath(f"d/k=1/{name}"))
        assert f"{name}: Permission denied" in kit.refusal({"a": "d"}, on_bad_file="skip")
    disk.fail(())
    assert len(kit.run({"a": "d"}).table()) == 4


def test_a_wildcard_names_the_folder_that_it_may_not_open(disk):
    Path("d/lost+found").mkdir()
    disk.fail(range(FOR_GOOD), errno.EACCES, only=f"scandir {os.path.abspath('d/lost+found')}")
    assert "1 path(s) that may not be opened" in kit.run({"a": "d/**/*.parquet"}).summary
    assert "lost+found: Permission denied" in kit.refusal({"a": "d"})
