"""The store of an output: shards, exports and their receipts, named by their keys. Versions share it by hard links."""

import contextlib
import filecmp
import os
import shutil
from pathlib import Path, PurePosixPath

from shardmix.model.exports import ExportReceipt
from shardmix.model.manifest import ShardEntry, StoredFile
from shardmix.model.receipts import ShardReceipt
from shardmix.model.versions import PublishedVersion
from shardmix.storage import disk, records
from shardmix.storage.workspace import Workspace


def path_of(workspace: Workspace, file: StoredFile) -> Path:
    return workspace.store / f"{file.key}{PurePosixPath(file.path).suffix}"


def receipt_of(workspace: Workspace, key: str) -> ShardReceipt | None:
    """The receipt of a stored shard, if the shard is there in its full size."""
    receipt = records.load(ShardReceipt, workspace.receipt(key))
    return receipt if receipt and disk.has_size(workspace.shard(key), receipt.bytes) else None


def export_receipt_of(workspace: Workspace, key: str) -> ExportReceipt | None:
    """The same for an exported file."""
    receipt = records.load(ExportReceipt, workspace.receipt(key))
    return receipt if receipt and disk.has_size(workspace.export(key), receipt.bytes) else None


def is_as_written(workspace: Workspace, key: str, receipt: ShardReceipt | ExportReceipt) -> bool:
    """Whether a stored file still has the bytes of its receipt. It is read only if it was changed after that.

    Linking a file into a version also moves its ctime, so a linked one is judged by its mtime.
    """
    path = workspace.shard(key) if isinstance(receipt, ShardReceipt) else workspace.export(key)
    status = path.stat()
    changed = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
    return changed <= workspace.receipt(key).stat().st_mtime_ns or disk.sha256(path) == receipt.sha256


def holds(workspace: Workspace, key: str, shard: ShardEntry) -> bool:
    """Whether the file under `key` has the bytes of this published shard, by its receipt."""
    receipt = receipt_of(workspace, key)
    return receipt is not None and receipt.sha256 == shard.sha256


def is_damaged(workspace: Workspace, file: StoredFile | ShardReceipt | ExportReceipt) -> bool:
    """Whether `verify` has marked the bytes of this file."""
    return (workspace.corrupt / file.sha256).exists()


def intact_copy(workspace: Workspace, version: PublishedVersion, shard: ShardEntry) -> Path | None:
    """A file with the bytes of a published shard, as far as sizes and the marks of `verify` tell."""
    if is_damaged(workspace, shard):
        return None
    if disk.has_size(version.path / shard.path, shard.bytes):
        return version.path / shard.path
    return workspace.shard(shard.key) if holds(workspace, shard.key, shard) else None


def can_link(workspace: Workspace, run: str) -> bool:
    """Whether versions can share the store's files. AFS, for one, has no hard links across folders.

    The trial is made from the folder of this `run`. Whatever a crash leaves of it is cleared up with other work files.
    """
    source, target = workspace.runs / run / "link-probe", disk.partial_name(workspace.work / "link-probe")
    source.touch()
    try:
        os.link(source, target)
    except OSError:
        return False
    finally:
        source.unlink(missing_ok=True)
        target.unlink(missing_ok=True)
    return True


def share(published: Path, stored: Path) -> None:
    """A stored file that was made again, with the checksum of a published one, gives back its space.

    The published file is read first, since it may have been damaged without anyone noticing.
    """
    partial = disk.partial_name(stored)
    with contextlib.suppress(OSError):
        if not published.samefile(stored):
            os.link(published, partial)
            if filecmp.cmp(partial, stored, shallow=False):
                partial.replace(stored)
    partial.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    """Share the file where the file system can, and else copy it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(target) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)
