"""Letting a new version share files with the previous one, where the store does not already link the two.

A shard that is kept may have lost its receipt, or have one that lacks some statistics. Those are then read from it.
"""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.columns import types
from shardmix.columns.statistics import Statistics
from shardmix.errors import ShardmixError
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.model.receipts import ShardReceipt
from shardmix.model.versions import PublishedVersion
from shardmix.report.collected import Collected
from shardmix.stages.publish import store
from shardmix.storage import records
from shardmix.storage.workspace import Workspace


def reuse(workspace: Workspace, previous: PublishedVersion, manifest: Manifest, kept: Collection[str]) -> None:
    """Put the previous version's files into the store, for the shards that are `kept` or that came out the same."""
    published = {shard.path: shard for shard in previous.shards}
    for shard in manifest.shards:
        if (earlier := published.get(shard.path)) is None:
            continue
        if shard.path in kept and not store.holds(workspace, shard.key, earlier):
            _restore(workspace, previous, earlier, shard.key, manifest.config["list_stats"])
        if store.holds(workspace, shard.key, earlier) and (path := store.intact_copy(workspace, previous, earlier)):
            store.share(path, workspace.shard(shard.key))


def with_details(workspace: Workspace, shard: ShardEntry, receipt: ShardReceipt, wanted: Collected) -> ShardReceipt:
    """The receipt, with all that the version's statistics need. The shard is read only once for what it lacks.

    That is so if an earlier release wrote it, or if a list has been named as a label since.
    """
    if receipt.details and wanted.labels <= receipt.details.counts.keys():
        return receipt
    statistics = None
    if store.is_as_written(workspace, shard.key, receipt):
        with contextlib.suppress(pa.ArrowInvalid, OSError):
            statistics = _statistics(workspace.shard(shard.key), wanted.lists, wanted.labels, only_details=True)
    if statistics is None:
        raise ShardmixError(
            f"{shard.path} is damaged or cannot be read. Run `shardmix verify` on the output, and then run again."
        )
    receipt = replace(receipt, details=statistics.details())
    records.save(workspace.receipt(shard.key), receipt)
    return receipt


def _restore(workspace: Workspace, version: PublishedVersion, shard: ShardEntry, key: str, lists: bool) -> None:
    """Make the store hold this shard of the version under `key`. Nothing is mixed, so its bytes stay as they are."""
    if (path := store.intact_copy(workspace, version, shard)) is None:
        raise ShardmixError(f"{version.path / shard.path} was lost during the run. Run again to rebuild it.")
    statistics = _statistics(path, lists)
    store.link(path, workspace.shard(key))
    receipt = ShardReceipt(shard.rows, shard.bytes, shard.sha256, statistics.summaries(), {}, statistics.details())
    records.save(workspace.receipt(key), receipt)


def _statistics(path: Path, lists: bool, labels: Collection[str] = (), only_details: bool = False) -> Statistics:
    with pq.ParquetFile(path) as file:
        statistics = Statistics(file.schema_arrow, lists, labels, only_details)
        for group in range(file.num_row_groups):
            statistics.add(partial(_column, file, group))
    return statistics


def _column(file: pq.ParquetFile, group: int, name: str) -> pa.Array:
    values = file.read_row_group(group, [name], use_threads=False)[name].combine_chunks()
    return values.storage if types.is_extension(values.type) else values
