"""Dealing the rows of a band again, until each shard has parts of its own.

A job can sort its rows into only so many parts before those become tiny. With more shards than that, deal jobs sort
into bands of neighbouring shards. The gather job that has a band deals it into narrower ones, as often as it takes.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from shardmix.columns import types
from shardmix.formats import HasRoom
from shardmix.memory.handover import Handover
from shardmix.model.jobs import JobContext
from shardmix.model.work import GatherWork, Shard, by_band
from shardmix.stages.mix.parts import SHARD, MemoryPart, Part, PilePart, RoutedRows, in_memory
from shardmix.stages.mix.piles import PileWriter
from shardmix.stages.mix.reading import NEXT_BATCH_BYTES
from shardmix.stages.mix.routing import Routes
from shardmix.stages.mix.sorting import PendingRows


def by_shard(
    parts: list[PilePart], shards: list[Shard], band_shards: int, work: GatherWork, context: JobContext
) -> Iterator[tuple[Shard, list[PilePart]]]:
    """Yield each of the `shards` with its own parts. They lie in one band of `band_shards`, which has these `parts`."""
    if band_shards == 1:
        yield shards[0], parts
        return
    narrower = -(-band_shards // work.most_bands)
    parts_of = _deal_again(parts, shards, narrower, work, context)
    for band, own in by_band(shards, narrower).items():
        yield from by_shard(parts_of.pop(band, []), own, narrower, work, context)


def _deal_again(
    parts: list[PilePart], shards: list[Shard], band_shards: int, work: GatherWork, context: JobContext
) -> dict[int, list[PilePart]]:
    """Write the rows of the `shards` to a pile of this job's own. Gives the parts of each band of `band_shards`."""
    writer = PileWriter.unnamed(context.workspace.scratch, work.layout.output, band_shards)
    parts_of: dict[int, list[PilePart]] = defaultdict(list)

    def write(rows: Handover[RoutedRows], has_room: HasRoom) -> None:
        for band, part in writer.write(rows, has_room):
            parts_of[band].append(part)
            context.spilled += part.length

    pending = PendingRows(write, context.gauge.fits, len(by_band(shards, band_shards)))
    wanted = np.array([shard.index for shard in shards])
    for part in in_memory(Handover[Part](reversed(parts)), types.in_transit(work.layout.output).append(SHARD)):
        pending.add(_routed(part, wanted))
        del part
        pending.make_room(NEXT_BATCH_BYTES)
    pending.flush()
    return parts_of


def _routed(part: MemoryPart, wanted: np.ndarray) -> Handover[RoutedRows]:
    """A band's rows with their routes. Those of shards that an earlier attempt has finished get none."""
    last = part.table.num_columns - 1
    routes = Routes(np.arange(len(part.table), dtype=np.uint32), part.table.column(last).to_numpy(), part.slots)
    routes = routes[np.isin(routes.shards, wanted)]
    return Handover([RoutedRows(part.table.remove_column(last), routes)] if len(routes) else [])
