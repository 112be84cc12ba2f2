"""`dedupe` in whole runs. The oracle reads the sources with pyarrow, and keeps a Python set of the values seen."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from shardmix.errors import ShardmixError
from shardmix.model.rule_order import Scope
from shardmix.stages.scan.dedupe import matching, runs, verdicts
from shardmix.stages.schedule import dedupe_jobs
from shardmix.stages.schedule.site import Site

GROUPS = {"web": "data/web", "books": "data/books"}  # The order of the config counts, and not that of the alphabet.
FILES = ["web/f2", "web/f10", "books/f1"]
HALVES = {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}


def add(name, first, rows=200, values=300):
    """Write a file whose ids count from `first`, and whose texts are drawn from so many `values`."""
    ids, drawn = np.arange(first, first + rows), np.random.default_rng(first).integers(values, size=rows)
    columns = {"id": ids, "text": [f"text {n}" for n in drawn], "x": ids * 7919 % 100, "event": ids // 5}
    kit.write(f"data/{name}.parquet", columns, row_group_size=70)


@pytest.fixture(autouse=True)
def _sources():
    for number, name in enumerate(FILES):
        add(name, 1000 * number)


def rows_of(files=FILES):
    return [row for name in files for row in pq.read_table(f"data/{name}.parquet").to_pylist()]


def firsts(rows, value=lambda row: row["text"]):
    seen = {}
    for row in rows:
        seen.setdefault(value(row), row)
    return list(seen.values())


def ids(rows):
    return sorted(row["id"] for row in rows)


def written(result):
    return sorted(number for split in result.manifest["splits"] for number in result.column(split=split))


def splits_of(result):
    return {text: split for split in result.manifest["splits"] for text in result.column("text", split)}


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_the_first_of_equal_rows_stays_and_the_others_are_counted(shuffle):
    result = kit.checked(GROUPS, dedupe=["text"], shuffle=shuffle, shards={"count": 3})
    kept = firsts(rows_of())
    assert written(result) == ids(kept)
    web = sum(row["id"] < 2000 for row in kept)
    books = len(kept) - web
    assert result.manifest["cut_flow"] == {
        "web": {"source": 400, "load_range": 400, "dedupe": web, "splits": web},
        "books": {"source": 200, "load_range": 200, "dedupe": books, "splits": books},
    }
    assert f"dedupe: dropped {600 - len(kept)} of 600 rows (web {400 - web}, books {200 - books})" in result.summary
    assert "<th>load_range<th>dedupe<th>splits" in (result.path / "report.html").read_text()
    assert (result.kinds["dedupe"], result.kinds["scan"]) == (1, 0)


def test_a_row_that_is_not_selected_pushes_out_no_twin():
    groups = GROUPS | {"books": {"files": "data/books", "where": "id % 2 = 0"}}
    result = kit.checked(
        groups, dedupe="text", where="x >= 30", load_range=[0.255, 1], splits=HALVES, split_key="event"
    )
    met = [row for row in rows_of() if row["id"] % 1000 >= 51 and row["x"] >= 30]
    selected = [row for row in met if row["id"] < 2000 or row["id"] % 2 == 0]
    assert written(result) == ids(firsts(selected))
    assert set(result.column("text")).isdisjoint(result.column("text", "val"))
    where, group_where, kept = (sum(row["id"] >= 2000 for row in rows) for rows in (met, selected, firsts(selected)))
    flow = {
        "source": 200,
        "load_range": 149,
        "where": where,
        "group_where": group_where,
        "dedupe": kept,
        "splits": kept,
    }
    assert list(result.manifest["cut_flow"]["books"].items()) == list(flow.items())
    assert f"dropped {len(selected) - len(firsts(selected))} of {len(selected)} rows" in result.summary
    # The columns of the conditions and of dedupe are not read again.
    assert {tuple(unit.columns) for job in result.jobs if job.rule == "scan" for unit in job.work.units} == {("event",)}


@pytest.mark.parametrize(
    ("names", "value"),
    [(["short"], lambda row: row["text"][:7]), (["odd", "text"], lambda row: (row["x"] % 2, row["text"]))],
)
def test_derived_columns_and_ones_that_are_not_written(names, value):
    derive = {"short": "left(text, 7)", "odd": "x % 2"}
    result = kit.checked(
        GROUPS, dedupe=names, derive=derive, where="x > 9", columns=["id"], exclude_columns=list(derive)
    )
    assert result.table().column_names == ["id"]
    assert written(result) == ids(firsts([row for row in rows_of() if row["x"] > 9], value))


def test_whole_entities_lose_only_their_copies():
    settings = {"keep_together": "event", "load_range": [0.5, 1], "shards": {"count": 3}}
    result = kit.checked(GROUPS, dedupe="text", splits=HALVES, **settings)
    assert written(result) == ids(firsts(row for row in rows_of() if row["id"] % 1000 >= 100))
    shards = [set(events) for split in HALVES for events in result.by_shard("event", split)]
    assert sum(map(len, shards)) == len(set().union(*shards))


def test_strata_histograms_and_the_measure_count_only_the_rows_that_stay():
    kept = firsts(rows_of())
    settings = {"dedupe": "text", "shards": {"count": 4}}
    result = kit.checked(GROUPS, **settings, derive={"kind": "x % 3"}, stratify="kind", shuffle="global")
    for kind, count in Counter(row["x"] % 3 for row in kept).items():
        assert all(abs(shard.count(kind) - count / 4) < 1 for shard in result.by_shard("kind"))

    for mode in ("column", "resample"):
        reweight = {"classes": {"all": "x >= 0"}, "bins": {"x": [0, 20, 100]}, "mode": mode}
        result = kit.checked(GROUPS, **settings, reweight=reweight)
        low = sum(row["x"] < 20 for row in kept)
        assert result.manifest["reweight"]["classes"]["all"]["histogram"] == [low, len(kept) - low]
        assert set(written(result)) <= set(ids(kept))

    counts = kit.checked(GROUPS, **settings, measure="x").manifest["splits"]["train"]["groups"]
    assert sum(group["available_measure"] for group in counts.values()) == sum(row["x"] for row in kept)


def test_partitions_runs_and_jobs_change_no_byte(monkeypatch):
    add("web/f3", 5000, rows=500, values=2)
    settings = {"dedupe": "text", "where": "x > 5", "splits": HALVES}
    plain = kit.run(GROUPS, output="plain", **settings)
    monkeypatch.setattr(runs, "RUN_ROWS", 24)
    monkeypatch.setattr(runs, "_HASHED_AT_ONCE", 200)
    monkeypatch.setattr(matching, "_MARGIN", 0)
    monkeypatch.setattr(verdicts, "WINDOW_ROWS", 100)
    monkeypatch.setattr(verdicts, "_STEP", 16)
    monkeypatch.setattr(dedupe_jobs, "_MOST_PARTITION_BYTES", 5000)
    monkeypatch.setattr("shardmix.stages.rows.MOST_BATCH_ROWS", 37)
    monkeypatch.setattr("shardmix.stages.verify.duplicates._WINDOW", 10)
    monkeypatch.setattr("shardmix.stages.verify.share_jobs._COPIES", 10**6)
    result = kit.checked(GROUPS, gauge=kit.Cramped(), site=Site(cluster=True), execution={"nodes": 3}, **settings)
    assert result.kinds["dedupe"] >= 8
    assert sum(len(job.work.to_match) for job in result.jobs if job.rule == "dedupe") > 10
    assert result.contents() == plain.contents()
    assert result.manifest["cut_flow"] == plain.manifest["cut_flow"]
    assert written(result) == ids(firsts(row for row in rows_of(["web/f2", "web/f3", *FILES[1:]]) if row["x"] > 5))


def test_a_file_of_several_units(monkeypatch):
    monkeypatch.setattr("shardmix.stages.scan.units._UNIT_ROWS", 50)
    result = kit.checked(GROUPS, dedupe="text", load_range=[0.015, 0.9])
    assert written(result) == ids(firsts(row for row in rows_of() if 3 <= row["id"] % 1000 < 180))


def test_no_stale_result_when_files_join_change_or_leave():
    def run(files):
        result = kit.checked(GROUPS, dedupe="text", allow_shrink=True)
        assert written(result) == ids(firsts(rows_of(files)))
        assert not kit.run(GROUPS, dedupe="text", allow_shrink=True).jobs
        return [unit.source.name for job in result.jobs if job.rule == "dedupe" for unit in job.work.to_hash]

    assert len(run(FILES)) == 3
    add("web/f1", 3000)
    assert run(["web/f1", *FILES]) == ["f1.parquet"]
    add("web/f2", 4000)
    assert run(["web/f1", *FILES]) == ["f2.parquet"]
    Path("data/web/f1.parquet").unlink()
    assert run(FILES) == []
    assert not kit.run(GROUPS, dedupe="text", seed=1).kinds["dedupe"]
    assert written(kit.run(GROUPS, dedupe="x")) == ids(firsts(rows_of(), lambda row: row["x"]))
    # Only the hashes and the verdicts of the last run are left.
    assert len(list(Path("out/.work/cache/dedupe").glob("*.json"))) == 2


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_under_append_published_and_waiting_rows_win(shuffle):
    settings = {"dedupe": "text", "update": "append", "shards": {"rows": 50}, "shuffle": shuffle}
    before, files = kit.checked(GROUPS, **settings), list(FILES)
    waited = []
    for number, name in enumerate(["books/f0", "web/f1", "web/f0"], 3):
        contents = before.contents()
        add(name, 1000 * number, values=700)
        files.append(name)
        before = kit.checked(GROUPS, **settings)
        assert contents.items() < before.contents().items()
        kept, groups = ids(firsts(rows_of(files))), before.manifest["splits"]["train"]["groups"].values()
        waited.append(sum(group["unused"] for group in groups))
        assert set(written(before)) <= set(kept)
        assert len(written(before)) + waited[-1] == len(kept)
        assert not any(shard.get("outdated") for shard in before.manifest["splits"]["train"]["shards"])
    assert all(waited)
    shutil.copy("data/web/f2.parquet", "data/web/a.parquet")
    assert "too few for another shard" in kit.run(GROUPS, **settings).summary
    assert not kit.run(GROUPS, **settings).jobs
    assert "these changed: dedupe" in kit.refusal(GROUPS, **settings | {"dedupe": "x"})


def test_under_a_rebuild_no_new_file_moves_a_published_value_to_another_split():
    settings = {"dedupe": "text", "splits": HALVES}
    before = splits_of(kit.run(GROUPS, **settings))
    for name, first, files in [("web/f1", 3000, ["web/f1"]), ("web/f0", 4000, ["web/f1", "web/f0"])]:
        add(name, first, values=600)
        result = kit.checked(GROUPS, **settings)
        assert before.items() < splits_of(result).items()
        assert written(result) == ids(firsts(rows_of([*FILES, *files])))
        assert f"{name}.parquet comes before files that were published earlier" in result.summary
        assert not kit.run(GROUPS, **settings).jobs
        before = splits_of(result)
    Path("data/web/f2.parquet").unlink()
    assert "f2.parquet has left or changed" in kit.checked(GROUPS, **settings, allow_shrink=True).summary


def test_published_files_also_win_in_the_run_that_first_has_dedupe():
    kit.run(GROUPS, splits=HALVES)
    add("web/f1", 3000, values=600)
    assert written(kit.checked(GROUPS, splits=HALVES, dedupe="text")) == ids(firsts(rows_of([*FILES, "web/f1"])))


def test_where_the_value_decides_the_split_a_rebuild_goes_by_the_order_of_the_files():
    settings = {"dedupe": "text", "splits": HALVES, "split_key": "text"}
    before = splits_of(kit.run(GROUPS, **settings))
    add("web/f1", 3000, values=600)
    result = kit.checked(GROUPS, **settings)
    assert before.items() < splits_of(result).items()
    assert written(result) == ids(firsts(rows_of(["web/f1", *FILES])))
    assert result.contents() == kit.run(GROUPS, **settings, output="fresh").contents()


def test_a_new_type_that_parts_published_twins_is_refused():
    Path("text").mkdir()
    Path("text/a.csv").write_text("id,code\n0,1.5\n1,1.50\n2,2.5\n")
    assert written(kit.checked({"a": "text"}, dedupe="code")) == [0, 2]
    Path("text/b.csv").write_text("id,code\n3,none at all\n")
    assert "would move published rows, such as row 1 of" in kit.refusal({"a": "text"}, dedupe="code")


@pytest.mark.parametrize(("forced", "jobs"), [("dedupe", (1, 0)), ("scan", (0, 1))])
def test_a_forced_rule_gives_the_same_version(forced, jobs):
    before = kit.run(GROUPS, dedupe="text")
    task = kit.pipeline(GROUPS, dedupe="text")
    task.scope = Scope.of(forced=[forced])
    kinds = Counter(job.rule for job in kit.drive(task)[0])
    assert (kinds["dedupe"], kinds["scan"]) == jobs
    assert kit.published().path == before.path


@pytest.mark.parametrize("suffix", ["hashes", "candidates", "kept"])
def test_a_damaged_cache_is_made_again(suffix):
    kit.run(GROUPS, dedupe="text")
    (path,) = Path("out/.work/cache/dedupe").glob(f"*.{suffix}")
    path.write_bytes(bytes(path.stat().st_size))
    add("books/f2", 3000, values=600)
    assert written(kit.run(GROUPS, dedupe="text")) == ids(firsts(rows_of([*FILES, "books/f2"])))


def test_what_is_refused():
    assert "dedupe: there is no column 'txet'. Did you mean 'text'?" in kit.refusal(GROUPS, dedupe="txet")
    assert "dedupe names 'x' twice" in kit.refusal(GROUPS, dedupe=["x", "x"])
    kit.write("data/web/bare.parquet", {"id": [1, 2]})
    assert "bare.parquet has no column 'text', so all" in kit.refusal(GROUPS, dedupe="text", schema="union")
    with pa.ipc.new_file("spans.arrow", pa.schema({"id": pa.int64(), "span": pa.month_day_nano_interval()})) as file:
        file.write_table(pa.table({"id": [1], "span": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}))
    assert "cannot be compared" in kit.refusal({"a": "spans.arrow"}, dedupe="span", columns="id")


def test_a_group_that_loses_all_its_rows():
    groups = {"a": "data/web/f2.parquet", "b": shutil.copy("data/web/f2.parquet", "again.parquet")}
    assert written(kit.checked(groups, dedupe="text")) == ids(firsts(rows_of(FILES[:1])))
    weighted = {name: {"files": path, "weight": 1} for name, path in groups.items()}
    message = kit.refusal(weighted, dedupe="text")
    assert "'b'" in message
    assert "dedupe" in message


@pytest.mark.parametrize(
    ("wrong", "found"),
    [
        (lambda hashed: np.argsort(hashed["high"]), "in the shards too often"),
        (lambda hashed, right=matching.firsts: right(hashed)[1:], "missing from the shards"),
        (lambda hashed, right=matching.firsts: len(hashed) - 1 - right(hashed[::-1]), "missing from the shards"),
    ],
    ids=["a copy stays", "a first row is dropped", "the last stays"],
)
def test_the_deep_check_catches_a_wrong_verdict(wrong, found, monkeypatch):
    monkeypatch.setattr(matching, "firsts", wrong)
    kit.run(GROUPS, dedupe="text", shuffle="global")
    with pytest.raises(ShardmixError, match=found):
        kit.deep()


def test_the_deep_check_catches_a_wrong_cut_flow():
    result = kit.run(GROUPS, dedupe="text")
    manifest = result.manifest
    manifest["cut_flow"]["books"]["dedupe"] += 1
    (result.path / "manifest.json").unlink()
    (result.path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ShardmixError, match=r"dedupe leaves \d+ rows of 'books', and the manifest says"):
        kit.deep()


@pytest.mark.workflow
def test_real_jobs_keep_to_the_memory_when_one_value_fills_a_third_of_the_rows():
    values = np.random.default_rng(0).integers(10**8, size=3_000_000)
    values[::3] = 7
    kit.write("a.parquet", {"value": values})
    limit = 400_000_000
    assert len(values) * matching.BYTES_PER_HASH > limit
    config = kit.config_file({"a": "a.parquet"}, dedupe="value", shards={"count": 2}, execution={"memory": limit})
    kit.command("shardmix", "run", config)
    assert 0 < max(receipt["peak"] for receipt in kit.receipts() if receipt["rule"] == "dedupe") < limit
    assert np.array_equal(np.sort(kit.published().table()["value"]), np.unique(values))
