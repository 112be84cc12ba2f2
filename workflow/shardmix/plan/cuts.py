"""Rules that cut one stream into parts. Each gives the parts' boundaries, from 0 to the stream's end."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from shardmix.errors import InputError
from shardmix.plan.keyed import Ints

Interval = tuple[Fraction, Fraction]


def rows_in(rows: int, interval: Interval) -> tuple[int, int]:
    """The rows [start, stop) of a file that a `load_range` selects."""
    low, high = interval
    return rows * low.numerator // low.denominator, rows * high.numerator // high.denominator


def weaver(files: Sequence[int], interval: Interval, parts: int) -> list[int]:
    """Give every part the same number of files, counting fractions of a file's `interval`."""
    low, high = interval
    base, step = low.numerator * high.denominator, high.numerator * low.denominator - low.numerator * high.denominator
    scale = low.denominator * high.denominator * parts
    cuts, before, index = [], 0, 0
    for part in range(parts + 1):
        whole, fraction = divmod(len(files) * part, parts)
        for rows in files[index:whole]:
            start, stop = rows_in(rows, interval)
            before += stop - start
        index = whole
        rows = files[index] if fraction else 0
        cuts.append(before + rows * (base * parts + step * fraction) // scale - rows * base * parts // scale)
    return cuts


def catboost(rows: int, parts: int, old: bool, edges: Ints | None = None) -> list[int]:
    """CatBoost's `NCB::Split`. `edges` are the boundaries of the entities, if there are any."""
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
    """Indices into the rising `edges` that make the largest part smallest, and then the smallest largest.

    There must be at least as many items as parts.
    """
    marks = np.ascontiguousarray(edges, np.int64).data  # indexing this is far quicker than indexing an array
    total, heaviest = marks[-1], int(np.diff(edges).max())
    limits = range(max(heaviest, -(-total // parts)), total // parts + heaviest + 2)
    most = limits[bisect_left(limits, True, key=lambda limit: _within(marks, parts, 0, limit) is not None)]
    floors = range(1, total // parts + 1)
    least = bisect_left(floors, True, key=lambda low: _within(marks, parts, low, most) is None)
    cuts = _within(marks, parts, least, most)
    assert cuts is not None
    return cuts


def _within(marks: Sequence[int], parts: int, least: int, most: int) -> list[int] | None:
    """The earliest cuts with every part from `least` to `most`, or None.

    A part that is too small pushes its end forward, and one that is too large pulls its start forward. Cuts
    only ever advance, so they either settle or run over an end.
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
