"""The first job of a deep check: hashing every row. It leaves its findings as a JSON file beside the hashes."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmix import formats
from shardmix.columns import taking
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.errors import BadFileError, first_line
from shardmix.model.jobs import JobContext
from shardmix.model.layout import PROVENANCE
from shardmix.model.sources import Source
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.stages.verify import records
from shardmix.stages.verify.checksums import damage
from shardmix.stages.verify.rowhash import row_hashes
from shardmix.stages.verify.work import HashWork, ShardRows, SourceRows
from shardmix.storage import disk, file_names, retries
from shardmix.units import MB

_AT_ONCE = 2 * MB
_EXAMPLES = 5  # of rows that the plan uses wrongly


class _Output:
    """The records and the findings of one job."""

    def __init__(self, folder: Path, labelled: bool) -> None:
        self._dtype = records.LABELLED_ROW if labelled else records.ROW
        self.writers = {name: records.Writer(folder) for name in ("rows", "keys", "entities")}
        self.problems: list[str] = []
        self.damaged: list[int] = []
        self.available: Counter[int] = Counter()

    def add(self, hashes: Hashes, salt: int, rows: Ints, origin: int, kind: int, labels: Hashes | None = None) -> None:
        added = records.make(
            self._dtype, len(rows), hash=keyed.hashed(hashes, salt), row=rows, origin=origin, kind=kind
        )
        if labels is not None and self._dtype == records.LABELLED_ROW:
            added["label"] = labels
        self.writers["rows"].add(added)


def _tables(source: Source, names: list[str], start: int, stop: int) -> Iterator[tuple[Ints, pa.Table]]:
    """Small tables from pyarrow, each with its rows' numbers."""
    stored = source.footer.schema.names
    columns = [name for name in stored if name in names] or stored[:1]

    def read(first: int) -> Iterator[list[pa.Table]]:
        return formats.reader(source).read(source, columns, first, stop, formats.no_room)

    for table in chain.from_iterable(retries.resume(source.path, read, start, stop)):
        for low, high in runs_by_size(row_bytes(table), 4 * _AT_ONCE):
            yield np.arange(start + low, start + high), table[low:high]
        start += len(table)


def hash_rows(work: HashWork, context: JobContext) -> None:
    output = _Output(work.folder, labelled=work.labels is not None)
    for item in work.items:
        try:
            if isinstance(item, ShardRows):
                _hash_shard(item, work, output)
            else:
                _hash_source(item, work, output)
        except (pa.ArrowException, OSError, BadFileError) as error:
            if getattr(error, "errno", None):
                raise
            name = item.entry.path if isinstance(item, ShardRows) else item.source.path
            output.problems.append(f"{name} cannot be read: {first_line(error)}")
        context.advance()
    found = {name: getattr(output, name) for name in ("problems", "damaged", "available")}
    found["files"] = {name: writer.close() for name, writer in output.writers.items()}
    disk.write_json(work.folder / f"hash-{work.items[0].number}-{disk.digest(repr(work.items[0]))}.json", found)


def _hash_shard(item: ShardRows, work: HashWork, output: _Output) -> None:
    if problem := damage(work.version, item.entry):
        output.problems.append(problem)
        output.damaged.append(item.number)
        return
    name = item.entry.path
    shard = Source("", name, str(work.version / name), item.entry.bytes, 0, item.entry.sha256)
    shard.footer = formats.reader(shard).describe(shard)
    if shard.footer.rows != item.entry.rows:
        output.problems.append(f"{name} has {shard.footer.rows:,} rows instead of {item.entry.rows:,}")
    if shard.footer.schema.names != work.layout.output.names or not _same_types(
        shard.footer.schema, work.layout.output
    ):
        output.problems.append(f"{name} does not have the columns and types of the sources")
        return
    salt = keyed.key("shard", item.number) if item.by_range else keyed.key("split", item.split)
    for numbers, table in _tables(shard, shard.footer.schema.names, 0, shard.footer.rows):
        output.add(row_hashes(table, work.layout.output), salt, numbers, ~item.number, -1)


def _same_types(stored: pa.Schema, wanted: pa.Schema) -> bool:
    """Parquet has no form of its own for a few types, such as seconds, so those take a trip through it first."""
    if stored.equals(wanted):
        return True
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, wanted).close()
    return bool(stored.equals(pq.read_schema(sink.getvalue())))


def _hash_source(item: SourceRows, work: HashWork, output: _Output) -> None:
    source, layout = item.source, work.layout
    kinds = {a.split: (kind, a) for kind, a in enumerate(work.allowances) if a.group == source.group}
    for numbers, table in _tables(source, [*layout.reads, *item.columns], item.start, item.stop):
        for name in source.partitions.keys() - set(source.footer.schema.names):
            table = table.append_column(name, pa.array([source.partitions[name]] * len(table), pa.string()))
        splits, labels = _splits_and_labels(item, work, table, numbers, output)
        chosen = np.flatnonzero(splits >= 0)
        hashes = np.zeros(len(table), np.uint64)
        if len(chosen):
            hashes[chosen] = _hashes(table, chosen, source, numbers, work)
        for split, rule in enumerate(item.rules.splits):
            (kind, allowance), own = kinds[rule.name], splits == split
            output.available[kind] += int(own.sum())
            if rule.name not in item.ranges:
                output.add(hashes[own], keyed.key("split", split), numbers[own], item.number, kind, labels[own])
                continue
            times = np.zeros(len(table), np.int64)
            for shard, start, stop in item.ranges[rule.name]:
                if start <= numbers[-1] and stop > numbers[0]:
                    within = slice(max(0, start - int(numbers[0])), stop - int(numbers[0]))
                    times[within] += 1
                    salt = keyed.key("shard", shard)
                    output.add(hashes[within], salt, numbers[within], item.number, -1, labels[within])
            wrong = np.flatnonzero((times < own * allowance.least) | (times > own * allowance.most))
            if len(wrong) and len(output.problems) < _EXAMPLES:
                output.problems.append(
                    f"the plan uses row {numbers[wrong[0]]:,} of {source.path} {times[wrong[0]]} times"
                )


def _splits_and_labels(
    item: SourceRows, work: HashWork, table: pa.Table, numbers: Ints, output: _Output
) -> tuple[Ints, Hashes]:
    """The split of each row, or -1, and the hash of its entity or stratum, worked out afresh from the config."""
    splits, labels = np.full(len(table), -1), np.zeros(len(table), np.uint64)
    if item.rules.needs_scan:
        from shardmix.stages.scan.decisions import decide
        from shardmix.stages.verify.labels import Labeller

        decisions = decide(_for_sql(table, work, item.columns), item.source, int(numbers[0]), item.rules)
        splits[decisions.selected] = decisions.splits
        labeller = Labeller(item, work.layout, decisions, numbers[decisions.selected])
        labels[decisions.selected] = labeller.labels
        output.writers["entities"].add(labeller.left_out())
        output.writers["keys"].add(labeller.split_keys())
    else:
        for index, rule in enumerate(item.rules.splits):
            start, stop = rule.rows or (0, 0)
            splits[(numbers >= start) & (numbers < stop)] = index
    return splits, labels


def _for_sql(table: pa.Table, work: HashWork, names: list[str]) -> pa.Table:
    from shardmix.columns.convert import conform
    from shardmix.stages import rows

    return conform(table, rows.schema_of(work.layout, names)) if names else table


def _hashes(table: pa.Table, chosen: Ints, source: Source, numbers: Ints, work: HashWork) -> Hashes:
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
