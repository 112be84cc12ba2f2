"""The scan job. It reads the columns that the rules look at, and caches what `decisions` makes of each row.

For each unit it leaves a label for each row, counts, and what the checks of keys need. The head reads them through
`index`.
"""

import json
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix.errors import InputError
from shardmix.model.jobs import JobContext
from shardmix.model.overlaps import OverlapWork
from shardmix.model.scan_results import CELL, KEY, LABEL, MEASURE, NO_SPLIT, RUN, LabelCount, ScanResult
from shardmix.model.scan_rules import MAX_STRATA, ScanRules, ScanUnit, too_many_strata
from shardmix.model.work import ScanWork
from shardmix.plan.keyed import Hashes, Ints
from shardmix.plan.streams import starts_run
from shardmix.stages import rows
from shardmix.stages.scan import histograms, overlaps
from shardmix.stages.scan.copies import CopyCounter
from shardmix.stages.scan.decisions import Decisions, RowCells, decide, key_hashes
from shardmix.stages.scan.weaver_sums import WeaverSums
from shardmix.storage.packs import SCANS, PackWriter

_DECISION_BYTES = 120 * rows.MOST_BATCH_ROWS  # the arrays that are computed for a window of rows
_WEIGHED_ROWS = 1 << 17  # Classes, bins and copies take several times as many arrays, so their window is smaller.
_PACK_LABELS = 20_000  # The head parses a whole pack at once, which takes some hundred bytes for each label.


def scan(work: ScanWork | OverlapWork, context: JobContext) -> None:
    if isinstance(work, OverlapWork):
        overlaps.check(work, context)
    else:
        _scan_units(work, context)


def _scan_units(work: ScanWork, context: JobContext) -> None:
    """Scan each unit of the job, and store its result under the unit's key."""

    def has_room(size: int) -> bool:
        return context.gauge.fits(size + _DECISION_BYTES)

    writer, unsealed_labels = PackWriter(context.workspace.cache(SCANS)), 0
    for unit in work.units:
        recorder = _Recorder(unit, writer)
        schema = rows.schema_of(work.layout, unit.columns)
        for batch in rows.read(unit.source, schema, unit.start, unit.stop, has_room):
            step = _WEIGHED_ROWS if unit.rules.weights else rows.MOST_BATCH_ROWS
            for offset in range(0, len(batch.table), step):
                _decide_and_add(batch.table.slice(offset, step), batch.start + offset, unit, recorder)
            del batch  # This frees its rows before the next batch is read.
        result = recorder.finish()
        writer.add(unit.key, result)
        unsealed_labels += len(result.labels)
        if unsealed_labels >= _PACK_LABELS:
            writer.seal()
            unsealed_labels = 0
        context.advance()
    writer.seal()


def _decide_and_add(table: pa.Table, start: int, unit: ScanUnit, recorder: "_Recorder") -> None:
    kept = unit.kept.among(start - unit.start, len(table)) if unit.kept else None
    recorder.add(decide(table, unit.source, start, unit.rules, kept), start, len(table))


class _Recorder:
    """Gathers the decisions about one unit, batch by batch. Arrays go to the writer at once, and counts at the end."""

    def __init__(self, unit: ScanUnit, writer: PackWriter) -> None:
        self._unit, self._writer = unit, writer
        self._labels: dict[tuple[int, str, int], int] = {}  # by (split, stratum, copies), from 1 as they first occur
        self._counts: Counter[int] = Counter()  # rows by label
        self._flow: Counter[str] = Counter()
        self._cells = np.zeros(0, CELL)
        self._copies = CopyCounter(unit, unit.draws) if unit.draws else None
        weights = unit.rules.weights
        self._weaver = WeaverSums(unit, weights, writer) if weights and weights.weaver and not weights.table else None
        self._measures = np.zeros(np.iinfo(LABEL).max + 1 if unit.rules.measure else 0)  # by label

    def add(self, decisions: Decisions, start: int, count: int) -> None:
        """Record the decisions about a batch of `count` rows, which begins at row `start` of the source."""
        rules = self._unit.rules
        self._flow.update(decisions.flow)
        labels = np.zeros(count, LABEL)
        labels[decisions.selected] = self._label(decisions)
        self._writer.extend("labels", labels)
        if decisions.measures is not None:
            measures = np.zeros(count, MEASURE)
            measures[decisions.selected] = decisions.measures
            self._writer.extend("measures", measures)
            np.add.at(self._measures, labels, measures)  # This adds in order, so batch edges cannot change a sum.
        if decisions.cells:
            self._count_cells(decisions.cells)
        if self._weaver:
            self._weaver.add(decisions)
        if rules.entity_key and len(decisions.selected):
            self._writer.extend("runs", self._runs(decisions, rules.entity_key, start))
        if rules.check_keys and decisions.split_keys is not None:
            self._writer.extend("keys", _distinct_keys(decisions, decisions.split_keys, start))

    def _count_cells(self, cells: RowCells) -> None:
        in_splits = cells.splits != NO_SPLIT
        self._cells = histograms.merged([self._cells, histograms.counted(*(each[in_splits] for each in cells))])

    def _label(self, decisions: Decisions) -> Ints:
        """Give each selected row the label of its split, stratum and copies, or 0 if it has none. Count the labels."""
        strata, names = _strata(decisions, self._unit.rules)
        splits = decisions.splits
        copies: Ints = np.ones(len(splits), np.int64)
        if self._copies and decisions.cells:
            copies = self._copies.copies(decisions.cells)
            splits = np.where(copies, splits, NO_SPLIT)
            self._flow["upsample"] += int(copies.sum())
        shape = (len(self._unit.rules.splits) + 1, len(names), int(copies.max(initial=0)) + 1)
        codes = pl.Series(np.ravel_multi_index((splits + 1, strata, copies), shape))  # one number for each combination
        distinct, labels = codes.unique(maintain_order=True), []
        combinations = np.transpose(np.unravel_index(distinct.to_numpy(), shape)).tolist()
        for (number, stratum, times), rows_with_code in zip(combinations, codes.unique_counts(), strict=True):
            labels.append(self._label_of(number - 1, names[stratum], times) if number else 0)
            self._counts[labels[-1]] += rows_with_code
        return codes.replace_strict(distinct, labels, return_dtype=pl.UInt16).to_numpy()

    def _label_of(self, split: int, stratum: str, copies: int) -> int:
        """Look up the label of this combination. A new one gets the next number."""
        label = self._labels.setdefault((split, stratum, copies), len(self._labels) + 1)
        if label > np.iinfo(LABEL).max and self._copies:
            raise InputError(f"{self._unit.source.path} has too many strata and repeats. Lower reweight.max_repeats.")
        if label > np.iinfo(LABEL).max:
            raise too_many_strata(str(self._unit.rules.stratify))
        return label

    def _runs(self, decisions: Decisions, name: str, start: int) -> np.ndarray:
        """Give a `RUN` for each stretch of selected rows that have the same split and the same key in column `name`."""
        keys, splits = key_hashes(decisions, name, self._unit.source, start), decisions.splits
        firsts = np.flatnonzero(starts_run(keys) | starts_run(splits))
        runs = np.zeros(len(firsts), RUN)
        runs["entity"], runs["split"], runs["row"] = keys[firsts], splits[firsts], decisions.selected[firsts] + start
        runs["rows"] = np.diff(firsts, append=len(keys))
        return runs

    def finish(self) -> ScanResult:
        """Write the histogram, and give the unit's record."""
        if len(self._cells):
            self._writer.extend("histogram", self._cells)
        if self._weaver:
            self._weaver.finish()
        labels = [
            LabelCount(split, stratum, self._counts[label], copies)
            for (split, stratum, copies), label in self._labels.items()
        ]
        return ScanResult(labels, dict(self._flow), measures=self._measures[1 : len(labels) + 1].tolist())


def _strata(decisions: Decisions, rules: ScanRules) -> tuple[Ints, list[str]]:
    """Number the stratum of each selected row. Gives the numbers, and for each number the stratum's value as JSON.

    The rows of splits that are not stratified get the number 0, whose name is empty.
    """
    if not rules.stratify:
        return np.zeros(len(decisions.splits), np.int64), [""]
    column = decisions.frame[rules.stratify].rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    encoded = column.dictionary_encode("encode")
    if len(encoded.dictionary) > MAX_STRATA:
        raise too_many_strata(rules.stratify)
    names = [json.dumps(value, default=str, ensure_ascii=False) for value in encoded.dictionary.to_pylist()]
    stratified = np.array([*(split.stratified for split in rules.splits), False])  # NO_SPLIT picks the last entry.
    return np.where(stratified[decisions.splits], encoded.indices.to_numpy() + 1, 0), ["", *names]


def _distinct_keys(decisions: Decisions, split_keys: Hashes, start: int) -> np.ndarray:
    """Give a `KEY` for the first row of each key in each split. Rows that resampling drops count too."""
    splits = decisions.cells.splits if decisions.cells else decisions.splits
    seen = pl.DataFrame({"key": split_keys, "row": decisions.selected + start, "split": splits})
    seen = seen.filter(pl.col("split") != NO_SPLIT).unique(["key", "split"], keep="first")
    return seen.to_numpy(structured=True).astype(KEY)
