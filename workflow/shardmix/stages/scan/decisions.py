"""Deciding for each row whether it is selected, and which split, class and bin it has.

Scan jobs apply this to each batch of rows and record the outcome. The deep check applies it again.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix import formats
from shardmix.columns import sql
from shardmix.errors import InputError
from shardmix.model.layout import Layout
from shardmix.model.scan_results import NO_SPLIT
from shardmix.model.scan_rules import HASH_RANGE, ScanRules, ScanUnit, in_two_splits
from shardmix.model.sources import Source
from shardmix.plan.keyed import Hashes, Ints
from shardmix.stages import rows, weighting
from shardmix.stages.scan import keys

_MAX_MEASURE = 1e30  # No sum of these overflows.


class RowCells(NamedTuple):
    """The cell of `reweight` that each row falls into, before resampling drops any."""

    splits: Ints
    classes: Ints
    bins: Ints


@dataclass
class Decisions:
    """What becomes of a batch of rows. The frame and all arrays cover only the rows that meet the conditions."""

    frame: pl.DataFrame
    selected: Ints  # the places of those rows in the batch
    splits: Ints  # NO_SPLIT for a row that is outside the load_range, in no split, or dropped by resampling
    flow: dict[str, int] = field(default_factory=dict)  # the rows that are left after each step
    split_keys: Hashes | None = None
    cells: RowCells | None = None
    measures: np.ndarray | None = None  # 0 for a row without a split


def decide(table: pa.Table, source: Source, start: int, rules: ScanRules, kept: np.ndarray | None = None) -> Decisions:
    """Apply the rules to `table`, which holds the rows of `source` from `start` on.

    Under `dedupe`, only the rows in the mask `kept` go on to the splits.
    """
    decisions, inside = select(table, source, start, rules, kept)
    _assign_splits(decisions, source, start, len(table), rules, inside)
    decisions.flow["splits"] = _rows_in_splits(decisions)
    if rules.weights:
        in_splits = decisions.splits != NO_SPLIT
        classes, bins = weighting.cells(decisions.frame, rules.weights, source, in_splits)
        decisions.cells = RowCells(decisions.splits.copy(), classes, bins)
        if rules.seed is not None:
            hashes = keys.hash_rows(source.identity, start, start + len(table), rules.seed, "resample")
            weights = weighting.row_weights(decisions.frame, classes, bins, rules.weights, source, in_splits)
            _resample(decisions, rules, hashes[decisions.selected], weights)
            decisions.flow["resample"] = _rows_in_splits(decisions)
    if rules.measure:
        decisions.measures = _measures(decisions, rules.measure, source, start)
    return decisions


def _measures(decisions: Decisions, text: str, source: Source, start: int) -> np.ndarray:
    """Compute the measure of the rows that have a split, and refuse a value that cannot be added up."""
    in_splits = decisions.splits != NO_SPLIT
    values = sql.evaluate(text, decisions.frame, source.path, in_splits)
    measures = np.where(in_splits, values.cast(pl.Float64).to_numpy(), 0.0)
    if len(wrong := np.flatnonzero(~((measures >= 0) & (measures <= _MAX_MEASURE)))):
        value = values[int(wrong[0])]
        raise InputError(
            f"measure: `{sql.shortened(text)}` is {'null' if value is None else value} in row "
            f"{start + int(decisions.selected[wrong[0]]):,} of {source.path}, and should be a number from 0 to "
            f"{_MAX_MEASURE:g}. Drop such rows with where, or give them a value, as in COALESCE(…, 0) for a null."
        )
    return measures


def select(
    table: pa.Table, source: Source, start: int, rules: ScanRules, kept: np.ndarray | None = None
) -> tuple[Decisions, np.ndarray]:
    """Keep the rows that meet the conditions and are in the mask `kept`, and derive their columns.

    Gives decisions with no splits yet, and a mask of the kept rows that are inside the `load_range`.
    """
    texts, names = rules.looks_at()
    frame = rows.frame_of(table, source, {}, [*texts, *rules.derive.values()], names)
    selected = np.arange(len(table))
    range_start, range_stop = rules.rows
    inside = (selected + start >= range_start) & (selected + start < range_stop)
    flow = {"load_range": int(inside.sum())}
    for setting, text in rules.conditions.items():
        # A column is derived as late as possible, so that it cannot fail on rows that are already left out.
        frame = rows.with_derived(frame, source, rules.derived_for([text], []), inside)
        met = sql.meets(text, frame, source.path, inside)
        frame, selected, inside = frame.filter(met), selected[met], inside[met]
        flow[setting] = int(inside.sum())
    if kept is not None:
        stays = kept[selected]
        frame, selected, inside = frame.filter(stays), selected[stays], inside[stays]
        flow["dedupe"] = int(inside.sum())
    frame = rows.with_derived(frame, source, rules.derive, inside)
    return Decisions(frame, selected, np.full(len(selected), NO_SPLIT), flow), inside


def _resample(decisions: Decisions, rules: ScanRules, hashes: Hashes, weights: np.ndarray) -> None:
    """In the splits that are resampled, keep each row with the probability of its weight. Its hash is the draw."""
    dropped = keys.unit_interval(hashes) / HASH_RANGE >= weights
    resampled = np.array([*(split.resampled for split in rules.splits), False])  # NO_SPLIT picks the last entry.
    decisions.splits[dropped & resampled[decisions.splits]] = NO_SPLIT


def _rows_in_splits(decisions: Decisions) -> int:
    return int((decisions.splits != NO_SPLIT).sum())


def key_hashes(decisions: Decisions, name: str, source: Source, start: int) -> Hashes:
    """Hash the column `name` of the selected rows, and refuse a null or NaN. `source` and `start` locate such a row."""
    column = decisions.frame[name]
    blank = (column.fill_nan(None) if column.dtype.is_float() else column).is_null()
    if blank.any():
        raise InputError(
            f"The key '{name}' is null or NaN in row "
            f"{start + int(decisions.selected[blank.arg_max() or 0]):,} of {source.path}. "
            f"Drop such rows with where: {name} IS NOT NULL, or choose another key."
        )
    return keys.hash_keys(column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()))


def _assign_splits(
    decisions: Decisions, source: Source, start: int, count: int, rules: ScanRules, inside: np.ndarray
) -> None:
    """Fill in `decisions.splits` for the rows in the mask `inside`, and refuse a row that two splits claim.

    The batch had `count` rows before the selection, and begins at row `start` of the source.
    """
    numbers = decisions.selected + start
    hashes = None
    if rules.split_key:
        hashes = decisions.split_keys = key_hashes(decisions, rules.split_key, source, start)
    elif any(split.hashes for split in rules.splits):
        hashes = keys.hash_rows(source.identity, start, start + count, "split")[decisions.selected]
    places = numbers if hashes is None else keys.unit_interval(hashes).astype(np.int64)
    for index, split in enumerate(rules.splits):
        if split.where:
            matched = sql.meets(split.where, decisions.frame, source.path, inside) & inside
        else:
            values = places if split.hashes else numbers
            low, high = split.hashes or split.rows or (0, 0)
            matched = (values >= low) & (values < high) & inside
        if len(twice := np.flatnonzero(matched & (decisions.splits != NO_SPLIT))):
            raise in_two_splits(
                source, int(numbers[twice[0]]), rules.splits[decisions.splits[twice[0]]].name, split.name
            )
        decisions.splits[matched] = index


def value_at(unit: ScanUnit, layout: Layout, row: int, name: str) -> str:
    """Read the column `name` in one row of the unit's source, and give the value as a message shows it."""
    batch = next(rows.read(unit.source, rows.schema_of(layout, unit.columns), row, row + 1, formats.no_room))
    return repr(rows.frame_of(batch.table, unit.source, unit.rules.derive, [], [name])[name][0])
