"""Checking shards and exported files against the manifest."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardmix.errors import ShardmixError, listing
from shardmix.model.exports import FOLDER
from shardmix.model.manifest import MANIFEST, StoredFile
from shardmix.model.rollbacks import Rollback
from shardmix.model.versions import PublishedVersion
from shardmix.storage import disk


def damage(folder: Path, file: StoredFile) -> str | None:
    path = folder / file.path
    try:
        if (size := path.stat().st_size) != file.bytes:
            return f"{file.path} has {size:,} bytes instead of {file.bytes:,}"
        return None if disk.sha256(path) == file.sha256 else f"{file.path} has the wrong checksum"
    except FileNotFoundError:
        return f"{file.path} is missing"
    except OSError as error:
        return f"{file.path} cannot be read: {error.strerror}"


def strays(version: PublishedVersion) -> list[str]:
    """A trainer that takes `train/*.parquet` or `hdf5/train/*.h5` would read these too."""
    listed = {file.path for file in version.manifest.stored_files}
    patterns = ["*/[!.]*.parquet", *([f"{FOLDER}/*/*.h5"] if version.manifest.hdf5 else [])]
    found = (str(path.relative_to(version.path)) for each in patterns for path in sorted(version.path.glob(each)))
    return [f"{path} is not in the manifest: move it away" for path in found if path not in listed]


def conclude(version: PublishedVersion, damaged: Sequence[StoredFile], problems: list[str]) -> None:
    """Raise if anything was found. Damage is recorded for the next run to repair."""
    if not problems:
        return
    if not (version.path / MANIFEST).exists():
        raise ShardmixError(f"{version.path} was deleted during the check. `shardmix pin` keeps a version from that.")
    advice = "Copy the version again." if damaged else "Do not train on this version."
    if damaged and (workspace := version.workspace):
        try:
            for file in damaged:
                workspace.mark_damaged(file.sha256)
            advice = "The next run of the same config repairs the damaged files."
            if Rollback.in_force(workspace):
                advice = "No run repairs a version during a rollback. Roll back to another, or let a run publish."
        except OSError:
            advice = "Verify again as a user who can write to the output, and the next run will repair the damage."
    raise ShardmixError(f"{version.path} failed the check:{listing(problems, most=20)}\n{advice}")


def check(version: PublishedVersion) -> None:
    files = version.manifest.stored_files
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda file: damage(version.path, file), files))
    damaged = [file for file, problem in zip(files, found, strict=True) if problem]
    conclude(version, damaged, [problem for problem in found if problem] + strays(version))
