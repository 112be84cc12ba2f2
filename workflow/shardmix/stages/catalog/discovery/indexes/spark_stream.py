"""The output of a Spark stream. Files that its log does not list come from failed attempts, and repeat rows."""

import json
import re
from urllib.parse import unquote

from shardmix.stages.catalog.discovery.indexes.base import Index, Kind
from shardmix.storage.folders import Folders


def _read(folders: Folders, root: str, prefix: str) -> Index:
    log = f"{root}/_spark_metadata"
    batches = {
        int(name.partition(".")[0]): name for name in folders.entries(log) if re.fullmatch(r"\d+(\.compact)?", name)
    }
    # A compacted batch repeats all that came before it.
    first = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    live = set()
    for name in (name for number, name in batches.items() if number >= first):
        for line in folders.read(f"{log}/{name}").splitlines()[1:]:  # the first line is the log's version
            live.add(_below_root(unquote(json.loads(line)["path"]), root))
    return Index(frozenset(live))


def _below_root(address: str, root: str) -> str:
    """Return a file's name with its Hive folders. The rest of its address is wrong once the folder is copied."""
    *parents, path = address.split("/")
    while parents and "=" in parents[-1] and parents[-1] != root.rpartition("/")[2]:
        path = f"{parents.pop()}/{path}"
    return path


KIND = Kind(
    "Spark stream's output",
    lambda folders, folder: folders.has(f"{folder}/_spark_metadata"),
    _read,
    "in Spark, spark.read.parquet({root!r}).write.parquet('rows')",
)
