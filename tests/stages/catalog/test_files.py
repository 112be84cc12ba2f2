"""Finding sources, and sources that are not what they should be."""

import os
import re
from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix.errors import ShardmixError


def test_natural_order_braces_and_recursion():
    for number in (10, 2, 1, 33):
        kit.write(f"d/deep/er/f{number}.parquet", {"id": [number]})
    assert kit.run({"a": "d/**/f*.parquet"}, shuffle="none").column() == [1, 2, 10, 33]
    result = kit.run({"a": "d/deep/er/f{1..10}.parquet"}, shuffle="none")
    assert result.column() == [1, 2, 10]
    assert "7 of the files" in result.summary


def test_clutter_is_ignored():
    groups = kit.numbered({"a": [5]})
    for name in ("_SUCCESS", ".f0.parquet.crc", "f0.parquet.crc", ".hidden.parquet", "_temporary/x.parquet"):
        Path("data/a", name).parent.mkdir(exist_ok=True)
        Path("data/a", name).write_text("x")
    assert len(kit.run(groups).table()) == len(kit.run({"a": "data/a/*"}).table()) == 5


def test_zero_rows_add_nothing():
    groups = kit.numbered({"a": [4, 0], "b": [0]})
    kit.write("data/a/other.parquet", {"unrelated": pa.array([], pa.string())})
    result = kit.checked(groups, shards={"count": 2})
    assert sorted(result.column()) == [0, 1, 2, 3]
    assert [source["rows"] for source in result.manifest["sources"]] == [4, 0, 0, 0]


def test_bad_files_are_named_at_once_or_skipped():
    groups = kit.numbered({"a": [5]})
    bad = {
        "empty": (b"", "is empty"),
        "cut": (Path("data/a/f0.parquet").read_bytes()[:-9], "is truncated"),
        "text": (b"a,b\n1,2\n" * 9, "is not a Parquet file"),
        "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "is a Git LFS pointer"),
    }
    for name, (content, _) in bad.items():
        Path(f"data/a/{name}.parquet").write_bytes(content)
    os.symlink("nowhere", "data/a/link.parquet")
    message = kit.refusal(groups)
    assert all(f"{name}.parquet {reason}" in message for name, (_, reason) in bad.items())
    assert "link.parquet cannot be opened" in message
    result = kit.checked(groups, on_bad_file="skip")
    assert {Path(file["path"]).stem for file in result.manifest["skipped"]} == {*bad, "link"}
    assert "5 bad file(s) were skipped" in result.summary


def test_damaged_pages_are_named():
    kit.write("a.parquet", {"x": range(50_000)}, compression="zstd", use_dictionary=False)
    data = bytearray(Path("a.parquet").read_bytes())
    data[4:400] = b"\xff" * 396
    Path("a.parquet").write_bytes(data)
    assert "a.parquet cannot be read" in kit.refusal({"a": "a.parquet"})


def test_hive_folders():
    kit.write("d/code=01001/p.parquet", {"id": [0]})
    kit.write("d/code=2A001/p.parquet", {"id": [1]})
    kit.write("d/code=a%2Fb/p.parquet", {"id": [2]})
    kit.write("d/code=zzz/p.parquet", {"id": [3], "code": ["own"]})
    assert kit.checked({"a": "d"}, shuffle="none").column("code") == ["2A001", "01001", "a/b", "own"]
    assert sorted(kit.checked({"a": "d"}, columns=["code"], where="code < '3'").column("code")) == ["01001", "2A001"]


@pytest.mark.parametrize("name", ["a b", 'it\'s "x"', "$HOME", "run[1]", "{a,b}", "{x}", "é*"])
def test_odd_paths(name):
    kit.write(f"{name}/{name}.parquet", {"id": [1, 2]})
    for pattern in (name, f"{name}/*.parquet", f"{name}/{name}.parquet"):
        result = kit.checked({name: pattern}, provenance=True)
        assert result.table().select(["_group", "_file"]).to_pylist()[0] == {"_group": name, "_file": f"{name}.parquet"}


def test_a_file_matched_twice():
    kit.numbered({"a": [5]})
    os.symlink("data/a/f0.parquet", "soft.parquet")
    os.link("data/a/f0.parquet", "hard.parquet")
    assert len(kit.run({"a": ["data/a", "data/a/f*.parquet", "soft.parquet", "hard.parquet"]}).table()) == 5
    assert "in group 'a' and in group 'b'" in kit.refusal({"a": "data/a", "b": "soft.parquet"})


def test_equal_names_in_one_group():
    kit.numbered({"a": [2], "b": [3]})
    result = kit.checked({"all": ["data/a", "data/b"]}, provenance=True)
    assert set(result.column("_file")) == {"f0.parquet", "b/f0.parquet"}


def test_refusals():
    groups = kit.numbered({"a": [5]})
    assert "'data/b/*' in group 'b' matches no" in kit.refusal(groups | {"b": "data/b/*"})
    assert "too few for 6 shards" in kit.refusal(groups, shards={"count": 6})
    assert "overlaps" in kit.refusal(groups, output="data/a/out")
    assert "overlaps" in kit.refusal({"a": "data/**/*.parquet"}, output="data/out")
    assert "overlaps" in kit.refusal(groups, execution={"scratch": "data/a/tmp"})
    assert not Path("data/out").exists()
    assert len(kit.run({"a": "data/a/*.parquet"}, output="data/a/out").table()) == 5


@pytest.mark.parametrize("rule", ["mix", "publish"])
def test_a_source_that_changes_during_the_run(rule):
    groups = kit.numbered({"a": [5, 5]})

    def change(job):
        if job.rule == rule:
            kit.numbered({"a": [5]}, start=100)

    with pytest.raises(ShardmixError, match=r"f0\.parquet changed during the run"):
        kit.run(groups, before=change)
    assert not Path("out/current").exists()
    assert sorted(kit.checked(groups).column()) == [*range(5, 10), *range(100, 105)]


def test_a_refused_run_keeps_the_footers_that_it_read(monkeypatch):
    groups = kit.numbered({"a": [5, 5]})
    bad = next(Path().rglob("*.parquet")).with_name("bad.parquet")
    bad.touch()
    assert "is empty" in kit.refusal(groups)
    bad.unlink()
    monkeypatch.setattr("shardmix.stages.catalog.footers.describe", lambda source: pytest.fail(f"{source.path} again"))
    assert len(kit.run(groups).table()) == 10


def test_a_run_names_the_files_that_it_leaves_out_and_how_to_read_them():
    kit.write("d/a.parquet", {"id": [1]})
    Path("d/b.json").write_text('{"id": 2}\n')
    Path("d/c.txt").write_text("id\n3\n")
    result = kit.run({"a": "d"})
    assert result.column() == [1]
    assert "c.txt. To read them, name them in a group that sets `format`" in result.summary
    advised = re.search(r"b\.json\. To read them, add a pattern such as '(.*)'", result.summary)[1]
    result = kit.checked({"a": ["d", advised], "b": {"files": "d/*.txt", "format": "csv"}})
    assert sorted(result.column()) == [1, 2, 3]
    assert "leaves out" not in result.summary


def test_a_warning_that_many_files_share_does_not_hide_another():
    for number in range(12):
        times = pa.array([1], pa.timestamp("ns"))
        columns = {"t": times, "u": times if number == 11 else pa.array([1000], times.type)}
        kit.write(f"d/{number}.parquet", columns, use_deprecated_int96_timestamps=True, store_schema=False)
    summary = kit.run({"a": "d"}).summary
    assert "The same holds for 11 more file(s)" in summary
    assert "INT96 times of 'u'" in summary


def test_names_that_are_not_utf8():
    folder = Path(os.fsdecode(b"d/city=K\xf6ln"))
    kit.write("plain.parquet", {"id": [1], "s": ["text"]})
    folder.mkdir(parents=True)
    Path("plain.parquet").rename(folder / os.fsdecode(b"caf\xe9.parquet"))
    (folder / os.fsdecode(b"caf\xe8.csv")).write_text("id,s\n2,text\n")
    (folder / os.fsdecode(b"bad\xff.parquet")).touch()
    config = kit.config_file({"a": "d"}, provenance=True, on_bad_file="skip", shuffle="none")
    done = kit.command("shardmix", "run", config, env=os.environ | {"PYTHONIOENCODING": "utf-8:strict"})
    result = kit.published()
    assert result.column("_file") == [r"city=K\xf6ln/caf\xe8.csv", r"city=K\xf6ln/caf\xe9.parquet"]
    assert result.column("city") == [r"K\xf6ln"] * 2
    assert "1 bad file" in done.stdout + done.stderr
    assert "city=K" in (result.path / "report.html").read_text(encoding="utf-8")
    assert kit.deep()[0].startswith("OK")
