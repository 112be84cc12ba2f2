"""A walker gives the same rows however it is asked, and holds nothing for a span that it has finished."""

import tracemalloc

import numpy as np

from shardmix.model.sources import Source, Span
from shardmix.plan import streams
from shardmix.stages.schedule.assignments import SpanWalker

ROWS = 300
SPAN = Span(Source("a", "f", "f", 0, 0, ""), 0, ROWS)


def subsets(count):
    pieces = streams.whole_pieces(0, 0, np.full(count, ROWS))
    pieces["subset_start"] = np.arange(count)[::-1] * (ROWS // count)
    pieces["subset_stop"] = pieces["subset_start"] + ROWS // count
    pieces["stop"], pieces["shard"] = ROWS // count, np.arange(count)
    return pieces


def rows_by_shard(walker, *ranges):
    found = [each for start, stop in ranges for each in walker.assignments(start, stop)]
    return sorted((int(each.pieces["shard"][0]), row) for each in found for row in each.file_rows.tolist())


def test_a_walk_can_begin_again_anywhere_after_its_end():
    walker = SpanWalker(SPAN, subsets(3), seed=0)
    whole = rows_by_shard(walker, (0, ROWS))
    assert sorted(row for _, row in whole) == list(range(ROWS))
    assert rows_by_shard(walker, (200, ROWS), (100, 200), (0, 100)) == whole


def test_a_finished_walker_holds_nothing_for_its_subsets():
    pieces = subsets(100)
    rows_by_shard(SpanWalker(SPAN, pieces, seed=0), (0, ROWS))  # Whatever is imported or cached on the way is then.
    tracemalloc.start()
    walkers = [SpanWalker(SPAN, pieces, seed=0) for _ in range(10)]
    assert all(len(rows_by_shard(walker, (0, ROWS))) == ROWS for walker in walkers)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100 * len(walkers) * len(pieces)
