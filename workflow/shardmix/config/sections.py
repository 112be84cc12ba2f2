"""The nested parts of the config, such as a group or a split, each with the checks that need no other part.

`model.py` joins them into `Config`. The text below each field is its entry in the reference that `make docs` writes.
"""

import json
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from shardmix.config.base import ConfigSection, refuse
from shardmix.config.formats import FORMATS
from shardmix.config.storage import Storage, refuse_secrets
from shardmix.config.values import (
    CastType,
    Count,
    CountOrAuto,
    Dtype,
    Duration,
    Exact,
    Interval,
    Share,
    Size,
    Text,
    Texts,
    Whole,
)
from shardmix.plan.quotas import MAX_SHARDS

MIN_MEMORY = 300_000_000
Shuffle = Literal["ranges", "global", "none"]
_LEVELS = {"zstd": (1, 22), "gzip": (0, 9), "brotli": (0, 11)}

if TYPE_CHECKING:
    FormatName = str  # A type checker cannot follow a Literal that is computed.
else:
    FormatName = Literal[tuple(FORMATS)]


def _one_of(names: list[str]) -> str:
    """The description of a setting that takes one of these names."""
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} or {last}."


def _tab(value: object) -> object:
    """Let a tab be spelt `tab` or `\\t`."""
    return "\t" if value in ("tab", "\\t") else value


def _at_least_one(epochs: Fraction) -> Fraction:
    refuse(epochs < 1, "should be 1 or more. To use a part of a group, lower its weight or give it a load_range")
    return epochs


class Read(ConfigSection):
    separator: Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_tab)] | None = None
    """CSV: the character between values. Found from the file by default."""
    quote: Literal['"', "'", "none"] | None = None
    """CSV: the character that encloses values. With `none`, quotes are plain text. Unless it is set, `"` is assumed,
    with a warning where that seems to join rows."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark. With `,`, a value such as `1.200` is 1200."""
    encoding: Text | None = None
    """CSV and JSON: by default UTF-8, UTF-16, or else Windows-1252 with a warning."""
    header: bool | None = None
    """CSV: `false` if the first row is data. The columns are then `column_0`, `column_1` and so on."""
    skip_rows: Annotated[Whole, Field(ge=0)] | None = None
    """CSV: the lines above the header."""
    null_values: list[str] | None = None
    """CSV: the spellings of null. By default an empty cell, and among numbers also `NA`, `null` and the like."""
    dtypes: dict[Text, Dtype] | None = None
    """CSV and JSON: types for some columns, such as `string`, `int32`, `float32`, `date32` or `timestamp[ms]`.
    In JSON, `meta.score` names a nested key."""
    axis: Whole | None = None
    """npy, npz and HDF5: the axis along which arrays are joined. 0 unless given."""
    dataset: Texts | None = None
    """npz and HDF5: the arrays to read, or their folder. All by default."""
    tree: Text | None = None
    """ROOT: the tree to read, where a file has several."""
    hive: Literal["pattern", "path"] = "pattern"
    """Any format: where folders such as `year=2024` become columns. `pattern`, the default, takes those below the fixed
    part of the pattern, and `path` takes all."""

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            refuse(True, f"there is no encoding called '{self.encoding}'")
        return self

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options that are set and are meant for a reader."""
        return self.model_dump(exclude_none=True, exclude={"hive"})


class Transform(ConfigSection):
    function: Text
    """`FILE.py:NAME` or `MODULE:NAME`, a function or a class that takes a batch of rows and returns one."""
    args: dict[str, JsonValue] = Field({})
    """Keyword arguments for the function, or for making the class."""
    columns: Texts | None = None
    """Names or patterns of the columns that it is given. All by default."""
    input: Literal["polars", "arrow", "awkward"] = "polars"
    """The form in which it is given a batch. It may return any of them."""
    depends: Texts | None = None
    """Further files or folders that it uses. An edit to one makes it run again."""

    @property
    def names_file(self) -> bool:
        """Whether `function` names a file, and not a module."""
        return self.function.rpartition(":")[0].endswith(".py")

    @model_validator(mode="after")
    def _check_function_and_args(self) -> Self:
        place, _, name = self.function.rpartition(":")
        is_module = all(part.isidentifier() for part in place.split("."))
        is_valid = name.isidentifier() and (self.names_file or is_module)
        refuse(not is_valid, "should name a function as steps.py:NAME, or as MODULE:NAME")
        try:
            json.dumps(self.args, allow_nan=False)
        except ValueError:
            refuse(True, "args can hold only finite numbers, since the manifest keeps them as JSON")
        return self


def _as_transform(value: object) -> object:
    """Let the name of a function stand for a transform that has only that."""
    return {"function": value} if isinstance(value, str) else value


TransformSetting = Annotated[Transform, BeforeValidator(_as_transform, json_schema_input_type=str | Transform)]


class Group(ConfigSection):
    files: Texts
    """A glob, a folder or a list of them. `**`, `{a,b}`, `{0000..0199}`, `~` and `$VARIABLE` work. They may
    lie at `s3://`, `gs://`, `hf://`, `https://` or `root://`."""
    weight: Share | None = None
    """The group's share of the mix. Give it for all groups or none. Without it every row is used once."""
    max_epochs: Annotated[Exact, AfterValidator(_at_least_one)] | None = None
    """The group is written at most this many times over, and the others fill the total in its place."""
    where: Text | None = None
    """A selection on top of the global one."""
    derive: dict[Text, Text] = Field({})
    """New columns for this group. They override global ones, and every group must end up with the same names."""
    load_range: Interval | None = None
    """Replaces the global `load_range`."""
    format: FormatName | None = Field(None, description=_one_of(list(FORMATS)))
    read: Read = Read.model_construct()
    """The format's options."""
    storage: Storage = Storage.model_construct()
    """How remote files are reached. It never holds a secret, and changes no shard."""
    rename: dict[Text, Text] = Field({})
    """New names for this group's columns. They are added to the global ones, and override them."""
    cast: dict[Text, CastType] = Field({})
    """Types for this group's columns. They are added to the global ones, and override them."""
    transform: TransformSetting | None = None
    """Replaces the global `transform`."""

    @model_validator(mode="after")
    def _plain_addresses(self) -> Self:
        self.storage.check(self.files)
        return self


class Shards(ConfigSection):
    count: Count | None = None
    """The number of shards."""
    rows: Count | None = None
    """The most rows in a shard."""
    size: Size | None = None
    """The size of a shard on disk, estimated from the sources. 512MB unless `count` or `rows` is given."""
    multiple_of: Count = 1
    """Rounds the number of shards up, for example to GPUs times loader workers."""

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        refuse([self.count, self.rows, self.size].count(None) < 2, "give only one of count, rows and size")
        refuse(max(self.count or 0, self.multiple_of) > MAX_SHARDS, f"the limit is {MAX_SHARDS:,} shards")
        return self


class Split(ConfigSection):
    fraction: Share | None = None
    """Takes this share of the rows by a stable hash. Fractions take their intervals in the order written."""
    where: Text | None = None
    """Takes the rows that meet this SQL condition."""
    files: Texts | None = None
    """Takes the files that match these globs, by their path or by their name within the group."""
    load_range: Interval | None = None
    """Takes this part of every file, relative to the group's `load_range`."""
    shards: Shards | None = None
    """Replaces the global `shards`."""
    shuffle: Shuffle | None = None
    """Replaces the global `shuffle`."""
    natural: bool = False
    """Keeps the split's own proportions: no group weights, no `total_rows` and no resampling."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        rules = [self.fraction, self.where, self.files, self.load_range]
        refuse(rules.count(None) != 3, "give exactly one of fraction, where, files and load_range")
        for text in self.files or ():
            refuse_secrets(text)
        return self


class Parquet(ConfigSection):
    compression: Literal["zstd", "snappy", "gzip", "lz4", "brotli", "none"] = "zstd"
    """The codec."""
    level: Whole | None = None
    """The level of zstd (1 to 22), gzip (0 to 9) or brotli (0 to 11). 1 unless given."""
    row_group_rows: CountOrAuto = "auto"
    """Rows in a row group. `auto` aims at 16 MB in memory."""

    @model_validator(mode="after")
    def _level(self) -> Self:
        if self.level is not None:
            refuse(self.compression not in _LEVELS, f"{self.compression} has no levels: remove level")
            low, high = _LEVELS[self.compression]
            refuse(not low <= self.level <= high, f"the level of {self.compression} goes from {low} to {high}")
        return self

    @property
    def codec_level(self) -> int | None:
        return 1 if self.level is None and self.compression in _LEVELS else self.level


class Execution(ConfigSection):
    memory: Size = "2GB"  # type: ignore[assignment]
    """The most resident memory of one job."""
    threads: CountOrAuto = "auto"
    """Threads of one job. Fewer are used where the memory would not hold them."""
    nodes: CountOrAuto = "auto"
    """Packs each stage into this many batches of equal cost. Give this or `iterations_per_job`, not both."""
    iterations_per_job: CountOrAuto = "auto"
    """Shards that one job writes. `auto` joins neighbours where that saves start-up or decoding. Give this or
    `nodes`, not both."""
    scratch: Text | None = None
    """A folder for temporary data that all nodes share. By default it is inside `output`."""
    stuck_after: Duration = "12h"  # type: ignore[assignment]
    """A run that finds the output held by one with no progress for this long exits with 1 instead of 75."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        refuse(self.memory < MIN_MEMORY, f"memory is {self.memory:,} bytes, and a job needs 300MB at least")
        both = "auto" not in (self.nodes, self.iterations_per_job)
        refuse(both, "nodes and iterations_per_job both decide the number of jobs: give one")
        return self
