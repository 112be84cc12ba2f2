"""Epochs that change their shape on the way, against a set of the places that are still to come."""

import random
from itertools import pairwise

import pytest

from shardmix.api.epoch_deal import Deal, Position, Shape


def batches_of(deal, rank, used):
    """What a loader gives, which asks its readers in turn."""
    readers = deal.shape.readers
    runs = [deal.run(rank, (used + turn) % readers, used) for turn in range(readers)]
    numbers = [runs[step % readers][step // readers] for step in range(sum(map(len, runs)))]
    return [[place for part in deal.places_of(rank, range(each, each + 1)) for place in part] for each in numbers]


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("seed", range(100))
def test_each_place_comes_once(seed, drop_last):
    rng = random.Random(seed)
    rows, position = rng.randrange(1, 400), Position()
    shapes = [Shape(rng.randint(1, 5), rng.choice([1, 2, 7]), rng.randint(1, 4)) for _ in range(3)]
    left = set(range(rows))
    for is_last in [False] * rng.randrange(5) + [True]:
        shape = rng.choice(shapes)
        earlier, used = position.before_and_within(shape)
        deal = Deal.after(earlier, rows, shape, drop_last)
        ranks = [batches_of(deal, rank, used) for rank in range(shape.world_size)]
        if drop_last or (shape.batch_size > 1 and all(map(deal.batches, range(shape.world_size)))):
            assert all(len(one) == len(other) for one, other in pairwise(ranks))
        most = max(map(len, ranks))
        steps = most if is_last else rng.randint(0, most)
        for batch in (batch for own in ranks for batch in own[:steps]):
            assert (shape.batch_size if drop_last else 1) <= len(batch) <= shape.batch_size
            for place in batch:
                left.remove(place)
        position = position.after(shape, steps)
    assert len(left) == deal.dropped_rows < (shape.world_size * shape.batch_size if drop_last else 1)
