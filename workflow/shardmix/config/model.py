"""The model of the config, with its top-level settings. The nested ones are in `sections` and beside it.

Validation, the JSON schema and the reference all come from it, so the docstring of a setting is shown to users.
"""

from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardmix.config import combinations
from shardmix.config.base import ConfigSection, refuse
from shardmix.config.bins import Edges
from shardmix.config.export import Export
from shardmix.config.reweighting import Reweight
from shardmix.config.sections import (
    Execution,
    Group,
    Parquet,
    Shards,
    Shuffle,
    Split,
    Transform,
    TransformSetting,
)
from shardmix.config.storage import UploadAddress
from shardmix.config.values import CastType, Count, CountOrAuto, Duration, Interval, Share, Text, Texts, Whole
from shardmix.storage import access, files

MAX_FILES = 1_000_000
ALL_ROWS = (Fraction(0), Fraction(1))


def _as_group(value: object) -> object:
    """Let a pattern, or a list of them, stand for a group that has only `files`."""
    return value if isinstance(value, dict | Group) else {"files": value}


def _as_histograms(value: object) -> object:
    """Let a name, or a list of them, stand for histograms whose bins are left to shardmix."""
    names = value if isinstance(value, list) else [value]
    return dict.fromkeys(names) if all(isinstance(name, str | int) for name in names) else value


_Histograms = dict[Text, Edges | None]


class Config(ConfigSection):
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
    rename: dict[Text, Text] = Field({})
    """New names for columns, as in `{content: text}`. All other settings use the new names."""
    cast: dict[Text, CastType] = Field({})
    """Types for columns, or for the values in their lists. A value that would change is refused, but floats may be
    rounded to narrower ones."""
    transform: TransformSetting | None = None
    """Python code that makes other rows and columns of each file's, as in `steps.py:tokenise`. It runs in jobs."""
    columns: Texts | None = None
    """Names or patterns of the columns to keep. All by default."""
    exclude_columns: Texts | None = None
    """Names or patterns of the columns to drop."""
    schema_rule: Literal["strict", "union", "common"] = Field("strict", alias="schema")
    """For a column that only some files have: `strict` refuses, `union` fills in nulls and `common` drops it."""
    where: Text | None = None
    """Keeps the rows that meet this polars SQL condition. A comparison with a NaN or a null is never met."""
    derive: dict[Text, Text] = Field({})
    """New columns and their polars SQL expressions. Later ones, and all conditions, can use them."""
    dedupe: Texts | None = None
    """Of selected rows that are equal in these columns the first stays, in the order of groups and files."""
    provenance: bool = False
    """Adds the columns `_group`, `_file` and `_row`."""
    on_bad_file: Literal["fail", "skip"] = "fail"
    """`skip` passes over unreadable files and lists them in the manifest."""
    total_rows: CountOrAuto = "auto"
    """Rows to write, shared by the splits that are not `natural`. `auto` is the most that repeats no row."""
    measure: Text | None = None
    """A polars SQL expression, such as a row's tokens. Weights, `total` and the cuts count it instead of rows."""
    total: Share | None = None
    """With `measure`: how much of it to write, in place of `total_rows`. By default the most that repeats no row."""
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
    histograms: Annotated[_Histograms, BeforeValidator(_as_histograms, json_schema_input_type=Texts | _Histograms)] = (
        Field({})
    )
    """Columns to count by split and class, for `stats.json` and the report. A mapping also gives their bins."""
    export: Export | None = None
    """Further forms in which the shards are written."""
    upload: UploadAddress | None = None
    """Where each published version is copied to, as in `s3://bucket/prefix` or `gs://bucket/prefix`."""
    parquet: Parquet = Parquet.model_construct()
    """How shards are encoded."""
    list_stats: bool = False
    """Adds the columns that are lists of numbers to `stats.json`. Scalar columns are always there."""
    update: Literal["rebuild", "append", "incremental"] = "rebuild"
    """`rebuild` mixes all files again when something changes. `append` mixes only new files, into new shards.
    `incremental` does too, and remixes the shards of files that have changed or vanished."""
    settle: Duration = "0s"  # type: ignore[assignment]
    """Leaves files that were modified more recently than this for the next run."""
    keep_versions: Count = 2
    """How many of the latest versions stay on disk, and in the bucket of `upload`. Pinned ones stay as well."""
    allow_shrink: bool = False
    """Publishes even though a source of the current version has vanished or turned bad."""
    requires: Texts | None = None
    """Files that Snakemake builds before the sources are listed, with the rules of a workflow that includes ours."""
    execution: Execution = Field(default_factory=Execution)
    """How the work is done. It never changes a byte of a shard."""

    @property
    def all_splits(self) -> dict[str, Split]:
        """The splits that are written: the folds, the named splits, or else `train` alone."""
        if self.folds:
            return {f"fold{k}": Split(fraction=Fraction(1, self.folds)) for k in range(self.folds)}
        return self.splits or {"train": Split(load_range=ALL_ROWS)}

    @property
    def weighted(self) -> bool:
        """Whether the groups have weights."""
        return any(group.weight for group in self.groups.values())

    @property
    def has_total(self) -> bool:
        """Whether the config says how much to write, in rows or in its `measure`."""
        return self.total_rows != "auto" or self.total is not None

    @property
    def grows(self) -> bool:
        """Whether new files go into a new generation of shards."""
        return self.update != "rebuild"

    @property
    def splits_by_hash(self) -> bool:
        """Whether a hash chooses among several splits."""
        return len(self.all_splits) > 1 and any(split.fraction for split in self.all_splits.values())

    @property
    def splits_by_row_number(self) -> bool:
        """Whether that hash is of a row's file and its number there, since no column is given as the key."""
        return self.splits_by_hash and not (self.split_key or self.keep_together)

    @property
    def resamples(self) -> bool:
        """Whether `reweight` keeps each row with its weight as the probability."""
        return self.reweight is not None and self.reweight.mode == "resample"

    @property
    def upsamples(self) -> bool:
        return self.reweight is not None and self.reweight.mode == "upsample"

    @property
    def weight_column(self) -> str | None:
        """The name of the column of weights, if `reweight` adds one."""
        return self.reweight.column if self.reweight and self.reweight.mode == "column" else None

    def shuffle_of(self, split: Split) -> Shuffle:
        """Return a split's own `shuffle`, or else the config's."""
        return split.shuffle or self.shuffle

    def rename_and_cast(self, group: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return these two settings for a group, whose own entries override the global ones."""
        return self.rename | self.groups[group].rename, self.cast | self.groups[group].cast

    def transform_of(self, group: str) -> Transform | None:
        """Return a group's own `transform`, or else the config's."""
        return self.groups[group].transform or self.transform

    def access_by_origin(self) -> dict[str, access.Access]:
        """Return how each bucket or server of the groups is reached."""
        found: dict[str, access.Access] = {}
        for group in self.groups.values():
            for origin in map(access.origin, filter(files.is_remote, group.files)):
                differs = found.setdefault(origin, group.storage.access) != group.storage.access
                refuse(differs, f"the groups that read from {origin} differ in storage: give them the same")
        return found

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        combinations.check(self)
        return self
