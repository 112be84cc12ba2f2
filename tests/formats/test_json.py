"""JSON Lines and JSON arrays. Python's `json` is the oracle."""

import gzip
import json
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
import shardmix
from shardmix.errors import InputError
from shardmix.formats.text import json_records
from text_kit import converted, mixed, save

WORDS = st.text('a"\\{}[],\n\u2028é😊', max_size=5)
NUMBERS = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False)
POINTS = st.fixed_dictionaries({}, optional={"x": st.none() | NUMBERS, "on": st.booleans(), "tags": st.lists(WORDS)})
RECORDS = st.fixed_dictionaries(
    {"id": st.integers(-(2**63), 2**63 - 1)},
    optional={"text": st.none() | WORDS, "point": st.none() | POINTS, "path": st.lists(st.none() | POINTS, max_size=3)},
)


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def said(value):
    """A value without the keys that say nothing, since a missing key is read as null."""
    if isinstance(value, dict):
        return {key: own for key, member in value.items() if (own := said(member)) is not None} or None
    return (
        list(map(said, value))
        if isinstance(value, list)
        else (isinstance(value, bool), value)
        if value is not None
        else None
    )


@given(st.lists(RECORDS, min_size=1, max_size=6), st.booleans(), st.booleans(), st.integers(1, 200))
def test_what_the_json_module_writes_is_read_back(records, as_array, ensure_ascii, block):
    if as_array:
        text = json.dumps(records, ensure_ascii=ensure_ascii, indent=block % 3 or None)
    else:
        text = "\n".join(json.dumps(record, ensure_ascii=ensure_ascii) for record in records)
    with patch.object(json_records, "BLOCK", block):
        assert said(converted("a.json", text).table.to_pylist()) == said(records)


def test_files_called_json():
    records = [{"id": number, "text": f"page {number}"} for number in range(4)]
    files = {"0.json.gz": gzip.compress(lines(*records[:2]).encode()), "1.json": json.dumps(records[2:], indent=1)}
    assert mixed(files).to_pylist() == records
    assert shardmix.load("d/*.json*").to_dicts() == records
    named = {"a": {"files": save("rows.txt", json.dumps(records)), "format": "jsonl"}}
    assert kit.run(named, shuffle="none").table().to_pylist() == records


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": 2}', "after 2 of its elements"),
        ('[{"a": 1} {"a": 2}]', "after 1 of its elements"),
        ('[{"a": 1}]\n[{"a": 2}]', "not one whole JSON array"),
        ('[{"a": 1}, {"a": ', "element 2"),
        ('[{"a": 1}, 2]', "element 2"),
        ("[]", "has no keys"),
        ('{\n"a": 1\n}', "line 1"),
        ('{"a": "\\ud83d"}', "half of a surrogate pair"),
        pytest.param('{"a": ' * 300 + "1" + "}" * 300, "nested too deeply", id="deep"),
    ],
)
def test_refusals(content, message):
    with pytest.raises(InputError, match=message):
        converted("a.json", content)


def test_an_element_beyond_the_limit(monkeypatch):
    monkeypatch.setattr(json_records, "MAX_RECORD", 1_000_000)
    with pytest.raises(InputError, match="longer than 1 MB, which is the limit"):
        converted("a.json", json.dumps([{"a": "x" * 3_000_000}]))


def test_rows_within_one_object_get_a_warning():
    assert "read as one row" in converted("a.json", lines({"data": [{"a": 1}, {"a": 2}]})).warnings[0]


def test_objects_that_are_always_empty():
    content = lines({"id": 1, "metadata": {}, "deep": {"n": 1, "all": [{}]}}, {"id": 2, "metadata": {}})
    assert mixed({"a.jsonl": content}).to_pydict() == {
        "id": [1, 2],
        "metadata": [None, None],
        "deep": [{"n": 1, "all": [None]}, None],
    }
    first, second = kit.published().manifest["warnings"]
    assert ("'metadata'" in first, "'deep.all'" in second) == (True, True)
    kept = converted("a.jsonl", content, dtypes={"metadata": "string", "deep.all": "string"})
    assert (kept.columns["metadata"], kept.warnings) == (["{}", "{}"], [])


@pytest.mark.filterwarnings("ignore:.*only empty objects")
def test_empty_objects_stay_objects_beside_a_file_with_keys():
    table = mixed({"0.jsonl": lines({"m": {}}, {"m": None}), "1.jsonl": lines({"m": {"a": 1}})})
    assert table["m"].to_pylist() == shardmix.load("d/*")["m"].to_list() == [{"a": None}, None, {"a": 1}]


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ({"x": True}, {"x": 0.5}, "m.x"),
        ([0.5], [True], "m"),
        ([{"x": [1.5, False]}], None, "m.x"),
        ({"x": ["a"]}, {"x": "bc"}, "m.x"),
        ({}, 1, "m"),
        ({"x": 2**60 + 1}, {"x": 0.5}, "m.x"),
        ({"x": 2**70}, None, "m.x"),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_values_of_no_one_type_at_any_depth(first, second, path, block, monkeypatch):
    monkeypatch.setattr(json_records, "BLOCK", block)
    content = lines({"m": first}, {"m": second})
    with pytest.raises(InputError) as caught:
        converted("a.jsonl", content)
    assert f'{{"{path}": string}}' in str(caught.value)
    assert len(converted("a.jsonl", content, dtypes={path: "string"}).table) == 2


@pytest.mark.parametrize("value", [True, 2**60 + 1])
def test_values_of_no_one_type_across_files(value):
    files = {"0.jsonl": lines({"m": {"x": value}}), "1.jsonl": lines({"m": {"x": 0.5}}), "2.jsonl": lines({"m": None})}
    with pytest.raises(InputError, match=r'"m\.x": string'):
        mixed(files)
    assert mixed(files, dtypes={"m.x": "string"})["m"].to_pylist() == [{"x": json.dumps(value)}, {"x": "0.5"}, None]


def test_dtypes_reach_into_objects_and_lists():
    content = lines({"m": {"score": 1, "day": "2020-01-02"}, "hits": [{"e": 1}], "v": [1, 2], "a.b": 1})
    dtypes = {"m.score": "float32", "m.day": "date32", "hits.e": "int8", "v": "uint8", "a.b": "int16"}
    assert converted("a.jsonl", content, dtypes=dtypes).table.schema.types == [
        pa.struct([("score", pa.float32()), ("day", pa.date32())]),
        pa.list_(pa.struct([("e", pa.int8())])),
        pa.list_(pa.uint8()),
        pa.int16(),
    ]
    with pytest.raises(InputError, match=r"Did you mean 'm\.score'"):
        converted("a.jsonl", content, dtypes={"m.scor": "float32"})
