"""The job that scans: it leaves a label for each row, counts, and what the key checks need."""

import json
from collections import Counter

import numpy as np
import polars as pl

from shardmix.model.jobs import JobContext
from shardmix.model.scan_results import CELL, KEY, LABEL, RUN, LabelCount, ScanResult
from shardmix.model.scan_rules import MAX_STRATA, ScanUnit, too_many_strata
from shardmix.model.work import ScanWork
from shardmix.plan.keyed import Ints
from shardmix.stages import rows
from shardmix.stages.scan.decisions import Decisions, decide, key_hashes
from shardmix.storage.packs import SCANS, PackWriter

_JUDGING = 120 * rows.WINDOW  # the arrays that are computed for a window of rows


def scan(work: ScanWork, context: JobContext) -> None:
    writer = PackWriter(context.workspace.cache(SCANS))
    for unit in work.units:
        tally = _Tally(unit, writer)
        schema = rows.schema_of(work.layout, unit.columns)
        for portion in rows.read(
            unit.source, schema, unit.start, unit.stop, lambda n: context.gauge.fits(n + _JUDGING)
        ):
            tally.add(decide(portion.table, unit.source, portion.start, unit.rules), portion.start, len(portion.table))
            del portion
        writer.add(unit.key, tally.finish())
        context.advance()
    writer.seal()


class _Tally:
    def __init__(self, unit: ScanUnit, writer: PackWriter) -> None:
        self._unit, self._writer = unit, writer
        self._labels: dict[tuple[int, str], int] = {}  # numbered from 1 in the order in which they first occur
        self._counts: Counter[int] = Counter()
        self._flow: Counter[str] = Counter()
        self._cells: Counter[tuple[int, ...]] = Counter()

    def add(self, decisions: Decisions, start: int, count: int) -> None:
        rules = self._unit.rules
        self._flow.update(decisions.flow)
        labels = np.zeros(count, LABEL)
        labels[decisions.selected] = self._label(decisions)
        self._writer.extend("labels", labels)
        if decisions.cells:
            cells = pl.DataFrame(dict(zip("scb", decisions.cells, strict=True))).filter(pl.col("s") >= 0)
            self._cells.update({row[:3]: row[3] for row in cells.group_by("s", "c", "b").len().rows()})
        if rules.entity_key and len(decisions.selected):
            self._writer.extend("runs", self._runs(decisions, rules.entity_key, start))
        if rules.check_keys and decisions.split_keys is not None:
            splits = decisions.cells[0] if decisions.cells else decisions.splits
            seen = pl.DataFrame({"key": decisions.split_keys, "row": decisions.selected + start, "split": splits})
            seen = seen.filter(pl.col("split") >= 0).unique(["key", "split"], keep="first")
            self._writer.extend("keys", seen.to_numpy(structured=True).astype(KEY))

    def _label(self, decisions: Decisions) -> Ints:
        rules = self._unit.rules
        strata, names = np.zeros(len(decisions.splits), np.int64), [""]
        if rules.stratify:
            encoded = (
                decisions.frame[rules.stratify]
                .rechunk()
                .to_arrow(compat_level=pl.CompatLevel.oldest())
                .dictionary_encode("encode")
            )
            if len(encoded.dictionary) > MAX_STRATA:
                raise too_many_strata(rules.stratify)
            names += [json.dumps(value, default=str, ensure_ascii=False) for value in encoded.dictionary.to_pylist()]
            stratified = np.array([*(split.stratified for split in rules.splits), False])[decisions.splits]
            strata = np.where(stratified, encoded.indices.to_numpy() + 1, 0)
        codes = (decisions.splits + 1) * len(names) + strata
        counts = np.bincount(codes, minlength=len(names))
        labels = np.zeros(len(counts), LABEL)
        for code in pl.Series(codes).unique(maintain_order=True):
            if code >= len(names):
                label = self._labels.setdefault(
                    (code // len(names) - 1, names[code % len(names)]), len(self._labels) + 1
                )
                if label > np.iinfo(LABEL).max:
                    raise too_many_strata(str(rules.stratify))
                labels[code] = label
                self._counts[label] += int(counts[code])
        return np.asarray(labels[codes])

    def _runs(self, decisions: Decisions, name: str, start: int) -> np.ndarray:
        keys, splits = key_hashes(decisions, name, self._unit.source, start), decisions.splits
        firsts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (splits[1:] != splits[:-1])))
        runs = np.zeros(len(firsts), RUN)
        runs["entity"], runs["split"], runs["row"] = keys[firsts], splits[firsts], decisions.selected[firsts] + start
        runs["rows"] = np.diff(firsts, append=len(keys))
        return runs

    def finish(self) -> ScanResult:
        """Write the histogram, and give the unit's record."""
        if self._cells:
            cells = [(*cell, count) for cell, count in sorted(self._cells.items())]
            self._writer.extend("histogram", np.array(cells, CELL))
        labels = [LabelCount(*meaning, self._counts[label]) for meaning, label in self._labels.items()]
        return ScanResult(labels, dict(self._flow))
