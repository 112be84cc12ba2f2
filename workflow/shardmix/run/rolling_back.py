"""Making an earlier version current, and leaving it so for as long as the sources and the config stay the same."""

import secrets
from collections.abc import Generator, Sequence
from functools import partial

from shardmix.config import loading
from shardmix.errors import InputError, LockedError, ShardmixError
from shardmix.model import versions
from shardmix.model.jobs import Stage
from shardmix.model.rollbacks import Rollback, inputs_digest
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.model.uploads import UploadState
from shardmix.model.versions import PublishedVersion
from shardmix.run import publishing, takeover, uploading
from shardmix.run.intake import Intake
from shardmix.run.run import Run
from shardmix.stages.catalog.transform import code
from shardmix.stages.publish import assembly, store
from shardmix.storage import disk, locks
from shardmix.storage.workspace import Workspace

_NEVER_STUCK = 10**9  # seconds. Whoever rolls back is at hand, and can judge the run that holds the output.


def roll_back(workspace: Workspace, name: str | None) -> PublishedVersion:
    """Make the named version current, or else the one before the current one. Raises while a run holds the output."""
    run_id = secrets.token_hex(8)
    with takeover.lock(workspace, run_id, _NEVER_STUCK):
        takeover.end_earlier_runs(workspace, run_id)  # A dead run's publish job may still be about to switch.
        with locks.exclusive(workspace, run_id):
            in_order = versions.in_order_of_publishing(workspace)
            target = versions.resolve(workspace.output, name or versions.before(workspace).path.name)
            is_marked = any(store.is_damaged(workspace, file) for file in target.manifest.stored_files)
            if is_marked or not target.is_whole() or target not in in_order:
                raise InputError(
                    f"The version {target.path.name} is damaged or incomplete, so it was not made current. "
                    f"`shardmix verify {target.path}` says how. Name another version."
                )
            earlier = Rollback.in_force(workspace)
            newest = earlier.newest if earlier else in_order[-1].path.name
            if target.path.name != newest:
                inputs = earlier.inputs if earlier else _inputs_of(workspace, in_order[-1])
                Rollback(target.path.name, newest, inputs, earlier.version if earlier else None).save(workspace)
            assembly.switch_current(workspace, target.path.name)
            if target.path.name == newest:
                Rollback.forget(workspace)
            _mark_taken_back(workspace, [version.path.name for version in in_order], target.path.name)
    return target


def roll_back_upload(workspace: Workspace) -> str | None:
    """Point the bucket at the current version, if the output has one. Raises if that must wait for the next run."""
    if UploadState.load(workspace) is None:
        return None
    run_id = secrets.token_hex(8)
    try:
        held = takeover.lock(workspace, run_id, _NEVER_STUCK)
    except LockedError:  # Whoever took this for a refusal would roll back once more.
        return "A run has started meanwhile, and will bring any upload up to date."
    with held:
        return uploading.without_jobs(workspace, partial(locks.check_held, workspace, run_id))


def _mark_taken_back(workspace: Workspace, in_order: list[str], current: str) -> None:
    """A later rollback passes over the versions that this one has left, and they are the first to be deleted."""
    state, later = State.load(workspace), in_order[in_order.index(current) + 1 :]
    state.history = in_order
    state.taken_back = [name for name in in_order if name in [*state.taken_back, *later] and name != current]
    state.save(workspace)


def _inputs_of(workspace: Workspace, version: PublishedVersion) -> list[str]:
    """The digests of the inputs that give a version: its manifest's, and the last run's.

    Only the second covers the files that are skipped or wait.
    """
    last, state = versions.last_manifest(workspace), State.load(workspace)
    manifest = last if last and last.version == version.path.name else version.manifest
    contents = [(source.identity, source.content_id) for source in manifest.sources]
    transforms = [entry.digest for entry in manifest.transforms.values()]
    listed = inputs_digest(loading.validate(manifest.config), contents, transforms)
    return [listed, *([state.inputs] if state.inputs else [])]


def _digest(run: Run, files: Sequence[Source], transforms: list[str]) -> str:
    # A file that cannot be read may have got no content id.
    contents = [(file.identity, file.content_id or disk.digest(file.fingerprint)) for file in files]
    return inputs_digest(run.config, contents, transforms)


def remember_inputs(run: Run, files: Sequence[Source]) -> None:
    """Note that these files and the run's config give the current version, in case that is rolled back."""
    inputs = _digest(run, files, [entry.digest for entry in run.transforms.values()])
    if run.id and State.load(run.workspace).inputs != inputs:
        with locks.exclusive(run.workspace, run.id):
            state = State.load(run.workspace)
            state.inputs = inputs
            state.save(run.workspace)


def holds(run: Run, rollback: Rollback, intake: Intake, files: list[Source]) -> Generator[Stage, None, bool]:
    """Whether a rollback is to stay in place, which the user is then told."""
    yield from intake.assign_content_ids(files)
    is_same = _digest(run, files, [own.digest for own in code.of_groups(run.config).values()]) in rollback.inputs
    if not is_same or run.scope.redoes("publish"):
        return False
    if not publishing.is_current_and_whole(run):
        raise ShardmixError(
            f"The version {rollback.version} was rolled back to and is damaged, and these sources do not give it. "
            f"Roll back to another, or publish {rollback.newest} again with --forcerun publish."
        )
    run.notes.append(
        f"The rollback to {rollback.version} stays in place, since the sources and the config are still those of "
        f"{rollback.newest}. To publish that again, run with --forcerun publish."
    )
    return True
