"""Building a version's folder from the store, and making it current. Callers hold the short lock.

A version appears by one rename and becomes current by another, so that a crash never leaves half of either.
"""

from pathlib import Path

from shardmix.model import versions
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.stages.publish import store
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


def assemble(workspace: Workspace, manifest: Manifest, texts: dict[str, str]) -> None:
    """Build the version under a hidden name, or complete it if it was published before.

    `texts` are the contents of its files other than the shards, by name.
    """
    final = workspace.versions / manifest.version
    folder = final if final.exists() else disk.partial_name(final)
    folder.mkdir(parents=True, exist_ok=True)
    for shard in manifest.shards:
        if _needs_link(workspace, folder, shard):
            store.link(workspace.shard(shard.key), folder / shard.path)
    for name, text in texts.items():
        if _needs_writing(folder / name):
            with disk.replacing(folder / name) as partial:
                partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    for path in [*(folder / split for split in manifest.splits), folder]:
        disk.sync(path)
    folder.rename(final)
    disk.sync(workspace.versions)


def _needs_link(workspace: Workspace, folder: Path, shard: ShardEntry) -> bool:
    return store.is_damaged(workspace, shard) or not disk.has_size(folder / shard.path, shard.bytes)


def _needs_writing(path: Path) -> bool:
    return not path.exists() or (path.suffix == ".json" and not disk.read_json(path, {}))


def repair_older_versions(workspace: Workspace, manifest: Manifest) -> None:
    """Older versions share their shards with this one, and so their damage. Give them the sound files too."""
    keys = {shard.sha256: shard.key for shard in manifest.shards}
    for version in versions.published(workspace):
        if version.path.name == manifest.version:
            continue
        for shard in version.shards:
            if shard.sha256 in keys and _needs_link(workspace, version.path, shard):
                store.link(workspace.shard(keys[shard.sha256]), version.path / shard.path)
    for mark in workspace.corrupt.glob("*"):
        if mark.name in keys:
            mark.unlink()


def switch_current(workspace: Workspace, version: str) -> None:
    link = disk.partial_name(workspace.work / "current")
    link.symlink_to(f"versions/{version}")
    link.replace(workspace.current)
    disk.sync(workspace.output)
