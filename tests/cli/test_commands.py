"""The commands and the Snakefile, as real processes."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

import kit
from kit import command, config_file, snakemake


@pytest.fixture
def groups():
    return kit.numbered({"a": [60, 45], "b": [33]})


def test_bare_snakemake_runs_the_demo():
    assert "wrote 8 shards" in snakemake().stderr
    assert len(kit.published("results/demo").table()) == 8400
    assert "Nothing new" in snakemake().stderr


def test_demo_command():
    assert "8,400 rows in 8 shards" in command("shardmix", "demo", "my demo").stdout
    assert "OK: 8 shards" in command("shardmix", "verify", "my demo/output").stdout


def test_a_config_file_with_one_job_per_iteration(groups):
    settings = {"shards": {"count": 3}, "where": "x > 3", "execution": {"iterations_per_job": 1, "threads": 2}}
    config = config_file(groups, **settings)
    assert "scan" in snakemake("--configfile", config, "--dry-run").stdout
    assert not Path("out").exists()
    snakemake("--configfile", config, "--config", "seed=3")
    assert sorted(receipt["rule"] for receipt in kit.receipts()) == ["mix"] * 3 + ["plan", "publish", "scan"]
    assert kit.published().contents() == kit.run(groups, output="same", seed=3, **settings).contents()
    assert not Path("results").exists()


def test_text_stays_text():
    name = "a b'\"$(touch hacked)`touch hacked`{x}[1]é"
    kit.write(f"{name}/{name}.parquet", {name: [1, 2, 3]})
    command("shardmix", "init", f"{name}:{name}/*.parquet", "--output", f"out {name}")
    assert name in command("shardmix", "plan", "shardmix.yaml").stdout
    command("shardmix", "run", "shardmix.yaml", "--config", "shuffle=global")
    command("shardmix", "verify", f"out {name}", "--deep")
    assert sorted(kit.published(f"out {name}").column(name)) == [1, 2, 3]
    assert not list(Path().rglob("hacked"))
    assert "exists" in command("shardmix", "init", "a:b", code=2).stderr


def test_plan(groups):
    config = config_file(groups, shards={"count": 4}, execution={"nodes": 2})
    table = command("shardmix", "plan", config).stdout
    assert all(words in table for words in ("26 to 27", "within one row", "files dealt by count", "of scratch"))
    plan = json.loads(command("shardmix", "plan", config, "--json").stdout)
    assert not Path("out").exists()
    assert [batch["iterations"] for batch in plan.pop("batches")] == [[0, 1], [2, 3]]
    assert plan == kit.run(groups, shards={"count": 4}, output="other").plan
    scanned = json.loads(command("shardmix", "plan", config, "--json", "--config", "where=id < 20").stdout)
    assert sum(part["stop"] - part["start"] for it in scanned["iterations"] for part in it["parts"]) == 20
    assert not list(Path("out").rglob("*.parquet"))


def test_exit_codes(groups):
    assert "Did you mean 'seed'" in command("shardmix", "run", config_file(groups, sed=1), code=2).stderr
    assert "Did you mean 'seed'" in snakemake("--configfile", "my.yaml", code=2).stderr
    assert "Cannot read the config" in command("shardmix", "run", "absent.yaml", code=2).stderr
    assert "no published version" in command("shardmix", "verify", "out", code=2).stderr
    config = config_file(groups, derive={"n": "CAST(g AS INT)"})
    assert "f0.parquet: `CAST(g AS INT)` fails" in command("shardmix", "run", config, code=2).stderr
    kit.run(groups).files()[0].write_bytes(b"")
    for flags in ([], ["--deep"]):
        assert "next run" in command("shardmix", "verify", "out", *flags, code=1).stderr


def test_the_lock_holds_against_any_directory(groups, tmp_path):
    config = Path(config_file({"a": str(tmp_path / "data")}, output=str(tmp_path / "out"))).absolute()
    Path("elsewhere").mkdir()

    def overlap(job):
        if job.rule == "mix":
            assert "Another run" in command("shardmix", "run", config, code=75, cwd="elsewhere").stderr
            snakemake("--configfile", config, code=75)
            assert json.loads(command("shardmix", "status", "out", "--json").stdout)["run"]["pid"] == os.getpid()

    assert kit.checked(groups, before=overlap).written == 1


def test_allow_shrink_status_pin_and_gc(groups):
    first = kit.run(groups, keep_versions=1)
    assert command("shardmix", "pin", "out").stdout.strip() == str(first.path)
    Path("data/a/f0.parquet").unlink()
    assert "1 missing file" in command("shardmix", "status", "out").stdout
    command("shardmix", "run", config_file(groups, keep_versions=1), "--allow-shrink")
    assert "pinned" in command("shardmix", "status", "out").stdout
    command("shardmix", "unpin", "out", first.path.name)
    assert "Removed 1 version" in command("shardmix", "gc", "out").stdout
    assert not first.path.exists()


def test_bars_on_a_terminal_and_lines_in_a_log(groups):
    config = config_file(groups, shards={"count": 2})
    assert "mix: 2 of 2 shards\n" in command("shardmix", "run", config).stderr
    shutil.rmtree("out")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([kit.BIN / "shardmix", "run", config], stderr=theirs, env=environment, check=True, timeout=120)
    assert "━" in os.read(ours, 1 << 16).decode(errors="replace")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--cores", "0"], "Give --cores all"),
        (["--config", "execution.memory=4GB"], "'execution={memory: 4GB}'"),
        (["--profile", "slurm"], "--profile cluster"),
        (["--profile", "cluster"], "sbatch is not on the PATH"),
    ],
)
def test_a_newcomers_options(arguments, advice):
    config = kit.config_file(kit.numbered({"a": [5]}))
    Path("bin").mkdir()
    for name in ("bash", "which"):
        Path("bin", name).symlink_to(shutil.which(name))
    without_slurm = os.environ | {"PATH": str(Path("bin").absolute())}
    assert advice in kit.command("shardmix", "run", config, *arguments, code=2, env=without_slurm).stderr


def test_data_in_place_of_a_config_and_current_in_place_of_an_output():
    result = kit.run(kit.numbered({"a": [5]}))
    for path in ("data", "data/a/f0.parquet"):
        assert "shardmix init" in kit.command("shardmix", "run", path, code=2).stderr
    assert kit.command("shardmix", "pin", "out/current").stdout.strip() == str(result.path)
    assert "--allow-shrink" in kit.command("shardmix", "run", "-h").stdout
