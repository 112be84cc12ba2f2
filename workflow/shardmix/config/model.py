"""The one model of the config. Validation, the JSON schema and the reference all come from it."""

import re
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shardmix.config.values import Count, CountOrAuto, Dtype, Duration, Exact, Interval, Share, Size, Text, Texts, Whole
from shardmix.errors import did_you_mean
from shardmix.plan.quotas import MAX_SHARDS

MAX_FILES = 1_000_000
MIN_MEMORY = 300_000_000
ALL_ROWS = (Fraction(0), Fraction(1))
Shuffle = Literal["ranges", "global", "none"]
_LEVELS = {"zstd": (1, 22), "gzip": (0, 9), "brotli": (0, 11)}


def refuse(condition: object, message: str) -> None:
    if condition:
        raise ValueError(message)


def _tab(value: object) -> object:
    return "\t" if value in ("tab", "\\t") else value


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [f"unknown key '{key}'. {did_you_mean(str(key), keys)}" for key in data if key not in keys]
            refuse(unknown, " ".join(unknown))
        return data


class Read(Section):
    separator: Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_tab)] | None = None
    """CSV: the character between values. Found from the file by default."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark."""
    encoding: Text | None = None
    """CSV and JSON Lines: by default UTF-8 or UTF-16, and else Windows-1252."""
    header: bool | None = None
    """CSV: `false` if the first row is data. The columns are then `column_0`, `column_1` and so on."""
    skip_rows: Annotated[Whole, Field(ge=0)] | None = None
    """CSV: the lines above the header."""
    null_values: list[str] | None = None
    """CSV: the spellings of null. By default an empty cell, and among numbers also `NA`, `null` and the like."""
    dtypes: dict[Text, Dtype] | None = None
    """CSV and JSON Lines: types for some columns, such as `string`, `int32`, `float32`, `date32` or `timestamp[ms]`."""
    axis: Whole | None = None
    """npy, npz and HDF5: the axis along which arrays are joined. 0 unless given."""
    dataset: Texts | None = None
    """npz and HDF5: the arrays to read, or their folder. All by default."""
    tree: Text | None = None
    """ROOT: the tree to read, where a file has several."""

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            refuse(True, f"there is no encoding called '{self.encoding}'")
        return self

    @cached_property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Group(Section):
    files: Texts
    """A glob, a folder or a list of them. `**`, `{a,b}`, `{0000..0199}`, `~` and `$VARIABLE` work."""
    weight: Share | None = None
    """The group's share of the mix. Give it for all groups or none. Without it every row is used once."""
    where: Text | None = None
    """A selection on top of the global one."""
    derive: dict[Text, Text] = {}
    """New columns for this group. They override global ones, and every group must end up with the same names."""
    load_range: Interval | None = None
    """Replaces the global `load_range`."""
    format: Literal["parquet", "arrow", "npy", "npz", "hdf5", "root", "csv", "tsv", "ecsv", "jsonl", "image"] | None = (
        None
    )
    """`parquet`, `arrow`, `npy`, `npz`, `hdf5`, `root`, `csv`, `tsv`, `ecsv`, `jsonl` or `image`."""
    read: Read = Read.model_construct()
    """The format's options."""

    @model_validator(mode="after")
    def _plain_addresses(self) -> Self:
        for text in self.files:
            refuse(
                re.match(r"\w+://([^/]*[@:]|.*\?\w+=)", text),
                "an address must hold no credentials or options: use the AWS settings",
            )
            refuse(re.match(r"(?!s3:)\w+://", text), "files must be on a disk or at s3://")
        return self


class Shards(Section):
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


class Split(Section):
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
        return self


class Reweight(Section):
    classes: dict[Text, Text] | None = None
    """Class names and their SQL conditions. By default each group is a class."""
    bins: dict[Text, list[Exact]]
    """One to three columns with their bin edges. A bin holds its lower edge, and the last its upper one too."""
    target: Text = "flat"
    """`flat`, or the class whose shape the others take."""
    mode: Literal["column", "resample"] = "column"
    """`column` adds `_weight`, from 0 to 1. `resample` keeps each row with that probability instead."""
    class_weights: dict[Text, Share] = {}
    """The relative total weight of classes. A class that is not named has 1."""
    max_weight: Share | None = None
    """Caps a row's weight at this multiple of the mean weight of its class."""

    @model_validator(mode="after")
    def _edges(self) -> Self:
        refuse(not 1 <= len(self.bins) <= 3, "bins takes one to three columns")
        for column, edges in self.bins.items():
            rising = len(edges) > 1 and all(low < high for low, high in pairwise(edges))
            refuse(not rising, f"the bins of '{column}' need two or more rising edges")
        return self


class Parquet(Section):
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


class Execution(Section):
    memory: Size = "2GB"  # type: ignore[assignment]
    """The most resident memory of one job."""
    threads: CountOrAuto = "auto"
    """Threads of one job. Fewer are used where the memory would not hold them."""
    nodes: CountOrAuto = "auto"
    """Packs each stage into this many batches of equal cost."""
    iterations_per_job: CountOrAuto = "auto"
    """Shards that one job writes. `auto` joins neighbours where that saves start-up or decoding."""
    scratch: Text | None = None
    """A folder for temporary data that all nodes share. By default it is inside `output`."""

    @model_validator(mode="after")
    def _possible(self) -> Self:
        refuse(self.memory < MIN_MEMORY, f"memory is {self.memory:,} bytes, and a job needs 300MB at least")
        both = "auto" not in (self.nodes, self.iterations_per_job)
        refuse(both, "nodes and iterations_per_job both decide the number of jobs: give one")
        return self


def _as_group(value: object) -> object:
    return value if isinstance(value, dict | Group) else {"files": value}


class Config(Section):
    groups: dict[Text, Annotated[Group, BeforeValidator(_as_group, json_schema_input_type=Texts | Group)]]
    """Named lists of source files. A glob, a folder or a list stands for `{files: …}`."""
    output: Text
    """The folder for versions and work files. It must lie outside the sources' folders."""
    seed: Whole = 0
    """Decides the order of files and rows, and which rows a subset takes. It never moves a row between splits."""
    shards: Shards = Shards.model_construct()
    """How many shards each split gets."""
    shuffle: Shuffle = "ranges"
    """`ranges` shuffles a run of rows from each group together. `global` samples whole groups. `none` keeps order."""
    file_order: Literal["shuffled", "sorted"] = "shuffled"
    """The order of files within a group. It is always `sorted` under `shuffle: none`."""
    cuts: Literal["rows", "weaver", "catboost", "catboost_old"] = "rows"
    """`rows` balances to within one row. The others cut as weaver or CatBoost does."""
    load_range: Interval = ALL_ROWS
    """The part of every file to use, as exact decimals."""
    columns: Texts | None = None
    """Names or patterns of the columns to keep. All by default."""
    exclude_columns: Texts | None = None
    """Names or patterns of the columns to drop."""
    schema_rule: Literal["strict", "union", "common"] = Field("strict", alias="schema")
    """For a column that only some files have: `strict` refuses, `union` fills in nulls and `common` drops it."""
    where: Text | None = None
    """Keeps the rows that meet this polars SQL condition. A comparison with a NaN or a null is never met."""
    derive: dict[Text, Text] = {}
    """New columns and their polars SQL expressions. Later ones, and all conditions, can use them."""
    provenance: bool = False
    """Adds the columns `_group`, `_file` and `_row`."""
    on_bad_file: Literal["fail", "skip"] = "fail"
    """`skip` passes over unreadable files and lists them in the manifest."""
    total_rows: CountOrAuto = "auto"
    """Rows to write, shared by the splits that are not `natural`. `auto` is the most that repeats no row."""
    keep_together: Text | None = None
    """Rows of a group with the same value in this column stay adjacent, in order, in one shard."""
    stratify: Text | None = None
    """Gives each shard its share of every value of this column. Needs `shuffle: global`."""
    split_key: Text | None = None
    """No value of this column is in two splits. It defaults to `keep_together`."""
    splits: dict[Text, Split] | None = None
    """Named parts of the output. Without them everything is `train`."""
    folds: Count | None = None
    """Instead of `splits`: equal parts called `fold0`, `fold1` and so on."""
    reweight: Reweight | None = None
    """Evens out the distributions of classes over binned columns."""
    parquet: Parquet = Parquet.model_construct()
    """How shards are encoded."""
    list_stats: bool = False
    """Adds the columns that are lists of numbers to `stats.json`. Scalar columns are always there."""
    update: Literal["rebuild", "append"] = "rebuild"
    """`rebuild` mixes all files again when something changes. `append` mixes only new files, into new shards."""
    settle: Duration = "0s"  # type: ignore[assignment]
    """Leaves files that were modified more recently than this for the next run."""
    keep_versions: Count = 2
    """How many of the latest versions stay on disk. Pinned ones stay as well."""
    allow_shrink: bool = False
    """Publishes even though a source of the current version has vanished or turned bad."""
    execution: Execution = Field(default_factory=Execution)
    """How the work is done. It never changes a byte of a shard."""

    @property
    def all_splits(self) -> dict[str, Split]:
        if self.folds:
            return {f"fold{k}": Split(fraction=Fraction(1, self.folds)) for k in range(self.folds)}
        return self.splits or {"train": Split(load_range=ALL_ROWS)}

    @property
    def weighted(self) -> bool:
        return any(group.weight for group in self.groups.values())

    @property
    def resamples(self) -> bool:
        return self.reweight is not None and self.reweight.mode == "resample"

    def shuffle_of(self, split: Split) -> Shuffle:
        return split.shuffle or self.shuffle

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _groups(self) -> Self:
        refuse(not self.groups, "groups is empty: name at least one, such as groups: {QCD: data/QCD_*.parquet}")
        refuse("://" in self.output + (self.execution.scratch or ""), "output and scratch must be on a disk")
        bare = [name for name, group in self.groups.items() if not group.weight]
        refuse(self.weighted and bare, f"give a weight to all groups or none. These have none: {', '.join(bare)}")
        appends = self.update == "append" and self.total_rows != "auto"
        refuse(appends, "update: append cannot keep a fixed total_rows: remove one of them")
        return self

    @model_validator(mode="after")
    def _splits(self) -> Self:
        refuse(self.folds and self.splits, "give splits or folds, not both")
        refuse(self.folds and not 2 <= self.folds <= 1000, "folds goes from 2 to 1,000")
        refuse(self.split_key and not (self.folds or self.splits), "split_key needs splits or folds")
        for name in self.all_splits:
            valid = re.fullmatch(r"\w+", name, re.ASCII)
            refuse(not valid, f"the split '{name}' names a folder: use only letters, digits and _")
        total = sum(split.fraction or 0 for split in self.all_splits.values())
        refuse(total > 1, f"the fractions of the splits add up to {float(total):g}, which is more than 1")
        natural = all(split.natural for split in self.all_splits.values())
        refuse(natural and self.total_rows != "auto", "total_rows has no effect when every split is natural")
        return self

    @model_validator(mode="after")
    def _pairs(self) -> Self:
        shuffles = {self.shuffle_of(split) for split in self.all_splits.values()}
        refuse(self.stratify and "global" not in shuffles, "stratify needs shuffle: global")
        refuse(self.stratify and self.cuts != "rows", f"stratify needs cuts: rows, not {self.cuts}")
        if self.keep_together:
            refuse(self.stratify, "stratify would divide the entities of keep_together: remove one of them")
            refuse(self.resamples, "resampling would divide the entities of keep_together: use reweight.mode: column")
            refuse(self.cuts == "weaver", "cuts: weaver would divide the entities of keep_together: use cuts: rows")
        return self

    @model_validator(mode="after")
    def _reweight(self) -> Self:
        if self.reweight is None:
            return self
        refuse("train" not in self.all_splits, "reweight takes its histograms from a split called train, so no folds")
        classes = list(self.reweight.classes or self.groups)
        named = [*self.reweight.class_weights, *([] if self.reweight.target == "flat" else [self.reweight.target])]
        for name in named:
            refuse(name not in classes, f"reweight has no class '{name}'. {did_you_mean(name, classes)}")
        refuse(
            self.resamples and self.weighted and self.reweight.classes,
            "group weights would undo the resampling of classes: use reweight.class_weights instead",
        )
        return self
