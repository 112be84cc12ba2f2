"""What a rollback leaves behind, so that the next run does not publish the version again that was just taken back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from shardmix.config.shaping import shaping, without_group_paths
from shardmix.model.manifest import Identity
from shardmix.storage import disk, records
from shardmix.storage.workspace import Workspace

if TYPE_CHECKING:
    from shardmix.config.model import Config

_NAME = "rollback.json"


def inputs_digest(config: "Config", contents: Iterable[tuple[Identity, str]], transforms: Iterable[str]) -> str:
    """A hash of all that a run starts from: the settings, each file's content id, and the digests of the code."""
    settings = without_group_paths(shaping(config)) | {"order": [list(config.groups), list(config.all_splits)]}
    return disk.digest(settings, sorted(contents), sorted(transforms))


@dataclass(frozen=True)
class Rollback:
    version: str  # the version that was made current
    newest: str  # the version that was published last
    inputs: list[str]  # each `inputs_digest` that is known to give the newest version
    # The version that an earlier rollback made current. This record is saved before `current` moves, so a crash in
    # between leaves that version current, and it must then still be kept in place.
    previous: str | None = None

    @classmethod
    def in_force(cls, workspace: Workspace) -> "Rollback | None":
        """The rollback that made the current version current, if one did."""
        found = records.load(cls, workspace.work / _NAME)
        current = workspace.current_version()
        if found is None or current is None or current not in (found.version, found.previous):
            return None
        return replace(found, version=current)

    def save(self, workspace: Workspace) -> None:
        records.save(workspace.work / _NAME, self)

    @staticmethod
    def forget(workspace: Workspace) -> None:
        (workspace.work / _NAME).unlink(missing_ok=True)
