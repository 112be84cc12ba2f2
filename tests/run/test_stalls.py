"""What the next run and `status` say of a run that gets nowhere."""

import fcntl
import json
import os
import time
from pathlib import Path

import pytest

import kit
from nodes import node, paused, resume
from shardmix.cli import status
from shardmix.errors import LockedError, ShardmixError
from shardmix.storage.workspace import Workspace

TRAINING = """
module shardmix:
    snakefile: "{snakefile}"
    config: {{"groups": {{"a": "data/a"}}, "output": "out"}}

use rule * from shardmix as shardmix_*

rule train:
    default_target: True
    input: rules.shardmix_all.input
    output: "model.txt"
    run:
        open(output[0], "w").close()
"""


@pytest.fixture
def groups():
    return kit.numbered({"a": [20]})


def age(hours):
    """Make all that the run has recorded this old, and give its folder."""
    (run,) = Path("out/.work/runs").iterdir()
    for path in run.rglob("*"):
        os.utime(path, (time.time() - hours * 3600,) * 2, follow_symlinks=False)
    return run


def shown():
    return "\n".join(status.lines(status.collect(Workspace(Path("out").absolute()))))


@pytest.mark.workflow
def test_past_the_limit_the_next_run_fails(groups):
    kit.config_file(groups)
    with paused(node("one")) as first:
        age(11)
        with pytest.raises(LockedError, match=r"no progress for 11\.0 h\. Try again"):
            kit.run(groups)
        run = age(13)
        (run / "waiting.txt").write_text("1 job waits in Slurm's queue: Priority\n")
        said = "no progress for 13.0 h, and counts as stuck. 1 job waits in Slurm's queue: Priority."
        assert said in shown()
        assert f"{said} End process {first.pid} on one" in kit.command("shardmix", "run", "my.yaml", code=1).stderr
        seen = json.loads(kit.command("shardmix", "status", "out", "--json").stdout)["run"]
        assert seen.keys() >= {"run", "pid", "host", "started", "progress"}
        assert (seen["stuck"], seen["finished"], seen["idle_seconds"] // 3600) == (True, False, 13)
        with pytest.raises(LockedError):
            kit.run(groups, execution={"stuck_after": "2d"})
        with (run / "mix/0.steps").open("ab") as steps:
            steps.write(b".")
        assert "stuck" not in shown()
        resume(first)
    assert not kit.run(groups, execution={"stuck_after": "2d"}).jobs


def test_a_head_that_hangs_while_it_plans_is_stuck(groups):
    task = kit.pipeline(groups, execution={"stuck_after": "1h"})
    task.begin("0123")
    age(2)
    assert "counts as stuck" in shown()
    with pytest.raises(ShardmixError, match="no progress for 2") as caught:
        kit.run(groups, execution={"stuck_after": "1h"})
    task.end()
    assert caught.value.exit_code == 1


@pytest.mark.workflow
def test_a_workflow_that_trains_for_days_is_not_stuck(groups):
    Path("Snakefile").write_text(TRAINING.format(snakefile=kit.ROOT / "workflow/Snakefile"))
    with paused(node("one"), at="model.txt", command=("snakemake", "-c", "1")) as workflow:
        age(72)
        assert "Its work is done" in shown()
        with pytest.raises(LockedError, match="Its work is done"):
            kit.run(groups)
        resume(workflow)


def test_a_run_of_the_first_release_is_named_and_never_counts_as_stuck(groups):
    run = Path("out/.work/runs/0123")
    run.mkdir(parents=True)
    (run / "steps.json").write_text('{"mix": 4}')
    owner = {"run": "0123", "pid": 7, "host": "old", "started": "2026-01-01T00:00:00+00:00"}
    Path("out/.work/owner.json").write_text(json.dumps(owner))
    age(72)
    with open("out/.work/run.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "as process 7 on old: mix 0 of 4" in shown()
        with pytest.raises(LockedError, match=r"process 7 on old.* no progress for 72\.0 h\. Try"):
            kit.run(groups)
    assert kit.run(groups).written == 1
