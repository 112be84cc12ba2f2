"""Delta tables: the live files are those that the log has added and not removed."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.model.sources import hive_values
from shardmix.stages.catalog.discovery.indexes.base import Index, Kind, UnreadableError, path_below
from shardmix.storage.folders import Folders

Action = dict[str, Any]

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|(\.[0-9a-f-]{36}))?\.(?:parquet|json)")
_CHECKPOINT_COLUMNS = ["add.path", "add.deletionVector", "metaData", "protocol", "sidecar.path"]
# These leave the meaning of the files alone, or are checked below where they are in use.
_KNOWN_FEATURES = re.compile(
    r"columnMapping|deletionVectors|timestampNtz|v2Checkpoint|vacuumProtocolCheck|(typeWidening|variant\w+)(-preview)?"
)


def _actions(folders: Folders, path: str) -> Iterator[Action]:
    """Yield the actions of one commit or checkpoint, with those of its sidecar files."""
    content = folders.read(path)
    if path.endswith(".json"):
        actions = [json.loads(line) for line in content.splitlines() if line.strip()]
    else:
        actions = pq.ParquetFile(pa.BufferReader(content)).read(_CHECKPOINT_COLUMNS).to_pylist()
    for action in actions:
        if sidecar := action.get("sidecar"):
            name = unquote(sidecar["path"]).rpartition("/")[2]
            yield from _actions(folders, f"{path.rpartition('/')[0]}/_sidecars/{name}")
        else:
            yield action


def _last_checkpoint(names: list[str]) -> tuple[int, list[str]]:
    """Return the version and the files of the newest checkpoint that has all its parts, or -1 and no files."""
    parts: dict[tuple[int, int, str], list[str]] = {}
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        parts.setdefault((int(match[1]), int(match[2] or 1), match[3] or ""), []).append(match[0])
    return max(
        ((version, files) for (version, count, _), files in parts.items() if len(files) == count), default=(-1, [])
    )


def _log_files(names: list[str]) -> list[str]:
    """Choose, among the names in a log, the last checkpoint and the commits after it, in order."""
    version, checkpoint = _last_checkpoint(names)
    commits = [name for name in sorted(names) if _COMMIT.fullmatch(name) and int(name[:20]) > version]
    for expected, name in enumerate(commits, version + 1):
        if int(name[:20]) != expected:
            raise UnreadableError(f"its log lacks version {expected}")
    if not checkpoint and not commits:
        raise UnreadableError("its log is empty")
    return checkpoint + commits


def _read(folders: Folders, root: str, prefix: str) -> Index:
    """Replay the log of the table at `root`, and return the files that remain."""
    log = f"{root}/_delta_log"
    added: dict[str, Action] = {}
    latest: dict[str, Action] = {}
    for name in _log_files(list(folders.entries(log))):
        actions = list(_actions(folders, f"{log}/{name}"))
        # A commit that changes a file's deletion vector removes and adds the same path, in any order.
        for action in actions:
            if removed := action.get("remove"):
                added.pop(unquote(removed["path"]), None)
        for action in actions:
            if new := action.get("add"):
                added[unquote(new["path"])] = new
            latest |= {key: action[key] for key in ("metaData", "protocol") if action.get(key)}
    if any(file.get("deletionVector") for file in added.values()):
        raise UnreadableError("it marks deleted rows with deletion vectors")
    for feature in latest["protocol"].get("readerFeatures") or ():
        if not _KNOWN_FEATURES.fullmatch(feature):
            raise UnreadableError(f"it uses the feature {feature}")
    _refuse_mapped_columns(latest["metaData"])
    live = frozenset(path_below(root, path) if re.match(r"\w+:/|/", path) else path for path in added)
    unseen = [name for name in latest["metaData"]["partitionColumns"] if any(name not in hive_values(p) for p in live)]
    warnings = (f"The Delta table {root} has '{name}' only in its log, so that column is not read." for name in unseen)
    return Index(live, tuple(warnings))


def _refuse_mapped_columns(metadata: Action) -> None:
    """Refuse a table whose files have other names for its columns, or still hold columns that it has dropped."""
    settings = dict(metadata.get("configuration") or {})
    if settings.get("delta.columnMapping.mode", "none") == "none":
        return
    unchanged = []

    def note_field(node: dict[str, Any]) -> dict[str, Any]:
        if "name" in node and "metadata" in node:
            unchanged.append(node["metadata"].get("delta.columnMapping.physicalName") == node["name"])
        return node

    json.loads(metadata["schemaString"], object_hook=note_field)
    if not all(unchanged) or len(unchanged) < int(settings.get("delta.columnMapping.maxColumnId", 0)):
        raise UnreadableError("column mapping gives it other columns than its files have")


KIND = Kind(
    "Delta table",
    lambda folders, folder: folders.has(f"{folder}/_delta_log"),
    _read,
    "with the package deltalake, polars.scan_delta({root!r}).sink_parquet('rows.parquet')",
)
