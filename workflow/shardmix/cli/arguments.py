"""What the commands make of their arguments: a config file, an output folder and a version."""

import os
from pathlib import Path
from typing import Any

from shardmix import formats
from shardmix.errors import InputError
from shardmix.model import uploaded
from shardmix.storage.workspace import Workspace


def read_config(config: Path) -> dict[str, Any]:
    """Read a config file, and explain the mistake if an option or a data file was given in its place."""
    from shardmix.config import loading

    if str(config).startswith("-"):
        raise InputError(f"Give the config file first, and options such as {config} after it.")
    if config.is_dir() or (formats.by_extension(config.name) and not formats.is_json(config.name)):
        raise InputError(f"{config} is not a config file. To write one for your data: shardmix init NAME:'GLOB'")
    return loading.read_yaml(config)


def workspace_of(output: Path) -> Workspace:
    """Give the workspace of an output folder, which may also be named by its link `current`."""
    if uploaded.is_address(output):
        raise InputError("Of the commands, only verify takes an upload. Give the folder that the config calls output.")
    folder = output.expanduser().absolute()
    workspace = Workspace(folder.parent if folder.name == "current" and folder.is_symlink() else folder)
    if not workspace.work.is_dir() and workspace.current.is_symlink():
        raise InputError(f"{output} has lost its folder .work, which this command needs. Any run makes it again.")
    if not workspace.work.is_dir():
        raise InputError(f"{output} is not an output of shardmix. Give the folder that the config calls output.")
    return workspace


def version_name(text: str | None) -> str | None:
    """A version may also be given as its folder."""
    return text and os.path.basename(text.rstrip("/"))
