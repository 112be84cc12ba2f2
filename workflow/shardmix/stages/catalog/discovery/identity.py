"""Giving each source of a group its name.

A source's group and name decide the split of its rows, so a published file must keep its name for good. A new file is
named by its path below the fixed part of its pattern. Where that name is taken, it takes on its parent folders.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from shardmix.model.manifest import KnownFile, Manifest
from shardmix.model.sources import Source
from shardmix.storage import content_hashes, files


def known_files(manifest: Manifest | None) -> list[KnownFile]:
    """A version's sources, followed by the files that have left and whose names stay reserved."""
    entries = [*manifest.sources, *manifest.departed] if manifest else []
    return [KnownFile(e.group, e.name, e.path, e.bytes, e.xxh128, e.fingerprint) for e in entries]


def departed(known: Iterable[KnownFile], sources: Sequence[Source]) -> list[KnownFile]:
    """For the manifest: those of the known files whose names none of the `sources` has."""
    present = {source.identity for source in sources}
    return [file for file in known if file.identity not in present]


def assign_names(sources: list[Source], known: Sequence[KnownFile], folders: Collection[str]) -> list[KnownFile]:
    """Give the sources of one group their lasting names, in place.

    The `sources` come in the order of the group's patterns, and with their plain names: their paths below the
    `folders`, which are the fixed parts of those patterns. Returns the `known` files whose names must be remembered
    while they are not published.
    """
    matched = _recognise(sources, known, folders)
    present = set(matched.values())
    reserved = [file for file in known if file not in present and _may_return(file, folders)]
    taken = {file.name for file in (*present, *reserved)}
    for source in sources:
        source.name = matched[source.path].name if source.path in matched else _free_name(source, taken)
        taken.add(source.name)
    return reserved + [file for file in matched.values() if not _has_plain_name(file, folders)]


def _has_plain_name(file: KnownFile, folders: Collection[str]) -> bool:
    """Whether the file gets its name anyway, and no other can, so that the name need not be remembered."""
    return len(folders) == 1 and file.path == os.path.join(next(iter(folders)), file.name)


def _may_return(file: KnownFile, folders: Collection[str]) -> bool:
    """Whether a file that was not found keeps its name: it could be put back, or its pattern could."""
    if _lies_in(file, folders):
        return not _has_plain_name(file, folders)
    return files.is_remote(file.path) or os.path.exists(file.path)


def _recognise(sources: list[Source], known: Sequence[KnownFile], folders: Collection[str]) -> dict[str, KnownFile]:
    """Return the known file that each source is, by the path of the source. New files are absent.

    A file is recognised by its place where nothing speaks against that, since telling by content means reading it.
    """
    if not known:
        return {}
    new_folders = set(folders).difference(parent for file in known for parent in _parents(file.path))
    in_place = _by_place(sources, known, has_moved=len(folders) == len(new_folders) == 1)
    newcomers = {_name_and_size(source.path, source.size) for source in sources if source.path not in in_place}
    matched = {}
    for source in sources:
        if file := in_place.get(source.path):
            unrivalled = (
                len(folders) == 1
                and file.bytes == source.size
                and _name_and_size(file.path, file.bytes) not in newcomers
            )
            if unrivalled or file.fingerprint == source.fingerprint:
                matched[source.path] = file
    claimed = set(matched.values())
    others = [source for source in sources if source.path not in matched]
    matched |= _by_content(others, [file for file in known if file not in claimed], folders, new_folders)
    claimed = set(matched.values())
    # What is left are files that were changed in their places.
    return {path: file for path, file in in_place.items() if file not in claimed} | matched


def _by_place(sources: list[Source], known: Sequence[KnownFile], has_moved: bool) -> dict[str, KnownFile]:
    """Match by path or, where a group's one folder has moved, by the path within it."""
    by_path = {file.path: file for file in reversed(known)}
    by_name = {file.name: file for file in known if has_moved}
    return {source.path: file for source in sources if (file := by_path.get(source.path) or by_name.get(source.name))}


def _name_and_size(path: str, size: int) -> tuple[str, int]:
    """Return the base name and the size, which a file keeps when it moves to another folder."""
    return files.as_named(path, os.path.basename(path)), size


def _parents(path: str) -> Iterator[str]:
    while "/" in path:
        path = path.rpartition("/")[0]
        yield path or "/"


def _lies_in(file: KnownFile | Source, folders: Collection[str]) -> bool:
    return any(parent in folders for parent in _parents(file.path))


def _by_content(
    sources: list[Source], known: list[KnownFile], folders: Collection[str], new_folders: Collection[str]
) -> dict[str, KnownFile]:
    """Match sources to known files of the same base name and content. No known file lies in `new_folders`."""
    alike: dict[tuple[str, int], list[KnownFile]] = defaultdict(list)
    for file in known:
        alike[_name_and_size(file.path, file.bytes)].append(file)
    rivals = Counter(_name_and_size(source.path, source.size) for source in sources)
    paths = {file.path for file in known}
    matched = {}
    for source in sorted(sources, key=lambda each: each.path not in paths):  # a file comes before a new copy of it
        key = _name_and_size(source.path, source.size)
        if not (candidates := alike.get(key)):
            continue
        first = candidates[0]
        with_folder = _lies_in(source, new_folders) and not _lies_in(first, folders)
        # A name and a size that only one file has need no further proof, if its whole folder has moved or it has not.
        obvious = len(candidates) == rivals[key] == 1 and (first.path == source.path or with_folder)
        if same := first if obvious else _with_same_content(source, candidates):
            matched[source.path] = same
            candidates.remove(same)
    return matched


def _with_same_content(source: Source, candidates: list[KnownFile]) -> KnownFile | None:
    """Return the candidate that has the source's fingerprint or, failing that, its checksum.

    Where nothing is known of a candidate's content, it is enough that its folder has the same name.
    """
    from shardmix.stages.catalog import digests

    same = [file for file in candidates if file.fingerprint == source.fingerprint]
    if not same and any(file.xxh128 or content_hashes.is_hash(file.fingerprint) for file in candidates):
        checksum, proven = digests.compare(source, [file.fingerprint for file in candidates if not file.xxh128])
        same = [file for file in candidates if file.xxh128 == checksum or file.fingerprint in proven]
    if not same:
        unknown = [file for file in candidates if not file.xxh128 and not content_hashes.is_hash(file.fingerprint)]
        same = [file for file in unknown if file.path.split("/")[-2] == source.path.split("/")[-2]]

    def likeness(file: KnownFile) -> list[bool]:
        """Among copies of one file, the one whose path ends most like the source's is taken."""
        return list(map(str.__eq__, reversed(file.path.split("/")), reversed(source.path.split("/"))))

    return max(same, key=likeness, default=None)


def _free_name(source: Source, taken: set[str]) -> str:
    """Return the source's name, with as many of its parent folders in front as it needs not to be `taken`."""
    name, parts = source.name, source.path.split("/")
    while name in taken:
        longer = "/".join(parts[-name.count("/") - 2 :])
        name = longer if len(longer) > len(name) else f"/{name}"
    return name
