"""The head's view of the transforms: which parts are missing from the cache, and the sources that the results make."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from shardmix.columns.widen import ConflictError, widen
from shardmix.errors import DamagedWorkError, InputError
from shardmix.model.manifest import Identity, ResultEntry
from shardmix.model.sources import Footer, ResultFile, Source, Transformed
from shardmix.model.transforms import Code, Part
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.transform import parts
from shardmix.storage import disk, packs


@dataclass(frozen=True)
class StoredFile:
    start: int  # Its rows were made of the source's rows [start, stop).
    stop: int
    shrinks_to: float  # the share of its bytes that compressing it would leave


@dataclass(frozen=True)
class PartResult:
    """What is cached for a part. Its files are attached under their numbers."""

    files: list[StoredFile]
    writer: str
    unlisted: list[str]  # modules beside the transform's file that it has imported, and that `depends` lacks


class _Found(NamedTuple):
    """A file in the cache, with what its job has noted of it."""

    file: ResultFile
    stored: StoredFile

    @property
    def footer(self) -> Footer:
        return self.file.table.footer


class Transforms:
    """The transforms of some sources, whose results are cached in `folder`. `codes` has those of the groups."""

    def __init__(self, codes: dict[str, Code], sources: Sequence[Source], folder: Path) -> None:
        self.folder, self._codes, self._sources = folder, codes, sources
        self._parts = [
            (code, parts.cut(code, own))
            for code in {id(code): code for code in codes.values()}.values()
            if (own := [source for source in sources if codes.get(source.group) is code and source.footer.rows])
        ]
        self._cached: dict[str, packs.Cached[PartResult]] = {}
        self._schemas: dict[tuple[int, ...], pa.Schema] = {}  # Sources with equal columns share one object.

    @property
    def keys(self) -> list[str]:
        return [part.key for _, own in self._parts for part in own]

    def missing(self) -> list[tuple[Code, list[Part]]]:
        """Read the cache, and give each transform with those of its parts that have no result there."""
        self._cached = packs.read(self.folder, PartResult) if self._parts else {}
        lacking, known = [], set(self._cached)
        for code, own in self._parts:
            # Groups that share a file also share its parts.
            if new := {part.key: part for part in own if part.key not in known}:
                lacking.append((code, list(new.values())))
                known.update(new)
        return lacking

    def results(self, rule: str, catalog: Catalog) -> list[Source]:
        """The sources as later stages see them, once the jobs are done. `rule` is the config's `schema`."""
        if self.missing():
            raise DamagedWorkError(f"A file in {self.folder}")
        keys: dict[Identity, list[str]] = defaultdict(list)
        for _, own in self._parts:
            for part in own:
                keys[part.source.identity].append(part.key)
        found = {identity: list(self._files(own)) for identity, own in keys.items()}
        ingest.describe_cached([each.file.table for own in found.values() for each in own], catalog)
        return [
            self._result(source, keys[source.identity], found[source.identity], rule)
            if source.identity in keys
            else source
            for source in self._sources
        ]

    def warnings(self) -> Iterator[str]:
        for code, own in self._parts:
            if unlisted := sorted({path for part in own for path in self._cached[part.key].result.unlisted}):
                paths = ", ".join(os.path.join(code.root, path) for path in unlisted)
                yield (
                    f"The transform {code.function} imports {paths}. An edit there would not make it run again, and "
                    "nor would another file of that name, unless you list that in transform.depends."
                )

    def _files(self, keys: list[str]) -> Iterator[_Found]:
        for cached in map(self._cached.__getitem__, keys):
            for number, stored in enumerate(cached.result.files):
                file = cached.file(str(number))
                assert file
                yield _Found(ResultFile(ingest.table_at(file.path), file), stored)

    def _result(self, source: Source, keys: list[str], found: list[_Found], rule: str) -> Source:
        shape = tuple(dict.fromkeys(id(each.footer.schema) for each in found))
        if shape not in self._schemas:
            self._schemas[shape] = _one_schema(self._codes[source.group], source, found, rule)
        writers = sorted({self._cached[key].result.writer for key in keys})
        checksum = disk.digest([each.file.cached.xxh128 for each in found])
        entry = ResultEntry(source.footer.rows, checksum, "; ".join(writers))
        # A function that is not deterministic may give other rows under the same keys, once its results are lost.
        # The checksum then keeps the scans and shards of the earlier rows from being used with them.
        transformed = Transformed(
            disk.digest(keys, checksum), entry, source.folder_values, [each.file for each in found]
        )
        return source.as_transformed(transformed, _joined(self._schemas[shape], found))


def _one_schema(code: Code, source: Source, found: list[_Found], rule: str) -> pa.Schema:
    """Unify the schemas of a source's results, by the same rules as the schemas of files."""
    variants = list({id(each.footer.schema): each for each in found}.values())
    if len(variants) <= 1:
        return variants[0].footer.schema if variants else pa.schema([])

    def rows(each: _Found) -> str:
        return f"rows {each.stored.start:,} to {each.stored.stop - 1:,}"

    subject, fields = f"For {source.path}, the transform {code.function} returned", []
    for name in dict.fromkeys(name for each in variants for name in each.footer.schema.names):
        having = [each for each in variants if name in each.footer.schema.names]
        lacking = [each for each in variants if name not in each.footer.schema.names]
        if lacking and rule == "strict":
            raise InputError(
                f"{subject} the column '{name}' for {rows(having[0])} but not for {rows(lacking[0])}. "
                "Return it always, or set schema: union to fill it with nulls, or schema: common to drop it."
            )
        if lacking and rule == "common":
            continue
        own = [each.footer.schema.field(name) for each in having]
        try:
            fields.append(widen(own, rule, absent=bool(lacking)))
        except ConflictError:
            examples = {str(field.type): rows(each) for field, each in zip(own, having, strict=True)}
            kinds = " and ".join(f"{kind} for {where}" for kind, where in list(examples.items())[:4])
            raise InputError(
                f"{subject} '{name}' as {kinds}. No one type holds those without loss: cast it in the function."
            ) from None
    if not fields:
        raise InputError(f"{subject} no column for all batches. Return the same ones, or set schema: union.")
    first, *others = (each.footer.schema.metadata or {} for each in variants)
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    return pa.schema(fields, shared or None)


def _joined(schema: pa.Schema, found: list[_Found]) -> Footer:
    """The footer of these files end to end. Its stored sizes are those after compression, as shards will have them."""
    memory, stored = dict.fromkeys(schema.names, 0), dict.fromkeys(schema.names, 0)
    categories: dict[tuple[str, ...], list[Any] | None] = {}
    for each in found:
        footer = each.footer
        for name, decoded, encoded in zip(footer.schema.names, footer.memory, footer.disk, strict=True):
            if name in memory:
                memory[name] += decoded
                stored[name] += round(encoded * each.stored.shrinks_to)
        for path, values in footer.categories.items():
            earlier = categories.get(path, [])
            categories[path] = None if earlier is None or values is None else list(dict.fromkeys(earlier + values))
    return Footer(
        schema,
        chunk_rows=[rows for each in found for rows in each.footer.chunk_rows],
        chunk_bytes=[size for each in found for size in each.footer.chunk_bytes],
        memory=list(memory.values()),
        disk=list(stored.values()),
        categories=categories,
    )
