"""The reader of JSON Lines, and of JSON arrays of records.

One pass over a file finds its types, and a second stores its rows. When they are read, they are widened to the types
that hold the values of all files. `json_records` parses the text, and `json_types` finds the types.
"""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shardmix import formats
from shardmix.columns import cast
from shardmix.config.snippets import flow
from shardmix.errors import BadFileError, InputError, did_you_mean, first_line
from shardmix.formats.protocol import HasRoom, Ingester, Summary
from shardmix.formats.text import json_records, json_types, text_files
from shardmix.formats.text.json_types import NoTypeError
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source

# Stored for objects without keys, so that they stay objects if another file gives them keys.
_KEYLESS = pa.struct([("none", pa.null())])


@dataclass(frozen=True)
class JsonSummary(Summary):
    rows: int
    schema: str  # the types of this file alone, as a serialised Arrow schema in base64


class JsonReader(Ingester[JsonSummary]):
    summary_type = JsonSummary

    def ingest(self, source: Source, target: Path | None) -> JsonSummary:
        file = text_files.TextFile.of(source)
        try:
            kind, rows = _type_and_rows(file)
            if as_text := _keys_to_read_as_text(source, kind):  # That changes their types, so the pass is repeated.
                kind, rows = _type_and_rows(file, as_text)
            _store(file, as_text, kind, target)
        except NoTypeError as error:
            raise BadFileError(f"cannot be a table, since {error}") from None
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise BadFileError(f"has half of a surrogate pair, {half!a}, which is no character: repair it") from None
        except (RecursionError, pa.ArrowInvalid) as error:
            raise BadFileError(
                f"is nested too deeply ({first_line(error)}): read.dtypes can make a key a string"
            ) from None
        schema = base64.b64encode(pa.schema(kind).serialize()).decode()
        return JsonSummary(rows, schema, warnings=[*file.warnings, *_warnings(source, kind, rows)])

    def further_settings(self, source: Source) -> list[str]:
        return text_files.exact_columns(source)

    def describe_all(self, sources: Sequence[Source], summaries: Sequence[JsonSummary]) -> list[Footer]:
        """Each file keeps its own top-level keys, with the types that hold their values in all files."""
        distinct = dict.fromkeys(summary.schema for summary in summaries)
        kinds = {
            encoded: pa.struct(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))) for encoded in distinct
        }
        _refuse_unknown_keys(sources, list(kinds.values()))
        shapes = {(source.group, summary.schema): source for source, summary in zip(sources, summaries, strict=True)}
        common = _common_types([(source, kinds[encoded]) for (_, encoded), source in shapes.items()])
        schemas: dict[tuple[str, str], pa.Schema] = {}
        shared: dict[pa.Schema, pa.Schema] = {}  # Files with equal columns share one object.
        for (group, encoded), source in shapes.items():
            schema = pa.schema([(field.name, _final_type(source, field, common)) for field in kinds[encoded]])
            schemas[group, encoded] = shared.setdefault(schema, schema)
        return [
            text_files.footer_for(source, schemas[source.group, summary.schema], summary.rows)
            for source, summary in zip(sources, summaries, strict=True)
        ]

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        def widened(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
            kind = source.footer.schema.field(name).type
            if not (pa.types.is_nested(column.type) or pa.types.is_floating(kind)):
                return column
            try:
                return pa.chunked_array([json_types.widened(chunk, kind, name) for chunk in column.chunks], kind)
            except NoTypeError as error:
                raise InputError(f"In {source.path} and the other JSON files, {error}.") from None

        return text_files.read(source, columns, start, stop, room, widened)


def _common_types(files: Sequence[tuple[Source, pa.DataType]]) -> dict[str, pa.DataType]:
    """The type of each top-level key over these files and their own types, by its name after `rename`."""
    found: dict[str, list[pa.DataType]] = {}
    for source, kind in files:
        for field in kind:
            if (name := source.new_name(field.name)) not in source.cast:
                found.setdefault(name, []).append(field.type)
    common = {}
    for name, kinds in found.items():
        try:
            common[name] = json_types.merged(kinds, name)
        except NoTypeError as error:
            advice = ""
            if any(name in source.rename.values() for source, _ in files):
                advice += " It takes the name that the key has in the files."
            if not any(map(pa.types.is_nested, kinds)):
                advice += f" Or add {flow({name: 'string'})} to the top-level cast."
            raise InputError(f"Among the JSON files, {error}.{advice}") from None
    return common


def _final_type(source: Source, field: pa.Field, common: dict[str, pa.DataType]) -> pa.DataType:
    """A key that is cast keeps the type that it has in its own file."""
    name = source.new_name(field.name)
    holder = pa.struct([(name, field.type if name in source.cast else common[name])])
    return json_types.without_empty(holder, pa.null()).field(0).type


def _keys_to_read_as_text(source: Source, kind: pa.DataType) -> list[str]:
    """The top-level keys whose numbers must be read as text, since a float would round them before their cast.

    `kind` is the type that the first pass has found. It does not show which keys in `read.dtypes` hold floats, so all
    of those count.
    """
    floats = {field.name for field in kind if pa.types.is_floating(cast.innermost(field.type))}
    declared = source.options.get("dtypes", {})
    return [key for key in text_files.exact_columns(source) if key in floats or key in declared]


def _arrays(file: text_files.TextFile, as_text: Sequence[str]) -> Iterator[pa.Array]:
    """The file's records, a block at a time."""
    for records in filter(None, json_records.blocks(file, as_text)):
        yield json_types.array(records, file.source.options.get("dtypes", {}))


def _type_and_rows(file: text_files.TextFile, as_text: Sequence[str] = ()) -> tuple[pa.DataType, int]:
    """The first pass: the struct type that holds every record, and the number of records."""
    kind, rows = pa.null(), 0
    for array in _arrays(file, as_text):
        kind = json_types.merged([kind, array.type])
        rows += len(array)
    if not kind.num_fields:
        raise BadFileError("has no keys")
    return kind, rows


def _store(file: text_files.TextFile, as_text: Sequence[str], kind: pa.DataType, target: Path | None) -> None:
    """The second pass: write the records as Parquet. Without a `target`, only check that their type can be stored."""
    stored = json_types.without_empty(kind, _KEYLESS)
    pa.ipc.read_schema(pa.schema(stored).serialize())  # This fails if the type is nested too deeply.
    if target:
        tables = (pa.Table.from_struct_array(json_types.widened(array, stored)) for array in _arrays(file, as_text))
        text_files.store(tables, pa.schema(stored), target)


def _warnings(source: Source, kind: pa.DataType, rows: int) -> Iterator[str]:
    for path, inner in json_types.paths(kind):
        if inner == pa.struct([]):
            yield (
                f"'{path}' holds only empty objects in {source.name}. Parquet cannot store those, so they become "
                "null unless another file gives them keys. read.dtypes can keep them as a string."
            )
    if rows == 1 and formats.is_json(source.path) and any(pa.types.is_nested(field.type) for field in kind):
        yield (
            f"{source.name} holds one JSON object, which is read as one row. If the rows are inside it, "
            "write them as JSON Lines or as an array."
        )


def _refuse_unknown_keys(sources: Sequence[Source], kinds: Sequence[pa.DataType]) -> None:
    """Refuse a key of `read.dtypes` that none of the files' types, `kinds`, has. Single files may lack it."""
    declared = dict.fromkeys(key for source in sources for key in source.options.get("dtypes", {}))
    known = dict.fromkeys(path for kind in dict.fromkeys(kinds) for path, _ in json_types.paths(kind))
    if unknown := [key for key in declared if key not in known]:
        raise InputError(f"read.dtypes: no JSON file has the key '{unknown[0]}'. {did_you_mean(unknown[0], known)}")
