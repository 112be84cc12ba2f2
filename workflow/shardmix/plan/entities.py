"""Streams under `keep_together`, where the rows that share a key form an entity that no cut may divide.

Each piece is then one run of rows with one key, and the runs of an entity are neighbours in their stream.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.plan import cuts, keyed
from shardmix.plan.allocate import spread
from shardmix.plan.keyed import Ints
from shardmix.plan.streams import Pieces, Stream, edges_of, joined, lengths


def _firsts(pieces: Pieces) -> Ints:
    """The index of each entity's first piece."""
    keys = pieces["entity"]
    return np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])


def totals(pieces: Pieces, values: NDArray[Any]) -> NDArray[Any]:
    """Add up a value of each piece for each entity."""
    return np.add.reduceat(values, _firsts(pieces)) if len(pieces) else values


def largest(pieces: Pieces, values: Ints) -> Ints:
    """For each piece, the largest of the values that the pieces of its entity have."""
    firsts = _firsts(pieces)
    return np.maximum.reduceat(values, firsts).repeat(np.diff(firsts, append=len(pieces))) if len(pieces) else values


def _sizes(pieces: Pieces) -> Ints:
    """The rows of each entity."""
    return totals(pieces, lengths(pieces))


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
    """The positions at which the stream may be cut, with 0 and its end."""
    return edges_of(np.concatenate([np.zeros(0, np.int64), *map(_sizes, stream.laps)]))


def count(stream: Stream) -> int:
    return len(boundaries(stream)) - 1


def cut(streams: list[Stream], parts: int) -> Ints:
    """Cut each stream into `parts` parts of whole entities, as equal as they can be.

    Streams with fewer entities than parts take turns, so that their entities do not all land in the same parts.
    """
    edges = [boundaries(stream) for stream in streams]
    small = [index for index, own in enumerate(edges) if len(own) <= parts]
    entities_per_part = dict(zip(small, spread([len(edges[index]) - 1 for index in small], parts), strict=True))
    return np.array(
        [
            own[edges_of(entities_per_part[index]) if index in entities_per_part else cuts.balanced(own, parts)]
            for index, own in enumerate(edges)
        ]
    )


def place(streams: list[Stream], stream_cuts: Ints, salt: int | None) -> Pieces:
    """Give each piece its shard and its final position. With a salt, the entities of a shard are shuffled."""
    parts, entity_numbers, numbered = [], [], 0
    for stream, own_cuts in zip(streams, stream_cuts, strict=True):
        pieces, edges = joined(stream.laps), boundaries(stream)
        starts = edges_of(lengths(pieces))[:-1]
        pieces["shard"], pieces["lap"] = own_cuts.searchsorted(starts, "right") - 1, -1
        parts.append(pieces)
        # Each copy of an entity gets a number of its own, across all streams.
        entity_numbers.append(edges.searchsorted(starts, "right") + numbered)
        numbered += len(edges)
    pieces, numbers = joined(parts), np.concatenate(entity_numbers)
    pieces = pieces[np.lexsort((numbers if salt is None else keyed.hashed(numbers, salt), pieces["shard"]))]
    starts = edges_of(lengths(pieces))[:-1]
    shard_starts = starts[pieces["shard"].searchsorted(pieces["shard"])]
    pieces["position"] = starts - shard_starts
    return pieces


def reunite(pieces: Pieces) -> Pieces:
    """Move each run up to the first run of its entity."""
    _, firsts, which = np.unique(pieces["entity"], return_index=True, return_inverse=True)
    return pieces[firsts[which].argsort(kind="stable")]
