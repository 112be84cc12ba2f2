"""Which columns a transform is given, and the parts into which its sources are cut.

A part's edges decide those of the batches, which a function can see. So they rest on the source alone, and the sizes
here are part of the stored format.
"""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

import pyarrow as pa

from shardmix.columns import types
from shardmix.columns.widen import widen
from shardmix.errors import InputError, did_you_mean
from shardmix.model import cache_keys
from shardmix.model.sources import Source
from shardmix.model.transforms import Code, Part
from shardmix.stages.catalog.schema.source_columns import SourceColumns, Variant
from shardmix.stages.catalog.schema.unreadable import Unreadable
from shardmix.storage import disk
from shardmix.units import MB

_PART_BYTES = 32 * MB
_PART_ROWS = 1 << 19


def cut(code: Code, sources: Sequence[Source]) -> list[Part]:
    """The parts of these sources, which all have rows. Those of one source follow each other, in order."""
    columns = SourceColumns.of(sources)
    for pattern in code.columns or ():
        if not _matching([pattern], columns.names):
            raise InputError(
                f"transform.columns: '{pattern}' matches no column. {did_you_mean(pattern, columns.names)}"
            )
    parts = []
    for variant in columns.variants:
        schema = _input_schema(code, variant)
        names, schema_id = set(schema.names), disk.digest(schema.serialize().to_pybytes().hex())
        for source in variant.sources:
            rows = source.footer.rows
            count = min(rows, max(math.ceil(_size(source, names) / _PART_BYTES), math.ceil(rows / _PART_ROWS)))
            for start, stop in pairwise(rows * index // count for index in range(count + 1)):
                key = cache_keys.transformed_part(code.digest, source, schema_id, start, stop)
                parts.append(Part(key, source, schema, start, stop))
    return parts


def decoded_bytes(part: Part) -> int:
    return _size(part.source, set(part.schema.names)) * (part.stop - part.start) // part.source.footer.rows


def _size(source: Source, names: set[str]) -> int:
    footer = source.footer
    return sum(size for name, size in zip(footer.schema.names, footer.memory, strict=True) if name in names)


def _matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(name == each or fnmatchcase(name, each) for each in patterns)]


def _input_schema(code: Code, variant: Variant) -> pa.Schema:
    """The columns that the transform reads of these files, in their own order and types."""
    unreadable = Unreadable(variant.sources[:1])
    unreadable.refuse(code.columns or ())
    names = [name for name in _matching(code.columns or ["*"], list(variant.fields)) if name not in unreadable]
    if not names:
        raise InputError(
            f"{variant.example} has none of the columns in transform.columns. If it has other names for them, set "
            "rename. Otherwise take it out of the group."
        )
    for name in names:
        if _has_union(variant.fields[name].type):
            raise InputError(f"{variant.example} has a union in '{name}'. Leave it out of transform.columns.")
    return pa.schema([widen([variant.fields[name]], "strict") for name in names], variant.schema.metadata)


def _has_union(kind: pa.DataType) -> bool:
    return pa.types.is_union(kind) or any(_has_union(child.type) for child in types.children(kind))
