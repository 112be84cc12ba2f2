"""The workflow on a real Slurm of three nodes. `make test-cluster` runs these."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import kit

pytestmark = pytest.mark.cluster
SCRIPT = kit.ROOT / "tests/system/slurm/cluster.sh"
PROFILES = ["--profile", "cluster", "--profile", "site.yaml"]
SPREAD = {"shards": {"count": 6}, "execution": {"nodes": 3, "memory": "500MB"}}


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLUSTER_DIR", folder)
        try:
            kit.command(str(SCRIPT), "start")
            yield
        finally:
            kit.command(str(SCRIPT), "stop")


@pytest.fixture
def groups():
    site = (kit.ROOT / "cluster/site.example.yaml").read_text()
    Path("site.yaml").write_text(re.sub(r".*slurm_account.*\n", "", site))
    return kit.numbered({"a": [300, 20, 500], "b": [100, 200]})


def inside(*command, **options):
    return kit.command(str(SCRIPT), "exec", *command, **options)


def start(*arguments):
    command = [SCRIPT, "exec", kit.BIN / "shardmix", *arguments, *PROFILES]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def running(count):
    """Wait for this many running jobs, and give their ids, nodes and megabytes."""
    deadline = time.monotonic() + 120
    while len(jobs := inside("squeue", "-h", "-t", "R", "-o", "%i %N %m").stdout.splitlines()) < count:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return [job.split() for job in jobs]


def test_the_demo_from_a_clone(groups):
    for name in ("Snakefile", "cluster", "config", "envs", "scripts", "workflow"):
        (shutil.copytree if (kit.ROOT / name).is_dir() else shutil.copy)(kit.ROOT / name, name)
    inside(kit.BIN / "snakemake", *PROFILES)
    assert len(kit.published("results/demo").table()) == 8400
    assert all(job["host"] in ("n1", "n2", "n3") for job in kit.receipts("results/demo") if job["rule"] != "publish")


def test_a_cancelled_job_a_crashed_node_and_an_edited_config(groups):
    run = start("run", kit.config_file(groups, **SPREAD))
    cancelled, crashed, _ = running(3)
    inside("scancel", cancelled[0])
    kit.command(str(SCRIPT), "crash-node", crashed[1])
    Path("my.yaml").write_text("seed: [")
    log = run.communicate(timeout=300)[0]
    kit.command(str(SCRIPT), "start-node", crashed[1])
    assert run.returncode == 0, log
    assert kit.published().contents() == kit.run(groups, output="local", shards=SPREAD["shards"]).contents()
    history = [
        line.split() for line in inside("squeue", "-h", "-t", "all", "-S", "i", "-o", "%T %m").stdout.splitlines()
    ]
    assert {"CANCELLED", "NODE_FAIL"} <= {state for state, _ in history}
    assert int(history[-1][1].rstrip("M")) > int(cancelled[2].rstrip("M"))


def test_a_dead_run_then_scans_a_global_shuffle_and_a_deep_check(groups):
    settings = SPREAD | {"shuffle": "global", "where": "x > 5"}
    config = kit.config_file(groups, **settings)
    dead = start("run", config)
    jobs = [job[0] for job in running(3)]
    inside("scontrol", "suspend", ",".join(jobs))
    next(child for child in dead.children(recursive=True) if child.name() == "shardmix").kill()
    dead.communicate()
    assert "Cancelled 3 Slurm job(s)" in inside(kit.BIN / "shardmix", "run", config, *PROFILES).stdout
    assert len({job["host"] for job in kit.receipts()} - {os.uname().nodename}) > 1
    assert kit.published().contents() == kit.run(groups, output="local", **settings).contents()
    assert "OK: all" in inside(kit.BIN / "shardmix", "verify", "out", "--deep", *PROFILES).stdout
    assert "rule_compare" in inside("squeue", "-h", "-t", "all", "-o", "%k").stdout
