"""The data and the config for `shardmix demo`.

The files are synthetic, with the layout of JetClass-II: 54 columns that are never null, and `uid`. The rows of each
file are ordered by `jet_pt`, so a contiguous range is a biased sample.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.storage import disk

DATA = "results/demo-data"
_LABELS = {"Res2P": (0, 15), "Res34P": (15, 161), "QCD": (161, 188)}  # each group's range of `jet_label`


class _Collection(NamedTuple):
    """List columns that have the same length in each row. The names of each type are separated by spaces."""

    mean_length: int
    floats: str
    integers: str
    booleans: str


_COLLECTIONS = {
    "part": _Collection(
        mean_length=45,
        floats="px py pz energy deta dphi d0val d0err dzval dzerr",
        integers="charge",
        booleans="isElectron isMuon isPhoton isChargedHadron isNeutralHadron",
    ),
    "genpart": _Collection(
        mean_length=71, floats="px py pz energy jet_deta jet_dphi x y z t", integers="pid", booleans=""
    ),
    "aux_genpart": _Collection(
        mean_length=6,
        floats="pt eta phi mass",
        integers="pid",
        booleans="isResX isResY isResDecayProd isTauDecayProd isQcdParton",
    ),
}
_MOSTLY_ZERO = {"d0val", "d0err", "dzval", "dzerr", "x", "y", "z", "t"}


def _collection(rng: np.random.Generator, rows: int, prefix: str) -> dict[str, Any]:
    """Draw the list columns of one collection, and the column of their lengths if it has one."""
    collection = _COLLECTIONS[prefix]
    offsets = np.append(0, np.ceil(rng.gamma(6, collection.mean_length / 6, rows)).cumsum()).astype(np.int32)
    size = int(offsets[-1])
    filled = rng.random(size, np.float32) < 0.4
    values: dict[str, Any] = {
        name: rng.standard_normal(size, np.float32) * (filled if name in _MOSTLY_ZERO else 10) + np.float32(0)
        for name in collection.floats.split()
    }
    values |= {name: rng.integers(-1, 2, size, np.int32) for name in collection.integers.split()}
    values |= {name: rng.random(size, np.float32) < 0.2 for name in collection.booleans.split()}
    columns = {}
    for name, flat in values.items():
        kind = pa.list_(pa.field("item", pa.from_numpy_dtype(flat.dtype), nullable=False))
        columns[f"{prefix}_{name}"] = pa.ListArray.from_arrays(offsets, flat, type=kind)
    if prefix != "aux_genpart":
        columns["jet_nparticles" if prefix == "part" else "genjet_nparticles"] = np.diff(offsets)
    return columns


def jets(rng: np.random.Generator, rows: int, first_uid: int, group: str) -> pa.Table:
    """Draw a table of `rows` jets with the labels of `group`. Their `uid` counts up from `first_uid`."""
    columns = {name: array for prefix in _COLLECTIONS for name, array in _collection(rng, rows, prefix).items()}
    for name in ("eta", "phi", "energy", "tau1", "tau2", "tau3", "tau4"):
        columns[f"jet_{name}"] = rng.standard_normal(rows, np.float32)
    for name in ("pt", "eta", "phi", "energy", "sdmass"):
        columns[f"genjet_{name}"] = rng.standard_normal(rows, np.float32)
    columns["jet_pt"] = np.sort(150 + rng.exponential(500, rows)).astype(np.float32)
    columns["jet_sdmass"] = rng.gamma(2, 60, rows).astype(np.float32)
    columns["jet_label"] = rng.integers(*_LABELS.get(group, (0, 1)), rows, np.int32)
    columns["uid"] = np.arange(first_uid, first_uid + rows)
    table = pa.table(columns)
    return table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))


def config_for(folder: Path, shipped: str) -> str:
    """Rewrite the text of the shipped config so that its data and its output are in `folder`."""

    def moved(match: re.Match[str]) -> str:
        return json.dumps(str(folder / (f"data/{match[1]}" if match[1] else "output")), ensure_ascii=False)

    return re.sub(r"results/demo(?:-data/(\S+))?", moved, shipped.partition("\n")[2])


def write_missing(folder: Path, rows: int = 600, groups: dict[str, int] | None = None) -> None:
    """Write `GROUP_0000.parquet` and so on, each as one row group. Files that exist are left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    uid = 0
    for number, (group, files) in enumerate((groups or {"Res34P": 9, "Res2P": 2, "QCD": 3}).items()):
        for index in range(files):
            if not (path := folder / f"{group}_{index:04d}.parquet").exists():
                table = jets(np.random.default_rng([number, index]), rows, uid, group)
                with disk.replacing(path) as partial:
                    pq.write_table(table, partial, compression="zstd", use_dictionary=False, row_group_size=rows)
            uid += rows
