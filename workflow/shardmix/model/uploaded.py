"""Finding a version in an upload. This reads as sources are read, so it needs no listing and takes every scheme."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardmix.config.storage import refuse_secrets
from shardmix.errors import InputError, ShardmixError
from shardmix.model import upload_layout as layout
from shardmix.model import versions
from shardmix.model.manifest import MANIFEST, Manifest, StoredFile
from shardmix.model.upload_layout import POINTER, Pointer
from shardmix.model.versions import PublishedVersion
from shardmix.storage import files, retries

_ATTEMPTS = 4  # An upload may replace the pointer, and delete the old manifest, between two of our requests.
_ADVICE_FOR_GROUPS = re.compile(r"[^.]*storage: \{anonymous.*")  # A reader has no such setting.
_ADVICE = " Readers take the login from the environment, and can open a public bucket by its https:// address."
_ADDRESS = re.compile(rf"(?P<url>.*?)(?:/{layout.VERSIONS}(?P<version>[0-9a-f]{{12}})|/{re.escape(POINTER)})?/*", re.S)


@dataclass(frozen=True)
class UploadedVersion:
    url: str  # of the upload
    manifest: Manifest
    stored: dict[str, Any]  # the manifest as it is written

    @property
    def path(self) -> str:
        return f"{self.url}/{layout.VERSIONS}{self.manifest.version}"

    def address(self, file: StoredFile) -> str:
        return f"{self.url}/{layout.object_key(file)}"


def is_address(output: str | os.PathLike[str]) -> bool:
    """Whether `output` is a URL and not an existing path. One slash is enough, since a `Path` drops the second."""
    return bool(re.match(r"\w+:/", os.fspath(output))) and not os.path.exists(output)


def resolve(output: str | os.PathLike[str], version: str | None = None) -> PublishedVersion | UploadedVersion:
    """The current or the named version of an upload, or of an output on a disk."""
    if not is_address(output):
        return versions.resolve(output, version)
    text = re.sub(r"^(\w+):/+", r"\1://", os.fspath(output))
    try:
        refuse_secrets(text)
    except ValueError as error:
        raise InputError(f"This cannot be opened: {error}.") from None
    address = _ADDRESS.fullmatch(text)
    if address is None or not files.is_remote(address["url"]):
        forms = ", ".join(f"{scheme}://" for scheme in files.REMOTE)
        raise InputError(f"An upload is opened by its bucket and prefix, at one of {forms}.")
    url, name = address["url"], address["version"] or version
    for _ in range(_ATTEMPTS):
        with suppress(retries.SourceChangedError):
            if found := _version_at(url, name):
                return found
    raise ShardmixError(f"{url} has a damaged {POINTER} or manifest. Run the pipeline again to restore it.")


def _version_at(url: str, version: str | None) -> UploadedVersion | None:
    if (pointed := _read(f"{url}/{POINTER}")) is None:
        raise InputError(f"{url} has no uploaded version. Give the address that the config calls upload.")
    if (pointer := layout.decoded(Pointer, pointed, url)) is None:
        return None
    name = pointer.version if version is None or version == "current" else version
    if name not in pointer.versions:
        raise InputError(f"{url} has no version '{name}'. It has: {', '.join(sorted(pointer.versions))}.")
    stored = _read(f"{url}/{layout.version_key(name, MANIFEST)}")
    manifest = layout.decoded(Manifest, stored, url)
    return UploadedVersion(url, manifest, layout.as_json(stored)) if manifest and manifest.version == name else None


def _read(path: str) -> bytes | None:
    try:
        return files.read(path)
    except FileNotFoundError:
        return None
    except retries.AccessError as error:
        raise retries.AccessError(_ADVICE_FOR_GROUPS.sub(_ADVICE, str(error))) from None
