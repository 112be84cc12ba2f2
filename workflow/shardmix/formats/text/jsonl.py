"""JSON Lines, and JSON arrays of records. One pass over a file finds its types and a second stores its rows."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmix import formats
from shardmix.errors import BadFileError, InputError, did_you_mean, first_line
from shardmix.formats import HasRoom
from shardmix.formats.text import json_records, json_types, text_files
from shardmix.formats.text.json_types import NoTypeError
from shardmix.model.sources import Source

# Stored for objects without keys, so that they stay objects if another file gives them keys.
_KEYLESS = pa.struct([("none", pa.null())])


def _arrays(file: text_files.TextFile) -> Iterator[pa.Array]:
    """The file's records, a block at a time."""
    for records in filter(None, json_records.blocks(file)):
        yield json_types.array(records, file.source.options.get("dtypes", {}))


def ingest(source: Source, target: Path | None) -> dict[str, Any]:
    file = text_files.TextFile.of(source)
    kind, rows = pa.null(), 0
    try:
        for array in _arrays(file):
            kind, rows = json_types.merged([kind, array.type]), rows + len(array)
        if not kind.num_fields:
            raise BadFileError("has no keys")
        stored = json_types.without_empty(kind, _KEYLESS)
        pa.ipc.read_schema(pa.schema(stored).serialize())  # fails if it is nested too deeply
        if target:
            tables = (pa.Table.from_struct_array(json_types.widened(array, stored)) for array in _arrays(file))
            text_files.store(tables, pa.schema(stored), target)
    except NoTypeError as error:
        raise BadFileError(f"cannot be a table, since {error}") from None
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise BadFileError(f"has half of a surrogate pair, {half!a}, which is no character: repair it") from None
    except (RecursionError, pa.ArrowInvalid) as error:
        raise BadFileError(f"is nested too deeply ({first_line(error)}): read.dtypes can make a key a string") from None
    return {
        "rows": rows,
        "schema": base64.b64encode(pa.schema(kind).serialize()).decode(),
        "warnings": [*file.warnings, *_warnings(source, kind, rows)],
    }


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


def settle(sources: Sequence[Source], summaries: Sequence[dict[str, Any]]) -> None:
    texts = dict.fromkeys(summary["schema"] for summary in summaries)
    own = {text: pa.struct(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))) for text in texts}
    _refuse_unknown_keys(sources, [own[summary["schema"]] for summary in summaries])
    try:
        merged = json_types.without_empty(json_types.merged(list(own.values())), pa.null())
    except NoTypeError as error:
        raise InputError(f"Among the JSON files, {error}.") from None
    settled = {text: pa.schema([merged.field(field.name) for field in kind]) for text, kind in own.items()}
    for source, summary in zip(sources, summaries, strict=True):
        source.footer = text_files.footer_for(source, settled[summary["schema"]], summary["rows"])


def _refuse_unknown_keys(sources: Sequence[Source], kinds: Sequence[pa.DataType]) -> None:
    """A key of `read.dtypes` may be absent from a file, but not from all."""
    declared = dict.fromkeys(key for source in sources for key in source.options.get("dtypes", {}))
    known = dict.fromkeys(path for kind in dict.fromkeys(kinds) for path, _ in json_types.paths(kind))
    if unknown := [key for key in declared if key not in known]:
        raise InputError(f"read.dtypes: no JSON file has the key '{unknown[0]}'. {did_you_mean(unknown[0], known)}")


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom) -> Iterator[list[pa.Table]]:
    def settled(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = source.footer.schema.field(name).type
        if not (pa.types.is_nested(column.type) or pa.types.is_floating(kind)):
            return column
        try:
            return pa.chunked_array([json_types.widened(chunk, kind, name) for chunk in column.chunks], kind)
        except NoTypeError as error:
            raise InputError(f"In {source.path} and the other JSON files, {error}.") from None

    return text_files.read(source, columns, start, stop, room, settled)
