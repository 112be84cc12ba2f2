"""How a source's columns become a shard's. The catalog builds the layout, and every job that reads rows follows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from shardmix.model.manifest import ColumnEntry
from shardmix.storage import disk

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmix.columns.convert import Dictionaries

PROVENANCE = ("_group", "_file", "_row")
WEIGHT = "_weight"


@dataclass(frozen=True)
class Weights:
    """The result of `reweight`: a weight for each class and bin."""

    classes: dict[str, str | None]  # a condition, or None for the group of that name
    bins: dict[str, list[float]]
    table: list[list[float]] | None = None  # None until the histograms are known

    @cached_property
    def digest(self) -> str:
        """Part of the keys of scans and shards."""
        return disk.digest(list(self.classes.items()), list(self.bins.items()), self.table)

    def looks_at(self) -> tuple[list[str], list[str]]:
        """The conditions and the columns that decide a row's class and bin."""
        return [text for text in self.classes.values() if text], list(self.bins)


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
    weights: Weights | None = None  # set when `_weight` is added
    # The expressions that may give other values, under these types, than they did in an earlier release.
    revised: frozenset[str] = frozenset()


def column_entries(schema: "pa.Schema") -> list[ColumnEntry]:
    """A schema as the manifest lists it."""
    return [ColumnEntry(field.name, str(field.type), field.nullable) for field in schema]
