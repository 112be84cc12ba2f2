"""`shardmix status`: versions, the progress of a run, and files that wait. `--json` prints these records."""

import contextlib
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from shardmix import units
from shardmix.config import loading
from shardmix.errors import ShardmixError, listing
from shardmix.model import versions
from shardmix.model.manifest import Manifest
from shardmix.model.outcomes import LastRun, Outcome
from shardmix.model.rollbacks import Rollback
from shardmix.model.state import State
from shardmix.model.uploads import UploadState
from shardmix.run import stalls
from shardmix.run.progress import Progress, progress
from shardmix.stages.catalog import ledger
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.discovery.identity import known_files
from shardmix.stages.publish import cleanup, store
from shardmix.storage import locks
from shardmix.storage.fingerprints import without_inodes
from shardmix.storage.records import OPTIONAL
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class VersionStatus:
    id: str
    path: str
    created: str
    pinned: bool
    shards: int
    rows: int
    bytes: int
    damaged: list[str]  # the paths of the shards and exported files that `verify` has marked
    export_bytes: int = field(default=0, metadata=OPTIONAL)
    taken_back: bool = field(default=False, metadata=OPTIONAL)  # by a rollback


@dataclass(frozen=True)
class RunStatus(stalls.Activity, locks.RunOwner):
    progress: dict[str, Progress]  # by rule


@dataclass
class Pending:
    """How the files that the last config matches now differ from the current version's."""

    new: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    error: str | None = None  # why they could not be listed


@dataclass(frozen=True)
class UploadStatus:
    """What the bucket had when this output last saw it."""

    url: str
    current: str | None
    versions: list[str]


@dataclass(frozen=True)
class Status:
    current: str | None
    versions: list[VersionStatus]
    run: RunStatus | None
    pending: Pending
    waiting_rows: dict[str, int]
    last_run: Outcome | None
    rolled_back_from: str | None  # the version that was published last, if a rollback has made another current
    upload: UploadStatus | None = field(default=None, metadata=OPTIONAL)


def collect(workspace: Workspace) -> Status:
    workspace.refresh()
    state, latest = State.load(workspace), versions.latest(workspace)
    run, rollback = _run_status(workspace), Rollback.in_force(workspace)
    upload = UploadState.load(workspace)
    return Status(
        current=workspace.current_version(),
        versions=[_version_status(workspace, version, state) for version in versions.in_order_of_publishing(workspace)],
        run=run,
        pending=_pending(workspace, state, latest.manifest if latest else None) if state.config else Pending(),
        waiting_rows=state.waiting,
        last_run=LastRun.load(workspace).outcome(is_running=run is not None),
        rolled_back_from=rollback.newest if rollback else None,
        upload=UploadStatus(upload.url, upload.current, upload.versions) if upload and upload.url else None,
    )


def _version_status(workspace: Workspace, version: versions.PublishedVersion, state: State) -> VersionStatus:
    shards = version.shards
    return VersionStatus(
        id=version.path.name,
        path=str(version.path),
        created=version.manifest.created,
        pinned=cleanup.is_pinned(workspace, version.path.name),
        shards=len(shards),
        rows=sum(shard.rows for shard in shards),
        bytes=sum(shard.bytes for shard in shards),
        damaged=[file.path for file in version.manifest.stored_files if store.is_damaged(workspace, file)],
        export_bytes=sum(file.bytes for file in version.manifest.export_files),
        taken_back=version.path.name in state.taken_back,
    )


def _run_status(workspace: Workspace) -> RunStatus | None:
    if not locks.seems_running(workspace) or (owner := locks.last_owner(workspace)) is None:
        return None
    activity = stalls.activity(workspace, owner)
    return RunStatus(**asdict(owner), **asdict(activity), progress=progress(workspace.runs / owner.run))


def _pending(workspace: Workspace, state: State, manifest: Manifest | None) -> Pending:
    try:
        with contextlib.chdir(state.directory):
            found = discover(loading.validate(state.config), [], known_files(manifest))
    except (ShardmixError, OSError) as error:
        return Pending(error=str(error))
    published = manifest.sources_by_identity() if manifest else {}
    skipped = {file.identity for file in manifest.skipped} if manifest else set()
    # A run may have found that a file with a new fingerprint still has its published content.
    checked = {(without_inodes(entry.fingerprint), entry.content_id) for entry in ledger.remembered(workspace)}
    pending = Pending()
    for source in found.sources:
        entry = published.pop(source.identity, None)
        fingerprint = without_inodes(source.fingerprint)  # The run may have been on another host.
        if entry is None and source.identity not in skipped:
            pending.new.append(source.path)
        elif (
            entry
            and without_inodes(entry.fingerprint) != fingerprint
            and (fingerprint, entry.content_id) not in checked
        ):
            pending.changed.append(source.path)
    pending.missing = [entry.path for entry in published.values()]
    return pending


def after_rollback(workspace: Workspace, current: Manifest) -> Iterator[str]:
    """Say which files a later run would use again, and whether the very next one will."""
    state, newest = State.load(workspace), versions.last_manifest(workspace)
    if not (Rollback.in_force(workspace) and newest and state.config):
        return
    kept = {(entry.identity, entry.content_id) for entry in current.sources}
    if later := [entry.path for entry in newest.sources if (entry.identity, entry.content_id) not in kept]:
        yield f"Remove or correct any of these that is at fault, or a later run will use it again:{listing(later)}"
    pending, seen = _pending(workspace, state, newest), {entry.path for entry in ledger.remembered(workspace)}
    if differing := [*(path for path in pending.new if path not in seen), *pending.changed, *pending.missing]:
        yield (
            f"Warning: the sources have changed since the last run, such as {differing[0]}. So the next run will "
            "publish again, from all files that are there."
        )


def lines(status: Status) -> Iterator[str]:
    """The status for people."""
    yield "Versions, the latest first:" if status.versions else "No version is published."
    for version in reversed(status.versions):
        yield _version_line(version, is_current=version.id == status.current)
    if status.rolled_back_from:
        yield f"Rolled back from {status.rolled_back_from}. Runs leave that so until the sources or the config change."
    yield from _upload_lines(status)
    if status.last_run:
        yield from _last_run_lines(status.last_run)
    if run := status.run:
        steps = ", ".join(f"{rule} {step.done:,} of {step.total:,}" for rule, step in run.progress.items())
        yield f"Running since {run.started}, as process {run.pid} on {run.host}: {steps or 'planning'}"
        if activity := run.describe():
            yield activity
    else:
        yield "No run is active."
    pending = status.pending
    for word, paths in (("new", pending.new), ("changed", pending.changed), ("missing", pending.missing)):
        if paths:
            yield f"Pending: {units.count(len(paths), f'{word} file')}, such as {paths[0]}"
    if pending.error:
        yield f"Pending files are unknown: {pending.error}"
    if status.waiting_rows:
        yield "Waiting rows: " + ", ".join(f"{group} {rows:,}" for group, rows in status.waiting_rows.items())


def _upload_lines(status: Status) -> Iterator[str]:
    if upload := status.upload:
        behind = "" if upload.current == status.current else f" The upload of {status.current} is pending."
        seen = f"was last seen at version {upload.current}" if upload.current else "has no version yet"
        yield f"{upload.url} {seen}.{behind}"


def _last_run_lines(last: Outcome) -> Iterator[str]:
    took = "" if last.seconds is None else f" after {units.duration(last.seconds)}"
    line = f"Last run, started {last.started}: {last.outcome}{took}"
    if last.outcome == "published":
        line += f", wrote {units.count(last.shards_written, 'shard')}, reused {last.shards_reused:,}"
    yield line
    warnings = [f"Warning: {warning}" for warning in last.warnings]
    for text in [*last.notes, *warnings, *([f"Error: {last.error}"] if last.error else [])]:
        yield textwrap.indent(text, "  ")


def _version_line(version: VersionStatus, is_current: bool) -> str:
    marks = ["current"] if is_current else []
    if version.pinned:
        marks.append("pinned")
    if version.taken_back:
        marks.append("taken back")
    if version.damaged:
        noun = "shard" if all(path.endswith(".parquet") for path in version.damaged) else "file"
        marks.append(f"{units.count(len(version.damaged), noun)} damaged")
    counts = f"{units.count(version.rows, 'row')} in {units.count(version.shards, 'shard')}"
    export = f" and {units.size(version.export_bytes)} of HDF5" if version.export_bytes else ""
    cells = [version.id, version.created, f"{counts}, {units.size(version.bytes)}{export}", ", ".join(marks)]
    return "  " + "  ".join(cells).rstrip()
