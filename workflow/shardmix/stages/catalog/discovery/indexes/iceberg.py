"""Iceberg tables: the live files are those in the manifests of the current snapshot."""

import gzip
import io
import json
import re
from typing import Any

from shardmix.errors import first_line
from shardmix.stages.catalog.discovery.indexes.base import Index, Kind, UnreadableError, path_below
from shardmix.storage.folders import Folders

_METADATA = re.compile(r"v?(\d+)(-[^.]+)?(\.gz)?\.metadata\.json(\.gz)?")
_DELETED = 2  # the status of a manifest's entry


def _versions(folders: Folders, root: str) -> dict[str, int]:
    """Return the version number of each of a table's metadata files, by its name."""
    names = folders.entries(f"{root}/metadata") if folders.has(f"{root}/metadata") else {}
    return {match[0]: int(match[1]) for match in map(_METADATA.fullmatch, names) if match}


def _metadata(folders: Folders, root: str) -> dict[str, Any]:
    """Read the current metadata file.

    Only a catalog names it. It has the highest number unless a commit failed halfway, so a tie is refused.
    """
    versions = _versions(folders, root)
    last = max(versions.values())
    newest = [name for name, version in versions.items() if version == last]
    if len(newest) > 1:
        raise UnreadableError(f"only its catalog knows which of {' and '.join(newest)} is current")
    if list(versions.values()).count(0) > 1:
        raise UnreadableError("more than one table was created in its folder")
    content = folders.read(f"{root}/metadata/{newest[0]}")
    return dict(json.loads(gzip.decompress(content) if ".gz" in newest[0] else content))


def _records(folders: Folders, path: str) -> list[dict[str, Any]]:
    import polars as pl

    try:
        return pl.read_avro(io.BytesIO(folders.read(path))).to_dicts()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise UnreadableError(f"its manifest {path} cannot be read ({first_line(error)})") from None


def _names_by_id(node: Any) -> dict[int, str]:
    """The names of a schema's fields, at any depth."""
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    own = {node["id"]: node["name"]} if isinstance(node, dict) and {"id", "name"} <= node.keys() else {}
    return own | {number: name for child in inner for number, name in _names_by_id(child).items()}


def _refuse_changed_columns(metadata: dict[str, Any], snapshot_ids: set[int]) -> None:
    """Refuse a table whose live files may hold a column that has since been renamed or dropped.

    `snapshot_ids` are the snapshots that added those files.
    """
    schemas = {schema["schema-id"]: _names_by_id(schema) for schema in metadata.get("schemas", ())}
    written = {snapshot["snapshot-id"]: snapshot.get("schema-id") for snapshot in metadata["snapshots"]}
    used = {written.get(number) for number in snapshot_ids}  # None for a snapshot that has expired
    for number, names in schemas.items():
        changed = names.items() - schemas[metadata["current-schema-id"]].items()
        if changed and (number in used or None in used):
            raise UnreadableError(f"its column '{min(changed)[1]}' was renamed or dropped")


def _read(folders: Folders, root: str, prefix: str) -> Index:
    metadata = _metadata(folders, root)
    current = [each for each in metadata.get("snapshots", ()) if each["snapshot-id"] == metadata["current-snapshot-id"]]
    if not current:
        return Index(frozenset())

    def records(address: str) -> list[dict[str, Any]]:
        # The addresses are those at which the table was written, and it may have been copied since.
        return _records(folders, f"{root}/metadata/{address.rpartition('/')[2]}")

    live, snapshot_ids = set(), set()
    for manifest in records(current[0]["manifest-list"]):
        for entry in records(manifest["manifest_path"]):
            if entry["status"] == _DELETED:
                continue
            if entry["data_file"].get("content"):
                raise UnreadableError("it marks deleted rows with delete files")
            live.add(path_below(metadata["location"], entry["data_file"]["file_path"]))
            snapshot_ids.add(entry["snapshot_id"] or manifest["added_snapshot_id"])
    _refuse_changed_columns(metadata, snapshot_ids)
    if others := [path for path in live if path.endswith((".orc", ".avro"))]:
        raise UnreadableError(f"some of its files are not Parquet, such as {min(others)}")
    return Index(frozenset(live))


KIND = Kind(
    "Iceberg table",
    lambda folders, folder: bool(_versions(folders, folder)),
    _read,
    "load it from its catalog with the package pyiceberg, then table.scan().to_polars().write_parquet('rows.parquet')",
    index_files=re.compile(r"metadata/.*"),
)
