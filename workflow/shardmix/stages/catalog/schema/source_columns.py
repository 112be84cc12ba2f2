"""The columns that occur in the sources, and which files have which. The rest of this package starts from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardmix.model.sources import Source

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # what pandas calls an index without a name


@dataclass
class Variant:
    """Files with the same columns."""

    schema: pa.Schema  # as the files have it
    fields: dict[str, pa.Field]  # with the columns of Hive folders, and without unnamed indexes
    sources: list[Source]

    @property
    def example(self) -> str:
        """The path of one of the files, for messages."""
        return self.sources[0].path


@dataclass(frozen=True)
class SourceColumns:
    """The sources, grouped by their columns, since thousands of files have only a few schemas."""

    sources: Sequence[Source]
    variants: list[Variant]
    names: list[str]  # of all columns, in the order in which they first occur

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "SourceColumns":
        variants: dict[object, Variant] = {}
        for source in sources:
            schema = source.footer.schema
            folders = tuple((name, value is None) for name, value in source.partitions.items())
            if (key := (id(schema), folders)) not in variants:
                fields = {field.name: field for field in schema if not UNNAMED_INDEX.fullmatch(field.name)}
                for name, nullable in folders:
                    fields.setdefault(name, pa.field(name, pa.string(), nullable))
                variants[key] = Variant(schema, fields, [])
            variants[key].sources.append(source)
        names = dict.fromkeys(name for variant in variants.values() for name in variant.fields)
        return cls(sources, list(variants.values()), list(names))

    def in_order(self, order: Sequence[str]) -> "SourceColumns":
        """Let the columns that `order` names change places with each other, so that they follow it."""
        named = set(order).intersection(self.names)
        following = (name for name in order if name in named)
        return replace(self, names=[next(following) if name in named else name for name in self.names])

    def everywhere(self, name: str) -> bool:
        """Whether every file has this column."""
        return all(name in variant.fields for variant in self.variants)

    def having(self, name: str) -> list[Variant]:
        """Return the variants that have this column."""
        return [variant for variant in self.variants if name in variant.fields]

    def distinct(self) -> list[Variant]:
        """Return one variant for each schema. Without a catalog, equal schemas are different objects."""
        by_schema = {variant.schema.serialize().to_pybytes(): variant for variant in reversed(self.variants)}
        return list(reversed(by_schema.values()))
