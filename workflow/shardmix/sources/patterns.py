"""From one pattern to the files that it names."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from shardmix import formats
from shardmix.config.model import MAX_FILES
from shardmix.errors import InputError

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts f2 before f10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))], text


def _existing_prefix(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def expand(text: str) -> str:
    """An absolute path with ~ and variables replaced, apart from a leading part that exists as it is written."""
    path = os.path.abspath(os.path.expanduser(text))
    literal = _existing_prefix(path)
    if "$" not in path[len(literal) :]:
        return path

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not os.environ.get(name):
            raise InputError(f"'{text}' uses the variable ${name}, which is not set. Set it, or write the path out.")
        return os.environ[name]

    if text.startswith("$"):
        return os.path.abspath(_VARIABLE.sub(value, text))
    return path if glob.glob(path) else os.path.abspath(literal + _VARIABLE.sub(value, path[len(literal) :]))


def alternatives(pattern: str) -> list[str]:
    """Expand {a,b} and {0000..0199}."""
    found = list(islice(_alternatives(pattern), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise too_many(pattern)
    return found


def too_many(what: str) -> InputError:
    return InputError(f"'{what}' names more than {MAX_FILES:,} files, which is the limit.")


def _alternatives(pattern: str) -> Iterator[str]:
    match = _BRACES.search(pattern)
    if match is None:
        yield pattern
        return
    choices: Iterator[str]
    if match[3] is None:
        low, high = sorted((int(match[1]), int(match[2])))
        if high - low >= MAX_FILES:
            raise too_many(pattern)
        width = max(len(end) if end.startswith("0") else 0 for end in (match[1], match[2]))
        choices = (str(number).zfill(width) for number in range(low, high + 1))
    else:
        choices = iter(match[3].split(","))
    for choice in choices:
        yield from _alternatives(pattern[: match.start()] + choice + pattern[match.end() :])


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and not formats.by_extension(name))


def _walk(folder: str, kind: str | None, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not is_clutter(entry.name)), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, kind, seen)
        elif _is_wanted(entry, kind):
            yield entry.path


def _is_wanted(entry: os.DirEntry[str], kind: str | None) -> bool:
    if kind == "any" or (known := formats.by_extension(entry.name)):
        return kind in (None, "any") or kind == known
    if kind not in (None, "parquet") or "." in entry.name or not entry.is_file():
        return False
    with open(entry.path, "rb") as file:  # Hive and Trino write Parquet files with no extension
        return file.read(4) == b"PAR1"


@dataclass(frozen=True)
class Pattern:
    """A fixed folder, and the alternatives for what lies below it."""

    text: str
    prefix: str
    rests: list[str]

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        path = expand(text)
        prefix = _existing_prefix(path)
        if not os.path.isdir(prefix):
            prefix = os.path.dirname(prefix)
        rest = os.path.relpath(path, prefix)
        return cls(text, prefix, [rest] if os.path.lexists(path) else alternatives(rest))

    def missing(self, found: list[str]) -> list[str]:
        """The files that braces spell out and that do not exist."""
        paths = {os.path.join(self.prefix, rest) for rest in self.rests if not glob.has_magic(rest)} - set(found)
        return [path for path in sorted(paths) if not os.path.lexists(path)]

    def files(self, kind: str | None = None) -> Iterator[str]:
        """`kind` is the group's format, which chooses among the files of a folder."""
        seen: set[str] = set()
        for rest in self.rests:
            for match in self._matches(rest):
                path = os.path.normpath(os.path.join(self.prefix, match))
                if os.path.isdir(path):
                    own = list(_walk(path, kind, seen))
                    yield from (
                        own if own or not kind or len(self.rests) > 1 or rest != "." else _walk(path, "any", set())
                    )
                else:
                    yield path

    def _matches(self, rest: str) -> list[str]:
        if os.path.lexists(os.path.join(self.prefix, rest)):
            return [rest]
        # Brackets are taken as part of the name if any file has them so.
        literal = glob.glob(rest.replace("[", "[[]"), root_dir=self.prefix, recursive=True) if "[" in rest else []
        found = literal or glob.glob(rest, root_dir=self.prefix, recursive=True)
        asked = rest.startswith("_") or "/_" in rest
        return sorted(match for match in found if asked or not any(map(is_clutter, match.split("/"))))

    def reaches(self, folder: str) -> bool:
        """Whether files that are written into this folder could be matched."""
        below = os.path.relpath(os.path.realpath(folder), os.path.realpath(self.prefix))
        if below.split("/")[0] == "..":
            return False
        parts = [*([] if below == "." else below.split("/")), "versions"]
        for rest in self.rests:
            steps = [] if rest == "." else rest.split("/")
            steps = steps[: steps.index("**")] if "**" in steps else steps
            if all(fnmatch.fnmatchcase(part, step) for part, step in zip(parts, steps, strict=False)):
                return True
        return False
