"""Where things lie below the prefix of an upload, and the two records there.

This is a stored format, which every later release must be able to read. A field is never renamed or removed.
"""

import json
import re
from dataclasses import dataclass
from posixpath import splitext
from typing import Any, TypeVar

from shardmix.model import manifest, versions
from shardmix.model.manifest import Manifest, StoredFile
from shardmix.storage import records

FORMAT_VERSION = 1
POINTER = "current.json"
OWNER = "shardmix-owner.json"
OBJECTS = "objects/"
VERSIONS = "versions/"
# The keys that an upload may have written, apart from its two records.
KEY = re.compile(
    rf"{OBJECTS}[0-9a-f]{{64}}\.\w+|{VERSIONS}(?P<version>[0-9a-f]{{12}})/(?!{POINTER}|{OWNER})(?:plots/)?[^/]+"
)


@dataclass(frozen=True)
class Pointer:
    """The record that names the uploaded versions. It is written last, so those versions are whole."""

    format_version: int
    version: str  # the current one
    versions: list[str]  # all that can be opened, with the current one last


@dataclass(frozen=True)
class Owner:
    """The one output that may write below the prefix. It is written first."""

    format_version: int
    id: str
    output: str  # the output's path at its last upload


Record = TypeVar("Record", Pointer, Owner, Manifest)


def object_key(file: StoredFile) -> str:
    return f"{OBJECTS}{file.sha256}{splitext(file.path)[1]}"


def version_key(version: str, name: str) -> str:
    return f"{VERSIONS}{version}/{name}"


def encoded(record: Pointer | Owner) -> bytes:
    return json.dumps(records.to_json(record), indent=1).encode() + b"\n"


def as_json(data: bytes | None) -> dict[str, Any]:
    """The JSON object in these bytes, or an empty one."""
    try:
        stored = json.loads(data or b"")
    except ValueError:
        return {}
    return stored if isinstance(stored, dict) else {}


def decoded(kind: type[Record], data: bytes | None, url: str) -> Record | None:
    """The record, or None if it is missing or damaged. One of a later format is refused."""
    stored = as_json(data)
    versions.refuse_newer(url, stored, manifest.FORMAT_VERSION if kind is Manifest else FORMAT_VERSION)
    return records.parsed(kind, stored)
