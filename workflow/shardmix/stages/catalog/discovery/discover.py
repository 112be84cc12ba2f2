"""Turning the config's groups into naturally sorted sources, each with its name and fingerprint.

This is the way into discovery. The rest of the catalog stage then reads the footers of these sources.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

from shardmix import formats
from shardmix.config.model import MAX_FILES, Config
from shardmix.errors import InputError
from shardmix.model.manifest import KnownFile, SkippedFile
from shardmix.model.sources import Source, hive_values
from shardmix.stages.catalog.discovery import links, uploads
from shardmix.stages.catalog.discovery.braces import too_many
from shardmix.stages.catalog.discovery.identity import assign_names
from shardmix.stages.catalog.discovery.left_out import LeftOut
from shardmix.stages.catalog.discovery.patterns import Pattern, natural
from shardmix.stages.catalog.discovery.remote_patterns import RemotePattern
from shardmix.storage import access, files
from shardmix.storage.file_system import FileStatus


@dataclass
class Discovery:
    """What `discover` found."""

    sources: list[Source] = field(default_factory=list)
    bad: list[SkippedFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reserved: list[KnownFile] = field(default_factory=list)  # published files whose names no other file may take
    matched: set[str] = field(default_factory=set)  # the paths that any pattern gave
    left_out: LeftOut = field(default_factory=LeftOut)
    # The paths that a server's hint takes for one file, by that hint and then by their inodes.
    look_alikes: dict[object, dict[object, str]] = field(default_factory=lambda: defaultdict(dict))


def discover(config: Config, written: list[str], known: Sequence[KnownFile] = ()) -> Discovery:
    """Find the sources of all groups.

    `written` are the folders that shardmix writes to, in which no source may lie. `known` are the files of the current
    version, which keep their names.
    """
    access.configure(config.access_by_origin())
    found = Discovery()
    owners: dict[object, Source] = {}
    for group, settings in config.groups.items():
        own = [file for file in known if file.group == group]
        patterns = [(RemotePattern if files.is_remote(text) else Pattern).parse(text) for text in settings.files]
        sources = _sources_of(config, group, patterns, {file.path: file.name for file in own}, written, owners, found)
        _refuse_unused_options(group, settings.read.options, sources)
        found.reserved += assign_names(sources, own, dict.fromkeys(pattern.prefix for pattern in patterns))
        found.sources += sorted(sources, key=lambda each: natural(each.name))
    links.refuse_doubled(found.sources)
    found.warnings += found.left_out.warnings(found.matched)
    if twins := [list(paths.values()) for paths in found.look_alikes.values() if len(paths) > 1]:
        found.warnings.append(
            f"The server seems to have {len(twins):,} file(s) under several names, such as {twins[0][0]} and "
            f"{twins[0][1]}. If so, their rows are doubled. Narrow the patterns, so that they pass over the links."
        )
    return found


def _sources_of(
    config: Config,
    group: str,
    patterns: list[Pattern],
    published: dict[str, str],
    written: list[str],
    owners: dict[object, Source],
    found: Discovery,
) -> list[Source]:
    """Return one group's sources under their plain names. `published` has the names of known files by their paths.

    `owners` has the first source of each inode, in any group, so that a link cannot hide that groups share a file.
    """
    settings = config.groups[group]
    sources: dict[object, Source] = {}
    for pattern in patterns:
        uploads.refuse_own(group, pattern, config.upload)
        paths = _paths(group, settings.format, pattern, written, found)
        if not paths:
            raise _no_files(group, pattern, found, is_published=bool(published))
        uploads.refuse_any(pattern, paths)
        for path, status in zip(paths, _statuses(paths), strict=True):
            name = files.as_named(path, path.removeprefix(pattern.prefix).lstrip("/"))
            if isinstance(status, OSError):
                found.bad.append(
                    SkippedFile(group, published.get(path, name), path, f"cannot be opened: {status.strerror}")
                )
                continue
            # Of two paths to one file the first is kept, unless only the second has been published.
            if (earlier := sources.get(status.inode)) and (earlier.path in published or path not in published):
                continue
            each = sources[status.inode] = source(config, group, name, path, status)
            if status.hint:
                found.look_alikes[status.hint][status.inode] = path
            if (owner := owners.setdefault(status.inode, each)).group != group:
                _check_sharing(config, owner, each)
            if settings.read.hive == "path":
                each.partitions = hive_values(files.as_named(path, path))
        if len(owners) > MAX_FILES:
            raise too_many("groups")
    return list(sources.values())


def source(config: Config, group: str, name: str, path: str, status: FileStatus) -> Source:
    """Return the source for one file of a group, with the format and the reading options that apply to it."""
    settings = config.groups[group]
    kind = settings.format or formats.by_extension(path) or "parquet"
    entry = formats.FORMATS[kind]
    options = {key: value for key, value in settings.read.options.items() if key in entry.options}
    if entry.labelled_by_folder:
        options["label"] = files.as_named(path, os.path.basename(os.path.dirname(path)))
    found = Source(
        group, name, path, status.size, status.modified, status.fingerprint, kind, options, hive_values(name)
    )
    found.inode = status.inode
    if found.remote:
        wanted = settings.storage.checksum
        found.checksummed = config.grows if wanted == "auto" else wanted
    found.rename, found.cast = config.rename_and_cast(group)
    return links.with_linked_files(found)


def _refuse_unused_options(group: str, options: dict[str, object], sources: list[Source]) -> None:
    if sources and (unused := [key for key in options if not any(key in source.options for source in sources)]):
        raise InputError(f"read.{unused[0]} of group '{group}' does not apply to {sources[0].format} files. Remove it.")


def _statuses(paths: list[str]) -> list[FileStatus | OSError]:
    """Return the status of each file, or the error for one that cannot be opened."""

    def status(path: str) -> FileStatus | OSError:
        try:
            return files.status(path)
        except OSError as error:
            return error

    if not files.is_remote(paths[0]):
        return list(map(status, paths))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(status, paths))


def _paths(group: str, group_format: str | None, pattern: Pattern, written: list[str], found: Discovery) -> list[str]:
    """Return the paths that one pattern of a group names, links last, and add its warnings to `found`."""
    _refuse_overlap(group, pattern, written)
    try:
        paths = list(islice(pattern.files(group_format, found.left_out), MAX_FILES + 1))
    except OSError as error:
        raise InputError(f"Cannot list {error.filename} for group '{group}': {error.strerror}.") from None
    if len(paths) > MAX_FILES:
        raise too_many(pattern.text)
    if missing := pattern.missing(paths):
        found.warnings.append(
            f"{len(missing):,} of the files that '{pattern.text}' spells out do not exist, such as {missing[0]}."
        )
    found.matched.update(paths)
    return sorted(paths, key=lambda path: (os.path.islink(path), path))


def _no_files(group: str, pattern: Pattern, found: Discovery, is_published: bool) -> InputError:
    advice = "Check the address."
    if not isinstance(pattern, RemotePattern):
        advice = (
            f"The deepest folder of it that exists is {pattern.prefix}. Check the path: a relative one starts at the "
            "working directory."
        )
    if is_published:
        advice += " If its files are gone for good, remove it, and run once with --config update=rebuild."
    return InputError(
        f"'{pattern.text}' in group '{group}' matches no data file. {advice}{found.left_out.explanation(pattern.text)}"
    )


def _refuse_overlap(group: str, pattern: Pattern, written: list[str]) -> None:
    """Refuse a pattern that could match files in the `written` folders."""
    for folder in written:
        inside = os.path.realpath(pattern.prefix).startswith(os.path.realpath(folder) + "/versions")
        if inside or pattern.reaches(folder):
            raise InputError(
                f"shardmix writes to {folder}, which overlaps '{pattern.text}', the input of group '{group}'. "
                "Its own files would be taken for sources, so choose a folder outside the input."
            )


def _check_sharing(config: Config, first: Source, second: Source) -> None:
    """Groups may share a file if each selects some of the same rows. A scan then makes sure that none is in both."""
    alias = "" if second.path == first.path else f" (as {second.path})"
    shared = f"{first.path} is in group '{first.group}' and in group '{second.group}'{alias}"
    if not (config.groups[first.group].where and config.groups[second.group].where):
        raise InputError(
            f"{shared}, so its rows could be used twice. Narrow one of the patterns, or give both groups a where."
        )
    readings = [(each.format, each.options, config.transform_of(each.group)) for each in (first, second)]
    if readings[0] != readings[1]:
        raise InputError(
            f"{shared}, which read it differently, so a row that both use could not be told. Give both the same "
            "format, read and transform."
        )
