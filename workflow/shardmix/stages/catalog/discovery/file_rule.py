"""Choosing a split's files among the sources that discovery has found. The scan stage asks for this."""

import os

from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery import wildcards
from shardmix.stages.catalog.discovery.braces import alternatives
from shardmix.stages.catalog.discovery.patterns import expand


class FileRule:
    """A split's `files`: patterns for a source's whole path, for its name in the group, or for its base name.

    Here `*` also matches `/`. A pattern that spells out a folder takes all sources below it.
    """

    def __init__(self, patterns: list[str]) -> None:
        self._exact = {spelling for pattern in patterns for spelling in _spellings(pattern)}
        globs = set(filter(wildcards.has_wildcard, self._exact))
        globs |= {glob.replace("**/", "") for glob in globs}  # `**/` may stand for no folder at all
        self._matchers = [wildcards.name_matcher(glob) for glob in globs]

    def matches(self, source: Source) -> bool:
        names = {source.path, source.name, os.path.basename(source.path)}
        folders = {source.path[:index] for index, letter in enumerate(source.path) if letter == "/"}
        return bool(self._exact & (names | folders)) or any(match(name) for name in names for match in self._matchers)


def _spellings(pattern: str) -> list[str]:
    """Return the pattern as it is written and as an absolute path, each with its braces expanded."""
    forms = {pattern} if "://" in pattern else {pattern, expand(pattern)}
    return [spelling for form in forms for spelling in alternatives(form)]
