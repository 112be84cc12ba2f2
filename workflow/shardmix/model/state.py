"""What an output remembers between runs, beside its versions. Losing it costs time, never data."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from shardmix.storage import disk
from shardmix.storage.workspace import Workspace


@dataclass
class State:
    version: str | None = None
    recipe: str | None = None  # the hash of the plan that made `version`
    files: dict[str, list[str]] = field(default_factory=dict)  # the patterns of each group that `version` came from
    history: list[str] = field(default_factory=list)  # versions in the order in which they were last published
    keys: list[str] = field(default_factory=list)  # the shards and cached results that the last plan needs
    config: dict[str, Any] = field(default_factory=dict)  # of the last run that was planned
    directory: str = ""  # where its relative paths start
    scratch: str | None = None
    waiting: dict[str, int] = field(default_factory=dict)  # rows by group, under `update: append`

    @classmethod
    def load(cls, workspace: Workspace) -> "State":
        stored = disk.read_checked(workspace.work / "state.json")
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def scratch_of(self, workspace: Workspace) -> Path:
        """The output's own scratch folder. In a copy of an output, `scratch` still names the original's."""
        shared = self.scratch and self.config["execution"]["scratch"]
        return Workspace(workspace.output, Path(self.scratch).parent if self.scratch and shared else None).scratch

    def save(self, workspace: Workspace) -> None:
        if self != State.load(workspace):
            disk.write_checked(workspace.work / "state.json", asdict(self))
