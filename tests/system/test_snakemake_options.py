"""Snakemake's own options, on the real workflow."""

import json
import re
from pathlib import Path

import pytest

import kit
from kit import command, config_file

pytestmark = pytest.mark.workflow
SETTINGS = {"shards": {"count": 4}, "execution": {"iterations_per_job": 2}}


@pytest.fixture
def groups():
    Path("b.csv").write_text("id\n" + "".join(f"{number}\n" for number in range(100, 120)))
    kit.write("a.parquet", {"id": range(60)})
    return {"a": "a.parquet", "b": "b.csv"}


def snakemake(*arguments, **options):
    return kit.snakemake(*arguments, "--configfile", "my.yaml", **options)


def rules_that_ran():
    return {receipt["rule"] for receipt in kit.receipts()}


def test_a_dry_run_says_what_the_jobs_cover_and_what_follows(groups):
    config_file(groups, where="id > 3", **SETTINGS)
    first = snakemake("-n")
    assert "ingest: convert or check 1 file" in first.stdout
    assert "Then may follow: scan, plan, mix, publish." in first.stderr
    assert not Path("out").exists()
    assert "Stopped before the rule plan" in snakemake("--until", "scan").stderr
    last = snakemake("-n").stdout
    assert "mix: iterations 0-1 (train/shard-000000 to 000001)" in last
    assert "mix: iterations 2-3 (train/shard-000002 to 000003)" in last


def test_a_dry_run_for_the_cluster_plans_the_cluster_s_jobs(groups):
    config_file({"a": groups["a"]}, execution={"memory": "900GB"})
    local, cluster = (snakemake("-n", *profile).stdout for profile in ([], ["--profile", kit.ROOT / "cluster"]))
    assert "mem_mb: 900350" in cluster
    assert "mem_mb: 900350" not in local


def test_the_plan_file_logs_and_benchmarks_outlive_the_run(groups):
    config_file(groups, **SETTINGS)
    logs = re.findall(r"log: (\S+)", snakemake().stderr)
    (plan,) = Path("out").glob(".work/runs/*/plan.json")
    mixing = [job["iterations"] for job in json.loads(plan.read_text())["jobs"] if job["rule"] == "mix"]
    assert mixing == [[0, 1], [2, 3]]
    assert "Nothing to be done" in snakemake().stderr
    assert {Path(log).parent.name for log in logs} >= {"ingest", "plan", "mix", "publish"}
    assert all(Path(log).exists() and "max_rss" in Path(log).with_suffix(".tsv").read_text() for log in logs)


def test_the_log_of_a_failed_job_is_where_snakemake_says(groups):
    config_file(groups, derive={"n": "CAST(id * 100 AS TINYINT)"})
    said = snakemake(code=2).stderr
    assert "TINYINT" in Path(re.search(r"log: (\S+) \(check log", said)[1]).read_text()


def test_forcing(groups):
    config_file(groups, where="id > 3", **SETTINGS)
    snakemake()
    first = kit.published()
    contents = first.contents()
    assert "Made 4 shards again, with the same bytes" in snakemake("--forcerun", "mix").stderr
    assert rules_that_ran() == {"plan", "mix", "publish"}
    assert "digest: take the checksums of 2 files" in snakemake("--forceall", "-n").stdout
    command("shardmix", "run", "my.yaml", "--forceall")
    assert rules_that_ran() == {"digest", "ingest", "scan", "plan", "mix", "publish"}
    assert kit.published().path == first.path
    assert first.contents() == contents


@pytest.mark.parametrize(
    ("option", "rule", "last"), [("--until", "deal", "deal"), ("--omit-from", "publish", "gather")]
)
def test_stopping_early(groups, option, rule, last):
    said = command(
        "shardmix", "run", config_file(groups, shuffle="global", execution={"nodes": 2}), option, rule
    ).stdout
    assert "as asked, so nothing was published" in said
    assert rules_that_ran() - {"digest"} == {"ingest", "plan", "deal", last}
    assert not Path("out/current").exists()
    assert kit.checked(groups, shuffle="global").written == (last == "deal")


def test_the_manifest_as_a_target(groups):
    config_file(groups)
    snakemake("out/current/manifest.json")
    kit.write("a.parquet", {"id": range(70)})
    Path("alias").symlink_to("out")
    assert "Ask for it as" in snakemake("alias/current/manifest.json", code=2).stderr
    snakemake(Path("out/current/manifest.json").absolute())
    assert len(kit.published().table()) == 90


def test_summary_and_delete_all_output_leave_a_version_alone(groups):
    version = kit.run(groups)
    config_file(groups, seed=5)
    assert "mix/0.json" in snakemake("--summary").stdout
    assert "does not delete them" in snakemake("--delete-all-output").stderr
    config_file(groups)
    snakemake("--delete-all-output", "out/current/manifest.json")
    assert kit.published().path == version.path
    assert "OK" in command("shardmix", "verify", "out").stdout


def test_plan_in_another_directory(groups):
    config = Path(config_file(groups)).absolute()
    Path("elsewhere").mkdir()
    plan = command("shardmix", "plan", config, "--json", "--directory", "..", cwd="elsewhere").stdout
    assert sum(part["stop"] - part["start"] for part in json.loads(plan)["iterations"][0]["parts"]) == 80
    assert not Path("elsewhere/out").exists()
