"""The mix job, which makes shards under `shuffle: ranges` and `none`.

A shard's rows then lie in a few chunks, which it shares with its neighbours. The job reads those in the order in which
its shards need them, and writes each shard as soon as its last row has arrived.
"""

from dataclasses import replace

import numpy as np

from shardmix.model.jobs import JobContext
from shardmix.model.work import MixWork
from shardmix.stages.mix.reading import NEXT_BATCH_BYTES, RoutingReader, reads_in_turn
from shardmix.stages.mix.routing import Router
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.stages.mix.storing import ShardWriter, still_missing


def mix(work: MixWork, context: JobContext) -> None:
    unwritten = {shard.index: shard for shard in still_missing(work.shards, context)}
    turns = {index: turn for turn, index in enumerate(unwritten)}  # the order in which the shards are to be finished
    layout = work.reading.layout
    needed = np.flatnonzero(np.isin(work.reading.packed.column("shard"), list(unwritten)))
    reading = replace(work.reading, packed=work.reading.packed.selected(needed))

    buffer = SpillBuffer(layout.output, turns, context.gauge, context.workspace.scratch)
    reader = RoutingReader(reading, Router(reading), context)
    grown: set[int] = set()  # the shards that have received rows since they were last looked at
    with ShardWriter(buffer, layout, work.options, context) as writer:
        for read in reader.hashing_ahead(reads_in_turn(reading, turns)):
            for arrival in reader.read(read, buffer.make_room):
                if arrival.rows:
                    grown.update(buffer.add(arrival.rows.pop()))
                # Writing needs memory, so it waits until the reader holds no decoded rows of its own.
                if arrival.reader_is_empty:
                    for index in sorted(grown, key=turns.__getitem__):
                        if buffer.arrived[index] >= unwritten[index].rows:
                            writer.write(unwritten.pop(index))
                    grown.clear()
                buffer.make_room(NEXT_BATCH_BYTES)
        for shard in unwritten.values():  # There is none unless rows went missing, which the writer then reports.
            writer.write(shard)
        reader.finish()
