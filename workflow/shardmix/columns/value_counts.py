"""Counting the values of integer and boolean columns, for as long as they are few enough to be labels."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmix.columns.summary import Counts

MOST_VALUES = 256
MOST_LABEL_VALUES = 100_000  # of a column that the config names as a label
_MOST_VALUES_IN_ALL = 2000  # of all other columns together, which keeps a shard's receipt small
_BLOCK = 1 << 16


class ValueCounts:
    """How often each value of one column occurs. Past `most` distinct values it gives up, and costs nothing more."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: Counter[int] | None = Counter()

    def add(self, array: pa.Array) -> None:
        """Include integers or booleans, without nulls."""
        if self._counts is None:
            return
        if pa.types.is_boolean(array.type):
            self._counts += Counter({False: array.false_count, True: array.true_count})
            return
        values = array.to_numpy()
        for start in range(0, len(values), _BLOCK):
            distinct, counts = _distinct(values[start : start + _BLOCK])
            if len(distinct) <= self._most:
                self._counts.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
            if max(len(distinct), len(self._counts)) > self._most:
                self._counts = None
                return

    def stored(self) -> Counts | None:
        """The counts in the order of their values, or None if there were too many."""
        if self._counts is None:
            return None
        return {json.dumps(value): self._counts[value] for value in sorted(self._counts)}


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct values and their counts. Small numbers, as labels mostly are, need no sorting for that."""
    low, high = int(values.min()), int(values.max())
    if low <= -_BLOCK or high >= _BLOCK:
        return np.unique(values, return_counts=True)
    counts = np.bincount(np.subtract(values, low, dtype=np.intp, casting="unsafe"))
    (found,) = counts.nonzero()
    return found + low, counts[found]


def within_budget(columns: dict[str, Counts], labels: Collection[str]) -> dict[str, Counts]:
    """Leave out the columns with the most values, until the others have few enough together. `labels` always stay."""
    kept, values = set(labels), 0
    for name in sorted((name for name in columns if name not in labels), key=lambda name: len(columns[name])):
        values += len(columns[name])
        if values <= _MOST_VALUES_IN_ALL:
            kept.add(name)
    return {name: counts for name, counts in columns.items() if name in kept}
