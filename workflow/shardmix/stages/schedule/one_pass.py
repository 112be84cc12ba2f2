"""Planning the mix jobs, which make shards under `shuffle: ranges` and `none`. Each gets a run of neighbours."""

from dataclasses import dataclass

import numpy as np

from shardmix.memory import budget
from shardmix.model.jobs import Job
from shardmix.model.pile_notes import ChunkName
from shardmix.model.work import MixWork
from shardmix.plan import packing, streams
from shardmix.plan.packed import PackedPieces
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule.job_planning import WORKING_BYTES, JobPlanning, MissingShard
from shardmix.stages.schedule.site import JobSizing


@dataclass
class OnePass:
    jobs: list[Job[MixWork]]
    decoded: int  # the bytes that these jobs decode
    needed: int  # the same if no chunk were decoded by two of them


def plan_one_pass(planning: JobPlanning, shards: list[MissingShard]) -> OnePass:
    """The jobs for these shards, which are all of one generation."""
    # Shards at the same fraction of their splits read the same files, so they become neighbours.
    shards = sorted(shards, key=_fraction_of_split)
    costs = planning.costs.reading + planning.costs.writing
    chunk_bytes = planning.chunk_bytes(planning.chunks_of(_pieces_of(shards)))
    largest = _largest_by_group(chunk_bytes)
    # A job has one chunk of each group open, and may share each with its neighbour.
    open_chunks = sum(largest)
    result = OnePass([], decoded=0, needed=sum(chunk_bytes.values()))
    for own in _pack(shards, [costs[each.shard.index] for each in shards], open_chunks, planning.sizing):
        pieces, indices = _pieces_of(own), [each.shard.index for each in own]
        chunks = planning.chunks_of(pieces)
        result.decoded += sum(chunk_bytes[name] for name in chunks)
        reading = planning.read_spec(own[0].planned.layout, PackedPieces.of(pieces), chunks)
        work = MixWork(reading, [each.shard for each in own], planning.plan.options)
        held = planning.costs.held[indices].max() + open_chunks + max(largest) + WORKING_BYTES
        result.jobs.append(Job(work, int(costs[indices].sum()), budget.limit_for(held), steps=len(own)))
    return result


def _pack(
    shards: list[MissingShard], costs: list[float], overlap: float, sizing: JobSizing
) -> list[list[MissingShard]]:
    """Cut the shards into runs of neighbours, one for each job. Two neighbouring jobs both decode `overlap`."""
    if step := sizing.iterations_per_job:
        return [shards[start : start + step] for start in range(0, len(shards), step)]
    runs = packing.runs(costs, sizing.job_count(sum(costs), len(costs), overlap))
    return [shards[run.start : run.stop] for run in runs]


def _fraction_of_split(missing: MissingShard) -> float:
    return (missing.shard.index - missing.planned.first + 0.5) / missing.planned.section.shards


def _largest_by_group(chunk_bytes: dict[ChunkName, int]) -> list[int]:
    largest: dict[str, int] = {}
    for name, size in chunk_bytes.items():
        largest[name.group] = max(size, largest.get(name.group, 0))
    return list(largest.values())


def _pieces_of(shards: list[MissingShard]) -> Pieces:
    """The shards' pieces, in which `shard` is the index in the whole plan."""
    parts = [planned.section.pieces_of(shard.index - planned.first) for planned, shard in shards]
    pieces = streams.joined(parts)
    pieces["shard"] = np.repeat([each.shard.index for each in shards], [len(part) for part in parts])
    return pieces
