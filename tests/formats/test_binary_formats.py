"""Parquet, Arrow and images: a reader gives all of a file, or names what it leaves out."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import kit
import shardmix


def as_bytes(table, form="file", rows=None):
    sink = pa.BufferOutputStream()
    if form == "parquet":
        pq.write_table(table, sink, write_page_index=True, compression="none")
    else:
        with (pa.ipc.new_file if form == "file" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


TWINS = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], names=["a", "a"])
UNION = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ([[1], [2]], "two columns called 'x'"),
        ([TWINS], "two members called 'x.a'"),
        ([pa.ListArray.from_arrays([0, 1], UNION)], "a union in 'x'"),
    ],
)
def test_columns_that_cannot_be_read_are_named_and_can_be_dropped(columns, words):
    Path("a.arrow").write_bytes(as_bytes(pa.table([*columns, [7]], names=["x"] * len(columns) + ["n"])))
    assert f"a.arrow has {words}" in kit.refusal({"a": "a.arrow"})
    assert kit.checked({"a": "a.arrow"}, exclude_columns=["x"]).table().to_pydict() == {"n": [7]}


@pytest.mark.parametrize("form", ["parquet", "file", "stream"])
def test_files_joined_end_to_end(form):
    path = Path("a.parquet" if form == "parquet" else "a.arrow")
    first, second = (as_bytes(pa.table({"n": [number], "s": ["PAR1PAR1 ARROW1ARROW1"]}), form) for number in (1, 2))
    path.write_bytes(first + second)
    assert "joined end to end" in kit.refusal({"a": path.name})
    path.write_bytes(second)
    assert shardmix.load(path)["n"].to_list() == [2]


def test_a_stream_that_stops_between_two_batches():
    whole = as_bytes(pa.table({"n": [1, 2, 3]}), "stream", rows=1)
    stream = pa.BufferReader(whole)
    batches = pa.ipc.open_stream(stream)
    for _ in range(2):
        batches.read_next_batch()
    Path("a.arrow").write_bytes(whole[: stream.tell()])
    assert "rows may be missing after the first 2" in kit.run({"a": "a.arrow"}).summary
    Path("a.arrow").write_bytes(whole)
    assert "missing" not in kit.run({"a": "a.arrow"}).summary


def test_encodings_that_parquet_lacks():
    words = ["a", "a", None, "b", "b", "b"]
    runs = pc.run_end_encode(pa.array(words))
    offsets = pa.array(range(7), pa.int32())
    table = pa.table({
        "runs": runs,
        "in_list": pa.ListArray.from_arrays(offsets, runs),
        "in_struct": pa.StructArray.from_arrays([runs], ["w"]),
        "coded": pa.ListArray.from_arrays(offsets, pa.array([5, 6] * 3).dictionary_encode()),
        "hundreds": pa.array([Decimal(300)] * 6, pa.decimal128(5, -2)),
    })  # fmt: skip
    Path("a.arrow").write_bytes(as_bytes(table, rows=4))
    assert kit.checked({"a": "a.arrow"}, shuffle="none", shards={"count": 2}).table().to_pylist() == table.to_pylist()
    assert shardmix.load("a.arrow", rank=1, world_size=2).to_dicts() == table.to_pylist()[3:]
    assert len(kit.checked({"a": "a.arrow"}, where="runs = 'b'").table()) == 3


def test_types_that_polars_lacks_in_load():
    long = Decimal("1234567890" * 5 + ".25")
    table = pa.table({
        "short": pa.array([Decimal("1.25"), None], pa.decimal256(20, 2)),
        "long": pa.array([long, None], pa.decimal256(60, 2)),
        "lists": pa.array([[long], []], pa.list_(pa.decimal256(60, 2))),
        "india": pa.array([datetime(2024, 1, 1, tzinfo=UTC)] * 2, pa.timestamp("us", "+05:30")),
        "": [1, 2],
    })  # fmt: skip
    kit.write("a.parquet", table)
    frame = shardmix.load("a.parquet", dtype="float32")
    assert frame.to_dict(as_series=False) == table.to_pydict()
    assert frame["short"].dtype == pl.Decimal(20, 2)
    assert shardmix.load("a.parquet", rank=0, world_size=3).columns == table.column_names


@pytest.mark.parametrize("nested", [False, True])
def test_int96_warns_only_where_digits_are_lost(nested):
    def written(last, **options):
        times = pa.array([5000, None, last], pa.timestamp("ns"))
        column = pa.StructArray.from_arrays([pa.array([1] * 3), times], ["n", "t"]) if nested else times
        column = pa.ListArray.from_arrays([0, 1, 1, 3], column) if nested else column
        kit.write("a.parquet", {"at": column}, use_deprecated_int96_timestamps=True, row_group_size=1, **options)
        return kit.checked({"a": "a.parquet"}, shuffle="none"), column

    assert "INT96 times of 'at'" in written(1_000_000_123, store_schema=False)[0].summary
    assert "INT96" not in written(1_000_000_000, store_schema=False)[0].summary
    pq.write_table(pq.read_table("a.parquet"), "again.parquet")
    assert "timestamp[ns]" in str(kit.run({"a": "again.parquet"}, output="again").table().schema)
    result, column = written(1_000_000_123)
    assert "INT96" not in result.summary
    assert result.table()["at"].combine_chunks().equals(column)


def test_int96_from_arrow_beyond_the_year_2262():
    times = [datetime(9999, 12, 31), datetime(2024, 1, 1, 0, 0, 0, 1), datetime(1500, 1, 1)]
    kit.write("a.parquet", {"t": times}, flavor="spark")
    result = kit.checked({"a": "a.parquet"}, shuffle="none")
    assert result.column("t") == shardmix.load("a.parquet")["t"].to_list() == times
    assert "INT96" not in result.summary


def test_an_image_keeps_all_its_frames_and_a_name_that_is_not_utf8():
    images = pytest.importorskip("PIL.Image")
    path = Path(os.fsdecode(b"d/ch\xe8vre/\xff.tiff"))
    path.parent.mkdir(parents=True)
    images.new("L", (2, 2)).save(path, save_all=True, append_images=[images.new("L", (2, 2), 9)])
    expected = {"image": {"bytes": path.read_bytes(), "path": r"ch\xe8vre/\xff.tiff"}, "label": r"ch\xe8vre"}
    assert kit.checked({"a": "d"}).table().to_pylist() == [expected]
