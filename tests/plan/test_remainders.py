"""What is left of a stream, against sets of rows, and the numbers of shards."""

import numpy as np
import pytest

from shardmix.plan import numbering, remainders, streams
from shardmix.plan.quotas import MAX_SHARDS


def rows(pieces):
    """Each row as its span, label and number among those. Any order within a subset will do for that."""
    fields = pieces[["span", "label", "subset_start", "start", "stop"]].tolist()
    return [(span, label, first + row) for span, label, first, start, stop in fields for row in range(start, stop)]


@pytest.mark.parametrize("seed", range(30))
def test_the_remainder_has_each_row_that_is_not_held(seed):
    random = np.random.default_rng(seed)
    offered = streams.whole_pieces(random.permutation(6) // 2, 0, random.integers(1, 12, 6))
    offered["label"] = random.permutation(6)
    parts = streams.sample(offered, random.integers(streams.rows_of(offered) + 1))
    parts = [some for part in parts for some in streams.head(part, random.integers(streams.rows_of(part) + 1))]
    held = streams.joined([part for part in parts if random.random() < 0.5])
    left = remainders.without(offered, held, entities=False)
    assert sorted(rows(left)) == sorted(set(rows(offered)) - set(rows(held)))
    assert streams.lengths(left).all()


def test_pieces_that_nothing_holds_stay_whole_and_in_order():
    offered = streams.whole_pieces([2, 0, 1], 0, np.array([5, 6, 7]))
    assert remainders.without(offered, offered[1:2], entities=False).tolist() == offered[[0, 2]].tolist()


def test_a_piece_of_other_rows_has_no_origin():
    offered = streams.whole_pieces([0, 1], 1, np.array([5, 6]))
    held = streams.whole_pieces([1, 1, 1, -1], [1, 2, 1, 1], np.array([6, 6, 7, 5]))
    assert remainders.origins(offered, held, entities=False).tolist() == [1, -1, -1, -1]


@pytest.mark.parametrize(
    ("generation", "count", "first"),
    [(1, 2, 4), (1, 6, 4), (1, 7, 12), (3, 50, 10), (4, 1, 12), (4, MAX_SHARDS - 12, 12)],
)
def test_shards_stay_in_place_where_they_fit(generation, count, first):
    assert numbering.first_number({1: range(4, 7), 3: range(10, 12)}, generation, count) == first


def test_numbers_start_again_at_the_limit():
    last = range(MAX_SHARDS - 5, MAX_SHARDS - 1)
    assert numbering.first_number({7: last}, 8, 2) == 0
    assert numbering.first_number({7: last, 8: range(2)}, 9, 2) == 2
