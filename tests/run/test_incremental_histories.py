"""Seeded histories of a table under `update: incremental`. The oracle is the rows that the test itself has written."""

import itertools
import os
import random
import shutil
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit

ROUNDS = int(os.environ.get("INCREMENTAL_ROUNDS", "1"))
SPLITS = {"splits": {"train": {"fraction": 0.7}, "val": {"fraction": 0.3, "natural": True}}, "split_key": "user"}
BINS = {"bins": {"x": [0, 50, 100]}}
FEATURES = {
    "plain": {},
    "global": {"shuffle": "global", "shards": {"count": 3}},
    "in order": {"shuffle": "none", "shards": {"rows": 9, "multiple_of": 2}},
    "splits": {"where": "id % 5 > 0", **SPLITS},
    "weights": {"weights": True, "shards": {"size": 400}},
    "strata": {"weights": True, "shuffle": "global", "stratify": "label", **SPLITS},
    "entities": {"keep_together": "user", "weights": True},
    "scattered entities": {"keep_together": "user", "shuffle": "global", "returning": True, **SPLITS},
    "measure": {"measure": "label + 1", "weights": True, "shards": {"count": 3}},
    "dedupe": {"dedupe": ["text"], **SPLITS},
    "reweight": {"reweight": BINS, "histograms": ["x"]},
    "resample": {"reweight": BINS | {"mode": "resample"}, "cuts": "weaver", "shards": {"rows": 25}},
}


class Table:
    """Files of two groups. Every row that is ever written has an id of its own."""

    def __init__(self, seed, returning):
        self.random, self.returning = random.Random(seed), returning
        self.files, self.ids, self.names = {}, itertools.count(), itertools.count()

    def write(self, path):
        ids = [next(self.ids) for _ in range(self.random.choice([8, 30, 45, 60]))]
        users = [self.random.randrange(400) if self.returning else f"{ids[0]}{each // 3}" for each in ids]
        columns = {
            "id": ids,
            "user": list(map(int, users)),
            "x": [each * 37 % 100 for each in ids],
            "label": [each % 3 for each in ids],
            "text": [str(self.random.randrange(2000)) for _ in ids],
            "kind": pa.array([f"k{ids[0] % 7}"] * len(ids)).cast(pa.dictionary(pa.int8(), pa.string())),
        }
        kit.write(path, columns)
        self.files[path] = pa.table(columns).to_pylist()

    def add(self, group):
        self.write(f"data/{group}/n{next(self.names):03d}.parquet")

    def night(self, only_add):
        """Gives the ids of the rows that have gone."""
        before = set(self.rows())
        for group in "ab":
            own = [path for path in self.files if f"/{group}/" in path]
            if not only_add and len(own) > 2 and self.random.random() < 0.5:
                os.unlink(path := own.pop(self.random.choice([0, 0, -1, 1])))
                del self.files[path]
            if not only_add and self.random.random() < 0.2:
                self.write(self.random.choice(own))
            if self.random.random() < 0.7:
                self.add(group)
        return before - set(self.rows())

    def rows(self):
        return {row["id"]: row | {"path": path} for path, rows in self.files.items() for row in rows}


def sections(result):
    """The checksum and the ids of each shard, by its split and generation, and then by its path."""
    found = defaultdict(dict)
    for name, split in result.manifest["splits"].items():
        for shard in split["shards"]:
            ids = pq.read_table(result.path / shard["path"])["id"].to_pylist()
            found[name, shard["generation"]][shard["path"]] = shard["sha256"], ids
    return found


def check_rows(result, table, settings, split_of):
    rows, listed = table.rows(), {os.path.relpath(source["path"]) for source in result.manifest["sources"]}
    written, homes = Counter(), defaultdict(set)
    for (name, _), shards in sections(result).items():
        for path, (_, ids) in shards.items():
            written.update(ids)
            for each in ids:
                assert split_of.setdefault(rows[each]["user"], name) == name
                homes[rows[each]["path"][5], rows[each]["user"]].add(path)
    assert set(written.values()) == {1}
    if "keep_together" in settings:
        assert {len(paths) for paths in homes.values()} == {1}
    offered = [row for row in rows.values() if row["path"] in listed and ("where" not in settings or row["id"] % 5)]
    unused = sum(group["unused"] for split in result.manifest["splits"].values() for group in split["groups"].values())
    if "dedupe" in settings:
        assert len({rows[each]["text"] for each in written}) == len(written)
        assert len(written) + unused == len({row["text"] for row in offered})
    elif settings.get("reweight", {}).get("mode") != "resample":
        assert len(written) + unused == len(offered)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("feature", FEATURES)
def test_a_history_of_nights(feature, seed):
    settings = {"shards": {"rows": 16}, "allow_shrink": True} | FEATURES[feature]
    table = Table(f"{feature} {seed}", settings.pop("returning", False))
    weights = {"a": 2, "b": 1} if settings.pop("weights", False) else dict.fromkeys("ab")
    groups = {name: {"files": f"data/{name}", "weight": weight} for name, weight in weights.items()}
    for group in "aabbab":
        table.add(group)
    appended = 0 if table.returning else table.random.choice([0, 3])
    result, split_of = kit.run(groups, update="append" if appended else "incremental", **settings), {}
    for night in range(6):
        before, gone = sections(result), table.night(only_add=night < appended)
        if table.random.random() < 0.15:
            shutil.rmtree("out/.work")
        result = kit.run(groups, update="append" if night < appended else "incremental", **settings)
        check_rows(result, table, settings, split_of)
        if "dedupe" not in settings and not table.returning:  # There, other rows can come to belong in a shard.
            after = sections(result)
            for name, shards in before.items():
                if all(gone.isdisjoint(ids) for _, ids in shards.values()):
                    assert after[name] == shards
    assert kit.deep()[0].startswith("OK")
    assert "publish" not in kit.run(groups, update="incremental", **settings).kinds
