"""Finding each row's class, bin and weight under `reweight`. Scans, mix jobs, tallies and the deep check share this.

Under `method: weaver` every choice is weaver's, down to the precision in which a value is compared with an edge.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from shardmix.columns import sql
from shardmix.errors import InputError
from shardmix.model.layout import Weights
from shardmix.model.scan_results import NO_CLASS, NO_VALUE, OUTSIDE_BINS
from shardmix.model.sources import Source
from shardmix.plan.keyed import Ints


def cells(
    frame: pl.DataFrame, weights: Weights, source: Source, relevant: np.ndarray | None = None
) -> tuple[Ints, Ints]:
    """Place each row in the table of weights. Gives the numbers of the rows' classes, and those of their bins.

    A row has the first class that it meets, or under weaver the last, or else `NO_CLASS`. The bins of several columns
    are numbered as one flat array. A NaN or a null gives `NO_VALUE`, and a value beyond the edges `OUTSIDE_BINS`.
    """
    classes = np.full(len(frame), NO_CLASS)
    for number, members in enumerate(class_members(frame, weights, source, relevant)):
        classes[members] = number
    if weights.weaver:
        return classes, _bins_as_weaver(frame, weights)
    return classes, _bins([frame[name].cast(pl.Float64).to_numpy() for name in weights.bins], weights)


def class_members(
    frame: pl.DataFrame, weights: Weights, source: Source, relevant: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """A mask of the rows of each class. Only under weaver can a row be in several."""
    is_open = np.ones(len(frame), bool)
    for name, text in weights.classes.items():
        if text:
            members = is_open & sql.meets(text, frame, source.path, is_open if relevant is None else is_open & relevant)
        else:
            members = is_open & (name == source.group)
        if not weights.weaver:
            is_open = is_open & ~members
        yield members


def _flat_bins(columns: list[np.ndarray], weights: Weights) -> Ints:
    """The bin of each row, where a value beyond the edges has the nearest one, and a NaN the last."""
    bins = np.zeros(len(columns[0]), np.int64)
    for values, edges in zip(columns, weights.bins.values(), strict=True):
        bins = bins * (len(edges) - 1) + np.searchsorted(edges[1:-1], values, "right")
    return bins


def _bins(columns: list[np.ndarray], weights: Weights) -> Ints:
    """Values are compared with the outer edges in their own precision, and with the inner ones as float64."""
    outside, unknown = np.zeros(len(columns[0]), bool), np.zeros(len(columns[0]), bool)
    for values, edges in zip(columns, weights.bins.values(), strict=True):
        outside |= (values < edges[0]) | (values > edges[-1])
        unknown |= np.isnan(values)
    return np.where(unknown, NO_VALUE, np.where(outside, OUTSIDE_BINS, _flat_bins(columns, weights)))


def _bins_as_weaver(frame: pl.DataFrame, weights: Weights) -> Ints:
    assert weights.weaver
    columns = [frame[name].to_numpy() for name in weights.bins]
    return _flat_bins(columns, weights) if weights.weaver.keeps_outside else _bins(columns, weights)


def histogram_bins_as_weaver(frame: pl.DataFrame, weights: Weights) -> Ints:
    """The bin in which weaver's histograms count each row, or a negative number.

    weaver moves a value onto an outer edge in the value's precision, and then bins it as float64. So where float32
    rounds an edge outwards, those rows get a weight and are not counted.
    """
    assert weights.weaver
    columns = [frame[name].to_numpy() for name in weights.bins]
    if weights.weaver.keeps_outside:
        edges = weights.bins.values()
        columns = [np.clip(values, own[0], own[-1]) for values, own in zip(columns, edges, strict=True)]
    return _bins([values.astype(np.float64) for values in columns], weights)


def base_weights(frame: pl.DataFrame, weights: Weights, source: Source, relevant: np.ndarray) -> np.ndarray:
    """The `base_weight` of the rows in the mask `relevant`, and 1 for the others or where there is none."""
    text = weights.weaver.base_weight if weights.weaver else None
    if not text:
        return np.ones(len(frame))
    values = np.where(relevant, sql.evaluate(text, frame, source.path, relevant).cast(pl.Float64).to_numpy(), 1.0)
    if not (np.abs(values) < 1e30).all():
        raise InputError(
            f"reweight.base_weight: `{sql.shortened(text)}` is null, NaN or beyond 1e30 in a row of {source.path}. "
            "Drop such rows with where, or give them a value, as in COALESCE(…, 0) for a null."
        )
    return values


def row_weights(
    frame: pl.DataFrame, classes: Ints, bins: Ints, weights: Weights, source: Source, relevant: np.ndarray | None = None
) -> np.ndarray:
    """Look up each row's weight by what `cells` gave. A row without a class or a bin weighs 0."""
    has_cell = (classes >= 0) & (bins >= 0)
    found = np.where(has_cell, weights.as_array[classes, bins.clip(0)], np.float32(0))
    if weights.weaver and weights.weaver.base_weight:
        found *= base_weights(frame, weights, source, has_cell if relevant is None else has_cell & relevant)
    return found
