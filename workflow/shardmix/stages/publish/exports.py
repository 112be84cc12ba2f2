"""The publish job's part of an export: checking its stored files, and adding salt's dicts to them."""

import hashlib
from collections.abc import Container

from shardmix.errors import ShardmixError
from shardmix.model.exports import FOLDER, ExportFile, ExportReceipt
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.model.versions import PublishedVersion
from shardmix.stages.export import dicts
from shardmix.stages.publish import store
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace

_TRAIN = "train"


def take_in(manifest: Manifest, workspace: Workspace, previous: PublishedVersion | None) -> None:
    """Complete the manifest's entry from the receipts, and store the dicts. The shards must have their checksums."""
    if (export := manifest.hdf5) is None:
        return
    shards = [(name, shard) for name, split in manifest.splits.items() for shard in split.shards]
    has_train = any(name == _TRAIN for name, _ in shards)
    published = {file.sha256: file for file in previous.manifest.export_files} if previous else {}
    totals = [dicts.Totals(dataset) for dataset in export.datasets]
    for (split, shard), file in zip(shards, export.files, strict=True):
        receipt = _checked_receipt(workspace, file, shard, published)
        file.bytes, file.sha256 = receipt.bytes, receipt.sha256
        manifest.libraries.update(receipt.libraries)
        for total in totals:
            total.add(receipt.datasets[total.dataset.name], split, is_trained_on=split == _TRAIN or not has_train)
        if previous and (same := published.get(file.sha256)) and not store.is_damaged(workspace, same):
            store.share(previous.path / same.path, workspace.export(file.key))

    export.entries = {total.dataset.name: dict(total.entries) for total in totals if total.dataset.length}
    export.cut = {total.dataset.name: dict(total.cut) for total in totals if total.dataset.length}
    export.dicts = [_stored(workspace, name, text.encode()) for name, text in dicts.texts(totals).items()]
    manifest.warnings += [warning for total in totals for warning in dicts.warnings(total)]
    if not has_train:
        manifest.warnings.append(
            f"export.hdf5: no rows are in a split '{_TRAIN}', so norm_dict.yaml and class_dict.yaml cover all splits."
        )


def _checked_receipt(
    workspace: Workspace, file: ExportFile, shard: ShardEntry, published: Container[str]
) -> ExportReceipt:
    """As with shards, a file that has a `published` checksum and is shared with a version needs no further look."""
    receipt = store.export_receipt_of(workspace, file.key)
    if receipt and receipt.shard_sha256 == shard.sha256:
        is_shared = receipt.sha256 in published and workspace.export(file.key).stat().st_nlink > 1
        if is_shared or store.is_as_written(workspace, file.key, receipt):
            return receipt
    workspace.receipt(file.key).unlink(missing_ok=True)
    raise ShardmixError(f"{file.path} is damaged, is missing or does not match its shard. Run again to rebuild it.")


def _stored(workspace: Workspace, name: str, content: bytes) -> ExportFile:
    """A dict goes through the store as the other files do, so that it is verified and repaired in the same way."""
    checksum = hashlib.sha256(content).hexdigest()
    file = ExportFile(f"{FOLDER}/{name}", checksum[:32], len(content), checksum)
    with disk.replacing(store.path_of(workspace, file)) as partial:
        partial.write_bytes(content)
    return file
