"""Which settings decide what the shards hold, in the form that a version's id hashes and `append` compares.

That form is the settings that differ from their defaults, laid over the fixed outline below. So a key that is added
to the config changes no id for as long as it is left at its default.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmix.config.model import Config

Settings = dict[str, Any]

# These decide only how and when the work is done.
OPERATIONAL = {"output", "execution", "settle", "keep_versions", "allow_shrink", "update", "requires", "upload"}

# The keys of format version 1 with their defaults. Published ids rest on these, so they never change or grow.
_READ = dict.fromkeys(
    ["separator", "decimal", "encoding", "header", "skip_rows", "null_values", "dtypes", "axis", "dataset", "tree"]
)
_GROUP: Settings = {"weight": None, "where": None, "derive": {}, "load_range": None, "format": None}
_SHARDS: Settings = {"count": None, "rows": None, "size": None, "multiple_of": 1}
_SPLIT = dict.fromkeys(["fraction", "where", "files", "load_range", "shards", "shuffle"]) | {"natural": False}
_REWEIGHT: Settings = {"classes": None, "target": "flat", "mode": "column", "class_weights": {}, "max_weight": None}
_PARQUET: Settings = {"compression": "zstd", "level": None, "row_group_rows": "auto"}
_TOP: Settings = {
    "seed": 0,
    "shuffle": "ranges",
    "file_order": "shuffled",
    "cuts": "rows",
    "load_range": [0, 1],
    "columns": None,
    "exclude_columns": None,
    "schema": "strict",
    "where": None,
    "derive": {},
    "provenance": False,
    "on_bad_file": "fail",
    "total_rows": "auto",
    "keep_together": None,
    "stratify": None,
    "split_key": None,
    "splits": None,
    "folds": None,
    "reweight": None,
    "list_stats": False,
}


def shaping(config: "Config") -> Settings:
    """The settings that shape the output."""
    given = config.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=OPERATIONAL)
    for group in given["groups"].values():
        group.pop("storage", None)
    settings = _TOP | given
    settings["groups"] = {
        name: _GROUP | group | {"read": _READ | group.get("read", {})} for name, group in given["groups"].items()
    }
    settings["shards"] = _SHARDS | given.get("shards", {})
    settings["parquet"] = _PARQUET | given.get("parquet", {})
    if config.splits:
        settings["splits"] = {name: _split(split) for name, split in given["splits"].items()}
    if config.reweight:
        settings["reweight"] = _REWEIGHT | given["reweight"]
    return settings


def _split(given: Settings) -> Settings:
    return _SPLIT | given | ({"shards": _SHARDS | given["shards"]} if "shards" in given else {})


def without_group_paths(settings: Settings) -> Settings:
    return settings | {"groups": {name: group | {"files": None} for name, group in settings["groups"].items()}}


def without_paths(settings: Settings) -> Settings:
    """Shaping settings without the patterns of groups and splits, which change when the data is moved."""
    splits = {name: split | {"files": None} for name, split in (settings["splits"] or {}).items()}
    return without_group_paths(settings) | {"splits": splits}


def files_of(settings: Settings) -> dict[str, list[str]]:
    return {name: group["files"] for name, group in settings["groups"].items()}
