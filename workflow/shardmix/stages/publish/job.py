"""The last job of a run. It checks the stored shards against the plan, and publishes them as a version."""

import json
import platform
from dataclasses import replace
from pathlib import Path

from shardmix import __version__
from shardmix.config.shaping import files_of
from shardmix.errors import ShardmixError
from shardmix.model import versions
from shardmix.model.distributions import Distributions
from shardmix.model.holdings import HOLDINGS
from shardmix.model.jobs import JobContext
from shardmix.model.manifest import MANIFEST, Manifest, ShardEntry, SourceEntry
from shardmix.model.plan_file import PLAN_FILE
from shardmix.model.receipts import JobReceipt, ShardReceipt
from shardmix.model.rollbacks import Rollback
from shardmix.model.state import State
from shardmix.model.versions import PublishedVersion
from shardmix.model.work import PublishWork
from shardmix.report import drift, files, findings
from shardmix.report.collected import Collected
from shardmix.stages.catalog import digests, ledger
from shardmix.stages.publish import assembly, cleanup, exports, kept, store
from shardmix.storage import disk, fingerprints, locks, records
from shardmix.storage.workspace import Workspace


def publish(work: PublishWork, context: JobContext) -> None:
    """Complete the manifest, write the version's files and switch `current`. Readers see nothing before that."""
    workspace, manifest = context.workspace, work.manifest
    previous = versions.latest(workspace)
    if previous:
        kept.reuse(workspace, previous, manifest, work.kept)
    statistics = _take_in_receipts(manifest, workspace, previous)
    exports.take_in(manifest, workspace, previous)
    manifest.sources = _checked_sources(manifest.sources, workspace)
    manifest.version, manifest.created = _version_id(work), locks.now()

    texts = {PLAN_FILE: work.plan_file.text() + "\n"} | _report(work, statistics, context)
    if work.holdings:
        texts[HOLDINGS] = work.holdings.text()
    texts = assembly.as_first_published(workspace, manifest, texts, previous)
    manifest.files = [MANIFEST, *texts]
    texts[MANIFEST] = json.dumps(records.to_json(manifest), indent=1, allow_nan=False) + "\n"

    with locks.exclusive(workspace, context.run_folder.name) as check_locks:
        if not context.is_wanted():
            raise locks.LockLostError
        ledger.remember(workspace, manifest.sources)
        records.save(workspace.work / MANIFEST, manifest)
        if work.holdings:  # A version that is there already keeps its own file, or has none.
            records.save(workspace.work / HOLDINGS, work.holdings)
        assembly.assemble(workspace, manifest, texts)
        assembly.repair_older_versions(workspace, manifest)
        check_locks()  # Copying shards can take long, and a job that was suspended meanwhile is taken for dead.
        assembly.switch_current(workspace, manifest.version)
        _record_in_state(work, workspace)
        removed = cleanup.Removed()
        cleanup.old_versions(workspace, manifest.config["keep_versions"], removed)
        cleanup.work_files(workspace, removed)
    context.advance()


def _take_in_receipts(manifest: Manifest, workspace: Workspace, previous: PublishedVersion | None) -> Collected:
    """Fill in the sizes, checksums and libraries of the shards from their receipts, and collect their statistics."""
    published = previous.checksums if previous else frozenset()
    columns = manifest.column_names
    manifest.libraries = {"shardmix": __version__, "python": platform.python_version()}
    statistics = Collected(manifest)
    for name, split in manifest.splits.items():
        for shard in split.shards:
            receipt = _checked_receipt(workspace, shard, columns, published)
            shard.bytes, shard.sha256 = receipt.bytes, receipt.sha256
            manifest.libraries.update(receipt.libraries)
            statistics.add(name, kept.with_details(workspace, shard, receipt, statistics))
    return statistics


def _checked_receipt(
    workspace: Workspace, shard: ShardEntry, columns: list[str], published: frozenset[str]
) -> ShardReceipt:
    """The receipt of a shard that has the planned rows and columns.

    A file that has a `published` checksum, and that is shared with a version, needs no further look.
    """
    receipt = store.receipt_of(workspace, shard.key)
    path = workspace.shard(shard.key)
    if receipt and receipt.sha256 in published and path.stat().st_nlink > 1:
        return receipt
    if receipt and store.is_as_written(workspace, shard.key, receipt) and _has_shape(path, shard.rows, columns):
        return receipt
    workspace.receipt(shard.key).unlink(missing_ok=True)
    raise ShardmixError(f"{shard.path} is damaged, is missing or does not match the plan. Run again to rebuild it.")


def _has_shape(path: Path, rows: int, columns: list[str]) -> bool:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        return bool(file.metadata.num_rows == rows and file.schema_arrow.names == columns)


def _checked_sources(sources: list[SourceEntry], workspace: Workspace) -> list[SourceEntry]:
    """Make sure that no source changed during the run, and add the checksums that its jobs took."""
    for source in sources:
        fingerprints.check_unchanged(source.path, source.fingerprint)
    taken = digests.taken_checksums(workspace)
    return [replace(source, xxh128=source.xxh128 or taken.get(source.fingerprint)) for source in sources]


def _version_id(work: PublishWork) -> str:
    """A hash of the shards, their exports and what made them, but of no path, time or `execution` setting."""
    manifest = work.manifest
    return disk.digest(
        [(file.path, file.sha256) for file in manifest.stored_files],
        [(source.group, source.name, source.rows, source.generation) for source in manifest.sources],
        [file.identity for file in manifest.skipped],
        work.settings,
        *(entry.digest for entry in manifest.transforms.values()),  # A deep check needs the code that is listed.
    )[:12]


def _report(work: PublishWork, statistics: Collected, context: JobContext) -> dict[str, str]:
    """Add the report's warnings to the manifest, and give the texts of its files by their names."""
    manifest = work.manifest
    drifts = drift.measure(manifest.schema, statistics.moments)
    manifest.warnings += findings.warnings(manifest, drifts)
    folder = context.workspace.versions / manifest.version
    distributions = _distributions(work, context.workspace)
    jobs = _job_receipts(context.run_folder)
    return files.render(manifest, folder, work.source_map, statistics, distributions, drifts, jobs)


def _distributions(work: PublishWork, workspace: Workspace) -> Distributions:
    if not work.tallies:
        return {}
    from shardmix.stages.tally import totals  # Most runs have no tallies, and publish sooner without it.

    return totals.add_up(work.tallies, work.manifest, workspace)


def _job_receipts(run: Path) -> list[JobReceipt]:
    """What this run's jobs measured, by rule and number."""
    paths = sorted(run.glob("*/*.json"), key=lambda path: (path.parent.name, int(path.stem)))
    return [receipt for path in paths if (receipt := records.load(JobReceipt, path))]


def _record_in_state(work: PublishWork, workspace: Workspace) -> None:
    state, name = State.load(workspace), work.manifest.version
    state.version, state.plan_hash, state.inputs = name, work.plan_hash, None
    state.files = files_of(work.manifest.config)
    state.history = [old for old in state.history if old != name and (workspace.versions / old).exists()] + [name]
    state.taken_back = [old for old in state.taken_back if old in state.history[:-1]]
    state.save(workspace)
    Rollback.forget(workspace)
