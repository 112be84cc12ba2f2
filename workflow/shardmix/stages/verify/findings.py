"""What the jobs of a deep check found, in words."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardmix import units
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.model.sources import Source
from shardmix.model.versions import Json
from shardmix.plan.keyed import Ints
from shardmix.stages.verify.records import Mask
from shardmix.stages.verify.work import Allowance, Faults, Labels
from shardmix.storage import disk


def of(rule: str, folder: Path) -> list[Json]:
    return [disk.read_json(path) for path in sorted(folder.glob(f"{rule}-*.json"))]


def faults(findings: list[Json], name: str) -> Faults:
    """The faults of one kind that all these jobs found."""
    result = Faults()
    for found in findings:
        result.add(found[name]["count"], **found[name]["example"])
    return result


def untraced(compared: list[Json], name: str, shards: int) -> Ints:
    """For each shard, the rows whose values do not tell their entity or stratum."""
    rows = np.zeros(shards, np.int64)
    for found in compared:
        for shard, count in found[name]:
            rows[shard] += count
    return rows


def differences(compared: list[Json], sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    for name, meaning in (("lost", "missing from the shards"), ("surplus", "in the shards too often, or altered")):
        if (found := faults(compared, name)).count:
            origin, row = found.example["origin"], found.example["row"]
            path = sources[origin].path if origin >= 0 else shards[~origin].path
            yield f"{units.count(found.count, 'row')} {meaning}, such as row {row:,} of {path}"


def wrong_supplies(hashed: list[Json], allowances: list[Allowance], manifest: Manifest) -> Iterator[str]:
    for kind, allowance in enumerate(allowances):
        seen = sum(found["available"].get(str(kind), 0) for found in hashed)
        stated = manifest.splits[allowance.split].groups[allowance.group].available
        if seen != stated:
            yield f"'{allowance.group}' has {seen:,} rows for '{allowance.split}', and the manifest says {stated:,}"


def wrong_shares(compared: list[Json], groups: list[str], shards: list[ShardEntry]) -> Iterator[str]:
    composition: Counter[tuple[int, int]] = Counter()
    for found in compared:
        composition.update({(shard, group): rows for shard, group, rows in found["groups"]})
    for (shard, group), rows in composition.items():
        if rows > (stated := shards[shard].groups[groups[group]]):
            yield f"{shards[shard].path} has {rows:,} rows of '{groups[group]}', and the manifest says {stated:,}"


def _source_row(example: dict[str, int], sources: list[Source], prefix: str = "") -> str:
    return f"row {example[prefix + 'row']:,} of {sources[example[prefix + 'origin']].path}"


def _entities_are(count: int) -> str:
    return "1 entity is" if count == 1 else f"{count:,} entities are"


def broken_entities(folder: Path, sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    if (found := faults(of("entities", folder), "broken")).count:
        place = f"row {found.example['shard_row']:,} of {shards[found.example['shard']].path}"
        yield (
            f"keep_together: {_entities_are(found.count)} divided, incomplete or out of order, "
            f"such as the one that starts at {_source_row(found.example, sources)}: see {place}"
        )


def missed_strata(folder: Path, sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    if (found := faults(of("strata", folder), "missed")).count:
        example = found.example
        rows = units.count(example["rows"], "row")
        if example["in_group"]:
            rows += f" of '{sources[example['origin']].group}'"
        yield (
            f"stratify: {units.count(found.count, 'share')} missed by more than one row. For example, "
            f"{shards[example['shard']].path} has {rows} with the value of {_source_row(example, sources)}, "
            f"and its share is {example['total'] / example['shards']:,.2f}"
        )


def leaked_keys(folder: Path, sources: list[Source], splits: list[str]) -> Iterator[str]:
    if (found := faults(of("keys", folder), "leaked")).count:
        first, second = (
            f"{_source_row(found.example, sources, prefix)} in '{splits[found.example[prefix + 'split']]}'"
            for prefix in ("", "other_")
        )
        keys = units.count(found.count, "key")
        yield f"split_key: {keys} in more than one split, such as that of {first} and {second}"


def unchecked(folder: Path, labels: Labels, labelled_shards: Mask) -> Iterator[str]:
    """What a check that has passed could not tell."""
    counts = untraced(of("compare", folder), "untraced", len(labelled_shards))
    if rows := int(counts[labelled_shards].sum()):
        yield (
            f"The {labels} were checked without {units.count(rows, 'row')} whose kept values occur in several of them. "
            "With provenance: true every row is checked."
        )
    if large := sum(found["too_large"] for found in of("entities", folder)):
        yield (
            f"{_entities_are(large)} too large to be checked for being whole. "
            "Verify again with more memory, as in --config execution='{memory: 8GB}'."
        )
