"""Packing items of known cost into a number of jobs, so that all take about equally long."""

import heapq
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shardmix.plan.cuts import balanced
from shardmix.plan.streams import edges_of


def runs(costs: Sequence[float], jobs: int) -> list[range]:
    """Cut the items into runs of neighbours, one for each job, with the heaviest run as light as it can be."""
    if jobs >= len(costs):
        return [range(index, index + 1) for index in range(len(costs))]
    scaled = np.array(costs) * (1000 / max(max(costs), 1e-9))  # finer steps would only lengthen the search
    cuts = balanced(edges_of(np.maximum(scaled.round(), 1)), jobs)
    return [range(start, stop) for start, stop in pairwise(cuts)]


def largest_first(costs: Sequence[float], jobs: int) -> list[list[int]]:
    """Give each item, from the largest down, to the lightest job."""
    packed: list[list[int]] = [[] for _ in range(min(jobs, len(costs)))]
    loads = [(0.0, 0, job) for job in range(len(packed))]
    for item in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, count, job = loads[0]
        packed[job].append(item)
        heapq.heapreplace(loads, (load + costs[item], count + 1, job))
    return [sorted(items) for items in packed]


def by_count(costs: Sequence[float], jobs: int) -> list[float]:
    """The loads if each job got the same number of items, for comparison."""
    return [float(part.sum()) for part in np.array_split(np.array(costs), jobs)]
