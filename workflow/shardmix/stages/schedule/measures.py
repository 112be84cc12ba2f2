"""Answering the planner's questions about the config's `measure`, from what the scans have stored for each row.

This runs in the head. It goes through the stored measures a block at a time, and so never holds a table of rows. That
takes time with billions of rows, so the answers are kept for the next run.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardmix.model.sources import Span
from shardmix.plan import keyed, measured, streams
from shardmix.plan.keyed import Ints
from shardmix.plan.measured import Floats
from shardmix.plan.section import Section
from shardmix.plan.streams import Pieces
from shardmix.stages.scan.supply import RowSupply
from shardmix.stages.schedule.assignments import STEP_ROWS, Assignment, SpanWalker, subset_salt
from shardmix.storage import disk, records

_BINS = 1 << 16  # into which one pass over the rows divides the range where a subset's threshold lies
_MOST_PASSES = 3  # Floats tell no finer thresholds apart.
_NEAR_ENOUGH = 2e-4  # A subset that misses its total by no more than this fraction needs no further pass.
_LONGEST_KEPT = 100_000  # A longer answer is quicker to work out again than to read.


class KnownAnswers:
    """Answers by the hash of their question. Only those that were asked for are saved again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stored = records.load(dict[str, list[float]], path) or {}
        self._asked: dict[str, list[float]] = {}

    def get(self, question: str, work_out: Callable[[], NDArray[Any]]) -> Floats:
        if (known := self._asked.get(question, self._stored.get(question))) is None:
            answer = work_out().astype(np.float64)
            if len(answer) > _LONGEST_KEPT:
                return answer
            known = answer.tolist()
        self._asked[question] = known
        return np.array(known, np.float64)

    def save(self) -> None:
        if self._asked != self._stored:
            records.save(self._path, self._asked)


class StoredMeasures:
    """The planner's `Measures`, and the measures of the shards that it has planned."""

    def __init__(self, supply: RowSupply, seed: int, answers: KnownAnswers) -> None:
        self._spans, self._scanned, self._seed, self._answers = supply.spans, supply.measures, seed, answers
        self._keys = np.array([scanned.key for scanned in self._scanned], "S")
        self._label_totals = np.array([total for scanned in self._scanned for total in scanned.label_totals])
        self._first_labels = streams.edges_of([len(scanned.label_totals) for scanned in self._scanned])

    def of_pieces(self, pieces: Pieces) -> Floats:
        # A span whose rows all have its first label is planned with the label 0.
        totals: Floats = self._label_totals[self._first_labels[pieces["span"]] + (pieces["label"] - 1).clip(0)]
        partial = streams.lengths(pieces) < pieces["label_rows"]
        if partial.any():
            totals[partial] = self._ask("totals", pieces[partial], [], lambda: self._add_up(pieces[partial]))
        return totals

    def positions(self, pieces: Pieces, marks: Floats) -> Ints:
        if not len(pieces):
            return np.zeros(len(marks), np.int64)
        edges = measured.running_totals(self.of_pieces(pieces))
        which = (edges.searchsorted(marks, "right") - 1).clip(0, len(pieces) - 1)
        marked, within = pieces[which], marks - edges[which]
        rows = self._ask("positions", marked, within.tolist(), lambda: self._rows_up_to(marked, within))
        result: Ints = streams.edges_of(streams.lengths(pieces))[which] + rows.astype(np.int64)
        return result

    def subset(self, pieces: Pieces, wanted: float) -> Ints:
        """Every row has a priority from 0 to 1, and those below one threshold are kept.

        A piece's subset permutation spreads its rows' priorities evenly, from a random offset. So each row has the same
        chance whatever its measure, also in a piece of a few rows.
        """
        salts = [
            subset_salt(self._seed, self._spans[span], label) for span, label in pieces[["span", "label"]].tolist()
        ]
        offsets = keyed.hashed(np.array(salts, np.uint64), keyed.salt_for("offset")) / 2.0**64
        (threshold,) = self._ask(
            "subset", pieces, [wanted], lambda: np.array([self._threshold(pieces, offsets, wanted)])
        )
        kept: Ints = np.ceil(threshold * pieces["label_rows"] - offsets).clip(0, pieces["label_rows"]).astype(np.int64)
        return kept

    def of_shards(self, section: Section) -> list[dict[str, float]]:
        """For each shard of a section, the measure of each group."""
        groups = list(dict.fromkeys(stream.group for stream in section.streams))
        laps = [(lap.stream, lap.start, lap.size, lap.salt) for lap in section.laps]
        details = [groups, laps, xxhash.xxh3_128_hexdigest(section.cuts.tobytes())]
        totals = self._ask("shards", section.pieces, details, lambda: self._by_shard(section, groups).ravel())
        return [dict(zip(groups, own, strict=True)) for own in totals.reshape(section.shards, -1).tolist()]

    def _ask(self, kind: str, pieces: Pieces, details: object, work_out: Callable[[], NDArray[Any]]) -> Floats:
        """Look an answer up, or work it out. The scans' keys stand for the numbers of the spans, which may change."""
        unnumbered = pieces.copy()
        unnumbered["span"] = 0
        content = xxhash.xxh3_128_hexdigest(self._keys[pieces["span"]].tobytes() + unnumbered.tobytes())
        return self._answers.get(disk.digest(kind, self._seed, content, details), work_out)

    def _walk(self, pieces: Pieces) -> Iterator[tuple[Assignment, Ints, Floats]]:
        """The rows of these pieces, some at a time. Also gives the indices of their pieces, and their measures."""
        numbered = pieces.copy()
        numbered["shard"] = np.arange(len(pieces))
        numbered = numbered[numbered["span"].argsort(kind="stable")]
        numbers, starts = np.unique(numbered["span"], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(numbered, starts[1:]), strict=False):
            span: Span = self._spans[number]
            walker = SpanWalker(span, own, self._seed)
            for start in range(span.start, span.stop, STEP_ROWS):
                block = self._scanned[number].rows.load(start - span.start, start - span.start + STEP_ROWS)
                for assignment in walker.assignments(start, start + STEP_ROWS):
                    yield assignment, assignment.pieces["shard"], block[assignment.file_rows - start]

    def _add_up(self, pieces: Pieces) -> Floats:
        totals = np.zeros(len(pieces))
        for assignment, indices, values in self._walk(pieces):
            edges = measured.running_totals(values)
            totals[indices] += edges[assignment.stops] - edges[assignment.starts]
        return totals

    def _rows_up_to(self, pieces: Pieces, marks: Floats) -> Ints:
        """For each piece, how many of its first rows come nearest to its mark."""
        rows, lacking = np.zeros(len(pieces), np.int64), marks.copy()
        for assignment, indices, values in self._walk(pieces):
            edges, starts, stops = measured.running_totals(values), assignment.starts, assignment.stops
            rows[indices] += measured.nearest(edges, edges[starts] + lacking[indices]).clip(starts, stops) - starts
            lacking[indices] -= edges[stops] - edges[starts]
        return rows

    def _priorities(self, pieces: Pieces, offsets: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The priorities of the rows of whole pieces, and their measures."""
        ranked = pieces.copy()
        ranked["position"] = 0  # The walk then tells how many of a piece's rows it has passed.
        for assignment, indices, values in self._walk(ranked):
            (piece,), (index,) = assignment.pieces, indices
            rows, salt = (
                int(piece["label_rows"]),
                subset_salt(self._seed, self._spans[piece["span"]], int(piece["label"])),
            )
            numbers = keyed.permuted(piece["position"] + np.arange(len(values)), rows, salt)
            yield (numbers + offsets[index]) / rows, values

    def _threshold(self, pieces: Pieces, offsets: Floats, wanted: float) -> float:
        """The priority below which the rows have the `wanted` measure. Each pass narrows it down with a histogram."""
        low, width, lacking = 0.0, 1.0, wanted
        for _ in range(_MOST_PASSES):
            width /= _BINS
            totals, rows = np.zeros(_BINS), np.zeros(_BINS, np.int64)
            for priorities, values in self._priorities(pieces, offsets):
                bins = np.floor((priorities - low) / width).astype(np.int64)
                inside = (bins >= 0) & (bins < _BINS)
                np.add.at(totals, bins[inside], values[inside])
                np.add.at(rows, bins[inside], 1)
            edges = measured.running_totals(totals)
            best = int(measured.nearest(edges, np.array([lacking]))[0])
            crossing = min(int(edges.searchsorted(lacking, "right")) - 1, _BINS - 1)
            threshold = low + best * width
            if rows[crossing] <= 1 or abs(edges[best] - lacking) <= _NEAR_ENOUGH * wanted:
                break
            low, lacking = low + crossing * width, lacking - edges[crossing]
        return threshold

    def _by_shard(self, section: Section, groups: list[str]) -> Floats:
        """The measure of each shard (axis 0) and group (axis 1)."""
        totals, pieces = np.zeros((section.shards, len(groups))), section.pieces
        number_of = {group: number for number, group in enumerate(groups)}
        span_groups = np.array([number_of[span.source.group] for span in self._spans])
        if not section.laps:
            np.add.at(totals, (pieces["shard"], span_groups[pieces["span"]]), self._add_up(pieces))
            return totals
        for assignment, _, values in self._walk(pieces):
            for piece, start, stop in zip(assignment.pieces, assignment.starts, assignment.stops, strict=True):
                shards = section.shards_of_lap(piece["lap"], piece["position"] + np.arange(stop - start))
                np.add.at(totals[:, span_groups[piece["span"]]], shards, values[start:stop])
        return totals
