"""Files whose columns differ, and the metadata that goes with them."""

import json
from itertools import permutations

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit


def mixed(*tables, **settings):
    for index, table in enumerate(tables):
        kit.write(f"d/f{index}.parquet", table)
    return kit.checked({"a": "d"}, shuffle="none", **settings).table()


def test_columns_are_aligned_by_name():
    assert mixed({"a": [1], "b": ["x"]}, {"b": ["y"], "a": [2]}).to_pydict() == {"a": [1, 2], "b": ["x", "y"]}


def test_a_column_in_some_files():
    tables = {"a": [1], "b": [[1.5]]}, {"a": [2]}
    assert mixed(*tables, schema="union").to_pydict() == {"a": [1, 2], "b": [[1.5], None]}
    assert mixed(*tables, schema="common").column_names == ["a"]
    assert mixed(*tables, exclude_columns=["b"]).column_names == ["a"]
    message = kit.refusal({"a": "d"})
    assert all(word in message for word in ("'b'", "f0.parquet", "f1.parquet", "schema: union"))


def test_a_required_struct_in_some_files():
    kind = pa.struct([pa.field("x", pa.int8(), False), pa.field("l", pa.list_(pa.string()), False)])
    table = mixed({"a": [1], "s": pa.array([{"x": 1, "l": ["k"]}], kind)}, {"a": [2]}, schema="union")
    assert table["s"].to_pylist() == [{"x": 1, "l": ["k"]}, None]


def test_struct_members_follow_the_schema_rule():
    tables = {"s": [{"x": 1, "y": "a"}]}, {"s": [{"x": 2}]}
    assert mixed(*tables, schema="union")["s"].to_pylist() == [{"x": 1, "y": "a"}, {"x": 2, "y": None}]
    assert mixed(*tables, schema="common")["s"].to_pylist() == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    ("kinds", "value", "wide"),
    [
        ([pa.int32(), pa.int64()], 7, pa.int64()),
        ([pa.float32(), pa.float64()], 0.5, pa.float64()),
        ([pa.uint32(), pa.int32(), pa.float32()], 7, pa.float64()),
        ([pa.uint8(), pa.int8()], 7, pa.int16()),
        ([pa.list_(pa.int8()), pa.large_list(pa.int32())], [1], pa.large_list(pa.int32())),
        ([pa.string(), pa.dictionary(pa.int8(), pa.string())], "x", pa.large_string()),
    ],
)
def test_widening_in_any_order(kinds, value, wide):
    for order in permutations(kinds):
        column = mixed(*({"x": pa.array([value], kind)} for kind in order))["x"]
        assert column.type == wide or (wide == pa.large_string() and column.type == pa.string())
        assert column.to_pylist() == [value] * len(kinds)


@pytest.mark.parametrize("other", [[1.5], ["1"], pa.array([1], pa.uint64())])
def test_types_that_do_not_mix(other):
    kit.write("d/f0.parquet", {"x": [1]})
    kit.write("d/f1.parquet", {"x": other})
    message = kit.refusal({"a": "d"})
    assert all(word in message for word in ("'x'", "int64", "f0.parquet", "f1.parquet"))


def test_null_columns_take_the_other_type():
    table = mixed({"x": pa.nulls(1), "l": [[]]}, {"x": pa.array([3], pa.int16()), "l": [["a"]]})
    assert table.schema.types == [pa.int16(), pa.list_(pa.string())]
    assert table.to_pydict() == {"x": [None, 3], "l": [[], ["a"]]}


def test_nullability_at_every_depth():
    def schema(outer, inner):
        item = pa.field("item", pa.float32(), inner)
        return pa.schema([pa.field("x", pa.list_(item), outer), pa.field("n", pa.int32(), False)])

    for first, second in [((False, False),) * 2, ((False, False), (True, False)), ((False, True), (False, False))]:
        table = mixed(*(pa.table({"x": [[1.0]], "n": [1]}, schema(*flags)) for flags in (first, second)))
        assert table.schema == schema(first[0] or second[0], first[1] or second[1])
        leaf = pq.read_metadata(kit.published().files()[0]).schema.column(0)
        assert leaf.max_definition_level == 1 + sum(map(max, zip(first, second, strict=True)))


@pytest.mark.parametrize(("each", "index"), [(100, pa.int16()), (50, pa.int8())])
def test_dictionaries(each, index):
    kind = pa.dictionary(pa.int8(), pa.string())
    values = [[f"{file}-{n}" for n in range(each)] for file in "ab"]
    column = mixed(*({"c": pa.array(own, kind)} for own in values))["c"]
    assert column.type == pa.dictionary(index, pa.string())
    assert column.to_pylist() == values[0] + values[1]


def test_ordered_categories_keep_their_order():
    frame = pd.DataFrame({"c": pd.Categorical(["hi", "lo"], ["lo", "mid", "hi"], ordered=True)})
    assert list(mixed(pa.Table.from_pandas(frame)).to_pandas()["c"].cat.categories) == ["lo", "mid", "hi"]


def test_metadata():
    features = {"info": {"features": {"x": {"_type": "Value"}, "y": {"_type": "Value"}}}}
    stale = dict.fromkeys(["pandas", "awkward_array_metadata", "org.apache.spark.sql.parquet.row.metadata"], "{}")
    fields = [pa.field("x", pa.int64(), metadata={"unit": "GeV"}), pa.field("y", pa.int64())]
    tables = [
        pa.table(
            {"x": [1], "y": [2]},
            pa.schema(fields, stale | {"huggingface": json.dumps(features), "by": "us", "run": run}),
        )
        for run in "12"
    ]
    schema = mixed(*tables, columns=["x"]).schema
    assert schema.field("x").metadata == {b"unit": b"GeV"}
    assert schema.metadata.keys() == {b"huggingface", b"by"}
    assert list(json.loads(schema.metadata[b"huggingface"])["info"]["features"]) == ["x"]


def test_pandas_indexes():
    frame = pd.DataFrame({"x": [1, 2, 3]})
    assert mixed(pa.Table.from_pandas(frame), pa.Table.from_pandas(frame.iloc[[2, 0, 1]])).column_names == ["x"]
    named = pa.Table.from_pandas(frame.set_axis(pd.Index([7, 5, 9], name="key")))
    assert mixed(named, named).column_names == ["x", "key"]


def test_column_choice_and_odd_names():
    table = {"^a.*$": [1], "*": [2], "b.c": [3], "part_x": [4], "part_y": [5], "_row": [6]}
    assert mixed(table).to_pydict() == table
    assert mixed(table, columns=["part_*", "b.c"], exclude_columns=["*_y"]).column_names == ["b.c", "part_x"]
    assert "Did you mean 'part_x'" in kit.refusal({"a": "d"}, columns=["prat_x"])
    assert "adds the column '_row'" in kit.refusal({"a": "d"}, provenance=True)
    assert mixed(table, provenance=True, exclude_columns=["_row"])["_row"].to_pylist() == [0]


@pytest.mark.parametrize(
    ("first", "second", "member", "filled"),
    [
        ({"x": 1, "y": 2}, {"x": 3}, "s.y", {"x": 3, "y": None}),
        ([{"t": {"x": 1, "y": 2}}], [{"t": {"x": 3}}], "s.t.y", [{"t": {"x": 3, "y": None}}]),
    ],
)
def test_a_struct_member_in_some_files(first, second, member, filled):
    assert mixed({"s": [first]}, {"s": [second]}, schema="union")["s"].to_pylist() == [first, filled]
    message = kit.refusal({"a": "d"})
    assert all(words in message for words in (f"'{member}' is in", "f0.parquet but not in", "Set schema: union"))
    kit.write("d/f2.parquet", {"s": ["text"]})
    assert "schema: union" not in kit.refusal({"a": "d"})


def test_spellings_of_utc():
    kinds = [pa.timestamp("ms", "+00:00"), pa.timestamp("us", "UTC"), pa.timestamp("ms", "Etc/UTC")]
    column = mixed(*({"t": pa.array([7], kind)} for kind in kinds))["t"]
    assert column.type == pa.timestamp("us", "UTC")
    assert column.cast(pa.int64()).to_pylist() == [7000, 7, 7000]
    for zone in (None, "+01:00"):
        kit.write("d/f3.parquet", {"t": pa.array([7], pa.timestamp("us", zone))})
        assert "f3.parquet" in kit.refusal({"a": "d"})


def test_a_column_without_a_name():
    assert mixed({"": [1], "b": [2]}).to_pydict() == {"": [1], "b": [2]}
