"""The `findings` of a deep check, in words. Each function gives a line for each problem, or none."""

from collections import Counter
from collections.abc import Iterator

from shardmix import units
from shardmix.model.manifest import Manifest, ShardEntry
from shardmix.model.sources import Source
from shardmix.stages.verify.findings import (
    CopyFindings,
    EntityFindings,
    Faults,
    Findings,
    HashFindings,
    KeyFindings,
    RowFindings,
    ShardPlace,
    SourcePlace,
    StrataFindings,
)
from shardmix.stages.verify.sorted_files import Mask
from shardmix.stages.verify.work import Allowance, Labels


def _source_row(place: SourcePlace, sources: list[Source]) -> str:
    return f"row {place.row:,} of {sources[place.source].path}"


def _shard_row(place: ShardPlace, shards: list[ShardEntry]) -> str:
    return f"row {place.row:,} of {shards[place.shard].path}"


def _entities_are(count: int) -> str:
    return "1 entity is" if count == 1 else f"{count:,} entities are"


def differences(findings: Findings, sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    compared = findings.load(RowFindings)
    lost = Faults.total(found.lost for found in compared)
    if lost.example:
        rows = units.count(lost.count, "row")
        yield f"{rows} missing from the shards, such as {_source_row(lost.example, sources)}"
    surplus = Faults.total(found.surplus for found in compared)
    if surplus.example:
        rows = units.count(surplus.count, "row")
        yield f"{rows} in the shards too often, or altered, such as {_shard_row(surplus.example, shards)}"


def wrong_cut_flow(findings: Findings, sources: list[Source], manifest: Manifest) -> Iterator[str]:
    """Groups of which `dedupe` leaves more or fewer rows than the manifest says."""
    kept: Counter[str] = Counter()
    for found in findings.load(CopyFindings):
        for count in found.kept:
            kept[sources[count.source].group] += count.rows
    for group, flow in manifest.cut_flow.items():
        if kept[group] != (stated := flow.get("dedupe", 0)):
            yield f"dedupe leaves {units.count(kept[group], 'row')} of '{group}', and the manifest says {stated:,}"


def wrong_supplies(findings: Findings, allowances: list[Allowance], manifest: Manifest) -> Iterator[str]:
    """Groups that have more or fewer rows for a split than the manifest says."""
    hashed = findings.load(HashFindings)
    for number, allowance in enumerate(allowances):
        seen = sum(found.available[number] for found in hashed)
        stated = manifest.splits[allowance.split].groups[allowance.group].available
        if seen != stated:
            yield f"'{allowance.group}' has {seen:,} rows for '{allowance.split}', and the manifest says {stated:,}"


def wrong_shares(findings: Findings, groups: list[str], shards: list[ShardEntry]) -> Iterator[str]:
    """Shards that have more rows of a group than the manifest says."""
    composition: Counter[tuple[int, str]] = Counter()
    for found in findings.load(RowFindings):
        for count in found.composition:
            composition[count.shard, groups[count.group]] += count.rows
    for (shard, group), rows in composition.items():
        if rows > (stated := shards[shard].groups[group]):
            yield f"{shards[shard].path} has {rows:,} rows of '{group}', and the manifest says {stated:,}"


def broken_entities(findings: Findings, sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    broken = Faults.total(found.broken for found in findings.load(EntityFindings))
    if example := broken.example:
        start, seen_at = _source_row(example.start, sources), _shard_row(example.seen_at, shards)
        yield (
            f"keep_together: {_entities_are(broken.count)} divided, incomplete or out of order, "
            f"such as the one that starts at {start}: see {seen_at}"
        )


def missed_strata(findings: Findings, sources: list[Source], shards: list[ShardEntry]) -> Iterator[str]:
    missed = Faults.total(found.missed for found in findings.load(StrataFindings))
    if example := missed.example:
        rows = units.count(example.rows, "row")
        if example.in_group:
            rows += f" of '{sources[example.stratum.source].group}'"
        yield (
            f"stratify: {units.count(missed.count, 'share')} missed by more than one row. For example, "
            f"{shards[example.shard].path} has {rows} with the value of {_source_row(example.stratum, sources)}, "
            f"and its share is {example.share:,.2f}"
        )


def leaked_keys(findings: Findings, sources: list[Source], splits: list[str]) -> Iterator[str]:
    leaked = Faults.total(found.leaked for found in findings.load(KeyFindings))
    if example := leaked.example:
        first, second = (
            f"{_source_row(use.place, sources)} in '{splits[use.split]}'" for use in (example.first, example.second)
        )
        keys = units.count(leaked.count, "key")
        yield f"split_key: {keys} in more than one split, such as that of {first} and {second}"


def unchecked(findings: Findings, labels: Labels, labelled_shards: Mask) -> Iterator[str]:
    """What a check that has passed could not tell."""
    untraced = (count for found in findings.load(RowFindings) for count in found.untraced)
    if rows := sum(count.rows for count in untraced if labelled_shards[count.shard]):
        yield (
            f"The {labels} were checked without {units.count(rows, 'row')} whose kept values occur in several of them. "
            "With provenance: true every row is checked."
        )
    if large := sum(found.too_large for found in findings.load(EntityFindings)):
        yield (
            f"{_entities_are(large)} too large to be checked for being whole. "
            "Verify again with more memory, as in --config execution='{memory: 8GB}'."
        )
