"""The upload as the head sees it: an early look at the bucket, the jobs after publishing, and the pointer."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from shardmix import units
from shardmix.errors import ShardmixError
from shardmix.model import upload_layout as layout
from shardmix.model.jobs import Stage
from shardmix.model.rule_order import Scope
from shardmix.model.uploads import Transfer, UploadState
from shardmix.run.run import Run
from shardmix.stages.upload import job, ownership, switching
from shardmix.stages.upload.survey import Survey
from shardmix.storage import access, buckets, locks
from shardmix.storage.retries import StorageError
from shardmix.storage.workspace import Workspace


def _state_of(run: Run) -> UploadState:
    """What the output remembers, with this run's settings."""
    state, url = UploadState.load(run.workspace) or UploadState(secrets.token_hex(16)), run.config.upload
    if url != state.url:
        state = UploadState(state.id, state.announced, url)
    return replace(state, access=access.of(url or ""), keep_versions=run.config.keep_versions)


def prepare(run: Run, scope: Scope) -> None:
    """Refuse a wrong bucket, login or owner before any work is done, and remember where this output is uploaded to."""
    if not run.live or not (run.config.upload or UploadState.load(run.workspace)):
        return
    state, last = _state_of(run), UploadState.load(run.workspace)
    if last and last.url and last.url != state.url:
        run.notes.append(f"{last.url} is left as it is. Rollbacks, pins and gc reach it once a run names it again.")
    if state.url and scope.runs("upload"):
        bucket = buckets.at(state.url)
        with contextlib.suppress(StorageError):  # A server that is down may be back when the shards are ready.
            bucket.sizes(layout.VERSIONS)
            ownership.check(bucket, run.workspace, state)
    state.save(run.workspace)


def stages(run: Run, scope: Scope) -> Iterator[Stage]:
    """Bring the bucket up to date with the output, whether or not this run has published."""
    workspace, url, current = run.workspace, run.config.upload, run.workspace.current_version()
    if url is None or current is None:
        return
    if not scope.runs("upload"):
        run.notes.append(f"Stopped before the rule upload, as asked, so {url} was left as it is.")
        return
    with job.resumable(workspace):
        bucket, state = buckets.at(url), _state_of(run)
        pointer = ownership.claim(bucket, workspace, state) if run.id else ownership.check(bucket, workspace, state)[1]
        before = survey = Survey.take(bucket, pointer, workspace, state)
        by_version = _to_send(run, survey, scope.redoes("upload"))
        # Of the versions that share a file, the current one comes last, and so gives its own.
        transfers = list({each.key: each for files in by_version.values() for each in files}.values())
        if transfers:
            yield Stage(job.plan(bucket, transfers, run.sizing), last=not run.live)
            survey = Survey.take(bucket, ownership.claim(bucket, workspace, state), workspace, state)
        if run.id is None:
            return
        if switching.switch(survey, state, by_version, partial(locks.check_held, workspace, run.id)) is None:
            raise ShardmixError(f"{url} does not list all files of {current}, so its pointer was not switched.")
    if new := [each.bytes for each in transfers if not before.has(each)]:
        run.notes.append(f"Uploaded {units.count(len(new), 'file')}, {units.size(sum(new))}.")
    if scope.redoes("upload"):
        run.notes.append(f"Checked {units.count(len(transfers), 'object')}, and replaced any that had other bytes.")
    run.notes.append(f"{url} is at version {current}.")


def _to_send(run: Run, survey: Survey, checks_all: bool) -> dict[str, list[Transfer]]:
    """The files that need a job, by version. Damage to an older version must not hold the current one back."""
    found = {}
    for name, files in (survey.wanted if checks_all else survey.unconfirmed()).items():
        if name == run.workspace.current_version() or all(map(survey.seems_sound, files)):
            found[name] = files
        else:
            run.warnings.append(f"The version {name} is damaged on the disk, so it was not uploaded.")
    return found


def without_jobs(workspace: Workspace, check_lock: Callable[[], None]) -> str | None:
    """Make the bucket follow a rollback or `gc`, and say what was done. Raises if that must wait for the next run."""
    state, current = UploadState.load(workspace), workspace.current_version()
    if state is None or state.url is None or current is None:
        return None
    access.configure({access.origin(state.url): state.access})
    try:
        bucket = buckets.at(state.url)
        owner, pointer = ownership.check(bucket, workspace, state)
        survey = Survey.take(bucket, pointer, workspace, state)
        if owner is None or (freed := switching.switch(survey, state, (), check_lock)) is None:
            raise ShardmixError(f"It lacks files of {current}, which only a run sends.")
    except ShardmixError as error:
        stale = f", and its readers still get {state.current}" if state.current not in (None, current) else ""
        raise ShardmixError(
            f"That is done on the disk, but pending for {state.url}{stale}:\n{error}\n"
            "Once that is mended, `shardmix gc` or the next run that succeeds does the rest."
        ) from None
    return f"{state.url} is at version {current}." + (f" Freed {units.size(freed)} there." if freed else "")
