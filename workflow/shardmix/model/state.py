"""What an output remembers between runs, beside its versions. Losing it costs time, never data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardmix.storage import records
from shardmix.storage.workspace import Workspace

_NAME = "state.json"


@dataclass
class State:
    # The publish job sets these.
    version: str | None = None
    plan_hash: str | None = field(default=None, metadata=records.stored_as("recipe"))  # of the plan that made `version`
    files: dict[str, list[str]] = field(default_factory=dict)  # the patterns of each group that `version` came from
    history: list[str] = field(default_factory=list)  # versions in the order in which they were last published
    taken_back: list[str] = field(default_factory=list)  # the versions that a rollback has gone back from
    # The head sets this when a run has succeeded. It is the digest of the files and settings that give `version`.
    inputs: str | None = None

    # The head sets these as soon as it has a plan, whether or not that is ever published.
    keys: list[str] = field(default_factory=list)  # the shards and cached results that the plan needs
    config: dict[str, Any] = field(default_factory=dict)
    directory: str = ""  # where the config's relative paths start
    scratch: str | None = None
    waiting: dict[str, int] = field(default_factory=dict)  # rows by group, under `update: append` or `incremental`

    @classmethod
    def load(cls, workspace: Workspace) -> "State":
        return records.load(cls, workspace.work / _NAME) or cls()

    def save(self, workspace: Workspace) -> None:
        if self != State.load(workspace):
            records.save(workspace.work / _NAME, self)

    def scratch_of(self, workspace: Workspace) -> Path:
        """The output's own scratch folder. In a copy of an output, `scratch` still names the original's."""
        if self.scratch and self.config["execution"]["scratch"]:
            return Workspace(workspace.output, Path(self.scratch).parent).scratch
        return Workspace(workspace.output).scratch
