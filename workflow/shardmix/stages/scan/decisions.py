"""Deciding the fate of each row: selected or not, its split, its class and bin."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from shardmix import formats
from shardmix.errors import InputError
from shardmix.model.layout import Layout
from shardmix.model.scan_rules import HASH_RANGE, ScanRules, ScanUnit, in_two_splits
from shardmix.model.sources import Source
from shardmix.plan.keyed import Hashes, Ints
from shardmix.stages import rows
from shardmix.stages.scan import keys


@dataclass
class Decisions:
    """All arrays cover the rows that meet the conditions, whose places in the table are `selected`."""

    frame: pl.DataFrame
    selected: Ints
    splits: Ints  # -1 outside the load_range, in no split, or dropped by resampling
    flow: dict[str, int] = field(default_factory=dict)
    split_keys: Hashes | None = None
    cells: tuple[Ints, Ints, Ints] | None = None  # split, class and bin, before resampling


def decide(table: pa.Table, source: Source, start: int, rules: ScanRules) -> Decisions:
    """Judge the rows of `source` from `start` on."""
    texts, names = rules.looks_at()
    frame = rows.frame_of(table, source, {}, [*texts, *rules.derive.values()], names)
    selected = np.arange(len(table))
    inside = (selected + start >= rules.rows[0]) & (selected + start < rules.rows[1])
    flow = {"load_range": int(inside.sum())}
    for setting, text in rules.conditions.items():
        # A column is derived as late as possible, so that it cannot fail on rows that are already left out.
        frame = rows.with_derived(frame, source, rules.derived_for([text], []), inside)
        met = rows.meets(frame, text, source, inside)
        frame, selected, inside = frame.filter(met), selected[met], inside[met]
        flow[setting] = int(inside.sum())
    frame = rows.with_derived(frame, source, rules.derive, inside)
    decisions = Decisions(frame, selected, np.full(len(selected), -1), flow)
    _assign_splits(decisions, source, start, len(table), rules, inside)
    flow["splits"] = int((decisions.splits >= 0).sum())
    if rules.weights:
        classes, bins = rows.cells(frame, rules.weights, source, decisions.splits >= 0)
        decisions.cells = decisions.splits.copy(), classes, bins
        if rules.seed is not None:
            hashes = keys.hash_rows(source.identity, start, start + len(table), rules.seed, "resample")[selected]
            lost = keys.unit_interval(hashes) / HASH_RANGE >= rows.row_weights(classes, bins, rules.weights)
            decisions.splits[lost & np.array([*(s.resampled for s in rules.splits), False])[decisions.splits]] = -1
            flow["resample"] = int((decisions.splits >= 0).sum())
    return decisions


def key_hashes(decisions: Decisions, name: str, source: Source, start: int) -> Hashes:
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
    numbers = decisions.selected + start
    hashes = None
    if rules.split_key:
        hashes = decisions.split_keys = key_hashes(decisions, rules.split_key, source, start)
    elif any(split.hashes for split in rules.splits):
        hashes = keys.hash_rows(source.identity, start, start + count, "split")[decisions.selected]
    places = numbers if hashes is None else keys.unit_interval(hashes).astype(np.int64)
    for index, split in enumerate(rules.splits):
        if split.where:
            taken = rows.meets(decisions.frame, split.where, source, inside) & inside
        else:
            values, (low, high) = (places, split.hashes) if split.hashes else (numbers, split.rows or (0, 0))
            taken = (values >= low) & (values < high) & inside
        if len(twice := np.flatnonzero(taken & (decisions.splits >= 0))):
            raise in_two_splits(
                source, int(numbers[twice[0]]), rules.splits[decisions.splits[twice[0]]].name, split.name
            )
        decisions.splits[taken] = index


def value_at(unit: ScanUnit, layout: Layout, row: int, name: str) -> str:
    """One value, for a message."""
    portion = next(rows.read(unit.source, rows.schema_of(layout, unit.columns), row, row + 1, formats.no_room))
    return repr(rows.frame_of(portion.table, unit.source, unit.rules.derive, [], [name])[name][0])
