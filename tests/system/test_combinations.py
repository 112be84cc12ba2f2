"""Random combinations of the features against a naive oracle that holds every row in a list."""

import contextlib
import tempfile
from collections import Counter
from fractions import Fraction
from itertools import groupby

from hypothesis import assume, given
from hypothesis import strategies as st

import kit
from shardmix.errors import InputError

SPLITS = {
    "none": (None, lambda row: "train"),
    "where": (
        {"train": {"where": "e % 3 = 0"}, "val": {"where": "e % 3 = 1", "natural": True, "shuffle": "none"}},
        lambda row: ["train", "val", None][row["e"] % 3],
    ),
    "fraction": ({"train": {"fraction": 0.6}, "val": {"fraction": 0.4, "shards": {"count": 1}}}, None),
}
TOO_SMALL = ("too few", "No row is left", "has a weight but no rows")


def make_sources(sizes):
    rows = []
    for group, files in sizes.items():
        for index, length in enumerate(files):
            ids = range(len(rows), len(rows) + length)
            own = [{"id": i, "g": group, "e": i // 3, "s": i * i % 5, "l": [i] * (i % 3)} for i in ids]
            kit.write(
                f"{group}/{index}.parquet", {name: [row[name] for row in own] for name in own[0]}, row_group_size=9
            )
            rows += [row | {"position": Fraction(n + 1, length)} for n, row in enumerate(own)]
    return rows


@st.composite
def cases(draw):
    names = "abc"[: draw(st.integers(1, 3))]
    sizes = {name: draw(st.lists(st.integers(8, 50), min_size=1, max_size=3)) for name in names}
    weights = {name: draw(st.integers(1, 4)) for name in names} if draw(st.booleans()) else {}
    settings = {
        "shuffle": draw(st.sampled_from(["ranges", "global", "none"])),
        "shards": {"count": draw(st.integers(1, 5))},
    }
    options = {
        "where": "s <> 1",
        "derive": {"twice": "2 * id"},
        "provenance": True,
        "total_rows": draw(st.integers(20, 400)),
        "execution": {"iterations_per_job": 2},
        "gauge": kit.Cramped(),
        "reweight": {"bins": {"s": [0, 2, 5]}},
    }
    settings |= {name: value for name, value in options.items() if draw(st.booleans())}
    special = [{}, {"keep_together": "e"}, {"load_range": [0.25, 0.9]}, {"stratify": "s", "shuffle": "global"}]
    return sizes, weights, draw(st.sampled_from(list(SPLITS))), settings | draw(st.sampled_from(special))


@given(cases())
def test_against_the_oracle(case):
    sizes, weights, split_rule, settings = case
    splits, split_of = SPLITS[split_rule]
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        rows = make_sources(sizes)
        groups = {name: {"files": name, "weight": weights.get(name)} for name in sizes}
        key = {"split_key": "e"} if splits else {}
        try:
            result = kit.checked(groups, splits=splits, **key, **settings)
            if split_of is None:  # a run with no other feature shows where the hash sends each key
                plain = kit.run({name: name for name in sizes}, splits=splits, output="plain", **key)
                homes = {e: name for name in splits for e in plain.column("e", name)}
                split_of = lambda row: homes[row["e"]]  # noqa: E731
        except InputError as error:
            assume(not any(words in str(error) for words in (*TOO_SMALL, "has no rows of train")))
            raise
        low, high = (Fraction(str(end)) for end in settings.get("load_range", [0, 1]))
        selected = [row for row in rows if low < row["position"] <= high and ("where" not in settings or row["s"] != 1)]
        offers = {name: [row for row in selected if split_of(row) == name] for name in splits or ["train"]}
        mixed = [name for name in offers if not (splits and splits[name].get("natural"))]
        for name, offered in offers.items():
            share = len(offered) / sum(len(offers[other]) for other in mixed)
            total = settings["total_rows"] * share if "total_rows" in settings and name in mixed else None
            shards = [shard.to_pylist() for shard in result.shards(name)]
            check_counts(
                shards, offered, weights if name in mixed else {}, total, 3 if "keep_together" in settings else 1
            )
            check_shards(
                shards, rows, settings, stratified="stratify" in settings and not (splits and "shuffle" in splits[name])
            )


def check_counts(shards, offered, weights, total, grain):
    times, supply = Counter(row["id"] for shard in shards for row in shard), Counter(row["g"] for row in offered)
    assert times.keys() <= {row["id"] for row in offered}
    shares = {
        group: Fraction(weight, sum((weights or supply).values())) for group, weight in (weights or supply).items()
    }
    wanted = int(min(supply[group] / share for group, share in shares.items())) if total is None else total
    for group, share in shares.items():
        own = [times[row["id"]] for row in offered if row["g"] == group]
        assert abs(sum(own) - wanted * share) < grain + (total is not None)
        assert max(own) - min(own) <= 1
        assert weights or total is not None or set(own) == {1}


def check_shards(shards, rows, settings, stratified):
    for row in (row for shard in shards for row in shard):
        assert all(row[name] == rows[row["id"]][name] for name in "gesl")
        assert row.get("twice", 2 * row["id"]) == 2 * row["id"]
    if "keep_together" in settings:
        for (group, entity), run in (pair for shard in shards for pair in groupby(shard, lambda r: (r["g"], r["e"]))):
            whole = [
                r["id"]
                for r in rows
                if (r["g"], r["e"]) == (group, entity) and ("where" not in settings or r["s"] != 1)
            ]
            ids = [row["id"] for row in run]
            assert ids == whole * (len(ids) // len(whole))
        return
    for label in [lambda row: 0, lambda row: row["g"], *([lambda row: row["s"]] if stratified else [])]:
        counts = [Counter(map(label, shard)) for shard in shards]
        assert all(
            abs(own[value] - n / len(shards)) < 1 for value, n in sum(counts, Counter()).items() for own in counts
        )
