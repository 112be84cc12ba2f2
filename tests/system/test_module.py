"""shardmix as a module of another workflow. Most tests start from the manual's example."""

import re
import shutil
from pathlib import Path

import pytest

import kit
import shardmix

pytestmark = pytest.mark.workflow
EXAMPLE = re.search(r"```snakemake\n(.*?)```", (kit.ROOT / "docs/snakemake.md").read_text(), re.DOTALL)[1]
OURS = '"path/to/shardmix/workflow/Snakefile"'
COUNT = """
rule count:
    input: rules.shardmix_all.input
    output: "count.txt"
    run:
        import json
        with open(input[0]) as manifest, open(output[0], "w") as file:
            print(sum(source["rows"] for source in json.load(manifest)["sources"]), file=file)

rule other:
    output: "other.txt"
    shell: "timeout 60 sh -c 'until ls .snakemake/shardmix/logs/*/failed.log; do sleep 0.1; done'; touch {output}"
"""


@pytest.fixture(autouse=True)
def _raw_files():
    Path("raw").mkdir()
    Path("raw/a.txt").write_text("ant\napple\n")


def write_workflow(snakefile=None, text=EXAMPLE):
    Path("Snakefile").write_text(text.replace(OURS, snakefile or repr(str(kit.ROOT / "workflow/Snakefile"))) + COUNT)


def snakemake(*arguments, **options):
    return kit.command("snakemake", *arguments, "-c", "2", **options)


def words():
    return sorted(kit.published("shards").column("word"))


def test_one_command_takes_a_raw_file_through_to_train():
    write_workflow()
    dry = snakemake("-n")
    assert "rule convert" in dry.stdout
    assert "rule train" in dry.stdout
    assert not Path("shards").exists()
    snakemake()
    assert Path("model.txt").read_text() == "shard-000000.parquet\n"
    trained = Path("model.txt").stat().st_mtime_ns
    snakemake()
    assert Path("model.txt").stat().st_mtime_ns == trained

    Path("raw/b.txt").write_text("bee\n")
    Path("raw/a.txt").write_text("ape\n")
    assert "rule train" in snakemake("-n").stdout
    snakemake("train", "count.txt")
    assert words() == ["ape", "bee"]
    assert Path("model.txt").stat().st_mtime_ns > trained
    assert Path("count.txt").read_text() == "2\n"

    snakemake("--forcerun", "shardmix_mix")
    assert {receipt["rule"] for receipt in kit.receipts("shards")} == {"plan", "mix", "publish"}
    snakemake("--delete-all-output")
    assert not Path("model.txt").exists()
    assert words() == ["ape", "bee"]


def test_a_module_that_is_given_the_workflows_own_config():
    write_workflow(text=EXAMPLE.replace("config: SHARDS", "config: config").replace("SHARDS = ", "config |= "))
    snakemake("count.txt")
    assert Path("count.txt").read_text() == "2\n"


def test_train_runs_again_on_a_return_to_an_older_version():
    for seed in (1, 2, 1):
        write_workflow(
            text=EXAMPLE.replace('"output"', f'"seed": {seed}, "output"').replace("ls $(dirname", "echo $(dirname")
        )
        snakemake("--rerun-triggers", "mtime")
        assert Path("model.txt").read_text() == f"{Path('shards/current/train').resolve()}\n"


def test_required_files_that_are_temporary():
    write_workflow(text=EXAMPLE.replace('output: "converted/{name}.csv"', 'output: temp("converted/{name}.csv")'))
    snakemake()
    assert words() == ["ant", "apple"]


LATER = """
rule evaluate:
    input: "model.txt"
    output: "score.txt"
    shell: "cat {input} > {output}; echo evaluated >> history.txt"

rule last:
    input: "score.txt", manifest=rules.shardmix_all.input.manifest
    output: "last.txt"
    shell: "echo {input.manifest} > {output}; echo last >> history.txt"

use rule mix from shardmix as shardmix_mix with:
    threads: 1
"""


def test_later_rules_run_only_after_a_change_and_a_rule_can_be_overridden():
    write_workflow(text=EXAMPLE.replace('output: "model.txt"', 'output: temp("model.txt")') + LATER)
    snakemake("last")
    snakemake("last")
    assert Path("history.txt").read_text().split() == ["evaluated", "last"]
    Path("raw/a.txt").rename("raw/b.txt")
    Path("raw/c.txt").write_text("cat\n")
    snakemake("last")
    assert words() == ["ant", "apple", "cat"]
    assert Path("last.txt").read_text() == f"{Path('shards/current/manifest.json').resolve()}\n"
    assert Path("history.txt").read_text().split().count("last") == 2


SECOND = f"""
rule bridge:
    input: rules.shardmix_all.input
    output: touch("first.done")

module second:
    snakefile: {OURS}
    config: dict(groups=dict(text="shards/current/train"), requires=["first.done"], output="second")

use rule * from second as second_*

rule after:
    input: rules.second_all.input
    output: touch("after.txt")
"""


def test_one_module_feeds_another():
    write_workflow(text=EXAMPLE + SECOND)
    snakemake("after")
    Path("raw/b.txt").write_text("bee\n")
    snakemake("after")
    assert sorted(kit.published("second").column("word")) == ["ant", "apple", "bee"]


def test_a_required_file_that_cannot_be_built_fails_even_where_old_results_exist():
    write_workflow(text=EXAMPLE + LATER)
    snakemake("score.txt")
    write_workflow(text=EXAMPLE.replace('"requires": FILES', '"requires": ["nowhere"]') + LATER)
    assert "Not all files in `requires` were built" in snakemake("score.txt", code=1).stderr


def test_stopping_early_and_touching():
    write_workflow()
    assert "snakemake shardmix_all" in snakemake("--until", "shardmix_mix", code=2).stderr
    assert "Stopped before the rule publish" in snakemake("shardmix_all", "--until", "shardmix_mix").stderr
    assert "--touch changes nothing" in snakemake("--touch").stderr
    assert not Path("shards/current").exists()


def test_a_failure_lets_the_other_jobs_finish():
    write_workflow(text=EXAMPLE.replace('"output"', '"where": "wrd > 1", "execution": {"threads": 1}, "output"'))
    said = snakemake("train", "other.txt", "--keep-going", code=2).stderr
    assert "Did you mean 'word'" in said
    assert Path("other.txt").exists()
    assert not Path("model.txt").exists()


def test_rules_from_git_use_the_installed_package():
    shutil.copytree(kit.ROOT / "workflow", "repository/workflow", ignore=shutil.ignore_patterns("shardmix"))
    git = "git", "-C", "repository", "-c", "user.name=Test", "-c", "user.email=test@example.org"
    kit.command(*git, "init")
    common = Path("repository/workflow/rules/common.smk")
    for tag, version in (("same", shardmix.__version__), ("other", "0.0.1")):
        common.write_text(common.read_text().replace(shardmix.__version__, version))
        for arguments in (("add", "."), ("commit", "-m", tag), ("tag", tag)):
            kit.command(*git, *arguments)
    source = f"gitfile({str(Path('repository').absolute())!r}, path='workflow/Snakefile', tag='TAG')"
    write_workflow(source.replace("TAG", "other"))
    assert (
        f"need version 0.0.1 of the Python package shardmix, and {shardmix.__version__} is" in snakemake(code=1).stderr
    )
    write_workflow(source.replace("TAG", "same"))
    snakemake()
    assert words() == ["ant", "apple"]
