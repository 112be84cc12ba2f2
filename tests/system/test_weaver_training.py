"""The shards and the `weaver.yaml` of `init --weaver` in the real weaver, against the sources with their own config."""

import glob
import os
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import kit
from weaver_kit import all_rows, data_config, init, like_sophon, weights, write_jets

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

NETWORK = """
import torch

class Linear(torch.nn.Linear):
    def forward(self, features, mask):
        return super().forward((features * mask).sum(2))

def get_model(config, **options):
    shapes = {name: (1, *shape[1:]) for name, shape in config.input_shapes.items()}
    return Linear(2, len(config.label_value)), {"input_names": list(shapes), "input_shapes": shapes}
"""
OWN_OPTIONS = "--gpus '' --num-epochs 1 --steps-per-epoch 5 --batch-size 16 -m model/net --predict-output out.parquet"
BY_EVENT = {
    "selection": "(jet_pt > 200) & ~(jet_mass < 20) & (jet_mass == jet_mass) & (event % 7 != 0)",
    "test_time_selection": "(jet_pt > 170) & (event % 7 == 0)",
}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    """weaver waits ten seconds after each of its warnings."""
    from weaver.utils.data import preprocess

    monkeypatch.setattr(preprocess, "time", type("Clock", (), {"sleep": staticmethod(lambda seconds: None)}))


def test_the_command_of_the_card_trains_validates_and_tests():
    write_jets(1000)
    ours, _ = init(data_config(**BY_EVENT))
    result = kit.run(**ours | {"output": "it's [a]: b", "shards": {"count": 2}})
    [command] = re.findall(r"```sh\n(.*?)\n```", (result.path / "README.md").read_text(), re.DOTALL)
    Path("NETWORK.py").write_text(NETWORK)
    environment = os.environ | {"PATH": f"{kit.BIN}{os.pathsep}{os.environ['PATH']}"}
    log = kit.command("bash", "-ec", f"{command} {OWN_OPTIONS} --num-workers 2", env=environment).stdout
    assert all(words in log for words in ("Processed 80 entries", "Current validation metric", "Test metric"))
    test = result.table("test")
    expected = [event for event in test["event"].to_pylist() if event % 7 == 0]
    assert len(expected) > 30
    assert sorted(pq.read_table("model/predict_output/out.parquet")["event"].to_pylist()) == sorted(expected)


def tensors(config_file, paths, training, load_ranges=(None,)):
    """What weaver's loader makes of the files, in the order of `event`, before it draws rows by their weights."""
    from weaver.utils.data.config import DataConfig
    from weaver.utils.dataset import _load_next

    config = DataConfig.load(config_file, load_reweight_info=False)
    config.train_load_branches.add("event")
    options = {"mode": "train" if training else "test", "training": training, "reweight": False, "shuffle": False}
    parts = [_load_next(config, list(map(str, paths)), each, options)[0] for each in load_ranges]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: values[joined["event"].argsort()] for name, values in joined.items()}


def assert_same_tensors(result, load_ranges=(None,)):
    shards = list(result.path.glob("*/*.parquet"))
    for training in (True, False):
        theirs = tensors("data.yaml", glob.glob("data/*"), training)
        ours = tensors("weaver.yaml", shards, training, load_ranges)
        assert ours.keys() == theirs.keys() >= {"_features", "_mask", "event"}
        assert len(theirs["event"]) > 100
        for name, values in theirs.items():
            np.testing.assert_array_equal(ours[name], values, strict=True)


def weavers_weights(result):
    """The weight that weaver gives each source row of the selection, with histograms of the rows that went to train."""
    import awkward as ak
    from weaver.utils.data import preprocess
    from weaver.utils.data.config import DataConfig
    from weaver.utils.data.fileio import _read_files

    config = DataConfig.load("data.yaml")
    reading = {key: config.options[key] for key in ("treename", "branch_magic", "file_magic")}
    table = _read_files(sorted(glob.glob("data/*")), {*config.train_load_branches, "event"}, **reading)
    table = preprocess._apply_selection(table, config.selection, config.var_funcs)
    table = preprocess._build_new_variables(table, config.train_var_funcs)
    train = table[np.isin(ak.to_numpy(table["event"]), result.column("event"))]
    histograms = config.reweight_hists or preprocess.WeightMaker([], config).make_weights(train)
    return dict(zip(table["event"].tolist(), preprocess._build_weights(table, config, histograms), strict=True))


def assert_same_weights(result, column):
    rows, theirs = all_rows(result), weavers_weights(result)
    assert theirs.keys() <= set(rows["event"].to_pylist())
    expected = [theirs.get(event, 0) for event in rows["event"].to_pylist()]
    assert len(set(expected)) > 5
    np.testing.assert_allclose(rows[column], expected, rtol=1e-5)


COMPUTED = {"log_pt": "np.log(jet_pt)", "jet_eta": "ak.sum(part_charge != 0, axis=1) // 2", "all": "jet_pt > 0"}
STORED = {name: np.arange(step, step + 9).reshape(3, 3).tolist() for step, name in enumerate(["is_two", "is_qcd"])}
CONFIGS = {
    "like Sophon": like_sophon(),
    "a selection of the test's own": data_config(**BY_EVENT),
    "ref with overflow": data_config(
        selection="jet_mass > 0",
        weights=weights(reweight_method="ref", reweight_discard_under_overflow=False, reweight_threshold=25),
    ),
    "base weight": data_config(weights=weights(reweight_basewgt="weight * (1 + event % 3)")),
    "stored": data_config(**BY_EVENT, weights=weights(reweight_hists=STORED, reweight_basewgt="weight")),
    "computed bins and classes that overlap": data_config(
        COMPUTED,
        selection="ak.any(np.abs(part_eta) < 9, axis=1) & (jet_pt / 3 > 70)",
        weights=weights(
            reweight_vars={"log_pt": [5, 5.8, 6.2, 8], "jet_eta": [0, 1, 2, 4]},
            reweight_classes=["is_qcd", "all", "is_two"],
        ),
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_tensors_labels_and_weights_are_those_of_the_sources(name):
    write_jets(1000)
    ours, _ = init(CONFIGS[name])
    result = kit.run(**ours)
    assert_same_tensors(result)
    assert_same_weights(result, ours["reweight"]["column"])


def test_root_files_with_treename_and_magic():
    write_jets(suffix="root", change=lambda table: table.rename_columns({"jet_mass": "jet.mass"}))
    config = data_config(
        {"jet_mass": "jet_DOT_mass", "is_qcd": "sample == 2", "is_two": "sample == 0", "is_more": "sample == 0.5"},
        selection="jet_DOT_mass > 30",
        treename="Events",
        branch_magic={"_DOT_": "."},
        file_magic={"sample": {"qcd": 2, "sig_1": 0.5}},
    )
    ours, _ = init(config)
    result = kit.checked(**ours)
    assert_same_tensors(result)
    assert_same_weights(result, ours["reweight"]["column"])


def test_shards_can_be_read_in_parts_although_the_config_had_no_selection():
    write_jets(100)
    assert_same_tensors(kit.run(**init(data_config(selection=None, weights=None))[0]), [(0, 0.5), (0.5, 1)])


def test_what_is_left_to_weaver_still_works_there():
    from weaver.utils.dataset import SimpleIterDataset

    write_jets()
    config = data_config(selection="(jet_pt > 200) & (ak.sum(part_px, axis=1) > 0) & (jet_mass > 0)")
    result = kit.run(**init(config)[0])
    assert_same_tensors(result)
    SimpleIterDataset({"train": list(map(str, result.files()))}, "weaver.yaml")
    assert len(glob.glob("weaver.*.auto.yaml")) == 1


def test_variables_that_weaver_would_stumble_over_are_put_right():
    table = write_jets(100)
    variables = {"is_qcd": "label >= 58", "label": "jet_label + 0", "hard": "twice > 900", "twice": "abs(jet_pt) * 2"}
    result = kit.run(**init(data_config(variables, selection="hard", weights=None))[0])
    ours, hard = tensors("weaver.yaml", result.path.glob("*/*.parquet"), True), table["jet_pt"].to_numpy() > 450
    np.testing.assert_array_equal(ours["_label_"] == 0, table["jet_label"].to_numpy()[hard] >= 58)
