"""What `shardmix plan` says about the groups: their shares of rows, bytes and measure, epochs and balance."""

from collections.abc import Callable, Iterator, Mapping

from shardmix import units
from shardmix.model.manifest import ShardEntry, SplitEntry
from shardmix.report.epochs import cap_note, epochs_text
from shardmix.stages.schedule.dataset_plan import DatasetPlan

_HEADERS = (
    *("Split", "Group", "Rows", "Share", "Share of bytes", "Measure", "Share of measure", "Epochs"),
    *("Rows in a shard", "Measure in a shard", "Repeats (+), unused (-)", "Largest repeat"),
)
# A group's shares of the rows and of the bytes differ widely if they do so both by this factor and by this much.
_WIDE_FACTOR, _WIDE_DIFFERENCE = 2, 0.1


def table(plan: DatasetPlan, splits: dict[str, SplitEntry]) -> tuple[list[str], list[list[str]]]:
    """The headers and the rows of the table of groups. It has no column that would be empty."""
    rows = [row for name, split in splits.items() if split.shards for row in _rows(plan, name, split)]
    headers = [header for header in _HEADERS if any(row.get(header) for row in rows)]
    return headers, [[row.get(header, "") for header in headers] for row in rows]


def _rows(plan: DatasetPlan, name: str, split: SplitEntry) -> Iterator[dict[str, str]]:
    """The cells of one split by their headers: a row for each group, and one for their total."""
    byte_shares = {} if split.measure else _byte_shares(plan, name)
    for group, counts in split.groups.items():
        row = {"Split": name, "Group": group, "Share": f"{counts.rows / split.rows:.1%}", "Epochs": epochs_text(counts)}
        row["Repeats (+), unused (-)"] = ", ".join(f"{rows:+,}" for rows in (counts.repeats, -counts.unused) if rows)
        if counts.largest_repeat:
            row["Largest repeat"] = f"{counts.largest_repeat:,}"
        if split.measure:
            row["Share of measure"] = f"{counts.amount / split.measure:.1%}"
        if byte_shares:
            row["Share of bytes"] = f"{byte_shares[group]:.1%}"
        yield row | _totals(split, [group])
    yield {
        "Split": name,
        "Group": "all " * (len(split.shards) > 1) + units.count(len(split.shards), "shard"),
    } | _totals(split, list(split.groups))


def _totals(split: SplitEntry, groups: list[str]) -> dict[str, str]:
    """The cells that say how much these groups give to the split, and to each of its shards."""
    rows = [sum(shard.groups[group] for group in groups) for shard in split.shards]
    cells = {"Rows": f"{sum(rows):,}", "Rows in a shard": units.between(min(rows), max(rows))}
    if split.measure:
        measures = [sum(shard.amounts[group] for group in groups) for shard in split.shards]
        ends = dict.fromkeys(map(units.amount, (min(measures), max(measures))))
        cells |= {"Measure": units.amount(sum(measures)), "Measure in a shard": " to ".join(ends)}
    return cells


def _byte_shares(plan: DatasetPlan, split: str) -> dict[str, float]:
    """Each group's share of a split's decoded bytes, as the footers tell them. Empty if no shard is planned."""
    sizes = dict.fromkeys(plan.config.groups, 0.0)
    for planned in plan.splits[split].sections:
        for stream in planned.section.streams:
            sizes[stream.group] += sum(map(plan.sizes.in_memory, stream.laps))
    total = sum(sizes.values())
    return {group: size / total for group, size in sizes.items()} if total else {}


def balance(splits: dict[str, SplitEntry]) -> str:
    """Say how evenly the groups are spread over the shards, in what each split's shards are cut by."""
    by_measure = [split for split in splits.values() if split.measure and split.shuffle != "global"]
    by_rows = [split for split in splits.values() if not split.measure or split.shuffle == "global"]
    tolerances = []
    if by_rows:
        rows = max(_imbalance(split, lambda shard: shard.groups) for split in by_rows)
        tolerances.append("one row" if rows < 1 else f"{rows:,.1f} rows")
    if by_measure:
        measure = max(_imbalance(split, lambda shard: shard.amounts) for split in by_measure)
        tolerances.append(f"a measure of {units.amount(measure)}")
    return f"each shard has each group's share to within {' under global, and else '.join(tolerances)}"


def _imbalance(split: SplitEntry, amounts: Callable[[ShardEntry], Mapping[str, float]]) -> float:
    """The most by which any shard differs from a group's mean over the shards of its generation."""
    worst = 0.0
    for generation in {shard.generation for shard in split.shards}:
        for group in split.groups:
            own = [amounts(shard)[group] for shard in split.shards if shard.generation == generation]
            worst = max(worst, max(own) - sum(own) / len(own), sum(own) / len(own) - min(own))
    return worst


def remarks(plan: DatasetPlan, splits: dict[str, SplitEntry]) -> Iterator[str]:
    """Name the groups that are capped, and warn where weights give a group far more or fewer bytes than rows."""
    for name, split in splits.items():
        if note := cap_note(name, split):
            yield f"Note: {note}"
        if plan.config.measure or not plan.splits[name].request.weights:
            continue
        shares = {
            group: (split.groups[group].rows / split.rows, own) for group, own in _byte_shares(plan, name).items()
        }
        wide = [
            f"'{group}' has {of_rows:.0%} of the rows and {of_bytes:.0%} of the bytes"
            for group, (of_rows, of_bytes) in shares.items()
            if abs(of_rows - of_bytes) >= _WIDE_DIFFERENCE
            and max(of_rows, of_bytes) >= _WIDE_FACTOR * min(of_rows, of_bytes)
        ]
        if wide:
            yield (
                f"Warning: Weights count rows, and in '{name}' {', '.join(wide)}. To weigh by size, give a measure "
                "such as octet_length(text) or array_length(tokens)."
            )
