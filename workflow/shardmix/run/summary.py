"""The summary that the head prints at the end of a run: what was written, and where it is."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from shardmix import units
from shardmix.model.manifest import Manifest
from shardmix.model.state import State
from shardmix.model.versions import PublishedVersion
from shardmix.report.epochs import cap_note, epochs_text


def _unused_rows(name: str, manifest: Manifest, waiting: Collection[str]) -> int:
    """The rows of a split that are neither written nor waiting. `waiting` names the groups in which rows wait.

    The manifest counts rows that wait as unused. In a group that has some, only those of closed generations stay out.
    """
    closed = manifest.closed[name].unused if name in manifest.closed else {}
    groups = manifest.splits[name].groups
    return sum(closed.get(group, 0) if group in waiting else counts.unused for group, counts in groups.items())


def _split_lines(name: str, manifest: Manifest, waiting: Collection[str]) -> Iterator[str]:
    split, reweight = manifest.splits[name], manifest.reweight
    size = units.size(sum(shard.bytes for shard in split.shards))
    line = f"  {name}: {units.count(split.rows, 'row')} in {units.count(len(split.shards), 'shard')}, {size}"
    if split.measure is not None:
        line += f"; measure {units.amount(split.measure)}"
    if repeats := sum(group.repeats for group in split.groups.values()):
        line += f"; {repeats:,} repeats"
    if unused := _unused_rows(name, manifest, waiting):
        line += f"; {unused:,} unused"
    yield line
    epochs = {group: epochs_text(counts) for group, counts in split.groups.items() if counts.available}
    if set(epochs.values()) == {"1"}:
        yield "    epochs: 1 of each group"
    else:
        yield "    epochs: " + ", ".join(f"{group} {text}" for group, text in epochs.items())
    upsampled = defaultdict(list)
    for pool in reweight.upsampled if reweight else ():
        if pool.split == name:
            upsampled[pool.name].append(pool)
    for name_of_class, pools in upsampled.items():
        rows, unique = sum(sum(pool.rows) for pool in pools), sum(pool.unique for pool in pools)
        largest = max(pool.largest_repeat for pool in pools)
        yield f"    {name_of_class}: {units.count(rows, 'row')}, {unique:,} unique, largest repeat {largest:,}"
    if note := cap_note(name, split):
        yield f"    {note}"


def _selected(flow: dict[str, int]) -> int:
    """The rows of a group that meet its conditions."""
    return flow.get("group_where", flow.get("where", flow["load_range"]))


def _dedupe_lines(cut_flow: dict[str, dict[str, int]]) -> Iterator[str]:
    flows = {group: flow for group, flow in cut_flow.items() if "dedupe" in flow}
    dropped = {group: _selected(flow) - flow["dedupe"] for group, flow in flows.items()}
    if flows:
        by_group = ", ".join(f"{group} {rows:,}" for group, rows in dropped.items() if rows)
        selected = units.count(sum(map(_selected, flows.values())), "row")
        line = f"  dedupe: dropped {sum(dropped.values()):,} of {selected}"
        yield f"{line} ({by_group})" if by_group and len(flows) > 1 else line


def _unsplit_lines(cut_flow: dict[str, dict[str, int]]) -> Iterator[str]:
    flows = [flow for flow in cut_flow.values() if "splits" in flow]
    if rows := sum(flow.get("dedupe", _selected(flow)) - flow["splits"] for flow in flows):
        yield f"  left out: {units.count(rows, 'row')} that no split takes"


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
    text += _dedupe_lines(manifest.cut_flow)
    text += [line for name in manifest.splits for line in _split_lines(name, manifest, state.waiting)]
    text += _unsplit_lines(manifest.cut_flow)
    if state.waiting:
        text.append("Waiting rows: " + ", ".join(f"{group} {rows:,}" for group, rows in state.waiting.items()))
    text += [f"Warning: {warning}" for warning in dict.fromkeys([*manifest.warnings, *warnings])]
    return [*text, f"Report: {version.path / 'report.html'}", f"Shards: {version.path}"]
