"""What a job is expected to need, in bytes. The planner sizes jobs with this, and jobs size their buffers."""

from shardmix.units import MB

BASE = 140 * MB  # Python with its libraries
ROW_GROUP = 16 * MB
ORDER_BYTES = 28  # per row of a shard: its slot, its place in the order, and the sort that shuffles
WINDOW_SHARE = 2 / 3  # of the free memory, for one window of a shard that is shuffled through scratch
_PIECE_BYTES = 200  # to remember where a piece of a window lies on scratch
_HEAP_HOLES = 200 * MB  # about what the allocators hold beyond the rows, once many have come and gone
SAFE_SHARE = 0.9
LEAST_PART = MB  # The parts of piles should average this. Smaller ones waste a shared file system's time.


def writer_needs(row_group_bytes: float, threads: int) -> int:
    """Row groups are gathered, queued and encoded at the same time."""
    return int((4 + 2 * threads) * row_group_bytes)


def spill_margin(limit: int) -> int:
    """The bytes that a job keeps free beyond its needs, by spilling early.

    A job that stayed right at its limit would keep giving pages back and touching them anew, which costs more.
    """
    return max(limit // 10, min(limit // 5, _HEAP_HOLES))


def worth_sorting(bands: int) -> int:
    """The bytes to collect before they are sorted into this many bands. A job's last sort has fewer, hence twice."""
    return 2 * max(ROW_GROUP, bands * LEAST_PART)


def best_window(shard_bytes: float) -> float:
    """The size of window with which shuffling a shard through scratch needs the least memory.

    With n windows there are up to 2n² pieces on scratch, and their index must fit beside one window.
    """
    return float((2 * _PIECE_BYTES * shard_bytes**2 * WINDOW_SHARE / (1 - WINDOW_SHARE)) ** (1 / 3))


def windows_need(shard_bytes: float, row_group_bytes: float) -> float:
    """The least that a job holds while it shuffles a shard through scratch."""
    return writer_needs(row_group_bytes, 1) + max(best_window(shard_bytes), row_group_bytes) / WINDOW_SHARE


def limit_for(held: float) -> int:
    """The `execution.memory` under which a job can hold this many bytes."""
    return int((BASE + held) / SAFE_SHARE) + 1


def usable(limit: int) -> int:
    """The bytes that a job can hold under this `execution.memory`."""
    return int(limit * SAFE_SHARE) - BASE
