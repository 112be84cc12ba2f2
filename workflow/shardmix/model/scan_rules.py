"""What the config asks of each source's rows, in a form that a job can carry."""

import hashlib
from dataclasses import dataclass

import numpy as np

from shardmix.errors import InputError
from shardmix.model.layout import LookedAt, Weights
from shardmix.model.sources import Source
from shardmix.storage.packs import StoredArray

HASH_RANGE = 1 << 53  # Splits by fraction divide the numbers below this among themselves.
MAX_STRATA = 10_000
DRAW = np.dtype([("code", "<i8"), ("rows", "<i8"), ("copies", "<i8")])


@dataclass(frozen=True)
class SplitRule:
    """A row is in the split if its hash is in `hashes`, if it meets `where`, or if it is among `rows`."""

    name: str
    hashes: tuple[int, int] | None = None
    where: str | None = None
    rows: tuple[int, int] | None = None
    stratified: bool = False
    resampled: bool = False


@dataclass(frozen=True)
class ScanRules:
    """What decides the fate of the rows of one source."""

    rows: tuple[int, int]  # the load_range
    conditions: dict[str, str]  # by the name of their setting
    derive: dict[str, str]
    splits: list[SplitRule]
    split_key: str | None = None
    check_keys: bool = False
    entity_key: str | None = None
    stratify: str | None = None
    weights: Weights | None = None
    seed: int | None = None  # set only for resampling, so that a new seed needs no other scan
    measure: str | None = None
    dedupe: tuple[str, ...] = ()  # the columns that are compared. They need not pass through polars.

    @property
    def needs_scan(self) -> bool:
        by_value = any(split.rows is None for split in self.splits)
        by_key = self.check_keys or self.entity_key or self.stratify
        return bool(by_value or by_key or self.conditions or self.weights or self.measure or self.dedupe)

    def looks_at(self) -> LookedAt:
        """The expressions and the named columns that decide a row's fate."""
        texts, names = self.weights.looks_at() if self.weights else ([], [])
        texts += [*self.conditions.values(), *(split.where for split in self.splits if split.where)]
        texts += [self.measure] if self.measure else []
        names += [name for name in (self.split_key, self.entity_key, self.stratify) if name]
        return LookedAt(texts, names)

    @property
    def expressions(self) -> list[str]:
        """All that a scan computes."""
        return [*self.looks_at().expressions, *self.derive.values()]

    def columns_for(self, texts: list[str], names: list[str]) -> set[str]:
        """The columns that these expressions and names use, also by way of derived ones."""
        from shardmix.columns import sql

        used = {*names, *(name for text in texts for name in sql.columns(text))}
        for name, text in reversed(self.derive.items()):
            used.update(sql.columns(text) if name in used else ())
        return used

    def derived_for(self, texts: list[str], names: list[str]) -> dict[str, str]:
        """The derived columns that these expressions and names need."""
        used = self.columns_for(texts, names)
        return {name: text for name, text in self.derive.items() if name in used}


@dataclass(frozen=True)
class KeptRows:
    """The rows of a unit that meet the conditions, and that `dedupe` does not drop."""

    digest: str  # of the bits
    bits: StoredArray  # one for each row, as `np.packbits` gives them

    def among(self, start: int, count: int) -> np.ndarray:
        """Give a mask of `count` rows from `start` on, where the unit's first row is 0."""
        bits = np.unpackbits(self.bits.load(start // 8, (start + count + 7) // 8))
        return bits[start % 8 :][:count].astype(bool)


@dataclass(frozen=True, eq=False)
class Draws:
    """Under `upsample`, how many copies the rows of a unit make in each of its cells."""

    seed: int
    cells: np.ndarray  # of the type DRAW, sorted by code

    @property
    def digest(self) -> str:
        return f"{self.seed} {hashlib.sha256(self.cells.tobytes()).hexdigest()}"


@dataclass(frozen=True)
class ScanUnit:
    """Rows that are scanned together. Their bounds never depend on `execution`."""

    key: str  # of its result in the cache. It is empty if the footer alone tells all.
    source: Source
    start: int
    stop: int
    rules: ScanRules
    columns: list[str]
    kept: KeptRows | None = None  # Under `dedupe` it takes the place of the conditions.
    draws: Draws | None = None  # set for the second scan of `upsample`


def in_two_splits(source: Source, row: int, first: str, second: str) -> InputError:
    return InputError(
        f"Row {row:,} of {source.path} matches the splits '{first}' and '{second}'. Make their rules exclusive."
    )


def too_many_strata(column: str) -> InputError:
    return InputError(f"stratify: '{column}' has too many values: the limit is {MAX_STRATA:,}. Bin it with derive.")
