"""The plots as files of a version, through its life."""

import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import kit
from shardmix.model import versions
from shardmix.report.files import SKIP_PLOTS, plots_of

pytestmark = pytest.mark.plots

SHARDS = {"count": 3}
JOB_FOR_EACH = {"iterations_per_job": 1}
OF_TRAIN = {f"plots/{kind}-train.svg" for kind in ("composition", "sources", "drift")}
OF_JOBS = {"plots/time-mix.svg", "plots/memory-mix.svg"}


def other_files(folder):
    """The bytes of a version's files other than shards, by path."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".parquet"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def assert_whole(groups):
    """The current version has just the files that it lists, and another run finds nothing to do."""
    version = versions.resolve("out")
    assert sorted(version.manifest.files) == sorted(other_files(version.path))
    assert not kit.run(groups, shards=SHARDS).jobs


@pytest.fixture
def groups():
    return kit.numbered({"a": [24], "b": [26]})


@pytest.fixture
def with_job_plots(groups):
    """A version from real jobs, since only those leave measurements."""
    kit.command("shardmix", "run", kit.config_file(groups, shards=SHARDS, execution=JOB_FOR_EACH))
    return kit.published().path


@pytest.fixture
def without_plots(groups, monkeypatch):
    """A version with the files that the first release wrote."""
    with monkeypatch.context() as patch:
        patch.setenv(SKIP_PLOTS, "1")
        folder = kit.run(groups, shards=SHARDS).path
    assert set(other_files(folder)) == {"manifest.json", "plan.json", "stats.json", "README.md", "report.html"}
    return folder


def test_plots_are_listed_restored_and_deleted(groups):
    first = kit.run(groups, shards=SHARDS).path
    before = other_files(first)
    assert {path for path in before if path.endswith(".svg")} == OF_TRAIN
    shutil.rmtree(first / "plots")
    kit.run(groups, shards=SHARDS)
    assert other_files(first) == before
    assert_whole(groups)
    kit.run(groups, shards={"count": 4}, keep_versions=1)
    assert not first.exists()


@pytest.mark.parametrize("lost", ["stats.json", "../../.work", "../../current"])
def test_a_version_without_plots_gains_none(groups, without_plots, lost):
    before, path = other_files(without_plots), without_plots / lost
    assert_whole(groups)
    shutil.rmtree(path) if lost.endswith(".work") else path.unlink()
    assert kit.run(groups, shards=SHARDS).kinds["publish"] == 1
    assert other_files(without_plots) == before
    assert_whole(groups)


@pytest.mark.workflow
@pytest.mark.parametrize("lost", [["manifest.json"], ["manifest.json", "../../.work/manifest.json"]], ids=len)
def test_a_restored_manifest_lists_the_plots_of_the_first_runs_jobs(groups, with_job_plots, lost):
    for name in lost:
        (with_job_plots / name).unlink()
    assert set(kit.run(groups, shards=SHARDS).manifest["files"]) >= OF_TRAIN | OF_JOBS
    assert_whole(groups)


@pytest.mark.workflow
def test_a_lost_plot_of_jobs_says_so(groups, with_job_plots):
    (with_job_plots / "plots/time-mix.svg").unlink()
    kit.run(groups, shards=SHARDS)
    assert "This plot was lost" in (with_job_plots / "plots/time-mix.svg").read_text()
    assert_whole(groups)


@pytest.mark.parametrize(
    ("name", "folder"), [("plots", "report-plots"), ("Plots", "report-plots"), ("x" * 250, "plots")], ids=len
)
def test_odd_split_names(groups, name, folder):
    first = kit.run(groups, splits={name: {"fraction": 1}}, shards=SHARDS).path
    assert len(pd.read_parquet(first / name)) == 50
    assert len(list(first.glob(f"{folder}/*.svg"))) == 3
    kit.run(groups, keep_versions=1)
    assert not first.exists()


def test_a_version_with_plots_can_be_a_source(groups):
    first = kit.run(groups, shards=SHARDS)
    assert sorted(kit.run({"a": str(first.path)}, output="again").column()) == list(range(50))


def snakemake_report():
    """The page that Snakemake makes, and the plots that it was given."""
    kit.snakemake("--configfile", "my.yaml", "--report", "report.html")
    given = {f"plots/{path.name}": path.read_bytes() for path in Path(".snakemake/shardmix/plots").glob("*/*.svg")}
    return Path("report.html").read_text(), given


@pytest.mark.workflow
def test_snakemake_reports_the_stored_plots(with_job_plots):
    page, given = snakemake_report()
    assert given == {path: (with_job_plots / path).read_bytes() for path in OF_TRAIN | OF_JOBS}
    assert all(words in page for words in ("composition-train", "Flat bands mean", "time-mix"))


@pytest.mark.workflow
def test_snakemake_reports_what_the_manifest_gives_where_no_plots_are_stored(groups, without_plots):
    before = other_files(without_plots)
    kit.config_file(groups, shards=SHARDS)
    page, given = snakemake_report()
    assert set(given) == {"plots/composition-train.svg"}
    assert "Flat bands mean" in page
    assert other_files(without_plots) == before


def test_no_after_is_made_up_for_a_version_without_plots(groups, monkeypatch):
    monkeypatch.setenv(SKIP_PLOTS, "1")
    kit.run(groups, reweight={"bins": {"x": [0, 50, 100]}})
    version = versions.resolve("out")
    assert list(plots_of(version.manifest, version.path)) == ["reweight-0-before.svg"]


@pytest.mark.workflow
def test_snakemake_reports_a_version_that_has_nothing_to_plot(groups):
    kit.run(groups)
    kit.config_file(groups)
    page, given = snakemake_report()
    assert "Snakemake" in page
    assert not given


# As `sitecustomize`, this notes the command line of every process that imports matplotlib.
NOTE_IMPORTS = """
import sys

def note(event, arguments):
    if event == "import" and arguments[0] == "matplotlib.cbook":
        with open({log!r}, "a") as log:
            print(*sys.argv, file=log)

sys.addaudithook(note)
"""


def test_only_the_publish_job_imports_matplotlib_and_it_fits_the_least_memory(groups):
    log = Path("imports.log").absolute()
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(NOTE_IMPORTS.format(log=str(log)))
    noting = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path("site").absolute()), str(kit.ROOT / "workflow")])}
    config = kit.config_file(groups, shards=SHARDS, where="x > 1", execution={"memory": "300MB"})
    kit.command("shardmix", "run", config, env=noting)
    assert max(job["peak"] for job in kit.receipts() if job["rule"] == "publish") < 250e6
    kit.command("shardmix", "status", "out", env=noting)
    kit.command("shardmix", "verify", "out", env=noting)
    kit.command(sys.executable, "-c", "import shardmix; shardmix.open('out').scan().collect()", env=noting)
    (command,) = log.read_text().splitlines()
    assert "/publish/" in command
