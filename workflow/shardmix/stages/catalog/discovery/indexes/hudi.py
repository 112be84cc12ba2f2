"""Hudi tables. A partition is read only where every file in it is live, and is refused otherwise."""

import os
import re
from collections import Counter

from shardmix.stages.catalog.discovery.indexes.base import Index, Kind, UnreadableError
from shardmix.storage import files
from shardmix.storage.folders import Folders

_BASE_FILE = re.compile(r"(?P<group>[^._][^_]*)_[\d-]+_(?P<instant>\d+)\.parquet")
_LOG_FILE = re.compile(r"\..+\.log\.\d+.*")
_EVENT = re.compile(r"(?P<instant>\d+)(_\d+)?\.(?P<action>.+)")


def _timeline(folders: Folders, partition: str) -> list[re.Match[str]]:
    """Return the events of the table that a partition belongs to. Hudi 1 keeps them in a folder of their own."""
    root = folders.resolved(partition)
    while not folders.has(f"{root}/.hoodie"):
        if files.is_top(root):
            return []
        root = os.path.dirname(root)
    names = [*folders.entries(f"{root}/.hoodie"), *folders.entries(f"{root}/.hoodie/timeline")]
    return [match for match in map(_EVENT.fullmatch, names) if match]


def _read(folders: Folders, root: str, prefix: str) -> Index:
    """Return all base files of the partition at `root`, or refuse it if one of them may not be live."""
    names = folders.entries(root)
    if any(map(_LOG_FILE.fullmatch, names)):
        raise UnreadableError("it keeps changed rows in log files")
    files = [match for match in map(_BASE_FILE.fullmatch, names) if match]
    if max(Counter(file["group"] for file in files).values(), default=0) > 1:
        raise UnreadableError("it holds several versions of a file")
    events = _timeline(folders, root)
    completed = [event for event in events if not event["action"].endswith(("requested", "inflight"))]
    pending = {event["instant"] for event in events} - {event["instant"] for event in completed}
    if any(file["instant"] in pending for file in files):
        raise UnreadableError("it holds files of a commit that is not complete")
    replacements = [event["instant"] for event in completed if event["action"] == "replacecommit"]
    if any(file["instant"] < max(replacements, default="") for file in files):
        raise UnreadableError("a later commit may have replaced some of its files")
    return Index(frozenset(file[0] for file in files))


KIND = Kind(
    "partition of a Hudi table",
    lambda folders, folder: any(folders.has(f"{folder}/.hoodie_partition_metadata{end}") for end in ("", ".parquet")),
    _read,
    "in Spark, spark.read.format('hudi').load(TABLE).write.parquet('rows')",
    has_subfolders=False,
)
