"""Finding the published versions of an output, and reading their manifests. Nothing here changes a file."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from shardmix.errors import InputError, ShardmixError
from shardmix.model.manifest import FORMAT_VERSION, MANIFEST, Manifest, ShardEntry
from shardmix.model.state import State
from shardmix.storage import disk, records
from shardmix.storage.workspace import Workspace


def refuse_newer(place: object, stored: dict[str, Any], known: int) -> None:
    """Refuse a stored record whose format is later than the `known` one."""
    if isinstance(number := stored.get("format_version"), int) and number > known:
        raise InputError(f"{place} was written by a newer shardmix, in format {number}. Upgrade.")


@dataclass(frozen=True)
class PublishedVersion:
    path: Path
    manifest: Manifest

    @classmethod
    def at(cls, path: Path) -> "PublishedVersion":
        """The version in this folder. Raises InputError if it is too new, and else ShardmixError if it is damaged."""
        stored = disk.read_json(path / MANIFEST, {})
        refuse_newer(path, stored, FORMAT_VERSION)
        if (manifest := records.parsed(Manifest, stored)) is None:
            raise ShardmixError(f"{path / MANIFEST} is missing or damaged. Run the pipeline again to restore it.")
        return cls(path, manifest)

    @property
    def shards(self) -> list[ShardEntry]:
        return self.manifest.shards

    @cached_property
    def checksums(self) -> frozenset[str]:
        return frozenset(file.sha256 for file in self.manifest.stored_files)

    @property
    def workspace(self) -> Workspace | None:
        """The output that this version lies in, unless it is a copy."""
        output = self.path.parent.parent
        return Workspace(output) if self.path.parent.name == "versions" and Workspace(output).work.is_dir() else None

    def is_whole(self) -> bool:
        """Whether every file is there, and every shard and exported file has its size."""
        return (
            all((self.path / name).exists() for name in self.manifest.files)
            and disk.read_json(self.path / MANIFEST, {}).get("version") == self.manifest.version
            and all(disk.has_size(self.path / file.path, file.bytes) for file in self.manifest.stored_files)
        )


def resolve(output: str | os.PathLike[str], version: str | None = None) -> PublishedVersion:
    """The current or the named version of an output folder, or the version that the folder itself is."""
    folder = Path(output).expanduser().absolute()
    if (folder / MANIFEST).exists() and not (folder / "versions").is_dir():
        return PublishedVersion.at(folder.resolve())
    workspace = Workspace(folder)
    name = workspace.current_version() if version in (None, "current") else version
    known = sorted(path.name for path in workspace.versions.glob("[!.]*"))
    if name is None:
        hint = "Give the folder that the config calls output." if folder.is_file() else "Has a run finished there?"
        raise InputError(f"{folder} has no published version. {hint}")
    if name not in known:
        raise InputError(f"{folder} has no version '{name}'. It has: {', '.join(known) or 'none'}.")
    return PublishedVersion.at(workspace.versions / name)


def published(workspace: Workspace) -> list[PublishedVersion]:
    """The versions that shardmix wrote here, in the order in which they may be deleted.

    Those that a rollback has taken back come first, then the others from the oldest on, and the current one last.
    """
    found = []
    for path in workspace.versions.glob("[!.]*"):
        with contextlib.suppress(ShardmixError):
            version = PublishedVersion.at(path)
            if version.manifest.version == path.name and not path.is_symlink():
                found.append(version)
    state = State.load(workspace)
    in_order = sorted(state.history, key=lambda name: name not in state.taken_back)
    turns = {name: turn for turn, name in enumerate([*in_order, workspace.current_version()])}
    # Times have whole seconds. Of two versions that were appended in the same second, the later has more shards.
    return sorted(found, key=lambda each: (turns.get(each.path.name, -1), each.manifest.created, len(each.shards)))


def in_order_of_publishing(workspace: Workspace) -> list[PublishedVersion]:
    """The versions from the oldest to the latest, whichever is current or was taken back."""
    found, history = published(workspace), State.load(workspace).history
    if not {version.path.name for version in found} <= set(history):  # The work files were lost.
        return sorted(found, key=lambda version: (version.manifest.created, len(version.shards)))
    return sorted(found, key=lambda version: history.index(version.path.name))


def before(workspace: Workspace) -> PublishedVersion:
    """The last version from before the current one that no rollback has taken back."""
    name, taken_back = resolve(workspace.output).path.name, State.load(workspace).taken_back
    earlier = takewhile(lambda version: version.path.name != name, in_order_of_publishing(workspace))
    if not (sound := [version for version in earlier if version.path.name not in taken_back]):
        raise InputError(
            f"{workspace.output} has no version from before {name}, apart from any that were taken back. Name one "
            "of those that `shardmix status` lists. keep_versions says how many stay."
        )
    return sound[-1]


def last_manifest(workspace: Workspace) -> Manifest | None:
    """The manifest that the last run to publish made, which is kept among the work files.

    A run that gives the same shards leaves the version's own manifest alone, although the sources may have moved. So
    this one can be more up to date, and it also stands in for one that is lost.
    """
    manifest = records.load(Manifest, workspace.work / MANIFEST)
    return manifest if manifest and manifest.format_version <= FORMAT_VERSION else None


def latest(workspace: Workspace) -> PublishedVersion | None:
    """The version that a run builds on: the current one or, where `current` is lost, the one published last."""
    last = last_manifest(workspace)
    if (name := workspace.current_version()) and (version := _as_last_published(workspace, name, last)):
        return version
    if last and (workspace.versions / last.version).is_dir():
        return PublishedVersion(workspace.versions / last.version, last)
    return next(reversed(published(workspace)), None)


def _as_last_published(workspace: Workspace, name: str, last: Manifest | None) -> PublishedVersion | None:
    """The named version, with the `last` manifest if that is its own. None if it has no sound manifest."""
    if last and last.version == name:
        return PublishedVersion(workspace.versions / name, last)
    try:
        return PublishedVersion.at(workspace.versions / name)
    except InputError:
        raise
    except ShardmixError:
        return None
