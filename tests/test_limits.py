"""Plans at the edges: with nothing to do, and with more than the planner can hold."""

import pytest

import kit
from shardmix.cli import plan_view
from shardmix.schedule.batches import Batches


@pytest.mark.parametrize("shuffle", ["ranges", "global"])
def test_a_plan_with_no_shard_to_make_has_no_jobs(shuffle, tmp_path, capsys):
    task = kit.pipeline(kit.numbered({"a": [20]}), plan_only=True, shuffle=shuffle, execution={"nodes": 2})
    kit.drive(task)
    plan = task.batches.plan
    assert not Batches(plan, task.sizing, set(), {}, tmp_path).by_rule
    plan.placed, plan.keys = [], []
    batches = Batches(plan, task.sizing, set(), {}, tmp_path)
    assert batches.costs.disk[[]].sum() == batches.scratch == 0
    plan_view.show(batches, [])
    assert "Jobs:    none" in capsys.readouterr().out
