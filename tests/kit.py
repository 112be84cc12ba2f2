"""What the tests share: making sources, running the pipeline, and reading its output with pyarrow."""

import json
import os
import secrets
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import warm_start
from shardmix.config import loading
from shardmix.errors import InputError
from shardmix.model import versions
from shardmix.model.jobs import JobContext
from shardmix.run.pipeline import Pipeline
from shardmix.stages.schedule.site import Site
from shardmix.stages.verify.deep import DeepCheck
from shardmix.worker.dispatch import execute

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
SITE = Site(cores=2, memory=10**11)


def outside_file(name):
    """A public data file that is not part of the repository. CONTRIBUTING.md says where to get it."""
    path = Path(os.environ.get("SHARDMIX_TEST_DATA", ROOT.parent / "shared/data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not in $SHARDMIX_TEST_DATA")
    return path


def write(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), path, **options)


def numbered(groups, start=0, first_file=0, folder="data", **options):
    """Files of these lengths, whose `id` counts all rows. Gives the config's `groups`."""
    for group, lengths in groups.items():
        for index, length in enumerate(lengths, first_file):
            ids = np.arange(start, start + length)
            columns = {"id": ids, "g": pa.array([group] * length, pa.string()), "x": ids * 7919 % 1000 / 10}
            lists = pa.array([[float(i)] * (i % 4) for i in ids], pa.list_(pa.float32()))
            write(f"{folder}/{group}/f{index}.parquet", columns | {"hits": lists}, **options)
            start += length
    return {group: f"{folder}/{group}" for group in groups}


class Roomy:
    """A gauge that has room for everything."""

    limit = 10**12

    def free(self):
        return 10**12

    def fits(self, needed):
        return needed <= self.free()


class Cramped(Roomy):
    """A gauge that has room for nothing, so that every row is streamed and spilled."""

    def free(self):
        return 0


def drive(task, gauge=None, before=lambda job: None):
    """Run a task's jobs in this process, in the order in which Snakemake may. Gives the jobs and the summary."""
    jobs = []
    try:
        folder = task.begin(secrets.token_hex(8))
        folder.mkdir(parents=True, exist_ok=True)
        for stage in task.stages():
            for job in stage.jobs:
                before(job)
                execute(job, JobContext(task.workspace, folder, gauge or Roomy()))
                jobs.append(job)
        return jobs, task.conclusion(0)
    finally:
        task.end()


@dataclass
class Result:
    path: Path
    jobs: list
    summary: str

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    @property
    def plan(self):
        return json.loads((self.path / "plan.json").read_text())

    @property
    def kinds(self):
        return Counter(job.rule for job in self.jobs)

    @property
    def written(self):
        return sum(len(job.work.shards) for job in self.jobs if job.rule in ("mix", "gather"))

    def files(self, split="train"):
        return sorted((self.path / split).glob("*.parquet"))

    def shards(self, split="train"):
        return [pq.ParquetFile(path).read() for path in self.files(split)]

    def table(self, split="train"):
        return pa.concat_tables(self.shards(split))

    def column(self, name="id", split="train"):
        return self.table(split)[name].to_pylist()

    def by_shard(self, name="id", split="train"):
        return [shard[name].to_pylist() for shard in self.shards(split)]

    def contents(self):
        return {str(path.relative_to(self.path)): path.read_bytes() for path in self.path.glob("*/*.parquet")}


def published(output="out"):
    return Result(Path(output, "current").resolve(), [], "")


def pipeline(groups, site=SITE, plan_only=False, **settings):
    return Pipeline(loading.validate({"groups": groups, "output": "out"} | settings), site, plan_only)


def run(groups, gauge=None, before=lambda job: None, site=SITE, **settings):
    task = pipeline(groups, site, **settings)
    jobs, summary = drive(task, gauge, before)
    return Result(task.workspace.current.resolve(), jobs, "\n".join(summary))


def deep(output="out"):
    return drive(DeepCheck(versions.resolve(output), {}, SITE))[1]


def checked(groups, **settings):
    """Run, and then compare every row with the sources."""
    result = run(groups, **settings)
    assert deep(result.path)[0].startswith("OK")
    return result


def refusal(groups, **settings):
    """The message of a run that must be refused, and must leave `current` as it was."""
    link = Path(settings.get("output", "out"), "current")
    before = link.resolve()
    with pytest.raises(InputError) as caught:
        run(groups, **settings)
    assert link.resolve() == before
    return str(caught.value)


def config_file(groups, name="my.yaml", **settings):
    Path(name).write_text(yaml.safe_dump({"groups": groups, "output": "out"} | settings, sort_keys=False))
    return name


def _can_start_warm(arguments, options):
    """Whether the command imports Snakemake anyway. One with an `env` of its own always gets a new interpreter."""
    is_ours = arguments[0] == "shardmix" and any(word in arguments for word in ("run", "plan", "demo", "--deep"))
    return (is_ours or arguments[0] == "snakemake") and set(options) <= {"cwd"} and not os.environ.get("COLD_START")


def command(*arguments, code=0, **options):
    """Run a real command of this environment."""
    program = BIN / arguments[0] if (BIN / arguments[0]).exists() else arguments[0]
    words = [str(word) for word in (program, *arguments[1:])]
    if _can_start_warm(arguments, options):
        done = warm_start.run(words, timeout=600, **options)
    else:
        done = subprocess.run(words, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def snakemake(*arguments, **options):
    return command("snakemake", "-s", ROOT / "Snakefile", "-c", "all", *arguments, **options)


def receipts(output="out"):
    """What the real jobs of the last run measured."""
    return [json.loads(path.read_text()) for path in Path(output).glob(".work/runs/*/*/*.json")]
