"""Checking the objects of an uploaded version against its manifest, by reading them all."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from shardmix.errors import ShardmixError, listing
from shardmix.model import uploaded
from shardmix.model.manifest import MANIFEST, StoredFile
from shardmix.model.uploaded import UploadedVersion
from shardmix.storage import files, retries


def _sha256(address: str) -> str:
    with files.open(address) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damage(version: UploadedVersion, file: StoredFile) -> str | None:
    address = version.address(file)
    try:
        if (size := files.status(address).size) != file.bytes:
            return f"{file.path} has {size:,} bytes instead of {file.bytes:,}: {address}"
        is_sound = retries.call(address, partial(_sha256, address)) == file.sha256
    except (FileNotFoundError, retries.SourceChangedError):
        return f"{file.path} is missing: {address}"
    return None if is_sound else f"{file.path} has the wrong checksum: {address}"


def _manifest_problems(version: UploadedVersion) -> Iterator[str]:
    """The manifest has no checksum, so it is compared with itself and with the files that it lists."""
    for name, split in version.manifest.splits.items():
        if sum(shard.rows for shard in split.shards if shard.path.startswith(f"{name}/")) != split.rows:
            yield f"The shards of '{name}' do not add up to its rows: {version.path}/{MANIFEST}"
    for name in version.manifest.files:
        if not files.remote(version.path).is_object(f"{version.path}/{name}"):
            yield f"{name} is missing: {version.path}/{name}"


def check(version: UploadedVersion) -> None:
    with ThreadPoolExecutor(4) as pool:
        problems = list(filter(None, pool.map(partial(_damage, version), version.manifest.stored_files)))
    problems += _manifest_problems(version)
    if problems:
        uploaded.resolve(version.path)  # This says so if the whole version was deleted meanwhile.
        raise ShardmixError(
            f"{version.path} failed the check:{listing(problems, most=20)}\n"
            "Delete the damaged objects, and the next run sends them again."
        )
