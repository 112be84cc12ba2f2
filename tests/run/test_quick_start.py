"""Commands and jobs start without the libraries that they do not need, and lose no feature by that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

START = "from shardmix.run.snakemake_adapter.command_line import CommandLine; CommandLine([]); import smart_open"


def loaded_by(program, **options):
    program += "; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True, **options).split())


def test_a_command_starts_without_pandas_and_the_clients_of_clouds():
    assert not loaded_by(START) & {"pandas", "boto3", "google.cloud.storage"}


def test_the_slurm_plugin_still_writes_its_efficiency_report():
    lines = "7|run|rule_mix|00:01:40|00:00:50|1|1||1000M\\n7.0|python||00:01:40|00:00:50|1|1|500M|"
    Path("sacct").write_text(f"#!/bin/sh\nprintf '{lines}'\n")
    Path("sacct").chmod(0o755)
    report = (
        "import logging, snakemake_executor_plugin_slurm as plugin; "
        "plugin.create_efficiency_report(e_threshold=0, run_uuid='x', e_report_path='.', logger=logging.getLogger())"
    )
    loaded_by(f"{START}; {report}", env=os.environ | {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert Path("efficiency_report_x.csv").read_text().splitlines()[1].endswith(",50.0,50.0")


@pytest.mark.parametrize(
    ("job", "unneeded"),
    [("mix.one_pass", "pydantic"), ("mix.two_passes", "pydantic"), ("publish.job", "shardmix.config.model")],
)
def test_a_job_starts_without_the_model_of_the_config(job, unneeded):
    assert unneeded not in loaded_by(f"import shardmix.stages.{job}")
