"""What a scheduler learns of a run, from `run --json` and from `status`."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import kit
from kit import command, config_file
from shardmix.cli import status
from shardmix.storage.workspace import Workspace

pytestmark = pytest.mark.workflow


@pytest.fixture
def groups():
    return kit.numbered({"a": [60, 40]})


def run(config, *arguments, code=0):
    """All of stdout must be one object."""
    outcome = json.loads(command("shardmix", "run", config, "--json", *arguments, code=code).stdout)
    assert outcome["exit_code"] == code
    assert (outcome["error"] is None) == (code == 0)
    return outcome


def last_run():
    return json.loads(command("shardmix", "status", "out", "--json").stdout)["last_run"]


def test_a_week_of_outcomes(groups):
    settings = {"update": "append", "shards": {"rows": 50}}
    config = config_file(groups, **settings)
    first = run(config, "--printshellcmds")
    assert (first["outcome"], first["shards_written"], first["shards_reused"]) == ("published", 2, 0)
    assert (first["version"], first["path"]) == (kit.published().path.name, str(kit.published().path))
    assert 0 < first["seconds"] < 600
    assert last_run() == first

    kit.numbered({"a": [50]}, start=100, first_file=2)
    Path("data/a/f3.parquet").write_text("no Parquet")
    failed = run(config, code=2)
    assert (failed["outcome"], failed["version"], failed["shards_reused"]) == ("failed", first["version"], 0)
    assert "f3.parquet" in failed["error"]
    assert "failed after" in (shown := command("shardmix", "status", "out").stdout)
    assert "\n  Error: Some sources cannot be read" in shown

    config = config_file(groups, on_bad_file="skip", **settings)
    second = run(config)
    assert (second["shards_written"], second["shards_reused"], second["splits"]) == (1, 2, {"train": 150})
    assert second["rows"] == len(kit.published().table())
    assert any("f3.parquet" in warning for warning in second["warnings"])
    same = run(config)
    assert (same["outcome"], same["shards_written"], same["shards_reused"]) == ("unchanged", 0, 3)

    postponed = run(config, "--config", "settle=1h")
    assert (postponed["outcome"], postponed["version"]) == ("postponed", second["version"])
    assert "settle" in postponed["notes"][0]


def test_failures_before_the_output_is_taken(groups):
    assert "Cannot read the config" in run("nothing.yaml", code=2)["error"]
    assert "matches no data file" in run(config_file({"a": "nowhere"}), code=2)["error"]
    assert not Path("out").exists()
    kit.run(groups)
    assert run(config_file(groups, shufle="none"), code=2) == last_run()
    kit.snakemake("--configfile", config_file({"a": "nowhere"}), code=2)
    assert "matches no data file" in last_run()["error"]


def test_only_real_runs_are_recorded(groups):
    config = config_file(groups, where="id > 3")
    assert run(config, "--until", "scan")["outcome"] == "postponed"
    recorded = last_run()
    assert "plan --json" in run(config, "--dry-run", code=2)["error"]
    command("shardmix", "run", config_file(groups, "bad.yaml", where="idd > 3"), "--dry-run", code=2)
    assert last_run() == recorded


def test_a_job_fails_and_a_run_is_locked_out_and_killed(groups):
    failed = run(config_file(groups, measure="x - 50"), code=2)
    assert "should be a number from 0" in failed["error"]
    Path("steps.py").write_text(
        "import time\ndef wait(batch):\n    open('waiting', 'w').close()\n    time.sleep(300)\n"
    )
    config = config_file(groups, transform="steps.py:wait")
    with subprocess.Popen([kit.BIN / "shardmix", "run", config], start_new_session=True) as holder:
        try:
            while not Path("waiting").exists():
                assert holder.poll() is None
                time.sleep(0.05)
            assert run(config, code=75)["outcome"] == "locked"
            assert last_run() == failed
        finally:
            os.killpg(holder.pid, signal.SIGKILL)
    killed = status.collect(Workspace(Path("out").absolute())).last_run
    assert (killed.outcome, killed.seconds) == ("failed", None)
    assert "killed" in killed.error


def test_sigterm_before_the_run_has_begun():
    os.mkfifo("my.yaml")  # The run waits for its config, and opening the pipe returns once it does.
    with subprocess.Popen([kit.BIN / "shardmix", "run", "my.yaml", "--json"], stdout=subprocess.PIPE) as process:
        with open("my.yaml", "w"):
            process.terminate()
            outcome = json.load(process.stdout)
        assert (outcome["outcome"], outcome["exit_code"], process.wait()) == ("failed", 143, -signal.SIGTERM)
