"""The shipped examples, on generated data of their shape."""

from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np

import kit
from shardmix.config import loading
from shardmix.run import demo


def run_example(name):
    return kit.checked(**loading.read_yaml(kit.ROOT / f"config/examples/{name}.yaml"))


def test_jetclass2():
    numbers = {"Res34P": (0, 859, 860, 1075), "Res2P": (0, 199, 249, 299), "QCD": (0, 279, 280, 419)}
    rng, expected = np.random.default_rng(0), Counter()
    for group, own in numbers.items():
        for number, split in zip(own, ("train", "train", "val", "test"), strict=True):
            table = demo.jets(rng, 300, 0, group)
            kit.write(f"JetClassII/{group}_{number:04d}.parquet", table)
            pt, mass = table["jet_pt"].to_numpy(), table["jet_sdmass"].to_numpy()
            expected[split] += ((pt > 200) & (pt < 2500) & (mass > 20) & (mass < 500)).sum()
    result = run_example("jetclass2")
    assert {split: len(result.table(split)) for split in expected} == expected
    assert len(result.files()) == 8
    assert {name.partition("_")[0] for name in result.table().column_names} == {"part", "jet", ""}


def test_text_mixture():
    for name, rows in (("web", 200_000), ("code", 30_000), ("books", 4000)):
        columns = {"id": [f"doc{n}" for n in range(rows)], "text": [f"{name} " * (n % 20) for n in range(rows)]}
        kit.write(
            Path("corpora", name, "0.parquet"),
            columns | ({"quality": np.arange(rows) % 7 / 7} if name == "web" else {}),
        )
    result = run_example("text_mixture")
    assert [Counter(names) for names in result.by_shard("_group")] == [{"web": 7000, "code": 2000, "books": 1000}] * 10
    assert not set(result.column("id")) & set(result.column("id", "val"))


def test_ranking():
    rng = np.random.default_rng(0)
    for index in range(3):
        kit.write(
            f"ranking/clicks_{index}.parquet",
            {"query_id": rng.integers(0, 300, 1000), "label": rng.integers(0, 5, 1000)},
        )
    result = run_example("ranking")
    shards = [ids for split in ("train", "val", "test") for ids in result.by_shard("query_id", split)]
    assert sorted(key for ids in shards for key, _ in groupby(ids)) == list(range(300))
    assert sum(map(len, shards)) == 3000
