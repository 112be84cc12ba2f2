"""The records, comments and numbers of CSV, TSV and ECSV. Python's `csv` is the oracle."""

import csv
import io
import math
from unittest.mock import patch

import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import kit
import shardmix
from shardmix.errors import InputError
from shardmix.formats.text import csv_records
from text_kit import converted, mixed, save

CELLS = st.text("ab1 ,;\t\"'#\n\r\\é😊\ufeff", max_size=6)
TEXT = {"dtypes": {"a": "string", "b": "string", "c": "string"}, "null_values": []}


def rows_of(read):
    return [list(row.values()) for row in read.table.to_pylist()]


@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from("\"'"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 60),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quote, quoting, block):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quotechar=quote, quoting=quoting).writerows([list("abc"), *rows])
    with patch.object(csv_records, "BLOCK", block):
        read = converted("a.csv", text.getvalue(), separator=separator, quote=quote, skip_rows=0, **TEXT)
    assert rows_of(read) == rows


SLOPPY = st.sampled_from(["x", "", '"x"', '"x,y"', '"x\ny"', '""', '5" disk', 'x""', '"open', 'shut"', '"x"y', '"'])


@given(st.lists(st.lists(SLOPPY, min_size=3, max_size=3), max_size=3), st.integers(1, 30))
def test_sloppy_quotes_are_read_as_by_the_strict_csv_module_or_refused(rows, block):
    text = "".join(",".join(row) + "\n" for row in [list("abc"), *rows])
    try:
        expected = list(csv.reader(io.StringIO(text), strict=True))[1:]
    except csv.Error:
        expected = None
    with patch.object(csv_records, "BLOCK", block):
        if expected is None or any(len(row) != 3 for row in expected):
            with pytest.raises(InputError, match=r"read\.quote"):
                converted("a.csv", text, separator=",", skip_rows=0, **TEXT)
        else:
            assert rows_of(converted("a.csv", text, separator=",", skip_rows=0, **TEXT)) == expected


@given(st.lists(st.lists(st.text('ab ,"\\', max_size=4), min_size=3, max_size=3), max_size=5))
def test_without_quoting_each_line_is_a_row(rows):
    text = "".join("\t".join(row) + "\n" for row in [list("abc"), *rows])
    assert rows_of(converted("a.tsv", text, separator="\t", quote="none", skip_rows=0, **TEXT)) == rows


@pytest.mark.parametrize("opening", [(2, 8), (0,), (11,)])
def test_sentences_that_open_a_quote(opening):
    sentences = ['"' * (number in opening) + f"Sentence {number}" for number in range(12)]
    content = "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(sentences))
    message = kit.refusal({"a": save("a.tsv", content)})
    assert f"line {opening[0] + 2}" in message
    assert "read.quote: none" in message
    assert converted("a.tsv", content, quote="none").columns["text"] == sentences


def test_a_run_and_load_take_the_quote_option():
    assert mixed({"a.tsv": 'id\ttext\n1\t"a\n2\tb\n'}, quote="none")["text"].to_pylist() == ['"a', "b"]
    assert shardmix.load("d/a.tsv", read={"quote": "none"})["text"].to_list() == ['"a', "b"]


@pytest.mark.parametrize("content", ['id\ttext\n1\t"a\n2\tb\n3\t5"\n', 'id\t"text\n1\ta\n2\t5"\n3\tb\n'])
def test_stray_quotes_that_pair_up_get_a_warning(content):
    assert "joins lines that look like rows" in converted("a.tsv", content).warnings[0]
    assert converted("a.tsv", content, quote="none").columns["id"] == [1, 2, 3]
    assert converted("a.tsv", content, quote='"').warnings == []


def test_a_stray_quote_in_the_header():
    with pytest.raises(InputError, match=r"read\.quote"):
        converted("a.tsv", 'id\t"text\n1\ta\n')


def test_a_quote_within_a_value_does_not_move_the_end_of_a_block():
    texts = ['a 5" disk'] + [f"first line of {number}\n{number}, second, line" for number in range(1, 60_000)]
    content = 'id,text\n0,a 5" disk\n' + "".join(f'{n},"{text}"\n' for n, text in enumerate(texts) if n)
    read = converted("a.csv", content)
    assert read.columns == {"id": list(range(60_000)), "text": texts}
    assert read.warnings == []


@pytest.mark.parametrize("piece", ["words; " * 700 + "\n", 'a ""word"" ' + "x" * 5000], ids=["lines", "one line"])
def test_a_value_of_25_megabytes(piece):
    value = piece * (25_000_000 // len(piece))
    read = converted("a.csv", f'id,text\n1,"{value}"\n2,short\n')
    assert read.columns == {"id": [1, 2], "text": [value.replace('""', '"'), "short"]}


def test_an_open_quote_is_followed_only_to_the_limit():
    with pytest.raises(InputError, match="line 2 that is not closed within 32 MB"):
        converted("a.csv", 'id,text\n1,"open\n' + f"2,{'x' * 9000}\n" * 4000)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ('id, name\n1, "Smith, J"\n2, Jones\n', ["Smith, J", "Jones"]),
        ('name,id\n"Smith" ,1\n', ["Smith "]),
        ('name,"id, new"\n  indented,1\n', ["  indented"]),
        ('id,name\r1,"a\rb"\r2,c\r\x1a', ["a\rb", "c"]),
        ('id,name\n1,""\n2,\n3,x\n', ["", None, "x"]),
        ("name,id\n#ff0000,1\n# fits,2\n", ["#ff0000", "# fits"]),
    ],
)
def test_spaces_and_marks_around_values(content, names):
    assert converted("a.csv", content).columns["name"] == names


@pytest.mark.parametrize("row", ["#ff0000,red", "#1,2,3,4", "# of items,3", "#hashtag"])
def test_a_ragged_row_that_starts_like_a_comment(row):
    with pytest.raises(InputError, match="does not fit its header"):
        converted("a.csv", f"a,b,c\n1,2,3\n{row}\n4,5,6\n")


@pytest.mark.parametrize("content", ["a,b,c\n1,2,3\n# the end\n", "# made today\na,b,c\n# one, two\n1,2,3\n"])
def test_a_comment_among_rows_is_left_out_with_a_warning(content):
    read = converted("a.csv", content)
    assert rows_of(read) == [[1, 2, 3]]
    assert "left out as comments" in read.warnings[0]


@pytest.mark.parametrize("content", ["Prices, by shop\na,b,c\nx,y,z\n", "#red,green,blue\na,b,c\nx,y,z\n"])
def test_a_line_above_the_header_that_may_be_a_row_is_named(content):
    assert "read.skip_rows: 1" in converted("a.csv", content).warnings[0]
    read = converted("a.csv", content, skip_rows=1)
    assert (rows_of(read), read.warnings) == ([list("xyz")], [])


@pytest.mark.parametrize(
    ("body", "read", "counts", "warned"),
    [
        ("1.234,5;1.200\n2;7", {}, [1200, 7], True),
        ("1.234,5;1.200\n2;-1.200.000", {}, [1200, -1_200_000], True),
        ("1;1.200\n2;3,5", {}, [1200, 3.5], True),
        ("1;1.200", {"decimal": ","}, [1200], False),
        ("1;1.200", {"decimal": ",", "dtypes": {"count": "int16"}}, [1200], False),
        ("1,5;1.200", {"dtypes": {"count": "float32"}}, [1200], True),
        ("1;1.200", {}, [1.2], True),
        ("1;1.200", {"decimal": "."}, [1.2], False),
        ("0.5;1.200", {}, [1.2], False),
        ("1,5;1.200\n2;0.25", {}, [1.2, 0.25], False),
        ("0.5;1,200", {}, [1.2], True),
        ("1,5;1,200", {}, [1.2], False),
        ("1;1,200\n2;1,234.5", {"decimal": ".", "dtypes": {"count": "float64"}}, [1200, 1234.5], False),
        ("1;1.200.300", {}, ["1.200.300"], True),
    ],
)
def test_points_and_commas(body, read, counts, warned):
    result = converted("a.csv", f"amount;count\n{body}\n", separator=";", **read)
    assert result.columns["count"] == counts
    assert any("'count'" in warning for warning in result.warnings) == warned


def test_thousands_are_not_taken_for_a_decimal_comma():
    with pytest.raises(InputError, match=r"read\.decimal"):
        converted("a.csv", 'id,x\n1,"1,234.5"\n', dtypes={"x": "float64"})


@pytest.mark.filterwarnings("ignore:In the column")
def test_each_file_has_its_own_decimal_mark():
    table = mixed({"de.csv": "item;amount;count\na;1.234,5;1.200\n", "en.csv": "item,amount,count\nb,0.5,1.200\n"})
    assert table.to_pydict() == {"item": ["a", "b"], "amount": [1234.5, 0.5], "count": [1200, 1.2]}
    assert shardmix.load("d/*")["count"].to_list() == [1200, 1.2]


def ecsv(columns, body, delimiter=" "):
    header = ["%ECSV 1.0", "---", f"delimiter: '{delimiter}'", "datatype:"]
    header += [f"- {{name: {name}, datatype: {kind}}}" for name, kind in columns.items()]
    return "".join(f"# {line}\n" for line in header) + body


@pytest.mark.parametrize(
    ("body", "delimiter"),
    [
        ('name n\n"a  b" 1\n# note\n  # say "hi\n"" 2\n"x\n# y" 3\n', " "),
        ('  name    n  \n"a  b"    1 \n\n    ""    2\n"x\n# y"  3', " "),
        ('name  , n\n"a  b", 1\n# one, two\n      , 2\n"x\n# y", 3\n', ","),
    ],
)
def test_ecsv_with_comments_and_aligned_columns(body, delimiter):
    read = converted("a.ecsv", ecsv({"name": "string", "n": "int8"}, body, delimiter))
    assert [name or None for name in read.columns["name"]] == ["a  b", None, "x\n# y"]
    assert (read.columns["n"], read.warnings) == ([1, 2, 3], [])


def test_ecsv_arrays_become_lists():
    columns = {
        "flux": "string, subtype: 'float32[null]'",
        "grid": "string, subtype: 'int64[2,2]'",
        "any": "string, subtype: json",
    }
    content = ecsv(columns, 'flux grid any\n"[1.5, Infinity, null]" [[1,2],[3,4]] {}\n"" null 1\n')
    table = mixed({"a.ecsv": content})
    assert table.to_pydict() == {
        "flux": [[1.5, math.inf, None], None],
        "grid": [[[1, 2], [3, 4]], None],
        "any": ["{}", "1"],
    }
    assert table["flux"].type.value_type == pa.float32()
    assert shardmix.load("d/a.ecsv")["grid"].to_list() == [[[1, 2], [3, 4]], None]
    with pytest.raises(InputError, match=r"'grid'.*read\.dtypes"):
        converted("a.ecsv", content.replace("4]]", "4.5]]"))
    assert converted("a.ecsv", content, dtypes={"grid": "string"}).columns["grid"] == ["[[1,2],[3,4]]", None]


def test_no_warning_is_cut_off_in_silence():
    names = [f"c{number}" for number in range(8)]
    mixed({"a.csv": "\n".join(",".join(row) for row in [names, "1" * 8, "2" * 8, "x" * 8])})
    shown = " ".join(kit.published().manifest["warnings"])
    assert all(f"'{name}'" in shown for name in names) or "more warnings" in shown


def test_skipping_more_lines_than_there_are():
    with pytest.raises(InputError, match="has no header"):
        converted("a.csv", "a\n1\n", skip_rows=10**30)


def test_the_example_of_the_manual():
    blocks = (kit.ROOT / "docs/text.md").read_text().split("```")[1::2]
    content, config = (block.removeprefix("text\n") for block in blocks[:2])
    save("sales/a.csv", content.encode("cp1252"))
    rows = [["Stühle", "02116", 1234.5, 1200], ["Tische", "10001", 80, 7]]
    for groups, warnings in ((yaml.safe_load(config)["groups"], 0), ({"sales": "sales/*.csv"}, 2)):
        result = kit.run(groups, shuffle="none", output=f"out{warnings}")
        assert [list(row.values()) for row in result.table().to_pylist()] == rows
        assert len(result.manifest["warnings"]) == warnings


@pytest.mark.parametrize("first", ["# of kids", "#chrom"])
def test_a_header_that_starts_like_a_comment(first):
    content = f"{first},name\ntwo,Ann\nnone,Bob\n"
    assert "set read.skip_rows: 0" in converted("a.csv", content).warnings[0]
    read = converted("a.csv", content, skip_rows=0)
    assert (read.columns, read.warnings) == ({first: ["two", "none"], "name": ["Ann", "Bob"]}, [])
    assert converted("a.csv", content, skip_rows=0, header=False).columns["column_0"] == [first, "two", "none"]


def test_numbers_between_spaces_as_numpy_saves_them():
    content = "# x y\n0.5 1.5\n2.5 3.5\n"
    with pytest.raises(InputError, match=r"read\.separator: ' '"):
        converted("a.csv", content)
    assert converted("a.csv", content, separator=" ").columns == {"x": [0.5, 2.5], "y": [1.5, 3.5]}


def test_row_names_as_r_writes_them():
    content = '"a"\t"b"\n"r1"\t"x"\t"y"\n"r2"\t"z"\t"w"\n'
    assert "read.header: false" in converted("a.tsv", content).warnings[0]
    assert converted("a.tsv", content, skip_rows=1, header=False).columns["column_0"] == ["r1", "r2"]


def test_one_column_with_decimal_commas():
    with pytest.raises(InputError, match=r"read\.decimal"):
        converted("a.csv", "x\n1,5\n2,5\n")
    assert converted("a.csv", "x\n1,5\n2,5\n", decimal=",").columns == {"x": [1.5, 2.5]}


def test_lists_of_labels_are_not_taken_for_numbers_in_silence():
    content = "id\tlabels\n1\t1,10\n2\t1,1\n"
    assert "read.decimal" in converted("a.tsv", content).warnings[0]
    assert converted("a.tsv", content, decimal=".").columns["labels"] == ["1,10", "1,1"]
