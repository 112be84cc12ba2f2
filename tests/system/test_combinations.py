"""Random combinations of the features against a naive oracle that holds every row in a list."""

import contextlib
import tempfile
from collections import Counter
from fractions import Fraction
from itertools import groupby
from pathlib import Path

import pytest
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
TOO_SMALL = ("too few", "No row is left", "has a weight but no rows", "has no rows of train", "max_epochs lets")
STEPS = {"transform": "steps.py:f", "rename": {"label": "s"}, "cast": {"e": "int64"}}
TRANSFORM = "import polars as pl\ndef f(batch): return batch.explode('id').filter(pl.col('id') >= 0)"
LONGEST = 7  # the largest measure of a row


def make_row(number, group):
    twin = number % 15 if number % 5 == 0 else number
    values = {"e": number // 3, "s": number**2 % 5, "l": [number] * (number % 3), "n": 1 + number % LONGEST}
    return {"id": number, "g": group, "twin": twin} | values


def store(path, rows, settings):
    """Write the rows in a form that the settings turn back into them."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if "transform" in settings:
        Path("steps.py").write_text(TRANSFORM)
        columns["id"] = [[-1, number] for number in columns["id"]]
    if "cast" in settings and rows[0]["id"] % 2:
        columns["e"] = list(map(float, columns["e"]))
    if "rename" in settings and rows[0]["g"] == "a":
        columns["label"] = columns.pop("s")
    kit.write(path, columns, row_group_size=9)


def make_sources(sizes, settings):
    rows = []
    for group, files in sizes.items():
        for index, length in enumerate(files):
            own = [make_row(number, group) for number in range(len(rows), len(rows) + length)]
            store(f"{group}/{index}.parquet", own, settings)
            rows += [row | {"position": Fraction(n + 1, length)} for n, row in enumerate(own)]
    return rows


def select(rows, settings):
    low, high = (Fraction(str(end)) for end in settings.get("load_range", [0, 1]))
    selected = [row for row in rows if low < row["position"] <= high and ("where" not in settings or row["s"] != 1)]
    firsts = {row["twin"]: row for row in reversed(selected)}
    return [row for row in selected if "dedupe" not in settings or firsts[row["twin"]] is row]


@st.composite
def cases(draw):
    names = "abc"[: draw(st.integers(1, 3))]
    sizes = {name: draw(st.lists(st.integers(8, 50), min_size=1, max_size=3)) for name in names}
    weights = {name: draw(st.integers(1, 4)) for name in names} if draw(st.booleans()) else {}
    caps = {name: draw(st.sampled_from([None, 1, 1.5, 3])) for name in names}
    settings = {
        "shuffle": draw(st.sampled_from(["ranges", "global", "none"])),
        "shards": {"count": draw(st.integers(1, 5))},
    }
    options = STEPS | {
        "where": "s <> 1",
        "derive": {"twice": "2 * id"},
        "dedupe": ["twin"],
        "measure": "n",
        "provenance": True,
        "total_rows": draw(st.integers(20, 400)),
        "execution": {"iterations_per_job": 2},
        "gauge": kit.Cramped(),
        "reweight": {"bins": {"s": [0, 2, 5]}},
    }
    settings |= {name: value for name, value in options.items() if draw(st.booleans())}
    if "measure" in settings and "total_rows" in settings:
        settings["total"] = 4 * settings.pop("total_rows")
    special = [{}, {"keep_together": "e"}, {"load_range": [0.25, 0.9]}, {"stratify": "s", "shuffle": "global"}]
    groups = {name: {"files": name, "weight": weights.get(name), "max_epochs": caps[name]} for name in names}
    return sizes, groups, draw(st.sampled_from(list(SPLITS))), settings | draw(st.sampled_from(special))


@given(cases())
def test_against_the_oracle(case):
    sizes, groups, split_rule, settings = case
    splits, split_of = SPLITS[split_rule]
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        rows = make_sources(sizes, settings)
        key = {"split_key": "e"} if splits else {}
        try:
            result = kit.checked(groups, splits=splits, **key, **settings)
            if split_of is None:  # a run with no other feature shows where the hash sends each key
                kit.write("keys.parquet", {"e": range(200)})
                plain = kit.run({"keys": "keys.parquet"}, splits=splits, output="plain", **key)
                homes = {e: name for name in splits for e in plain.column("e", name)}
                split_of = lambda row: homes[row["e"]]  # noqa: E731
        except InputError as error:
            assume(not any(words in str(error) for words in TOO_SMALL))
            raise
        selected = select(rows, settings)
        offers = {name: [row for row in selected if split_of(row) == name] for name in splits or ["train"]}
        mixed = [name for name in offers if not (splits and splits[name].get("natural"))]
        total = settings.get("total") or settings.get("total_rows")
        for name, offered in offers.items():
            share = Fraction(amount(offered, settings), sum(amount(offers[other], settings) for other in mixed))
            shards = [shard.to_pylist() for shard in result.shards(name)]
            if name in mixed:
                check_counts(shards, offered, groups, total and total * share, settings)
            else:
                assert sorted(row["id"] for shard in shards for row in shard) == [row["id"] for row in offered]
            check_values(shards, rows, selected, settings)
            if "keep_together" not in settings:
                check_balance(shards, settings | (splits or {}).get(name, {}))


def amount(rows, settings):
    return sum(row["n"] for row in rows) if "measure" in settings else len(rows)


def check_counts(shards, offered, groups, total, settings):
    times = Counter(row["id"] for shard in shards for row in shard)
    assert times.keys() <= {row["id"] for row in offered}
    members = {group: own for group in groups if (own := [row for row in offered if row["g"] == group])}
    supply = {group: amount(own, settings) for group, own in members.items()}
    weights = {group: groups[group]["weight"] or supply[group] for group in supply}
    caps = {group: (groups[group]["max_epochs"] or 10**6) * supply[group] for group in supply}
    wanted = total or min(Fraction(supply[group], weight) for group, weight in weights.items()) * sum(weights.values())
    low, high = 0, 10**4  # Bisect for the level at which the capped shares add up.
    for _ in range(60):
        level = (low + high) / 2
        shares = {group: min(caps[group], level * weight) for group, weight in weights.items()}
        low, high = (level, high) if sum(shares.values()) < wanted else (low, level)
    grain = (3 if "keep_together" in settings else 1) * (LONGEST if "measure" in settings else 1)
    rounding = 0 if "measure" in settings else 1 + sum(cap % 1 for cap in caps.values())  # of totals and caps to rows
    for group, own in members.items():
        written = amount([row for row in own for _ in range(times[row["id"]])], settings)
        copies = {times[row["id"]] for row in own}
        assert abs(written - shares[group]) < grain + rounding
        assert max(copies) - min(copies) <= 1
        assert max(copies) < (groups[group]["max_epochs"] or 10**6) + 1
        assert groups[group]["weight"] or total or copies == {1}


def check_values(shards, rows, selected, settings):
    for row in (row for shard in shards for row in shard):
        assert all(row[name] == rows[row["id"]][name] for name in "gesl")
        assert row.get("twice", 2 * row["id"]) == 2 * row["id"]
    if "keep_together" in settings:
        for (group, entity), run in (pair for shard in shards for pair in groupby(shard, lambda r: (r["g"], r["e"]))):
            whole = [row["id"] for row in selected if (row["g"], row["e"]) == (group, entity)]
            ids = [row["id"] for row in run]
            assert ids == whole * (len(ids) // len(whole))


def check_balance(shards, settings):
    is_global = settings["shuffle"] == "global"
    if "measure" in settings and not is_global:
        for group in "abc":
            own = [sum(row["n"] for row in shard if row["g"] == group) for shard in shards]
            assert all(abs(measure - sum(own) / len(own)) <= LONGEST for measure in own)
        return
    strata = [lambda row: row["s"]] if "stratify" in settings and is_global else []
    for label in [lambda row: 0, lambda row: row["g"], *strata]:
        counts = [Counter(map(label, shard)) for shard in shards]
        assert all(
            abs(own[value] - n / len(shards)) < 1 for value, n in sum(counts, Counter()).items() for own in counts
        )


@pytest.mark.parametrize("shuffle", ["ranges", "global", "none"])
def test_all_steps_under_append(shuffle):
    settings = STEPS | {"dedupe": ["twin"], "measure": "n", "shuffle": shuffle, "shards": {"count": 2}}
    earlier, rows = {}, []
    for name in "cba":  # Each new file sorts before the published ones.
        own = [make_row(number, "a") for number in range(len(rows), len(rows) + 61)]
        store(f"a/{name}.parquet", own, settings)
        rows += [row | {"position": 1} for row in own]
        result = kit.checked({"a": "a"}, update="append", **settings)
        assert earlier.items() < result.contents().items()
        earlier, selected, written = result.contents(), select(rows, settings), sorted(result.column())
        assert written == [row["id"] for row in selected[: len(written)]]
        assert amount(selected[len(written) :], settings) < amount(result.shards()[0].to_pylist(), settings) + LONGEST


@given(
    st.lists(st.integers(30, 60), min_size=1, max_size=3),
    st.sets(st.sampled_from([*STEPS, "where", "dedupe", "gauge", "stratify", "load_range", "histograms", "weights"])),
    st.sampled_from(["ranges", "global"]),
    st.sampled_from(["none", "where"]),
    st.integers(10, 300),
)
def test_upsampling_groups_that_share_their_files(lengths, chosen, shuffle, split_rule, total):
    options = STEPS | {"where": "s <> 1", "dedupe": ["twin"], "gauge": kit.Cramped(), "load_range": [0.25, 0.9]}
    options |= {"histograms": "n", "stratify": "s"}
    settings = {name: value for name, value in options.items() if name in chosen}
    settings |= {"shuffle": "global" if "stratify" in chosen else shuffle, "shards": {"count": 3}, "provenance": True}
    weights = {"low": 1, "high": 3} if "weights" in chosen else {}
    members = {"low": ("n <= 3", lambda row: row["n"] <= 3), "high": ("n > 3", lambda row: row["n"] > 3)}
    groups = {name: {"files": "a", "where": where, "weight": weights.get(name)} for name, (where, _) in members.items()}
    reweight = {"mode": "upsample", "bins": {"s": [0, 2, 5]}, "target": "low", "max_repeats": 1000}
    splits, split_of = SPLITS[split_rule]
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        rows = make_sources({"a": lengths}, settings)
        try:
            result = kit.checked(groups, splits=splits, reweight=reweight, total_rows=total, **settings)
        except InputError as error:
            assume(not any(words in str(error) for words in (*TOO_SMALL, "has no rows of")))
            raise
        # Under dedupe the first group's copy of a value wins.
        in_order = [row for _, is_member in members.values() for row in rows if is_member(row)]
        selected = select(in_order, settings)
        shards = [shard.to_pylist() for shard in result.shards()]
        times = Counter(row["id"] for shard in shards for row in shard)
        offered = [row for row in selected if split_of(row) == "train"]
        assert times.keys() <= {row["id"] for row in offered}
        shape = Counter(row["s"] >= 2 for row in offered if members["low"][1](row))
        for name, (_, is_member) in members.items():
            bins = {key: [row for row in offered if is_member(row) and (row["s"] >= 2) == key] for key in shape}
            size = sum(times[row["id"]] for row in offered if is_member(row))
            assert abs(size - total * (weights[name] / 4 if weights else 0.5)) < 1
            for key, own in bins.items():
                copies = [times[row["id"]] for row in own] or [0]
                assert max(copies) - min(copies) <= 1
                assert not all(bins.values()) or abs(sum(copies) - size * shape[key] / shape.total()) < 1
        check_values(shards, rows, selected, settings)
        check_balance([[row | {"g": row["_group"]} for row in shard] for shard in shards], settings)
