"""The numbers of a split's shards under `update: incremental`. A shard that stays keeps its own, so there are gaps."""

from shardmix.plan.quotas import MAX_SHARDS


def first_number(taken: dict[int, range], generation: int, count: int) -> int:
    """Where `count` shards of a generation begin. `taken` has the numbers that each generation has so far.

    They stay in place if they fit there, and else follow all others. At the limit, numbers start again in a gap.
    """
    others = [numbers for other, numbers in taken.items() if other != generation]
    ends = sorted(numbers.stop for numbers in taken.values())
    in_place = [taken[generation].start] if generation in taken else []
    for first in [*in_place, ends[-1], 0, *ends]:
        is_free = all(numbers.stop <= first or first + count <= numbers.start for numbers in others)
        if is_free and first + count <= MAX_SHARDS:
            return first
    return ends[-1]  # No gap is large enough, so the planner will report the limit.
