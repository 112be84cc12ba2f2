"""What the adapter assumes of Snakemake beyond its documentation. Run these before allowing another version.

A small workflow that has nothing of shardmix but the adapter reports what that sees under real options.
"""

import importlib.metadata
import json
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import kit
import shardmix
from shardmix.errors import InputError
from shardmix.run.snakemake_adapter.command_line import CommandLine

PROBE = """
import json
from shardmix.run.snakemake_adapter.workflow import SnakemakeWorkflow

adapter = SnakemakeWorkflow(workflow, config, rules, checkpoints)
seen = {"is_head": adapter.is_head, "is_module": adapter.is_module, "uses_conda": adapter.uses_conda}
seen["folder"] = workflow.current_basedir.get_path_or_uri(secret_free=True)
if adapter.is_head:
    seen["overrides"] = adapter.config_overrides
    seen["files"] = [path.name for path in adapter.take_config_files()]

def look(wildcards):
    if not adapter.is_head:
        return []
    adapter.limit_memory(300)
    if "mode" not in seen:
        seen.update(mode=adapter.mode.name, cluster=adapter.cluster, cores=adapter.cores, targets=adapter.targets)
        seen.update(can_start_jobs=adapter.can_start_jobs, ends_early=adapter.ends_early)
        seen["is_for_cluster"] = adapter.is_for_cluster
        seen["forced"] = sorted(adapter.forced(["first", "second"]))
        seen["ends"] = [sorted(names) for names in adapter.take_ends(["first", "second"])]
    try:
        return [adapter.wait_for("first", name="a").made, "second.json"]
    except Exception as error:
        seen["waited"] = adapter.is_waiting(error)
        raise
    finally:
        Path("seen.json").write_text(json.dumps(seen))

rule all:
    input: look

checkpoint first:
    output: made=touch("{name}.first")

rule second:
    output: "{name}.json"
    resources: mem_mb=300
    run:
        Path(output[0]).write_text(json.dumps(seen | {"config": config}))
"""


def probe(*arguments):
    Path("probe.smk").write_text(PROBE)
    snakefile = [] if Path("Snakefile").exists() else ["-s", "probe.smk"]
    done = kit.command("snakemake", *arguments, *snakefile)
    return json.loads(Path("seen.json").read_text()), done.stdout + done.stderr


def test_a_local_run():
    Path("c.yaml").write_text("from_file: 1")
    seen, said = probe("all", "-c2", "--configfile", "c.yaml", "--config", "seed=3", "--forcerun", "second")
    assert seen == {
        "is_head": True,
        "is_module": False,
        "uses_conda": False,
        "folder": str(Path.cwd()),
        "overrides": {"seed": 3},
        "files": ["c.yaml"],
        "mode": "RUN",
        "cluster": None,
        "cores": 2,
        "targets": ["all"],
        "can_start_jobs": True,
        "ends_early": False,
        "forced": ["second"],
        "ends": [[], []],
        "waited": True,
        "is_for_cluster": False,
    }
    assert re.search(r"Provided resources: mem_mb=.*300", said)
    in_job = json.loads(Path("second.json").read_text())
    assert (in_job["is_head"], in_job["config"]) == (False, {"seed": 3})


def test_ends_that_are_taken_no_longer_stop_snakemake():
    seen, said = probe("-c1", "--until", "first", "--omit-from", "second", "--resources", "mem_mb=700")
    assert (seen["ends"], seen["ends_early"]) == ([["first"], ["second"]], True)
    assert Path("second.json").exists()
    assert re.search(r"Provided resources: mem_mb=.*700", said)


def test_a_dry_run_of_a_module_for_a_cluster():
    Path("Snakefile").write_text('module m:\n  snakefile: "probe.smk"\n  config: {}\nuse rule * from m as m_*\n')
    seen, _ = probe("m_all", "-n", "--executor", "slurm", "--jobs", "4", "--forcerun", "m_first")
    assert (seen["is_module"], seen["mode"], seen["forced"]) == (True, "DRY_RUN", ["first"])
    assert seen["is_for_cluster"]
    assert not probe("m_all", "-n", "--cores", "2", "--jobs", "4")[0]["is_for_cluster"]


def test_a_look_at_the_graph():
    seen, _ = probe("--dag", "--forceall", "--sdm", "conda")
    assert (seen["mode"], seen["forced"], seen["uses_conda"]) == ("INSPECT", ["first", "second"], True)


def test_the_command_line():
    options = CommandLine(
        ["--cores", "3", "--directory", "d", "--configfile", "c.yaml", "--config", "execution={memory: 1GB}"]
    )
    assert (options.cores, options.cluster, options.directory) == (3, False, Path("d").absolute())
    assert (options.config_files, options.config_overrides) == ([Path("c.yaml")], {"execution": {"memory": "1GB"}})
    assert CommandLine([]).cores >= 1
    assert CommandLine(["--profile", "cluster"]).cluster
    with pytest.raises(InputError, match="unrecognized arguments: --nonsense"):
        CommandLine(["--nonsense"])


def test_a_quiet_command_leaves_no_timer_to_wait_for():
    Path("probe.py").write_text("""
import threading
from shardmix.cli.app import app
app(["run", "my.yaml"], standalone_mode=False)
print([thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)])
""")
    kit.config_file(kit.numbered({"a": [5]}))
    done = kit.command("python", "probe.py")
    assert done.stdout.endswith("\n[]\n")
    assert "jobid" not in done.stderr


@pytest.mark.parametrize("name", ["snakemake", "snakemake-executor-plugin-slurm"])
def test_only_the_tested_series_is_allowed(name):
    dependencies = tomllib.loads((kit.ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (each.specifier for each in map(Requirement, dependencies) if each.name == name)
    tested = Version(importlib.metadata.version(name))
    assert tested in allowed
    assert all(f"{tested.major}.{tested.minor + step}.0" not in allowed for step in (-1, 1))


def test_the_rules_name_the_version_of_the_package():
    assert f'VERSION = "{shardmix.__version__}"' in (kit.ROOT / "workflow/rules/common.smk").read_text()


LATE_FILE = """
from shardmix.run.snakemake_adapter.workflow import SnakemakeWorkflow

adapter = SnakemakeWorkflow(workflow, config, rules, checkpoints)

def after_the_checkpoint(wildcards):
    adapter.stop_caching_files()
    Path("folder/fresh").touch()
    adapter.wait_for("first")
    adapter.reconsider_waiting_jobs()
    return "folder/old"

rule last:
    input: "folder/old", "middle"
    output: touch("last")

rule middle:
    input: after_the_checkpoint
    output: touch("middle")

checkpoint first:
    input: "folder/fresh"
    output: touch("first")
"""


def test_a_file_that_appears_late_and_a_checkpoint_that_changes_nothing():
    Path("Snakefile").write_text(LATE_FILE)
    Path("folder").mkdir()
    for name in ("folder/old", "middle", "last"):
        Path(name).touch()
    before = Path("last").stat().st_mtime_ns
    kit.command("snakemake", "-c1")
    assert Path("first").exists()
    assert Path("last").stat().st_mtime_ns == before
