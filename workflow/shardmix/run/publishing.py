"""The end of a run, as the head sees it: which shards are missing, and the jobs that make and publish them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from shardmix import units
from shardmix.config.shaping import shaping, without_paths
from shardmix.memory import allocator
from shardmix.model.jobs import Job, Work
from shardmix.model.layout import column_entries
from shardmix.model.manifest import FORMAT_VERSION, Manifest
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.model.work import PublishWork
from shardmix.run import appending, stability
from shardmix.run.exporting import Exports
from shardmix.run.planned_version import PlannedVersion
from shardmix.run.run import Run
from shardmix.stages.catalog.discovery import identity
from shardmix.stages.catalog.ledger import ContentLedger
from shardmix.stages.export.planning import ExportPlan
from shardmix.stages.publish import assembly, cleanup, store
from shardmix.stages.schedule import documents
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.mix_jobs import MixJobs, plan_mix_jobs
from shardmix.stages.schedule.refusals import refuse_without_space
from shardmix.stages.schedule.source_map import source_map
from shardmix.storage import locks


def is_current_and_whole(run: Run) -> bool:
    """Whether the previous version is the current one, and needs no repair."""
    version, workspace = run.previous, run.workspace
    if version is None or workspace.current_version() != version.path.name:
        return False
    damaged = {mark.name for mark in workspace.corrupt.glob("*")}
    return version.is_whole() and damaged.isdisjoint(version.checksums)


def is_published(run: Run, planned: PlannedVersion) -> bool:
    """Whether the previous version came from this very plan, with the sources where they are now.

    Sources that have moved give the same shards. They are published again all the same, so that later runs know them.
    """
    if run.previous is None:
        return False
    state, published = State.load(run.workspace), run.previous.manifest
    in_place = [source.path for source in planned.plan.sources] == [entry.path for entry in published.sources]
    return in_place and state.version == run.previous.path.name and state.plan_hash == planned.plan_hash


def clean_up(run: Run) -> None:
    """What the publish job would have done, in a run that has none."""
    if run.live:
        with locks.exclusive(run.workspace, run.id):
            removed = cleanup.Removed()
            cleanup.old_versions(run.workspace, run.config.keep_versions, removed)
            if removed.versions or run.workspace.piles.exists():
                cleanup.work_files(run.workspace, removed)


def is_stored(run: Run, key: str) -> bool:
    """Whether the store has a sound shard under this key. One that must be made again loses its receipt."""
    receipt = store.receipt_of(run.workspace, key)
    if receipt and not store.is_damaged(run.workspace, receipt) and not run.remakes_shards:
        # Checking the content of a published shard is left to `verify`.
        is_published = run.previous and receipt.sha256 in run.previous.checksums
        if is_published or store.is_as_written(run.workspace, key, receipt):
            return True
    if run.live:
        run.workspace.receipt(key).unlink(missing_ok=True)
    return False


def mix_jobs(run: Run, plan: DatasetPlan, missing: Collection[int], unhashed: Sequence[Source] = ()) -> MixJobs:
    """The jobs for the shards with these indices. They also take the checksums of the `unhashed` sources."""
    return plan_mix_jobs(plan, run.sizing, missing, run.workspace.piles, unhashed)


def check_space(run: Run, jobs: MixJobs, copied: int = 0, exported: int = 0) -> None:
    """Refuse jobs whose files would not fit, with the bytes that are `exported`, and `copied` to publish them all."""
    output = jobs.costs.disk[list(jobs.missing)].sum() + exported + copied
    remarks = [f"export.hdf5 takes {units.size(exported)} of that."] if exported else []
    remarks += [f"The output has no hard links, so {units.size(copied)} of that are copies."] if copied else []
    refuse_without_space({run.workspace.output: output, run.workspace.scratch: jobs.scratch}, " ".join(remarks))


def _copied_bytes(run: Run, planned: PlannedVersion, jobs: MixJobs, kept: Collection[str]) -> int:
    """What publishing copies where it cannot link: all files into the version, and `kept` shards back into the store.

    Only writing tells whether there are links, so a dry run counts nothing.
    """
    workspace, plan = run.workspace, planned.plan
    if run.id is None or store.can_link(workspace, run.id):
        return 0
    published = {shard.path: shard for shard in run.previous.shards} if run.previous else {}
    in_place: set[str] = set()
    if run.previous and State.load(workspace).plan_hash == planned.plan_hash:  # That version is only completed.
        folder, files = run.previous.path, run.previous.manifest.stored_files
        in_place = {file.path for file in files if not assembly.needs_link(workspace, folder, file)}
    copied = sum(file.bytes for file in planned.exports.files if file.path not in in_place)
    for index, (key, path) in enumerate(zip(plan.keys, plan.paths, strict=True)):
        receipt, earlier = store.receipt_of(workspace, key), published.get(path)
        size = receipt.bytes if receipt else int(jobs.costs.disk[index])
        if earlier and path in kept and not store.holds(workspace, key, earlier):
            size = earlier.bytes
            copied += size
        if path not in in_place:
            copied += size
    return copied


class LastStage(NamedTuple):
    mixing: MixJobs
    exports: Exports
    jobs: list[Job[Work]]  # all jobs of the stage, with the publish job last


def _kept(run: Run, plan: DatasetPlan) -> set[str]:
    """The paths of the published shards that stay as they are."""
    if (history := run.appending_to) is None:
        return set()
    intact = appending.intact(run.workspace, history, plan.outdated)
    if not run.remixes:
        return intact
    keys = dict(zip(plan.paths, plan.keys, strict=True))
    return {path for path in intact if history.shards[path].key == keys.get(path)}


def last_stage(run: Run, planned: PlannedVersion, ledger: ContentLedger) -> LastStage:
    """The jobs that make the missing shards and exports, and publish them."""
    plan, tallies = planned.plan, planned.tallies
    kept = _kept(run, plan)
    missing = {
        index for index, key in enumerate(plan.keys) if plan.paths[index] not in kept and not is_stored(run, key)
    }
    unhashed = [source for source in plan.sources if source.checksummed and not ledger.checksum(source)]
    jobs = mix_jobs(run, plan, missing, unhashed)
    exports = Exports.of(run, planned.exports, kept, remade={plan.paths[index] for index in missing})
    check_space(run, jobs, _copied_bytes(run, planned, jobs, kept), exports.new_bytes)
    work = PublishWork(
        manifest=_draft_manifest(run, plan, exports.plan, ledger),
        plan_file=documents.plan_file(plan),
        holdings=plan.holdings(),
        plan_hash=planned.plan_hash,
        source_map=source_map(plan),
        settings=without_paths(shaping(run.config)),
        kept=kept,
        tallies=tallies.keys,
    )
    allocator.trim()  # The specs are pickled next, and their small objects cannot use the holes in the heap.
    later = [*exports.plan.jobs(exports.missing, run.sizing), *jobs.digest, *tallies.jobs(run.sizing)]
    return LastStage(jobs, exports, [*jobs.mix, *jobs.deal, *jobs.gather, *later, Job(work, 0, run.sizing.limit)])


def _draft_manifest(run: Run, plan: DatasetPlan, exports: ExportPlan, ledger: ContentLedger) -> Manifest:
    """All of the manifest that is known before the shards are. The publish job fills in what is left empty."""
    scans = plan.scans
    return Manifest(
        version="",
        created="",
        format_version=FORMAT_VERSION,
        config=run.config.as_json(),
        schema=column_entries(plan.layout.output),
        cut_flow=scans.flow(plan.sources),
        splits=documents.split_entries(plan),
        reweight=scans.reweight_entry(),
        sources=[ledger.entry(source) for source in plan.sources],
        skipped=run.found.bad,
        warnings=list(dict.fromkeys(run.warnings)),
        libraries={},
        files=[],
        generations=plan.generations,
        closed=plan.closed,
        departed=identity.departed(run.found.reserved, plan.sources),
        scanned_types=stability.scanned_types(scans),
        transforms=run.transforms,
        hdf5=exports.entry(),
    )
