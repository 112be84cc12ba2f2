"""Finding a run's outcome, however it ends, and leaving that for `status` and `run --json`."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmix.errors import LockedError, ShardmixError
from shardmix.model import versions
from shardmix.model.outcomes import Kind, LastRun, Outcome
from shardmix.storage import locks
from shardmix.storage.workspace import Workspace

if TYPE_CHECKING:
    from shardmix.run.pipeline import Pipeline
    from shardmix.stages.schedule.site import Site

_KILLED = "The run ended without a word, so it was killed or its machine went down. Run again: finished work is kept."


class Reporter:
    """Follows one run from before its config is read."""

    def __init__(self, announce: Callable[[Outcome], None] = lambda outcome: None) -> None:
        self.workspace: Workspace | None = None
        self.pipeline: Pipeline | None = None
        self.is_real = True  # Only a real run is recorded, and not a dry run or an option such as --dag.
        self.outcome: Outcome | None = None  # once it has ended
        self._announce, self._run_id = announce, ""
        self._started, self._clock = locks.now(), time.monotonic()

    def follow(self, layers: Iterable[Mapping[str, Any]], site: Callable[[], "Site"]) -> "Pipeline":
        """Make the pipeline of these layers of settings. If they are refused, their output is still told of that."""
        from shardmix.config import loading
        from shardmix.run.pipeline import Pipeline
        from shardmix.stages.catalog.discovery.patterns import expand

        settings = loading.merge(layers)
        if isinstance(output := settings.get("output"), str) and output:
            self.workspace = Workspace(Path(expand(output)))
        self.pipeline = Pipeline(loading.validate(settings), site())
        self.workspace = self.pipeline.workspace
        return self.pipeline

    def begin(self, run_id: str) -> None:
        """Call this once the run holds the output."""
        assert self.workspace
        self._run_id = run_id
        killed = self._with_version(Outcome("failed", ShardmixError.exit_code, self._started, None, _KILLED))
        with contextlib.suppress(OSError):  # A full disk has a better message where the run first needs space.
            LastRun(LastRun.load(self.workspace).outcome(is_running=False), killed).save(self.workspace)

    def end(self, error: ShardmixError | None) -> None:
        """Call this before the output is given back. Only the first call counts."""
        if self.outcome:
            return
        kind: Kind = "locked" if isinstance(error, LockedError) else "failed"
        if error is None:
            kind = self.pipeline.result if self.pipeline else "postponed"
        seconds = round(time.monotonic() - self._clock, 1)
        outcome = Outcome(kind, error.exit_code if error else 0, self._started, seconds, str(error) if error else None)
        self.outcome = self._with_version(self._with_work(outcome))
        with contextlib.suppress(OSError):  # The run's own result matters more than its record.
            if self.workspace and self._may_record(self.workspace):
                LastRun(self.outcome).save(self.workspace)
        self._announce(self.outcome)

    def _may_record(self, workspace: Workspace) -> bool:
        """A run that never got the output creates none, and leaves the record of an active run alone."""
        if not self.is_real or not workspace.work.is_dir() or (self.outcome and self.outcome.outcome == "locked"):
            return False
        owner = locks.last_owner(workspace)
        return bool(owner and owner.run == self._run_id) or not locks.seems_running(workspace)

    def _with_work(self, outcome: Outcome) -> Outcome:
        if self.pipeline is None:
            return outcome
        notes, warnings = self.pipeline.messages()
        written = self.pipeline.written if outcome.outcome == "published" else None
        return replace(outcome, shards_written=written or 0, warnings=warnings, notes=notes)

    def _with_version(self, outcome: Outcome) -> Outcome:
        try:
            version = versions.latest(self.workspace) if self.workspace else None
        except (ShardmixError, OSError):  # The run has failed on that too, and says so.
            return outcome
        if version is None:
            return outcome
        splits = {name: split.rows for name, split in version.manifest.splits.items()}
        outcome = replace(
            outcome, version=version.path.name, path=str(version.path), rows=sum(splits.values()), splits=splits
        )
        if outcome.outcome not in ("published", "unchanged"):
            return outcome
        warnings = list(dict.fromkeys([*version.manifest.warnings, *outcome.warnings]))
        return replace(outcome, shards_reused=len(version.shards) - outcome.shards_written, warnings=warnings)
