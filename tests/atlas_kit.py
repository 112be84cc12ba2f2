"""Files like those of ATLAS flavour tagging, and reading an export back with h5py."""

from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import yaml

FLAVOURS = ["bjets", "cjets", "ujets"]
ORIGINS = ["Pileup", "Fake", "Primary", "FromB", "FromBC", "FromC", "FromTau", "OtherSecondary"]
JET = np.dtype(
    [
        ("eventNumber", "i8"),
        ("pt_btagJes", "f4"),
        ("eta_btagJes", "f4"),
        ("mass", "f2"),
        ("HadronConeExclTruthLabelID", "i4"),
    ]
)
TRACK = np.dtype(
    [("d0", "f2"), ("deta", "f4"), ("numberOfPixelHits", "u1"), ("ftagTruthOriginLabel", "i1"), ("valid", "?")]
)
LABEL = "CASE HadronConeExclTruthLabelID WHEN 5 THEN 0 WHEN 4 THEN 1 ELSE 2 END"
LABEL_OF = {5: 0, 4: 1, 0: 2}


def write(path, rows, first_event=0, pt=(20e3, 250e3), slots=40):
    """Each jet has an event number of its own. Tracks that are not valid also lie between valid ones."""
    rng = np.random.default_rng(first_event)
    jets, tracks = np.zeros(rows, JET), np.zeros((rows, slots), TRACK)
    jets["eventNumber"] = first_event + np.arange(rows)
    flavours = jets["HadronConeExclTruthLabelID"] = rng.choice([5, 4, 0], rows, p=[0.35, 0.15, 0.5])
    jets["pt_btagJes"] = pt[0] + (pt[1] - pt[0]) * rng.beta(1 + flavours / 10, 2)
    jets["eta_btagJes"], jets["mass"] = rng.uniform(-2.5, 2.5, rows), rng.uniform(1, 50, rows)
    valid = (np.arange(slots) < rng.integers(0, slots + 1, (rows, 1))) & (rng.random((rows, slots)) < 0.9)
    tracks["valid"] = valid
    tracks["d0"] = np.where(valid, rng.normal(0.5, 2, valid.shape), np.nan)
    tracks["deta"] = np.where(valid, rng.normal(0, 0.1, valid.shape), 99)
    tracks["numberOfPixelHits"] = rng.integers(1, 8, valid.shape) * valid
    tracks["ftagTruthOriginLabel"] = np.where(valid, rng.integers(-1, 8, valid.shape), -1)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("jets", data=jets, **hdf5plugin.LZ4())
        file.create_dataset("tracks", data=tracks, **hdf5plugin.LZ4())


def write_ntuples(rows):
    """The files of config/examples/atlas_ftag.yaml, with further datasets as real ones have them."""
    for number, (sample, pt) in enumerate([("ttbar", (20e3, 300e3)), ("zprime", (200e3, 6000e3))] * 2):
        path = f"ntuples/{sample}/{number}.h5"
        write(path, rows, first_event=number * rows, pt=pt)
        with h5py.File(path, "r+") as file:
            file["jets"][::50, "HadronConeExclTruthLabelID"] = 15
            file["tracks_loose"] = file["tracks"][:, :5]
            file["cutBookkeeper/nominal/counts"] = np.ones(1, [("nEventsProcessed", "u8")])


def settings(tracks=None, **more):
    """Those of a run that exports all of these files' columns."""
    datasets = {"jets": {"columns": ["jets_*", "flavour_label"]}, "tracks": {"columns": "tracks_*"} | (tracks or {})}
    labels = {"flavour_label": FLAVOURS, "ftagTruthOriginLabel": ORIGINS}
    derive = {"flavour_label": LABEL.replace("Hadron", "jets_Hadron")}
    return {"derive": derive, "export": {"hdf5": {"datasets": datasets, "labels": labels}}} | more


def read(paths, dataset):
    """A dataset of several files, end to end."""
    arrays = []
    for path in sorted(paths):
        with h5py.File(path) as file:
            arrays.append(file[dataset][:])
    return np.concatenate(arrays)


def originals(events, dataset, folder="data"):
    """The records that the sources have for the jets with these event numbers."""
    paths = list(Path(folder).rglob("*.h5"))
    row_of = {event: row for row, event in enumerate(read(paths, "jets")["eventNumber"].tolist())}
    return read(paths, dataset)[[row_of[event] for event in events.tolist()]]


def exported(result, dataset, split="train"):
    return read((result.path / "hdf5" / split).glob("*.h5"), dataset)


def export_bytes(result):
    return {str(path.relative_to(result.path)): path.read_bytes() for path in result.path.glob("hdf5/**/*.*")}


def dicts(result):
    return [yaml.safe_load((result.path / f"hdf5/{name}_dict.yaml").read_text()) for name in ("norm", "class")]
