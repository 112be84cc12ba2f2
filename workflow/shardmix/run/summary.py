"""The summary that the head prints at the end of a run: what was written, and where it is."""

from shardmix import units
from shardmix.model.manifest import SplitEntry
from shardmix.model.state import State
from shardmix.model.versions import PublishedVersion


def _split_line(name: str, split: SplitEntry) -> str:
    size = units.size(sum(shard.bytes for shard in split.shards))
    line = f"  {name}: {units.count(split.rows, 'row')} in {units.count(len(split.shards), 'shard')}, {size}"
    if repeats := sum(group.repeats for group in split.groups.values()):
        line += f"; {repeats:,} repeats"
    if unused := sum(group.unused for group in split.groups.values()):
        line += f"; {unused:,} unused"
    return line


def lines(
    version: PublishedVersion | None, written: int | None, seconds: float, state: State, warnings: list[str]
) -> list[str]:
    """Give the summary of the current version, or no lines if there is none.

    `written` counts the shards that the run wrote, and is None if it published nothing. The run's own `warnings` are
    shown after the version's.
    """
    if version is None:
        return []
    manifest = version.manifest
    if written is None:
        text = ["Nothing new to publish."]
    else:
        reused = len(version.shards) - written
        text = [f"Done in {units.duration(seconds)}: wrote {units.count(written, 'shard')}, reused {reused:,}."]
    text += [_split_line(name, split) for name, split in manifest.splits.items()]
    if state.waiting:
        text.append("Waiting rows: " + ", ".join(f"{group} {rows:,}" for group, rows in state.waiting.items()))
    text += [f"Warning: {warning}" for warning in dict.fromkeys([*manifest.warnings, *warnings])]
    return [*text, f"Report: {version.path / 'report.html'}", f"Shards: {version.path}"]
