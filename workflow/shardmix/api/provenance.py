"""The columns that `load(provenance=True)` adds: each row's file, and its number in that file.

They have the names and the values that a run gives them. There is no `_group`, since `load` has no groups.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shardmix.errors import InputError
from shardmix.model.layout import PROVENANCE
from shardmix.model.sources import Span
from shardmix.storage import file_names

_, FILE, ROW = PROVENANCE


def refuse_clash(names: Collection[str]) -> None:
    for name in (FILE, ROW):
        if name in names:
            raise InputError(f"provenance adds the column '{name}', which exists. Name the others with columns=.")


def to_frame(frame: pl.DataFrame, share: Sequence[Span]) -> pl.DataFrame:
    """Add the provenance to a frame with the rows of `share`."""
    files = pl.Series(FILE, _names(share), pl.String).gather(_spans_of_rows(share))
    return frame.hstack([files, pl.Series(ROW, _numbers(share))])


def to_arrays(columns: Mapping[str, NDArray[Any]], share: Sequence[Span]) -> dict[str, NDArray[Any]]:
    """Add the provenance to arrays with the rows of `share`."""
    return {**columns, FILE: np.array(_names(share), object)[_spans_of_rows(share)], ROW: _numbers(share)}


def _names(share: Sequence[Span]) -> list[str]:
    return [file_names.as_text(span.source.name) for span in share]


def _spans_of_rows(share: Sequence[Span]) -> NDArray[np.int64]:
    """For each row, the index of its span."""
    return np.repeat(np.arange(len(share)), np.array([span.stop - span.start for span in share], np.int64))


def _numbers(share: Sequence[Span]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *(np.arange(span.start, span.stop) for span in share)])
