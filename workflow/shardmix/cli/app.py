"""The commands of `shardmix`, and its entry point `main`.

A command's docstring is its help text. Each imports what it needs only when it runs, so that `--help` is quick. Those
that need jobs start Snakemake through `launch`.
"""

import contextlib
import io
import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardmix import __version__, formats, units
from shardmix.cli.launch import layers_of, reporting, run_task
from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.model import uploaded, versions
from shardmix.model.state import State
from shardmix.model.uploads import UploadState
from shardmix.run.bundle import HOME
from shardmix.run.head import Layers
from shardmix.run.snakemake_adapter.command_line import CommandLine
from shardmix.stages.publish import cleanup
from shardmix.storage import locks, records
from shardmix.storage.workspace import Workspace

if TYPE_CHECKING:
    from shardmix.run.pipeline import Pipeline
    from shardmix.stages.schedule.site import Site

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_MOST_SKIPPED = 10  # files that `plan` names
# A command with these settings passes the options that it does not know to Snakemake.
_FORWARDING = {"allow_extra_args": True, "ignore_unknown_options": True}
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.")]
Output = Annotated[Path, typer.Argument(metavar="OUTPUT", help="The folder that the config calls output.")]
Version = Annotated[str | None, typer.Argument(metavar="VERSION", help="A version's id. By default the current one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"shardmix {__version__}")
        raise typer.Exit


@app.callback(
    epilog="Exit codes: 0 done, 1 the run or a check failed, 2 bad config or input, 75 another run is active."
)
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turn groups of files into balanced, shuffle-mixed Parquet shards. Start with `shardmix demo`."""


def _planner(layers: Layers, site: "Site") -> "Pipeline":
    """Merge the layers of settings into a checked config, and give a pipeline that only plans."""
    from shardmix.config import loading
    from shardmix.run.pipeline import Pipeline

    return Pipeline(loading.validate(loading.merge(layers)), site, plan_only=True)


def _read_config(config: Path) -> dict[str, Any]:
    """Read a config file, and explain the mistake if an option or a data file was given in its place."""
    from shardmix.config import loading

    if str(config).startswith("-"):
        raise InputError(f"Give the config file first, and options such as {config} after it.")
    if config.is_dir() or (formats.by_extension(config.name) and not formats.is_json(config.name)):
        raise InputError(f"{config} is not a config file. To write one for your data: shardmix init NAME:'GLOB'")
    return loading.read_yaml(config)


def _run(config: Path, arguments: list[str], overrides: dict[str, Any] | None = None, as_json: bool = False) -> None:
    """Run the workflow and print its summary. `arguments` go to Snakemake, and `overrides` win over all settings."""
    with reporting(as_json) as reporter:
        settings = _read_config(config)

        def pipeline(layers: Layers, site: "Site") -> "Pipeline":
            return reporter.follow([settings, *layers, overrides or {}], lambda: site)

        for line in run_task(CommandLine(arguments), pipeline, reporter):
            print(line)


@app.command(context_settings=_FORWARDING)
def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put data, config and shards.")] = Path(
        "shardmix-demo"
    ),
) -> None:
    """Make small jet-like data and mix it."""
    from shardmix.run import demo as data

    if str(folder).startswith("-"):
        folder, context.args = Path("shardmix-demo"), [str(folder), *context.args]
    data.write_missing(folder / "data")
    if not (config := folder / "config.yaml").exists():
        config.write_text(data.config_for(folder.absolute(), (HOME / "config/config.yaml").read_text()))
    _run(config, context.args)
    print(f"Its config is {config}. Try: shardmix verify {folder / 'output'} --deep")


@app.command()
def init(
    groups: Annotated[list[str], typer.Argument(metavar="NAME:GLOB", help="Such as QCD:'data/QCD_*.parquet'.")],
    file: Annotated[Path, typer.Option("--file", "-f", help="The config to write.")] = Path("shardmix.yaml"),
    output: Annotated[str, typer.Option("--output", "-o", help="The folder for the shards.")] = "results/shards",
    weaver: Annotated[
        Path | None,
        typer.Option(
            "--weaver", metavar="DATA.yaml", help="Start from weaver's data config, and write weaver.yaml too."
        ),
    ] = None,
) -> None:
    """Write a commented config. Groups are given as in weaver."""
    from shardmix.cli import starter

    patterns = starter.patterns_by_group(groups)
    if os.path.lexists(file):
        raise InputError(f"{file} exists. Remove it, or name another with --file.")
    if weaver is None:
        texts = {file: starter.config_text(patterns, output, str(file))}
    else:
        from shardmix.cli.weaver.conversion import convert

        texts, notes = convert(weaver, patterns, output, file)
        for note in notes:
            print(f"Note: {note}")
    file.parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {' and '.join(map(str, texts))}. Next: shardmix plan {shlex.quote(str(file))}")


def _planned(settings: dict[str, Any], arguments: list[str]) -> "Pipeline":
    """Give a pipeline that has gone as far as its plan. Snakemake is only started if the plan needs jobs."""
    from shardmix.stages.schedule.site import Site

    options = CommandLine(arguments) if arguments else None
    site = Site(options.cluster, options.cores or Site().cores) if options else Site()
    layers = layers_of(options) if options else []
    with contextlib.chdir(options.directory if options else os.curdir):
        tried = [_planner([settings, *layers], site)]
        needs_jobs = next(tried[0].stages(), None) is not None
    if needs_jobs:

        def with_jobs(layers: Layers, site: Site) -> "Pipeline":
            tried.append(_planner([settings, *layers], site))
            return tried[-1]

        run_task(options or CommandLine([]), with_jobs)
    return tried[-1]


@app.command(context_settings=_FORWARDING)
def plan(context: typer.Context, config: ConfigFile, as_json: AsJson = False) -> None:
    """Show shards, shares, read cost, memory and disk.

    It writes no shard, but runs any scan that the plan needs. Further options go to Snakemake, as for `run`.
    """
    from shardmix.cli import plan_view
    from shardmix.stages.schedule import documents

    pipeline = _planned(_read_config(config), context.args)
    if pipeline.mix_jobs is None:
        notes, warnings = pipeline.messages()
        raise ShardmixError(" ".join([*notes, *warnings]) or "There is no plan until its jobs have run.")
    if as_json:
        print(documents.plan_file(pipeline.mix_jobs.plan, pipeline.mix_jobs).text())
    else:
        skipped = [f"Skipped: {file.path} {file.reason}" for file in pipeline.discovered().found.bad[:_MOST_SKIPPED]]
        warnings = [f"Warning: {warning}" for warning in pipeline.discovered().found.warnings]
        plan_view.show(pipeline.mix_jobs, [*pipeline.discovered().notes, *skipped, *warnings])


@app.command(context_settings=_FORWARDING)
def run(
    context: typer.Context,
    config: ConfigFile,
    allow_shrink: Annotated[
        bool, typer.Option("--allow-shrink", help="Accept that published sources are gone.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the outcome as JSON, and all else to stderr.")] = False,
) -> None:
    """Mix the shards and publish them as a version. It redoes nothing that is finished.

    Further options go to Snakemake, such as --profile cluster (Slurm), --cores 4, --config seed=3 or --dry-run.
    """
    _run(config, context.args, {"allow_shrink": True} if allow_shrink else None, as_json)


@app.command(context_settings=_FORWARDING)
def verify(
    context: typer.Context,
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="An output folder, a version's folder or an upload.")],
    deep: Annotated[bool, typer.Option("--deep", help="Also compare every row with the sources, in jobs.")] = False,
    run_transform: Annotated[
        bool, typer.Option("--run-transform", help="Let --deep run the code that a copied version's manifest names.")
    ] = False,
) -> None:
    """Check the shards' checksums. The next run repairs what this finds damaged.

    With --deep, further options go to Snakemake, such as --profile cluster.
    """
    version = uploaded.resolve(output)
    if deep:
        if isinstance(version, uploaded.UploadedVersion):
            raise InputError(
                f"--deep reads a version on a disk. Run it on OUTPUT/versions/{version.manifest.version}. Without "
                "--deep, verify then shows that the upload has the same bytes."
            )
        from shardmix.config import loading
        from shardmix.stages.verify.deep import DeepCheck

        lines = run_task(
            CommandLine(context.args),
            lambda layers, site: DeepCheck(version, loading.merge(layers).get("execution", {}), site, run_transform),
        )
    elif run_transform:
        raise InputError("--run-transform needs --deep.")
    elif context.args:
        raise InputError(f"'{context.args[0]}' is not an option of verify. Options for Snakemake need --deep.")
    else:
        from shardmix.stages.verify import checksums, objects

        if isinstance(version, uploaded.UploadedVersion):
            objects.check(version)
        else:
            checksums.check(version)
        lines = [f"OK: {units.count(len(version.manifest.shards), 'shard')} of {version.path} match their checksums."]
        if files := version.manifest.export_files:
            lines.append(f"So do the {units.count(len(files), 'file')} of its export.")
    print("\n".join(lines))


def _workspace(output: Path) -> Workspace:
    """Give the workspace of an output folder, which may also be named by its link `current`."""
    if uploaded.is_address(output):
        raise InputError("Of the commands, only verify takes an upload. Give the folder that the config calls output.")
    folder = output.expanduser().absolute()
    workspace = Workspace(folder.parent if folder.name == "current" and folder.is_symlink() else folder)
    if not workspace.work.is_dir() and workspace.current.is_symlink():
        raise InputError(f"{output} has lost its folder .work, which this command needs. Any run makes it again.")
    if not workspace.work.is_dir():
        raise InputError(f"{output} is not an output of shardmix. Give the folder that the config calls output.")
    return workspace


@app.command()
def status(output: Output, as_json: AsJson = False) -> None:
    """Show the versions, the last run's outcome, the progress of a run, and files that wait."""
    from shardmix.cli import status as view

    found = view.collect(_workspace(output))
    print(json.dumps(records.to_json(found), indent=1) if as_json else "\n".join(view.lines(found)))


def _version_name(text: str | None) -> str | None:
    """A version may also be given as its folder."""
    return text and os.path.basename(text.rstrip("/"))


@app.command()
def diff(
    output: Output,
    old: Annotated[str | None, typer.Argument(metavar="OLD", help="By default the version before the current.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="By default the current version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the sources, settings, rows and shards that differ between two versions, and why shards were rewritten."""
    from shardmix.cli import diff as view

    workspace = _workspace(output)
    earlier = versions.resolve(workspace.output, _version_name(old)) if old else versions.before(workspace)
    found = view.between(earlier, versions.resolve(workspace.output, _version_name(new)))
    print(json.dumps(records.to_json(found), indent=1) if as_json else "\n".join(view.lines(found)))


@app.command()
def rollback(
    output: Output,
    version: Annotated[
        str | None, typer.Argument(metavar="VERSION", help="A version's id. By default the one before the current.")
    ] = None,
) -> None:
    """Make an earlier version current. Runs leave it so until the sources or the config change."""
    from shardmix.cli.status import after_rollback
    from shardmix.run.rolling_back import roll_back, roll_back_upload

    workspace = _workspace(output)
    target = roll_back(workspace, _version_name(version))
    print(f"The current version is {target.path.name}, of {target.manifest.created}.\nShards: {target.path}")
    for line in after_rollback(workspace, target.manifest):
        print(line)
    if said := roll_back_upload(workspace):
        print(said)


@app.command()
def gc(output: Output) -> None:
    """Delete versions beyond keep_versions, and unused work files. It is safe during a run."""
    workspace, removed = _workspace(output), cleanup.Removed()
    with locks.exclusive(workspace, frees_space=True) as check_lock:
        if settings := State.load(workspace).config:
            cleanup.old_versions(workspace, settings["keep_versions"], removed)
        if not (busy := locks.is_running(workspace)):
            cleanup.work_files(workspace, removed)
        print(f"Removed {units.count(len(removed.versions), 'version')} and freed {units.size(removed.bytes)}.")
        upload = UploadState.load(workspace)
        if busy:
            print(f"A run is active, so its work files{' and its upload' if upload else ''} were left alone.")
        elif upload:
            from shardmix.run import uploading

            if said := uploading.without_jobs(workspace, check_lock):
                print(said)


def _set_pin(output: Path, version: str | None, pinned: bool) -> Path:
    """Pin or unpin a version, by default the current one, and give its folder."""
    workspace = _workspace(output)
    with locks.exclusive(workspace):
        path = versions.resolve(workspace.output, _version_name(version)).path
        cleanup.set_pin(workspace, path.name, pinned)
    if pinned and (upload := UploadState.load(workspace)) and upload.url and path.name not in upload.versions:
        print(f"Note: {upload.url} lacks this version until the next run has sent it.", file=sys.stderr)
    return path


@app.command()
def pin(output: Output, version: Version = None) -> None:
    """Keep a version from deletion, and print its folder."""
    print(_set_pin(output, version, True))


@app.command()
def unpin(output: Output, version: Version = None) -> None:
    """Let a pinned version be deleted again."""
    print(f"Unpinned {_set_pin(output, version, False).name}.")


def main() -> None:
    """Run the command line. A known error becomes a message and its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron may give an ASCII locale
    try:
        try:
            app(prog_name="shardmix")
        except Exception as error:
            raise as_user_error(error) from None
    except ShardmixError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
