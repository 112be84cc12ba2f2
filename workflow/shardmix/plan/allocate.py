"""Rounding shares to whole rows, jointly, so that the errors never add up.

The planner decides with this arithmetic how many rows of each group and stratum go into each shard.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from shardmix.plan.keyed import Ints

# To round a table, its rows and columns become the nodes of a graph, and its cells the edges between them. Rows have
# even numbers and columns odd ones. The first two nodes are an extra row and an extra column.
_SPARE_ROW, _SPARE_COLUMN = 0, 1
_Graph = dict[int, dict[int, int]]  # for two nodes, the index of the cell between them, while that is not yet whole


def apportion(total: int, weights: Sequence[int | Fraction]) -> list[int]:
    """Divide `total` by `weights` into whole numbers that add up to it, each the floor or the ceiling of its share."""
    whole = sum(weights)
    if not whole:
        return [0] * len(weights)
    shares = [divmod(total * weight, whole) for weight in weights]
    remainders = [remainder for _, remainder in shares]
    counts = [int(floor) for floor, _ in shares]
    for index in sorted(range(len(shares)), key=lambda index: -remainders[index])[: total - sum(counts)]:
        counts[index] += 1
    return counts


def spread(totals: Sequence[int], parts: int) -> Ints:
    """Divide each stream's total among `parts`. Gives the rows of each stream (axis 0) in each part (axis 1).

    Every entry is the floor or the ceiling of its stream's share, and the sums of the parts differ by one at
    most. Each part gives its spare places to the streams whose next spare row is due first, which spaces them
    evenly. A stream with as many spare rows left as there are parts left cannot wait, and goes first.
    """
    floors, spare = np.divmod(np.array(totals, np.int64), parts)
    counts = np.repeat(floors[:, None], parts, axis=1)
    places = np.diff(np.arange(parts + 1) * int(spare.sum()) // parts)
    left = spare.copy()
    never, gaps = 2 * parts * parts, np.maximum(spare, 1)
    for part in np.flatnonzero(places).tolist():
        due = (2 * (spare - left) + 1) * parts // gaps
        due[left == 0] = never + 1
        due[left == parts - part] = -1
        chosen = due.argsort(kind="stable")[: places[part]]
        counts[chosen, part] += 1
        left[chosen] -= 1
    return counts


def spread_table(totals: Sequence[int], cells: Sequence[tuple[int, int]], parts: int) -> Ints:
    """Like `spread`, for streams that are the cells (group, stratum) of a table.

    Each part also has the share of every group and of every stratum to within one row. The parts are halved
    again and again, and each halving rounds the table so that all its margins are rounded too.
    """
    counts = np.empty((len(totals), parts), np.int64)
    pending = [(np.array(totals, np.int64), 0, parts)]
    while pending:
        table, start, stop = pending.pop()
        width, half = stop - start, (stop - start) // 2
        if width == 1:
            counts[:, start] = table
            continue
        floors, spare = np.divmod(table, width)
        first = floors * half + _round_table((spare * half).tolist(), cells, width)
        pending += [(first, start, start + half), (table - first, start + half, stop)]
    return counts


def _round_table(values: list[int], cells: Sequence[tuple[int, int]], unit: int) -> Ints:
    """Round each value / unit up or down so that every row, every column and the total is rounded too."""
    ends = [(2 * row + 2, 2 * column + 3) for row, column in cells]
    sums: dict[int, int] = defaultdict(int)
    for value, (row, column) in zip(values, ends, strict=True):
        sums[row] += value
        sums[column] += value
    # The spare row and column make all margins whole, so no node has exactly one fractional cell.
    ends += [(_SPARE_ROW, node) if _is_column(node) else (node, _SPARE_COLUMN) for node in sums]
    ends.append((_SPARE_ROW, _SPARE_COLUMN))
    values = values + [-total % unit for total in sums.values()] + [sum(values) % unit]
    fractional: _Graph = defaultdict(dict)
    for edge, (row, column) in enumerate(ends):
        if values[edge] % unit:
            fractional[row][column] = fractional[column][row] = edge
    for origin in list(fractional):
        while fractional[origin]:
            _shift_around(_find_cycle(fractional, origin), fractional, values, unit)
    return np.array(values[: len(cells)], np.int64) // unit


def _is_column(node: int) -> bool:
    return node % 2 == 1


def _find_cycle(fractional: _Graph, node: int) -> list[tuple[int, int]]:
    """Walk from `node` along fractional cells until a node comes again. Gives that loop's steps as pairs of nodes."""
    path: list[tuple[int, int]] = []
    seen: dict[int, int] = {}
    previous = -1
    while node not in seen:
        seen[node] = len(path)
        following = next(other for other in reversed(fractional[node]) if other != previous)
        path.append((node, following))
        previous, node = node, following
    return path[seen[node] :]


def _shift_around(cycle: list[tuple[int, int]], fractional: _Graph, values: list[int], unit: int) -> None:
    """Raise and lower the cycle's cells in turn, which keeps all margins, until one of them is whole."""
    steps = [(node, following, fractional[node][following], 1 if _is_column(node) else -1) for node, following in cycle]
    amount = min(-sign * values[edge] % unit for _, _, edge, sign in steps)
    for node, following, edge, sign in steps:
        values[edge] += sign * amount
        if not values[edge] % unit:
            del fractional[node][following], fractional[following][node]
