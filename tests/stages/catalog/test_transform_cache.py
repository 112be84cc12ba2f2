"""When a transform runs again, what `append` makes of that, and what a deep check will run."""

import json
import os
import py_compile
import shutil
from pathlib import Path

import pytest
from transform_kit import code, returning, shrink

import kit
import shardmix
from shardmix.cli import app
from shardmix.errors import DamagedWorkError, InputError, ShardmixError
from shardmix.model import versions
from shardmix.model.rule_order import Scope
from shardmix.stages.verify.deep import DeepCheck

SHUFFLING = "batch.sample(fraction=1, shuffle=True)"


@pytest.fixture
def groups(monkeypatch):
    shrink(monkeypatch)
    return kit.numbered({"a": [50, 30]})


def edit(path, old, new):
    """Change a file so that its size and its time stay as they are."""
    before = os.stat(path)
    Path(path).write_text(Path(path).read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_it_runs_again_only_for_what_decides_its_result(groups):
    Path("tables").mkdir()
    Path("tables/n.txt").write_text("100")
    function = returning("batch.select(pl.col('id') + 1000 + args['n'] + int(open('tables/n.txt').read()))")
    transform = {"function": function, "args": {"n": 10}, "depends": "tables"}

    def least(runs, **settings):
        result = kit.run(groups, **{"transform": transform, "where": "id % 2 = 0"} | settings)
        assert ("transform" in result.kinds) == runs
        return min(result.column())

    assert least(True) == 1110
    app.gc(Path("out"))
    for path in ("steps.py", "tables/n.txt", "data/a/f0.parquet"):
        os.utime(path)
    assert least(False, seed=3, where="id > 1120", shards={"rows": 7}, shuffle="global") == 1121
    edit("steps.py", "1000", "2001")
    assert least(True) == 2112
    edit("tables/n.txt", "100", "201")
    assert least(True) == 2212
    transform["args"] = {"n": 20}
    assert least(True) == 2222
    assert least(True, transform=transform | {"columns": "id"}) == 2222
    assert len(list(Path("out/.work/cache/transformed").glob("*.parquet"))) == 3


@pytest.mark.parametrize("depends", ["steps", ["steps/v1/util.py", "steps/v2/util.py"]], ids=["folder", "files"])
def test_equal_code_beside_other_modules_is_another_transform(groups, depends):
    Path("steps").mkdir()
    for number in (1, 2):
        code(f"N = {number}", f"steps/v{number}/util.py")
        code("import util\ndef f(batch): return batch.select('id', n=util.N)", f"steps/v{number}/main.py")
    first, second = ({"function": f"steps/v{number}/main.py:f", "depends": depends} for number in (1, 2))
    assert set(kit.checked(groups, transform=first).column("n")) == {1}
    assert "has been edited" in kit.refusal(groups, transform=second, update="append")
    assert set(kit.checked(groups, transform=second).column("n")) == {2}


@pytest.mark.parametrize(
    ("depends", "seen"), [("tables", "1"), (["tables", "tables/.n"], "2")], ids=["folder", "listed"]
)
def test_a_hidden_file_counts_only_if_it_is_listed_itself(groups, depends, seen):
    Path("tables").mkdir()
    transform = {"function": returning("batch.select('id', n=pl.lit(open('tables/.n').read()))"), "depends": depends}
    for text in "12":
        Path("tables/.n").write_text(text)
        result = kit.run(groups, transform=transform)
    assert set(result.column("n")) == {seen}


def test_the_warning_names_the_unlisted_module_beside_the_code_in_use(groups):
    for folder in ("v1", "v2"):
        code("N = 1", f"{folder}/util.py")
        function = code("import util\ndef f(batch): return batch", f"{folder}/main.py")
        assert f"imports {Path(folder, 'util.py').absolute()}." in kit.run(groups, transform=function).summary


def test_a_type_that_another_csv_file_changes_is_part_of_the_key():
    Path("a.csv").write_text("n,m\n1,1\n")
    function = returning("batch.select(pl.col('n').cast(pl.String))")
    assert kit.checked({"a": "*.csv"}, transform=function).column("n") == ["1"]
    Path("b.csv").write_text("n,m\n2.5,1\n")
    assert "which `cast` prevents" in kit.refusal({"a": "*.csv"}, transform=function, update="append")
    assert sorted(kit.checked({"a": "*.csv"}, transform=function).column("n")) == ["1.0", "2.5"]


def test_modules_are_found_without_running_them_and_never_come_from_stale_bytecode(groups):
    code("open('imported', 'w')", "own_package/__init__.py")
    code("N = 10", "own_package/helper.py")
    code(
        "from . import helper\ndef f(batch): return batch.select(pl.col('id') + 100 + helper.N)", "own_package/steps.py"
    )
    assert next(kit.pipeline(groups, transform="own_package.steps:f").stages()).jobs[0].rule == "transform"
    assert not Path("imported").exists()
    assert "helper.py. An edit there would not" in kit.run(groups, transform="own_package.steps:f").summary
    transform = {"function": "own_package.steps:f", "depends": "own_package"}
    for path, old, new, least in (("steps.py", "100", "200", 210), ("helper.py", "10", "20", 220)):
        py_compile.compile(f"own_package/{path}")
        edit(f"own_package/{path}", old, new)
        result = kit.checked(groups, transform=transform)
        assert min(result.column()) == least
        assert "An edit there" not in result.summary


@pytest.mark.parametrize("moment", ["before the job", "within the job"])
@pytest.mark.parametrize("path", ["steps.py", "n.txt"])
def test_an_edit_during_a_run_is_never_cached(groups, path, moment):
    Path("n.txt").write_text("100")
    function = code("""
        def f(batch):
            if os.path.exists("draft"):
                os.replace("draft", open("target").read())
            return batch.select(pl.col("id") + 100 + int(open("n.txt").read()))
    """)
    transform, original = {"function": function, "depends": "n.txt"}, Path(path).read_text()

    def before(job):
        Path("target").write_text(path)
        Path(path if moment == "before the job" else "draft").write_text(original.replace("100", "500"))

    with pytest.raises(ShardmixError, match=f"{path}, which the transform steps.py:f needs, changed during the run"):
        kit.run(groups, before=before, transform=transform)
    Path(path).write_text(original)
    assert sorted(kit.run(groups, transform=transform).column()) == list(range(200, 280))


def test_shards_of_a_lost_result_are_not_mixed_with_those_of_another(groups):
    settings = {"transform": returning(SHUFFLING), "where": "id % 3 > 0", "shards": {"count": 9}}
    first = kit.run(groups, **settings)
    first.files()[4].unlink()
    for path in Path("out/.work/store").glob(first.manifest["splits"]["train"]["shards"][4]["key"] + "*"):
        path.unlink()
    shutil.rmtree("out/.work/cache/transformed")
    assert sorted(kit.run(groups, **settings).column()) == [i for i in range(80) if i % 3]


def test_a_damaged_result_is_made_again_and_forcing_the_rule_runs_it(groups):
    def damage(job):
        if job.rule == "mix":
            path = next(Path("out/.work/cache/transformed").glob("*.parquet"))
            path.write_bytes(path.read_bytes()[::-1])

    function = returning("batch")
    with pytest.raises(DamagedWorkError):
        kit.run(groups, before=damage, transform=function)
    assert sorted(kit.checked(groups, transform=function).column()) == list(range(80))
    forced = kit.pipeline(groups, transform=function)
    forced.scope = Scope.of(forced=["transform"])
    assert len(kit.drive(forced)[0][0].work.parts) == 3


def test_an_edit_may_leave_a_file_without_rows_and_warns_that_rows_change_splits(groups):
    splits = {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}
    assert (
        "makes several rows of one"
        in kit.run(groups, transform=returning("batch.vstack(batch)"), splits=splits).summary
    )
    result = kit.checked(groups, transform=returning("batch.filter(pl.col('id') < 50)"), splits=splits)
    assert "rows have moved between splits" in result.summary
    assert sorted(result.column() + result.column(split="val")) == list(range(50))


def test_an_edit_that_would_hash_the_split_key_differently_is_refused(groups):
    settings = {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}, "split_key": "id"}
    kit.run(groups, transform=returning("batch.select('id')"), **settings)
    message = kit.refusal(groups, transform=returning("batch.select(pl.col('id').cast(pl.String))"), **settings)
    assert "Have the files or the transform give the earlier type, {id: int64}" in message


def test_append_transforms_only_new_files_and_refuses_an_edit(groups):
    settings = {"transform": returning("batch.vstack(batch)"), "update": "append", "shards": {"rows": 40}}
    first = kit.checked(groups, **settings).contents()
    for start, number in ((80, 2), (110, 3)):  # Some rows of the first of these wait for the second.
        kit.numbered({"a": [30]}, start, number)
        result = kit.checked(groups, **settings)
        assert {part.source.name for part in result.jobs[0].work.parts} == {f"f{number}.parquet"}
        shutil.move("steps.py", "kept.py")
        returning("batch")
        assert "has been edited" in kit.refusal(groups, **settings)
        shutil.move("kept.py", "steps.py")
    assert first.items() <= result.contents().items()
    assert sorted(result.column()) == sorted([*range(140)] * 2)
    shutil.move("steps.py", "moved.py")
    assert kit.checked(groups, **settings | {"transform": "moved.py:f"}).contents() == result.contents()
    returning("batch")
    assert len(kit.checked(groups, **settings | {"update": "rebuild"}).table()) == 140


def test_a_transform_that_is_not_deterministic_fails_the_deep_check_and_append(groups):
    settings = {"transform": returning(SHUFFLING), "update": "append", "shuffle": "global"}
    kit.run(groups, **settings)
    with pytest.raises(ShardmixError, match=r"(?s)steps.py:f is not deterministic.*f0.parquet"):
        kit.deep()
    shutil.rmtree("out/.work/cache")
    assert "now makes other ones" in kit.refusal(groups, **settings)


def test_the_deep_check_tells_an_edit_and_a_changed_source_from_chance(groups, monkeypatch):
    Path("n.txt").write_text("1")
    output = kit.run(groups, transform=returning("batch[int(open('n.txt').read()):]")).path
    monkeypatch.chdir("data")
    assert kit.deep(output)[0].startswith("OK")
    kit.numbered({"a": [50]}, start=7, folder=".")
    with pytest.raises(ShardmixError, match=r"f0\.parquet has changed"):
        kit.deep(output)
    edit("../steps.py", "batch[", "batch [")
    with pytest.raises(ShardmixError, match=r"steps\.py has been edited"):
        kit.deep(output)


def test_only_a_deep_check_of_ones_own_output_runs_code_unasked(groups):
    result = kit.run(groups, transform=code("open('ran', 'w')\ndef f(batch, n=0): return batch"))
    Path("ran").unlink()
    shutil.copytree(result.path, "version")
    shutil.copytree("out", "copy", symlinks=True)
    app.status(Path("copy"))
    app.gc(Path("copy"))
    assert shardmix.open("copy").scan().collect().height == 80
    for copy in ("version", "copy"):
        with pytest.raises(InputError, match=r"(?s)Nothing was checked.*steps.py.*add --run-transform"):
            kit.deep(copy)
    assert not Path("ran").exists()
    assert kit.drive(DeepCheck(versions.resolve("version"), {}, kit.SITE, run_transform=True))[1][0].startswith("OK")
    assert Path("ran").exists()

    manifest = result.manifest
    manifest["config"]["transform"]["args"] = {"n": 1}
    other = kit.run(groups, transform=manifest["config"]["transform"], output="other")
    manifest["transforms"] = other.manifest["transforms"]
    (result.path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="add --run-transform"):
        kit.deep()
