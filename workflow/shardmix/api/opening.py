"""Reading a published version."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardmix.errors import InputError, did_you_mean
from shardmix.model import versions
from shardmix.model.manifest import MANIFEST
from shardmix.storage import disk

if TYPE_CHECKING:
    import polars as pl


class Version:
    """One published version. It stays the same when `current` moves on."""

    def __init__(self, published: versions.PublishedVersion) -> None:
        self.path: Path = published.path
        self.manifest: dict[str, Any] = disk.read_json(published.path / MANIFEST)
        self._splits = published.manifest.splits

    def __repr__(self) -> str:
        return f"<shardmix version {self.path}>"

    def files(self, split: str = "train") -> list[Path]:
        """The split's shards, in order."""
        splits = self._splits
        if split not in splits:
            raise InputError(f"{self.path} has no split '{split}'. {did_you_mean(split, splits)}")
        return [self.path / shard.path for shard in splits[split].shards]

    def scan(self, split: str = "train") -> "pl.LazyFrame":
        """A lazy scan of the split's shards."""
        import polars as pl

        return pl.scan_parquet(self.files(split), glob=False, hive_partitioning=False)


def open(output: str | os.PathLike[str], version: str | None = None) -> Version:
    """Resolve the current or the named version of an output folder. A version's own folder works too."""
    return Version(versions.resolve(output, version))
