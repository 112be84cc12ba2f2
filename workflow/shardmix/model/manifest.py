"""`manifest.json`: all that is known about a published version.

These records are the stored format, which every later release must be able to read. So a field is never renamed or
removed, and a new one needs a default. The manual says which of them are public.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardmix.model.exports import ExportFile, Hdf5Entry
from shardmix.storage.records import OPTIONAL, stored_as

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

# A source's group and name. They decide the split of its rows, so a published file keeps them for good.
Identity = tuple[str, str]


@dataclass(frozen=True)
class ListedFile:
    """What all the files in a manifest have in common."""

    group: str
    name: str
    path: str

    @property
    def identity(self) -> Identity:
        return self.group, self.name


@dataclass(frozen=True)
class SkippedFile(ListedFile):
    """A file that cannot be read."""

    reason: str  # follows the path in a sentence, as in "is empty"


@dataclass(frozen=True)
class KnownFile(ListedFile):
    """A file that is published, or was, with what it can be recognised by when it has moved."""

    bytes: int
    xxh128: str | None
    fingerprint: str


@dataclass(frozen=True)
class ResultEntry:
    """What a transform has made of a source."""

    read: int  # the file's own rows
    checksum: str  # of the result as it is cached
    writer: str  # the libraries that have cached it. Others may store the same rows as other bytes.


@dataclass(frozen=True)
class TransformEntry:
    digest: str  # of the transform's settings, and of the content of its files
    directory: str  # where its relative paths started


@dataclass(frozen=True)
class SourceEntry(KnownFile):
    rows: int  # after any transform
    generation: int
    content_id: str = field(metadata=stored_as("token"))
    # The values of its Hive folders, where those are not the ones in its name.
    partitions: dict[str, str | None] | None = field(default=None, metadata=OPTIONAL, hash=False)
    arrival: int = field(default=0, metadata=OPTIONAL)  # Under `dedupe`, the rows of a source with a lower number win.
    transformed: ResultEntry | None = field(default=None, metadata=OPTIONAL)

    @property
    def file_rows(self) -> int:
        """The rows before any transform."""
        return self.transformed.read if self.transformed else self.rows


@dataclass(frozen=True)
class ColumnEntry:
    name: str
    type: str  # as pyarrow prints it
    nullable: bool


@dataclass
class ShardEntry:
    path: str  # within the version
    rows: int
    groups: dict[str, int]  # the rows of each group
    generation: int
    key: str  # under which the store holds it
    bytes: int
    sha256: str
    # Under `update: append`, it is kept although the sources and settings would now give other rows or values.
    outdated: bool = field(default=False, metadata=OPTIONAL)
    measure: dict[str, float] | None = field(default=None, metadata=OPTIONAL)  # of each group, if the config has one

    @property
    def number(self) -> int:
        """The number in the shard's file name."""
        return int(self.path.removesuffix(".parquet").rpartition("-")[2])

    @property
    def amounts(self) -> Mapping[str, float]:
        """What weights count, for each group: the measure if there is one, and else the rows."""
        return self.measure or self.groups


# A file of a version that has a checksum, and that the store holds under a key.
StoredFile = ShardEntry | ExportFile


@dataclass(frozen=True)
class GroupCounts:
    """The rows of one group in one split."""

    available: int  # offered by the sources
    rows: int  # written, with repeats
    repeats: int
    unused: int
    # If the config has a `measure`: that of the `available` rows, and that of the written ones.
    available_measure: float | None = field(default=None, metadata=OPTIONAL)
    measure: float | None = field(default=None, metadata=OPTIONAL)
    capped: bool = field(default=False, metadata=OPTIONAL)  # whether it would give more without `max_epochs`
    largest_repeat: int | None = field(default=None, metadata=OPTIONAL)  # Under `upsample`, the most copies of a row.

    @property
    def amount(self) -> float:
        """What weights count: the written measure if there is one, and else the written rows."""
        return self.rows if self.measure is None else self.measure

    @property
    def epochs(self) -> float:
        """How many times over the group is written."""
        return self.amount / self.available_measure if self.available_measure else self.rows / max(1, self.available)


@dataclass
class SplitEntry:
    rows: int
    shuffle: str
    groups: dict[str, GroupCounts]
    shards: list[ShardEntry]
    # Under `keep_together`, the size of the entity that a row is in, on average.
    entity_rows: float | None = field(default=None, metadata=OPTIONAL)

    @property
    def measure(self) -> float | None:
        """The total measure of all shards, if the config has a `measure`."""
        totals = [counts.measure for counts in self.groups.values() if counts.measure is not None]
        return sum(totals) if totals else None


@dataclass(frozen=True)
class Generation:
    """The values that a generation was planned with, so that it can be planned again."""

    algorithm: int = 1  # the value of ALGORITHM when it was published
    # By split, the rows of a shard. Where there is none, it is the mean of the first generation's shards.
    shard_rows: dict[str, int] = field(default_factory=dict)
    shard_measure: dict[str, float] = field(default_factory=dict, metadata=OPTIONAL)  # replaces it under `measure`


@dataclass(frozen=True)
class ClosedGenerations:
    """The first generations of a split, which the sources and settings no longer give.

    A corrected reader or expression can cause this. It is then unknown which rows were waiting, so those stay out and
    planning starts afresh with the next generation.
    """

    generations: int
    shards: int
    available: dict[str, int]  # rows by group
    unused: dict[str, int]


@dataclass(frozen=True)
class ClassWeights:
    """One class of `reweight`. The lists are flat, and the last column of the bins varies fastest."""

    histogram: list[int]
    weights: list[float]
    empty_bins: int


@dataclass(frozen=True)
class UpsampledRows:
    """What `upsample` takes of one class in one split. The lists have an entry for each bin, as in `ClassWeights`."""

    split: str
    name: str  # of the class
    group: str | None  # Where groups have weights, each group's part of a class has a record of its own.
    available: list[int]
    rows: list[int]  # written, with repeats
    unique: int  # the rows that are written at least once
    largest_repeat: int  # the most copies of a row


@dataclass(frozen=True)
class ReweightEntry:
    bins: dict[str, list[float]]  # the edges of each column
    classes: dict[str, ClassWeights]
    zero_weight: dict[str, int]  # the rows whose weight is 0, by the reason for that
    upsampled: list[UpsampledRows] = field(default_factory=list, metadata=OPTIONAL)


@dataclass(kw_only=True)
class Manifest:
    version: str
    created: str
    format_version: int
    config: dict[str, Any]  # all settings with their defaults, as the release that wrote it knew them
    schema: list[ColumnEntry]
    cut_flow: dict[str, dict[str, int]]  # for each group, the rows that are left after each step
    splits: dict[str, SplitEntry]
    reweight: ReweightEntry | None = field(default=None, metadata=OPTIONAL)
    sources: list[SourceEntry]
    skipped: list[SkippedFile]
    warnings: list[str]
    libraries: dict[str, str]
    files: list[str]  # those of the version that have no checksum

    # The first manifests of format version 1 lack the fields below.
    generations: list[Generation] = field(default_factory=list)
    closed: dict[str, ClosedGenerations] = field(default_factory=dict, metadata=OPTIONAL)  # by split
    departed: list[KnownFile] = field(default_factory=list)  # files that have left, and whose names stay reserved
    scanned_types: str | None = None  # the Arrow schema under which rows were selected and split, in base64
    transforms: dict[str, TransformEntry] = field(default_factory=dict, metadata=OPTIONAL)  # by group
    hdf5: Hdf5Entry | None = field(default=None, metadata=OPTIONAL)

    @property
    def shards(self) -> list[ShardEntry]:
        """The shards of all splits, in order."""
        return [shard for split in self.splits.values() for shard in split.shards]

    def sources_by_identity(self) -> dict[Identity, SourceEntry]:
        return {entry.identity: entry for entry in self.sources}

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.schema]

    @property
    def export_files(self) -> list[ExportFile]:
        return [*self.hdf5.files, *self.hdf5.dicts] if self.hdf5 else []

    @property
    def stored_files(self) -> list[StoredFile]:
        return [*self.shards, *self.export_files]

    @property
    def folders(self) -> list[str]:
        """The folders within the version: those of the splits, the plots and the export. Inner ones come first."""
        paths = [*self.files, *(file.path for file in self.export_files)]
        return [*self.splits, *sorted({path.rpartition("/")[0] for path in paths if "/" in path}, reverse=True)]
