"""Plans at the edges: with nothing to do, and with more than the planner can hold."""

import re

import numpy as np
import pytest

import kit
from shardmix.cli import plan_view
from shardmix.plan import limits
from shardmix.stages.schedule import refusals
from shardmix.stages.schedule.mix_jobs import plan_mix_jobs


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_a_plan_with_no_shard_to_make_has_no_jobs(shuffle, tmp_path, capsys):
    task = kit.pipeline(kit.numbered({"a": [20]}), plan_only=True, shuffle=shuffle, execution={"nodes": 2})
    kit.drive(task)
    plan = task.mix_jobs.plan
    assert not plan_mix_jobs(plan, task.sizing, set(), tmp_path).by_rule
    plan.sections, plan.keys = [], []
    batches = plan_mix_jobs(plan, task.sizing, set(), tmp_path)
    assert batches.costs.disk[[]].sum() == batches.scratch == 0
    plan_view.show(batches, [])
    assert "Jobs:    none" in capsys.readouterr().out


def edges(bins):
    return [edge / 10 for edge in range(0, 1001, 1000 // bins)]


def test_too_many_bins_or_classes_are_refused_before_any_job():
    groups = kit.numbered({"a": [20]})

    def no_job(job):
        raise AssertionError(f"a {job.rule} job was started")

    def settings(bins, classes):
        return {
            "derive": {"y": "x", "z": "x"},
            "reweight": {
                "bins": dict.fromkeys("xyz", edges(bins)),
                "classes": {f"c{number}": f"id % {classes} = {number}" for number in range(classes)},
            },
        }

    assert "1,000,000,000 weights, and the limit is 10,000,000" in kit.refusal(
        groups, before=no_job, **settings(1000, 1)
    )
    assert "11,000,000 weights" in kit.refusal(groups, before=no_job, **settings(100, 11))
    assert len(kit.run(groups, **settings(5, 11)).column("_weight")) == 20


@pytest.mark.parametrize(
    ("settings", "unit"),
    [({}, "files"), ({"shuffle": "global"}, "files"), ({"keep_together": "id"}, "entities")],
)
def test_too_many_repeats_of_small_files_are_refused(settings, unit):
    groups = kit.numbered({"a": [1] * 120})
    message = kit.refusal(groups, total_rows=12_000_000, **settings)
    assert f"11,999,880 repeats of {unit} or more, and the limit is 10,000,000" in message
    assert sorted(kit.run(groups, total_rows=360, **settings).column()) == sorted([*range(120)] * 3)


@pytest.mark.parametrize(
    ("total_rows", "shards", "words"),
    [
        (200_000_000, 20_000, "20,000,000 shares or more, and the limit is 10,000,000"),
        (1_000_000, 200_000, "200,000,000 shares or more, and the limit is 100,000,000"),
    ],
)
def test_too_many_strata_times_shards_are_refused(total_rows, shards, words):
    kit.write("a.parquet", {"kind": np.arange(1_000_000, dtype=np.int32) % 1000})
    settings = {"shuffle": "global", "stratify": "kind", "total_rows": total_rows}
    assert words in kit.refusal({"a": "a.parquet"}, shards={"count": shards}, **settings)


def test_too_many_groups_times_shards_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PARTS", 20)
    groups = kit.numbered({"a": [30], "b": [1], "c": [1]})
    assert "3 groups among 7 shards" in kit.refusal(groups, shards={"count": 7})
    assert kit.run(groups, shards={"count": 6}).written == 6


def test_a_plan_that_no_job_could_hold_is_refused_with_a_memory_that_can(monkeypatch):
    monkeypatch.setattr(refusals, "_LISTED_BYTES", 1000 * refusals._LISTED_BYTES)  # so that a small plan will do
    groups = kit.numbered({"a": [1] * 10})
    message = kit.refusal(groups, total_rows=1000, execution={"memory": "300MB"})
    more = re.search(r"The plan itself .* Set execution.memory: (\w+),", message)[1]
    assert len(kit.run(groups, total_rows=1000, execution={"memory": more}).table()) == 1000
    assert len(kit.run(groups, total_rows=100, execution={"memory": "300MB"}).table()) == 100
