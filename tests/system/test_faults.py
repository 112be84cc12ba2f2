"""Kills at seeded random moments, and a full disk. `make faults` runs 100 rounds."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import kit
from shardmix.model import versions
from shardmix.run import demo
from shardmix.stages.verify import checksums

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 4))
SETTINGS = {"shards": {"count": 12}, "execution": {"nodes": 2}}


@pytest.fixture(scope="module")
def groups(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jets")
    demo.write_missing(folder, 1500, {"QCD": 4, "Res2P": 2})
    return {name: f"{folder}/{name}_*" for name in ("QCD", "Res2P")}


def assert_whole_or_absent(output="out"):
    if os.path.lexists(f"{output}/current"):
        assert versions.resolve(output).is_whole()
        checksums.check(versions.resolve(output))


def steps(output="out"):
    """How far the run has come: each started job and each finished shard or chunk is a step."""
    with contextlib.suppress(FileNotFoundError):
        return sum(1 + path.stat().st_size for path in Path(output).glob(".work/runs/*/*/*.steps"))
    return 0


def jobs_of(run):
    with contextlib.suppress(psutil.Error):
        return [
            child
            for child in run.children(recursive=True)
            if child.cmdline()[1:2] == [str(kit.ROOT / "scripts/job.py")]
        ]
    return []


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_kill(groups, seed):
    rng = random.Random(seed)
    settings = SETTINGS | {"shuffle": ["ranges", "global"][seed % 2]}
    victim = ["run", "job", "head"][seed // 2 % 3]
    if rng.random() < 0.5:
        kit.run(groups, seed=99, **settings)
    config, moment = kit.config_file(groups, **settings), rng.randint(1, 15 if settings["shuffle"] == "ranges" else 23)
    run = psutil.Popen([kit.BIN / "shardmix", "run", config], stderr=subprocess.DEVNULL, start_new_session=True)
    while run.poll() is None and steps() < moment:
        time.sleep(0.002)
    time.sleep(rng.random() * 0.08)
    with contextlib.suppress(ProcessLookupError, psutil.Error):
        if victim == "run":
            os.killpg(run.pid, signal.SIGKILL)
        elif victim == "head":
            run.kill()
        elif jobs := jobs_of(run):
            rng.choice(jobs).kill()
    print(f"killed the {victim}: exit code {run.wait(120)}")
    assert_whole_or_absent()
    finished = {path: path.with_suffix(".parquet").stat().st_ino for path in Path("out/.work/store").glob("*.json")}
    kit.command("shardmix", "run", config)
    assert_whole_or_absent()
    assert kit.published().contents() == kit.run(groups, output="calm", **settings).contents()
    assert all(path.with_suffix(".parquet").stat().st_ino == inode for path, inode in finished.items())


FILLING = """
mount -t tmpfs -o size=120m tmpfs disk
"$0" run my.yaml 2>log &
until ls disk/out/.work/runs/*/$1/*.steps >/dev/null 2>&1 || ! kill -0 $!; do sleep 0.01; done
cat /dev/zero >disk/filler
wait $!; echo $? >code
ls disk/out >listing
rm disk/filler
"$0" run my.yaml && cp -a disk/out out
"""


@pytest.mark.parametrize(("shuffle", "rule"), [("ranges", "mix"), ("global", "deal")])
def test_full_disk(groups, shuffle, rule):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("a small private disk needs mount namespaces")
    Path("disk").mkdir()
    kit.config_file(groups, output="disk/out", shuffle=shuffle, **SETTINGS)
    kit.command(*private, "bash", "-c", FILLING, kit.BIN / "shardmix", rule)
    assert Path("code").read_text() == "1\n"
    assert "Traceback" not in Path("log").read_text()
    assert "No space is left" in Path("log").read_text()
    assert "current" not in Path("listing").read_text()
    assert kit.published().contents() == kit.run(groups, output="calm", shuffle=shuffle, **SETTINGS).contents()
