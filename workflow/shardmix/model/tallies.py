"""What a tally job is told, and what it leaves in the cache."""

from dataclasses import dataclass

import numpy as np

from shardmix.model.jobs import Work
from shardmix.model.layout import Layout, Weights
from shardmix.model.sources import Span
from shardmix.plan.streams import Pieces
from shardmix.units import count

# Each array of a tally has the filled cells of one axis. The class is NO_CLASS for a row without one.
COUNT = np.dtype(
    [("split", "<i4"), ("class_number", "<i4"), ("bin", "<i8"), ("rows", "<i8"), ("weight", "<f8"), ("squares", "<f8")]
)


@dataclass(frozen=True)
class TallyResult:
    """The arrays beside it are named by the numbers of the axes."""

    exponents: list[int]  # For each axis without edges, its bins are 2**exponent wide.


@dataclass(frozen=True)
class TallyRules:
    """What is counted, whichever source a row comes from."""

    seed: int
    splits: int  # the number of splits
    classes: list[str]  # those of `reweight`, or else the groups
    weights: Weights | None  # It has a table only if the weights are written as a column.
    histograms: dict[str, list[float] | None]


@dataclass(frozen=True)
class WrittenRows:
    """The rows of one span that are in the shards."""

    span: Span
    pieces: Pieces  # Each one's `shard` is the number of its split.
    derive: dict[str, str]  # those derived columns that the tally needs
    columns: list[str]  # the source columns that it reads


@dataclass(frozen=True)
class Bundle:
    """Spans that are counted together, and cached under one key."""

    key: str
    parts: list[WrittenRows]

    @property
    def rows(self) -> int:
        return sum(part.span.stop - part.span.start for part in self.parts)


@dataclass
class TallyWork(Work):
    rule = "tally"
    layout: Layout
    rules: TallyRules
    bundles: list[Bundle]

    def describe(self) -> str:
        return f"fill the histograms from {count(sum(bundle.rows for bundle in self.bundles), 'row')}"
