"""The first job of a deep check: hashing every row.

A hash is salted with the shard that the row belongs in where the plan says so, and else with its split. So a source's
row matches a shard's only if that is in the right place.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmix import formats, units
from shardmix.columns import taking
from shardmix.errors import BadFileError, first_line
from shardmix.model.jobs import JobContext
from shardmix.model.layout import PROVENANCE
from shardmix.model.overlaps import SharedRows
from shardmix.model.sources import Source
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.plan.measured import Floats
from shardmix.stages.verify import duplicates, reading
from shardmix.stages.verify.checksums import damage
from shardmix.stages.verify.hash_output import HashedRows, HashOutput
from shardmix.stages.verify.rowhash import row_hashes
from shardmix.stages.verify.sorted_files import Mask, shard_origin
from shardmix.stages.verify.work import Allowance, HashWork, Item, PlannedRange, ShardRows, SourceRows
from shardmix.storage import file_names
from shardmix.storage.records import save

_EXAMPLES = 5  # of rows that the plan uses wrongly
_NO_SPLIT = -1


class _Decided(NamedTuple):
    """Each array has an entry for each row."""

    splits: Ints  # or _NO_SPLIT
    labels: Hashes  # of its entity or stratum
    measures: Floats
    classes: Ints  # These two are negative for a row without a class or a bin of `reweight`.
    bins: Ints


def hash_rows(work: HashWork, context: JobContext) -> None:
    output = HashOutput(work)
    for item in work.items:
        try:
            if isinstance(item, ShardRows):
                _hash_shard(item, work, output)
            elif isinstance(item, SharedRows):
                _check_shared(item, work, output)
            elif work.copies is None:
                _hash_values(item, work, output)
            else:
                _hash_source(item, work, output)
        except (pa.ArrowException, OSError, BadFileError) as error:
            if getattr(error, "errno", None):
                raise
            output.problems.append(f"{_path_of(item)} cannot be read: {first_line(error)}")
        context.advance()
    save(work.findings, output.finish())


def _path_of(item: Item) -> str:
    if isinstance(item, SharedRows):
        return item.units[0].source.path
    return item.entry.path if isinstance(item, ShardRows) else item.source.path


def _check_shared(item: SharedRows, work: HashWork, output: HashOutput) -> None:
    from shardmix.stages.scan.overlaps import first_overlap

    if overlap := first_overlap(item, work.layout, formats.no_room):
        output.problems.append(overlap)


def _hash_shard(item: ShardRows, work: HashWork, output: HashOutput) -> None:
    if problem := damage(work.version, item.entry):
        output.problems.append(problem)
        output.damaged_shards.append(item.number)
        return
    name = item.entry.path
    shard = Source("", name, str(work.version / name), item.entry.bytes, 0, item.entry.sha256)
    shard.footer = formats.reader(shard).describe(shard)
    if shard.footer.rows != item.entry.rows:
        output.problems.append(f"{name} has {shard.footer.rows:,} rows instead of {item.entry.rows:,}")
    stored, wanted = shard.footer.schema, work.layout.output
    if stored.names != wanted.names or not _same_types(stored, wanted):
        output.problems.append(f"{name} does not have the columns and types of the sources")
        return
    salt = keyed.salt_for("shard", item.number) if item.by_range else keyed.salt_for("split", item.split)
    for numbers, table in reading.stored_tables(shard, stored.names, 0, shard.footer.rows):
        no_labels, no_measures = np.zeros(len(table), np.uint64), np.zeros(len(table))
        output.add(
            HashedRows(shard_origin(item.number), numbers, row_hashes(table, wanted), no_labels, no_measures), salt
        )


def _same_types(stored: pa.Schema, wanted: pa.Schema) -> bool:
    """Parquet has no form of its own for a few types, such as seconds, so those take a trip through it first."""
    if stored.equals(wanted):
        return True
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, wanted).close()
    return bool(stored.equals(pq.read_schema(sink.getvalue())))


def _hash_values(item: SourceRows, work: HashWork, output: HashOutput) -> None:
    """Hash only the columns that `dedupe` compares."""
    for numbers, table in reading.source_tables(item.source, item.columns, item.start, item.stop):
        output.values.add(duplicates.values_of(_for_sql(table, work, item.columns), int(numbers[0]), item, work.layout))


def _hash_source(item: SourceRows, work: HashWork, output: HashOutput) -> None:
    source, copies = item.source, duplicates.Copies(work.copies or [], item)
    allowance_of = {each.split: number for number, each in enumerate(work.allowances) if each.group == source.group}
    for numbers, table in reading.source_tables(source, [*work.layout.reads, *item.columns], item.start, item.stop):
        kept = ~copies.among(int(numbers[0]), len(table)) if item.rules.dedupe else None
        splits, labels, measures, classes, bins = _decided(item, work, table, numbers, kept, output)
        hashes = np.zeros(len(table), np.uint64)
        if len(chosen := np.flatnonzero(splits >= 0)):
            hashes[chosen] = _hashes(table, chosen, source, numbers, work)
        rows = HashedRows(item.number, numbers, hashes, labels, measures)

        for split, rule in enumerate(item.rules.splits):
            allowance, in_split = allowance_of[rule.name], splits == split
            output.available[allowance] += int(in_split.sum())
            output.available_measure[allowance] += float(measures[in_split].sum())
            if rule.name in item.ranges:
                times = _add_by_range(rows, item.ranges[rule.name], output)
                problem = _misuse(source, numbers, times, in_split, work.allowances[allowance])
                if problem and len(output.problems) < _EXAMPLES:
                    output.problems.append(problem)
            elif work.bins:
                by_bin = work.bins.numbers(rule.name, source.group, classes[in_split], bins[in_split], allowance)
                output.available_in_bins += work.bins.count(by_bin)
                output.add(rows.only(in_split), keyed.salt_for("split", split), by_bin)
            else:
                output.add(rows.only(in_split), keyed.salt_for("split", split), allowance)


def _add_by_range(rows: HashedRows, ranges: list[PlannedRange], output: HashOutput) -> Ints:
    """Add each of these consecutive rows once for each range that has it. Gives how many ranges have each row."""
    first, last = int(rows.numbers[0]), int(rows.numbers[-1])
    times = np.zeros(len(rows.numbers), np.int64)
    for planned in ranges:
        if planned.start <= last and planned.stop > first:
            within = slice(max(0, planned.start - first), planned.stop - first)
            times[within] += 1
            output.add(rows.only(within), keyed.salt_for("shard", planned.shard))
    return times


def _misuse(source: Source, numbers: Ints, times: Ints, in_split: Mask, allowance: Allowance) -> str | None:
    """Name a row that the plan uses more or fewer `times` than it may. A row outside the split may not be used."""
    wrong = np.flatnonzero((times < in_split * allowance.least) | (times > in_split * allowance.most))
    if not len(wrong):
        return None
    row = f"row {numbers[wrong[0]]:,} of {source.path}"
    if not in_split[wrong[0]]:
        return f"the plan uses {row}, which the config does not select for that split"
    return f"the plan uses {row} {units.count(int(times[wrong[0]]), 'time')}, which is not as often as the config asks"


def _decided(
    item: SourceRows, work: HashWork, table: pa.Table, numbers: Ints, kept: Mask | None, output: HashOutput
) -> _Decided:
    """Work out afresh what becomes of each row."""
    measures, (classes, bins) = np.zeros(len(table)), np.full((2, len(table)), -1)
    splits, labels = np.full(len(table), _NO_SPLIT), np.zeros(len(table), np.uint64)
    if item.rules.needs_scan:
        from shardmix.stages.scan.decisions import decide
        from shardmix.stages.verify.labels import Labeller

        decisions = decide(_for_sql(table, work, item.columns), item.source, int(numbers[0]), item.rules, kept)
        splits[decisions.selected] = decisions.splits
        if decisions.measures is not None:
            measures[decisions.selected] = decisions.measures
        if decisions.cells:
            classes[decisions.selected], bins[decisions.selected] = decisions.cells.classes, decisions.cells.bins
        labeller = Labeller(item, work.layout, decisions, numbers[decisions.selected])
        labels[decisions.selected] = labeller.labels
        output.entities.add(labeller.left_out())
        output.keys.add(labeller.split_keys())
    else:
        for index, rule in enumerate(item.rules.splits):
            start, stop = rule.rows or (0, 0)
            splits[(numbers >= start) & (numbers < stop)] = index
    return _Decided(splits, labels, measures, classes, bins)


def _for_sql(table: pa.Table, work: HashWork, names: list[str]) -> pa.Table:
    from shardmix.columns.convert import conform
    from shardmix.stages import rows

    return conform(table, rows.schema_of(work.layout, names)) if names else table


def _hashes(table: pa.Table, chosen: Ints, source: Source, numbers: Ints, work: HashWork) -> Hashes:
    """The hashes of the chosen rows as a shard should have them, with all the columns that a run adds."""
    layout = work.layout
    if layout.derive[source.group] or layout.weights:
        from shardmix.stages import rows

        taken = taking.take_rows(_for_sql(table, work, layout.reads), chosen)
        table = rows.with_added(taken, layout, source, numbers[chosen])
        return row_hashes(table, layout.output)
    if layout.provenance:
        table = table.select([name for name in table.column_names if name not in PROVENANCE])
        texts = [[file_names.as_text(text)] * len(table) for text in source.identity]
        for name, values in zip(PROVENANCE, [*texts, numbers], strict=True):
            table = table.append_column(name, pa.array(values))
    return row_hashes(table, layout.output)[chosen]
