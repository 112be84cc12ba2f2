"""How a source's columns become a shard's. The catalog builds the layout, and every job that reads rows follows it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from shardmix.model.manifest import ColumnEntry
from shardmix.storage import disk

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmix.columns.convert import Dictionaries

PROVENANCE = ("_group", "_file", "_row")


class LookedAt(NamedTuple):
    """What some settings read of a row."""

    expressions: list[str]  # SQL
    columns: list[str]  # those that a setting names directly


@dataclass(frozen=True)
class WeaverRules:
    """What `method: weaver` changes about a row's weight, beyond the table."""

    keeps_outside: bool  # A row beyond the edges has the nearest bin.
    base_weight: str | None  # SQL


@dataclass(frozen=True)
class Weights:
    """The result of `reweight`: a weight for each class and bin."""

    classes: dict[str, str | None]  # a condition, or None for the group of that name
    bins: dict[str, list[float]]
    table: list[list[float]] | None = None  # None until the histograms are known
    column: str | None = None  # in which the weights are written
    weaver: WeaverRules | None = None

    @cached_property
    def digest(self) -> str:
        """Part of the keys of scans and shards. The name of the column reaches the latter through the schema."""
        method = [("weaver", self.weaver.keeps_outside, self.weaver.base_weight)] if self.weaver else []
        return disk.digest(list(self.classes.items()), list(self.bins.items()), self.table, *method)

    @cached_property
    def as_array(self) -> "np.ndarray":
        import numpy as np

        return np.array(self.table, np.float32)

    @property
    def bin_count(self) -> int:
        """The bins of all columns are numbered as one flat array of this length, with the last column fastest."""
        return math.prod(len(edges) - 1 for edges in self.bins.values())

    def looks_at(self) -> LookedAt:
        """The expressions and the columns that decide a row's class, bin and weight."""
        texts = [*self.classes.values(), self.weaver.base_weight if self.weaver else None]
        return LookedAt([text for text in texts if text], list(self.bins))


@dataclass(frozen=True)
class Layout:
    """How a source's rows become a shard's rows."""

    inputs: "pa.Schema"  # the one type, across all files, of each source column that is kept or used
    output: "pa.Schema"
    derived: "pa.Schema"
    derive: dict[str, dict[str, str]]  # by group
    reads: list[str]  # the source columns that the output needs
    dictionaries: "Dictionaries"
    provenance: bool = False
    weights: Weights | None = None  # set when the column of weights is added
    # The expressions that may give other values, under these types, than they did in an earlier release.
    revised: frozenset[str] = frozenset()


def column_entries(schema: "pa.Schema") -> list[ColumnEntry]:
    """A schema as the manifest lists it."""
    return [ColumnEntry(field.name, str(field.type), field.nullable) for field in schema]
