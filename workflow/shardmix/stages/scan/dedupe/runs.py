"""The first step of `dedupe`: from a unit's rows to sorted runs of distinct hashes.

A run covers a fixed number of rows, so that every job which hashes a unit stores the same. It has each value once,
which keeps a very common value from filling a partition.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix import formats
from shardmix.columns import taking, types
from shardmix.columns.convert import conform
from shardmix.columns.sizes import row_bytes, runs_by_size
from shardmix.model.duplicates import HASHED_ROW, RUN_ROWS, UnitHashes
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import ScanUnit
from shardmix.plan.keyed import Ints
from shardmix.stages import rows
from shardmix.stages.scan.decisions import select
from shardmix.stages.scan.dedupe.matching import firsts
from shardmix.stages.scan.dedupe.value_hash import hash_values
from shardmix.storage.packs import PackWriter
from shardmix.units import MB

_HASHED_AT_ONCE = MB // 2


def store_hashes(unit: ScanUnit, layout: Layout, writer: PackWriter, has_room: formats.HasRoom) -> None:
    runs = _Runs(unit, layout, writer)
    for batch in rows.read(unit.source, rows.schema_of(layout, unit.columns), unit.start, unit.stop, has_room):
        runs.add(batch.table)
        del batch  # This frees its rows before the next batch is read.
    writer.add(unit.key, UnitHashes(runs.lengths, runs.nulls, dict(runs.flow)))


class _Runs:
    """Takes the rows of one unit in order, and writes each run once it is full. Rows count from the unit's first."""

    def __init__(self, unit: ScanUnit, layout: Layout, writer: PackWriter) -> None:
        self._unit, self._writer = unit, writer
        self._derived = types.in_transit(pa.schema(each for each in layout.derived if each.name in unit.rules.dedupe))
        self._first = self._next = 0  # the first row of the current run, and the next that it gets
        self._hashed: list[np.ndarray] = []
        self._meets = np.zeros(RUN_ROWS, bool)
        self.lengths: list[int] = []
        self.nulls = 0
        self.flow: Counter[str] = Counter()

    def add(self, table: pa.Table) -> None:
        while len(table):
            end = min(self._first + RUN_ROWS, self._unit.stop - self._unit.start)
            part, table = table[: end - self._next], table[end - self._next :]
            self._add_to_run(part)
            self._next += len(part)
            if self._next == end:
                self._write_run()

    def _add_to_run(self, table: pa.Table) -> None:
        """Rows outside the load_range, which the scan of entities looks at, neither win nor lose."""
        unit = self._unit
        decisions, inside = select(table, unit.source, unit.start + self._next, unit.rules)
        self.flow.update({setting: decisions.flow[setting] for setting in unit.rules.conditions})
        self._meets[decisions.selected + (self._next - self._first)] = True
        for places, columns in self._values(table, decisions.frame.filter(inside), decisions.selected[inside]):
            hashed = np.empty(len(places), HASHED_ROW)
            hashed["high"], hashed["low"] = hash_values(columns)
            hashed["row"] = places + self._next
            self._hashed.append(hashed)
            if all(column.null_count for column in columns):
                self.nulls += int(np.logical_and.reduce([each.is_null().to_numpy(False) for each in columns]).sum())

    def _values(self, table: pa.Table, frame: pl.DataFrame, places: Ints) -> Iterator[tuple[Ints, list[pa.Array]]]:
        """Give the compared columns of the rows at `places`, a few rows at a time. `frame` has just those rows.

        Only derived columns come from the frame, since polars alters some types.
        """
        names = self._unit.rules.dedupe
        stored = table.select([name for name in names if name not in self._derived.names])
        derived = conform(
            frame.select(self._derived.names).to_arrow(compat_level=pl.CompatLevel.oldest()), self._derived
        )
        sizes = row_bytes(stored, places) + (row_bytes(derived) if derived.num_columns else 0)
        for start, stop in runs_by_size(sizes, _HASHED_AT_ONCE):
            some = places[start:stop]
            taken = stored[some[0] : some[-1] + 1]
            if stored.num_columns and len(taken) > len(some):
                taken = taking.take_rows(taken, some - some[0])
            columns = (derived[name][start:stop] if name in self._derived.names else taken[name] for name in names)
            yield some, [column.combine_chunks() for column in columns]

    def _write_run(self) -> None:
        hashed = np.concatenate([np.zeros(0, HASHED_ROW), *self._hashed])
        self._hashed.clear()
        distinct, candidates = hashed.take(firsts(hashed)), self._meets[: self._next - self._first]
        candidates[hashed["row"] - self._first] = False
        candidates[distinct["row"] - self._first] = True
        self._writer.extend("hashes", distinct)
        self._writer.extend("candidates", np.packbits(candidates))
        self.lengths.append(len(distinct))
        candidates[:], self._first = False, self._next
