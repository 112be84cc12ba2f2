"""Rules that cut one stream into parts. Each gives the parts' boundaries, from 0 to the stream's end.

They are the planner's arithmetic behind the setting `cuts`, and for keeping entities whole.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from shardmix.errors import InputError
from shardmix.plan.keyed import Ints

Interval = tuple[Fraction, Fraction]


def rows_in(rows: int, interval: Interval) -> tuple[int, int]:
    """Give the rows [start, stop) that a `load_range` selects from a file of `rows` rows."""
    low, high = interval
    return rows * low.numerator // low.denominator, rows * high.numerator // high.denominator


def weaver(files: Sequence[int], interval: Interval, parts: int) -> list[int]:
    """Cut as weaver does: every part gets the same number of files, which may be a fraction.

    `files` has the rows of each file, of which only `interval` is used. The cuts count those used rows.
    """
    cuts = []
    passed_files, passed_rows = 0, 0  # the files that lie wholly before the cut, and their selected rows
    for part in range(parts + 1):
        whole_files, remainder = divmod(len(files) * part, parts)
        for rows in files[passed_files:whole_files]:
            start, stop = rows_in(rows, interval)
            passed_rows += stop - start
        passed_files = whole_files
        within_file = _leading_rows(files[whole_files], interval, Fraction(remainder, parts)) if remainder else 0
        cuts.append(passed_rows + within_file)
    return cuts


def _leading_rows(rows: int, interval: Interval, share: Fraction) -> int:
    """Count the rows in the first `share` of `interval`, in a file of `rows` rows."""
    low, high = interval
    start, stop = rows_in(rows, (low, low + share * (high - low)))
    return stop - start


def catboost(rows: int, parts: int, old: bool, edges: Ints | None = None) -> list[int]:
    """Cut `rows` rows as CatBoost's `NCB::Split` does, or with `old` by its older rule.

    `edges` are the boundaries of the entities, if there are any. A cut then moves forward to the next of them.
    """
    cuts = [0]
    for part in range(1, parts):
        spare = edges is None and part <= rows % parts
        aim = rows * part // parts if old else cuts[-1] + rows // parts + spare
        cuts.append(aim if edges is None else int(edges[edges.searchsorted(min(aim, rows))]))
    cuts.append(rows)
    if any(start >= stop for start, stop in pairwise(cuts)):
        raise InputError(f"not enough objects for {parts:,} parts by CatBoost's rule. Use cuts: rows, or fewer shards.")
    return cuts


def balanced(edges: Ints, parts: int) -> list[int]:
    """Cut a row of items so that the largest part is as small as it can be, and then the smallest as large.

    `edges` are the rising boundaries of the items, and the cuts are indices into them. There must be at least as many
    items as parts.
    """
    marks = np.ascontiguousarray(edges, np.int64).data  # indexing this is far quicker than indexing an array
    total, heaviest = marks[-1], int(np.diff(edges).max())
    upper_limits = range(max(heaviest, -(-total // parts)), total // parts + heaviest + 2)
    most = upper_limits[bisect_left(upper_limits, True, key=lambda limit: _within(marks, parts, 0, limit) is not None)]
    lower_limits = range(1, total // parts + 1)
    least = bisect_left(lower_limits, True, key=lambda low: _within(marks, parts, low, most) is None)
    cuts = _within(marks, parts, least, most)
    assert cuts is not None
    return cuts


def _within(marks: Sequence[int], parts: int, least: int, most: int) -> list[int] | None:
    """Find the earliest cuts that give every part a size from `least` to `most`, or None if there are none.

    A part that is too small pushes its end forward, and one that is too large pulls its start forward. Cuts only ever
    advance, so they either come to rest or run over an end.
    """
    last = len(marks) - 1
    cuts = [0] * parts + [last]
    pending = list(range(parts))[::-1]
    while pending:
        part = pending.pop()
        start, stop = marks[cuts[part]], marks[cuts[part + 1]]
        if stop - start < least:
            cuts[part + 1] = bisect_left(marks, start + least)
            if cuts[part + 1] > last:
                return None
            pending += [part + 1, part] if part + 1 < parts else []
        elif stop - start > most:
            if part == 0:
                return None
            cuts[part] = bisect_right(marks, stop - most - 1)
            pending += [part - 1, part]
    return cuts
