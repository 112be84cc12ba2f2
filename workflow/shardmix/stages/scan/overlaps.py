"""Finding a row that two groups select, where they share its file. It would be written twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardmix import formats
from shardmix.errors import InputError
from shardmix.model import cache_keys
from shardmix.model.jobs import JobContext
from shardmix.model.layout import Layout
from shardmix.model.overlaps import OverlapWork, SharedRows
from shardmix.model.scan_results import ScanResult
from shardmix.model.scan_rules import ScanRules, ScanUnit
from shardmix.model.sources import Source
from shardmix.plan.cuts import rows_in
from shardmix.stages import rows
from shardmix.stages.scan.decisions import select
from shardmix.stages.scan.units import GroupRules, narrowed
from shardmix.storage.packs import SCANS, PackWriter

_ROWS_AT_ONCE = 4_000_000
_HELD_BYTES = 4 * _ROWS_AT_ONCE + 50 * rows.MOST_BATCH_ROWS


def shared_rows(sources: Sequence[Source], groups: dict[str, GroupRules], layout: Layout) -> Iterator[SharedRows]:
    """Yield the ranges of rows to check, in the files that several groups share."""
    by_file = defaultdict(list)
    for source in sources:
        by_file[source.inode].append(source)
    selections = {
        name: narrowed(ScanRules((0, 0), own.rules.conditions, own.rules.derive, splits=[]), layout)
        for name, own in groups.items()
    }
    for sharers in (own for own in by_file.values() if len(own) > 1):
        _refuse_other_rows(sharers)
        count = sharers[0].footer.rows
        for start in range(0, count, _ROWS_AT_ONCE):
            units = []
            for source in sharers:
                rules, columns = selections[source.group]
                rules = replace(rules, rows=rows_in(count, groups[source.group].load_range))
                units.append(ScanUnit("", source, start, min(count, start + _ROWS_AT_ONCE), rules, columns))
            yield SharedRows(cache_keys.shared_rows(units, layout), units)


def _refuse_other_rows(sharers: list[Source]) -> None:
    """Rows are compared by their numbers, so each group must see the same ones."""
    first = sharers[0]
    for other in sharers[1:]:
        results = [source.transformed and source.transformed.key for source in (first, other)]
        if results[0] != results[1] or first.footer.rows != other.footer.rows:
            raise InputError(
                f"{first.path} is in the groups '{first.group}' and '{other.group}', which make other rows of it, so "
                "a row that both use could not be told. Give both the same files, rename, cast and transform."
            )


def first_overlap(shared: SharedRows, layout: Layout, has_room: formats.HasRoom) -> str | None:
    """Describe a row that two groups select, if there is one."""
    start, stop = shared.units[0].start, shared.units[0].stop
    owners = np.full(stop - start, -1, np.int32)
    for number, unit in enumerate(shared.units):
        for batch in rows.read(unit.source, rows.schema_of(layout, unit.columns), start, stop, has_room):
            decisions, inside = select(batch.table, unit.source, batch.start, unit.rules)
            places = decisions.selected[inside] + batch.start - start
            if len(taken := places[owners[places] >= 0]):
                other = shared.units[owners[taken[0]]].source
                return (
                    f"Row {start + taken[0]:,} of {other.path} is selected by the groups '{other.group}' and "
                    f"'{unit.source.group}'"
                )
            owners[places] = number
            del batch  # This frees its rows before the next batch is read.
    return None


def check(work: OverlapWork, context: JobContext) -> None:
    """Raise if two groups select one row. Otherwise note in the cache that these rows have passed."""
    writer = PackWriter(context.workspace.cache(SCANS))
    for shared in work.shared:
        if overlap := first_overlap(shared, work.layout, lambda size: context.gauge.fits(size + _HELD_BYTES)):
            raise InputError(f"{overlap}, so it would be used twice. Make their where exclusive.")
        writer.add(shared.key, ScanResult())
        context.advance()
    writer.seal()
