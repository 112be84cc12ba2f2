# Connects the rules to the Python package. Parsing writes nothing: planning starts when `all` asks for its input.
import runpy
from pathlib import Path

from snakemake.exceptions import WorkflowError

VERSION = "0.2.0"

# A checkout or a wheel has the package beside these rules. Rules that are loaded from a URL use the installed one.
LOCATE = Path(workflow.current_basedir.get_path_or_uri(secret_free=True), "../../scripts/locate.py")
if LOCATE.exists():
    runpy.run_path(str(LOCATE))
try:
    from shardmix import __version__ as INSTALLED
except ModuleNotFoundError:
    INSTALLED = "none"
if INSTALLED != VERSION:
    raise WorkflowError(
        f"These rules need version {VERSION} of the Python package shardmix, and {INSTALLED} is installed. "
        "Install it from the commit that the rules come from: pip install git+URL@COMMIT"
    )

from shardmix.run.rules import load

shardmix = load(workflow, config, rules, checkpoints)

# A link to the run's folder in the output, and the folder for its logs.
RUN = ".snakemake/shardmix/{run}"
LOGS = ".snakemake/shardmix/logs/{run}"

# Every job is one process. Its spec lists the files and rows to work on, and its receipt says that it has finished. Its
# real results go into the output's caches and store, under keys that Snakemake cannot know beforehand.
# The allocator must be set before the process starts. The exit status in the log tells the head of a crash.
WORKER = (
    "exec >{log:q} 2>&1; "
    "{params.allocator} {params.worker:q} {output.receipt:q} {threads} {resources.mem_mb} "
    "|| {{ echo exit status $?; exit 1; }}"
)

# What Snakemake says of a job, also in a dry run.
MESSAGE = (
    "{rule}: {params.work}\n"
    "    threads: {threads}, mem_mb: {resources.mem_mb}, runtime: {resources.runtime}\n"
    "    log: {log}"
)


wildcard_constraints:
    run=shardmix.run_pattern,
    job=r"\d+",
    stage=r"\d+",
