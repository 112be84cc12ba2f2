"""Writing files so that a crash leaves them whole or absent."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PARTIAL = ".partial"
_CHECKSUM = "#checksum"


def digest(*values: object) -> str:
    """A short name for JSON values. Anything else is an error, since its text could change with the code."""
    text = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def sha256(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


def sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def refresh(*folders: Path) -> None:
    """Make this host see what others have written into these folders. Give a folder before those within it.

    NFS remembers for up to a minute that a name was absent. Opening the folder makes it ask the server whether that has
    changed, and forget its names if so.
    """
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            next(entries, None)


def boot() -> str | None:
    """Names the machine's present start. Data that was not synced is safe for as long as this stays the same."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text() if path.exists() else None


def partial_name(path: Path) -> Path:
    """A hidden name beside `path` that no other process will pick."""
    return path.with_name(f".{path.name}.{secrets.token_hex(6)}{PARTIAL}")


@contextmanager
def replacing(path: Path, synced: bool = True) -> Iterator[Path]:
    """Give a name to write to, which becomes `path` once the block has succeeded and the data is synced."""
    partial = partial_name(path)
    try:
        yield partial
        if synced:
            sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, synced: bool = True) -> None:
    with replacing(path, synced) as partial:
        partial.write_text(json.dumps(value, allow_nan=False) + "\n")


def read_json(path: Path, default: Any = None) -> Any:
    """The file's value, or `default` when it is missing, damaged or of another type than `default`."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return default
    return value if default is None or isinstance(value, type(default)) else default


def write_checked(path: Path, value: dict[str, Any], synced: bool = True) -> None:
    """Write JSON with a checksum, so that damage shows even where the file still parses."""
    write_json(path, value | {_CHECKSUM: digest(value)}, synced)


def read_checked(path: Path) -> dict[str, Any]:
    """What `write_checked` wrote, or nothing if it is missing or damaged. Format version 1 began without checksums."""
    value: dict[str, Any] = read_json(path, {})
    stated = value.pop(_CHECKSUM, None)
    return value if stated is None or stated == digest(value) else {}
