"""`shardmix verify`: its two checks. Each gives the lines to print, or raises if the version fails."""

from shardmix import units
from shardmix.cli.launch import run_task
from shardmix.errors import InputError
from shardmix.model.uploaded import UploadedVersion
from shardmix.model.versions import PublishedVersion
from shardmix.run.snakemake_adapter.command_line import CommandLine
from shardmix.stages.verify import checksums, objects


def check_files(version: PublishedVersion | UploadedVersion) -> list[str]:
    """Compare the shards and exported files with their checksums."""
    if isinstance(version, UploadedVersion):
        objects.check(version)
    else:
        checksums.check(version)
    lines = [f"OK: {units.count(len(version.manifest.shards), 'shard')} of {version.path} match their checksums."]
    if files := version.manifest.export_files:
        lines.append(f"So do the {units.count(len(files), 'file')} of its export.")
    return lines


def check_rows(version: PublishedVersion | UploadedVersion, arguments: list[str], run_transform: bool) -> list[str]:
    """Run the jobs of `--deep`. `arguments` go to Snakemake."""
    if isinstance(version, UploadedVersion):
        raise InputError(
            f"--deep reads a version on a disk. Run it on OUTPUT/versions/{version.manifest.version}. Without "
            "--deep, verify then shows that the upload has the same bytes."
        )
    from shardmix.config import loading
    from shardmix.stages.verify.deep import DeepCheck

    return run_task(
        CommandLine(arguments),
        lambda layers, site: DeepCheck(version, loading.merge(layers).get("execution", {}), site, run_transform),
    )
