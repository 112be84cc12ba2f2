"""Shards that are larger than a job's memory: their bytes, what the plan says of them, and the few that are refused."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.cli import plan_view
from shardmix.memory import budget
from shardmix.plan.quotas import MAX_SHARD_ROWS
from shardmix.stages.mix import routing

SMALL = {"memory": "300MB"}


def planned(groups, **settings):
    task = kit.pipeline(groups, plan_only=True, **settings)
    kit.drive(task)
    return task.mix_jobs


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
@pytest.mark.parametrize("row_group_rows", ["auto", 170])
@pytest.mark.parametrize("writer", ["polars", "pyarrow"])
def test_many_windows_give_the_same_bytes_as_one_sort(monkeypatch, shuffle, row_group_rows, writer):
    monkeypatch.setattr(budget, "ROW_GROUP", 20_000)
    ids = np.arange(2000)
    texts = [None if i % 7 == 0 else "x" * (3000 if 900 < i < 930 else i % 50) for i in ids]
    columns = {"id": ids, "text": texts, "list": [[i] * (i % 3) for i in ids]}
    kit.write("a.parquet", columns | ({"nothing": pa.nulls(2000)} if writer == "pyarrow" else {}))
    settings = {"shuffle": shuffle, "parquet": {"row_group_rows": row_group_rows}}
    cramped = kit.run({"a": "a.parquet"}, kit.Cramped(), **settings)
    assert pq.ParquetFile(cramped.files()[0]).num_row_groups > 10
    assert sorted(zip(cramped.column("id"), cramped.column("text"), strict=True)) == list(enumerate(texts))
    assert cramped.contents() == kit.run({"a": "a.parquet"}, output="roomy", **settings).contents()


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_repeated_rows_are_routed_in_batches_with_the_same_bytes(monkeypatch, shuffle):
    groups = kit.numbered({"a": [30, 7]})
    settings = {"shuffle": shuffle, "total_rows": 500, "shards": {"count": 3}, "derive": {"y": "x + 1"}}
    at_once = kit.run(groups, output="once", **settings)
    monkeypatch.setattr(routing, "_MOST_ROUTES", 40)
    assert kit.checked(groups, **settings).contents() == at_once.contents()


@pytest.fixture
def large():
    kit.write("a.parquet", {name: np.zeros(1_000_000) for name in "abcdefgh"})
    return {"a": "a.parquet"}


def test_the_plan_notes_the_cost_and_two_ways_to_avoid_it(large, capsys):
    batches = planned(large, execution=SMALL)
    assert len(batches.plan.keys) == 1
    assert batches.scratch == pytest.approx(68_000_000, rel=0.01)
    plan_view.show(batches, [])
    note = r"1 shard will be shuffled through scratch.*execution.memory: (\w+), or smaller shards: \{rows: (\d+)\}"
    more, rows = re.search(note, capsys.readouterr().out).groups()
    assert not planned(large, execution={"memory": more}).oversized
    assert not planned(large, execution=SMALL, shards={"rows": int(rows)}).oversized


def test_row_groups_that_cannot_fit_are_refused_with_settings_that_would(large):
    fixed = {"row_group_rows": 1_000_000}
    message = kit.refusal(large, execution=SMALL, parquet=fixed)
    more = re.search(r"execution.memory: (\w+), or parquet.row_group_rows: auto", message)[1]
    kit.command("shardmix", "run", kit.config_file(large, execution={"memory": more}, parquet=fixed))
    assert kit.run(large, execution=SMALL).written == 1


def test_a_shard_with_too_many_windows_is_refused_with_settings_that_would_fit(large):
    message = kit.refusal(large, execution=SMALL, total_rows=10**9)
    more, rows = re.search(r"execution.memory: (\w+), or smaller shards: \{rows: (\d+)\}", message).groups()
    assert planned(large, execution={"memory": more}, total_rows=10**9).oversized
    assert not planned(large, execution=SMALL, total_rows=10**9, shards={"rows": int(rows)}).oversized


def test_no_shard_has_more_rows_than_slots_can_number():
    kit.write("a.parquet", {"x": np.zeros(1_000_000, bool)})
    rows = MAX_SHARD_ROWS + 1
    assert planned({"a": "a.parquet"}, total_rows=rows, shards={"size": "1TB"}).costs.rows.tolist() == [rows // 2] * 2
    assert "Ask for more shards" in kit.refusal({"a": "a.parquet"}, total_rows=rows, shards={"count": 1})
    assert len(planned({"a": "a.parquet"}, total_rows=rows, shards={"count": 2}).plan.keys) == 2
