"""What the planning of one-pass and of two-pass jobs have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmix.model.layout import Layout
from shardmix.model.manifest import Identity
from shardmix.model.pile_notes import ChunkName
from shardmix.model.sources import Source
from shardmix.model.work import ReadSpec, Shard, SourceChunk
from shardmix.plan import streams
from shardmix.plan.packed import PackedPieces
from shardmix.plan.streams import Pieces
from shardmix.stages.schedule.costs import Costs
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.schedule.split_plan import PlannedSection
from shardmix.units import MB

WORKING_BYTES = 100 * MB  # what a job needs for batches of rows, their routes and spilling

Chunks = dict[ChunkName, SourceChunk]


class MissingShard(NamedTuple):
    planned: PlannedSection
    shard: Shard


@dataclass
class JobPlanning:
    plan: DatasetPlan
    costs: Costs
    sizing: JobSizing
    unhashed: dict[Identity, Source]  # The first job that reads one of these takes its checksum, and it is removed.

    def read_spec(self, layout: Layout, pieces: PackedPieces, chunks: Iterable[ChunkName]) -> ReadSpec:
        """What a job needs to read these pieces. It is left the checksums of the sources whose `chunks` it reads."""
        spans = {number: self.plan.spans[number] for number in np.unique(pieces.column("span")).tolist()}
        own = [self.unhashed.pop(chunk.identity) for chunk in chunks if chunk.identity in self.unhashed]
        return ReadSpec(layout, self.plan.config.seed, spans, pieces, own)

    def chunks_of(self, pieces: Pieces) -> Chunks:
        """The chunks that these pieces lie in, supposing that labels and subsets are spread evenly over each span."""
        found: Chunks = {}
        bounds = pieces[["span", "start", "stop"]].tolist()
        for (number, start, stop), subset_rows in zip(bounds, streams.subset_rows(pieces).tolist(), strict=True):
            span = self.plan.spans[number]
            span_rows = span.stop - span.start
            first_row = span.start + start * span_rows // subset_rows
            stop_row = span.start - (-stop * span_rows // subset_rows)  # rounded up
            for index in span.source.footer.chunks_with(first_row, stop_row):
                chunk = SourceChunk(span.source, index)
                found[chunk.name] = chunk
        return found

    def chunk_bytes(self, chunks: Chunks) -> dict[ChunkName, int]:
        """What the needed columns of each chunk take when decoded."""
        sources = {name.identity: chunk.source for name, chunk in chunks.items()}
        sizes = {identity: self.plan.sizes.read_columns.chunks(source) for identity, source in sources.items()}
        return {name: sizes[name.identity][name.number] for name in chunks}
