"""Streams of entities. Each piece is then a run of rows with one key, and an entity's runs are neighbours."""

import numpy as np

from shardmix.plan import cuts, keyed
from shardmix.plan.allocate import spread
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces, Stream, edges_of, joined, lengths


def _firsts(pieces: Pieces) -> Ints:
    """The index of each entity's first piece."""
    keys = pieces["entity"]
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])


def _sizes(pieces: Pieces) -> Ints:
    return np.add.reduceat(lengths(pieces), _firsts(pieces)) if len(pieces) else np.zeros(0, np.int64)


def in_random_order(pieces: Pieces, salt: int) -> Pieces:
    """Bring each entity's runs together, wherever they are, and shuffle the entities."""
    return pieces[keyed.hashed(pieces["entity"], salt).argsort(kind="stable")]


def head(pieces: Pieces, rows: int) -> tuple[Pieces, Pieces]:
    """The first entities, as near to `rows` rows as they come, and the others."""
    taken = int(np.abs(edges_of(_sizes(pieces)) - rows).argmin())
    stop = np.append(_firsts(pieces), len(pieces))[taken]
    return pieces[:stop], pieces[stop:]


def sample(pieces: Pieces, rows: int, salt: int) -> tuple[Pieces, Pieces]:
    """A uniform subset of the entities, and the others, both in their present order."""
    chosen = np.isin(pieces["entity"], head(in_random_order(pieces, salt), rows)[0]["entity"])
    return pieces[chosen], pieces[~chosen]


def boundaries(stream: Stream) -> Ints:
    return edges_of(np.concatenate([np.zeros(0, np.int64), *map(_sizes, stream.laps)]))


def cut(streams: list[Stream], parts: int) -> Ints:
    """The best cuts of each stream. Those with fewer entities than parts take turns."""
    edges = [boundaries(stream) for stream in streams]
    few = [index for index, marks in enumerate(edges) if len(marks) <= parts]
    turns = dict(zip(few, spread([len(edges[index]) - 1 for index in few], parts), strict=True))
    return np.array(
        [
            marks[edges_of(turns[index]) if index in turns else cuts.balanced(marks, parts)]
            for index, marks in enumerate(edges)
        ]
    )


def place(streams: list[Stream], stream_cuts: Ints, salt: int | None) -> Pieces:
    """Give each run its shard and its final position. With a salt, the entities of a shard are shuffled."""
    placed, numbers, count = [], [], 0
    for stream, marks in zip(streams, stream_cuts, strict=True):
        pieces = joined(stream.laps)
        starts = edges_of(lengths(pieces))[:-1]
        edges = boundaries(stream)
        pieces["shard"], pieces["lap"] = marks.searchsorted(starts, "right") - 1, -1
        placed.append(pieces)
        numbers.append(edges.searchsorted(starts, "right") + count)
        count += len(edges)
    pieces, number = joined(placed), np.concatenate(numbers)
    pieces = pieces[np.lexsort((number if salt is None else keyed.hashed(number, salt), pieces["shard"]))]
    starts = edges_of(lengths(pieces))[:-1]
    pieces["position"] = starts - starts[pieces["shard"].searchsorted(pieces["shard"])]
    return pieces


def reunite(pieces: Pieces) -> Pieces:
    """Move each run up to the first run of its entity."""
    _, firsts, which = np.unique(pieces["entity"], return_index=True, return_inverse=True)
    return pieces[firsts[which].argsort(kind="stable")]
