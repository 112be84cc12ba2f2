"""Deleting old versions and unused work files, and pinning versions against that. Callers hold the short lock."""

import contextlib
import shutil
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from shardmix.model import versions
from shardmix.model.exports import FOLDER
from shardmix.model.manifest import MANIFEST
from shardmix.model.state import State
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
    """Deletes files, and adds up what that has freed."""

    versions: list[str] = field(default_factory=list)
    bytes: int = 0

    def files(self, paths: Iterable[Path]) -> None:
        self.bytes += sum(map(_delete, paths))

    def folder(self, path: Path) -> None:
        files = [file for file in path.rglob("*") if not file.is_dir()]
        with ThreadPoolExecutor(8) as pool:  # deleting a large file mostly waits for the disk
            self.bytes += sum(pool.map(_delete, files))
        shutil.rmtree(path, ignore_errors=True)


def is_pinned(workspace: Workspace, version: str) -> bool:
    return (workspace.pins / version).exists()


def set_pin(workspace: Workspace, version: str, pinned: bool) -> None:
    workspace.pins.mkdir(exist_ok=True)
    if pinned:
        (workspace.pins / version).touch()
    else:
        (workspace.pins / version).unlink(missing_ok=True)


def old_versions(workspace: Workspace, keep: int, removed: Removed) -> None:
    """Delete all but the latest `keep` versions and the pinned ones."""
    if len(list(workspace.versions.glob("[!.]*"))) <= keep:
        return
    for version in versions.published(workspace)[:-keep]:
        if not is_pinned(workspace, version.path.name):
            if version.manifest.hdf5:
                virtual_datasets(version.path, removed)
            # The manifest goes last, so that a later call finishes what a crash interrupts.
            names = [
                *(file.path for file in version.manifest.stored_files),
                *set(version.manifest.files) - {MANIFEST},
                MANIFEST,
            ]
            removed.files(version.path / name for name in names)
            for folder in [*(version.path / name for name in version.manifest.folders), version.path]:
                with contextlib.suppress(OSError):  # a user's own files stay, and so does their folder
                    folder.rmdir()
            removed.versions.append(version.path.name)


def virtual_datasets(version: Path, removed: Removed) -> None:
    """Delete what salt writes beside the files of a wildcard: a folder with `vds.h5`, its lock and its marker."""
    for folder in version.glob(f"{FOLDER}/*/*/"):
        if not folder.is_symlink() and (files := list(folder.glob("vds.h5*"))):
            removed.files(files)
            with contextlib.suppress(OSError):
                folder.rmdir()


def work_files(workspace: Workspace, removed: Removed) -> None:
    """Delete what neither a version nor the last plan needs. No job may be running."""
    state = State.load(workspace)
    keys = {*state.keys, *(file.key for each in versions.published(workspace) for file in each.manifest.stored_files)}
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
