"""The work of an upload job, and what an output remembers of its uploads."""

from dataclasses import dataclass, field
from pathlib import Path

from shardmix import units
from shardmix.model.jobs import Work
from shardmix.storage import records
from shardmix.storage.access import Access
from shardmix.storage.workspace import Workspace

_NAME = ".upload.json"  # It lies beside `.work`, so that the output still owns its prefix when that is lost.


@dataclass(frozen=True)
class Transfer:
    """A file of a version, and its place in the bucket."""

    source: Path
    key: str
    bytes: int
    sha256: str | None  # The manifest has none for itself, the plan and the report.


@dataclass
class UploadWork(Work):
    """Make the bucket hold these files."""

    rule = "upload"
    url: str
    transfers: list[Transfer]
    connections: int

    def describe(self) -> str:
        size = units.size(sum(each.bytes for each in self.transfers))
        return f"upload {units.count(len(self.transfers), 'file')}, {size}"


@dataclass
class UploadState:
    id: str  # A prefix names its owner by this.
    announced: list[str] = field(default_factory=list)  # all versions that this output has ever pointed a bucket at

    # These are the settings of the last run, for commands that get no config.
    url: str | None = None
    access: Access = field(default_factory=Access)
    keep_versions: int = 1

    # These are what the pointer at `url` said when this output last saw it.
    current: str | None = None
    versions: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, workspace: Workspace) -> "UploadState | None":
        return records.load(cls, workspace.output / _NAME)

    def save(self, workspace: Workspace) -> None:
        if self != UploadState.load(workspace):
            records.save(workspace.output / _NAME, self)
