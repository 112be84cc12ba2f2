"""What `update: append` has published so far.

Published shards stay as the manifest lists them. Their generations are planned again all the same, because that shows
which rows are still waiting. This needs the values that each generation was planned with, so the manifest records them.
"""

from dataclasses import asdict, dataclass, field
from functools import cached_property

from shardmix.model.versions import Json, PublishedVersion
from shardmix.storage import disk


@dataclass
class Generation:
    algorithm: int = 1  # the value of ALGORITHM when it was published
    # By split, the rows of a shard. Where there is none, it is the mean of the first generation's shards.
    shard_rows: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Closed:
    """The first generations of a split, which the sources and settings no longer give.

    A corrected reader or expression can cause this. It is then unknown which rows were waiting, so those stay out and
    planning starts afresh with the next generation.
    """

    generations: int
    shards: int
    available: dict[str, int]  # rows by group
    unused: dict[str, int]


class History:
    def __init__(self, version: PublishedVersion) -> None:
        self.version = version
        manifest = version.manifest
        count = 1 + max(source["generation"] for source in manifest["sources"])
        self.generations = [Generation(**each) for each in manifest.get("generations", [{}] * count)]
        self.closed = {split: Closed(**each) for split, each in manifest.get("closed", {}).items()}
        self.shards = {shard["path"]: shard for shard in version.shards}
        # The paths of the shards that would now be written differently.
        self.outdated = {path for path, shard in self.shards.items() if shard.get("outdated")}

    def shards_of(self, split: str) -> list[Json]:
        return list(self.version.manifest["splits"][split]["shards"])

    def first_shard_rows(self, split: str) -> int:
        """The mean rows of the first generation's shards."""
        rows: list[int] = [shard["rows"] for shard in self.shards_of(split) if not shard["generation"]]
        return sum(rows) // len(rows)

    def counts(self, split: str, kind: str) -> dict[str, int]:
        """Each group's rows that are `available` to the split, or `unused`."""
        return {group: counts[kind] for group, counts in self.version.manifest["splits"][split]["groups"].items()}

    def all_closed(self, split: str) -> Closed:
        """The record that closes all published generations of the split."""
        available, unused = self.counts(split, "available"), self.counts(split, "unused")
        return Closed(len(self.generations), len(self.shards_of(split)), available, unused)

    @cached_property
    def iterations(self) -> dict[str, Json]:
        """The published plan by each shard's path, or nothing if `plan.json` is lost."""
        listed = disk.read_json(self.version.path / "plan.json", {}).get("iterations", [])
        return dict(zip(self.shards, listed, strict=True)) if len(listed) == len(self.shards) else {}


def as_json(generations: list[Generation], closed: dict[str, Closed]) -> Json:
    """The manifest's keys that `History` reads."""
    recorded: Json = {"generations": [asdict(generation) for generation in generations]}
    return recorded | ({"closed": {split: asdict(each) for split, each in closed.items()}} if closed else {})
