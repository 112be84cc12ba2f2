"""The workflow on a real Slurm of three nodes. `make test-cluster` runs these."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import atlas_kit
import kit
from storage import server_kit

pytestmark = pytest.mark.cluster
SCRIPT = kit.ROOT / "tests/system/slurm/cluster.sh"
PROFILES = ["--profile", "cluster", "--profile", "site.yaml"]
SNAKEMAKE = [kit.BIN / "snakemake", "--profile", kit.ROOT / "cluster", "--profile", "site.yaml"]
SPREAD = {"shards": {"count": 6}, "execution": {"nodes": 3, "memory": "500MB"}}


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLUSTER_DIR", folder)
        patch.setenv("PYTHONPATH", str(SCRIPT.with_name("python")), prepend=os.pathsep)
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


def start_snakemake(*arguments):
    """Start a bare `snakemake`, whose messages go to the file `head.log`."""
    with open("head.log", "w") as log:
        command = [SCRIPT, "exec", *SNAKEMAKE, *arguments]
        return psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)


def eventually(find):
    """Wait until `find` gives something, and give that."""
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline, Path("head.log").exists() and Path("head.log").read_text()
        time.sleep(0.1)
    return found


def running(count):
    """Wait for this many running jobs, and give their ids, nodes and megabytes."""

    def enough():
        jobs = inside("squeue", "-h", "-t", "R", "-p", "main", "-o", "%i %N %m").stdout.splitlines()
        return [job.split() for job in jobs] if len(jobs) >= count else None

    return eventually(enough)


@contextlib.contextmanager
def jobs_held():
    """Jobs that start within the block count as running, but wait for its end before they do anything."""
    Path("hold").touch()
    try:
        yield
    finally:
        Path("hold").unlink()


def waiting():
    """What the run says that it waits for."""
    with contextlib.suppress(FileNotFoundError):
        return "".join(path.read_text() for path in Path("out").glob(".work/runs/*/waiting.txt"))
    return ""


def last_error(done):
    return done.stderr.rpartition("\nError: ")[2]


@pytest.mark.plots
def test_the_demo_from_a_clone(groups):
    for name in ("Snakefile", "cluster", "config", "envs", "scripts", "workflow"):
        (shutil.copytree if (kit.ROOT / name).is_dir() else shutil.copy)(kit.ROOT / name, name)
    inside(kit.BIN / "snakemake", *PROFILES)
    assert len(kit.published("results/demo").table()) == 8400
    hosts = {job["host"] for job in kit.receipts("results/demo") if job["rule"] not in ("plan", "publish")}
    assert hosts
    assert hosts <= {"n1", "n2", "n3"}


@pytest.mark.plots
def test_an_incremental_night_and_its_upload(groups, monkeypatch):
    server_kit.without_logins(monkeypatch, Path.cwd())
    logins = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "REGION": "us-east-1"}
    for name, value in (logins | {"ENDPOINT_URL": "http://127.0.0.1:5555"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    settings = SPREAD | {"update": "incremental", "allow_shrink": True}
    kit.run(groups, **settings)
    Path("data/a/f1.parquet").unlink()
    kit.numbered({"b": [400]}, start=2000, first_file=2)
    # The cluster has a network of its own, and the server ends with it.
    inside("sh", "-c", f"{kit.BIN}/moto_server -H 127.0.0.1 -p 5555 >moto.log 2>&1 &")
    eventually(lambda: Path("moto.log").exists() and "Running on" in Path("moto.log").read_text())
    inside(kit.BIN / "python", "-c", "import boto3; boto3.client('s3').create_bucket(Bucket='bucket')")
    inside(kit.BIN / "shardmix", "run", kit.config_file(groups, upload="s3://bucket/out", **settings), *PROFILES)
    assert {job["host"] for job in kit.receipts() if job["rule"] == "upload"} & {"n1", "n2", "n3"}
    read = "import shardmix; print(sorted(shardmix.open('s3://bucket/out').scan().collect()['id']))"
    assert json.loads(inside(kit.BIN / "python", "-c", read).stdout) == [
        *range(300),
        *range(320, 1120),
        *range(2000, 2400),
    ]


def test_a_cancelled_job_a_crashed_node_and_an_edited_config(groups):
    with jobs_held():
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


@pytest.mark.plots
def test_a_dead_run_then_a_transform_dedupe_scans_a_global_shuffle_and_a_deep_check(groups):
    splits = {"splits": {"train": {"fraction": 1}}, "split_key": "id"}  # Reading this column takes scan jobs.
    Path("steps.py").write_text("def sized(batch):\n    return batch.with_columns(size=batch['id'] % 7 + 1)\n")
    steps = {"transform": "steps.py:sized", "where": "x > 5", "dedupe": "x", "measure": "size"}
    export = {"hdf5": {"datasets": {"rows": {"columns": ["id", "x"]}, "hits": {"columns": "hits", "length": 2}}}}
    settings = SPREAD | splits | steps | {"shuffle": "global", "export": export, "histograms": ["x"]}
    config = kit.config_file(groups, **settings)
    with jobs_held():
        dead = start("run", config)
        jobs = [job[0] for job in running(3)]
        inside("scontrol", "suspend", ",".join(jobs))
    next(child for child in dead.children(recursive=True) if child.name() == "shardmix").kill()
    dead.communicate()
    assert "Cancelled 3 Slurm job(s)" in inside(kit.BIN / "shardmix", "run", config, *PROFILES).stdout
    assert len({job["host"] for job in kit.receipts()} - {os.uname().nodename}) > 1
    on_nodes = {job["rule"] for job in kit.receipts() if job["host"] != os.uname().nodename}
    assert {"transform", "dedupe", "scan", "export", "tally"} <= on_nodes
    # The values of x repeat after 1,000 rows.
    assert sorted(kit.published().column()) == [row for row in range(1000) if row * 7919 % 1000 > 50]
    local = kit.run(groups, output="local", **settings)
    assert kit.published().contents() == local.contents()
    assert atlas_kit.export_bytes(kit.published()) == atlas_kit.export_bytes(local)
    assert "6 HDF5 files match" in inside(kit.BIN / "shardmix", "verify", "out", "--deep", *PROFILES).stdout
    assert "rule_compare" in inside("squeue", "-h", "-t", "all", "-o", "%k").stdout


def test_a_preempted_job_a_silent_controller_and_jobs_that_it_has_forgotten(groups):
    config = kit.config_file(groups, **SPREAD)
    options = ["--configfile", config, "--retries", "0", "--latency-wait", "3"]
    with jobs_held():
        run = start_snakemake("-s", kit.ROOT / "Snakefile", *options)
        first = running(3)
        preempted = first[0]
        inside("sbatch", "-p", "urgent", "-w", preempted[1], "--exclusive", "-o", "/dev/null", "--wrap", "true")
        eventually(lambda: f"Slurm job {preempted[0]} (mix) was preempted" in Path("head.log").read_text())
        again = eventually(lambda: [job for job in running(1) if job not in first])[0]
        assert again[2] == preempted[2]
        inside("scontrol", "suspend", again[0])
        eventually(lambda: "1 job suspended" in waiting())

    # The other two are at work when the controller fails, and it never hears of their end.
    eventually(lambda: len(list(Path("out").glob(".work/runs/*/mix/*.steps"))) == 2)
    kit.command(str(SCRIPT), "crash-controller")
    try:
        eventually(lambda: re.match(r"Waiting for Slurm for .*: squeue failed: .*Unable to contact", waiting()))
        assert "vanished" not in Path("head.log").read_text()
    finally:
        kit.command(str(SCRIPT), "start-controller")

    assert run.wait(timeout=300) == 0, Path("head.log").read_text()
    assert f"Slurm job {again[0]} (mix) has vanished" in Path("head.log").read_text()
    assert not waiting()
    assert kit.published().contents() == kit.run(groups, output="local", shards=SPREAD["shards"]).contents()


def test_jobs_that_slurm_refuses_or_can_never_start(groups):
    config = kit.config_file(groups, **SPREAD)
    run = [kit.BIN / "shardmix", "run", config, *PROFILES, "--default-resources"]
    bare = [*SNAKEMAKE, "-s", kit.ROOT / "Snakefile", "--configfile", config]

    for command in (run, [*bare, "--default-resources"]):
        error = last_error(inside(*command, "slurm_partition=nowhere", code=1))
        assert "sbatch: error: invalid partition specified: nowhere" in error
        assert "Set slurm_partition" in error

    error = last_error(inside(*run, "slurm_partition=short", code=1))
    assert "can never start in the partition short" in error
    assert "PartitionTimeLimit" in error
    assert not inside("squeue", "-h").stdout
    assert len(inside("squeue", "-h", "-t", "all", "-p", "short").stdout.splitlines()) == 3  # none was tried again

    way_out = re.search(r"(--set-resources) (\S+)=MINUTES", error)
    inside(*run, "slurm_partition=short", way_out[1], f"{way_out[2]}=5")
    assert len(kit.published().table()) == 1120


HOST = """
module shardmix:
    snakefile: {snakefile!r}
    config: {config!r}

use rule * from shardmix as shardmix_*

rule all:
    default_target: True
    input: "by_shell.txt", "by_run.txt"

rule by_shell:
    input: rules.shardmix_all.input
    output: "by_shell.txt"
    shell: "echo $(hostname) {{input}} > {{output}}"

rule by_run:
    input: rules.shardmix_all.input
    output: "by_run.txt"
    run:
        with open(output[0], "w") as file:
            print(os.uname().nodename, *input, file=file)
"""


def write_host(groups, **settings):
    config = {"groups": groups, "output": "out", **settings}
    Path("Snakefile").write_text(HOST.format(snakefile=str(kit.ROOT / "workflow/Snakefile"), config=config))


def assert_nodes_got_the_manifest():
    for name in ("by_shell.txt", "by_run.txt"):
        node, manifest = Path(name).read_text().split()
        assert node in ("n1", "n2", "n3")
        assert Path(manifest).resolve() == kit.published().path / "manifest.json"


def test_a_module_with_a_job_that_runs_twice_at_once(groups):
    settings = SPREAD | {"shuffle": "global"}
    write_host(groups, **settings)
    with jobs_held():
        run = start_snakemake("--latency-wait", "1")
        hidden = running(3)[0][0]
        inside("scontrol", "suspend", hidden)
    inside("scontrol", "update", f"JobId={hidden}", "JobName=hidden")
    eventually(lambda: f"Slurm job {hidden} (shardmix_deal) has vanished" in Path("head.log").read_text())
    inside("scontrol", "resume", hidden)
    assert run.wait(timeout=300) == 0, Path("head.log").read_text()
    # Either copy may count as failed, since Snakemake removes the receipt whenever the other starts.
    (hidden_log,) = Path(".snakemake/slurm_logs").rglob(f"{hidden}.log")
    assert "shardmix_deal: deal" in hidden_log.read_text()
    assert kit.published().contents() == kit.run(groups, output="local", **settings).contents()
    assert_nodes_got_the_manifest()


def test_a_module_under_the_generic_executor(groups):
    write_host(groups, **SPREAD)
    example = (kit.ROOT / "cluster/generic.example.yaml").read_text()
    Path("site.yaml").write_text(
        example.replace("seconds-between-status-checks: 30", "seconds-between-status-checks: 1")
    )
    inside(*SNAKEMAKE)
    assert kit.published().contents() == kit.run(groups, output="local", shards=SPREAD["shards"]).contents()
    assert_nodes_got_the_manifest()
    needs = [json.loads(path.read_text()) for path in Path("out").glob(".work/runs/*/mix/*.needs")]
    granted = inside("squeue", "-h", "-t", "all", "-n", "shardmix_mix", "-o", "%m %l").stdout.splitlines()
    assert sorted(granted) == sorted(f"{job['megabytes']}M {job['minutes']}:00" for job in needs)
    assert len(granted) == 3
