"""A version's `README.md`, which is a Hugging Face dataset card."""

import glob
import keyword
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from shardmix.model.manifest import Manifest
from shardmix.report import templates

# For each flag of weaver's, the splits that it may be given. It gets the first of them that has shards.
_WEAVER_FLAGS = {"--data-train": ["train"], "--data-val": ["val", "validation", "valid"], "--data-test": ["test"]}
_NUMBERS = re.compile(r"(\w*list<\w+: )*(u?int\d+|halffloat|float|double|bool)\b|extension<arrow.fixed_shape_tensor")


@dataclass(frozen=True)
class _Weaver:
    """What the card tells a user of weaver."""

    link: str | None  # a command to run first
    files: dict[str, str]  # by flag, quoted for a shell
    most_workers: int
    weight: str | None  # the column of weights
    can_read_weight: bool


def render(manifest: Manifest, folder: Path) -> str:
    """The card of the version that will lie in `folder`."""
    template = templates().get_template("card.md.j2")
    return template.render(
        manifest=manifest,
        folder=repr(str(folder)),
        weaver=_weaver(manifest, folder),
        has_export=bool(manifest.config.get("export")),
    )


def _weaver(manifest: Manifest, folder: Path) -> _Weaver | None:
    """There is nothing to tell unless the version has a split to train on, and most of its columns hold numbers."""
    counts = {name: len(split.shards) for name, split in manifest.splits.items() if split.shards}
    splits = {flag: name for flag, names in _WEAVER_FLAGS.items() for name in reversed(names) if name in counts}
    are_numbers = [bool(_NUMBERS.match(column.type)) for column in manifest.schema if not column.name.startswith("_")]
    if "--data-train" not in splits or 2 * sum(are_numbers) <= len(are_numbers):
        return None
    path, link = str(folder), None
    if ":" in path:  # weaver would take what comes before it for the name of a group.
        path = f"shards-{manifest.version}"
        link = shlex.join(["ln", "-sfn", str(folder), path])
    reweight = manifest.config.get("reweight")
    weight = reweight.get("column", "_weight") if reweight and reweight["mode"] == "column" else None
    return _Weaver(
        link=link,
        files={flag: shlex.quote(f"{glob.escape(path)}/{name}/*.parquet") for flag, name in splits.items()},
        most_workers=min(counts[name] for flag, name in splits.items() if flag != "--data-test"),
        weight=weight,
        can_read_weight=weight is not None and _is_python_name(weight),
    )


def _is_python_name(name: str) -> bool:
    """Whether weaver would look this name up among the columns."""
    is_taken = keyword.iskeyword(name) or name in ("np", "numpy", "ak", "awkward", "math", "len")
    return name.isidentifier() and not name.startswith("_") and not is_taken
