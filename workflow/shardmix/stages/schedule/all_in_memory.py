"""Planning `shuffle: global` as one mix job, which needs no scratch, where that has the memory for all rows."""

from shardmix.memory import budget
from shardmix.model.jobs import Job
from shardmix.model.work import GlobalMixWork
from shardmix.stages.schedule.dealing import Dealing
from shardmix.stages.schedule.job_planning import WORKING_BYTES

_MARGIN = 1.1  # on the rows' size, which is an estimate
_ROUTE_BYTES = 12  # for each row while it waits


def plan_in_memory(dealing: Dealing) -> Job[GlobalMixWork] | None:
    """The job, or None if the rows do not fit, or if several jobs were asked for or would have more cores."""
    planning, names = dealing.planning, list(dealing.chunks)
    sizing, costs, indices = planning.sizing, planning.costs, dealing.indices
    if (sizing.iterations_per_job or len(indices)) < len(indices):
        return None
    cost = dealing.cost(names)
    jobs = sizing.job_count(cost, max(len(names), len(indices)))
    if jobs > 1 and (sizing.nodes or sizing.site.cluster):
        return None

    # A thread first holds a chunk and a sorted copy of what it has collected, and later a sorted copy of a shard.
    rows = _MARGIN * costs.memory[indices].sum() + _ROUTE_BYTES * costs.rows[indices].sum()
    collected = min(budget.worth_sorting(len(indices)), dealing.total_bytes) / jobs
    per_thread = max(max(dealing.chunk_bytes.values()) + collected, costs.held[indices].max()) + WORKING_BYTES
    margin = budget.spill_margin(sizing.limit)
    spare = budget.usable(sizing.limit) - margin - rows
    readers = min(sizing.threads_for_one_job(cost), int(spare // per_thread))
    if readers < jobs:
        return None

    shares = [dealing.share(own) for own in dealing.share_out(names, readers)]
    work = GlobalMixWork(shares, [each.shard for each in dealing.shards], planning.plan.options)
    memory = budget.limit_for(rows + readers * per_thread + margin)
    return Job(work, int(cost / 2 + costs.writing[indices].sum()), memory, steps=len(indices))
