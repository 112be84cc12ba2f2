"""Makes a process behave as on one node of a shared file system. `nodes.py` installs this as `sitecustomize`.

$NODE names the host, and $QUIRKS lists what the file system does. Jobs other than `publish` run on $WORKER_NODE, if
that is set. The first process to open a path with $PAUSE_AT in it leaves its number in `paused`, and awaits `resume`.
"""

import builtins
import errno
import fcntl
import hashlib
import io
import os
import socket
import sys
import time

COMMAND = " ".join(sys.orig_argv)
IS_WORKER = "job.py" in COMMAND and "/publish/" not in COMMAND
NODE = (IS_WORKER and os.environ.get("WORKER_NODE")) or os.environ["NODE"]
QUIRKS = os.environ["QUIRKS"].split()
PRIVATE = os.path.join(os.environ["NODES"], NODE)  # what only this node's kernel knows
OUTPUT = os.path.abspath("out")
real_open, real_stat, real_flock, real_scandir, real_listdir = open, os.stat, fcntl.flock, os.scandir, os.listdir


def private(kind, path):
    return os.path.join(PRIVATE, f"{kind}-{hashlib.sha256(os.fsencode(path)).hexdigest()}")


def open_with_own_boot(path, *arguments, **options):
    if str(path) == "/proc/sys/kernel/random/boot_id":
        return io.StringIO(NODE)
    return real_open(path, *arguments, **options)


def local_flock(file, mode):
    """Lock a file of this node's in the place of the shared one. Closing the shared one frees it."""
    twin = real_open(private("lock", os.path.abspath(file.name)), "a")
    real_flock(twin, mode)
    close = file.close
    file.close = lambda: twin.close() or close()


def no_flock(file, mode):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def stat_with_own_inodes(*arguments, **options):
    info = real_stat(*arguments, **options)
    if not os.path.stat.S_ISREG(info.st_mode):
        return info
    fields, extras = info.__reduce__()[1]
    return os.stat_result((fields[0], fields[1] + sum(NODE.encode()), *fields[2:]), extras)


def in_output(path):
    """The absolute path, if it is within the output."""
    path = "" if path is None or isinstance(path, int) else os.path.abspath(os.fsdecode(path))
    return path if (path + "/").startswith(OUTPUT + "/") else None


def absence_note(path):
    return os.path.join(private("absent", os.path.dirname(path)), os.path.basename(path))


def exists(path):
    return os.access(path, os.F_OK, follow_symlinks=False)


def remembering(function):
    """Make a name that was once absent stay so, until this node creates it or lists its folder."""

    def lookup(path=".", *arguments, **options):
        name = in_output(path)
        creates = arguments and isinstance(arguments[0], str) and arguments[0][0] in "wax"
        # Libraries create hidden files without Python, so there this node would miss its own creations.
        if name and not creates and "dir_fd" not in options and not name.endswith(".partial"):
            step = OUTPUT
            for part in name[len(OUTPUT) :].split("/")[1:]:
                step = os.path.join(step, part)
                if not exists(step):
                    os.makedirs(os.path.dirname(absence_note(step)), exist_ok=True)
                    real_open(absence_note(step), "w").close()
                if exists(absence_note(step)):
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return function(path, *arguments, **options)

    return lookup


def forget_absences(event, arguments):
    notes = []
    if event in ("os.scandir", "os.listdir") and (folder := in_output(arguments[0])):
        if exists(known := private("absent", folder)):
            notes = [os.path.join(known, name) for name in real_listdir(known)]
    elif event in ("os.rename", "os.link", "os.symlink", "os.mkdir", "open"):
        path = in_output(arguments[0 if event in ("os.mkdir", "open") else 1])
        if path and (event != "open" or arguments[2] & os.O_CREAT):
            notes = [absence_note(path)]
    for note in notes:
        try:  # noqa: SIM105
            os.unlink(note)
        except FileNotFoundError:
            pass


def pause(event, arguments):
    if event == "open" and os.environ["PAUSE_AT"] in str(arguments[0]) and not exists("paused"):
        os.symlink(str(os.getpid()), "paused")
        while not exists("resume"):
            time.sleep(0.02)


os.makedirs(PRIVATE, exist_ok=True)
socket.gethostname = lambda: NODE
builtins.open = io.open = open_with_own_boot
if "local-flock" in QUIRKS:
    fcntl.flock = local_flock
if "no-flock" in QUIRKS:
    fcntl.flock = no_flock
if "own-inodes" in QUIRKS:
    os.stat = stat_with_own_inodes
if "remembers-absence" in QUIRKS:
    os.stat, os.readlink, os.scandir, os.listdir = map(remembering, (os.stat, os.readlink, os.scandir, os.listdir))
    builtins.open = io.open = remembering(open_with_own_boot)
    sys.addaudithook(forget_absences)
if "clock-ahead" in QUIRKS:
    real_time = time.time
    time.time = lambda: real_time() + 3 * 86400
if os.environ.get("PAUSE_AT"):
    sys.addaudithook(pause)

from shardmix.storage import leases  # noqa: E402

leases.BEAT_SECONDS, leases.EXPIRY_SECONDS = 0.2, float(os.environ.get("EXPIRY", 60))
