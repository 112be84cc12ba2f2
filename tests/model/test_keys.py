"""Stored keys and version ids keep the values that release 10ddb4c gave them.

The golden values were printed by that release, from these same functions.
"""

from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix.config import loading
from shardmix.config.model import Config
from shardmix.config.shaping import shaping
from shardmix.storage import disk, files

SPLITS = {"train": {"fraction": 0.7}, "val": {"fraction": 0.3, "natural": True, "shards": {"count": 1}}}
CASES = {
    "plain": {},
    "encoding": {"parquet": {"compression": "gzip", "row_group_rows": 7}, "list_stats": True, "seed": 3},
    "global": {"shuffle": "global", "total_rows": 130, "provenance": True},
    "selection": {"where": "x > 20", "splits": SPLITS, "split_key": "id", "shuffle": "global", "stratify": "g"},
    "entities": {"keep_together": "g", "shards": {"count": 1}, "load_range": [0, 1]},
    "weights": {"reweight": {"bins": {"x": [0, 50, 100]}, "classes": {"low": "id < 30", "high": "id >= 30"}}},
    "resampled": {"reweight": {"bins": {"x": [0, 50, 100]}, "mode": "resample"}, "splits": SPLITS},
}
GOLDEN = {
    "plain": ("416202eeac4b7ae62daaed7d85181eb6", "6cdb9a41c9783eb856fcf07464ca4db3"),
    "encoding": ("773deb59a9d796d9b166e7cf1fd898fa", "5ff8ec06e1fc79c1c6a28e17305d033c"),
    "global": ("1d7c76f786c49014ee827b35034819e4", "a610d06db80823033ff371cb6f5dd412"),
    "selection": ("ae68a5cfd9bc11f6c229e183e59aa31e", "542eb0c64a72fdca204ab2038933977a"),
    "entities": ("07b77d397d25ba99b8be8a58d1d34751", "3a175ee6bc02a8ef869bbc63fabff36c"),
    "weights": ("5c682d2197a75a14b8c9926af31de97a", "a23e74903a85b63bae6a54a8fc2eee8d"),
    "resampled": ("64c7270361beecd3d8ad7e495399b0a4", "8a709a6144c2a00a36b4db53698f8808"),
}


@pytest.fixture(autouse=True)
def _fingerprints_without_times(monkeypatch):
    real = files.status
    monkeypatch.setattr(files, "status", lambda path: real(path)._replace(fingerprint=path.partition("/data/")[2]))


def keys_of(settings):
    """The first shard's key, and a hash of the keys of all shards and scans."""
    groups = kit.numbered({"a": [30, 20], "b": [25]})
    kinds = pa.array([b"u", b"v"] * 5).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.binary()))
    kit.write("data/c/p=1/f.parquet", {"id": range(100, 110), "g": ["c"] * 10, "x": [30.0] * 10, "kind": kinds})
    result = kit.run(groups | {"c": "data/c"}, **{"shards": {"count": 2}, "schema": "union"} | settings)
    stored = disk.read_json(Path("out/.work/state.json"))["keys"]
    stored = [key for key in stored if key not in result.jobs[-1].work.tallies]
    return result.manifest["splits"]["train"]["shards"][0]["key"], disk.digest(stored)


@pytest.mark.parametrize("case", CASES)
def test_keys(case):
    assert keys_of(CASES[case]) == GOLDEN[case]


EVERYTHING = {
    "groups": {
        "a": {"files": "a", "weight": 0.1, "read": {"separator": ";"}, "derive": {"y": "x"}},
        "b": {"files": "b", "weight": "1/3"},
    },
    "splits": SPLITS | {"test": {"files": "t*", "shuffle": "none"}},
    "reweight": {"bins": {"x": [0, 0.5]}, "max_weight": 3},
    "parquet": {"level": 3},
    "shards": {"size": "1MB"},
    "schema": "union",
    "load_range": [0, 0.5],
    "update": "append",
}


@pytest.mark.parametrize(
    ("settings", "golden"),
    [({"groups": {"a": "a"}}, "ec575fcdfc2e20de1772c63c3177a56e"), (EVERYTHING, "315864fd31abe91b9b23084636b1fee1")],
)
def test_the_settings_in_a_versions_id(settings, golden):
    assert disk.digest(shaping(loading.validate(settings | {"output": "out"}))) == golden


def test_a_new_setting_counts_only_when_it_is_not_at_its_default():
    class Later(Config):
        novelty: int = 3

    given = {"groups": {"a": "a"}, "output": "out"}
    today = shaping(loading.validate(given))
    assert shaping(Later(**given)) == shaping(Later(**given, novelty=3)) == today
    assert shaping(Later(**given, novelty=4)) == today | {"novelty": 4}


def test_a_key_never_rests_on_how_python_prints_an_object():
    with pytest.raises(TypeError):
        disk.digest(Path("a"))
