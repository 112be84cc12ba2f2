"""Letting a new version share files with the previous one, where the store does not already link the two."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from shardmix.columns.summary import ColumnSummary
from shardmix.errors import ShardmixError
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.model.receipts import ShardReceipt
from shardmix.model.versions import PublishedVersion
from shardmix.stages.publish import store
from shardmix.storage import disk, records
from shardmix.storage.workspace import Workspace


def reuse(workspace: Workspace, previous: PublishedVersion, manifest: Manifest, kept: Collection[str]) -> None:
    """Put the previous version's files into the store, for the shards that are `kept` or that came out the same."""
    published = {shard.path: shard for shard in previous.shards}
    for shard in manifest.shards:
        if (earlier := published.get(shard.path)) is None:
            continue
        if shard.path in kept and not store.holds(workspace, shard.key, earlier):
            _restore(workspace, previous, earlier, shard.key)
        if store.holds(workspace, shard.key, earlier):
            _share(workspace, previous, earlier, shard.key)


def _restore(workspace: Workspace, version: PublishedVersion, shard: ShardEntry, key: str) -> None:
    """Make the store hold this shard of the version under `key`. Nothing is mixed, so its bytes stay as they are."""
    if (path := store.intact_copy(workspace, version, shard)) is None:
        raise ShardmixError(f"{version.path / shard.path} was lost during the run. Run again to rebuild it.")
    statistics = _statistics(path, version.manifest.config["list_stats"])
    store.link(path, workspace.shard(key))
    records.save(workspace.receipt(key), ShardReceipt(shard.rows, shard.bytes, shard.sha256, statistics, libraries={}))


def _share(workspace: Workspace, version: PublishedVersion, shard: ShardEntry, key: str) -> None:
    """A shard that was made again, with the bytes of a published one, gives back its space."""
    path = store.intact_copy(workspace, version, shard)
    if path and not path.samefile(workspace.shard(key)):
        with contextlib.suppress(OSError), disk.replacing(workspace.shard(key), synced=False) as partial:
            os.link(path, partial)


def _statistics(path: Path, lists: bool) -> dict[str, ColumnSummary]:
    """The statistics that the shard's lost receipt had."""
    import pyarrow.parquet as pq

    from shardmix.columns import types
    from shardmix.columns.statistics import Statistics

    with pq.ParquetFile(path) as file:
        statistics, names = Statistics(file.schema_arrow, lists), file.schema_arrow.names
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, [names[index] for index in statistics.columns])
            for index in statistics.columns:
                values = table[names[index]].combine_chunks()
                statistics.add(index, values.storage if types.is_extension(values.type) else values)
    return {names[index]: moments.summary() for index, moments in statistics.columns.items()}
