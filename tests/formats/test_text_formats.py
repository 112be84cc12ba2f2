"""CSV, TSV, ECSV and JSON Lines as people have them."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix import formats
from text_kit import mixed, save

CLEAN = 'id,zip,price,note\n1,02116,1.5,café\n2,10001,2,"two\nlines, one ""quote"""\n3,94103,,NA\n'
ROWS = {
    "id": [1, 2, 3],
    "zip": ["02116", "10001", "94103"],
    "price": [1.5, 2, None],
    "note": ["café", 'two\nlines, one "quote"', "NA"],
}
SEMICOLONS = CLEAN.replace(",", ";").replace("lines;", "lines,")
FORMS = {
    "clean.csv": CLEAN.encode(),
    "upper.CSV": CLEAN.encode()[:-1],
    "semicolons.csv": SEMICOLONS.replace("1.5", "1,5").encode(),
    "hint.csv": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs.tsv": SEMICOLONS.replace(";", "\t").encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": CLEAN.replace("\n", "\r\n").replace("two\r\n", "two\n").encode(),
    "latin.csv": CLEAN.encode("latin-1"),
    "wide.csv": CLEAN.encode("utf-16"),
    "unmarked.csv": CLEAN.encode("utf-16-be"),
    "blank.csv": ("\n" + CLEAN.replace("\n2,", "\n\n,,,\n  \n2,") + "\n\n").encode(),
    "title.csv": f"Prices, by shop\n\n{CLEAN}".encode(),
    "padded title.csv": f"Prices,,,\n,,,\n{CLEAN}".encode(),
    "comments.csv": f"# exported\n# today\n{CLEAN}".encode(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "packed.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


def refused(name, content):
    return kit.refusal({"a": save(name, content)})


@pytest.mark.parametrize("name", FORMS)
def test_the_same_as_the_clean_file(name):
    table = mixed({name: FORMS[name]})
    assert table.to_pydict() == ROWS
    assert table.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.string()]


def test_types_are_settled_over_all_rows_and_files():
    rows = "".join(f"{n},{n},{n},{10**18 + n},{'ab' * 9},\n" for n in range(50_000))
    table = mixed(
        {
            "0.csv": f"late,later,code,id,pad,empty\n{rows}0.5,1,1,1,é,\n".encode("latin-1"),
            "1.csv": "late,later,code,id,pad,empty\n1,NA,007,2,x,\n1,2.5,8,3,x,true\n",
        }
    )
    assert table.schema.types == [pa.float64(), pa.float64(), pa.string(), pa.int64(), pa.string(), pa.bool_()]
    assert list(table.to_pylist()[49_999].values()) == [49_999, 49_999, "49999", 10**18 + 49_999, "ab" * 9, None]
    assert table["pad"][50_000].as_py() == "é"
    assert table["code"].to_pylist()[-2:] == ["007", "8"]


def test_numbers_that_would_lose_something_stay_text():
    table = mixed({"a.csv": f"a,b,c,d\n{10**18 + 1},{10**25},+4912,{2**63}\n0.5,1,+33,1\n"})
    assert table.schema.types == [pa.string()] * 3 + [pa.uint64()]


def test_a_spoiled_column_of_numbers_gets_a_warning():
    table = mixed({"a.csv": "a, b, zip\n1, x, 10001\n−2, y, 02116\nTotal, z, 94103\n"})
    assert table["b"].to_pylist() == ["x", "y", "z"]
    (warning,) = kit.published().manifest["warnings"]
    assert "'a' is text because of 'Total'" in warning


def test_quoted_line_breaks_across_blocks():
    text = "line\n" * 100_000
    assert (
        mixed({"a.csv": "id,text\n" + "".join(f'{n},"{text}"\n' for n in range(7))})["text"].to_pylist() == [text] * 7
    )


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("a;b,c\n1;2,3\n", "read.separator"),
        ("1,2\n3,4\n", "read.header"),
        ("a\tb\n1,234\t2\n", "read.decimal"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "does not fit its header"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "does not fit its header"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], "truncated", id="cut gzip"),
        ("", "is empty"),
    ],
)
def test_refusals_name_the_way_out(content, option):
    assert option in refused("a.csv", content)


def test_options_and_the_cache():
    read = {
        "header": False,
        "separator": "|",
        "skip_rows": 1,
        "null_values": ["-"],
        "dtypes": {"column_0": "int8", "column_1": "date32"},
    }
    table = mixed({"a.csv": "junk|x\n007|2020-01-02\n-|-\n8|-\n"}, **read)
    assert (table["column_0"].to_pylist(), table.schema.types) == ([7, 8], [pa.int8(), pa.date32()])
    assert "ingest" not in kit.run({"a": {"files": "d", "read": read}}, seed=3).kinds
    changed = kit.run({"a": {"files": "d", "read": read | {"skip_rows": 2}}}, shuffle="none")
    assert changed.column("column_0") == [8]


def test_append_refuses_a_column_that_turns_to_float():
    settings = {"update": "append", "shards": {"rows": 1}}
    mixed({"0.csv": "x\n1\n"})
    kit.run({"a": "d"}, output="grown", **settings)
    Path("d/1.csv").write_text("x\n1.5\n")
    assert "change the schema in x" in kit.refusal({"a": "d"}, output="grown", **settings)


@pytest.mark.parametrize(("name", "separator"), [("gaia.csv.gz", ","), ("a.ecsv", " ")])
def test_ecsv(name, separator):
    columns = {"source_id": "int64", "ra": "float32", "flag": "bool", "name": "string"}
    header = ["%ECSV 1.0", "---", *([f"delimiter: '{separator}'"] if separator == "," else []), "datatype:"]
    header += [f"- {{name: {column}, datatype: {kind}}}" for column, kind in columns.items()]
    body = 'source_id,ra,flag,name\n4295806720,1,"False",12\n1,null,True,null\n'.replace(",", separator)
    text = ("".join(f"# {line}\n" for line in header) + body).encode()
    table = mixed({name: gzip.compress(text) if name.endswith("gz") else text})
    assert table.schema.types == [pa.int64(), pa.float32(), pa.bool_(), pa.string()]
    assert table.to_pydict() == {
        "source_id": [4295806720, 1],
        "ra": [1, None],
        "flag": [False, True],
        "name": ["12", None],
    }


def test_json_lines():
    first = [{"id": 10**18 + 1, "x": 1, "meta": {"a": []}, "day": "2020-01-01"}, {"x": 2, "id": 2, "meta": {}}]
    second = {"id": 3, "x": 0.5, "meta": {"a": [1.5], "b": "é"}, "day": None}
    table = mixed(
        {
            "0.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, first)),
            "1.ndjson.gz": gzip.compress(json.dumps(second).encode()),
        }
    )
    assert table.to_pydict() == {
        "id": [10**18 + 1, 2, 3],
        "x": [1, 2, 0.5],
        "meta": [{"a": [], "b": None}, {"a": None, "b": None}, {"a": [1.5], "b": "é"}],
        "day": ["2020-01-01", None, None],
    }
    assert "line 2" in refused("a.jsonl", '{"a": 1}\n{"a": ')
    assert "read.dtypes" in refused("a.jsonl", '{"a": 1}\n{"a": "x"}')
    assert kit.run({"a": {"files": "a.jsonl", "read": {"dtypes": {"a": "string"}}}}, shuffle="none").column("a") == [
        "1",
        "x",
    ]


def test_json_is_told_from_json_lines_by_name():
    names = ["a.json", "c4.00001.JSON.gz", "a.json.zst", "a.jsonl", "a.ndjson.gz"]
    assert [formats.by_extension(name) for name in names] == ["jsonl"] * 5
    assert list(filter(formats.is_json, [*names, "json", "gz", "a.json.parquet"])) == names[:3]
