"""Real runs on simulated nodes, whose shared file system lacks something that a disk has."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

import kit
from nodes import IN_PUBLISHING, node, paused, resume, wait_until

pytestmark = pytest.mark.workflow

RUN = "shardmix", "run", "my.yaml"
SOON = {"EXPIRY": "1"}  # seconds of silence after which a holder counts as dead


@pytest.fixture(autouse=True)
def _config():
    kit.config_file(kit.numbered({"a": [20, 20]}), shards={"count": 2})


def status(environment):
    return json.loads(kit.command("shardmix", "status", "out", "--json", env=environment).stdout)


def assert_published():
    assert sorted(kit.published().column()) == list(range(40))


@pytest.mark.parametrize("quirk", ["local-flock", "no-flock"])
def test_another_host_leaves_a_live_run_alone_whatever_its_clock(quirk):
    other = node("two", f"{quirk} clock-ahead")
    with paused(node("one", quirk)) as run:
        assert f"process {run.pid} on one" in kit.command(*RUN, env=other, code=75).stderr
        assert "A run is active" in kit.command("shardmix", "gc", "out", env=other).stdout
        seen = status(other)["run"]
        assert (seen["host"], seen["stuck"]) == ("one", False)
        resume(run)
    assert_published()
    assert status(other)["run"] is None
    for command in ("pin", "verify"):
        kit.command("shardmix", command, "out", env=other)
    assert "Waiting" not in kit.command(*RUN, env=other).stderr


def test_a_dead_run_of_another_host_is_taken_over():
    with paused(node("one", "local-flock")):
        pass
    assert "on one has locked the output" in kit.command(*RUN, env=node("two", "local-flock", **SOON)).stderr
    assert_published()


def test_without_flock_jobs_end_with_a_killed_head_and_its_host_resumes_at_once():
    here = node("one", "no-flock")
    with paused(here) as run:
        job = psutil.Process(int(os.readlink("paused")))
        run.kill()
        wait_until(lambda: not job.is_running() or job.status() == psutil.STATUS_ZOMBIE)
        assert "Waiting" not in kit.command(*RUN, env=here).stderr
    assert_published()


def test_a_run_that_was_taken_for_dead_while_publishing_does_not_switch_current():
    with paused(node("one", "local-flock"), at=IN_PUBLISHING) as run:
        os.killpg(run.pid, signal.SIGSTOP)
        kit.command(
            "shardmix", "pin", "out", env=node("two", "local-flock", **SOON), code=2
        )  # It takes the short lock.
        os.killpg(run.pid, signal.SIGCONT)
        assert "lost the output's lock" in resume(run, code=1)
    assert not Path("out/current").exists()


def test_pin_on_another_host_waits_for_a_version_that_is_being_published():
    with paused(node("one", "local-flock"), at=IN_PUBLISHING) as run:
        pin = psutil.Popen([kit.BIN / "shardmix", "pin", "out"], env=node("two", "local-flock"))
        wait_until(lambda: list(Path("nodes").glob("two/lock-*")))
        with pytest.raises(psutil.TimeoutExpired):
            pin.wait(1)
        resume(run)
        assert pin.wait(120) == 0
    assert os.listdir("out/.work/pins") == [kit.published().path.name]


def test_inode_numbers_may_differ_between_nodes():
    kit.command(*RUN, env=node("one", "own-inodes", WORKER_NODE="two"))
    assert_published()
    assert status(node("three", "own-inodes"))["pending"]["changed"] == []


def test_a_host_sees_files_that_it_once_found_absent():
    kit.numbered({"a": [20, 19]})
    Path("data/b").mkdir()
    Path("data/b/text.csv").write_text("id\n39\n40\n")
    settings = {"shuffle": "global", "shards": {"count": 2}, "execution": {"nodes": 2}}
    kit.config_file({"a": "data/a", "b": "data/b"}, columns=["id"], where="id < 40", **settings)
    kit.command(*RUN, env=node("one", "remembers-absence", WORKER_NODE="two"))
    assert {receipt["rule"] for receipt in kit.receipts()} >= {"ingest", "scan", "deal", "gather"}
    assert_published()
