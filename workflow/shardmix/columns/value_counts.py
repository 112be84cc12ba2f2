"""Counting the values of integer and boolean columns, for as long as they are few enough to be labels."""

import json
from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from shardmix.columns.summary import Counts

MOST_VALUES = 256
MOST_LABEL_VALUES = 100_000  # of a column that the config names as a label
_MOST_VALUES_IN_ALL = 2000  # of all other columns together, which keeps a shard's receipt small
_BLOCK = 1 << 16  # values at a time, so that a column of ids is given up early


class ValueCounts:
    """How often each value of one column occurs. Past `most` distinct values it gives up, and costs nothing more."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: Counter[int] | None = Counter()

    def add(self, array: pa.Array) -> None:
        """Include integers or booleans, without nulls."""
        for start in range(0, len(array), _BLOCK):
            if self._counts is None:
                return
            values, counts = pc.value_counts(array.slice(start, _BLOCK)).flatten()
            if len(values) <= self._most:
                self._counts.update(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
            if max(len(values), len(self._counts)) > self._most:
                self._counts = None

    def stored(self) -> Counts | None:
        """The counts in the order of their values, or None if there were too many."""
        if self._counts is None:
            return None
        return {json.dumps(value): self._counts[value] for value in sorted(self._counts)}


def within_budget(columns: dict[str, Counts], labels: Collection[str]) -> dict[str, Counts]:
    """Leave out the columns with the most values, until the others have few enough together. `labels` always stay."""
    kept, values = set(labels), 0
    for name in sorted((name for name in columns if name not in labels), key=lambda name: len(columns[name])):
        values += len(columns[name])
        if values <= _MOST_VALUES_IN_ALL:
            kept.add(name)
    return {name: counts for name, counts in columns.items() if name in kept}
