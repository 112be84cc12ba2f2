"""JSON Lines. One pass over a file finds its types and a second stores its rows."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.arrow.convert import conform
from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats import Room, text_files
from shardmix.model import Source

_BLOCK = 1 << 20


def _merged(kinds: Sequence[pa.DataType], name: str) -> pa.DataType:
    """JSON has one kind of number, and an object may leave any key out."""
    typed = [kind for kind in kinds if not is_.is_null(kind) and kind != pa.struct([])]
    if typed and all(map(is_.is_struct, typed)):
        members: dict[str, list[pa.DataType]] = {}
        for field in (field for kind in typed for field in kind):
            members.setdefault(field.name, []).append(field.type)
        return pa.struct([(key, _merged(own, f"{name}.{key}".lstrip("."))) for key, own in members.items()])
    if typed and all(map(is_.is_list, typed)):
        return pa.list_(_merged([kind.value_type for kind in typed], name))
    if set(typed) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if len(set(typed)) > 1:
        raise ValueError(f"'{name}' holds both {' and '.join(sorted(map(str, set(typed)))[:2])}")
    return typed[0] if typed else pa.null()


def _records(text: IO[str]) -> Iterator[list[dict[str, Any]]]:
    number = 0
    while lines := text.readlines(_BLOCK):
        records = []
        for number, line in enumerate(lines, number + 1):  # noqa: B020
            if not (line := line.strip().strip("\x1a\x1e\ufeff")):
                continue
            try:
                records.append(json.loads(line, strict=False))
            except (ValueError, RecursionError):
                records.append(None)
            if not isinstance(records[-1], dict):
                raise BadFileError(f"does not have one JSON object in line {number:,}, as JSON Lines needs")
        yield records


def _table(records: list[dict[str, Any]], fixed: dict[str, str]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(key for record in records for key in record):
        values = [record.get(name) for record in records]
        if name in fixed:
            values = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
        try:
            if bool in (kinds := set(map(type, values))) and kinds & {int, float}:
                raise TypeError("numbers and booleans")
            columns[name] = pa.array(values, pa.string()).cast(fixed[name]) if name in fixed else pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError) as error:
            raise ValueError(f"'{name}' has values of no one type ({first_line(error)})") from None
    return pa.table(columns)


def ingest(source: Source, target: Path | None) -> dict[str, Any]:
    fixed = source.options.get("dtypes", {})

    def convert(opened: Callable[[], IO[str]]) -> dict[str, Any]:
        kind, rows = pa.null(), 0
        try:
            for records in _records(opened()):
                kind, rows = _merged([kind, pa.struct(_table(records, fixed).schema)], ""), rows + len(records)
            if not kind.num_fields:
                raise BadFileError("has no keys")
            schema = pa.schema(kind)
            text_files.declared(source, schema.names)
            if target:
                tables = (_table([r or {schema.names[0]: None} for r in some], fixed) for some in _records(opened()))
                text_files.store((conform(table, schema) for table in tables), schema, target)
        except UnicodeError:
            raise
        except ValueError as error:
            raise BadFileError(f"cannot be a table, since {error}: read.dtypes can make it a string") from None
        return {"rows": rows, "schema": base64.b64encode(schema.serialize()).decode()}

    return text_files.with_text(source, convert)


def settle(sources: Sequence[Source], summaries: Sequence[dict[str, Any]]) -> None:
    texts = dict.fromkeys(summary["schema"] for summary in summaries)
    own = {text: pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) for text in texts}
    try:
        merged = _merged([pa.struct(schema) for schema in own.values()], "")
    except ValueError as error:
        raise InputError(f"Among the JSON Lines files, {error}. read.dtypes can make it a string.") from None
    settled = {text: pa.schema(map(merged.field, schema.names)) for text, schema in own.items()}
    for source, summary in zip(sources, summaries, strict=True):
        source.footer = text_files.footer_for(source, settled[summary["schema"]], summary["rows"])


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: Room) -> Iterator[list[pa.Table]]:
    return text_files.read(source, columns, start, stop, room, lambda table: table)
