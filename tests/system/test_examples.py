"""The shipped examples, on generated data of their shape."""

import json
import math
import shutil
from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import kit
from shardmix.config import loading
from shardmix.run import demo


def run_example(name):
    for code in kit.ROOT.glob(f"config/examples/{name}.py"):
        shutil.copy(code, ".")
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
    assert {name.partition("_")[0] for name in result.table().column_names} == {"part", "jet", "weight"}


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


def test_token_mixture():
    tokenizers = pytest.importorskip("tokenizers")
    rng, words = np.random.default_rng(0), [f"w{number}" for number in range(50)]
    vocabulary = {word: number for number, word in enumerate([*words, "<|endoftext|>", "?"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json")

    def texts(count, length):
        return [" ".join(rng.choice(words, rng.integers(length, 2 * length))) for _ in range(count)]

    books, code, web = texts(10, 200), texts(1000, 30), texts(5000, 10)
    web += [*books[:3], *code[:500], *web[:500]]
    kit.write("corpora/books/0.parquet", {"body": books, "year": range(10)})
    kit.write("corpora/web/0.parquet", {"url": ["u"] * len(web), "text": web})
    Path("corpora/code").mkdir()
    Path("corpora/code/0.jsonl").write_text("".join(json.dumps({"content": text, "stars": 1}) + "\n" for text in code))

    corpora, tokens, copies = {"books": books, "code": code, "web": web}, Counter(), Counter()
    for row in run_example("token_mixture").table().to_pylist():
        text = corpora[row["_group"]][row["_row"]]
        assert row["tokens"] == [vocabulary[word] for word in [*text.split(), "<|endoftext|>"]]
        tokens[row["_group"]] += len(row["tokens"])
        copies[text] += 1
    assert {copies[text] for text in books} == {2}
    assert {copies[text] for text in {*code, *web} - {*books}} == {0, 1}
    rest = 100_000 - tokens["books"]
    assert tokens["code"] == pytest.approx(rest / 3, abs=60)
    assert tokens["web"] == pytest.approx(2 * rest / 3, abs=70)


def test_nanoaod_jets():
    ak, uproot = pytest.importorskip("awkward"), pytest.importorskip("uproot")
    rng, expected = np.random.default_rng(0), []

    def objects(most):
        draws = rng.uniform([5, -3, -np.pi], [100, 3, np.pi], (rng.integers(most), 3))
        return [{"pt": pt, "eta": eta, "phi": phi} for pt, eta, phi in draws.tolist()]

    def distance(jet, muon):
        return math.hypot(jet["eta"] - muon["eta"], math.remainder(jet["phi"] - muon["phi"], math.tau))

    for first, group in ((0, "ttbar"), (1000, "qcd")):
        events = [{"event": first + n, "MET_pt": n / 2, "Jet": objects(6), "Muon": objects(9)} for n in range(300)]
        Path("nanoaod", group).mkdir(parents=True)
        with uproot.recreate(f"nanoaod/{group}/0.root") as file:
            branches = {name: ak.Array([event[name] for event in events]) for name in events[0]}
            file.mktree("Events", {name: branch.type.content for name, branch in branches.items()}).extend(branches)
        expected += [
            (event["event"], event["MET_pt"], jet["pt"], [m["pt"] for m in event["Muon"] if distance(jet, m) < 0.4])
            for event in events
            for jet in event["Jet"]
            if jet["pt"] > 30 and abs(jet["eta"]) < 2.4
        ]
    result = run_example("nanoaod_jets")
    rows = [row for split in ("train", "val") for row in result.table(split).to_pylist()]
    assert sorted((row["event"], row["met_pt"], row["jet_pt"], row["muon_pt"]) for row in rows) == sorted(expected)
    assert any(row["muon_pt"] for row in rows)
    assert set(result.column("event")).isdisjoint(result.column("event", "val"))
