"""`shardmix init --weaver`, without weaver: what it writes, which rows that gives, and what it refuses."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml

import kit
from shardmix.errors import InputError
from weaver_kit import GROUPS, all_rows, data_config, init, like_sophon, weights, write_jets


def arrays(table):
    return [table[name].to_numpy() for name in ("event", "jet_pt", "jet_mass")]


def test_a_config_like_sophons_by_the_real_command():
    event, pt, mass = arrays(write_jets(1000))
    Path("data.yaml").write_text(yaml.safe_dump(like_sophon(), sort_keys=False))
    groups = ["sig:data/sig_0.parquet", "qcd:data/qcd_{0..1}.parquet", "sig:data/sig_1*"]
    printed = kit.command("shardmix", "init", "--weaver", "data.yaml", *groups, "-o", "out").stdout
    assert printed == "Wrote shardmix.yaml and weaver.yaml. Next: shardmix plan shardmix.yaml\n"
    text = Path("shardmix.yaml").read_text()
    assert "\nwhere: jet_pt > 200 AND jet_pt < 1500 AND jet_mass > 20 AND jet_mass < 300\n" in text
    assert "\n    label_3: jet_label = 3 OR (jet_label > 31 AND jet_label < 33)\n" in text
    ours, theirs = yaml.safe_load(text), yaml.safe_load(Path("weaver.yaml").read_text())
    assert (ours["shuffle"], ours["splits"]["test"]["natural"]) == ("global", True)
    assert list(ours["reweight"]["class_weights"].values()) == like_sophon()["weights"]["class_weights"]
    assert list(theirs["new_variables"]) == ["part_mask", "part_pt", "part_log_share"]
    assert theirs["weights"] == {"use_precomputed_weights": True, "weight_branches": ["new_weight"]}
    rows = all_rows(kit.checked(**ours))
    stored = ["part_px", "part_py", "part_charge", "jet_pt", "jet_mass", "jet_label", "event", "new_weight"]
    assert rows.column_names == stored
    assert rows["event"].to_pylist() == list(event[(pt > 200) & (pt < 1500) & (mass > 20) & (mass < 300)])


def test_rows_of_either_selection_are_kept_and_only_those_of_training_have_weight():
    event, pt, mass = arrays(write_jets())
    selections = {
        "selection": "(jet_pt > 200) & ~(jet_mass < 50) & (event % 7 != 0)",
        "test_time_selection": "(jet_pt > 200) & (event % 7 == 0)",
    }
    ours, theirs = init(data_config(**selections))
    assert selections.items() <= theirs.items()
    rows = all_rows(kit.checked(**ours))
    training = (pt > 200) & ~(mass < 50) & (event % 7 != 0)
    assert rows["event"].to_pylist() == list(event[training | (pt > 200) & (event % 7 == 0)])
    weighted = set(rows["event"].to_numpy()[rows["new_weight"].to_numpy() > 0])
    assert set() < weighted <= set(event[training])
    assert "for_training" not in rows.column_names


def test_a_selection_of_the_test_alone_drops_nothing(capsys):
    write_jets(10)
    ours, theirs = init(data_config(selection=None, test_time_selection="jet_pt > 500"))
    assert "where" not in ours
    assert "local_index" in theirs["selection"]
    assert theirs["test_time_selection"] == "jet_pt > 500"
    assert "split by the same rule" in capsys.readouterr().out


def test_a_selection_that_is_too_long_as_a_whole_is_left_to_weaver(capsys):
    write_jets(10)
    halves = [" & ".join(f"(event != {10**15 + n})" for n in range(start, start + 300)) for start in (0, 300, 600)]
    config = data_config(selection=" & ".join(f"({half})" for half in halves))
    ours, theirs = init(config)
    assert not {"where", "reweight"} & set(ours)
    assert theirs["weights"] == config["weights"]
    assert "The whole selection is left to weaver" in capsys.readouterr().out


def test_the_rest_of_a_selection_is_applied_where_a_part_cannot_be_translated(capsys):
    event, pt, _ = arrays(write_jets(50))
    config = data_config({"good": "(jet_pt > 300) & (ak.sum(part_pt, axis=1) > 9)"}, selection="good & (event % 2)")
    ours, theirs = init(config)
    assert "reweight" not in ours
    assert theirs["weights"] == config["weights"]
    assert all_rows(kit.checked(**ours))["event"].to_pylist() == list(event[(pt > 300) & (event % 2 == 1)])
    for text in (capsys.readouterr().out, Path("weaver.yaml").read_text()):
        assert "`ak.sum(part_pt, axis=1) > 9` is left to weaver, since a sum of floats" in text
        assert "The weights are left to weaver" in text


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"weights": weights(reweight_basewgt="weight"), "test_time_selection": "jet_pt > 0"}, "percentile"),
        ({"weights": weights(reweight_basewgt="_hash(event)")}, "reweight_basewgt cannot be translated"),
        ({"weights": weights(class_weights=[1, 0, 1])}, "class_weights.is_two should be greater than 0"),
        ({"weights": weights(reweight_classes=["is_qcd"] * 3)}, "twice"),
        ({"weights": weights(reweight_vars={"jet_pt": [0, np.inf], "jet_eta": [-9, 9]})}, "bins.jet_pt"),
        ({"variables": {"is_two": "aux_training_"}}, "only weaver knows"),
    ],
)
def test_weights_that_cannot_be_made_exactly_stay_with_weaver(changes, reason, capsys):
    write_jets(10)
    ours, theirs = init(data_config(**changes))
    assert reason in capsys.readouterr().out
    assert "reweight" not in ours
    assert theirs["weights"] == data_config(**changes)["weights"]


def test_a_branch_whose_type_differs_between_files_is_not_translated(capsys):
    table = write_jets(10)
    kit.write("data/sig_2.parquet", table.set_column(5, "jet_pt", table["jet_pt"].cast(pa.float64())))
    assert init(data_config())[0]["where"] == "jet_mass > 20 AND jet_mass < 300"
    assert "the type of 'jet_pt' differs" in capsys.readouterr().out


def test_the_branches_of_every_key_are_kept(capsys):
    write_jets(10)
    config = data_config(
        {"jet_eta": "jet_eta", "count": "ak.num(gen_px)", "never": "not Python"},
        selection=None,
        labels={"type": "custom", "value": {"target": "jet_mass / 100", "jet_label": None}, "value_custom": {}},
        observers=None,
        monitor_variables=["jet_eta"],
        bucketing={"var": "count", "bins": 2},
        weights={"use_precomputed_weights": True, "weight_branches": ["weight", "np.sqrt(event)"]},
        preprocess={"method": "auto"},
    )
    ours, theirs = init(config)
    assert set(ours["columns"]) == set(write_jets(1).column_names) - {"part_eta"}
    assert all(theirs[key] == config[key] for key in ("inputs", "labels", "bucketing", "weights", "preprocess"))
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("ignores labels.value_custom", "standardise"))


def test_observers_that_the_files_lack_are_left_out(capsys):
    write_jets(10)
    assert init(data_config(observers=["score", "event"]))[1]["observers"] == ["event"]
    assert "left out, since not every file has their branches: score." in capsys.readouterr().out


def test_anchors_merge_keys_and_the_words_of_yaml_1_1():
    write_jets(10)
    text = """\ufeff
        selection: >-
          (jet_pt > 200) &
          (jet_mass > 20)
        new_variables: {<<: {y: jet_label > 3}, z: jet_pt, z: jet_eta}
        inputs:
          a: &common {length: 010, pad_mode: wrap, vars: [[part_px, 1e-3, 1.0e-3]]}
          b: {<<: *common, vars: [part_py]}
          c: *common
        labels: {type: simple, value: &classes [y]}
        weights:
          use_precomputed_weights: no
          reweight_method: ref
          reweight_discard_under_overflow: off
          reweight_classes: *classes
          reweight_vars: {jet_pt: [0, 1_000], z: [-1.5, 1.5]}
    """
    ours, theirs = init(text)
    assert theirs["inputs"] == yaml.safe_load(text)["inputs"]
    assert (ours["reweight"]["target"], ours["reweight"]["outside"]) == ("y", "edge")
    assert (ours["reweight"]["bins"]["jet_pt"], ours["derive"]) == ([0, 1000], {"z": "jet_eta"})


def test_odd_names_stay_text():
    odd = "a b\" AND '$(x)*[1]: #é"
    names = {"jet_eta": odd, "jet_mass": "end", "gen_px": "_hidden"}
    table = write_jets(100, change=lambda table: table.rename_columns(names))
    config = data_config(
        selection="end > 50",
        observers=["event", odd, "_hidden"],
        weights=weights(reweight_vars={odd: [-9, 0, 9], "end": [0, 999]}),
    )
    ours, theirs = init(config, [f"{odd[:9]}:data/*"])
    rows = all_rows(kit.checked(**ours))
    assert theirs["observers"] == config["observers"]
    assert rows.select([odd, "_hidden"]) == table.filter(table["end"].to_numpy() > 50).select([odd, "_hidden"])


def test_file_magic_follows_the_paths_as_they_were_typed(tmp_path):
    table = write_jets(20)
    magic = {"jet_label": {tmp_path.name: 9, "sig_1": 30, "^data/qcd": 58}, "unused": {"x": 1}}
    ours, theirs = init(data_config(file_magic=magic, selection=None, weights=None))
    assert list(ours["groups"]) == ["sig_1", "sig_2", "qcd"]
    assert "file_magic" not in theirs
    rows = all_rows(kit.checked(**ours))
    assert rows["event"].to_pylist() == table["event"].to_pylist()
    assert rows["jet_label"].to_pylist() == [0] * 20 + [30] * 20 + [58] * 40


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("a: [1", "line 1 is not YAML"),
        ("a: !!python/object/apply:os.mkdir [made]", "not YAML that weaver can read"),
        ("", "not a data config"),
        ("groups: {a: b}", "not a data config"),
        (data_config(selections="x"), "Did you mean 'selection'"),
        (data_config(labels=None), "labels: Field required"),
        (data_config(labels={"type": "custom", "value": ["a"]}), "names with their expressions"),
        (data_config(inputs={"a": {"length": 1, "vars": [[]]}}), "inputs.a"),
        (data_config(monitor_variables=["event"]), "not both"),
        (data_config(selection="jet_pt >"), "selection is not a Python expression"),
        (data_config(selection="200 < jet_pt < 900"), "weaver would fail on selection"),
        (data_config(selection="jet_pt > 200 & jet_mass > 20"), "in brackets"),
        (data_config(selection="jet_ptt > 1"), "selection uses 'jet_ptt'.* Did you mean 'jet_pt'"),
        (data_config(selection="_x > 1"), "cannot see a name that starts with _"),
        (data_config({"jet_pt": "jet_pt * 2"}), "'jet_pt' is made from itself"),
        (data_config({"is_qcd": 1}), "the variable 'is_qcd' should be an expression"),
        (data_config({"is_qcd": "is_two or is_more"}), "weaver would fail on is_qcd"),
        (data_config(file_magic={"x": {"(": 1}}), "regular expression"),
        (data_config(weights=weights(class_weights=[1])), "1 class_weights for 3"),
        (data_config(weights=weights(reweight_threshold="1e1")), "2e3 and '2000' are text"),
        (data_config(weights=weights(reweight_method="even")), "'flat' or 'ref'"),
        (data_config(weights=weights(reweight_vars={"jet_pt": [1, 2]})), "two variables"),
        (data_config(weights=weights(reweight_hists={"is_qcd": [[1]]})), "3 lists of 3"),
        (data_config(weights={"use_precomputed_weights": True, "weight_branches": ["_weight"]}), "starts with _"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_configs_are_refused_and_nothing_is_written(config, message):
    write_jets(5)
    with pytest.raises(InputError, match=message):
        init(config)
    assert sorted(os.listdir()) == ["data", "data.yaml"]


def test_bad_sources_are_refused():
    write_jets(5, "root")
    Path("a.csv").write_text("a\n1\n")
    for config, groups, message in [
        (data_config(), GROUPS, "Name one of them with treename in data.yaml"),
        (data_config(treename="tree"), GROUPS, "has no tree 'tree', which treename names"),
        (data_config(), ["a:nowhere/*"], "matches no data file"),
        (data_config(), ["a.csv"], "takes ROOT, Parquet and HDF5"),
    ]:
        with pytest.raises(InputError, match=message):
            init(config, groups)


def test_no_file_is_overwritten():
    write_jets(5)
    Path("weaver.yaml").write_text("mine")
    for file in ("shardmix.yaml", "new/weaver.yaml"):
        with pytest.raises(InputError, match=r"would overwrite .*--file FOLDER/shardmix\.yaml"):
            init(data_config(), file=file)
    assert sorted(os.listdir()) == ["data", "data.yaml", "weaver.yaml"]
    init(data_config(), file="new/shardmix.yaml")
    assert Path("weaver.yaml").read_text() == "mine"


def test_a_selection_of_many_terms_is_translated_and_one_that_explodes_is_refused():
    table = write_jets(50)
    doubling = {f"v{step}": f"v{step - 1} & v{step - 1}" for step in range(1, 60)} | {"v0": "jet_pt > 1"}
    with pytest.raises(InputError, match="fewer steps"):
        init(data_config(doubling, selection="v59"))
    ours, _ = init(data_config(selection=" | ".join(f"(event == {n})" for n in range(-50, 326, 2)), weights=None))
    assert all_rows(kit.run(**ours))["event"].to_pylist() == table["event"].to_pylist()[::2]
