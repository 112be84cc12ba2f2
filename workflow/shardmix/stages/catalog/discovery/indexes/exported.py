"""Versions that shardmix has published with an export, whose HDF5 files repeat the rows of their shards."""

from shardmix.model.exports import FOLDER
from shardmix.model.manifest import MANIFEST
from shardmix.stages.catalog.discovery.indexes.base import Index, Kind
from shardmix.storage.folders import Folders


def _is_at(folders: Folders, folder: str) -> bool:
    return folders.has(f"{folder}/{MANIFEST}") and folders.has(f"{folder}/{FOLDER}/norm_dict.yaml")


KIND = Kind(
    "shardmix version",
    _is_at,
    lambda folders, root, prefix: Index(live=frozenset()),
    "name the folders of its splits",
    format="hdf5",
)
