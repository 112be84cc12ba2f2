"""What the shards hold, and that it never depends on how the work was done."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import kit
from shardmix.errors import ShardmixError
from shardmix.memory import budget
from shardmix.run import demo
from shardmix.stages.schedule.site import Site

SIZES = {"a": [130, 7, 260, 1], "b": [55, 61], "c": [3]}
MODES = ["ranges", "global", "none"]


@pytest.mark.parametrize("shuffle", MODES)
def test_exact_and_balanced(shuffle):
    result = kit.checked(kit.numbered(SIZES, row_group_size=50), shuffle=shuffle, shards={"count": 9})
    assert sorted(result.column()) == list(range(517))
    for entry, names, path in zip(
        result.manifest["splits"]["train"]["shards"], result.by_shard("g"), result.files(), strict=True
    ):
        assert Counter(entry["groups"]) == Counter(names)
        assert entry["rows"] == len(names) in (57, 58)
        assert all(abs(names.count(group) - sum(sizes) / 9) < 1 for group, sizes in SIZES.items())
        assert (entry["bytes"], entry["sha256"]) == (path.stat().st_size, hashlib.sha256(path.read_bytes()).hexdigest())
    holders = [number for number, names in enumerate(result.by_shard("g")) if "c" in names]
    assert min(np.diff(holders)) >= 2
    assert all(row["hits"] == [row["id"]] * (row["id"] % 4) for row in result.table().to_pylist())


@pytest.mark.parametrize("cuts", ["rows", "weaver", "catboost"])
def test_the_ranges_of_the_plan_are_the_rows_of_the_shards(cuts):
    groups = kit.numbered({"a": [130, 70, 260], "b": [55, 61]})
    result = kit.checked(groups, shards={"count": 5}, load_range=[0.1, 0.7], cuts=cuts, provenance=True)
    for iteration, shard in zip(result.plan["iterations"], result.shards(), strict=True):
        planned = [
            (r["group"], Path(r["path"]).name, n) for r in iteration["ranges"] for n in range(r["start"], r["stop"])
        ]
        found = [tuple(row.values()) for row in shard.select(["_group", "_file", "_row"]).to_pylist()]
        assert sorted(found) == sorted(planned)
        assert found != planned
    assert sorted(n for n in result.column() if n < 130) == list(range(13, 91))


def test_none_keeps_the_order():
    result = kit.run(kit.numbered({"a": [3, 3], "b": [4]}), shuffle="none", shards={"count": 2})
    assert result.by_shard() == [[0, 1, 2, 6, 7], [3, 4, 5, 8, 9]]


def test_file_order_and_seed():
    groups = kit.numbered({"a": [4] * 8})

    def firsts(**settings):
        return [min(ids) for ids in kit.run(groups, shards={"count": 8}, **settings).by_shard()]

    assert firsts(file_order="sorted") == list(range(0, 32, 4)) != firsts() != firsts(seed=1)


@pytest.mark.parametrize(
    ("shards", "count"),
    [({"rows": 100}, 6), ({"rows": 100, "multiple_of": 4}, 8), ({"count": 3, "multiple_of": 2}, 4), ({}, 1)],
)
def test_shard_counts(shards, count):
    assert len(kit.run(kit.numbered(SIZES), shards=shards).files()) == count


def test_shard_size_counts_only_the_kept_columns():
    demo.write_missing(Path("d"), 1000, {"QCD": 3})
    for columns in (["*"], ["part_*"]):
        sizes = [path.stat().st_size for path in kit.run({"a": "d"}, shards={"size": "1MB"}, columns=columns).files()]
        assert 0.75e6 < min(sizes) <= max(sizes) < 1.1e6


@pytest.mark.parametrize("kind", [pa.int32(), pa.float16()])
@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "lz4", "brotli", "none"])
def test_parquet_options(codec, kind):
    kit.write("a.parquet", {"x": pa.array(range(25)).cast(kind)})
    result = kit.checked({"a": "a.parquet"}, parquet={"compression": codec, "row_group_rows": 10})
    footer = pq.read_metadata(result.files()[0])
    assert [footer.row_group(index).num_rows for index in range(footer.num_row_groups)] == [10, 10, 5]
    assert footer.row_group(0).column(0).compression.startswith("UNCOMPRESSED" if codec == "none" else codec.upper())
    assert footer.row_group(0).column(0).statistics.has_min_max


@pytest.mark.parametrize("extra", [pa.int32(), pa.duration("s")], ids=["polars", "pyarrow"])
@pytest.mark.parametrize("shuffle", MODES)
def test_bytes_do_not_depend_on_execution(shuffle, extra, monkeypatch):
    monkeypatch.setattr(budget, "ROW_GROUP", 3_000_000)
    rng = np.random.default_rng(0)
    for index in range(4):
        ids = np.arange(9000) + 9000 * index
        columns = {
            "text": pa.array([f"{n % 5000}" * int(k) for n, k in zip(ids, rng.integers(0, 200, 9000), strict=True)]),
            "rare_null": pa.array(ids, mask=ids == 17),
            "list": pa.ListArray.from_arrays(np.arange(9001) * 40, rng.random(360_000, np.float32)),
            "extra": pa.array(ids).cast(extra),
        }
        kit.write(f"{'ab'[index % 2]}/{index}.parquet", columns, row_group_size=4000)
    ways = [{}, {"gauge": kit.Cramped()}, {"execution": {"iterations_per_job": 1}}, {"execution": {"nodes": 2}}]
    ways.append({"execution": {"nodes": 2}, "gauge": kit.Cramped()})
    results = [
        kit.run({"a": "a", "b": "b"}, output=f"out{n}", shuffle=shuffle, shards={"count": 3}, **way)
        for n, way in enumerate(ways)
    ]
    assert pq.read_metadata(results[0].files()[0]).num_row_groups > 1
    assert all(result.contents() == results[0].contents() for result in results)
    assert len({result.path.name for result in results}) == 1


def test_row_order_is_pinned():
    groups = kit.numbered({"a": [1500, 900], "b": [700]})
    assert kit.run(groups, shards={"count": 3}).column()[:6] == [2019, 1870, 1506, 1982, 2238, 1991]
    assert kit.run(groups, shards={"count": 3}, shuffle="global").column()[:6] == [44, 1224, 1160, 2041, 1893, 1481]


def chi_square_sigmas(first, second):
    """How far a table of two labels is from independence."""
    table = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(table, (first, second), 1)
    expected = table.sum(1, keepdims=True) * table.sum(0) / table.sum()
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    return (((table - expected) ** 2 / expected).sum() - freedom) / (2 * freedom) ** 0.5


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(("shuffle", "random"), [("global", True), ("ranges", False)])
def test_independence_of_the_source(shuffle, random, seed):
    files, rows, shards = 8, 5000, 20
    for index in range(files):
        kit.write(f"d/{index}.parquet", {"id": np.arange(rows) + rows * index})
    ids = np.array(kit.run({"a": "d"}, shuffle=shuffle, shards={"count": shards}, seed=seed).column())
    place = np.argsort(ids)
    source, (shard, position) = np.arange(len(ids)), np.divmod(place, len(ids) // shards)
    verdicts = [
        abs(chi_square_sigmas(shard, source // rows)) < 4,
        abs(chi_square_sigmas(shard, source % rows // 250)) < 4,
        abs(chi_square_sigmas(place // 400, source // 1000)) < 4,
    ]
    for gap in (1, 2, 200):  # 200 is the side of the Feistel network's square
        met = (shard[gap:] == shard[:-gap]).sum()
        verdicts.append(abs(met - len(ids) / shards) < 4 * (len(ids) / shards) ** 0.5)
    verdicts.append((np.abs(np.diff(ids)) == 1).sum() < 10)
    assert verdicts == [random] * len(verdicts)
    assert abs(chi_square_sigmas(position // 100, source % rows // 250)) < 4


def test_drift_is_reported_only_where_it_is():
    rng = np.random.default_rng(0)
    for index in range(3):
        kit.write(
            f"d/{index}.parquet", {"pt": np.sort(rng.random(2000)), "eta": rng.standard_cauchy(2000), "one": [1] * 2000}
        )
    assert "beyond chance in pt. " in kit.run({"a": "d"}, shards={"count": 9}).summary
    assert "Warning" not in kit.run({"a": "d"}, shards={"count": 9}, columns=["eta", "one"]).summary
    assert "Warning" not in kit.run({"a": "d"}, shards={"count": 9}, shuffle="global").summary


def test_piles_grow_with_the_jobs_and_are_removed():
    groups, seen = kit.numbered({"a": [200] * 6}, row_group_size=70), []
    settings = {"shuffle": "global", "shards": {"count": 40}, "execution": {"nodes": 3, "scratch": "scratch"}}
    result = kit.run(groups, before=lambda job: seen.append(len(list(Path("scratch").rglob("*.*")))), **settings)
    assert max(seen) == 2 * result.kinds["deal"] == 6
    chunks = [
        (source.name, chunk) for job in result.jobs if job.rule == "deal" for source, chunk in job.work.share.chunks
    ]
    assert len(chunks) == len(set(chunks)) == 6
    assert not list(Path("scratch").iterdir())
    assert not kit.run(groups, **settings).jobs


@pytest.mark.parametrize(("shuffle", "rule"), [("ranges", "mix"), ("global", "deal"), ("global", "gather")])
def test_a_resumed_run_redoes_nothing(shuffle, rule):
    groups, started = kit.numbered({"a": [100] * 6}), []
    settings = {"shuffle": shuffle, "shards": {"count": 6}}

    def crash(job):
        started.append(job.rule)
        if started.count(rule) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kit.run(groups, before=crash, execution={"nodes": 3}, **settings)
    left = {pile: pile.stat().st_ino for pile in Path("out").rglob("*.arrows")}

    def piles_are_kept(job):
        assert {pile: pile.stat().st_ino for pile in left} == left

    resumed = kit.checked(groups, before=piles_are_kept, execution={"nodes": 2}, **settings)
    assert resumed.written == (6 if rule == "deal" else 2)
    fresh = [
        job.work for job in resumed.jobs if job.rule == "deal" and job.work.pile.name not in {p.name for p in left}
    ]
    assert sum(len(work.share.chunks) for work in fresh) == (2 if rule == "deal" else 0)
    assert resumed.contents() == kit.run(groups, output="calm", **settings).contents()


def test_a_run_that_cannot_fit_the_disk_is_refused(monkeypatch):
    groups = kit.numbered({"a": [1000]})
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 30_000}))
    with pytest.raises(ShardmixError, match=r"needs about .* 30\.0 kB free"):
        kit.run(groups, shuffle="global", shards={"count": 2}, execution={"nodes": 2})
    assert not list(Path("out/.work/store").iterdir())
    assert kit.run(groups).written == 1


def test_jobs():
    groups = kit.numbered(SIZES)
    assert kit.run(groups, shards={"count": 7}).kinds["mix"] == 1
    assert kit.run(groups, shards={"count": 7}, seed=1, execution={"iterations_per_job": 1}).kinds["mix"] == 7
    assert kit.run(groups, shards={"count": 7}, seed=2, execution={"nodes": 50}).kinds["mix"] == 7


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_nodes_are_packed_by_cost(shuffle):
    for index, rows in enumerate(np.geomspace(1000, 1_000_000, 12).astype(int)):
        kit.write(f"d/{index}.parquet", {name: np.zeros(rows) for name in "abcdefghijklmnop"}, row_group_size=50_000)
    task = kit.pipeline(
        {"a": "d"}, Site(cluster=True), True, shuffle=shuffle, shards={"count": 88}, execution={"nodes": 4}
    )
    assert not list(task.stages())
    for jobs in [task.mix_jobs.mix] if shuffle == "ranges" else [task.mix_jobs.deal, task.mix_jobs.gather]:
        costs = [job.cost for job in jobs]
        assert len(costs) == 4
        assert max(costs) < 1.05 * np.mean(costs)
    for job in task.mix_jobs.mix:
        assert (np.diff([shard.index for shard in job.work.shards]) == 1).all()


def test_sources_have_the_checksum_that_xxhsum_gives():
    (source,) = kit.run(kit.numbered({"a": [50]})).manifest["sources"]
    assert source["xxh128"] == xxhash.xxh128_hexdigest(Path(source["path"]).read_bytes())
