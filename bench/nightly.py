"""A table of 30 nightly partitions under `update: incremental`. Each night drops the oldest and adds one.

This counts what is written, which is the same on any machine.
"""

import json
import shutil
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import datasets_on_disk as data
from measure import BIN, DATA, OUTPUT, table, timed, write_config

WINDOW, NIGHTS_AFTER = 30, 30
ROWS, SHARD_ROWS = 25_000, 5_000  # Each of the two groups brings about ROWS a night.
TABLE = DATA / "nightly"
SETTINGS = {
    "update": "incremental",
    "allow_shrink": True,
    "shards": {"rows": SHARD_ROWS},
    "splits": {"train": {"fraction": 0.95}, "val": {"fraction": 0.05}},
}


@dataclass(frozen=True)
class Night:
    shards: int  # that it has written
    worth: float  # their rows, over those of a mean night


def _add(night: int) -> None:
    """The size of a partition varies by up to a fifth."""
    for number, group in enumerate("ab", 2 * night):
        rows = int(ROWS * np.random.default_rng(number).uniform(0.8, 1.2))
        pq.write_table(data.scalars(number, rows), TABLE / f"{group}_{night:03d}.parquet", compression="zstd")


def _shards() -> dict[str, int]:
    """The rows of each current shard, by its checksum."""
    path = OUTPUT / "current/manifest.json"
    splits = json.loads(path.read_text())["splits"].values() if path.exists() else ()
    return {shard["sha256"]: shard["rows"] for split in splits for shard in split["shards"]}


def _run(settings: dict[str, Any]) -> Night:
    before = _shards()
    timed(BIN / "shardmix", "run", write_config(TABLE, **settings))
    written = [rows for checksum, rows in _shards().items() if checksum not in before]
    return Night(len(written), sum(written) / (2 * ROWS))


def _nights(settings: dict[str, Any]) -> list[Night]:
    """The first run, which mixes the whole window, and those of all later nights."""
    for folder in (TABLE, OUTPUT):
        shutil.rmtree(folder, ignore_errors=True)
    TABLE.mkdir()
    nights = []
    for night in range(2 * WINDOW + NIGHTS_AFTER):
        _add(night)
        for old in TABLE.glob(f"*_{night - WINDOW:03d}.parquet"):
            old.unlink()
        if night >= WINDOW - 1:
            nights.append(_run(settings))
    timed(BIN / "shardmix", "verify", OUTPUT, "--deep")
    return nights


def measure() -> None:
    def weighted(a: int, b: int) -> dict[str, Any]:
        weights = {"a": a, "b": b}
        return {"groups": {name: {"files": f"{TABLE}/{name}_*", "weight": own} for name, own in weights.items()}}

    rows: list[list[object]] = []
    for name, settings in {"No weights": {}, "Weights 3:2": weighted(3, 2), "Weights 1:1": weighted(1, 1)}.items():
        nights = _nights(SETTINGS | settings)
        parts = {"the first run": nights[:1], "ageing out": nights[1 : WINDOW + 1], "after that": nights[WINDOW + 1 :]}
        for phase, some in parts.items():
            worths = [each.worth for each in some]
            figures = [f"{statistics.mean(worths):.2f}", f"{max(worths):.2f}", max(each.shards for each in some)]
            rows.append([name, phase, *figures])
    headers = ["Case", "Nights", "Mean nights' worth", "Most", "Most shards"]
    table(f"A window of {WINDOW} nights", headers, rows)
