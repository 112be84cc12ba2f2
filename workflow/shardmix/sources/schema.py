"""One schema for all sources."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.arrow import types
from shardmix.arrow.types import FieldPath
from shardmix.arrow.widen import ConflictError, widen
from shardmix.errors import InputError, listing
from shardmix.model import Source

# These describe one file's rows, index or exact set of columns, and would mislead the reader of a shard.
_STALE = re.compile(rb"pandas$|awkward_array_metadata$|ak:|org\.apache\.spark|parquet\.avro|ARROW:|iceberg|geo$|r$")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


@dataclass
class _Variant:
    """Files with the same columns."""

    schema: pa.Schema
    fields: dict[str, pa.Field]
    sources: list[Source]


class Columns:
    """The columns that occur in the sources, in the order in which they first occur."""

    def __init__(self, sources: Sequence[Source]) -> None:
        variants: dict[object, _Variant] = {}
        for source in sources:
            schema = source.footer.schema
            folders = tuple((name, value is None) for name, value in source.partitions.items())
            if (key := (id(schema), folders)) not in variants:
                fields = {field.name: field for field in schema if not _UNNAMED_INDEX.fullmatch(field.name)}
                for name, nullable in folders:
                    fields.setdefault(name, pa.field(name, pa.string(), nullable))
                variants[key] = _Variant(schema, fields, [])
            variants[key].sources.append(source)
        self._variants = list(variants.values())
        self._sources = sources
        self.names = list(dict.fromkeys(name for variant in self._variants for name in variant.fields))

    def everywhere(self, name: str) -> bool:
        return all(name in variant.fields for variant in self._variants)

    def settle(self, names: Collection[str], rule: str, optional: Collection[str] = ()) -> list[pa.Field]:
        """The fields of these columns. Those in `optional` may be absent from files under any rule."""
        partial = [name for name in names if name not in optional and not self.everywhere(name)]
        if partial and rule == "strict":
            raise InputError(
                f"Some columns are not in every file:{listing(map(self._absence, partial))}\n"
                "Set schema: union to fill them with nulls, or schema: common or exclude_columns to drop them."
            )
        fields, conflicts = [], []
        for name in names:
            present = [variant.fields[name] for variant in self._variants if name in variant.fields]
            try:
                fields.append(widen(present, rule, absent=len(present) < len(self._variants)))
            except ConflictError:
                conflicts.append(self._conflict(name))
        if conflicts:
            raise InputError(
                f"Some columns have types that no one type holds without loss:{listing(conflicts)}\n"
                "Rewrite the files with one type, or drop the columns with exclude_columns."
            )
        return fields

    def _absence(self, name: str) -> str:
        without = [source.path for v in self._variants if name not in v.fields for source in v.sources]
        example = next(variant.sources[0].path for variant in self._variants if name in variant.fields)
        more = f" and {len(without) - 3:,} more" if len(without) > 3 else ""
        return f"'{name}' is in {example} but not in {', '.join(without[:3])}{more}"

    def _conflict(self, name: str) -> str:
        seen = {_spelled(v.fields[name].type): v.sources[0].path for v in reversed(self._variants) if name in v.fields}
        return f"'{name}' is " + " and ".join(f"{kind} in {path}" for kind, path in sorted(seen.items())[:4])

    def categories(self) -> dict[FieldPath, list[Any] | None]:
        """The union of the files' categories, or None where a file has too many to list."""
        merged: dict[FieldPath, dict[Any, None]] = {}
        unlisted = set()
        for source in self._sources:
            for path, values in source.footer.categories.items():
                merged.setdefault(path, {}).update(dict.fromkeys(values or ()))
                if values is None:
                    unlisted.add(path)
        return {path: None if path in unlisted else list(values) for path, values in merged.items()}

    def metadata(self, output: Sequence[pa.Field]) -> dict[bytes, bytes]:
        """The schema metadata on which all files agree and that still holds for the output."""
        first, *others = (variant.schema.metadata or {} for variant in self._variants)
        kept = {
            key: value
            for key, value in first.items()
            if not _STALE.match(key) and all(other.get(key) == value for other in others)
        }
        if b"huggingface" in kept:
            fields = self._variants[0].fields
            same = {field.name for field in output if field.name in fields and fields[field.name].type == field.type}
            kept[b"huggingface"] = _hugging_face(kept[b"huggingface"], same.__contains__)
        return kept


def _spelled(kind: pa.DataType) -> str:
    shape = []
    while is_.is_fixed_size_list(kind):
        shape.append(str(kind.list_size))
        kind = kind.value_type
    return f"{kind} of shape (rows, {', '.join(shape)})" if shape else str(kind)


def _hugging_face(value: bytes, keep: Callable[[str], bool]) -> bytes:
    try:
        features = json.loads(value)["info"]["features"]
        kept = {name: feature for name, feature in features.items() if keep(name)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return value
    return value if kept == features else json.dumps({"info": {"features": kept}}).encode()


def fit_categories(
    field: pa.Field, categories: dict[FieldPath, list[Any] | None], listed: dict[FieldPath, Any], path: FieldPath
) -> pa.Field:
    """Widen dictionary indices that are too narrow for all files' categories, which are added to `listed`."""
    kind = field.type
    if is_.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32):
        values, index = categories.get(path), kind.index_type
        if values is not None:
            listed[path] = values
        needed = 2**31 if values is None else len(values)
        if needed > 2 ** (index.bit_width - is_.is_signed_integer(index)):
            index = pa.int16() if needed <= 2**15 else pa.int32()
        return field.with_type(pa.dictionary(index, kind.value_type, kind.ordered))
    if types.is_extension(kind):
        return field
    inner = [
        fit_categories(child, categories, listed, (*path, types.step(kind, index)))
        for index, child in enumerate(types.children(kind))
    ]
    return field.with_type(types.with_children(kind, inner))
