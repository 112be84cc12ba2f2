"""Between the streams of planned sections and their record in `holdings.json`."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmix.model import holdings
from shardmix.model.holdings import HeldSection, HeldStream, Holdings
from shardmix.plan import streams
from shardmix.plan.streams import Laps, Stream
from shardmix.stages.schedule.split_plan import PlannedSection


def record(sections: Sequence[PlannedSection], span_keys: list[str]) -> Holdings:
    """No row of these sections may be repeated, so each of their streams has at most one lap."""
    return Holdings(span_keys, list(map(_section_record, sections)))


def _section_record(planned: PlannedSection) -> HeldSection:
    chosen = planned.section.streams
    listed = [HeldStream(stream.group, stream.stratum, sum(map(len, stream.laps))) for stream in chosen]
    pieces = holdings.packed(streams.joined([lap for stream in chosen for lap in stream.laps]))
    return HeldSection(planned.split, planned.generation, planned.keys, planned.row_keys, listed, pieces)


def streams_by_generation(held: Holdings, split: str, span_keys: list[str]) -> Iterator[tuple[int, list[Stream]]]:
    """The recorded streams of a split, with the numbers that their spans have now. A span that is gone gets -1."""
    places = {key: number for number, key in enumerate(span_keys)}
    numbers = np.array([places.get(key, -1) for key in held.spans])
    for section in held.sections:
        if section.split != split or (pieces := holdings.unpacked(section.pieces)) is None:
            continue
        pieces["span"] = numbers[pieces["span"]]
        parts = np.split(pieces, np.cumsum([stream.pieces for stream in section.streams])[:-1])
        chosen = [
            Stream(stream.group, stream.stratum, Laps.once(part) if len(part) else Laps())
            for stream, part in zip(section.streams, parts, strict=True)
        ]
        yield section.generation, chosen
