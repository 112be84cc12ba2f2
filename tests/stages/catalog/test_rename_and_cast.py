"""`rename` and `cast` in whole runs. `tests/columns/test_cast.py` has the rules for single values."""

import json
import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import kit
from shardmix.columns import cast
from shardmix.config import loading
from shardmix.errors import ShardmixError
from shardmix.stages import rows as reading


def rows(result, *names):
    return sorted(zip(*map(result.column, names), strict=True))


def text_file(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def pasted(message):
    """The settings that a message suggests, read as they are once they are in a config file."""
    Path("pasted.yaml").write_text(re.search(r"(rename|cast): \{.*\}", message)[0])
    return loading.read_yaml(Path("pasted.yaml"))


def test_groups_with_other_names_and_types_mix():
    kit.write("a/f.parquet", {"content": ["x", "y"], "score": [1, 2], "pt": [[0.1], []]})
    narrow = pa.array([[2], None], pa.list_(pa.float32()))
    kit.write("b/f.parquet", {"text": ["z", "w"], "score": [0.5, None], "pt": narrow})
    groups = {"a": {"files": "a", "rename": {"content": "text"}}, "b": "b"}
    result = kit.checked(groups, cast={"score": "float64", "pt": "float32"}, where="text <> 'y'", shuffle="global")
    assert rows(result, "text", "score", "pt") == [("w", None, None), ("x", 1, [0.10000000149011612]), ("z", 0.5, [2])]
    assert result.table().schema.types == [pa.string(), pa.float64(), pa.list_(pa.float32())]


def test_a_swap_that_one_group_opts_out_of():
    for group in "ab":
        kit.write(f"{group}/f.parquet", {"g": [group], "x": [1], "y": [2]})
    own = {"files": "b", "rename": {"x": "x", "y": "y"}, "cast": {"x": "int16"}}
    result = kit.checked({"a": "a", "b": own}, rename={"x": "y", "y": "x"}, cast={"x": "int8"})
    assert rows(result, "g", "x", "y") == [("a", 2, 1), ("b", 1, 2)]
    assert result.table().schema.field("x").type == pa.int16()


def test_two_columns_get_one_name_only_in_different_files():
    for name in ("content", "body", "text"):
        kit.write(f"a/{name}.parquet", {name: [name]})
    rename = {"content": "text", "body": "text"}
    assert rows(kit.checked({"a": "a"}, rename=rename), "text") == [("body",), ("content",), ("text",)]
    kit.write("b/f.parquet", {"content": ["new"], "text": ["old"]})
    message = kit.refusal({"a": "a", "b": "b"}, rename=rename)
    assert "f.parquet has both 'content' and 'text'" in message
    assert "{text: text_2} in the rename of the group 'b'" in message
    groups = {"a": "a", "b": {"files": "b", "rename": {"text": "text_2"}}}
    assert "new" in kit.checked(groups, rename=rename, exclude_columns="text_2").column("text")


@pytest.mark.parametrize(
    ("top", "own", "words"),
    [
        ({"rename": {"contnet": "text"}}, {}, "no file has a column 'contnet'. Did you mean 'content'?"),
        ({}, {"rename": {"other": "text"}}, "no file of the group 'a' has a column 'other'"),
        ({"rename": {"text": "content"}}, {}, "comes first, as in {content: text}"),
        ({"rename": {"content": "text"}}, {"rename": {"text": "t"}}, "the name that the files have, 'content'"),
        ({"rename": {"content": "text"}}, {"cast": {"content": "binary"}}, "use its new name, 'text'"),
        ({"cast": {"contents": "binary"}}, {}, "Did you mean 'content'?"),
        ({"cast": {"meta": "string"}}, {}, "does not reach into structs"),
        ({"cast": {"content": "list<float32>"}}, {}, "the values within the lists"),
        ({"cast": {"content": "flaot"}}, {}, "should be a type such as"),
        ({"cast": {"content": "timestamp[ms, Mars]"}}, {}, "should have a time zone"),
    ],
)
def test_mistakes_in_the_config(top, own, words):
    kit.write("a/f.parquet", {"content": ["x"], "meta": [{"n": 1}]})
    kit.write("b/f.parquet", {"other": ["x"]})
    assert words in kit.refusal({"a": {"files": "a"} | own, "b": "b"}, schema="union", **top)


def test_a_value_that_would_change_is_named_with_a_way_out():
    lists = [[1.0, 2.0]] * 700 + [[3.0, 2.5, 0.25]] + [[0.5]] * 99
    kit.write("a/f.parquet", {"x": lists}, row_group_size=300)
    message = kit.refusal({"a": "a"}, rename={"x": "n"}, cast={"n": "int32"}, shards={"count": 3})
    assert f"int32 cannot hold the value 2.5 of 'n' in row 700 of {Path('a/f.parquet').absolute()}" in message
    assert kit.checked({"a": "a"}, rename={"x": "n"}, shuffle="none", **pasted(message)).column("n") == lists


@pytest.mark.parametrize(
    "columns",
    [
        ([1], [0.5]),
        ([[1]], [[0.5]]),
        ([7], ["007"]),
        ([True], [2]),
        ([Decimal("0.5")], [3]),
        ([3], pa.array([2**63], pa.uint64())),
        ([datetime(2024, 1, 1)], pa.array([5], pa.timestamp("ms", "UTC"))),
    ],
)
def test_a_suggested_cast_works(columns):
    for group, values in zip("ab", columns, strict=True):
        kit.write(f"{group}/f.parquet", {"a: #b": values, "n": [1]})
    message = kit.refusal({"a": "a", "b": "b"}, cast={"n": "int8"})
    assert "replace the top-level cast" in message
    table = kit.checked({"a": "a", "b": "b"}, **pasted(message)).table()
    assert (len(table), table["n"].type) == (2, pa.int8())


@pytest.mark.parametrize(
    ("settings", "name"),
    [({}, "content"), ({"where": "text <> ''"}, "text"), ({"columns": ["body", "n"]}, "body")],
)
def test_a_suggested_rename_works_and_keeps_the_names_in_use(settings, name):
    for group, column, count in [("a", "content", "n"), ("b", "text", "null"), ("c", "body", "n")]:
        kit.write(f"{group}/f.parquet", {column: [group], count: [1]})
    groups = {group: group for group in "abc"}
    result = kit.checked(groups, **settings, **pasted(kit.refusal(groups, **settings)))
    assert rows(result, name, "n") == [("a", 1), ("b", 1), ("c", 1)]


def test_nothing_is_suggested_that_cannot_work():
    kit.write("a/f.parquet", {"x": [1], "text": ["a"]})
    kit.write("b/f.parquet", {"x": [[0.5]], "n": [1]})
    assert "rename" not in kit.refusal({"a": "a", "b": "b"}).replace(str(Path.cwd()), "")
    assert "cast:" not in kit.refusal({"a": "a", "b": "b"}, schema="union")


def test_hive_folders_dictionaries_and_tensors():
    def categories(*values):
        return pa.DictionaryArray.from_arrays(pa.array([0], pa.int8()), list(values))

    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4.0).reshape(1, 2, 2))
    for year, kind in [(2023, "cat"), (2024, "dog")]:
        columns = {"kind": categories(kind), "code": categories("7"), "t": tensors}
        kit.write(f"a/year={year}/part=x/f.parquet", columns)
    settings = {"rename": {"year": "y", "kind": "label"}, "cast": {"y": "int16", "code": "int8", "t": "float32"}}
    result = kit.checked({"a": "a"}, where="y > 2000", **settings)
    assert rows(result, "y", "part", "label", "code") == [(2023, "x", "cat", 7), (2024, "x", "dog", 7)]
    table = result.table()
    assert table.column_names == ["label", "code", "t", "y", "part"]
    assert table["label"].chunk(0).dictionary.to_pylist() == ["cat", "dog"]
    assert table["t"].type == pa.fixed_shape_tensor(pa.float32(), [2, 2])
    assert table["t"].to_pylist() == [[0, 1, 2, 3]] * 2
    assert kit.checked({"a": "a"}, columns="y", **settings).table().column_names == ["y"]


def test_class_names_follow_their_column():
    def labelled(path, column, names):
        features = {column: {"_type": "ClassLabel", "names": names}, "x": {"_type": "Value", "dtype": "float64"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        kit.write(path, pa.table({column: [0], "x": [0.5]}, metadata=metadata))

    labelled("a/f.parquet", "target", ["cat", "dog"])
    settings = {"rename": {"target": "label"}, "cast": {"x": "float32"}}
    features = json.loads(kit.checked({"a": "a"}, **settings).table().schema.metadata[b"huggingface"])
    assert features == {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    labelled("a/g.parquet", "label", ["dog", "cat"])
    settings["cast"]["label"] = "int8"
    assert "'label' has the class names" in kit.refusal({"a": "a"}, **settings)


def test_csv_is_typed_by_the_new_names_and_keeps_its_text():
    text_file("a/f.csv", "score,price,n\n1,1.50,NA\n")
    text_file("b/f.csv", "score,points,price,n\ngood,0.5,2,3\n")
    groups = {"a": "a", "b": {"files": "b", "rename": {"score": "grade", "points": "score"}}}
    result = kit.checked(groups, cast={"price": "string", "n": "int8"}, schema="common")
    assert rows(result, "score", "price", "n") == [(0.5, "2", 3), (1.0, "1.50", None)]


def test_json_keys_of_different_types():
    text_file("a/f.jsonl", '{"id": 9007199254740993, "meta": "web"}\n')
    text_file("b/f.jsonl", '{"id": "x1", "meta": {"n": 1}}\n')
    groups = {"a": {"files": "a", "rename": {"meta": "origin"}}, "b": "b"}
    assert "add {id: string} to the top-level cast" in kit.refusal(groups, schema="union")
    result = kit.checked(groups, schema="union", cast={"id": "string"})
    assert rows(result, "id", "origin", "meta") == [("9007199254740993", "web", None), ("x1", None, {"n": 1})]


LONG = ["1.123456789012345678", "1.123456789012345679", "9007199254740993.0", "2", "-1e-3"]
LONG_FILES = {
    "f.csv": "i,old\n" + "".join(f"0,{number}\n" for number in [*LONG, "NA"]),
    "f.jsonl": "".join(f'{{"old": {number}}}\n' for number in [*LONG, "null"]),
    "f.json": "[" + ",".join(f'{{"old": {number}}}' for number in [*LONG, "null"]) + "]",
}


@pytest.mark.parametrize("name", LONG_FILES)
def test_numbers_of_text_files_reach_their_cast_with_all_digits(name):
    text_file(name, LONG_FILES[name])
    settings = {"rename": {"old": "x"}, "shuffle": "none", "dedupe": ["x"]}
    assert len(kit.run({"a": name}, **settings).table()) == 5  # Two are the same float. This also fills the cache.
    result = kit.checked({"a": name}, cast={"x": "decimal(38, 18)"}, **settings)
    assert result.column("x") == [*map(Decimal, LONG), None]
    assert not result.table().schema.field("x").metadata
    assert "'1.123456789012345678' of 'x'" in kit.refusal({"a": name}, cast={"x": "decimal(38, 17)"}, **settings)


@pytest.mark.parametrize(
    ("name", "text", "read", "values"),
    [
        ("f.csv", "i;x\n0;+1.234,0\n1;9007199254740993,0\n2;\n", {"decimal": ","}, [1234, 2**53 + 1, None]),
        ("f.csv", "i,x\n0,9007199254740993\n1,1.0\n2,NA\n", {}, [2**53 + 1, 1, None]),
        ("f.jsonl", '{"x": [9007199254740993.0, 1]}\n{"x": []}\n', {}, [[2**53 + 1, 1], []]),
        ("f.jsonl", '{"x": 9007199254740993.0}\n{"x": "1"}\n', {"dtypes": {"x": "string"}}, [2**53 + 1, 1]),
    ],
)
def test_whole_numbers_that_are_written_with_a_decimal_mark(name, text, read, values):
    text_file(name, text)
    result = kit.checked({"a": {"files": name, "read": read}}, cast={"x": "int64"}, shuffle="none")
    assert result.column("x") == values


@pytest.mark.parametrize(("name", "text"), [("f.csv", "x\n{}\n"), ("f.jsonl", '{{"x": {}}}\n')])
def test_a_number_that_only_rounds_to_one_is_no_boolean(name, text):
    text_file(name, text.format("1.00000000000000000001"))
    assert "bool cannot hold the value" in kit.refusal({"a": name}, cast={"x": "bool"})
    text_file(name, text.format("1.0"))
    assert kit.checked({"a": name}, cast={"x": "bool"}).column("x") == [True]


def test_numbers_that_are_read_as_floats_before_their_cast():
    text_file("f.jsonl", '{"x": 1.50}\n')
    assert kit.checked({"a": "f.jsonl"}, cast={"x": "string"}).column("x") == ["1.5"]
    text_file("f.csv", "x\n9007199254740993.0\n")
    groups = {"a": {"files": "f.csv", "read": {"dtypes": {"x": "float64"}}}}
    assert kit.checked(groups, cast={"x": "int64"}).column("x") == [2**53]


@pytest.mark.parametrize(("name", "header", "line"), [("f.csv", "id\n", "{}.0\n"), ("f.jsonl", "", '{{"id": {}.0}}\n')])
def test_keys_that_were_floats_keep_their_splits_as_integers(name, header, line):
    text_file(name, header + "".join(map(line.format, range(40))))
    settings = {"splits": SPLITS, "split_key": "id"}
    first = sorted(kit.run({"a": name}, **settings).column("id"))
    assert sorted(kit.checked({"a": name}, cast={"id": "int64"}, **settings).column("id")) == first
    assert sorted(kit.checked({"a": name}, **settings).column("id")) == first


def test_keys_change_only_where_values_may():
    kit.write("a/f.parquet", {"x": [0.1, 0.2], "y": [0.3, 0.4]})
    kit.run({"a": "a"}, where="x < 0.25")
    assert kit.run({"a": "a"}, where="x < 0.25", rename={"x": "x"}, cast={"y": "float64"}).written == 0
    kit.write("a/g.parquet", {"y": [0.5], "x": [0.0]})
    before = kit.run({"a": "a"}, where="x < 0.35", columns="y")
    after = kit.run({"a": "a"}, where="x < 0.35", columns="y", rename={"x": "y", "y": "x"})
    assert (rows(before, "y"), rows(after, "y")) == ([(0.3,), (0.4,), (0.5,)], [(0.1,)])


SPLITS = {"train": {"fraction": 0.5}, "test": {"fraction": 0.5}}


@pytest.mark.parametrize(
    "change",
    [
        {"cast": {"id": "string"}},
        {"rename": {"id": "other", "other": "id"}},
        {"rename": {"id": "key"}, "cast": {"key": "string"}, "split_key": "key"},
    ],
)
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_change_that_moves_published_rows_is_refused(kind, change):
    kit.write("parquet/f.parquet", {"id": range(40), "other": range(40, 80)})
    text_file("csv/f.csv", "id,other\n" + "".join(f"{row},{row + 40}\n" for row in range(40)))
    settings = {"splits": SPLITS, "split_key": "id"}
    first = kit.run({"a": kind}, **settings)
    assert re.search(r"would move published rows, such as row \d+ of", kit.refusal({"a": kind}, **settings | change))
    harmless = {"rename": {"id": "key"}, "cast": {"key": "float32"}, "split_key": "key"}
    assert sorted(kit.run({"a": kind}, **settings | harmless).column("key")) == sorted(first.column("id"))


def test_a_narrower_float_may_change_the_selection_but_no_split():
    kit.write("a/f.parquet", {"x": [0.0, 0.25 + 1e-12, 1.0]})
    splits = {"train": {"where": "x > 0.25"}, "test": {"where": "x <= 0.25"}}
    kit.run({"a": "a"}, splits=splits, cast={"x": "float32"})
    assert "row 1 of" in kit.refusal({"a": "a"}, splits=splits)
    assert len(kit.run({"a": "a"}, where="x > 0.25", output="one").table()) == 2
    assert len(kit.run({"a": "a"}, where="x > 0.25", output="one", cast={"x": "float32"}).table()) == 1


def test_a_renamed_key_of_rewritten_files_keeps_its_type():
    kit.write("a/f.parquet", {"id": range(20)})
    kit.run({"a": "a"}, splits=SPLITS, split_key="id")
    kit.write("a/f.parquet", {"id": range(21)})
    message = kit.refusal({"a": "a"}, splits=SPLITS, split_key="key", rename={"id": "key"}, cast={"key": "string"})
    assert pasted(message) == {"cast": {"key": "int64"}}


def test_a_cast_keeps_new_files_from_moving_published_rows():
    settings = {"splits": SPLITS, "split_key": "t", "rename": {"time": "t"}}
    kit.write("a/f.parquet", {"time": pa.array(range(20), pa.timestamp("ms"))})
    first = kit.run({"a": "a"}, **settings).column("t")
    kit.write("a/g.parquet", {"time": pa.array([10**6], pa.timestamp("us"))})
    message = kit.refusal({"a": "a"}, **settings)
    assert set(first) <= set(kit.checked({"a": "a"}, **settings, **pasted(message)).column("t"))


def test_append_takes_settings_that_change_only_new_files():
    settings = {"update": "append", "shards": {"rows": 2}}
    kit.write("a/f.parquet", {"text": ["a", "b"], "n": [1, 2]})
    first = kit.run({"a": "a"}, **settings).contents()
    kit.write("a/g.parquet", {"content": ["c", "d"], "n": [3.0, 4.0]})
    settings |= pasted(kit.refusal({"a": "a"}, **settings))
    assert "the change of cast affects a file" in kit.refusal({"a": "a"}, cast={"n": "float64"}, **settings)
    result = kit.checked({"a": "a"}, cast={"n": "int64"}, **settings)
    assert rows(result, "text", "n") == [("a", 1), ("b", 2), ("c", 3), ("d", 4)]
    assert first.items() < result.contents().items()
    assert "the change of cast affects a file" in kit.refusal({"a": "a"}, **settings)


@pytest.mark.parametrize("fault", ["no swap", "wrong values", "no refusal"])
def test_the_deep_check_catches_a_wrong_result(fault, monkeypatch):
    kit.write("a/f.parquet", {"x": [1.0, 2.5], "y": [3.0, 4.0]})
    if fault == "no swap":
        monkeypatch.setattr(reading, "_viewed", lambda table, source, first: table)
        settings = {"rename": {"x": "y", "y": "x"}}
    elif fault == "wrong values":
        monkeypatch.setattr(cast, "cast", lambda array, target: array.cast(target)[::-1])
        settings = {"cast": {"x": "float32"}}
    else:
        monkeypatch.setattr(cast, "cast", lambda array, target: array.cast(target, safe=False))
        settings = {"cast": {"x": "int64"}}
    kit.run({"a": "a"}, **settings)
    with pytest.raises(ShardmixError, match="changes a value of 'x'" if fault == "no refusal" else "row"):
        kit.deep()
