"""Faults of a disk or a mount, which say nothing about a file's content."""

import errno
import os

import pytest

from shardmix import retries
from shardmix.errors import BadFileError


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
