"""What the jobs of a deep check found, in words."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from shardmix import disk, units
from shardmix.model import Source
from shardmix.verify.work import Allowance
from shardmix.versions import Json


def of(rule: str, folder: Path) -> list[Json]:
    return [disk.read_json(path) for path in sorted(folder.glob(f"{rule}-*.json"))]


def differences(compared: list[Json], sources: list[Source], shards: list[Json]) -> Iterator[str]:
    for name, meaning in (("lost", "missing from the shards"), ("surplus", "in the shards too often, or altered")):
        if count := sum(found[name] for found in compared):
            origin, row = min(tuple(place) for found in compared for place in found[f"{name}_at"])
            path = sources[origin].path if origin >= 0 else shards[~origin]["path"]
            yield f"{units.count(count, 'row')} {meaning}, such as row {row:,} of {path}"


def wrong_supplies(hashed: list[Json], allowances: list[Allowance], manifest: Json) -> Iterator[str]:
    for kind, allowance in enumerate(allowances):
        seen = sum(found["available"].get(str(kind), 0) for found in hashed)
        stated = manifest["splits"][allowance.split]["groups"][allowance.group]["available"]
        if seen != stated:
            yield f"'{allowance.group}' has {seen:,} rows for '{allowance.split}', and the manifest says {stated:,}"


def wrong_shares(compared: list[Json], groups: list[str], shards: list[Json]) -> Iterator[str]:
    composition: Counter[tuple[int, int]] = Counter()
    for found in compared:
        composition.update({(shard, group): rows for shard, group, rows in found["groups"]})
    for (shard, group), rows in composition.items():
        if rows > (stated := shards[shard]["groups"][groups[group]]):
            yield f"{shards[shard]['path']} has {rows:,} rows of '{groups[group]}', and the manifest says {stated:,}"
