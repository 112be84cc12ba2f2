"""The parts that real deal jobs write as the shards get more, read from their piles' indexes."""

import shutil
import statistics

import datasets_on_disk as data
from measure import BIN, DATA, table, timed, write_config
from shardmix import units
from shardmix.model.pile_notes import PileNote
from shardmix.stages.mix import piles


def measure() -> None:
    source, output = data.copies("scale1", dict.fromkeys(data.GROUPS, 1)), DATA / "dealt"
    rows: list[list[object]] = []
    for shards in (50, 500, 2000, 8000):
        settings = {"shuffle": "global", "shards": {"count": shards}, "execution": {"memory": "500MB"}}
        timed(BIN / "shardmix", "run", write_config(source, output=str(output), **settings), "--until", "deal")
        paths = sorted(output.rglob("*.arrows"))
        (width,) = {note.band_shards for note in map(PileNote.of, paths) if note}
        sizes = [part.length for band in range(-(-shards // width)) for part in piles.parts_for(paths, band)]
        rows.append([f"{shards:,}", width, f"{len(sizes):,}", units.size(statistics.mean(sizes))])
        shutil.rmtree(output)
    table("Three files of the standard set, `memory: 500MB`", ["Shards", "In a band", "Parts", "Mean part"], rows)
