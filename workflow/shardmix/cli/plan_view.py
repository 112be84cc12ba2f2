"""The tables and lines that `shardmix plan` prints.

This only presents what the schedule stage has planned. With `--json`, the command prints the plan file instead.
"""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardmix import units
from shardmix.cli import plan_groups
from shardmix.config.sections import MIN_MEMORY
from shardmix.memory import budget
from shardmix.model.manifest import SplitEntry
from shardmix.plan import packing
from shardmix.stages.schedule import documents
from shardmix.stages.schedule.mix_jobs import MixJobs
from shardmix.stages.schedule.two_passes import PileShape

_MOST_NODES = 16  # that the table of loads lists
_PIPE_WIDTH = 160  # of the output, where it is not a terminal


def _table(headers: Sequence[str], text_columns: int, rows: Sequence[Sequence[str]]) -> Table:
    """Build a table whose first `text_columns` columns are aligned left, and the others right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _loads(jobs: MixJobs, nodes: int) -> Table:
    """Build the table of each node's share of the work, beside what dealing out files by count would give."""
    sources = jobs.plan.sources
    sizes = [jobs.plan.sizes.read_columns.memory(source) for source in sources]
    columns: dict[str, list[float]] = {rule: [job.cost for job in own] for rule, own in jobs.by_rule.items()}
    columns["files dealt by count"] = packing.by_count(sizes, nodes)
    shares = [[load / sum(loads) for load in loads] for loads in columns.values()]
    shown = min(max(map(len, shares)), _MOST_NODES)
    rows = [[str(node), *(f"{own[node]:.1%}" if node < len(own) else "" for own in shares)] for node in range(shown)]
    rows += [["…"]] if shown < max(map(len, shares)) else []
    rows.append(["heaviest / mean", *(f"{max(own) * len(own):.2f}" for own in shares)])
    return _table(["Load of node", *columns], 1, rows)


def _scratch_note(jobs: MixJobs) -> str:
    """Say that some shards are too large to shuffle in memory, and which settings would avoid that."""
    costs = jobs.costs
    worst = max(jobs.oversized, key=costs.held.__getitem__)
    rows = min(costs.rows_that_fit(index, jobs.sizing.limit) for index in jobs.oversized)
    helps = rows > 0 and not jobs.plan.options.row_group_rows and not jobs.plan.config.grows
    return (
        f"Note: {units.count(len(jobs.oversized), 'shard')} will be shuffled through scratch, which is slower: "
        f"about {units.size(costs.memory[jobs.oversized].sum())} is written there up to twice, and read back. "
        f"To avoid that, set {jobs.sizing.setting_for(costs.held[worst])}"
        + (f", or smaller shards: {{rows: {rows}}}." if helps else ".")
    )


def _bands_note(shape: PileShape) -> str:
    return (
        f"Note: the shards are too many to deal at once, so the rows take {shape.passes} passes instead of 2. They are "
        f"first dealt into {shape.bands:,} bands of {shape.band_shards:,} shards. Larger shards, or for large data "
        "more execution.memory, can avoid that."
    )


def _facts(jobs: MixJobs, splits: dict[str, SplitEntry]) -> dict[str, str]:
    """Sum up the plan's balance and costs, in one line under each heading."""
    in_memory = max(MIN_MEMORY, budget.limit_for(jobs.costs.held.max(initial=0)))
    limit = jobs.sizing.limit
    return {
        "Balance": plan_groups.balance(splits),
        "Jobs": ", ".join(f"{len(own):,} {rule}" for rule, own in jobs.by_rule.items()) or "none",
        "Reading": f"{units.size(jobs.decoded)} decoded, {jobs.decoded / max(jobs.needed, 1):.2f} times the least",
        "Memory": f"{units.size(in_memory)} to shuffle a shard in memory; a job may use {units.size(limit)}",
        "Disk": f"about {units.size(jobs.costs.disk.sum())} of output, {units.size(jobs.scratch)} of scratch",
    }


def show(jobs: MixJobs, notes: Sequence[str]) -> None:
    """Print the plan of these jobs, and then the notes."""
    width = None if Console().is_terminal else _PIPE_WIDTH
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, width=width)
    plan = jobs.plan
    splits = documents.split_entries(plan)
    files = {source.inode: source.size for source in plan.sources}  # Groups may share a file.
    size = units.size(sum(files.values()))
    console.print(f"{units.count(len(files), 'file')}, {size}, {units.count(len(plan.layout.output), 'column')} kept")
    headers, rows = plan_groups.table(plan, splits)
    console.print(_table(headers, 2, rows), soft_wrap=False)
    for name, fact in _facts(jobs, splits).items():
        console.print(f"{name + ':':9}{fact}")
    if jobs.oversized:
        console.print(_scratch_note(jobs))
    for shape in jobs.shapes:
        if shape.band_shards > 1:
            console.print(_bands_note(shape))
    if jobs.sizing.nodes and jobs.by_rule:
        console.print(_loads(jobs, jobs.sizing.nodes), soft_wrap=False)
    for note in [*plan_groups.remarks(plan, splits), *notes]:
        console.print(note)
