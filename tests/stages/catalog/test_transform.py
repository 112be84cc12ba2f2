"""What a transform is given, what it may return, and how its faults are reported."""

import datetime
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transform_kit import code, returning, shrink

import kit
from shardmix.config import loading
from shardmix.errors import InputError
from shardmix.stages.catalog.transform import batches

HITS = "batch.select('id', 'g', hit='hits').filter(pl.col('hit').list.len() > 0).explode('hit')"


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    shrink(monkeypatch)


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_rows_of_the_result_are_selected_split_and_numbered(shuffle):
    groups = kit.numbered({"a": [100, 1, 0], "b": [57]})
    splits = {"train": {"fraction": 0.7}, "val": {"fraction": 0.3}}
    settings = {"splits": splits, "split_key": "id", "provenance": True, "where": "hit > 5", "shuffle": shuffle}
    result = kit.checked(groups, transform=returning(HITS), shards={"count": 3}, **settings)
    files = {("a", "f0.parquet"): range(100), ("a", "f1.parquet"): [100], ("b", "f0.parquet"): range(101, 158)}
    made = {file: [i for i in ids for _ in range(i % 4)] for file, ids in files.items()}
    rows = [
        (row["_group"], row["_file"], row["_row"], row["hit"]) for s in splits for row in result.table(s).to_pylist()
    ]
    assert sorted(rows) == [(*file, row, i) for file, ids in made.items() for row, i in enumerate(ids) if i > 5]
    assert set(result.column()).isdisjoint(result.column(split="val"))
    counts = [(each["rows"], each.get("transformed", {}).get("read")) for each in result.manifest["sources"]]
    assert counts == [(150, 100), (0, 1), (0, None), (85, 57)]


def test_a_groups_transform_replaces_the_global_one_and_load_range_counts_results():
    groups = kit.numbered({"a": [10], "b": [10]})
    groups["b"] = {"files": groups["b"], "transform": returning("pl.concat([batch, batch]).select('id')", "other.py")}
    result = kit.checked(groups, transform=returning("batch.select(-pl.col('id'))[:4]"), load_range=[0, 0.5])
    assert sorted(result.column()) == [-1, 0, *range(10, 20)]


def test_it_sees_renamed_cast_and_folder_columns_which_are_not_changed_again():
    Path("d/year=2024").mkdir(parents=True)
    Path("d/year=2024/a.csv").write_text("content,n,other\nx,1,0\ny,2,0\n")
    function = returning(
        "batch.select(content='text', n=pl.col('n') / 4, seen=pl.lit(str(dict(batch.schema))), y='year')"
    )
    transform = {"function": function, "columns": ["te*", "n", "year"]}
    result = kit.checked(
        {"a": "d"}, transform=transform, rename={"content": "text"}, cast={"n": "int8"}, shuffle="none"
    )
    seen = "{'text': String, 'n': Int8, 'year': String}"
    assert result.table().to_pydict() == {
        "content": ["x", "y"],
        "n": [0.25, 0.5],
        "seen": [seen] * 2,
        "y": ["2024"] * 2,
    }
    other = kit.checked({"a": "d"}, transform=transform, rename={"content": "text"}, cast={"n": "int16"})
    assert "Int16" in other.column("seen")[0]


def test_batches_depend_on_the_source_alone(monkeypatch):
    shrink(monkeypatch, part_rows=1000, batch_rows=200)
    monkeypatch.setattr(batches, "_BATCH_BYTES", 4000)
    texts = [
        "x" * int(length)
        for length in np.random.default_rng(0).choice([0, 3, 50, 5000], 2500, p=[0.5, 0.3, 0.199, 0.001])
    ]
    kit.write("d/a.parquet", {"id": range(2500), "text": texts}, row_group_size=700)
    function = returning("batch.with_columns(first=pl.col('id').first(), kind=pl.col('text').cast(pl.Categorical))")
    one = kit.checked({"a": "d"}, transform=function, shuffle="none")
    many = kit.run({"a": "d"}, kit.Cramped(), transform=function, shuffle="none", output="many", execution={"nodes": 3})
    assert (one.kinds["transform"], many.kinds["transform"]) == (1, 3)
    assert one.contents() == many.contents()
    assert one.manifest["sources"][0]["transformed"] == many.manifest["sources"][0]["transformed"]
    firsts, size = [], 0
    for row, text in enumerate(texts):
        size += 32 + len(text)
        if starts := row in (0, 833, 1666) or size > 4000:
            size = 32 + len(text)
        firsts.append(row if starts else firsts[-1])
    assert one.column("first") == firsts


def test_a_class_is_made_once_a_job_and_may_use_its_buffer_again():
    function = code("""
        class f:
            def __init__(self, factor):
                open("made", "a").write(".")
                self.factor, self.buffer = factor, np.zeros(100)
            def __call__(self, batch):
                self.buffer[:len(batch)] = batch["id"].to_numpy() * self.factor
                return pa.table({"y": self.buffer[:len(batch)]})
    """)
    transform = {"function": function, "args": {"factor": 0.5}}
    result = kit.run(kit.numbered({"a": [120]}), transform=transform, execution={"nodes": 2})
    assert Path("made").read_text() == ".."
    assert sorted(result.column("y")) == [i / 2 for i in range(120)]


def test_arrow_in_and_out_keeps_every_type_and_value():
    columns = {
        "id": pa.array(range(50), pa.uint8()),
        "level": pa.DictionaryArray.from_arrays(pa.array([2, 0] * 25, pa.int8()), ["low", "mid", "high"], ordered=True),
        "price": pa.array([Decimal("1.50"), None] * 25, pa.decimal128(5, 2)),
        "day": pa.array([datetime.date(2020, 1, 2)] * 50),
        "pair": pa.array([[1, 2]] * 50, pa.list_(pa.int16(), 2)),
        "tags": pa.array([[("k", 1)], None] * 25, pa.map_(pa.string(), pa.int32())),
        "point": pa.array([{"x": 1.0, "names": ["a"]}, None] * 25),
    }
    kit.write("d/a.parquet", columns)
    transform = {"function": returning("batch"), "input": "arrow"}
    for kept in (list(columns), ["id", "point"]):  # polars writes the second
        plain = kit.run({"a": "d"}, columns=kept, output="plain")
        assert kit.checked({"a": "d"}, transform=transform | {"columns": kept}).contents() == plain.contents()


@pytest.mark.parametrize(
    ("form", "expression"),
    [
        ("polars", "batch.lazy().select('id', n=pl.col('hits').list.len())"),
        ("polars", "batch.to_pandas().assign(n=lambda frame: frame.hits.map(len)).set_index('id')[['n']]"),
        ("arrow", "pa.record_batch({'id': batch['id'].chunk(0), 'n': batch['hits'].chunk(0).value_lengths()})"),
        ("awkward", "(ak := sys.modules['awkward']).zip({'id': batch.id, 'n': ak.num(batch.hits)})"),
    ],
)
def test_kinds_of_batches_and_results(form, expression):
    result = kit.checked(kit.numbered({"a": [20]}), transform={"function": returning(expression), "input": form})
    assert sorted(zip(result.column(), result.column("n"), strict=True)) == [(i, i % 4) for i in range(20)]


def test_awkward_gets_the_nulls_of_every_batch():
    """awkward misreads the nulls of an Arrow array that is a slice of another."""
    numbers = [None if row % 7 == 3 else row for row in range(100)]
    columns = {"n": numbers, "hits": [number and [number, None] for number in numbers[1:]] + [[]]}
    kit.write("d/a.parquet", columns)
    result = kit.checked({"a": "d"}, transform={"function": returning("batch"), "input": "awkward"}, shuffle="none")
    assert result.table().to_pydict() == columns


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1], pa.timestamp("ms", "Europe/Paris")),
        pa.array([[1]], pa.list_(pa.time64("us"))),
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([Decimal("1.5")]),
    ],
    ids=["zone", "time of day", "map", "decimal"],
)
def test_types_that_awkward_lacks_are_refused_with_a_way_out(column):
    kit.write("d/a.parquet", {"id": [7], "t": column})
    transform = {"function": returning("batch"), "input": "awkward"}
    assert "Choose other columns with transform.columns" in kit.refusal({"a": "d"}, transform=transform)
    assert kit.checked({"a": "d"}, transform=transform | {"columns": "id"}).column() == [7]


@pytest.mark.parametrize(
    ("expression", "nulls"), [("batch.to_pandas()", 2), ("pl.from_pandas(batch.to_pandas(), nan_to_null=False)", 0)]
)
def test_nan_means_null_in_a_pandas_result_unless_the_function_converts_it(expression, nulls):
    kit.write("d/a.parquet", {"x": [np.nan, 1.0], "hits": [[np.nan], [1.0]]})
    table = kit.checked({"a": "d"}, transform=returning(expression)).table()
    assert table["x"].null_count + table["hits"].combine_chunks().flatten().null_count == nulls


@pytest.mark.parametrize("name", ["label", 0])
@pytest.mark.filterwarnings("ignore:The DataFrame has")  # pyarrow says that it turns the name into text.
def test_a_pandas_index_with_any_name_becomes_a_column(name):
    kit.write("d/a.parquet", {"id": [7, 8]})
    function = returning(f"batch.to_pandas().rename(index=str).rename_axis({name!r})")
    table = kit.checked({"a": "d"}, transform=function, shuffle="none").table()
    assert table.to_pydict() == {"id": [7, 8], str(name): ["0", "1"]}


def test_schemas_of_batches_are_settled_as_those_of_files():
    groups = kit.numbered({"a": [60]})
    function = code("""
        def f(batch):
            first = batch["id"][0]
            if first == 15:
                return pl.DataFrame(schema={"id": pl.String})
            late = {"late": pl.lit("x")} if first >= 30 else {}
            return batch.select(pl.col("id").cast(pl.Int64 if first else pl.Int8), n=pl.lit(first or None), **late)
    """)
    assert re.search(
        "'late' for rows 30 to 59 but not for rows 0 to 14.*union", kit.refusal(groups, transform=function)
    )
    union = kit.checked(groups, transform=function, schema="union", shuffle="none")
    assert "transform" not in union.kinds
    assert union.table().to_pydict() == {
        "id": [*range(15), *range(30, 60)],
        "n": [None] * 15 + [30] * 15 + [45] * 15,
        "late": [None] * 15 + ["x"] * 30,
    }
    assert kit.checked(groups, transform=function, schema="union", where="late IS NULL").column("n") == [None] * 15
    assert kit.checked(groups, transform=function, schema="common").table().column_names == ["id", "n"]
    mixed = returning("pl.DataFrame({'y': [1 if batch['id'][0] else 'a']})")
    assert "'y' as large_string for rows 0 to 14 and int64 for rows" in kit.refusal(groups, transform=mixed)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", r"On rows 0 to 4 of .*f0.parquet, the transform steps.py:f returned None. Return a polars"),
        ("batch.to_dict()", "returned a value of type dict"),
        ("batch.select([])", r"no columns. To keep none of the rows, return batch\[:0\]"),
        ("batch[:0]", "None of the sources has a row after the transform"),
        ("batch.to_pandas().rename(index=str)", "index has labels but no name"),
        ("sys.exit(0)", r"(?s)called sys.exit on rows 0 to 4 of .*line 4, in f.*SystemExit: 0"),
        ("pl.DataFrame({'o': [object()]})", "Python objects in the column 'o'"),
        ("pa.table([[1], [2]], ['a', 'a'])", "two columns called 'a'"),
        ("pa.table({'s': [{}]})", "struct<> in 's', which Parquet cannot store"),
        ("pa.table([[1, None]], pa.schema([pa.field('a', pa.int8(), False)]))", "nulls in 'a'"),
        ("__import__('awkward').Array([[{'x': 1}]])", r"of type 1 \* var \* \{x: int64\}.*ak.flatten"),
        ("batch +", r"(?s)failed as it was imported.*steps.py\", line 4.*SyntaxError"),
    ],
)
def test_unusable_results(expression, message):
    assert re.search(message, kit.refusal(kit.numbered({"a": [5]}), transform=returning(expression)))


def test_an_error_shows_only_the_users_traceback_and_keeps_finished_parts():
    groups = kit.numbered({"a": [80]})
    function = code("""
        def inner(first):
            open("calls", "a").write(f"{first} ")
            return 1 // (first != 55 or os.path.exists("mended"))
        def f(batch):
            return batch[:100 * inner(batch["id"][0])]
    """)
    message = kit.refusal(groups, transform=function)
    assert message.startswith(f"The transform steps.py:f failed on rows 55 to 69 of {Path.cwd()}/data/a/f0.parquet:")
    assert re.findall(r'File ".*/(.*)", line \d+, in (.*)', message) == [("steps.py", "f"), ("steps.py", "inner")]
    Path("mended").touch()
    assert sorted(kit.run(groups, transform=function).column()) == list(range(80))
    assert Path("calls").read_text() == "0 15 30 40 55 40 55 70 "


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("steps.py", "should name a function as steps.py:NAME"),
        ("absent.py:f", "absent.py: No such file"),
        ("no.such.module:f", "there is no module 'no.such.module'"),
        ("steps.py:ff", "has no function or class 'ff'. Did you mean 'f'"),
        ({"function": "steps.py:f", "depends": "lost.json"}, "lost.json: No such file"),
        ({"function": "steps.py:f", "columns": ["id", "hitz"]}, "'hitz' matches no column. Did you mean 'hits'"),
        ({"function": "steps.py:f", "args": {"n": 1}}, "unexpected keyword argument 'n'"),
        ({"function": "steps.py:f", "args": {"n": float("nan")}}, "only finite numbers"),
        ("steps.py:Plain", "needs a method __call__"),
    ],
)
def test_faulty_settings(transform, message):
    code("def f(batch): return batch\nclass Plain: pass")
    with pytest.raises(InputError, match=re.escape(message)):
        kit.run(kit.numbered({"a": [5]}), transform=transform)


def test_args_have_the_types_that_they_are_written_in():
    Path("my.yaml").write_text("transform: {args: {r: 0.8, q: '0.8', id: 007, l: [1e3, -2, no, true], m: {x: .5}}}")
    args = loading.read_yaml(Path("my.yaml"))["transform"]["args"]
    assert repr(args) == repr({"r": 0.8, "q": "0.8", "id": "007", "l": [1000.0, -2, "no", True], "m": {"x": 0.5}})


def test_the_size_of_shards_allows_for_results_that_are_cached_uncompressed(monkeypatch):
    shrink(monkeypatch, 10**6, 10**6)
    kit.write("d/a.parquet", {"x": np.random.default_rng(0).integers(0, 1 << 18, 500_000).astype(np.float32)})
    result = kit.run({"a": "d"}, transform=returning("batch"), shards={"size": "100KB"})
    (cached,) = Path("out/.work/cache/transformed").glob("*.parquet")
    assert pq.read_metadata(cached).row_group(0).column(0).compression == "UNCOMPRESSED"
    assert 90_000 < np.mean([path.stat().st_size for path in result.files()]) < 110_000


@pytest.mark.workflow
def test_real_jobs_import_pandas_keep_prints_and_name_a_function_that_takes_too_much_memory():
    function = code("""
        import pandas
        def f(batch, factor):
            print("a print")
            held = [np.ones(10**6) for _ in range(int(factor))]
            return pandas.DataFrame({"y": batch["id"].to_pandas() * factor})
    """)
    transform = {"function": function, "args": {"factor": 0.5}}
    config = kit.config_file(kit.numbered({"a": [6]}), transform=transform, execution={"memory": "400MB"})
    kit.snakemake("--configfile", config)
    assert sorted(kit.published().column("y")) == [0, 0.5, 1, 1.5, 2, 2.5]
    assert [log.read_text() for log in Path(".snakemake").glob("shardmix/logs/*/transform/0.log")] == ["a print\n"]
    failed = kit.command("shardmix", "run", config, "--config", "transform={args: {factor: 100.5}}", code=1)
    assert re.search(r"transform steps.py:f, on rows 0 to 5 of .*, reached the memory limit of 400", failed.stderr)
