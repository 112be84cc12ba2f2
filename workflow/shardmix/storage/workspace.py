"""Where things lie in an output folder. Users see `current` and `versions`, and all else is below `.work`."""

import os
from dataclasses import dataclass
from pathlib import Path

from shardmix.storage import disk


@dataclass(frozen=True)
class Workspace:
    output: Path
    scratch_root: Path | None = None
    ignored_caches: frozenset[str] = frozenset()  # A dry run takes these for empty.

    @property
    def current(self) -> Path:
        return self.output / "current"

    @property
    def versions(self) -> Path:
        return self.output / "versions"

    @property
    def work(self) -> Path:
        return self.output / ".work"

    @property
    def store(self) -> Path:
        """Shards, their exports and the receipts of both, named by the hash of all that determines them."""
        return self.work / "store"

    @property
    def runs(self) -> Path:
        return self.work / "runs"

    @property
    def corrupt(self) -> Path:
        """One empty file for each shard or exported file that was found damaged, named by its checksum."""
        return self.work / "corrupt"

    @property
    def pins(self) -> Path:
        return self.work / "pins"

    @property
    def leases(self) -> Path:
        return self.work / "leases"

    @property
    def scratch(self) -> Path:
        """Several outputs may share one scratch folder, so each has its own below it."""
        if self.scratch_root is None:
            return self.work / "scratch"
        return self.scratch_root / f"shardmix-{disk.digest(os.path.realpath(self.output))[:16]}"

    @property
    def piles(self) -> Path:
        return self.scratch / "piles"

    def cache(self, name: str) -> Path:
        return self.work / ("no-cache" if name in self.ignored_caches else "cache") / name

    def shard(self, key: str) -> Path:
        return self.store / f"{key}.parquet"

    def export(self, key: str) -> Path:
        return self.store / f"{key}.h5"

    def receipt(self, key: str) -> Path:
        return self.store / f"{key}.json"

    def mark_damaged(self, checksum: str) -> None:
        """Have the next run make the file with this checksum again."""
        self.corrupt.mkdir(exist_ok=True)
        (self.corrupt / checksum).touch()

    def refresh(self) -> None:
        """Make this host see the files that other hosts have written, also those that it has looked for in vain."""
        disk.refresh(self.output, self.versions, self.work, self.store, self.runs, self.corrupt, self.pins)
        disk.refresh(self.scratch.parent, self.scratch)
        for parent in (self.work / "cache", self.piles):
            disk.refresh(parent)
            disk.refresh(*parent.glob("*"))

    def current_version(self) -> str | None:
        return Path(os.readlink(self.current)).name if self.current.is_symlink() else None
