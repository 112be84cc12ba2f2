"""Streams under `keep_together`, where the rows that share a key form an entity that no cut may divide.

Each piece is then one run of rows with one key, and the runs of an entity are neighbours in their stream.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmix.plan import cuts, keyed
from shardmix.plan.allocate import spread
from shardmix.plan.keyed import Ints
from shardmix.plan.packed import BLOCK, PackedPieces
from shardmix.plan.streams import Pieces, Stream, edges_of, lengths, starts_run


def _firsts(pieces: Pieces) -> Ints:
    """The index of each entity's first piece."""
    return np.flatnonzero(starts_run(pieces["entity"]))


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


def place(streams: list[Stream], stream_cuts: Ints, salt: int | None) -> PackedPieces:
    """Give each piece its shard and its final position. With a salt, the entities of a shard are shuffled."""
    pieces = PackedPieces.joined(lap for stream in streams for lap in stream.laps)
    shards, numbers = _shards_and_numbers(streams, stream_cuts)
    order = np.lexsort((numbers if salt is None else keyed.hashed(numbers, salt), shards))
    shards = shards[order]
    positions = edges_of((pieces.column("stop") - pieces.column("start"))[order])[:-1]
    positions -= positions[shards.searchsorted(shards)]

    def placed(own: slice) -> Pieces:
        block = pieces[order[own]]
        block["shard"], block["lap"], block["position"] = shards[own], -1, positions[own]
        return block

    return PackedPieces.joined(placed(slice(start, start + BLOCK)) for start in range(0, len(order), BLOCK))


def _shards_and_numbers(streams: list[Stream], stream_cuts: Ints) -> tuple[Ints, Ints]:
    """For each piece, its shard and a number for its entity. Each copy of an entity has its own, across all streams."""
    shards, numbers, numbered = [], [], 0
    for stream, own_cuts in zip(streams, stream_cuts, strict=True):
        edges = boundaries(stream)
        starts = edges_of(np.concatenate([np.zeros(0, np.int64), *map(lengths, stream.laps)]))[:-1]
        shards.append(own_cuts.searchsorted(starts, "right") - 1)
        numbers.append(edges.searchsorted(starts, "right") + numbered)
        numbered += len(edges)
    return np.concatenate(shards), np.concatenate(numbers)


def reunite(pieces: Pieces) -> Pieces:
    """Move each run up to the first run of its entity."""
    _, firsts, which = np.unique(pieces["entity"], return_index=True, return_inverse=True)
    return pieces[firsts[which].argsort(kind="stable")]
