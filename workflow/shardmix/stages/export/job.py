"""The export job, which writes an HDF5 file for each of its shards and puts it into the store."""

from pathlib import Path
from typing import IO, Any

from shardmix.errors import DamagedWorkError, ShardmixError, require
from shardmix.formats.parquet.batches import batches
from shardmix.model.exports import DatasetCounts, ExportDataset, ExportReceipt
from shardmix.model.jobs import JobContext
from shardmix.model.receipts import ShardReceipt
from shardmix.model.work import ExportWork, ShardExport
from shardmix.stages.export.blocks import Blocks, record_type, row_bytes
from shardmix.storage import disk, records
from shardmix.storage.workspace import Workspace


def export(work: ExportWork, context: JobContext) -> None:
    workspace = context.workspace
    for shard in work.exports:
        checksum = shard.sha256 or _stored_checksum(workspace, shard)
        # An earlier attempt may have finished it, or a shard that was made again may have come out the same.
        earlier = records.load(ExportReceipt, workspace.receipt(shard.key))
        if not (earlier and earlier.shard_sha256 == checksum):
            _check_shard(workspace, shard, checksum)
            _store(workspace, work.datasets, shard, checksum)
        context.advance()


def _stored_checksum(workspace: Workspace, shard: ShardExport) -> str:
    path = workspace.receipt(shard.shard_key)
    if (receipt := records.load(ShardReceipt, path)) is None:
        raise DamagedWorkError(path)
    return receipt.sha256


def _check_shard(workspace: Workspace, shard: ShardExport, checksum: str) -> None:
    """Refuse a damaged shard. Its export would get a sound checksum, and keep the wrong values after a repair."""
    if not shard.source.exists() or disk.sha256(shard.source) != checksum:
        workspace.mark_damaged(checksum)
        raise ShardmixError(f"{shard.path} is damaged or missing, so it was not exported. Run again to rebuild it.")


def _store(workspace: Workspace, datasets: list[ExportDataset], shard: ShardExport, checksum: str) -> None:
    """Write the shard's HDF5 file into the store. The receipt marks it as finished, and so comes last."""
    workspace.receipt(shard.key).unlink(missing_ok=True)
    workspace.store.mkdir(exist_ok=True)
    with disk.replacing(workspace.export(shard.key)) as partial:
        with partial.open("w+b") as file, new_file(file) as hdf5:
            counts = {each.name: _fill(new_dataset(hdf5, each, shard.rows), each, shard.source) for each in datasets}
        version = require("h5py", "hdf5").version
        libraries = {"h5py": version.version, "hdf5": version.hdf5_version}
        receipt = ExportReceipt(partial.stat().st_size, disk.sha256(partial), checksum, counts, libraries)
    records.save(workspace.receipt(shard.key), receipt)


def new_file(file: IO[bytes]) -> Any:
    """Start an HDF5 file. Given an open file, HDF5 takes no lock, which some shared file systems would refuse."""
    return require("h5py", "hdf5").File(file, "w", libver="earliest", track_order=False)


def new_dataset(hdf5: Any, dataset: ExportDataset, rows: int) -> Any:
    """Create a contiguous dataset, as salt reads it. It has no time stamps, so equal rows give equal bytes."""
    shape = (rows, dataset.length) if dataset.length else (rows,)
    created = hdf5.create_dataset(dataset.name, shape, record_type(dataset), track_times=False)
    for field in dataset.fields:
        if field.classes:
            created.attrs[field.name] = field.classes
    return created


def _fill(target: Any, dataset: ExportDataset, source: Path) -> DatasetCounts:
    blocks, start = Blocks(dataset), 0
    for batch in batches(source, dataset.columns, row_bytes(dataset)):
        target[start : start + len(batch)] = blocks.of(batch)
        start += len(batch)
    if start != len(target):
        raise DamagedWorkError(source)
    return blocks.counts()
