"""What an output remembers between runs, beside its versions. Losing it costs time, never data."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from shardmix import disk
from shardmix.workspace import Workspace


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
        stored = disk.read_json(workspace.work / "state.json", {})
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def save(self, workspace: Workspace) -> None:
        if self != State.load(workspace):
            disk.write_json(workspace.work / "state.json", asdict(self))
