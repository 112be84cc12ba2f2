"""Reading a published version."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmix.errors import InputError, did_you_mean
from shardmix.model import uploaded
from shardmix.model.manifest import MANIFEST
from shardmix.model.uploaded import UploadedVersion
from shardmix.model.versions import PublishedVersion
from shardmix.storage import disk

if TYPE_CHECKING:
    import polars as pl


class Version:
    """One published version. It stays the same when `current` moves on."""

    def __init__(self, published: PublishedVersion | UploadedVersion) -> None:
        self.path: Path | str = published.path
        self.manifest: dict[str, Any] = (
            published.stored if isinstance(published, UploadedVersion) else disk.read_json(published.path / MANIFEST)
        )
        self._published = published
        self._splits = published.manifest.splits

    def __repr__(self) -> str:
        return f"<shardmix version {self.path}>"

    def files(self, split: str = "train") -> list[Path] | list[str]:
        """The split's shards, in order. Those of an upload are addresses."""
        splits, published = self._splits, self._published
        if split not in splits:
            raise InputError(f"{self.path} has no split '{split}'. {did_you_mean(split, splits)}")
        if isinstance(published, UploadedVersion):
            return [published.address(shard) for shard in splits[split].shards]
        return [published.path / shard.path for shard in splits[split].shards]

    def scan(self, split: str = "train") -> "pl.LazyFrame":
        """A lazy scan of the split's shards."""
        import polars as pl

        files = self.files(split)
        if isinstance(self._published, UploadedVersion):
            from shardmix.api import remote_scan

            return remote_scan.scan(list(map(str, files)), [shard.rows for shard in self._splits[split].shards])
        return pl.scan_parquet(files, glob=False, hive_partitioning=False)


def open(output: str | os.PathLike[str], version: str | None = None) -> Version:
    """Resolve the current or the named version of an output folder or an upload. A version's own path works too."""
    return Version(uploaded.resolve(output, version))
