"""Warnings that come from looking at a finished version."""

from collections import Counter
from collections.abc import Iterator

from shardmix.columns.statistics import Moments
from shardmix.model.layout import PROVENANCE
from shardmix.model.versions import Json
from shardmix.report.drift import Drift, drift

Statistics = dict[str, dict[str, list[Moments]]]  # by split and column, for each shard
_SHARE_TOLERANCE = 0.02


def drifts(manifest: Json, statistics: Statistics) -> dict[str, dict[str, Drift]]:
    """For the scalar columns of each split, the strongest first."""
    scalar = {column["name"] for column in manifest["schema"] if "list" not in column["type"]} - set(PROVENANCE)
    found = {}
    for split, columns in statistics.items():
        measured = {name: value for name in columns if name in scalar and (value := drift(columns[name]))}
        found[split] = dict(sorted(measured.items(), key=lambda item: -item[1].ratio))
    return found


def warnings(manifest: Json, measured: dict[str, dict[str, Drift]]) -> Iterator[str]:
    if skipped := manifest["skipped"]:
        yield f"{len(skipped):,} bad file(s) were skipped, such as {skipped[0]['path']}, which {skipped[0]['reason']}."
    for name, split in manifest["splits"].items():
        if name.lower() == "all":
            yield (
                f"Hugging Face's datasets.load_dataset rejects a version with a split called '{name}', since it "
                "reserves that name. To load it that way, give the split another name."
            )
        drifting = [column for column, value in measured[name].items() if value.beyond_chance]
        # An entity's rows are alike, so shards of entities differ more than shards of independent rows.
        drifting = [column for column in drifting if measured[name][column].ratio > 4 * split.get("entity_rows", 1)]
        if drifting and split["shuffle"] == "ranges":
            more = f" and {len(drifting) - 5} more" if len(drifting) > 5 else ""
            yield (
                f"The shards of '{name}' differ far beyond chance in {', '.join(drifting[:5])}{more}. The sources "
                "seem to be ordered by that. If it matters for training, use shuffle: global."
            )
        yield from _changed_shares(name, split["shards"])


def _changed_shares(split: str, shards: list[Json]) -> Iterator[str]:
    old: Counter[str] = Counter()
    new: Counter[str] = Counter()
    for shard in shards:
        (new if shard["generation"] == shards[-1]["generation"] else old).update(shard["groups"])
    if not old:
        return
    shares = {group: (old[group] / old.total(), new[group] / new.total()) for group in old}
    group, (before, after) = max(shares.items(), key=lambda item: abs(item[1][0] - item[1][1]))
    if abs(before - after) > _SHARE_TOLERANCE + 1 / new.total():
        yield (
            f"The shares of the new shards of '{split}' differ from the old: '{group}' has {after:.1%}, against "
            f"{before:.1%}. Give the groups weights to keep shares fixed, or mix all again with update: rebuild."
        )
