"""What all the steps of one run of the pipeline know, and where they leave messages for the user."""

import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from shardmix.config.model import Config
from shardmix.model import versions
from shardmix.model.manifest import Manifest, TransformEntry
from shardmix.model.rollbacks import Rollback
from shardmix.model.rule_order import Scope
from shardmix.model.versions import PublishedVersion
from shardmix.stages.catalog.discovery import identity
from shardmix.stages.catalog.discovery.discover import Discovery, discover
from shardmix.stages.catalog.discovery.patterns import expand
from shardmix.stages.schedule.history import History
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage import packs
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
    id: str | None = None  # set once it has the output's lock
    scope: Scope = field(default_factory=Scope)
    notes: list[str] = field(default_factory=list)  # Unlike warnings, these go only into the run's summary.
    transforms: dict[str, TransformEntry] = field(default_factory=dict)  # by group, once their code is found

    @classmethod
    def discover(cls, config: Config, workspace: Workspace, sizing: JobSizing) -> "Run":
        """Find the latest version and the source files. Those that it lists keep their names."""
        previous = versions.latest(workspace)
        written = [str(path) for path in (workspace.output, workspace.scratch_root) if path]
        known = identity.known_files(previous.manifest if previous else None)
        if Rollback.in_force(workspace):  # The files of the versions that were taken back keep their names too.
            later = identity.known_files(versions.last_manifest(workspace))
            known = list({file.identity: file for file in [*known, *later]}.values())
        found = discover(config, written, known)
        return cls(config, workspace, sizing, previous, found)

    @property
    def live(self) -> bool:
        """Whether it has taken the output's lock, and may write. A dry run only reads."""
        return self.id is not None

    def apply(self, scope: Scope) -> None:
        """Give up the cached results of the rules that are forced. A dry run only pretends to."""
        self.scope = scope
        redone = {packs.CONVERTED} if scope.redoes("ingest") else set()
        redone |= {packs.TRANSFORMED} if scope.redoes("transform") else set()
        redone |= {packs.DEDUPE} if scope.redoes("dedupe") else set()
        redone |= {packs.SCANS} if scope.redoes("scan") or scope.redoes("keys") else set()
        if self.live:
            for name in redone:
                shutil.rmtree(self.workspace.cache(name), ignore_errors=True)
            if scope.redoes("deal"):
                shutil.rmtree(self.workspace.piles, ignore_errors=True)
        else:
            self.workspace = replace(self.workspace, ignored_caches=frozenset(redone))
        if self.appending_to and self.remakes_shards:
            self.notes.append(
                f"update: {self.config.update} never writes a published shard again just because it is forced to."
            )

    @property
    def remakes_shards(self) -> bool:
        return self.scope.redoes("mix") or self.scope.redoes("gather")

    @property
    def previous_manifest(self) -> Manifest | None:
        return self.previous.manifest if self.previous else None

    @property
    def warnings(self) -> list[str]:
        return self.found.warnings

    @cached_property
    def appending_to(self) -> History | None:
        """The published generations, if this run appends to them."""
        return History(self.previous, self.workspace.work) if self.previous and self.config.grows else None

    @property
    def remixes(self) -> bool:
        """Whether it follows changes to the sources of published generations."""
        return self.previous is not None and self.config.update == "incremental"
