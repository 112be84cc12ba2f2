"""Checking shard files against the manifest."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardmix.errors import ShardmixError, listing
from shardmix.model.manifest import MANIFEST, ShardEntry
from shardmix.model.versions import PublishedVersion
from shardmix.storage import disk


def damage(folder: Path, shard: ShardEntry) -> str | None:
    path = folder / shard.path
    try:
        if (size := path.stat().st_size) != shard.bytes:
            return f"{shard.path} has {size:,} bytes instead of {shard.bytes:,}"
        return None if disk.sha256(path) == shard.sha256 else f"{shard.path} has the wrong checksum"
    except FileNotFoundError:
        return f"{shard.path} is missing"
    except OSError as error:
        return f"{shard.path} cannot be read: {error.strerror}"


def strays(version: PublishedVersion) -> list[str]:
    """A trainer that takes `train/*.parquet` would read these too."""
    listed = {shard.path for shard in version.shards}
    found = (str(path.relative_to(version.path)) for path in sorted(version.path.glob("*/[!.]*.parquet")))
    return [f"{path} is not in the manifest: move it away" for path in found if path not in listed]


def conclude(version: PublishedVersion, damaged: list[ShardEntry], problems: list[str]) -> None:
    """Raise if anything was found. Damage is recorded for the next run to repair."""
    if not problems:
        return
    if not (version.path / MANIFEST).exists():
        raise ShardmixError(f"{version.path} was deleted during the check. `shardmix pin` keeps a version from that.")
    advice = "Copy the version again." if damaged else "Do not train on this version."
    if damaged and (workspace := version.workspace):
        try:
            workspace.corrupt.mkdir(exist_ok=True)
            for shard in damaged:
                (workspace.corrupt / shard.sha256).touch()
            advice = "The next run of the same config repairs the damaged shards."
        except OSError:
            advice = "Verify again as a user who can write to the output, and the next run will repair the damage."
    raise ShardmixError(f"{version.path} failed the check:{listing(problems, most=20)}\n{advice}")


def check(version: PublishedVersion) -> None:
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda shard: damage(version.path, shard), version.shards))
    damaged = [shard for shard, problem in zip(version.shards, found, strict=True) if problem]
    conclude(version, damaged, [problem for problem in found if problem] + strays(version))
