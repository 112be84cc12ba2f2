"""One entry of a group's `files`, and the files that it names. `discover` makes a `Pattern` of each entry."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardmix import formats
from shardmix.errors import InputError
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.braces import alternatives
from shardmix.stages.catalog.discovery.candidates import HIDDEN_PARTITION, Candidate, Claim
from shardmix.stages.catalog.discovery.indexes import Indexes
from shardmix.stages.catalog.discovery.left_out import LeftOut, Reason
from shardmix.stages.catalog.discovery.walking import Walker
from shardmix.storage.folders import DiskFolders, Entry, Folders, is_folder

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts f2 before f10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))], text


def _is_visible(path: str) -> bool:
    return DiskFolders().has(path)


def _existing_prefix(path: str) -> str:
    """Return the longest leading part of an absolute path that exists."""
    while not _is_visible(path):
        path = os.path.dirname(path)
    return path


def expand(text: str) -> str:
    """Return `text` as an absolute path with ~ and variables replaced.

    A `$` stays as it is in a leading part that exists as it is written.
    """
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


@dataclass(frozen=True)
class Pattern:
    """A pattern on a disk: a fixed folder, and the alternatives for what lies below it."""

    text: str  # as the config has it
    prefix: str  # the deepest folder of it that exists
    rests: list[str]  # paths or globs below the prefix, one for each alternative of the braces

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        """Split a pattern at the deepest folder that exists. A path that exists as written keeps its braces."""
        path = expand(text)
        prefix = _existing_prefix(path)
        if not is_folder(prefix):
            prefix = os.path.dirname(prefix)
        rest = os.path.relpath(path, prefix)
        return cls(text, prefix, [rest] if _is_visible(path) else alternatives(rest))

    def missing(self, found: list[str]) -> list[str]:
        """Return the paths that the braces spell out and that do not exist. Those in `found` are known to exist."""
        spelled = {os.path.join(self.prefix, rest) for rest in self.rests if not wildcards.has_wildcard(rest)}
        return [path for path in sorted(spelled.difference(found)) if not _is_visible(path)]

    def files(self, group_format: str | None = None, left_out: LeftOut | None = None) -> Iterator[str]:
        """Yield the paths of the data files that the pattern names.

        `group_format` is the group's `format`, which chooses among the files of a folder. The files that are passed
        over are added to `left_out`.
        """
        left_out = left_out or LeftOut()
        folders, candidates = self._search(group_format)
        candidates = list(Indexes(folders, self.prefix, left_out.note).sift(candidates))
        has_json = any(each.claim is Claim.IF_ALONE for each in candidates)
        beside_other_data = has_json and any(_is_other_data(folders, each) for each in candidates)
        for each in candidates:
            if isinstance(each.claim, Reason):
                left_out.add(self.text, each.path, each.claim)
            elif each.claim is Claim.IF_ALONE and beside_other_data:
                ending = each.path[each.path.lower().rindex(".json") :]
                advice = f"To read them, add a pattern such as '{self.prefix}/**/*{ending}'."
                left_out.add(self.text, each.path, Reason("of JSON that lie beside other data", advice))
            else:
                yield each.path

    def _search(self, group_format: str | None) -> tuple[Folders, list[Candidate]]:
        """Return the candidates, and the listings in which they were found."""
        disk = DiskFolders()
        walker = Walker(disk, self.prefix, group_format)
        candidates = [each for rest in self.rests for each in walker.candidates(rest)]
        if group_format and self.rests == ["."] and not any(each.claim is Claim.MATCHED for each in candidates):
            # No file has the extension of the group's format, so `format` is there to say what they all are.
            candidates = [
                each if each.claim is HIDDEN_PARTITION else Candidate(each.path, Claim.MATCHED) for each in candidates
            ]
        return disk, candidates

    def reaches(self, folder: str) -> bool:
        """Whether files that are written into this folder could be matched."""
        below = os.path.relpath(os.path.realpath(folder), os.path.realpath(self.prefix))
        if below.split("/")[0] == "..":
            return False
        parts = [*([] if below == "." else below.split("/")), "versions"]
        for rest in self.rests:
            steps = [] if rest == "." else rest.split("/")
            steps = steps[: steps.index(wildcards.ANY_DEPTH)] if wildcards.ANY_DEPTH in steps else steps
            if all(wildcards.name_matcher(step)(part) for part, step in zip(parts, steps, strict=False)):
                return True
        return False


def _is_other_data(folders: Folders, candidate: Candidate) -> bool:
    """Whether a candidate is taken for certain, and is of a known format."""
    if candidate.claim not in (Claim.NAMED, Claim.MATCHED):
        return False
    folder, name = os.path.split(candidate.path)
    if formats.by_extension(name):
        return True
    return folders.entries(folder).get(name) is Entry.FILE and folders.read(candidate.path, 4) == b"PAR1"
