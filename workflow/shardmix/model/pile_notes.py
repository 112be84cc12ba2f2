"""The note beside a pile, which says what the pile holds. A pile without a sound note is dealt again."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from shardmix.storage import disk

ChunkName = tuple[tuple[str, str], int]  # a source's identity, and the number of one of its chunks


@dataclass(frozen=True)
class PileNote:
    chunks: list[ChunkName]
    wanted: list[tuple[int, int]]  # runs of the shards whose rows it holds
    cached_on: str | None  # the boot whose page cache holds the pile, or None if it was synced

    @classmethod
    def of(cls, pile: Path) -> "PileNote | None":
        """The note of a finished pile, or None if the pile or its note is missing or damaged."""
        stored = disk.read_checked(pile.with_suffix(".json"))
        try:
            chunks = [((group, name), chunk) for (group, name), chunk in stored["chunks"]]
            note = cls(chunks, [(start, stop) for start, stop in stored["wanted"]], stored["cached_on"])
        except (KeyError, TypeError, ValueError):
            return None
        return note if pile.exists() and note.cached_on in (None, disk.boot()) else None

    def save(self, pile: Path) -> None:
        disk.write_checked(pile.with_suffix(".json"), asdict(self), synced=self.cached_on is None)

    def serves(self, shards: Iterable[int]) -> bool:
        return {shard for start, stop in self.wanted for shard in range(start, stop)}.issuperset(shards)
