"""Packing work into batches of equal cost."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shardmix.plan.cuts import balanced
from shardmix.plan.streams import edges_of


def runs(costs: Sequence[float], batches: int) -> list[range]:
    """Runs of neighbours, with the heaviest as light as it can be."""
    if batches >= len(costs):
        return [range(index, index + 1) for index in range(len(costs))]
    scaled = np.array(costs) * (1000 / max(max(costs), 1e-9))  # finer steps would only lengthen the search
    cuts = balanced(edges_of(np.maximum(scaled.round(), 1)), batches)
    return [range(start, stop) for start, stop in pairwise(cuts)]


def largest_first(costs: Sequence[float], batches: int) -> list[list[int]]:
    """Give each item, from the largest down, to the lightest batch."""
    packed: list[list[int]] = [[] for _ in range(min(batches, len(costs)))]
    loads = [(0.0, 0, batch) for batch in range(len(packed))]
    for item in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, count, batch = loads[0]
        packed[batch].append(item)
        heapq.heapreplace(loads, (load + costs[item], count + 1, batch))
    return [sorted(items) for items in packed]


def by_count(costs: Sequence[float], batches: int) -> list[float]:
    """The loads if each batch got the same number of items, for comparison."""
    return [float(part.sum()) for part in np.array_split(np.array(costs), batches)]
