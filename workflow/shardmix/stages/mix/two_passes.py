"""The two jobs of `shuffle: global`, under which every shard has rows of every source.

A deal job reads some chunks, and writes their rows to one pile on scratch, in parts that each have rows of one band.
A gather job then collects the parts of some bands from all piles, and writes their shards.
So each source is decoded only once.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

from shardmix.model.jobs import JobContext
from shardmix.model.pile_notes import PileNote, shards_in
from shardmix.model.work import DealWork, GatherWork, by_band
from shardmix.stages.mix import bands, paging, piles
from shardmix.stages.mix.piles import PileWriter
from shardmix.stages.mix.reading import read_share
from shardmix.stages.mix.sorting import PendingRows
from shardmix.stages.mix.spill_buffer import SpillBuffer
from shardmix.stages.mix.storing import ShardWriter, still_missing
from shardmix.storage import disk


def deal(work: DealWork, context: JobContext) -> None:
    """Write a pile, unless an earlier run or attempt left it and it passes its checksums."""
    note = PileNote([chunk.name for chunk in work.share.chunks], work.wanted, work.cached_on, work.band_shards)
    shards = shards_in(work.wanted)
    own_bands = {shard // work.band_shards for shard in shards}
    earlier = PileNote.of(work.pile)
    is_alike = earlier and (earlier.chunks, earlier.band_shards) == (note.chunks, note.band_shards)
    if earlier and is_alike and earlier.serves(shards) and piles.is_sound(work.pile, own_bands):
        for _ in note.chunks:
            context.advance()
        return
    PileNote.remove(work.pile)
    work.pile.parent.mkdir(parents=True, exist_ok=True)
    with disk.replacing(work.pile, synced=work.cached_on is None) as partial, partial.open("wb") as file:
        writer = PileWriter(file, work.share.reading.layout.output, work.band_shards)
        pending = PendingRows(writer.write, context.gauge.fits, len(own_bands))
        read_share(work.share, shards, pending, context, after_chunk=context.advance)
        writer.finish(max(own_bands) + 1)
    note.save(work.pile)


def gather(work: GatherWork, context: JobContext) -> None:
    """Write the shards of each band from its parts in all piles, while the kernel reads those of the next shard."""
    shards_of = by_band(still_missing(work.shards, context), work.band_shards)
    buffer = SpillBuffer(work.layout.output, {}, context.gauge, context.workspace.scratch)
    with ShardWriter(buffer, work.layout, work.options, context) as writer, ThreadPoolExecutor(1) as background:
        for band, following in zip_longest(shards_of, list(shards_of)[1:]):
            if following is not None and work.band_shards == 1:  # A wider band may be more than the kernel can keep.
                background.submit(lambda index: paging.read_ahead(piles.parts_for(work.piles.paths, index)), following)
            shards, in_piles = shards_of[band], piles.parts_for(work.piles.paths, band)
            for shard, parts in bands.by_shard(in_piles, shards, work.band_shards, work, context):
                buffer.adopt(shard.index, parts)
                del parts  # They would keep the job's own pile while the next band is dealt.
                writer.write(shard, spent=in_piles if work.frees_piles and shard is shards[-1] else [])
