"""A version's `README.md`, which is a Hugging Face dataset card."""

import shlex
from pathlib import Path

from shardmix.model.manifest import Manifest
from shardmix.report import templates

_WEAVER_FLAGS = {"train": "--data-train", "val": "--data-val", "validation": "--data-val", "test": "--data-test"}


def render(manifest: Manifest, folder: Path) -> str:
    """The card of the version that will lie in `folder`."""
    template = templates().get_template("card.md.j2")
    return template.render(
        manifest=manifest,
        folder=repr(str(folder)),
        weaver=_weaver_flags(manifest, folder),
        weighted=any(column.name == "_weight" for column in manifest.schema),
    )


def _weaver_flags(manifest: Manifest, folder: Path) -> list[str]:
    """The flags that give weaver the splits. There are none unless the rows are jets, with lists of particles."""
    if not any(column.name.startswith("part_") and "list" in column.type for column in manifest.schema):
        return []
    return [
        f"{flag} {shlex.quote(f'{folder / name}/*.parquet')}"
        for name, flag in _WEAVER_FLAGS.items()
        if name in manifest.splits
    ]
