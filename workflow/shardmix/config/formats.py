"""The table of input formats. To add one, write its reader and give it a line here, as CONTRIBUTING.md shows.

The config takes the values of a group's `format` from this table, discovery the extensions, and jobs the readers. It is
plain data and names each reader by its import path, so that a reader's libraries are loaded only when it is needed.
"""

from typing import NamedTuple


class Format(NamedTuple):
    """What must be known about a format before any of its files is opened."""

    # The reader's class, as `module:Class` below `shardmix.formats`.
    reader: str
    # In lower case and without the dot.
    extensions: list[str]
    # The keys of a group's `read` that reach the reader in `Source.options`. Each is a field of `sections.Read`.
    options: tuple[str, ...] = ()
    # A name may end in a further extension such as `.gz`, and the reader then unpacks the file.
    compressible: bool = False
    # A file may take values from other files, so discovery asks the reader for its `links`.
    may_link: bool = False
    # A file may have columns that cannot be read, so the reader is asked for its `unreadable_columns`.
    may_omit: bool = False
    # The reader is given the name of the file's folder as the option `label`.
    labelled_by_folder: bool = False

    # A job must go through each file before the run can be planned. The reader is then an `Ingester`.
    ingested: bool = False
    # The work of that for each byte of a file, which decides how many files one job takes. Converting text costs 8.
    ingest_cost: int = 8
    # Raise this when an `Ingester` would make other rows of the same file, so that no cache serves the old ones.
    revision: int = 0


def _text(reader: str, extensions: list[str], options: tuple[str, ...]) -> Format:
    return Format(reader, extensions, options, compressible=True, ingested=True, revision=1)


_CSV_OPTIONS = ("separator", "quote", "decimal", "encoding", "header", "skip_rows", "null_values", "dtypes")
_IMAGE_EXTENSIONS = ["jpg", "jpeg", "png", "gif", "bmp", "webp", "tif", "tiff", "ppm"]

FORMATS = {
    "parquet": Format("parquet.reader:ParquetReader", ["parquet", "parq", "pq"]),
    "arrow": Format("ipc:ArrowReader", ["arrow", "arrows", "feather", "ipc"]),
    "npy": Format("arrays.npy:NpyReader", ["npy"], ("axis",)),
    "npz": Format("arrays.npy:NpzReader", ["npz"], ("axis", "dataset")),
    "hdf5": Format("arrays.hdf5:Hdf5Reader", ["h5", "hdf5", "hdf", "he5"], ("axis", "dataset"), may_link=True),
    "root": Format("root.reader:RootReader", ["root"], ("tree",), may_omit=True),
    "csv": _text("text.delimited:DelimitedReader", ["csv"], _CSV_OPTIONS),
    "tsv": _text("text.delimited:DelimitedReader", ["tsv", "tab"], _CSV_OPTIONS),
    "ecsv": _text("text.delimited:DelimitedReader", ["ecsv"], _CSV_OPTIONS),
    "jsonl": _text("text.jsonl:JsonReader", ["jsonl", "ndjson", "json"], ("encoding", "dtypes")),
    "image": Format("image:ImageReader", _IMAGE_EXTENSIONS, labelled_by_folder=True, ingested=True, ingest_cost=1),
}
