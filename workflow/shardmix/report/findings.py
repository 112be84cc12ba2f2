"""Warnings that come from looking at a finished version. They go into its manifest, its report and the summary."""

from collections import defaultdict
from collections.abc import Iterator

from shardmix.errors import first_few
from shardmix.model.manifest import Manifest, ShardEntry, SplitEntry
from shardmix.report.drift import Drift, Drifts

_SHARE_TOLERANCE = 0.02
_NAMED_COLUMNS = 5


def warnings(manifest: Manifest, drifts: Drifts) -> Iterator[str]:
    if skipped := manifest.skipped:
        yield f"{len(skipped):,} bad file(s) were skipped, such as {skipped[0].path}, which {skipped[0].reason}."
    for name, split in manifest.splits.items():
        yield from _reserved_name(name)
        yield from _ordered_sources(name, split, drifts[name])
        yield from _changed_shares(name, split.shards)


def _reserved_name(name: str) -> Iterator[str]:
    if name.lower() == "all":
        yield (
            f"Hugging Face's datasets.load_dataset rejects a version with a split called '{name}', since it "
            "reserves that name. To load it that way, give the split another name."
        )


def _ordered_sources(name: str, split: SplitEntry, drifts: dict[str, Drift]) -> Iterator[str]:
    """Warn if shards that hold ranges of the sources differ, which a global shuffle would mend."""
    # An entity's rows are alike, so shards of entities differ more than shards of independent rows.
    least_ratio = 4 * (split.entity_rows or 1)
    columns = [column for column, drift in drifts.items() if drift.beyond_chance and drift.ratio > least_ratio]
    if columns and split.shuffle == "ranges":
        way_out = "use shuffle: global"
        if len({shard.generation for shard in split.shards}) > 1:
            way_out += " with update: rebuild, since each generation is mixed on its own"
        yield (
            f"The shards of '{name}' differ far beyond chance in {first_few(columns, _NAMED_COLUMNS)}. "
            f"The sources seem to be ordered by that. If it matters for training, {way_out}."
        )


def _changed_shares(name: str, shards: list[ShardEntry]) -> Iterator[str]:
    """Warn if a group's share of the last generation differs from its share of the earlier ones."""
    newest = max(shard.generation for shard in shards)
    old, new = defaultdict[str, float](float), defaultdict[str, float](float)
    for shard in shards:
        for group, amount in shard.amounts.items():
            (new if shard.generation == newest else old)[group] += amount
    if not any(old.values()) or not any(new.values()):
        return
    before = {group: amount / sum(old.values()) for group, amount in old.items()}
    after = {group: new[group] / sum(new.values()) for group in old}
    group = max(old, key=lambda group: abs(before[group] - after[group]))
    new_rows = sum(shard.rows for shard in shards if shard.generation == newest)
    if abs(before[group] - after[group]) > _SHARE_TOLERANCE + 1 / new_rows:
        yield (
            f"The shares of the new shards of '{name}' differ from the old: '{group}' has {after[group]:.1%}, "
            f"against {before[group]:.1%}. Give the groups weights to keep shares fixed, or mix all again with "
            "update: rebuild."
        )
