"""Comparing the versions of an output with a listing of its bucket. Nothing here writes."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardmix.model import upload_layout as layout
from shardmix.model import versions
from shardmix.model.upload_layout import Pointer
from shardmix.model.uploads import Transfer, UploadState
from shardmix.model.versions import PublishedVersion
from shardmix.stages.publish import cleanup
from shardmix.storage import disk
from shardmix.storage.bucket import Bucket
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class Survey:
    workspace: Workspace
    bucket: Bucket
    pointer: Pointer | None
    sizes: dict[str, int]  # of the objects whose keys may be ours
    wanted: dict[str, list[Transfer]]  # the files of each version on the disk that the bucket should have

    @classmethod
    def take(cls, bucket: Bucket, pointer: Pointer | None, workspace: Workspace, state: UploadState) -> "Survey":
        """The bucket should have the current version, the pinned ones, and those that it was given before."""
        found = bucket.sizes(layout.OBJECTS) | bucket.sizes(layout.VERSIONS)
        names = {workspace.current_version(), *state.versions, *(pointer.versions if pointer else [])}
        wanted = {
            version.path.name: list(_transfers(version))
            for version in versions.published(workspace)
            if version.path.name in names or cleanup.is_pinned(workspace, version.path.name)
        }
        sizes = {key: size for key, size in found.items() if layout.KEY.fullmatch(key)}
        return cls(workspace, bucket, pointer, sizes, wanted)

    @property
    def listed(self) -> list[str]:
        return self.pointer.versions if self.pointer else []

    def has(self, transfer: Transfer) -> bool:
        return self.sizes.get(transfer.key) == transfer.bytes

    def has_all(self, version: str) -> bool:
        return version in self.wanted and all(map(self.has, self.wanted[version]))

    def unconfirmed(self) -> dict[str, list[Transfer]]:
        """By version, the files that the bucket lacks, or that a killed job may have left there unchecked."""
        checked = {each.key for name in self.listed for each in self.wanted.get(name, []) if self.has(each)}
        return {name: [each for each in files if each.key not in checked] for name, files in self.wanted.items()}

    def seems_sound(self, transfer: Transfer) -> bool:
        """Whether the file on the disk has its size, and no check has found it damaged."""
        is_marked = transfer.sha256 is not None and (self.workspace.corrupt / transfer.sha256).exists()
        return disk.has_size(transfer.source, transfer.bytes) and not is_marked


def _transfers(version: PublishedVersion) -> Iterator[Transfer]:
    for file in version.manifest.stored_files:
        yield Transfer(version.path / file.path, layout.object_key(file), file.bytes, file.sha256)
    for name in version.manifest.files:
        if (path := version.path / name).exists():  # An older version is not repaired, and can do without a plot.
            yield Transfer(path, layout.version_key(version.path.name, name), path.stat().st_size, None)
