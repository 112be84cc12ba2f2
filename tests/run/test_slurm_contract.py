"""What `snakemake_adapter/slurm_executor.py` assumes of Snakemake's Slurm plugin, which documents none of it.

The real Snakemake and the real plugin run a workflow here. Shell scripts stand in for Slurm, and no job does any work.
"""

import asyncio
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

import kit
from shardmix.run.slurm_monitor import SlurmMonitor
from shardmix.run.snakemake_adapter.slurm_executor import supervise
from shardmix.worker.failures import Failure

# The first job of the rule `ours` is preempted, and the second completes. Slurm refuses the rule `refused`.
COMMANDS = {
    "sbatch": """
        rule=$(echo "$*" | grep -o 'rule_[a-z]*' | head -1)
        echo $rule >> submitted
        case $rule in
        rule_refused) echo "sbatch: error: it's not allowed" >&2; echo "sbatch: error: at all" >&2; exit 1;;
        rule_theirs) echo 3;;
        *) if [ $(grep -c ours submitted) = 1 ]; then echo 1; else touch run/ours/0.json; echo 2; fi;;
        esac
    """,
    "squeue": """
        case "$*" in
        *%r*) echo "$*" >> asked; echo '1|PREEMPTED|main|None'; echo '2|COMPLETED|main|None';;
        *) echo '3|CANCELLED';;
        esac
    """,
    "scontrol": "echo 'MinJobAge = 300 sec'; echo 'MaxArraySize = 1001'",
    "sinfo": "echo 'main*'",
    "sacct": "exit 1",
    "scancel": "true",
}
SNAKEFILE = """
from pathlib import Path
from shardmix.run.slurm_monitor import SlurmMonitor
from shardmix.run.snakemake_adapter.slurm_executor import supervise
from shardmix.run.snakemake_adapter.workflow import SnakemakeWorkflow

def begin(_):
    latency = SnakemakeWorkflow(workflow, config, rules, checkpoints).latency_seconds
    Path("latency").write_text(str(latency))
    supervise(Path("run"), SlurmMonitor(Path("run"), latency))
    return ["run/refused/0.json", "theirs"]

rule all:
    input: begin

rule ours:
    output: "run/ours/0.json"
    retries: 0
    shell: "false"

rule refused:
    input: "run/ours/0.json"
    output: "run/refused/0.json"
    resources: runtime=12, mem_mb=345
    retries: 2
    shell: "false"

rule theirs:
    output: "theirs"
    retries: 1
    shell: "false"
"""


@pytest.fixture
def _slurm(monkeypatch):
    Path("bin").mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


@pytest.mark.usefixtures("_slurm")
def test_our_jobs_go_to_the_monitor_and_the_others_to_the_plugin():
    Path("Snakefile").write_text(SNAKEFILE)
    for rule in ("ours", "refused"):
        Path("run", rule).mkdir(parents=True)
    options = ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"]
    done = kit.command("snakemake", "--profile", kit.ROOT / "cluster", *options, code=1)

    assert sorted(Path("submitted").read_text().split()) == ["rule_ours"] * 2 + ["rule_refused"] + ["rule_theirs"] * 2
    assert Path("run/ours/0.json").exists()
    assert "SLURM-job '3' failed" in done.stderr
    assert f"--name={done.stderr.partition('SLURM run ID: ')[2].split()[0]} " in Path("asked").read_text()
    assert Path("latency").read_text() == "60"
    assert Failure.load(Path("run/refused/0")).message.splitlines()[:3] == [
        "Slurm did not accept a refused job that asks for runtime=12, mem_mb=345 and threads=1:",
        "  sbatch: error: it's not allowed",
        "  sbatch: error: at all",
    ]


def test_the_first_check_needs_nothing_that_the_executor_sets_up_after_starting_it(monkeypatch):
    import snakemake_executor_plugin_slurm as plugin

    monkeypatch.setattr(plugin, "Executor", type("Executor", (plugin.Executor,), {}))
    supervise(Path("run"), SlurmMonitor(Path("run"), 0))
    executor = object.__new__(plugin.Executor)
    executor.workflow, executor.logger = Mock(executor_settings=Mock(init_seconds_before_status_checks=7)), Mock()

    async def still_active():
        return [job async for job in executor.check_active_jobs([])]

    assert asyncio.run(still_active()) == []
    assert executor.next_seconds_between_status_checks == 7
