"""Choosing a split's files among the sources that discovery has found. The scan stage asks for this."""

import os
from fnmatch import fnmatchcase

from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.patterns import alternatives, expand


class FileRule:
    """A split's `files`: globs for a source's whole path, for its name in the group, or for its base name."""

    def __init__(self, patterns: list[str]) -> None:
        spelled = [
            each
            for text in patterns
            for form in {text, text if "://" in text else expand(text)}
            for each in alternatives(form)
        ]
        self._exact = set(spelled)
        self._globs = [each for text in spelled if set(text) & set("*?[") for each in {text, text.replace("**/", "")}]

    def matches(self, source: Source) -> bool:
        names = {source.path, source.name, os.path.basename(source.path)}
        folders = {source.path[:index] for index, letter in enumerate(source.path) if letter == "/"}
        return bool(self._exact & (names | folders)) or any(fnmatchcase(n, glob) for n in names for glob in self._globs)
