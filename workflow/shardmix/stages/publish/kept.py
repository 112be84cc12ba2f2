"""Bringing published shards back into the store, so that a new version can share them."""

from pathlib import Path

import pyarrow.parquet as pq

from shardmix.columns import types
from shardmix.errors import ShardmixError
from shardmix.model.versions import Json, PublishedVersion
from shardmix.stages.publish import store
from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


def restore(workspace: Workspace, version: PublishedVersion, shard: Json, key: str) -> None:
    """Make the store hold this shard of the version under `key`. Nothing is mixed, so its bytes stay as they are."""
    receipt = store.receipt_of(workspace, key)
    if receipt and receipt["sha256"] == shard["sha256"]:
        return
    if (path := store.intact_copy(workspace, version, shard)) is None:
        raise ShardmixError(f"{version.path / shard['path']} was lost during the run. Run again to rebuild it.")
    receipt = {name: shard[name] for name in ("rows", "bytes", "sha256")}
    statistics = _statistics(path, version.manifest["config"]["list_stats"])
    store.link(path, workspace.shard(key))
    disk.write_checked(workspace.receipt(key), receipt | {"statistics": statistics, "libraries": {}})


def _statistics(path: Path, lists: bool) -> Json:
    """The statistics that the shard's lost receipt had."""
    from shardmix.columns.statistics import Statistics

    with pq.ParquetFile(path) as file:
        statistics, names = Statistics(file.schema_arrow, lists), file.schema_arrow.names
        for group in range(file.num_row_groups):
            table = file.read_row_group(group, [names[index] for index in statistics.columns])
            for index in statistics.columns:
                values = table[names[index]].combine_chunks()
                statistics.add(index, values.storage if types.is_extension(values.type) else values)
    return {names[index]: list(moments.summary()) for index, moments in statistics.columns.items()}
