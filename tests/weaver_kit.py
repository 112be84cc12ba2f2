"""What the tests of `init --weaver` share: jets, data configs for them, and the command run in this process."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml

import kit
from shardmix.cli import app
from shardmix.config import loading

GROUPS = ["sig:data/sig_*", "qcd:data/qcd_*"]
PT_EDGES, MASS_EDGES = [200, 350, 600, 1500], [20, 70, 130, 300]


def jets(rng, first, rows, labels):
    """A table with no nullable column. `event` counts from `first`, and a few masses are NaN."""
    counts = rng.integers(1, 9, rows)
    offsets = np.append(0, counts.cumsum()).astype(np.int32)

    def particles(values):
        kind = pa.list_(pa.field("item", pa.from_numpy_dtype(values.dtype), nullable=False))
        return pa.ListArray.from_arrays(offsets, values, type=kind)

    table = pa.table(
        {
            **{f"part_{name}": particles(rng.normal(0, 30, offsets[-1]).astype("f4")) for name in ("px", "py", "eta")},
            "part_charge": particles(rng.integers(-1, 2, offsets[-1], np.int32)),
            "gen_px": particles(rng.random(offsets[-1], np.float32)),
            "jet_pt": (150 + rng.exponential(350, rows)).astype("f4"),
            "jet_mass": np.where(rng.random(rows) < 0.02, np.nan, rng.gamma(3, 35, rows)).astype("f4"),
            "jet_eta": rng.normal(0, 1.2, rows).astype("f4"),
            "jet_label": rng.integers(*labels, rows, np.int32),
            "weight": rng.uniform(0.5, 2, rows).astype("f4"),
            "event": np.arange(first, first + rows),
        }
    )
    return table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))


def write_root(path, table, tree="Events"):
    import awkward as ak
    import uproot

    Path(path).parent.mkdir(exist_ok=True)
    arrays = {name: ak.from_arrow(table.select([name]))[name] for name in table.column_names}
    with uproot.recreate(path) as file:
        file.mktree(tree, {name: array.type.content for name, array in arrays.items()}).extend(arrays)
        file.mktree("Runs", {"run": "int32"}).extend({"run": np.int32([1])})


def write_jets(rows=400, suffix="parquet", change=lambda table: table):
    """Write two files for each of `GROUPS`, and give all their rows.

    Signal has the labels below 58, of 60. The events of the first file are negative, where `%` differs from SQL's.
    """
    rng, tables = np.random.default_rng(0), []
    for name, labels in {"sig_0": (0, 58), "sig_1": (0, 58), "qcd_0": (58, 60), "qcd_1": (58, 60)}.items():
        tables.append(change(jets(rng, len(tables) * rows - rows, rows, labels)))
        (write_root if suffix == "root" else kit.write)(f"data/{name}.{suffix}", tables[-1])
    return pa.concat_tables(tables)


def weights(**changes):
    return {
        "use_precomputed_weights": False,
        "reweight_method": "flat",
        "reweight_vars": {"jet_pt": PT_EDGES, "jet_mass": MASS_EDGES},
        "reweight_classes": ["is_qcd", "is_two", "is_more"],
        "class_weights": [1, 0.4, 0.25],
    } | changes


def data_config(variables=None, **changes):
    """A data config in the manner of public ones, with some keys replaced and more `new_variables`."""
    return {
        "selection": "(jet_pt > 200) & (jet_pt < 1500) & (jet_mass > 20) & (jet_mass < 300)",
        "new_variables": {
            "part_mask": "ak.ones_like(part_px)",
            "part_pt": "np.hypot(part_px, part_py)",
            "part_log_share": "np.log(part_pt / jet_pt)",
            "unused": "gen_px * 2",
            "is_two": "jet_label < 20",
            "is_more": "(jet_label >= 20) & (jet_label < 58)",
            "is_qcd": "jet_label >= 58",
        }
        | (variables or {}),
        "inputs": {
            "features": {"length": 6, "pad_mode": "wrap", "vars": [["part_log_share", -3, 0.7], "part_charge"]},
            "mask": {"length": 6, "vars": [["part_mask", None]]},
        },
        "labels": {"type": "simple", "value": ["is_qcd", "is_two", "is_more"]},
        "observers": ["event"],
        "weights": weights(),
    } | changes


def like_sophon():
    """Thirty classes over one label, which is also the target."""
    classes = {
        f"label_{n}": f"(jet_label == {n}) | ((jet_label > {n + 28}) & (jet_label < {n + 30}))" for n in range(29)
    }
    classes["label_QCD"] = "jet_label >= 58"
    return data_config(
        classes,
        labels={"type": "custom", "value": {"truth_label": "jet_label"}},
        weights=weights(reweight_classes=list(classes), class_weights=[(n + 1) / 100 for n in range(30)]),
    )


def init(config, groups=GROUPS, file="shardmix.yaml"):
    """Save a data config or its text as data.yaml, and convert it. Gives our settings and weaver's."""
    Path("data.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False))
    app.init(groups, Path(file), "out", Path("data.yaml"))
    return loading.read_yaml(Path(file)), yaml.safe_load(Path(file).with_name("weaver.yaml").read_text())


def all_rows(result):
    return pa.concat_tables(result.table(split) for split in ("train", "val", "test")).sort_by("event")
