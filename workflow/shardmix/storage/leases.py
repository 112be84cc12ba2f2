"""A lock that holds across hosts without `flock`. `locks` takes one along with each `flock`.

A lease is a folder with one file, which is named for its holder. It is taken by renaming such a folder into place,
which fails while another is there. It is given back, or taken from a dead holder, by deleting that one file, so a late
deletion cannot hit the next holder.

A holder touches its file every few seconds. One whose process cannot be seen counts as dead only after the caller has
watched the file stand still. No decision to take a lease rests on two hosts' clocks agreeing.
"""

import contextlib
import errno
import os
import shutil
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from shardmix import units
from shardmix.storage import disk, records
from shardmix.storage.processes import Process

BEAT_SECONDS = 2.0  # between two touches
EXPIRY_SECONDS = 180.0  # three times as long as NFS may show a file's old times
_LOOKS_PER_BEAT = 20
_QUIET_BEATS = 3  # A longer wait is announced.


@dataclass(frozen=True)
class _Holder:
    """What a lease's file holds."""

    process: Process
    folder: str  # the lease's, as the holder sees it
    flock_device: int | None  # the device of the file on which it also holds an `flock`, if it does


class Lease:
    """The holder's end. It keeps the lease alive from its creation until `release`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._released = threading.Event()
        with contextlib.suppress(RuntimeError):  # Some Pythons start no thread while they exit.
            threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):  # The fault may pass, and a lost lease is noticed where that matters.
                os.utime(self.file)

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(OSError):
            self.file.unlink()
            self.file.parent.rmdir()


def take(folder: Path, name: str, flock_device: int | None) -> Lease | None:
    """Take the lease under a name that nobody else uses. Gives None if it has a live holder.

    `flock_device` is the device of the file whose `flock` goes with this lease, if the caller holds that.
    """
    holder = _Holder(Process.this(), str(folder.absolute()), flock_device)
    if is_held(folder, flock_device):
        return None
    candidate = disk.partial_name(folder)
    try:
        candidate.mkdir(parents=True)
        records.save(candidate / name, holder, synced=False)
        with contextlib.suppress(OSError):  # Not every file system renames onto an empty folder.
            folder.rmdir()
        candidate.rename(folder)
    except OSError as error:
        if last_beat(folder / name) is None:  # NFS can report a failure for a rename that it has carried out.
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return None
            raise
    finally:
        shutil.rmtree(candidate, ignore_errors=True)
    return Lease(folder / name)


def is_held(folder: Path, flock_device: int | None) -> bool:
    """Whether the lease has a live holder. A dead one loses it, which for another host's takes `EXPIRY_SECONDS`."""
    for file in files_of(folder):
        alive = known_alive(file, flock_device)
        if alive or (alive is None and beats_within(file, EXPIRY_SECONDS)):
            return True
        file.unlink(missing_ok=True)
    return False


def files_of(folder: Path) -> list[Path]:
    """The file of the lease's holder, if it has one. Only copying one output over another leaves several."""
    disk.refresh(folder.parent.parent, folder.parent)
    try:
        # NFS gives a hidden name to a file that is deleted while it is being read.
        return [file for file in folder.iterdir() if not file.name.startswith(".")]
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return []


def known_alive(file: Path, flock_device: int | None) -> bool | None:
    """Whether the holder of this file still has the lease, or None if only watching the file can tell."""
    if (beat := last_beat(file)) is None:
        return False
    if (holder := records.load(_Holder, file)) is None:
        return None
    process, caller = holder.process, Process.this()
    if process.has_ended() or _is_copy(file, holder):
        return False
    if process.is_visible():
        return True if _is_same_folder(file.parent, holder.folder) else None
    if process.boot == caller.boot:  # It ran in another container, and the kernel has freed its `flock`.
        return False if flock_device is not None and flock_device == holder.flock_device else None
    silent_since_boot = time.time() - beat > time.monotonic()
    if process.host == caller.host and silent_since_boot:  # This machine was restarted, unless two have one name.
        return beats_within(file, _QUIET_BEATS * BEAT_SECONDS)
    return None


def _is_same_folder(folder: Path, other: str) -> bool:
    try:
        return folder.samefile(other)
    except OSError:
        return False


def _is_copy(file: Path, holder: _Holder) -> bool:
    """Whether the file came here with a copy of an output. Another path alone may be another mount of the original."""
    try:
        here, there = file.parent.parent.stat(), Path(holder.folder).parent.stat()
    except OSError:
        return False
    is_original_there = holder.process.is_visible() or Path(holder.folder, file.name).exists()
    return is_original_there and here.st_dev == there.st_dev and here.st_ino != there.st_ino


def last_beat(file: Path) -> float | None:
    """When the file was last touched, by its holder's or its server's clock. None if the lease is gone."""
    try:
        with file.open("rb") as opened:  # Opening makes NFS ask the server, which `stat` alone does not.
            return os.fstat(opened.fileno()).st_mtime
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return None


def beats_within(file: Path, seconds: float) -> bool:
    """Watch the file until it is touched, or is gone, or has stood still for this long. Gives whether it was touched.

    Only the pauses between looks count, so a file server that stalls for everybody ends no lease.
    """
    first, pause = last_beat(file), BEAT_SECONDS / _LOOKS_PER_BEAT
    for look in range(round(seconds / pause)):
        if look == _QUIET_BEATS * _LOOKS_PER_BEAT:
            _announce_wait(file, seconds)
        time.sleep(pause)
        if (beat := last_beat(file)) is None or beat != first:
            return beat is not None
    return False


def _announce_wait(file: Path, seconds: float) -> None:
    holder = records.load(_Holder, file)
    who = f"Process {holder.process.pid} on {holder.process.host}" if holder else "A process"
    print(
        f"{who} has locked the output, and gives no sign of life. Waiting up to {units.duration(seconds)} for one.",
        file=sys.stderr,
        flush=True,
    )
