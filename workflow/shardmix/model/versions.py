"""Finding and reading published versions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardmix.errors import InputError, ShardmixError
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
Json = dict[str, Any]


@dataclass(frozen=True)
class PublishedVersion:
    path: Path
    manifest: Json

    @classmethod
    def at(cls, path: Path) -> "PublishedVersion":
        manifest = disk.read_json(path / MANIFEST)
        if not isinstance(manifest, dict) or not {"format_version", "splits", "version"} <= manifest.keys():
            raise ShardmixError(f"{path / MANIFEST} is missing or damaged. Run the pipeline again to restore it.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer shardmix, in format {manifest['format_version']}. Upgrade."
            )
        return cls(path, manifest)

    @property
    def shards(self) -> list[Json]:
        return shards_of(self.manifest)

    @property
    def workspace(self) -> Workspace | None:
        """The output that this version lies in, unless it is a copy."""
        output = self.path.parent.parent
        return Workspace(output) if self.path.parent.name == "versions" and Workspace(output).work.is_dir() else None

    def is_whole(self) -> bool:
        """Whether every file is there, and every shard has its size."""
        others = all((self.path / name).exists() for name in self.manifest["files"])
        others = others and disk.read_json(self.path / MANIFEST, {}).get("version") == self.manifest["version"]
        return others and all(has_size(self.path / shard["path"], shard["bytes"]) for shard in self.shards)


def shards_of(manifest: Json) -> list[Json]:
    return [shard for split in manifest["splits"].values() for shard in split["shards"]]


def has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


def as_last_published(workspace: Workspace, name: str) -> PublishedVersion | None:
    """The named version, with the manifest of the last run that published it.

    A run that gives the same shards leaves the version's own manifest alone, although the sources may have moved. Its
    manifest is kept among the work files, where it also stands in for one that is lost.
    """
    record = disk.read_checked(workspace.work / MANIFEST)
    if record.get("version") == name and record["format_version"] <= FORMAT_VERSION:
        return PublishedVersion(workspace.versions / name, record)
    try:
        return PublishedVersion.at(workspace.versions / name)
    except InputError:
        raise
    except ShardmixError:
        return None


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
