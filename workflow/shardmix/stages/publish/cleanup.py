"""Deleting old versions and unused work files, and pinning versions against that. Callers hold the short lock."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from shardmix.errors import ShardmixError
from shardmix.model.state import State
from shardmix.model.versions import MANIFEST, PublishedVersion, as_last_published
from shardmix.storage import disk, packs
from shardmix.storage.workspace import Workspace


def _delete(path: Path) -> int:
    """Gives the bytes that this frees."""
    try:
        info = path.lstat()
        path.unlink()
    except FileNotFoundError:
        return 0
    return info.st_size if info.st_nlink == 1 else 0


@dataclass
class Removed:
    versions: list[str] = field(default_factory=list)
    bytes: int = 0

    def files(self, paths: Iterable[Path]) -> None:
        self.bytes += sum(map(_delete, paths))

    def folder(self, path: Path) -> None:
        files = [file for file in path.rglob("*") if not file.is_dir()]
        with ThreadPoolExecutor(8) as pool:  # deleting a large file mostly waits for the disk
            self.bytes += sum(pool.map(_delete, files))
        shutil.rmtree(path, ignore_errors=True)


def published(workspace: Workspace) -> list[PublishedVersion]:
    """The versions that shardmix wrote here, from the oldest to the latest."""
    found = []
    for path in workspace.versions.glob("[!.]*"):
        with contextlib.suppress(ShardmixError):
            version = PublishedVersion.at(path)
            found += [version] if version.manifest["version"] == path.name and not path.is_symlink() else []
    turns = {name: turn for turn, name in enumerate([*State.load(workspace).history, workspace.current_version()])}
    # Times have whole seconds. Of two appended versions of one second, the later has more shards.
    return sorted(found, key=lambda v: (turns.get(v.path.name, -1), v.manifest["created"], len(v.shards)))


def latest(workspace: Workspace) -> PublishedVersion | None:
    """The version that a run builds on: the current one or, where `current` is lost, the one published last."""
    if (name := workspace.current_version()) and (version := as_last_published(workspace, name)):
        return version
    name = disk.read_checked(workspace.work / MANIFEST).get("version")
    if not (name and (workspace.versions / name).is_dir()):
        name = next((version.path.name for version in reversed(published(workspace))), None)
    return as_last_published(workspace, name) if name else None


def is_pinned(workspace: Workspace, version: str) -> bool:
    return (workspace.pins / version).exists()


def set_pin(workspace: Workspace, version: str, pinned: bool) -> None:
    workspace.pins.mkdir(exist_ok=True)
    if pinned:
        (workspace.pins / version).touch()
    else:
        (workspace.pins / version).unlink(missing_ok=True)


def old_versions(workspace: Workspace, keep: int, removed: Removed) -> None:
    if len(list(workspace.versions.glob("[!.]*"))) <= keep:
        return
    for version in published(workspace)[:-keep]:
        if not is_pinned(workspace, version.path.name):
            # The manifest goes last, so that a later call finishes what a crash interrupts.
            names = [
                *(shard["path"] for shard in version.shards),
                *set(version.manifest["files"]) - {MANIFEST},
                MANIFEST,
            ]
            removed.files(version.path / name for name in names)
            for folder in [*(version.path / split for split in version.manifest["splits"]), version.path]:
                with contextlib.suppress(OSError):  # a user's own files stay, and so does their folder
                    folder.rmdir()
            removed.versions.append(version.path.name)


def work_files(workspace: Workspace, removed: Removed) -> None:
    """Delete what neither a version nor the last plan needs. No job may be running."""
    state = State.load(workspace)
    keys = {*state.keys, *(shard["key"] for version in published(workspace) for shard in version.shards)}
    removed.files(path for path in workspace.store.glob("*") if path.name.partition(".")[0] not in keys)
    for cache in workspace.work.glob("cache/*"):
        removed.files(packs.unused(cache, keys))
    removed.files(workspace.work.glob(f".*{disk.PARTIAL}"))
    for folder in workspace.versions.glob(f".*{disk.PARTIAL}"):
        removed.folder(folder)
    scratch = state.scratch_of(workspace)
    removed.folder(scratch / "piles")
    for folder in scratch.glob("verify-*"):  # a deep check takes no lock, so only its age shows that it died
        if time.time() - folder.stat().st_mtime > 7 * 86400:
            removed.folder(folder)
    with contextlib.suppress(OSError):
        scratch.rmdir()
