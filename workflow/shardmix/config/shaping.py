"""Which settings decide what the shards hold."""

from typing import Any

# These decide only how and when the work is done.
_OPERATIONAL = {"output", "execution", "settle", "keep_versions", "allow_shrink", "update"}


def shaping(settings: dict[str, Any]) -> dict[str, Any]:
    """The part of a dumped config that shapes the output."""
    return {key: value for key, value in settings.items() if key not in _OPERATIONAL}


def files_of(settings: dict[str, Any]) -> dict[str, list[str]]:
    return {name: group["files"] for name, group in settings["groups"].items()}
