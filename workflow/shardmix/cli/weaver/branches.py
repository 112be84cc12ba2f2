"""The branches of the source files, under the names that a data config gives them.

`treename`, `branch_magic` and `file_magic` tell weaver how to read the sources. Shards have neither trees nor the
sources' paths, so here these become settings of ours.
"""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from shardmix import formats
from shardmix.cli.weaver import lists
from shardmix.cli.weaver.data_config import TRAINING_FLAG, DataConfig
from shardmix.cli.weaver.values import (
    BOOL,
    Dtype,
    UntranslatableError,
    Value,
    as_type,
    cast_sql,
    constant,
    of_type,
    quoted,
)
from shardmix.cli.weaver.yaml_text import Inline
from shardmix.columns import types
from shardmix.config import loading
from shardmix.errors import InputError, did_you_mean, listing
from shardmix.model.sources import Source
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.discovery.patterns import Pattern
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.schema.source_columns import SourceColumns, Variant
from shardmix.storage import files


def find_sources(data: DataConfig, patterns: dict[str, list[str]], output: str) -> list[Source]:
    """The files that have rows, with their footers."""
    found = discover(loading.validate({"groups": patterns, "output": output}), [os.path.abspath(output)])
    for source in found.sources:
        if formats.needs_ingest(source):
            raise InputError(
                f"{source.path} is {source.format}. --weaver takes ROOT, Parquet and HDF5, as weaver does."
            )
        if source.format == "root" and data.options.treename:
            source.options["tree"] = data.options.treename
    try:
        good, bad = Catalog().describe(found.sources)
    except InputError as error:
        raise InputError(str(error).replace("read.tree", f"treename in {data.path}")) from None
    if bad := found.bad + bad:
        reasons = listing(f"{file.path} {file.reason}".replace("read.tree", "treename") for file in bad)
        raise InputError(f"Some files cannot be read:{reasons}\nCorrect that, or leave them out of the globs.")
    if not (sources := [source for source in good if source.footer.rows]):
        raise InputError("None of the files has any rows.")
    return sources


@dataclass(frozen=True)
class Branches:
    data: DataConfig
    patterns: dict[str, list[str]]  # by group
    sources: list[Source]

    @cached_property
    def _columns(self) -> SourceColumns:
        return SourceColumns.of(self.sources)

    @property
    def names(self) -> list[str]:
        """All columns of the files, in their order."""
        return self._columns.names

    def _stored_name(self, name: str, variant: Variant) -> str:
        if variant.sources[0].format == "root":
            for code, text in self.data.options.branch_magic.items():
                name = name.replace(code, text)
        return name

    def _fields(self, name: str) -> list[pa.Field]:
        found = (variant.fields.get(self._stored_name(name, variant)) for variant in self._columns.variants)
        return [field for field in found if field is not None]

    def _without(self, name: str) -> list[Variant]:
        return [variant for variant in self._columns.variants if self._stored_name(name, variant) not in variant.fields]

    def has(self, name: str) -> bool:
        """Whether weaver would find this name for every file."""
        return name == TRAINING_FLAG or name in self.data.options.file_magic or not self._without(name)

    def require(self, name: str, user: str) -> None:
        if not self.has(name):
            variant = self._without(name)[0]
            stored = self._stored_name(name, variant)
            raise InputError(
                f"{self.data.path}: {user} uses '{stored}', which is no variable, and no branch of {variant.example}. "
                + did_you_mean(stored, [*variant.fields, *self.data.options.new_variables])
            )

    def has_nullable_lists(self, names: Collection[str]) -> bool:
        fields = [field for name in names for field in self._fields(name) if types.is_jagged(field.type)]
        return any(field.nullable or field.type.value_field.nullable for field in fields)

    def value(self, name: str) -> Value:
        """The branch for the translator."""
        if name == TRAINING_FLAG:
            raise UntranslatableError(f"only weaver knows {TRAINING_FLAG}")
        if name in self.data.options.file_magic:
            return of_type(quoted(name), self._magic_types[name])
        kinds = {_numpy_type(name, field.type) for field in self._fields(name)}
        if len(kinds) > 1:
            raise UntranslatableError(f"the type of '{name}' differs between the files")
        dtype, is_list = kinds.pop()
        return lists.list_of(quoted(name), dtype) if is_list else of_type(quoted(name), dtype)

    def renames(self, used: Collection[str]) -> dict[str, str]:
        """The `rename` that gives the branches the names in `used`, and moves aside other branches of those names."""
        magic = self.data.options.file_magic
        renames: dict[str, str] = {}
        for variant in self._columns.variants:
            stored = {self._stored_name(name, variant): name for name in used if name not in magic}
            if len(stored) < sum(name not in magic for name in used):
                raise InputError(f"{self.data.path}: branch_magic gives one branch two names. Use only one of them.")
            hidden = [name for name in used if name in variant.fields and name not in stored]
            renames |= {old: new for old, new in stored.items() if old != new}
            renames |= {name: self.free_name(f"old_{name}") for name in hidden}
        return renames

    def free_name(self, wanted: str) -> str:
        """A name for a new column, which no branch or variable has."""
        options = self.data.options
        taken = {*self.names, *options.new_variables, *options.file_magic, *options.labels.value}
        while wanted in taken:
            wanted = f"new_{wanted}"
        return wanted

    def groups(self, used: Collection[str]) -> dict[str, Any]:
        """The config's `groups`. One whose files differ in a value of `file_magic` is divided by that."""
        magic = [name for name in self.data.options.file_magic if name in used]
        groups: dict[str, Any] = {}
        for group, patterns in self.patterns.items():
            parts: dict[tuple[str, ...], list[Source]] = {}
            for source in self.sources:
                if source.group == group:
                    parts.setdefault(tuple(self._magic_sql(name, source) for name in magic), []).append(source)
            if len(parts) < 2:
                values, sources = parts.popitem() if parts else (("NULL",) * len(magic), [])
                groups[group] = self._group(patterns, sources, dict(zip(magic, values, strict=True)))
            for number, (values, sources) in enumerate(parts.items(), 1):
                name, paths = f"{group}_{number}", [glob.escape(self._as_typed(source)) for source in sources]
                while name in self.patterns or name in groups:
                    name += "_"
                groups[name] = self._group(paths, sources, dict(zip(magic, values, strict=True)))
        return groups

    def _group(self, patterns: list[str], sources: list[Source], derive: dict[str, str]) -> object:
        group: dict[str, object] = {"files": patterns[0] if len(patterns) == 1 else patterns}
        if any("tree" in source.options for source in sources):
            group["read"] = Inline(tree=self.data.options.treename)
        if derive:
            group["derive"] = derive
        return group if len(group) > 1 else group["files"]

    @cached_property
    def _folders(self) -> dict[str, str]:
        """The fixed folder of each pattern on a disk."""
        texts = [text for patterns in self.patterns.values() for text in patterns if not files.is_remote(text)]
        return {text: Pattern.parse(text).prefix for text in texts}

    def _as_typed(self, source: Source) -> str:
        """The path as weaver would see it, which is relative if the pattern is."""
        for text in self.patterns[source.group]:
            if text in self._folders and source.path.startswith(self._folders[text]):
                if text.startswith(("/", "~", "$")):
                    break
                return "./" * text.startswith("./") + os.path.relpath(source.path)
        return source.path

    def _magic_number(self, name: str, source: Source) -> float:
        path = self._as_typed(source)
        return next((value for rule, value in self.data.options.file_magic[name].items() if rule.search(path)), 0)

    @cached_property
    def _magic_types(self) -> dict[str, Dtype]:
        return {
            name: np.result_type(*{np.asarray(self._magic_number(name, source)).dtype for source in self.sources})
            for name in self.data.options.file_magic
        }

    def _magic_sql(self, name: str, source: Source) -> str:
        dtype = self._magic_types[name]
        sql = as_type(constant(self._magic_number(name, source)), dtype).sql
        return sql if dtype == BOOL else cast_sql(sql, dtype)


def _numpy_type(name: str, kind: pa.DataType) -> tuple[Dtype, bool]:
    """The type of a branch's numbers, and whether it has a list of them in each row."""
    item = types.storage(kind)
    if is_list := types.is_list(item) and not isinstance(kind, pa.FixedShapeTensorType):
        item = types.storage(item.value_type)
    if not (pa.types.is_boolean(item) or pa.types.is_integer(item) or item in (pa.float32(), pa.float64())):
        raise UntranslatableError(f"'{name}' is {kind}, and only numbers and lists of them are translated")
    return np.dtype(item.to_pandas_dtype()), is_list
