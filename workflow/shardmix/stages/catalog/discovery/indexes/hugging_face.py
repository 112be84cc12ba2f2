"""Folders of Hugging Face datasets, where `map`, `filter` and `shuffle` leave cache files beside the data."""

import json
import os
import re
from collections.abc import Iterator, Sequence

from shardmix.stages.catalog.discovery.indexes.base import Index, Kind, UnreadableError
from shardmix.storage.folders import Folders

SPLITS = "dataset_dict.json"
_INFO = "dataset_info.json"


def _read_saved(folders: Folders, root: str, prefix: str) -> Index:
    """Return the files that `save_to_disk` listed. A split that its DatasetDict no longer lists has none."""
    state = json.loads(folders.read(f"{root}/state.json"))
    if state.get("_indices_data_files"):
        raise UnreadableError("a file of indices chooses among its rows")
    live = frozenset(file["filename"] for file in state["_data_files"])
    parent, split = os.path.split(root)
    # A pattern that names one split's folder means that folder, whatever lies around it.
    if root == prefix or not folders.has(f"{parent}/{SPLITS}"):
        return Index(live)
    splits = json.loads(folders.read(f"{parent}/{SPLITS}"))["splits"]
    return Index(live if split in splits else frozenset())


def joined_splits(folders: Folders, roots: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each DatasetDict that has several splits among `roots`, the folders that a pattern reads."""
    splits: dict[str, list[str]] = {}
    for parent, split in map(os.path.split, roots):
        splits.setdefault(parent, []).append(split)
    for parent, names in splits.items():
        if len(names) > 1 and folders.has(f"{parent}/{SPLITS}"):
            yield (
                f"The splits {', '.join(sorted(names))} of the Hugging Face dataset {parent} are read as one. "
                "To keep them apart, name the folder of each."
            )


def _read_cache(folders: Folders, root: str, prefix: str) -> Index:
    """Return the Arrow files of a folder that `load_dataset` filled, without those that are named as cache files."""
    names = (name for name in folders.entries(root) if name.endswith(".arrow"))
    return Index(frozenset(name for name in names if not re.fullmatch(r"cache-[0-9a-f]{16}(_\w+)?\.arrow", name)))


def _is_saved(folders: Folders, folder: str) -> bool:
    path = f"{folder}/state.json"
    return folders.has(path) and (folders.has(f"{folder}/{_INFO}") or b'"_data_files"' in folders.read(path, 4096))


DATASET = Kind(
    "saved Hugging Face dataset",
    _is_saved,
    _read_saved,
    "datasets.load_from_disk({root!r}).to_parquet('rows.parquet')",
    format="arrow",
    has_subfolders=False,
    index_files=re.compile(rf"state\.json|{_INFO}"),
)
CACHE = Kind(
    "Hugging Face cache",
    lambda folders, folder: folders.has(f"{folder}/{_INFO}"),
    _read_cache,
    "load it with datasets.load_dataset, then dataset.to_parquet('rows.parquet')",
    format="arrow",
    has_subfolders=False,
    index_files=re.compile(_INFO),
)
