"""The commands of `shardmix`, and its entry point `main`.

A command's docstring is its help text. Each imports what it needs only when it runs, so that `--help` is quick. Those
that need jobs start Snakemake through `launch`.
"""

import io
import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardmix import __version__, units
from shardmix.cli.arguments import read_config, version_name, workspace_of
from shardmix.cli.launch import reporting, run_task
from shardmix.errors import InputError, ShardmixError, as_user_error
from shardmix.model import uploaded, versions
from shardmix.model.state import State
from shardmix.model.uploads import UploadState
from shardmix.run.bundle import HOME
from shardmix.run.head import Layers
from shardmix.run.snakemake_adapter.command_line import CommandLine
from shardmix.stages.publish import cleanup
from shardmix.storage import locks, records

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


def _run(config: Path, arguments: list[str], overrides: dict[str, Any] | None = None, as_json: bool = False) -> None:
    """Run the workflow and print its summary. `arguments` go to Snakemake, and `overrides` win over all settings."""
    with reporting(as_json) as reporter:
        settings = read_config(config)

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


@app.command(context_settings=_FORWARDING)
def plan(context: typer.Context, config: ConfigFile, as_json: AsJson = False) -> None:
    """Show shards, shares, read cost, memory and disk.

    It writes no shard, but runs any scan that the plan needs. Further options go to Snakemake, as for `run`.
    """
    from shardmix.cli import planning

    planning.show(read_config(config), context.args, as_json)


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
    from shardmix.cli import verifying

    version = uploaded.resolve(output)
    if deep:
        lines = verifying.check_rows(version, context.args, run_transform)
    elif run_transform:
        raise InputError("--run-transform needs --deep.")
    elif context.args:
        raise InputError(f"'{context.args[0]}' is not an option of verify. Options for Snakemake need --deep.")
    else:
        lines = verifying.check_files(version)
    print("\n".join(lines))


@app.command()
def status(output: Output, as_json: AsJson = False) -> None:
    """Show the versions, the last run's outcome, the progress of a run, and files that wait."""
    from shardmix.cli import status as view

    found = view.collect(workspace_of(output))
    print(json.dumps(records.to_json(found), indent=1) if as_json else "\n".join(view.lines(found)))


@app.command()
def diff(
    output: Output,
    old: Annotated[str | None, typer.Argument(metavar="OLD", help="By default the version before the current.")] = None,
    new: Annotated[str | None, typer.Argument(metavar="NEW", help="By default the current version.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the sources, settings, rows and shards that differ between two versions, and why shards were rewritten."""
    from shardmix.cli import diff as view

    workspace = workspace_of(output)
    earlier = versions.resolve(workspace.output, version_name(old)) if old else versions.before(workspace)
    found = view.between(earlier, versions.resolve(workspace.output, version_name(new)))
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

    workspace = workspace_of(output)
    target = roll_back(workspace, version_name(version))
    print(f"The current version is {target.path.name}, of {target.manifest.created}.\nShards: {target.path}")
    for line in after_rollback(workspace, target.manifest):
        print(line)
    if said := roll_back_upload(workspace):
        print(said)


@app.command()
def gc(output: Output) -> None:
    """Delete versions beyond keep_versions, and unused work files. It is safe during a run."""
    workspace, removed = workspace_of(output), cleanup.Removed()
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
    workspace = workspace_of(output)
    with locks.exclusive(workspace):
        path = versions.resolve(workspace.output, version_name(version)).path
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
