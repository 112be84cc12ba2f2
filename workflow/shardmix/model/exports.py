"""The records of `export.hdf5`. All but the receipt and its counts are part of the manifest's stored format."""

from dataclasses import dataclass, field

from shardmix.columns.summary import ColumnSummary
from shardmix.storage.records import OPTIONAL

FOLDER = "hdf5"  # within a version
VALID = "valid"  # the field that tells a collection's entries from its padding


@dataclass(frozen=True)
class ExportField:
    """A field of a compound dataset, and where its values are in a shard."""

    name: str
    type: str  # as NumPy calls it
    column: str
    members: list[str] = field(default_factory=list, metadata=OPTIONAL)  # its path through the column's structs
    classes: list[str] = field(default_factory=list, metadata=OPTIONAL)  # Only a label has any.

    @property
    def origin(self) -> str:
        """What the config and messages call it."""
        return ".".join([self.column, *self.members])


@dataclass(frozen=True)
class ExportDataset:
    """One record for each row or, in a collection, `length` of them. A collection's last field is `valid`."""

    name: str
    length: int | None
    fields: list[ExportField]  # all but a collection's `valid`
    valid: ExportField | None  # Without one, every entry of the lists is valid.

    @property
    def stored_fields(self) -> list[ExportField]:
        """The fields whose values are in the shards."""
        return [*self.fields, self.valid] if self.valid else self.fields

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.column for each in self.stored_fields))


@dataclass
class ExportFile:
    path: str  # within the version
    key: str  # under which the store holds it
    bytes: int
    sha256: str


@dataclass
class Hdf5Entry:
    datasets: list[ExportDataset]
    files: list[ExportFile]  # one for each shard, in their order
    dicts: list[ExportFile]  # norm_dict.yaml and class_dict.yaml
    entries: dict[str, dict[str, int]]  # by collection and split: the valid entries that were written
    cut: dict[str, dict[str, int]]  # likewise, the valid entries that `length` has cut off


@dataclass(frozen=True)
class DatasetCounts:
    """What one dataset of one file holds. Padding and entries that are not valid count nowhere."""

    entries: int
    cut: int
    statistics: dict[str, ColumnSummary]  # of each field but the labels
    classes: dict[str, list[int]]  # of each label, the entries of each class
    nulls: dict[str, int]  # by field


@dataclass(frozen=True)
class ExportReceipt:
    """The record of a finished HDF5 file. It lies beside that file in the store."""

    bytes: int
    sha256: str
    shard_sha256: str  # of the shard that it was made from
    datasets: dict[str, DatasetCounts]
    libraries: dict[str, str]
