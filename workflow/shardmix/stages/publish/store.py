"""The store of an output: shards and their receipts, named by their keys. Versions share its files as hard links."""

import contextlib
import os
import shutil
from pathlib import Path

from shardmix.model.versions import Json, PublishedVersion, has_size
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


def is_damaged(workspace: Workspace, shard: Json) -> bool:
    """Whether `verify` has marked the bytes of this shard or receipt."""
    return (workspace.corrupt / str(shard["sha256"])).exists()


def receipt_of(workspace: Workspace, key: str) -> Json | None:
    """The receipt of a stored shard, if the shard is there in its full size."""
    receipt = disk.read_checked(workspace.receipt(key))
    return receipt if "bytes" in receipt and has_size(workspace.shard(key), receipt["bytes"]) else None


def intact_copy(workspace: Workspace, version: PublishedVersion, shard: Json) -> Path | None:
    """A file with the bytes of a published shard, as far as sizes and the marks of `verify` tell."""
    if is_damaged(workspace, shard):
        return None
    if has_size(path := version.path / str(shard["path"]), shard["bytes"]):
        return path
    receipt = receipt_of(workspace, shard["key"])
    return workspace.shard(shard["key"]) if receipt and receipt["sha256"] == shard["sha256"] else None


def link(source: Path, target: Path) -> None:
    """Share the file where the file system can, and else copy it."""
    target.parent.mkdir(exist_ok=True)
    with disk.replacing(target) as partial:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)


def share(workspace: Workspace, version: PublishedVersion, shard: Json, key: str) -> None:
    """A shard that was made again under a new `key`, with the bytes of a published one, gives back its space."""
    if path := intact_copy(workspace, version, shard):
        with contextlib.suppress(OSError), disk.replacing(workspace.shard(key), synced=False) as partial:
            os.link(path, partial)
