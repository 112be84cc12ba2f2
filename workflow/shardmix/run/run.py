"""What all the steps of one run of the pipeline know, and where they leave messages for the user."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shardmix.config.model import Config
from shardmix.model import versions
from shardmix.model.manifest import Manifest
from shardmix.model.versions import PublishedVersion
from shardmix.stages.catalog.discovery import identity
from shardmix.stages.catalog.discovery.discover import Discovery, discover
from shardmix.stages.catalog.discovery.patterns import expand
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage.workspace import Workspace


def workspace_of(config: Config) -> Workspace:
    scratch = config.execution.scratch
    return Workspace(Path(expand(config.output)), Path(expand(scratch)) if scratch else None)


@dataclass
class Run:
    config: Config
    workspace: Workspace
    sizing: JobSizing
    previous: PublishedVersion | None  # the version that this run builds on
    found: Discovery
    live: bool = False  # It holds the output's lock, and may write. A dry run only reads.
    notes: list[str] = field(default_factory=list)  # for this run's summary, while warnings also go into the manifest

    @classmethod
    def discover(cls, config: Config, workspace: Workspace, sizing: JobSizing) -> "Run":
        """Find the latest version and the source files. Those that it lists keep their names."""
        previous = versions.latest(workspace)
        written = [str(path) for path in (workspace.output, workspace.scratch_root) if path]
        found = discover(config, written, identity.known_files(previous.manifest if previous else None))
        return cls(config, workspace, sizing, previous, found)

    @property
    def previous_manifest(self) -> Manifest | None:
        return self.previous.manifest if self.previous else None

    @property
    def warnings(self) -> list[str]:
        return self.found.warnings

    @cached_property
    def appending_to(self) -> History | None:
        """The published generations, if this run appends to them."""
        return History(self.previous) if self.previous and self.config.update == "append" else None
