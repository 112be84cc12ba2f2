"""A coarse map of where the rows of each shard come from. The schedule computes it, and the report draws it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GroupBand:
    """The stretch of the source axis that a group's files fill."""

    group: str
    start: float
    stop: float


@dataclass(frozen=True)
class SourceMap:
    """All sources lie end to end, group by group, along an axis from 0 to 1."""

    # For some splits, a grid of sampled rows. Its rows are equal stretches of the axis, and its columns runs of shards.
    splits: dict[str, list[list[float]]]
    file_edges: list[float]
    groups: list[GroupBand]
