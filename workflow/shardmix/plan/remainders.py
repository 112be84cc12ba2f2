"""What is left of a stream once published shards have taken their rows. `update: incremental` mixes from that.

`offered` are the pieces that the scans give: whole ones, or under `keep_together` one for each run of an entity. `held`
are parts of those, as the planner has cut them.
"""

from typing import NamedTuple

import numpy as np

from shardmix.plan import streams
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces


class _Gaps(NamedTuple):
    owners: Ints
    starts: Ints
    stops: Ints


def origins(offered: Pieces, held: Pieces, entities: bool) -> Ints:
    """For each held piece, the index of the offered one that it is a part of, or -1 if there is none."""
    fields = ["span", "label", "label_rows", *(["start", "stop", "entity"] if entities else [])]
    both = streams.joined([offered, held])
    order = np.lexsort([both[name] for name in fields])  # It is stable, so an offered piece comes before its parts.
    is_new = np.zeros(len(both), bool)
    is_new[:1] = True
    for name in fields:
        is_new[1:] |= both[name][order[1:]] != both[name][order[:-1]]
    firsts = np.empty(len(both), np.int64)
    firsts[order] = order[is_new][is_new.cumsum() - 1]
    found = firsts[len(offered) :]
    return np.where(found < len(offered), found, -1)


def without(offered: Pieces, held: Pieces, entities: bool) -> Pieces:
    """The rows that no held piece has, in the order of `offered`. Each held piece must have its origin there."""
    owners = origins(offered, held, entities)
    if entities:
        return np.delete(offered, owners)
    # A piece is first divided into subsets, and a subset may then be divided into ranges of rows.
    bounds = np.column_stack([owners, held["subset_start"], held["subset_stop"]])
    subsets, which = np.unique(bounds, axis=0, return_inverse=True)
    unused = _gaps(offered["label_rows"], *subsets.T)
    others = offered[unused.owners]
    others["subset_start"], others["subset_stop"] = unused.starts, unused.stops
    others["stop"] = streams.subset_rows(others)

    rows = _gaps(subsets[:, 2] - subsets[:, 1], which, held["start"], held["stop"])
    rest_owners, subset_starts, subset_stops = subsets[rows.owners].T
    rests = offered[rest_owners]
    rests["subset_start"], rests["subset_stop"] = subset_starts, subset_stops
    rests["start"], rests["stop"] = rows.starts, rows.stops
    return streams.joined([rests, others])[np.append(rest_owners, unused.owners).argsort(kind="stable")]


def _gaps(sizes: Ints, owners: Ints, starts: Ints, stops: Ints) -> _Gaps:
    """The parts of each [0, size) that none of its ranges covers. `owners` says which size a range belongs to."""
    # An empty range at the end of each size closes its last gap.
    owners = np.append(owners, np.arange(len(sizes)))
    starts, stops = np.append(starts, sizes), np.append(stops, sizes)
    order = np.lexsort([starts, owners])
    owners, starts, stops = owners[order], starts[order], stops[order]
    covered = np.where(np.diff(owners, prepend=-1) == 0, np.roll(stops, 1), 0)
    assert (covered <= starts).all(), "two shards hold the same rows"
    is_gap = covered < starts
    return _Gaps(owners[is_gap], covered[is_gap], starts[is_gap])
