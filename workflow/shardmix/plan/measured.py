"""Choosing and cutting streams by the config's `measure`, such as tokens, instead of by rows.

The planner still sees no row. It puts its questions to `Measures`, and turns the answers into numbers of rows.
"""

import math
from fractions import Fraction
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from shardmix.plan import entities, streams
from shardmix.plan.allocate import spread
from shardmix.plan.keyed import Ints
from shardmix.plan.section import Request
from shardmix.plan.streams import Pieces, Quota, Stream

Floats = NDArray[np.float64]


class Measures(Protocol):
    """What the planner needs to know of the measures of rows."""

    def of_pieces(self, pieces: Pieces) -> Floats:
        """The total of each piece."""

    def positions(self, pieces: Pieces, marks: Floats) -> Ints:
        """For each of the rising `marks`, how many first rows of these pieces come nearest to it in their total."""

    def subset(self, pieces: Pieces, wanted: float) -> Ints:
        """How many rows to keep of each whole piece, for a uniform subset whose total is about `wanted`."""


def total_of(pieces: Pieces, measures: Measures) -> Fraction:
    return Fraction(math.fsum(measures.of_pieces(pieces)))


def nearest(edges: Floats, marks: Floats) -> Ints:
    """The index of the edge that is nearest to each mark. The edges never fall."""
    above = edges.searchsorted(marks).clip(max=len(edges) - 1)
    below = (above - 1).clip(0)
    result: Ints = np.where(marks - edges[below] < edges[above] - marks, below, above)
    return result


def running_totals(values: Floats) -> Floats:
    """0, and then the sum after each value."""
    return np.concatenate([[0.0], values.cumsum()])


def quotas(request: Request, group: str, strata: list[Pieces], wanted: Fraction, measures: Measures) -> list[Quota]:
    """The quota of each of a group's strata, so that the group's measure comes to `wanted`."""
    offered = [total_of(pieces, measures) for pieces in strata]
    rows = list(map(streams.rows_of, strata))
    # Only a group without a weight can have a measure of 0, and it is then used once.
    times, more = divmod(wanted, sum(offered)) if any(offered) else (1, Fraction(0))
    if not more:
        return [Quota(times * count) for count in rows]
    if request.takes_in_turn(strata):
        return _from_the_start(request, strata, [more * own / sum(offered) for own in offered], measures)
    if request.entities:  # Entities are never stratified, so there is one stratum.
        drawn = entities.in_random_order(strata[0], request.salt("subset", group))
        return [Quota(times * rows[0] + _leading_rows(request, drawn, float(more), measures))]
    # One draw covers all strata, so that their errors do not add up.
    kept = measures.subset(streams.joined(strata), float(more))
    subsets = np.split(kept, np.cumsum([len(pieces) for pieces in strata])[:-1])
    return [Quota(times * count + int(subset.sum()), subset) for count, subset in zip(rows, subsets, strict=True)]


def _from_the_start(request: Request, strata: list[Pieces], wanted: list[Fraction], measures: Measures) -> list[Quota]:
    """Take each stratum's share from its first rows. The next stratum makes up for what one is short or over."""
    taken, owed = [], Fraction(0)
    for pieces, share in zip(strata, wanted, strict=True):
        rows = _leading_rows(request, pieces, float(share + owed), measures)
        first, _ = (entities.head if request.entities else streams.head)(pieces, rows)
        owed += share - total_of(first, measures)
        taken.append(Quota(rows))
    return taken


def _leading_rows(request: Request, pieces: Pieces, wanted: float, measures: Measures) -> int:
    """How many first rows come nearest to the `wanted` measure, without dividing an entity."""
    marks = np.array([wanted])
    if not request.entities:
        return int(measures.positions(pieces, marks)[0])
    edges = running_totals(entities.totals(pieces, measures.of_pieces(pieces)))
    return int(streams.edges_of(entities.totals(pieces, streams.lengths(pieces)))[nearest(edges, marks)[0]])


def cut(chosen: list[Stream], parts: int, whole_entities: bool, measures: Measures) -> Ints:
    """Cut each stream into `parts` parts of equal measure, to within its largest item: a row, or else an entity.

    A stream with no more items than parts, or with no measure, is cut by the number of its items. Such streams take
    turns, so that no part is left empty.
    """
    items = [entities.count(stream) if whole_entities else stream.rows for stream in chosen]
    totals = [float(total_of(streams.joined(stream.laps), measures)) for stream in chosen]
    counted = [index for index in range(len(chosen)) if items[index] <= parts or not totals[index]]
    per_part = dict(zip(counted, spread([items[index] for index in counted], parts), strict=True))
    cuts = []
    for index, stream in enumerate(chosen):
        if index in per_part:
            own = streams.edges_of(per_part[index])
        else:
            marks = totals[index] * np.arange(1, parts) / parts
            own = _without_empty_parts(_items_up_to(stream, marks, whole_entities, measures), items[index])
        cuts.append(entities.boundaries(stream)[own] if whole_entities else own)
    return np.array(cuts)


def _items_up_to(stream: Stream, marks: Floats, whole_entities: bool, measures: Measures) -> Ints:
    if not whole_entities:
        return measures.positions(streams.joined(stream.laps), marks)
    laps = (lap.unpacked() for lap in stream.content.distinct)
    distinct = [entities.totals(lap, measures.of_pieces(lap)) for lap in laps]
    return nearest(running_totals(np.concatenate([distinct[index] for index in stream.content.order])), marks)


def _without_empty_parts(inner_cuts: Ints, items: int) -> Ints:
    """Add the cuts at both ends, and move cuts apart that have met at an item which is larger than a part."""
    cuts = np.concatenate([[0], inner_cuts, [items]])
    steps = np.arange(len(cuts))
    result: Ints = np.minimum(np.maximum.accumulate(cuts - steps), items - steps[-1]) + steps
    return result
