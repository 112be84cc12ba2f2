"""`plan.json`: which rows went into each shard. The deep check reads it, and `shardmix plan --json` prints it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from shardmix.storage import disk, records

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class StreamPart:
    """Positions [start, stop) of a stream."""

    group: str
    stream: str
    start: int
    stop: int


@dataclass(frozen=True)
class FileRange:
    """Rows [start, stop) of a source."""

    group: str
    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class Iteration:
    """The rows of one shard."""

    split: str
    generation: int
    parts: list[StreamPart]
    # This is None where the rows are not plain ranges: under a selection, a subset, entities or a global shuffle.
    ranges: list[FileRange] | None = field(default=None, metadata=records.OPTIONAL)
    measure: dict[str, float] | None = field(default=None, metadata=records.OPTIONAL)  # by group, if the config has one


@dataclass(frozen=True)
class JobEntry:
    """The shards that one job writes, by their places among the iterations."""

    iterations: list[int]
    bytes: int
    rule: str


@dataclass(frozen=True)
class PlanFile:
    format_version: int
    iterations: list[Iteration]  # in the order of the manifest's shards
    batches: list[JobEntry] | None = field(default=None, metadata=records.OPTIONAL)  # only `plan --json` has these

    @classmethod
    def of_version(cls, folder: Path) -> "PlanFile | None":
        """Read the plan in a version's folder, or return None if it is missing or damaged."""
        return records.parsed(cls, disk.read_json(folder / PLAN_FILE))

    def text(self) -> str:
        """The JSON. A plan can have millions of records, so each is converted only as it is written."""
        return json.dumps(self, default=records.members)
