"""From ATLAS-like files to salt: the shipped example, the manual's config for salt, and salt's own readers."""

import importlib
import re
import sys
import types
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

import atlas_kit
import kit
from shardmix.config import loading

SMALL = {"total_rows": 1800, "shards": {"rows": 600}, "output": "out"}


def example(**more):
    return loading.read_yaml(kit.ROOT / "config/examples/atlas_ftag.yaml") | SMALL | more


def test_the_example():
    atlas_kit.write_ntuples(600)
    result = kit.checked(**example())
    for split, digits in (("train", range(8)), ("val", [8]), ("test", [9])):
        jets, tracks = (atlas_kit.exported(result, name, split) for name in ("jets", "tracks"))
        assert set(jets["eventNumber"] % 10) == set(digits)
        old_jets, old_tracks = (
            atlas_kit.originals(jets["eventNumber"], name, "ntuples") for name in ("jets", "tracks")
        )
        assert jets["flavour_label"].tolist() == [atlas_kit.LABEL_OF[n] for n in old_jets["HadronConeExclTruthLabelID"]]
        assert tracks["d0"].tobytes() == old_tracks["d0"].tobytes()
    train = atlas_kit.exported(result, "jets")
    counts = Counter(zip(train["pt_btagJes"] >= 250e3, train["flavour_label"], strict=True))
    assert [counts[key] for key in sorted(counts)] == pytest.approx(
        np.array([4, 2, 4, 2, 1, 2]) * len(train) / 15, abs=1
    )
    assert len(set(train["eventNumber"])) < len(train)
    assert atlas_kit.dicts(result)[1]["jets"] == {"flavour_label": [1, pytest.approx(2, abs=0.01), 1]}


def test_the_manual_shows_the_example():
    page, text = ((kit.ROOT / name).read_text() for name in ("docs/salt.md", "config/examples/atlas_ftag.yaml"))
    walk_through = page.partition("## Train with salt")[0]
    blocks = re.findall(r"```yml\n(.*?)```", walk_through, re.DOTALL)
    assert len(blocks) > 2
    assert [block for block in blocks if block not in text] == []


@pytest.fixture
def salt(monkeypatch):
    """Imports a module of salt without the `__init__` of its package, which would need all of Lightning."""
    root = Path(importlib.import_module("salt").__file__).parent

    def load(package, name):
        bare = types.ModuleType(f"salt.{package}")
        bare.__path__ = [str(root / package)]
        monkeypatch.setitem(sys.modules, bare.__name__, bare)
        return importlib.import_module(f"salt.{package}.{name}")

    return load


@pytest.mark.trainers
@pytest.mark.parametrize("is_wildcard", [False, True])
def test_salt_reads_the_values_of_the_sources(salt, is_wildcard):
    atlas_kit.write_ntuples(600)
    result = kit.run(**example(keep_versions=1))
    block = re.search(r"```yml\n(data:.*?)```", (kit.ROOT / "docs/salt.md").read_text(), re.DOTALL)[1]
    data = yaml.safe_load(block.replace("VERSION", str(result.path)))["data"]
    files = data["train_file"] if is_wildcard else data["train_file"].replace("*", "shard-000001")
    labels = {"jets": ["flavour_label", "eventNumber"], "tracks": ["ftagTruthOriginLabel"]}
    dataset = salt("data", "datasets").SaltDataset(files, data["norm_dict"], data["variables"], "fit", labels=labels)
    norm = salt("models", "inputnorm").InputNorm(data["norm_dict"], data["variables"], "jets", None)

    events, normalised = [], []
    for start in range(0, len(dataset), 250):  # Some of these batches span two files.
        inputs, masks, targets = dataset[start : min(start + 250, len(dataset))]
        own = targets["jets"]["eventNumber"].numpy().copy()
        jets, tracks = (atlas_kit.originals(own, name, "ntuples") for name in ("jets", "tracks"))
        for place, name in enumerate(data["variables"]["jets"]):
            assert np.array_equal(inputs["jets"][:, place], jets[name])
        for place, name in enumerate(data["variables"]["tracks"]):
            assert np.array_equal(inputs["tracks"][..., place], np.where(tracks["valid"], tracks[name], 0))
        assert np.array_equal(masks["tracks"], ~tracks["valid"])
        assert np.array_equal(targets["tracks"]["ftagTruthOriginLabel"], tracks["ftagTruthOriginLabel"])
        flavours = [atlas_kit.LABEL_OF[number] for number in jets["HadronConeExclTruthLabelID"]]
        assert targets["jets"]["flavour_label"].tolist() == flavours
        events += own.tolist()
        normalised.append(norm(inputs)["tracks"][~masks["tracks"]].numpy())
    assert list(dataset.dss["jets"].attrs["flavour_label"]) == atlas_kit.FLAVOURS
    if not is_wildcard:
        assert events == result.by_shard("jets_eventNumber")[1]
        return

    assert sorted(events) == sorted(result.column("jets_eventNumber"))  # salt takes the files in any order.
    assert np.concatenate(normalised).mean(0, float) == pytest.approx(0, abs=1e-5)
    assert np.concatenate(normalised).std(0, float) == pytest.approx(1, abs=1e-5)
    assert dataset.filename.is_relative_to(result.path)
    kit.command("shardmix", "verify", "out")
    kit.run(**example(keep_versions=1, seed=1))
    assert not result.path.exists()
