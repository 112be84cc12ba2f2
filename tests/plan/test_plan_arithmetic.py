"""The pure planner against brute force and against known answers."""

from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmix.errors import InputError
from shardmix.plan import cuts, keyed, packing, streams
from shardmix.plan.allocate import apportion, spread, spread_table
from shardmix.plan.planner import plan_section
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request


def within_one(counts, parts):
    counts = np.asarray(counts)
    total = counts.sum(axis=-1, keepdims=True)
    return ((counts >= total // parts) & (counts <= -(-total // parts))).all()


@given(st.lists(st.integers(0, 300), min_size=1, max_size=12), st.integers(1, 40))
def test_spread_rounds_every_share_and_every_total(totals, parts):
    counts = spread(totals, parts)
    assert counts.sum(axis=1).tolist() == totals
    assert within_one(counts, parts)
    assert within_one(counts.sum(axis=0), parts)


def test_spread_spaces_small_groups_evenly():
    counts = spread([10_003, 5, 10, 7], 100)
    for row in counts[1:]:
        assert np.abs(row.cumsum() - np.arange(1, 101) * row.sum() / 100).max() < 1.5


@given(st.integers(1, 4), st.integers(1, 6), st.integers(1, 23), st.data())
def test_spread_table_rounds_both_margins(groups, strata, parts, data):
    cells = [(g, s) for g in range(groups) for s in range(strata)]
    totals = [data.draw(st.integers(0, 60)) for _ in cells]
    counts = spread_table(totals, cells, parts)
    assert counts.sum(axis=1).tolist() == totals
    table = counts.reshape(groups, strata, parts)
    for margin in (counts, table.sum(axis=0), table.sum(axis=1), counts.sum(axis=0)):
        assert within_one(margin, parts)


@given(st.integers(0, 10**12), st.lists(st.fractions(Fraction(1, 100), 100), min_size=1, max_size=8))
def test_apportion_is_exact(total, weights):
    counts = apportion(total, weights)
    assert sum(counts) == total
    assert all(abs(count - total * weight / sum(weights)) < 1 for count, weight in zip(counts, weights, strict=True))


def plan(groups, shards, rule="rows", interval=(Fraction(0), Fraction(1))):
    """The ranges (group, file, start, stop) of each shard."""
    files = [(group, index, rows) for group, sizes in groups.items() for index, rows in enumerate(sizes)]
    sizes = np.array([np.diff(cuts.rows_in(rows, interval))[0] for *_, rows in files])
    spans = {group: [n for n, file in enumerate(files) if file[0] == group] for group in groups}
    stock = {(group, ""): streams.whole_pieces(own, 0, sizes[own]) for group, own in spans.items()}
    request = Request("train", cuts=rule, shards=ShardRule(count=shards))
    section, _ = plan_section(request, stock, lambda _: 0, lambda stream: (groups[stream.group], interval))
    takes = (section.pieces_of(shard)[["span", "start", "stop"]].tolist() for shard in range(shards))
    return [[(*files[span][:2], low, high) for span, low, high in own] for own in takes]


@given(st.lists(st.lists(st.integers(1, 40), min_size=1, max_size=6), min_size=1, max_size=5), st.data())
def test_ranges_cover_each_row_once_and_are_balanced(sizes, data):
    groups = {f"g{number}": files for number, files in enumerate(sizes)}
    count = data.draw(st.integers(1, min(30, sum(map(sum, sizes)))))
    shards = [[(g, f, row) for g, f, low, high in shard for row in range(low, high)] for shard in plan(groups, count)]
    every = [(g, f, row) for g, files in groups.items() for f, rows in enumerate(files) for row in range(rows)]
    assert sorted(row for shard in shards for row in shard) == every
    assert within_one([len(shard) for shard in shards], count)
    assert within_one([[sum(row[0] == group for row in shard) for shard in shards] for group in groups], count)


def test_weaver_five_files():
    shards = plan({"a": [3000] * 5}, 3, "weaver", (Fraction(0), Fraction(1, 10)))
    assert [[part[1:] for part in shard] for shard in shards] == [
        [(0, 0, 300), (1, 0, 200)],
        [(1, 200, 300), (2, 0, 300), (3, 0, 100)],
        [(3, 100, 300), (4, 0, 300)],
    ]


def test_weaver_jetclass_as_one_worker_sees_it():
    shards = plan({"Res34P": [100] * 172, "Res2P": [100] * 40, "QCD": [100] * 56}, 200, "weaver")
    expected = [
        ([(0, 0, 86)], [(0, 0, 20)], [(0, 0, 28)]),
        ([(0, 86, 100), (1, 0, 72)], [(0, 20, 40)], [(0, 28, 56)]),
        ([(1, 72, 100), (2, 0, 58)], [(0, 40, 60)], [(0, 56, 84)]),
        ([(2, 58, 100), (3, 0, 44)], [(0, 60, 80)], [(0, 84, 100), (1, 0, 12)]),
        ([(3, 44, 100), (4, 0, 30)], [(0, 80, 100)], [(1, 12, 40)]),
        ([(4, 30, 100), (5, 0, 16)], [(1, 0, 20)], [(1, 40, 68)]),
        ([(5, 16, 100), (6, 0, 2)], [(1, 20, 40)], [(1, 68, 96)]),
    ]
    for shard, row in zip(shards, expected, strict=False):
        assert tuple([part[1:] for part in shard if part[0] == name] for name in ("Res34P", "Res2P", "QCD")) == row


@given(
    st.lists(st.integers(1, 99), min_size=1, max_size=7), st.integers(1, 12), st.fractions(0, 0.5), st.fractions(0.5, 1)
)
def test_weaver_equals_its_formula(files, parts, low, high):
    def taken(d, index, rows):
        fraction = min(max(Fraction(len(files) * d, parts) - index, 0), 1)
        return int((low + fraction * (high - low)) * rows) - int(low * rows)

    expected = [sum(taken(d, index, rows) for index, rows in enumerate(files)) for d in range(parts + 1)]
    assert cuts.weaver(files, (low, high), parts) == expected


def test_catboost_without_entities():
    assert np.diff(cuts.catboost(10, 4, old=False)).tolist() == [3, 3, 2, 2]
    assert np.diff(cuts.catboost(10, 4, old=True)).tolist() == [2, 3, 2, 3]
    assert cuts.catboost(500_000_000, 10, old=True)[9] == 450_000_000


@pytest.mark.parametrize(
    ("sizes", "parts", "new", "old", "ours"),
    [
        ([1, 3], 2, None, None, [1, 3]),
        ([3, 3, 3, 3], 3, None, [6, 3, 3], [3, 3, 6]),
        ([4, 5, 1], 2, [9, 1], [9, 1], [4, 6]),
        ([10] * 100, 32, None, [40, *[30] * 7] * 4, [30] * 28 + [40] * 4),
        ([1, 2, 7, 2, 1, 7, 5, 2, 6, 9], 3, None, [20, 13, 9], [13, 14, 15]),
    ],
)
def test_cuts_of_entities(sizes, parts, new, old, ours):
    edges = streams.edges_of(sizes)
    for is_old, expected in enumerate((new, old)):
        if expected is None:
            with pytest.raises(InputError, match="not enough objects"):
                cuts.catboost(sum(sizes), parts, is_old, edges)
        else:
            assert np.diff(cuts.catboost(sum(sizes), parts, is_old, edges)).tolist() == expected
    assert sorted(np.diff(edges[cuts.balanced(edges, parts)])) == ours


@given(st.lists(st.integers(1, 30), min_size=1, max_size=11), st.data())
def test_balanced_cuts_are_optimal(sizes, data):
    parts, edges = data.draw(st.integers(1, len(sizes))), streams.edges_of(sizes)

    def quality(marks):
        lengths = [edges[stop] - edges[start] for start, stop in pairwise(marks)]
        return max(lengths), -min(lengths)

    best = min(quality([0, *inner, len(sizes)]) for inner in combinations(range(1, len(sizes)), parts - 1))
    assert quality(cuts.balanced(edges, parts)) == best


@pytest.mark.parametrize("size", [1, 2, 1024, 1025, 1089, 70_001])
def test_permutations_are_permutations(size):
    assert sorted(keyed.shuffled(size, 5)) == list(range(size))
    places = keyed.permuted(np.arange(size), size, 5)
    assert sorted(places) == list(range(size))
    assert (keyed.permuted(np.arange(size // 2, size), size, 5) == places[size // 2 :]).all()


def test_hash_is_splitmix64():
    # The first outputs of the reference generator for the seed 1234567.
    assert keyed.hashed(np.arange(1, 3), 1234567).tolist() == [6457827717110365317, 3203168211198807973]


def test_largest_first_beats_dealing_by_count():
    costs = np.sort(np.geomspace(1, 1000, 400)).tolist()
    batches = packing.largest_first(costs, 8)
    assert sorted(item for batch in batches for item in batch) == list(range(400))
    assert max(sum(costs[item] for item in batch) for batch in batches) < 1.01 * sum(costs) / 8
    assert max(packing.by_count(costs, 8)) > 4 * sum(costs) / 8
