"""What a run did, for a scheduler. `run --json` prints an Outcome, and `status` shows the last one."""

from dataclasses import dataclass, field
from typing import Literal

from shardmix.storage import records
from shardmix.storage.workspace import Workspace

Kind = Literal["published", "unchanged", "postponed", "locked", "failed"]
_NAME = "last-run.json"


@dataclass(frozen=True)
class Outcome:
    """All fields are public."""

    outcome: Kind
    exit_code: int
    started: str
    seconds: float | None  # unknown for a run that was killed
    error: str | None = None
    # These four describe the version that is current afterwards, whichever run has published it.
    version: str | None = None
    path: str | None = None
    rows: int = 0
    splits: dict[str, int] = field(default_factory=dict)  # the rows of each split
    shards_written: int = 0
    shards_reused: int = 0
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LastRun:
    ended: Outcome | None = None
    # A run leaves this when it starts, and takes it back when it ends. So it stays only if the run is killed.
    if_killed: Outcome | None = None

    @classmethod
    def load(cls, workspace: Workspace) -> "LastRun":
        return records.load(cls, workspace.work / _NAME) or cls()

    def save(self, workspace: Workspace) -> None:
        records.save(workspace.work / _NAME, self, synced=False)

    def outcome(self, is_running: bool) -> Outcome | None:
        """The outcome of the last run that is over."""
        return self.ended if is_running else self.if_killed or self.ended
