# Connects the rules to the package. Parsing writes nothing: planning starts when `all` asks for its input.
import runpy
from pathlib import Path

HOME = Path(str(workflow.current_basedir.get_path_or_uri(secret_free=True))).resolve().parent.parent
runpy.run_path(str(HOME / "scripts/locate.py"))

from shardmix.run.snakemake_adapter import SnakemakeAdapter

adapter = SnakemakeAdapter(workflow, config, HOME)


wildcard_constraints:
    run=adapter.run_pattern,
    job=r"\d+",
    stage=r"\d+",


def targets(wildcards):
    return adapter.targets(checkpoints.stage)
