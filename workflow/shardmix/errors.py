"""Errors that a user can act on. Each is shown without a traceback and has an exit code."""

import difflib
import errno
import importlib
import os
import tempfile
import traceback
from collections.abc import Iterable, Sequence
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


class DamagedWorkError(ShardmixError):
    """A work file was damaged or removed while a run needed it."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} was damaged or removed during the run. Run again: what is lost will be made anew.")


class OutOfSpaceError(ShardmixError):
    """A disk or a quota is full. `number` is the errno that says which."""

    NUMBERS = (errno.ENOSPC, errno.EDQUOT)

    def __init__(self, number: int, *folders: object) -> None:
        where = " or ".join(str(folder) for folder in folders if folder)
        super().__init__(
            f"No space is left on the disk of {where}. Free some and run again: finished work is kept."
            if number == errno.ENOSPC
            else f"The disk quota is used up at {where}. It may count files as well as bytes. Delete some, or have "
            "the quota raised, and run again: finished work is kept."
        )
        self.number = number


def out_of_space(error: BaseException) -> int | None:
    """The errno of a full disk or quota, if that is what the error reports. polars gives it only in its text."""
    for number in OutOfSpaceError.NUMBERS:
        words = os.strerror(number)
        spellings = f"{words} (os error {number})", f"[errno {number}] {words}"
        if getattr(error, "errno", None) == number or any(each.lower() in str(error).lower() for each in spellings):
            return number
    return None


def as_user_error(error: Exception) -> ShardmixError:
    """Any exception of the head, as an error to show. An unexpected one says where its traceback is."""
    if isinstance(error, ShardmixError):
        return error
    if number := out_of_space(error):
        return OutOfSpaceError(number, getattr(error, "filename", None) or "the output")
    if isinstance(error, OSError):
        mistake = isinstance(error, PermissionError | NotADirectoryError | FileExistsError)
        return (InputError if mistake else ShardmixError)(f"{error.filename or 'A file'}: {error.strerror or error}.")
    where = keep_details("The traceback", "".join(traceback.format_exception(error)))
    return ShardmixError(f"shardmix failed with an unexpected {named(error)}\n{where}")


def named(error: BaseException) -> str:
    """An exception's type and message."""
    return f"{type(error).__name__}: {first_line(error)}" if str(error).strip() else type(error).__name__


def keep_details(subject: str, text: str) -> str:
    """Put a traceback or a log into a temporary file, and give a sentence that says where `subject` is."""
    try:
        with tempfile.NamedTemporaryFile("wb", prefix="shardmix-", suffix=".log", delete=False) as file:
            file.write(text.encode(errors="backslashreplace"))
    except OSError:
        return f"{subject} follows.\n{text}"
    return f"{subject} is in {file.name}"


def require(module: str, extra: str) -> Any:
    """Import a library that only an extra installs."""
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"This needs {error.name}, which is not installed. Install the extra: in shardmix's "
                f"folder, run pip install '.[{extra}]' (that is shardmix[{extra}])."
            ) from None
        raise InputError(
            f"This needs {library}, which is installed but fails on import with {named(error)}\n"
            f"That happens where its version does not suit another library's, such as NumPy's. In shardmix's folder, "
            f"run pip install --upgrade --upgrade-strategy eager '.[{extra}]' (that is shardmix[{extra}])."
        ) from None


def listing(items: Iterable[str], most: int = 10) -> str:
    """Indented lines for a message, cut off after `most`."""
    lines = list(items)
    rest = [f"… and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)


def first_few(names: Sequence[str], most: int) -> str:
    """The first `most` names on one line, and the number of the others."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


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
