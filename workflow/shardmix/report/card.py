"""A version's `README.md`, which is a Hugging Face dataset card, and its `stats.json`."""

import math
import shlex
from pathlib import Path

from shardmix.columns.statistics import Moments
from shardmix.model.manifest import FORMAT_VERSION
from shardmix.model.versions import Json
from shardmix.report import templates
from shardmix.report.drift import merged
from shardmix.report.findings import Statistics

_WEAVER_FLAGS = {"train": "--data-train", "val": "--data-val", "validation": "--data-val", "test": "--data-test"}


def card(manifest: Json, folder: Path) -> str:
    columns = {column["name"]: column["type"] for column in manifest["schema"]}
    jets = any(name.startswith("part_") and "list" in kind for name, kind in columns.items())
    flags = [
        f"{flag} {shlex.quote(f'{folder / name}/*.parquet')}"
        for name, flag in _WEAVER_FLAGS.items()
        if name in manifest["splits"]
    ]
    template = templates().get_template("card.md.j2")
    return template.render(
        m=manifest, folder=repr(str(folder)), weaver=flags if jets else [], weighted="_weight" in columns
    )


def _summary(moments: Moments) -> Json:
    sums = {"mean": moments.mean, "std": math.sqrt(moments.squares / max(1, moments.count))}
    counts = {name: getattr(moments, name) for name in ("count", "nulls", "nans", "infinities", "min", "max")}
    return counts | {name: value if moments.count and math.isfinite(value) else None for name, value in sums.items()}


def stats(statistics: Statistics) -> Json:
    splits = {
        split: {name: _summary(merged(own)) for name, own in columns.items()} for split, columns in statistics.items()
    }
    return {"format_version": FORMAT_VERSION, "splits": splits}
