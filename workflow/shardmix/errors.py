"""Errors that a user can act on. Each is shown without a traceback and has an exit code."""

import difflib
import errno
import importlib
from collections.abc import Iterable
from typing import Any


class ShardmixError(Exception):
    """A run or a check failed."""

    exit_code = 1


class InputError(ShardmixError):
    """The config or a source is at fault, so trying again cannot help."""

    exit_code = 2


class BadFileError(InputError):
    """A source cannot be read. `on_bad_file: skip` passes over it."""


class LockedError(ShardmixError):
    """Another run is working on the same output."""

    exit_code = 75


def full_disk(*folders: object) -> ShardmixError:
    where = " or ".join(str(folder) for folder in folders if folder)
    return ShardmixError(f"No space is left on the disk of {where}. Free some and run again: finished work is kept.")


def as_user_error(error: OSError) -> ShardmixError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return full_disk(error.filename or "the output")
    kind = InputError if isinstance(error, PermissionError | NotADirectoryError | FileExistsError) else ShardmixError
    return kind(f"{error.filename or 'A file'}: {error.strerror or error}.")


def require(module: str, extra: str) -> Any:
    """Import a library that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module.partition('.')[0]}, which is not installed. Install the extra: in shardmix's "
            f"folder, run pip install '.[{extra}]' (that is shardmix[{extra}])."
        ) from None


def listing(items: Iterable[str], most: int = 10) -> str:
    """Indented lines for a message, cut off after `most`."""
    lines = list(items)
    rest = [f"… and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else the first few."""
    known = list(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known[:30])}{' …' if len(known) > 30 else ''}."


def first_line(error: BaseException) -> str:
    """What a library said, without its debugging details."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
