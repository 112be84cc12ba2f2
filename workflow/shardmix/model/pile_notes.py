"""The note beside a pile, which says what the pile holds. It lets a later run use the piles of one that died."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shardmix.model.manifest import Identity
from shardmix.storage import disk, records


class ChunkName(NamedTuple):
    """One chunk of one source."""

    group: str
    name: str
    number: int

    @property
    def identity(self) -> Identity:
        return self.group, self.name


class ShardRun(NamedTuple):
    """Shards [start, stop) of the plan."""

    start: int
    stop: int


def shards_in(runs: Iterable[ShardRun]) -> list[int]:
    return [shard for run in runs for shard in range(run.start, run.stop)]


@dataclass(frozen=True)
class PileNote:
    chunks: list[ChunkName]
    wanted: list[ShardRun]  # the shards whose rows it holds
    cached_on: str | None  # the boot whose page cache holds the pile, or None if it was synced
    band_shards: int = 1  # the shards in each of its bands

    @classmethod
    def of(cls, pile: Path) -> "PileNote | None":
        """The note of a finished pile, or None if either is missing, or may have been lost in a reboot."""
        note = records.load(cls, pile.with_suffix(".json"))
        return note if note and pile.exists() and note.cached_on in (None, disk.boot()) else None

    def save(self, pile: Path) -> None:
        records.save(pile.with_suffix(".json"), self, synced=self.cached_on is None)

    @staticmethod
    def remove(pile: Path) -> None:
        pile.with_suffix(".json").unlink(missing_ok=True)

    def serves(self, shards: Iterable[int]) -> bool:
        return set(shards_in(self.wanted)).issuperset(shards)
