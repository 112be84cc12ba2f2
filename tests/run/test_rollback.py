"""`shardmix rollback`, and the runs that follow it."""

import os
import shutil
from pathlib import Path

import pytest

import kit
from shardmix.cli.status import after_rollback
from shardmix.errors import InputError, LockedError, ShardmixError
from shardmix.run.rolling_back import roll_back
from shardmix.stages.publish import assembly
from shardmix.storage.workspace import Workspace

GROUPS = {"a": "data/a"}
SETTINGS = {"shards": {"rows": 50}, "keep_versions": 3}


def night(number, rows=100, **settings):
    kit.numbered({"a": [rows]}, start=100 * number, first_file=number)
    return kit.run(GROUPS, **SETTINGS | settings)


def back(version=None):
    return roll_back(Workspace(Path("out").absolute()), version and version.path.name).path


@pytest.mark.parametrize("update", ["rebuild", "append"])
def test_it_stays_until_the_sources_change(update):
    first, second, third = (night(number, update=update) for number in range(3))
    assert [back(), back()] == [second.path, first.path]
    os.utime("data/a/f2.parquet")
    held = kit.run(GROUPS, update=update, **SETTINGS)
    assert (held.path, set(held.kinds)) == (first.path, {"digest"})
    assert f"The rollback to {first.path.name} stays in place" in held.summary
    assert kit.run(GROUPS, update=update, **SETTINGS).path == first.path

    # The file that was the reason goes. The first version never had it, so no data shrinks.
    Path("data/a/f1.parquet").unlink()
    after = kit.checked(GROUPS, update=update, **SETTINGS)
    assert sorted(after.column()) == [*range(100), *range(200, 300)]
    assert "has ended the rollback" in after.summary
    assert "rollback" not in kit.run(GROUPS, update=update, **SETTINGS).summary
    assert (second.path.exists(), third.path.exists()) == (False, True)
    assert back() == first.path


def test_a_version_that_was_taken_back_is_passed_over_and_goes_first():
    first, second, bad = (night(number, keep_versions=4) for number in range(3))
    back()
    night(2, rows=90, keep_versions=4)
    assert [back(), back()] == [second.path, first.path]
    back(second)
    night(2, rows=80, keep_versions=4)
    assert (first.path.exists(), second.path.exists(), bad.path.exists()) == (True, True, False)


def test_a_touched_file_that_has_not_settled_does_not_end_it():
    first, _ = night(0), night(1)
    back()
    os.utime("data/a/f0.parquet", (0, 0))
    os.utime("data/a/f1.parquet")
    assert "Postponed" in kit.run(GROUPS, settle="1h", **SETTINGS).summary
    assert kit.run(GROUPS, **SETTINGS).path == first.path


def test_it_names_the_files_to_look_at_and_warns_of_new_ones():
    night(0), night(1)
    workspace = Workspace(Path("out").absolute())
    manifest = roll_back(workspace, None).manifest
    (advice,) = after_rollback(workspace, manifest)
    assert ("f0.parquet" in advice, "f1.parquet" in advice) == (False, True)
    kit.numbered({"a": [10]}, first_file=2)
    assert "f2.parquet. So the next run will publish again" in list(after_rollback(workspace, manifest))[1]


def test_files_that_wait_or_are_skipped_are_no_change():
    settings = {"update": "append", "on_bad_file": "skip"}
    first, _ = night(0, **settings), night(1, **settings)
    Path("data/a/bad.parquet").write_text("no Parquet")
    assert "too few" in night(2, rows=5, **settings).summary
    back(first)
    assert kit.run(GROUPS, **SETTINGS, **settings).path == first.path
    kit.write("data/a/bad.parquet", kit.published().table())
    assert kit.run(GROUPS, **SETTINGS, **settings).path != first.path


def test_a_change_of_the_config_or_the_code_ends_it():
    Path("steps.py").write_text("def step(batch):\n    return batch\n")
    first, second = night(0), kit.run(GROUPS, transform="steps.py:step", seed=1, **SETTINGS)
    back()
    assert (
        kit.run(GROUPS, transform="steps.py:step", seed=1, execution={"memory": "1GB"}, **SETTINGS).path == first.path
    )
    Path("steps.py").write_text("def step(batch):\n    return batch.head(7)\n")
    assert len(kit.run(GROUPS, transform="steps.py:step", seed=1, **SETTINGS).table()) == 7
    back(second)
    assert kit.run(GROUPS, **SETTINGS).path == first.path


def test_going_forward_again_ends_it():
    _, second = night(0), night(1)
    back()
    assert back(second) == kit.published().path == second.path
    again = kit.run(GROUPS, **SETTINGS)
    assert (again.jobs, "rollback" in again.summary) == ([], False)


def test_a_file_of_a_version_that_was_taken_back_keeps_its_name_and_its_splits():
    groups = {"a": ["x/a", "y/a", "z/a"]}
    splits = {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}}
    for number, folder in enumerate("xyz"):
        kit.write(f"{folder}/a/own{number}.parquet", {"id": range(100 * number, 100 * number + 100)})
    kit.run(groups, **splits)
    kit.write("z/a/same.parquet", {"id": range(300, 400)})
    second = kit.run(groups, **splits)
    back()
    kit.write("x/a/same.parquet", {"id": range(400, 500)})
    assert set(second.column()) == set(kit.checked(groups, **splits).column()) - set(range(400, 500))


def test_a_crash_before_the_switch_leaves_the_earlier_rollback_in_force(monkeypatch):
    _, second, _ = (night(number) for number in range(3))
    back()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(assembly, "switch_current", lambda *_: 1 / 0)
        back()
    assert kit.run(GROUPS, **SETTINGS).path == second.path


def test_it_works_without_the_state():
    first, _ = night(0, update="append"), night(1, update="append")
    shutil.rmtree("out/.work")
    assert back() == first.path
    assert kit.run(GROUPS, update="append", **SETTINGS).path == first.path


def test_refusals():
    first = night(0)
    with pytest.raises(InputError, match="no version from before"):
        back()

    def during_a_run(job):
        with pytest.raises(LockedError):
            back(first)

    second = night(1, before=during_a_run)
    back()
    first.files()[0].unlink()
    assert "No run repairs" in kit.command("shardmix", "verify", "out", code=1).stderr
    with pytest.raises(ShardmixError, match="was rolled back to and is damaged"):
        kit.run(GROUPS, **SETTINGS)
    back(second)
    with pytest.raises(InputError, match="damaged or incomplete"):
        back()
    assert kit.published().path == second.path


@pytest.mark.workflow
def test_the_commands():
    first, second = night(0), night(1)
    config = kit.config_file(GROUPS, **SETTINGS)
    assert str(first.path) in kit.command("shardmix", "rollback", "out").stdout
    assert "stays in place" in kit.command("shardmix", "run", config).stdout
    assert f"Rolled back from {second.path.name}" in kit.command("shardmix", "status", "out").stdout
    assert "1 source removed" in kit.command("shardmix", "diff", "out", second.path).stdout
    assert "has no version 'abc'" in kit.command("shardmix", "rollback", "out", "abc", code=2).stderr
    kit.command("shardmix", "run", config, "--forcerun", "publish")
    assert kit.published().path == second.path
    assert '"added": [\n   {' in kit.command("shardmix", "diff", "out", "--json").stdout
