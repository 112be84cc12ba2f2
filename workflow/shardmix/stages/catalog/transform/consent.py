"""Remembering that a user has run a transform for an output, so that a deep check may run it again unasked.

A manifest names code, and all of an output folder can be copied or made up. So a mark counts only if it belongs to
this user, and holds the inode and the time of change of a file beside it. No copy keeps those, and nobody can choose
them.
"""

import contextlib
import os
from pathlib import Path

from shardmix.model.transforms import Code
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace

_OTHERS_MAY_WRITE = 0o022


def _mark(workspace: Workspace, code: Code) -> Path:
    return workspace.work / "consent" / disk.digest(code.digest, code.module, code.file, code.directory)


def _proof(mark: Path) -> str:
    anchor = mark.with_suffix(".anchor").lstat()
    return disk.digest(mark.name, anchor.st_ino, anchor.st_ctime_ns)


def is_given(workspace: Workspace, code: Code) -> bool:
    """Whether this user has run this very code, with these settings, for this very folder."""
    mark = _mark(workspace, code)
    with contextlib.suppress(OSError):
        status = mark.lstat()
        is_own = status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_MAY_WRITE
        return is_own and mark.read_bytes() == _proof(mark).encode()
    return False


def record(workspace: Workspace, code: Code) -> None:
    if not is_given(workspace, code):
        mark = _mark(workspace, code)
        mark.parent.mkdir(exist_ok=True)
        with disk.replacing(mark.with_suffix(".anchor")) as anchor:
            anchor.touch()
        with disk.replacing(mark) as partial:
            partial.touch(0o600)
            partial.write_text(_proof(mark))
