"""The export, as the head sees it: which of its files are missing, and where their shards will be."""

from collections.abc import Collection
from dataclasses import dataclass

from shardmix import units
from shardmix.model.exports import FOLDER, ExportFile
from shardmix.model.manifest import ShardEntry
from shardmix.model.work import ShardExport
from shardmix.run.run import Run
from shardmix.stages.export.planning import ExportPlan
from shardmix.stages.publish import store


@dataclass(frozen=True)
class Exports:
    plan: ExportPlan
    missing: list[ShardExport]
    new_bytes: int  # that the jobs add to the store

    @classmethod
    def of(cls, run: Run, plan: ExportPlan, kept: Collection[str], remade: Collection[str]) -> "Exports":
        """`kept` are the paths of the shards that stay as they are published, and `remade` of those that jobs write."""
        missing, new_bytes = [], 0
        for shard, file in zip(plan.shards, plan.files, strict=True):
            export = _export_of(run, shard, file, is_kept=shard.path in kept, is_remade=shard.path in remade)
            made_from = _made_from(run, file.key)
            if made_from is None or made_from != export.sha256:
                missing.append(export)
                new_bytes += 0 if made_from else file.bytes
        return cls(plan, missing, new_bytes)

    def notes(self) -> list[str]:
        """The lines about the export, for the summary of a run that has done its jobs."""
        if not self.missing:
            return []
        reused = len(self.plan.files) - len(self.missing)
        return [f"Exported {units.count(len(self.missing), 'shard')} to the folder {FOLDER}, reused {reused:,}."]


def outlook(plan: ExportPlan) -> list[str]:
    """What `shardmix plan` says of the export."""
    if not plan.files:
        return []
    size = units.size(sum(file.bytes for file in plan.files))
    lines = [f"Export:  {units.count(len(plan.files), 'HDF5 file')}, {size} more of output"]
    for dataset in plan.datasets:
        shape = f"(rows, {dataset.length})" if dataset.length else "(rows,)"
        valid = f", valid from {dataset.valid.origin}" if dataset.valid else ""
        lines.append(f"  {dataset.name} {shape}: {', '.join(field.name for field in dataset.fields)}{valid}")
    return lines


def _export_of(run: Run, shard: ShardEntry, file: ExportFile, is_kept: bool, is_remade: bool) -> ShardExport:
    """A kept shard is read where it is published, since the store may get it back only from the publish job."""
    source, checksum = run.workspace.shard(shard.key), None
    if is_kept:
        assert run.appending_to
        published = run.appending_to.shards[shard.path]
        source = store.intact_copy(run.workspace, run.appending_to.version, published) or source
        checksum = published.sha256
    elif not is_remade and (receipt := store.receipt_of(run.workspace, shard.key)):
        checksum = receipt.sha256
    return ShardExport(shard.path, shard.rows, shard.key, source, checksum, file.key)


def _made_from(run: Run, key: str) -> str | None:
    """The checksum of the shard that this stored export was made from. An unusable export loses its receipt."""
    receipt = store.export_receipt_of(run.workspace, key)
    if receipt and not store.is_damaged(run.workspace, receipt) and not run.scope.redoes("export"):
        # Checking a published file is left to `verify`, unless it was modified, as easily happens with h5py.
        is_published = run.previous and receipt.sha256 in run.previous.checksums
        is_touched = run.workspace.export(key).stat().st_mtime_ns > run.workspace.receipt(key).stat().st_mtime_ns
        if (is_published and not is_touched) or store.is_as_written(run.workspace, key, receipt):
            return receipt.shard_sha256
        if is_published and run.live:
            run.workspace.mark_damaged(receipt.sha256)
    if run.live:
        run.workspace.receipt(key).unlink(missing_ok=True)
    return None
