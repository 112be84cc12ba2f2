"""Expressions in whole runs: each setting that takes one, and the types and sizes of derived columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.columns.sql.parser import MAX_OPERATIONS

NAN = float("nan")
A = {"a": "a.parquet"}


def required(**columns):
    """A table that declares all its columns, and the items of its lists, `not null`."""
    table = pa.table(columns)

    def strict(field):
        kind = pa.list_(strict(field.type.value_field)) if pa.types.is_list(field.type) else field.type
        return pa.field(field.name, kind, nullable=False)

    return table.cast(pa.schema(map(strict, table.schema)))


@pytest.mark.parametrize("text", ["100 < x < 150", "~(x > 149.5) & (u - 10 < 0)"])
def test_every_setting_takes_a_condition_alike(text):
    kit.write("a.parquet", {"id": range(4), "x": [120, 200, NAN, 50], "u": pa.array([3, 3, 3, 99], pa.uint8())})
    assert kit.checked(A, where=text).column() == [0]
    assert kit.checked({"a": {"files": "a.parquet", "where": text}}).column() == [0]
    assert kit.checked(A, splits={"train": {"where": text}}).column() == [0]
    reweight = {"classes": {"only": text}, "bins": {"id": [0, 9]}}
    result = kit.checked(A, derive={"met": text}, reweight=reweight, shuffle="none")
    assert (result.column("met"), result.column("_weight")) == ([True, False, None, False], [1, 0, 0, 0])


def test_an_overflow_stops_the_run_and_its_advice_works():
    kit.write("a.parquet", {"b": pa.array([1, 100], pa.int8())})
    message = kit.refusal(A, derive={"twice": "b * 2"})
    assert "a.parquet: `b * 2` gives 200" in message
    advised = re.search(r"Write (.*)\.$", message)[1]
    assert kit.checked(A, derive={"twice": advised}, shuffle="none").column("twice") == [2, 200]


@pytest.mark.parametrize(
    ("group", "settings"),
    [
        ({}, {"where": "b < 50"}),
        ({"where": "twice > 0"}, {"where": "b < 50"}),
        ({}, {"where": "twice > 0", "load_range": [0, 0.5]}),
        ({}, {"where": "b < 50", "splits": {"train": {"where": "twice > 0"}}}),
        ({}, {"splits": {"train": {"where": "b < 50"}}}),
    ],
)
def test_a_row_that_is_left_out_causes_no_error(group, settings):
    kit.write("a.parquet", {"b": pa.array([1, 100], pa.int8())})
    result = kit.checked({"a": {"files": "a.parquet"} | group}, derive={"twice": "b * 2"}, **settings)
    assert result.table().to_pydict() == {"b": [1], "twice": [2]}


def test_a_row_that_is_left_out_needs_no_class():
    kit.write("a.parquet", {"id": range(3), "s": ["1", "none", "skip"]})
    reweight = {"classes": {"none": "s = 'none'", "some": "CAST(s AS INT) > 0"}, "bins": {"id": [0, 9]}}
    assert kit.checked(A, where="s <> 'skip'", reweight=reweight).column("_weight") == [1, 1]


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_not_null_where_no_null_can_arise(shuffle):
    table = required(id=[0, 1, 2], pt=[2.0, 0.0, NAN], px=[[1.0, 4.0], [], [9.0]], s=["1", "x", ""])
    pairs = pa.array([[1.0, 2.0]] * 3, pa.list_(pa.field("item", pa.float64(), nullable=False), 2))
    table = table.append_column(pa.field("pair", pairs.type, nullable=False), pairs)
    kit.write("a.parquet", table.append_column("maybe", pa.array([1, None, 3])))
    # For each expression: whether it is nullable, and whether the items of its list are.
    cases = {
        **dict.fromkeys(["px / pt", "sqrt(px)", "hypot(px, px) * 0.5", "pair * pt"], (False, False)),
        **dict.fromkeys(["list_filter(px, lambda v: v > 1)", "CAST(px AS REAL[])"], (False, False)),
        **dict.fromkeys(["1", "ln(pt)", "id % 2", "id > 0", "upper(s) || 'x'", "array_sum(px)"], (False,)),
        **dict.fromkeys(["coalesce(maybe, 0)", "maybe IS NULL", "CASE WHEN pt > 1 THEN 1 ELSE id END"], (False,)),
        **dict.fromkeys(["maybe + 1", "pt > 1", "px[1]", "array_mean(px)", "1 % id", "TRY_CAST(s AS INT)"], (True,)),
        **dict.fromkeys(["id IN (0, NULL)", "CASE WHEN id > 0 THEN 1 END", "nullif(id, 1)", "NULL"], (True,)),
        **dict.fromkeys(["px * maybe", "list_transform(px, lambda v: v * pt > 0)"], (False, True)),
        "CASE WHEN id > 0 THEN px END": (True, False),
        "CASE WHEN id > 0 THEN pair END": (True, True),
    }
    result = kit.checked(A, derive={f"c{k}": text for k, text in enumerate(cases)}, shuffle=shuffle)
    schema = pq.read_schema(result.files()[0])
    for k, (text, nullable) in enumerate(cases.items()):
        field = schema.field(f"c{k}")
        items = [field.type.value_field.nullable] if field.type.num_fields else []
        assert (text, field.nullable, *items) == (text, *nullable)
    assert result.table().sort_by("id")["c1"].to_pylist() == [[1, 2], [], [3]]


def test_a_column_is_nullable_if_any_group_or_file_makes_it_so():
    kit.write("a.parquet", required(id=[0], n=[5]))
    kit.write("b.parquet", required(id=[1]))
    groups = {"a": "a.parquet", "b": {"files": "b.parquet", "derive": {"label": "NULL"}}}
    result = kit.checked(groups, schema="union", derive={"label": "1", "more": "n + 1"}, shuffle="none")
    assert (result.column("label"), result.column("more")) == ([1, None], [6, None])


def test_a_text_that_uses_a_revised_column_is_revised():
    kit.write("a.parquet", {"i": [1, 2], "x": [1.0, 2.0]})
    derive = {"half": "0.5 * i", "more": "half + x", "plain": "x * 0.5"}
    result = kit.run({"a": {"files": "a.parquet", "where": "plain > 0"}}, derive=derive, where="more > 0")
    scan = next(job for job in result.jobs if job.rule == "scan")
    assert scan.work.layout.revised == {"0.5 * i", "half + x", "more > 0"}


@pytest.mark.workflow
def test_more_terms_than_python_can_recurse_in_real_jobs():
    kit.write("a.parquet", {"id": range(0, 3000, 7)})
    terms = range(1100)
    derive = {
        "total": " + ".join("id" for _ in terms),
        "branch": "CASE " + " ".join(f"WHEN id = {k} THEN {-k}" for k in terms) + " END",
    }
    groups = {"a": {"files": "a.parquet", "where": " AND ".join(f"id <> {2 * k}" for k in terms)}}
    splits = {"train": {"where": f"id IN ({', '.join(str(3 * k) for k in terms)})"}}
    where = " OR ".join(f"id = {k}" for k in terms)
    kit.command("shardmix", "run", kit.config_file(groups, derive=derive, where=where, splits=splits, shuffle="none"))
    ids = np.arange(21, len(terms), 42)
    expected = {"id": ids.tolist(), "total": (len(terms) * ids).tolist(), "branch": (-ids).tolist()}
    assert kit.published().table().to_pydict() == expected


def test_too_many_terms_are_refused_and_a_list_of_them_works():
    kit.write("a.parquet", {"id": [1, -1]})
    message = kit.refusal(A, where=" OR ".join(f"id = {k}" for k in range(MAX_OPERATIONS)))
    assert "more than 10,000 operators" in message
    assert len(message) < 500
    assert kit.run(A, where=f"id IN ({', '.join(map(str, range(2 * MAX_OPERATIONS)))})").column() == [1]


@pytest.mark.parametrize(
    "text", ["content", "lower(same) || content", "CASE WHEN id > 0 THEN content ELSE '' END", "sqrt(hits * hits)"]
)
def test_derived_text_and_lists_count_in_the_size_of_shards(text):
    rng = np.random.default_rng(0)
    content = [rng.bytes(1000).hex() for _ in range(700)]
    kit.write("a.parquet", {"id": range(700), "content": content, "hits": rng.random((700, 200)).tolist()})
    settings = {"columns": ["text"], "exclude_columns": ["same"], "shards": {"size": "200kB"}}
    result = kit.run(A, derive={"same": "content", "text": text}, **settings)
    sizes = [path.stat().st_size for path in result.files()]
    assert 40_000 < min(sizes) <= max(sizes) < 260_000


def test_derived_text_counts_in_memory_and_short_values_do_not():
    kit.write("a.parquet", {"id": range(100), "content": [f"{k:1000}" for k in range(100)]})

    def row_size(text):
        task = kit.pipeline(A, plan_only=True, derive={"c": text}, columns=["c"])
        kit.drive(task)
        return task.mix_jobs.plan.sizes.memory[0]

    assert 2000 <= row_size("content || content") < 2200
    short = ["length(content)", "left(content, 2)", "CASE WHEN content > '5' THEN 'a' ELSE 'b' END", "id * 2"]
    assert [row_size(text) for text in short] == [32] * 4


def test_a_missing_column_that_a_folder_names():
    kit.write("d/year=2024/a.parquet", {"years": [1]})
    message = kit.refusal({"a": "d/year=2024"}, where="year = '2024'")
    assert "Did you mean 'years'?" in message
    assert "read: {hive: path}" in message
    assert kit.run({"a": {"files": "d/year=2024", "read": {"hive": "path"}}}, where="year = '2024'").column(
        "years"
    ) == [1]
    assert "hive" not in kit.refusal({"a": "d/year=2024"}, where="month = 1")
