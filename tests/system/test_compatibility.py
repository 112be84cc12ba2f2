"""What an earlier release stored, and programs written against it, go on working. `make test-compat` runs these."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import kit
import shardmix
from releases import RELEASES, Release
from shardmix.errors import ShardmixError

pytestmark = pytest.mark.compat

SPLITS = {"train": {"fraction": 0.7}, "val": {"fraction": 0.3}}
CASES = {
    "ranges": {"shards": {"count": 4}},
    "global": {
        "shuffle": "global",
        "where": "x > 10.5 AND id % 5 <> 0",
        "splits": SPLITS,
        "reweight": {"bins": {"x": [0, 30, 60, 100]}},
        "shards": {"rows": 40},
    },
    "entities": {"keep_together": "g", "shuffle": "global", "provenance": True, "total_rows": 500},
    "csv": {"where": "x > 10", "splits": SPLITS, "shards": {"count": 2}},
}
APPEND = {"update": "append", "shards": {"rows": 20}}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return Release.unpack(request.param, tmp_path_factory.mktemp("release"))


def csv_file(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("id,x,name\n" + "".join(f'{n},{n * 37 % 100}.5,"é, {n}"\n' for n in rows), encoding="utf-8")
    return {"a": str(Path(path).parent)}


def on_disk(result):
    """What shows that a file was neither changed nor replaced."""
    files = result.path.glob("*/*.parquet")
    return {str(p.relative_to(result.path)): (p.stat().st_ino, p.stat().st_mtime_ns, p.read_bytes()) for p in files}


@pytest.mark.plots
@pytest.mark.parametrize("case", CASES)
def test_an_output_of_the_release(release, case):
    groups = csv_file("d/a.csv", range(200)) if case == "csv" else kit.numbered({"a": [90, 70], "b": [60]})
    config = kit.config_file(groups, **CASES[case])
    release.shardmix("run", config)
    old = kit.published()
    files, manifest = on_disk(old), old.manifest
    assert shardmix.open("out").scan().collect()["id"].to_list() == old.column()
    assert "OK: all" in kit.command("shardmix", "verify", "out", "--deep").stdout
    said = kit.command("shardmix", "run", config).stdout
    assert ("Nothing new to publish" in said, "published shard" in said) == (True, False)
    assert (list(Path("out/versions").iterdir()), on_disk(old), old.manifest) == (
        [Path("out/versions", old.path.name)],
        files,
        manifest,
    )
    stored = {path.stat().st_ino for path in Path("out/.work/store").glob("*.parquet")}
    assert stored == {inode for inode, _, _ in files.values()}
    assert not kit.run(groups, **CASES[case]).jobs
    fresh = kit.run(groups, output="fresh", **CASES[case])
    assert (fresh.path.name, fresh.contents()) == (old.path.name, old.contents())


@pytest.mark.parametrize("case", ["ranges", "entities"])
def test_an_output_that_no_correction_touches_needs_no_job(release, case):
    groups = kit.numbered({"a": [90, 70], "b": [60]})
    release.run(groups, **CASES[case])
    assert not kit.run(groups, **CASES[case]).jobs


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
@pytest.mark.plots
def test_append_continues(release, shuffle):
    settings = APPEND | {"shuffle": shuffle, "derive": {"twice": "id * 2", "y": "x / 4"}, "splits": SPLITS}
    groups = kit.numbered({"a": [50, 30], "b": [25]})
    config = kit.config_file(groups, **settings)
    release.shardmix("run", config)
    kit.numbered({"a": [95]}, start=105, first_file=2)
    release.shardmix("run", config)
    old = kit.published()
    files = on_disk(old)
    assert {shard["generation"] for shard in old.manifest["splits"]["train"]["shards"]} == {0, 1}
    assert "OK: all" in kit.command("shardmix", "verify", "out", "--deep").stdout
    said = kit.command("shardmix", "run", config).stdout
    assert ("Nothing new to publish" in said, "update=rebuild" in said, kit.published().path) == (True, False, old.path)
    kit.numbered({"b": [100]}, start=200, first_file=1)
    kit.command("shardmix", "run", config)
    new = kit.published()
    assert files.items() < on_disk(new).items()
    assert kit.deep()[0].startswith("OK")
    assert len({shard.schema for split in SPLITS for shard in new.shards(split)}) == 1
    rows = [row for split in SPLITS for row in new.column(split=split)]
    waiting = sum(group["unused"] for split in new.manifest["splits"].values() for group in split["groups"].values())
    assert len(set(rows)) == len(rows) == 300 - waiting
    assert new.column("twice") == [2 * row for row in new.column()]


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_an_appended_output_switches_to_incremental(release, shuffle):
    settings = APPEND | {"shuffle": shuffle, "derive": {"twice": "id * 2"}, "where": "id >= 0"}
    for night in range(4):  # The second leaves 10 rows to the third, which leaves 5 to the fourth.
        rows = [40, 50, 35, 35][night]
        groups = kit.numbered({"a": [rows]}, start=100 * night, first_file=night)
        old = release.run(groups, **settings)
    files, settings = on_disk(old), settings | {"update": "incremental", "allow_shrink": True}
    assert kit.run(groups, **settings).path == old.path
    Path("data/a/f1.parquet").unlink()
    result = kit.checked(groups, **settings)
    assert [int(name[12:18]) for name, _ in sorted(files.items() & on_disk(result).items())] == [0, 1, 6, 7]
    assert sorted(result.column()) == [*range(40), *range(200, 235), *range(300, 335)]


def test_append_of_csv_continues_with_the_rows_that_waited(release):
    groups = csv_file("d/0.csv", range(30))
    release.run(groups, **APPEND)
    csv_file("d/1.csv", range(30, 70))
    files = on_disk(release.run(groups, **APPEND))
    csv_file("d/2.csv", range(70, 100))
    result = kit.checked(groups, **APPEND)
    assert files.items() < on_disk(result).items()
    assert (sorted(result.column()), "update=rebuild" in result.summary) == (list(range(100)), False)
    assert "wrote 2 shards, reused 4" in result.summary


def test_append_keeps_a_decimal_column_and_says_so(release):
    groups, settings = kit.numbered({"a": [40]}), APPEND | {"derive": {"half": "0.5 * id"}}
    old = release.run(groups, **settings)
    assert pa.types.is_decimal(old.table()["half"].type)
    assert kit.deep()[0].startswith("OK")
    kit.numbered({"a": [20]}, start=40, first_file=1)
    result = kit.checked(groups, **settings)
    assert "new shards keep the published decimal" in result.summary
    assert result.column("half") == [row / 2 for row in result.column()]
    assert kit.checked(groups, **settings | {"update": "rebuild"}).table()["half"].type == pa.float64()


def test_a_type_that_would_move_the_releases_rows_is_refused(release):
    Path("d").mkdir()
    Path("d/0.csv").write_text("k\n" + "".join(f"{n}\n" for n in range(40)))
    release.run({"g": "d"}, splits=SPLITS, split_key="k")
    Path("d/1.csv").write_text("k\n007\n")
    assert "would move published rows" in kit.refusal({"g": "d"}, splits=SPLITS, split_key="k")


def test_clashing_names_of_the_release_are_kept(release):
    kit.numbered({"a": [40], "b": [40, 40]})
    groups = {"g": ["data/a", "data/b"]}
    old = release.run(groups, splits=SPLITS)
    assert kit.run(groups, splits=SPLITS, output="fresh").contents() == old.contents()
    kit.numbered({"a": [40]}, start=120, first_file=1)
    assert set(old.column(split="val")) < set(kit.checked(groups, splits=SPLITS).column(split="val"))


def unsigned(name, rows):
    kit.write(f"d/{name}.parquet", {"id": rows, "u": pa.array([row % 20 for row in rows], pa.uint8())})


def not_a_number(name, rows):
    kit.write(f"d/{name}.parquet", {"id": rows, "x": [float("nan") if row % 2 else 300.0 for row in rows]})


def thousands(name, rows):
    Path("d").mkdir(exist_ok=True)
    Path(f"d/{name}.csv").write_text(
        "id;a;n\n" + "".join(f"{row};1.234,5;{'1.200' if row % 2 else '1.234,5'}\n" for row in rows)
    )


def checksums(name, rows):
    Path("d").mkdir(exist_ok=True)
    np.save(f"d/{name}.npy", np.array([(row, b"a\0b") for row in rows], [("id", "i8"), ("md5", "S3")]))


# For each correction: how to write a file, the settings, and whether a row is right.
CORRECTED = {
    "selection": (unsigned, {"where": "u - 10 < 0 OR u > 17"}, None),
    "derived column": (
        not_a_number,
        {"derive": {"hi": "x > 200"}},
        lambda row: row["hi"] is (None if row["id"] % 2 else True),
    ),
    "csv": (thousands, {}, lambda row: row["n"] == (1200 if row["id"] % 2 else 1234.5)),
    "npy": (checksums, {}, lambda row: row["md5"] == b"a\0b"),
}


def is_right(result, rows, test):
    wanted = [row for row in rows if test or not 10 <= row % 20 <= 17]
    return sorted(result.column()) == wanted and all(map(test or bool, result.table().to_pylist()))


@pytest.mark.parametrize("case", CORRECTED)
def test_a_corrected_result_is_not_served_from_a_cache(release, case):
    write, settings, test = CORRECTED[case]
    write(0, range(100))
    assert not is_right(release.run({"g": "d"}, **settings), range(100), test)
    with pytest.raises(ShardmixError, match="failed the check"):
        kit.deep()
    assert is_right(kit.checked({"g": "d"}, **settings), range(100), test)


def test_tensors_of_other_rows_are_not_served_from_a_cache(release):
    np.save("a.npy", np.array([(row, [[row, 1], [2, 3]]) for row in range(300)], [("id", "i8"), ("m", "i8", (2, 2))]))
    old = release.run({"g": "a.npy"}, shards={"count": 5})
    assert [matrix[0][0] for matrix in old.column("m")] != old.column()
    new = kit.checked({"g": "a.npy"}, shards={"count": 5})
    assert [matrix[0][0] for matrix in new.column("m")] == new.column() == old.column()


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
@pytest.mark.parametrize("case", CORRECTED)
def test_append_keeps_corrected_shards_and_warns(release, case, shuffle):
    write, settings, test = CORRECTED[case]
    groups, settings = {"g": "d"}, APPEND | settings | {"shuffle": shuffle}
    write(0, range(200))
    release.run(groups, **settings)
    write(1, range(200, 450))
    old = release.run(groups, **settings)
    files, published = on_disk(old), len(old.table())
    for _ in range(2):
        same = kit.run(groups, **settings)
        assert (same.path, "published shards" in same.summary, "update=rebuild" in same.summary) == (
            old.path,
            True,
            True,
        )
    assert not same.jobs
    for number, rows in enumerate([range(450, 500), range(500, 600)], 2):
        write(number, rows)
        result = kit.run(groups, **settings)
        assert (files.items() < on_disk(result).items(), "update=rebuild" in result.summary) == (True, True)
    assert len(set(result.column())) == len(result.table())
    added = result.table()[published:].to_pylist()
    if test:
        assert (all(map(test, added)), sorted(result.column())) == (True, list(range(600)))
    else:
        assert ("stay out" in result.summary, len(added)) == (True, 80)
        assert all(row["id"] >= 450 and not 10 <= row["u"] <= 17 for row in added)
    assert len(result.plan["iterations"]) == len(result.files())
    assert len({path.stat().st_ino for path in Path("out/.work/store").glob("*.parquet")}) == len(result.files())
    shutil.rmtree("out/.work")
    assert kit.run(groups, **settings).path == result.path
    result.files()[0].write_bytes(b"damaged")
    assert "update=rebuild" in kit.refusal(groups, **settings)
    assert is_right(kit.checked(groups, **settings | {"update": "rebuild"}), range(600), test)
    assert "update=rebuild" not in kit.run(groups, **settings).summary


@pytest.mark.plots
def test_a_program_written_against_the_release(release):
    pytest.importorskip("torch", reason="the torch extra is not installed")
    kit.numbered({"a": [50, 30], "b": [25]})
    program = Path(__file__).with_name("released_program.py")
    then = json.loads(release.python(program, "then").stdout)
    assert json.loads(Path("state.json").read_text())["batches"] == 2
    assert json.loads(kit.command(sys.executable, program, "now").stdout) == then
    assert len(then["batches"]) == then["length"][0] - 2 > 0


@pytest.mark.plots
def test_append_continues_on_sources_in_a_bucket(release, bucket):
    def arrive(index, rows, start):
        kit.numbered({"a": [rows]}, start=start, first_file=index)
        bucket.put(f"f{index}.parquet", Path(f"data/a/f{index}.parquet").read_bytes())

    groups = {"a": f"{bucket.url}/*.parquet"}
    arrive(0, 40, start=0)
    old = release.run(groups, **APPEND)
    files = on_disk(old)
    assert kit.run(groups, **APPEND).path == old.path
    arrive(1, 60, start=40)
    new = kit.checked(groups, **APPEND)
    assert (new.written, sorted(new.column())) == (3, list(range(100)))
    assert files.items() <= on_disk(new).items()
