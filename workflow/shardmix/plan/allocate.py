"""Rounding shares to whole rows, jointly, so that the errors never add up."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from shardmix.plan.keyed import Ints


def apportion(total: int, weights: Sequence[int | Fraction]) -> list[int]:
    """Whole numbers that add up to `total`, each the floor or the ceiling of its share."""
    whole = sum(weights)
    if not whole:
        return [0] * len(weights)
    shares = [divmod(total * weight, whole) for weight in weights]
    counts = [int(floor) for floor, _ in shares]
    for index in sorted(range(len(shares)), key=lambda i: -shares[i][1])[: total - sum(counts)]:
        counts[index] += 1
    return counts


def spread(totals: Sequence[int], parts: int) -> Ints:
    """Rows of each stream (axis 0) in each part (axis 1).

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
    # A spare row (0) and a spare column (1) make all margins whole, so no node has exactly one broken cell.
    ends += [(0, node) if node % 2 else (node, 1) for node in sums] + [(0, 1)]
    values = values + [-total % unit for total in sums.values()] + [sum(values) % unit]
    broken: dict[int, dict[int, int]] = defaultdict(dict)
    for edge, (row, column) in enumerate(ends):
        if values[edge] % unit:
            broken[row][column] = broken[column][row] = edge
    for origin in list(broken):
        while broken[origin]:
            _shift_around(_find_cycle(broken, origin), broken, values, unit)
    return np.array(values[: len(cells)], np.int64) // unit


def _find_cycle(broken: dict[int, dict[int, int]], node: int) -> list[tuple[int, int]]:
    path: list[tuple[int, int]] = []
    seen: dict[int, int] = {}
    previous = -1
    while node not in seen:
        seen[node] = len(path)
        following = next(other for other in reversed(broken[node]) if other != previous)
        path.append((node, following))
        previous, node = node, following
    return path[seen[node] :]


def _shift_around(
    cycle: list[tuple[int, int]], broken: dict[int, dict[int, int]], values: list[int], unit: int
) -> None:
    """Raise and lower the cycle's cells in turn, which keeps all margins, until one of them is whole."""
    steps = [(a, b, broken[a][b], 1 if a % 2 else -1) for a, b in cycle]
    amount = min(-sign * values[edge] % unit for _, _, edge, sign in steps)
    for a, b, edge, sign in steps:
        values[edge] += sign * amount
        if not values[edge] % unit:
            del broken[a][b], broken[b][a]
