"""An export is reused, appended, repaired, verified and deleted as shards are."""

import errno
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest

import atlas_kit
import kit
import shardmix
from atlas_kit import export_bytes
from shardmix.cli import status
from shardmix.errors import ShardmixError
from shardmix.model import versions
from shardmix.model.rule_order import Scope
from shardmix.stages.export.blocks import Blocks
from shardmix.stages.publish import cleanup
from shardmix.stages.verify import checksums
from shardmix.storage.workspace import Workspace

GROUPS = {"ttbar": "data"}
FIRST = "hdf5/train/shard-000000.h5"


@pytest.fixture(autouse=True)
def _sources():
    atlas_kit.write("data/a.h5", 60, slots=6)


@pytest.fixture(params=["links", "no links"])
def _with_and_without_links(request, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)


def settings(length=4, **more):
    return atlas_kit.settings({"length": length}, shards={"rows": 20}, keep_versions=5) | more


def run(length=4, **more):
    return kit.run(GROUPS, **settings(length, **more))


def exports_in(jobs):
    return sum(len(job.work.exports) for job in jobs if job.rule == "export")


def verify(path="out"):
    checksums.check(versions.resolve(path))


def flip(path):
    """Damage a file as a disk would, which leaves its size and time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_export_rewrites_no_shard():
    plain = run(export=None)
    assert "hdf5" not in plain.manifest
    first, again, longer, back = run(), run(), run(5), run()
    assert [exports_in(each.jobs) for each in (first, again, longer, back)] == [3, 0, 3, 0]
    assert [each.written for each in (first, again, longer, back)] == [0, 0, 0, 0]
    assert "Exported 3 shards" in first.summary
    assert not again.jobs
    assert back.path == first.path != longer.path
    assert longer.files()[0].samefile(first.files()[0])


def test_the_bytes_depend_on_neither_jobs_nor_memory_nor_time():
    one, other = run(), run(output="other", gauge=kit.Cramped(), execution={"nodes": 3})
    assert other.kinds["export"] == 3
    assert export_bytes(one) == export_bytes(other)
    assert one.path.name == other.path.name
    with h5py.File(one.path / FIRST) as file:
        assert {h5py.h5o.get_info(file[name].id).ctime for name in ("/", "jets", "tracks")} == {0}


@pytest.mark.usefixtures("_with_and_without_links")
@pytest.mark.parametrize("lost", [None, ".work"])
def test_append(lost):
    run(update="append", export=None)
    first = run(update="append", histograms=["jets_pt_btagJes"])
    assert (first.written, exports_in(first.jobs)) == (0, 3)
    atlas_kit.write("data/b.h5", 40, first_event=100, slots=6)
    if lost:
        shutil.rmtree(Path("out", lost))
    second = run(update="append")
    assert (second.written, exports_in(second.jobs)) == (2, 5 if lost else 2)
    assert (second.path / FIRST).samefile(first.path / FIRST) == second.files()[0].samefile(first.files()[0])
    assert (second.path / FIRST).read_bytes() == (first.path / FIRST).read_bytes()
    events = atlas_kit.exported(second, "jets")["eventNumber"]
    assert sorted(events) == [*range(60), *range(100, 140)]
    assert atlas_kit.dicts(second)[0]["jets"]["eventNumber"]["mean"] == pytest.approx(events.mean())
    assert "5 HDF5 files match" in kit.deep()[1]


@pytest.mark.usefixtures("_with_and_without_links")
@pytest.mark.parametrize("update", ["rebuild", "append"])
@pytest.mark.parametrize("name", [FIRST, "hdf5/norm_dict.yaml"])
def test_repair_in_all_versions(name, update):
    older, current = run(update=update), run(update=update, histograms=["jets_pt_btagJes"])
    sound = export_bytes(current)
    for path in {(each.path / name).stat().st_ino: each.path / name for each in (older, current)}.values():
        flip(path)
    for check in (verify, kit.deep):
        with pytest.raises(ShardmixError, match=f"{name} has the wrong checksum"):
            check()
    assert [version.damaged for version in status.collect(Workspace(Path("out"))).versions] == [[name], [name]]
    repaired = run(update=update, histograms=["jets_pt_btagJes"])
    assert (repaired.written, exports_in(repaired.jobs)) == (0, name == FIRST)
    assert export_bytes(older) == export_bytes(current) == sound

    shutil.rmtree(current.path / "hdf5")
    assert not exports_in(run(update=update, histograms=["jets_pt_btagJes"]).jobs)
    assert export_bytes(current) == sound
    verify()


@pytest.mark.parametrize("update", ["rebuild", "append"])
def test_a_damaged_shard_is_not_exported(update):
    flip(run(export=None, update=update).files()[1])
    with pytest.raises(ShardmixError, match=r"shard-000001\.parquet is damaged"):
        run(update=update)
    assert export_bytes(run(update=update)) == export_bytes(run(output="calm"))
    verify()


def test_a_shard_that_is_made_again_with_the_same_bytes_keeps_its_export():
    first = run()
    written = (first.path / FIRST).stat().st_mtime_ns
    flip(first.files()[0])
    with pytest.raises(ShardmixError):
        verify()
    assert run().written == 1
    assert {path.stat().st_nlink for path in Path("out/.work/store").glob("*.h5")} == {2}
    assert (first.path / FIRST).stat().st_mtime_ns == written


@pytest.mark.parametrize(("rule", "shards"), [("export", 0), ("mix", 3)])
def test_forcing(rule, shards):
    first, task = run(), kit.pipeline(GROUPS, **settings())
    task.scope = Scope.of(forced=[rule])
    result = kit.Result(first.path, *kit.drive(task))
    assert (result.written, exports_in(result.jobs)) == (shards, 3)
    assert kit.published().path == first.path
    assert {path.stat().st_nlink for path in Path("out/.work/store").glob("*.h5")} == {2}


def test_a_copy_is_verified():
    shutil.copytree(run().path, "copy")
    verify("copy")
    assert kit.deep("copy")[0].startswith("OK")
    shutil.copy(Path("copy", FIRST), "copy/hdf5/train/old.h5")
    Path("copy/hdf5/class_dict.yaml").unlink()
    with pytest.raises(ShardmixError, match=r"(?s)class_dict.yaml is missing.*old.h5 is not in the manifest.*Copy"):
        verify("copy")


@pytest.mark.parametrize(
    ("field", "slot", "value"),
    [("deta", 0, 7), ("valid", 7, True), ("d0", 7, 0), ("ftagTruthOriginLabel", 1, 9), ("numberOfPixelHits", 7, 1)],
)
def test_the_deep_check_finds_a_fault_of_the_exporting_code(field, slot, value, monkeypatch):
    def faulty(self, batch):
        block = sound(self, batch)
        if block.ndim == 2:
            block[field][3, slot] = value
        return block

    sound = Blocks.of
    monkeypatch.setattr(Blocks, "of", faulty)
    run(8)
    verify()
    with pytest.raises(ShardmixError, match=f"'tracks' differs from train/.* in the field '{field}' of row 3"):
        kit.deep()


def test_the_deep_check_finds_wrong_counts_and_names():
    shutil.copytree(run().path, "copy")
    manifest = json.loads(Path("copy/manifest.json").read_text())
    manifest["hdf5"]["cut"]["tracks"]["train"] += 1
    Path("copy/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ShardmixError, match="which the manifest does not say"):
        kit.deep("copy")
    with h5py.File(Path("copy", FIRST), "r+") as file:
        file["jets"].attrs["flavour_label"] = atlas_kit.FLAVOURS[::-1]
    content = Path("copy", FIRST).read_bytes()
    manifest["hdf5"]["files"][0] |= {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    Path("copy/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ShardmixError, match="'jets' has other class names"):
        kit.deep("copy")


def test_old_exports_are_deleted():
    old = run(keep_versions=1)
    (old.path / "hdf5/train/vds").mkdir()
    for name in ("vds.h5", "vds.h5.lock", "vds.h5.done"):
        (old.path / "hdf5/train/vds" / name).touch()
    verify()
    new = run(5, keep_versions=1)
    assert not old.path.exists()
    stored = [path for path in Path("out/.work/store").iterdir() if path.suffix in (".h5", ".yaml")]
    assert sorted(path.read_bytes() for path in stored) == sorted(export_bytes(new).values())


def test_gc_spares_the_exports_of_a_run_that_was_stopped():
    def stop(job):
        if job.rule == "publish":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(before=stop)
    cleanup.work_files(Workspace(Path("out")), cleanup.Removed())
    assert "export" not in run().kinds


@pytest.mark.usefixtures("_with_and_without_links")
def test_the_check_of_free_space(monkeypatch):
    first = run(5000, output="roomy")
    size = sum(map(len, export_bytes(first).values())) * (1 if first.files()[0].stat().st_nlink > 1 else 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0.95 * size))
    with pytest.raises(ShardmixError, match=r"export\.hdf5 takes 3\.6 MB of that"):
        run(5000, before=pytest.fail)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1.05 * size))
    run(5000)


def test_the_plan_and_a_dry_run_write_nothing():
    planned, dry = kit.pipeline(GROUPS, plan_only=True, **settings()), kit.pipeline(GROUPS, **settings())
    assert list(planned.stages()) == []
    assert "tracks (rows, 4): d0, deta, numberOfPixelHits, ftagTruthOriginLabel, valid from tracks_valid" in "\n".join(
        planned.conclusion(0)
    )
    assert exports_in(next(dry.stages()).jobs) == 3
    assert not Path("out").exists()


def test_readers_of_the_shards_do_not_see_the_export(tmp_path):
    import datasets

    result = run()
    assert shardmix.open("out").files() == result.files()
    loaded = datasets.load_dataset(str(result.path), cache_dir=str(tmp_path / "cache"))
    assert {name: list(split["jets_eventNumber"]) for name, split in loaded.items()} == {
        "train": result.column("jets_eventNumber")
    }


def test_append_exports_outdated_shards_as_they_are_published():
    common = {"shards": {"rows": 10}, "cast": {"k": "int32"}}

    def append(**more):
        return kit.run({"a": "hive"}, update="append", **common, **more)

    kit.write("hive/k=1/a.parquet", {"id": range(20)})
    append()
    Path("hive/k=1").rename("hive/k=2")
    kit.write("hive/k=2/b.parquet", {"id": range(20, 30)})
    result = append(export={"hdf5": {"datasets": {"rows": {"columns": ["id", "k"]}}}})
    assert [shard.get("outdated") for shard in result.manifest["splits"]["train"]["shards"]] == [True, True, None]
    assert sorted(atlas_kit.exported(result, "rows").tolist()) == [(row, 1 + row // 20) for row in range(30)]
    rebuilt = kit.checked({"a": "hive"}, **common, export=result.manifest["config"]["export"])
    assert set(atlas_kit.exported(rebuilt, "rows")["k"]) == {2}


def test_a_repair_removes_the_virtual_dataset_that_salt_made_without_the_file():
    path = run().path
    (path / FIRST).unlink()
    (path / "hdf5/train/vds").mkdir()
    (path / "hdf5/train/vds/vds.h5").touch()
    assert run().path == path
    assert not (path / "hdf5/train/vds").exists()
    verify()


def test_a_file_that_was_written_to_does_not_enter_a_new_version():
    first = run(update="append").path
    with h5py.File(first / FIRST, "r+") as file:
        file["jets"][0] = file["jets"][1]
    os.utime(first / FIRST, (time.time() + 1,) * 2)  # The clock of the file system is coarse.
    atlas_kit.write("data/b.h5", 40, slots=6)
    assert run(update="append").path != first
    verify()
    verify(first)
