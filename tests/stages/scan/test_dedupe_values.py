"""Which values `dedupe` takes for equal. Each case lists values that all differ, so the oracle is their position."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import kit
from shardmix.model.duplicates import HASHED_ROW
from shardmix.stages.scan.dedupe.matching import firsts
from shardmix.stages.scan.dedupe.value_hash import hash_values

PAIR = pa.struct({"a": pa.int32(), "b": pa.int32()})
WIDE_PAIR = pa.struct({"b": pa.int64(), "a": pa.int64()})
GRID = pa.list_(pa.list_(pa.int8(), 2), 2)
# Distinct values, with two types that can hold them.
CASES = {
    "text": (["", "a", "a\0", "A", "é", "e\u0301"], pa.dictionary(pa.int8(), pa.string()), pa.large_string()),
    "bytes": ([b"\0\0", b"\0\1", b"\1\0"], pa.binary(2), pa.binary()),
    "integers": ([0, 1, -1, 127, -128], pa.int8(), pa.int64()),
    "large integers": ([0, 2**53, 2**53 + 1, 2**63, 2**64 - 1], pa.uint64(), pa.uint64()),
    "whole floats": ([0, 3, -3], pa.int16(), pa.float64()),
    "floats": ([0.0, 0.5, -0.5, 2.0**64, -(2.0**63), np.inf, -np.inf, np.nan], pa.float32(), pa.float64()),
    "booleans": ([False, True], pa.bool_(), pa.bool_()),
    "decimals": ([Decimal(0), Decimal("1.5"), Decimal(15)], pa.decimal128(5, 1), pa.decimal256(50, 3)),
    "instants": ([datetime(1970, 1, 1), datetime(1969, 1, 1, 0, 0, 0, 1000)], pa.timestamp("ms"), pa.timestamp("ns")),
    "dates": ([date(1970, 1, 1), date(1900, 1, 2)], pa.date32(), pa.date32()),
    "times": ([time(0), time(0, 0, 0, 1000)], pa.time32("ms"), pa.time64("us")),
    "durations": ([timedelta(0), timedelta(-1)], pa.duration("ms"), pa.duration("us")),
    "lists": ([[], [None], [0], [0, 0], [1, 2], [2, 1]], pa.list_(pa.int8()), pa.large_list(pa.int64())),
    "nested lists": ([[[1], [2]], [[1, 2]], [[1, 2], []], [[], [1, 2]]], *[pa.list_(pa.list_(pa.int8()))] * 2),
    "tensors": ([[[1, 2], [3, 4]], [[1, 3], [2, 4]], [[3, 4], [1, 2]]], GRID, GRID),
    "structs": ([{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 1}, {"b": 1}, {}], PAIR, WIDE_PAIR),
    "maps": ([[], [("a", 1)], [("a", None)], [("b", 1)]], *[pa.map_(pa.string(), pa.int8())] * 2),
}


def hashes(*columns):
    return list(zip(*(half.tolist() for half in hash_values(columns)), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_the_hash_is_of_values_and_not_of_types_or_slices(name, monkeypatch):
    values, narrow, wide = CASES[name]
    values = [*values, None]
    expected = hashes(pa.array(values, narrow))
    assert len({high for high, _ in expected}) == len({low for _, low in expected}) == len(values)
    array = pa.array(values, wide)
    monkeypatch.setattr("shardmix.stages.scan.dedupe.value_hash._ELEMENTS_AT_ONCE", 3)
    assert hashes(array) == expected
    assert [hashes(array[row : row + 1])[0] for row in range(len(values))] == expected


@pytest.mark.parametrize("name", CASES)
def test_runs_and_deep_checks_over_files_of_different_types(name):
    values, narrow, wide = CASES[name]
    values = values if name == "tensors" else [*values, None]  # Parquet cannot read a null in place of a tensor.
    picks = np.random.default_rng(0).integers(len(values), size=60).tolist()
    for start, stop, kind in [(0, 4, narrow), (4, 60, wide)]:
        column = pa.array([values[pick] for pick in picks[start:stop]], kind)
        kit.write(f"data/{start}.parquet", {"id": range(start, stop), "value": column}, row_group_size=9)
    result = kit.checked({"a": "data"}, dedupe="value", where="id % 5 != 1")
    seen = {pick: row for row, pick in reversed(list(enumerate(picks))) if row % 5 != 1}
    assert sorted(result.column()) == sorted(seen.values())
    assert ("have only nulls in its columns" in result.summary) == (None in values)


def test_all_nans_are_equal_and_so_are_both_zeros():
    numbers = np.array([0x7FF8 << 48, (0xFFF8 << 48) + 1, 0, 1 << 63], np.uint64).view(np.float64)
    kit.write("a.parquet", {"id": range(4), "x": numbers, "xs": [[x] for x in numbers]}, use_dictionary=False)
    assert sorted(kit.checked({"a": "a.parquet"}, dedupe=["x", "xs"]).column()) == [0, 2]


def test_the_border_between_columns_counts():
    pairs = [("ab", "c"), ("a", "bc"), ("c", "ab"), ("abc", ""), ("abc", None), (None, "abc"), ("a", "a"), ("b", "b")]
    first, second = zip(*pairs * 2, strict=True)
    kit.write("a.parquet", {"id": range(16), "first": first, "second": second})
    assert sorted(kit.checked({"a": "a.parquet"}, dedupe=["first", "second"]).column()) == list(range(8))


def test_groups_may_derive_a_column_in_different_types():
    kit.write("a.parquet", {"id": [0, 1], "n": [1, 2]})
    kit.write("b.parquet", {"id": [2, 3], "n": [4, 5]})
    derive = {"a": "CAST(n AS SMALLINT)", "b": "n * 0.5"}
    groups = {name: {"files": f"{name}.parquet", "derive": {"key": text}} for name, text in derive.items()}
    assert sorted(kit.checked(groups, dedupe="key").column()) == [0, 1, 3]


def test_hashes_that_share_one_half_stay_apart():
    hashed = np.array([(5, 1, 0), (5, 2, 1), (5, 1, 2), (4, 2, 3), (5, 2, 4)], HASHED_ROW)
    assert firsts(hashed).tolist() == [3, 0, 1]


def test_the_hash_never_changes():
    """Caches hold it. These are the values with which it was first released."""
    columns = [pa.array(values[1:2], kind) for values, kind, _ in CASES.values()]
    assert hashes(*columns) == [(17805203063329177125, 6862668570625787499)]
