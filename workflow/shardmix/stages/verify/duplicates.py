"""Finding again which rows `dedupe` must drop, with neither its cache, its hash nor its search.

A first round of hash jobs gives each selected row two 64-bit hashes of its compared columns. Other jobs sort a share of
those, and write down every row but the first of each value. The jobs that hash whole rows expect those in no shard.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmix.model.jobs import JobContext
from shardmix.model.layout import Layout
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes
from shardmix.stages.verify.findings import CopyFindings, SourceCount
from shardmix.stages.verify.rowhash import row_hashes
from shardmix.stages.verify.sorted_files import COPY, VALUE, Mask, Records, Share, Slice, Writer, changes, make
from shardmix.stages.verify.work import CopyWork, SourceRows
from shardmix.storage.records import save

_SALTS = keyed.salt_for("value"), keyed.salt_for("check")
_WINDOW = 1 << 24  # rows whose copies are looked up at a time


def values_of(table: pa.Table, start: int, item: SourceRows, layout: Layout) -> Records:
    """A `VALUE` for each selected row of a table that begins at row `start` of the item's source."""
    import polars as pl

    from shardmix.stages.scan.decisions import select

    rules = item.rules
    # Other columns are derived only for the rows that stay, since they may fail on the others.
    derive = rules.derived_for(list(rules.conditions.values()), list(rules.dedupe))
    decisions, inside = select(table, item.source, start, replace(rules, derive=derive))
    chosen = decisions.selected[inside]
    stored = pa.schema(field for field in layout.inputs if field.name in rules.dedupe)
    derived = pa.schema(field for field in layout.derived if field.name in rules.dedupe)
    added = decisions.frame.filter(inside).select(derived.names).to_arrow(compat_level=pl.CompatLevel.oldest())

    def hashes(salt: int) -> Hashes:
        of_stored = row_hashes(table, stored, salt)[chosen]
        return keyed.hashed(of_stored, salt) + row_hashes(added, derived, salt) if len(derived) else of_stored

    first, second = map(hashes, _SALTS)
    return make(VALUE, len(chosen), hash=first, check=second, rank=item.rank + start + chosen, origin=item.number)


def find(work: CopyWork, context: JobContext) -> None:
    """Only the first row of each value is held, so a value that is very common needs no more memory."""
    copies, kept = Writer(work.folder), Counter[int]()
    for share in work.shares:
        firsts = make(VALUE, 0)
        for part in _parts(share, work.most // 2):
            rows = np.concatenate([firsts, part.read()])
            rows = rows[np.lexsort((rows["rank"], rows["check"], rows["hash"]))]
            is_first = changes(rows["hash"]) | changes(rows["check"])
            firsts, later = rows[is_first], rows["rank"][~is_first]
            copies.add(make(COPY, len(later), hash=later))
        sources, counts = np.unique(firsts["origin"], return_counts=True)
        kept.update(dict(zip(sources.tolist(), counts.tolist(), strict=True)))
        context.advance()
    save(work.findings, CopyFindings([SourceCount(*each) for each in kept.items()], copies.close()))


def _parts(share: Share, most: int) -> Iterator[Share]:
    """Cut a share into parts of `most` records, and a last one that may have fewer."""
    slices, room = [], most
    for whole in share.slices:
        start = whole.start
        while start < whole.stop:
            stop = min(whole.stop, start + room)
            slices.append(Slice(whole.path, start, stop))
            start, room = stop, room - (stop - start)
            if not room:
                yield Share(slices)
                slices, room = [], most
    if slices:
        yield Share(slices)


class Copies:
    """The rows of one item that `find` has written down."""

    def __init__(self, paths: list[Path], item: SourceRows) -> None:
        self._paths, self._item = paths, item
        self._start, self._marks = 0, np.zeros(0, bool)

    def among(self, start: int, count: int) -> Mask:
        """Marks the copies among `count` rows from `start` on. Each call must ask for later rows than the last."""
        if start + count > self._start + len(self._marks):
            self._start, self._marks = start, np.zeros(min(max(_WINDOW, count), self._item.stop - start), bool)
            rank = self._item.rank + start
            for part in Share.between(self._paths, rank, rank + len(self._marks)).slices:
                self._marks[Share([part]).read()["hash"] - np.uint64(rank)] = True
        return self._marks[start - self._start :][:count]
