"""CSV, TSV and ECSV. A file is stored once as strings, which are parsed on reading, when the types are settled."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats import Room, csv_types, text_files
from shardmix.formats.csv_dialect import Dialect, sniff
from shardmix.model import Source

_BLOCK = 1 << 20


def _blocks(text: IO[str], skip: int) -> Iterator[bytes]:
    """Blocks of whole lines. Where quotes are open, the block goes on to their end."""
    for _ in range(skip):
        text.readline()
    while block := text.read(_BLOCK):
        parts = [block, text.readline()]
        quotes, size = block.count('"') + parts[1].count('"'), 0
        while quotes % 2 and size < 16 * _BLOCK and (line := text.readline()):
            parts.append(line)
            quotes, size = quotes + line.count('"'), size + len(line)
        yield "".join(parts).rstrip("\x1a").encode() or b"\n"


def _tables(source: Source, text: IO[str], dialect: Dialect) -> Iterator[pa.Table]:
    def faulty(row: Any) -> str:
        return "skip" if not row.text.strip(f" \t{dialect.separator}") or row.text.startswith("#") else "error"

    nulls = source.options.get("null_values", ["", "null"] if dialect.types else [""])
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=faulty, ignore_empty_lines=True
    )
    strings = dict.fromkeys(dialect.names, pa.string())
    converting = pyarrow.csv.ConvertOptions(
        column_types=strings,
        null_values=nulls,
        strings_can_be_null=True,
        quoted_strings_can_be_null=bool(dialect.types),
    )
    for block in _blocks(text, dialect.skip):
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=dialect.names)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            reason = first_line(error).rpartition("Expected")[2]
            raise BadFileError(
                f"has a row that does not fit its header, when separated by {dialect.separator!r}: expected{reason} "
                "(see read.separator and read.skip_rows)"
            ) from None
        if dialect.padded:
            table = pa.table([pc.utf8_ltrim(column, " ") for column in table.columns], table.schema)
        yield (
            table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
            if not dialect.types
            else table
        )


def _missing(source: Source) -> list[str]:
    return ["", *source.options.get("null_values", csv_types.MISSING)]


def _declared(source: Source, dialect: Dialect) -> dict[str, pa.DataType]:
    known = {
        "bool",
        "string",
        "float16",
        "float32",
        "float64",
        *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
    }
    header = {name: pa.type_for_alias(kind if kind in known else "string") for name, kind in dialect.types.items()}
    return header | text_files.declared(source, dialect.names)


def ingest(source: Source, target: Path | None) -> dict[str, Any]:
    """Store the rows, and give the forms of the values in each column."""

    def convert(opened: Callable[[], IO[str]]) -> dict[str, Any]:
        dialect = sniff(source, opened())
        fixed = _declared(source, dialect)
        found: dict[str, set[str]] = {name: set() for name in dialect.names}

        spoilers: dict[str, str | None] = {}

        def examined(table: pa.Table) -> pa.Table:
            for name, forms in found.items():
                if name in fixed:
                    _check(source, name, table[name], fixed[name])
                elif "text" not in forms:
                    own, spoilers[name] = csv_types.forms(table[name].combine_chunks(), _missing(source))
                    forms |= own
            return table

        schema = pa.schema([(name, pa.string()) for name in dialect.names])
        rows = text_files.store(map(examined, _tables(source, opened(), dialect)), schema, target)
        _settle_commas(source, dialect, found, spoilers)
        if not found[last := dialect.names[-1]] and last == f"column_{len(found) - 1}" and last not in fixed:
            del found[last]  # every line ends with a separator
        return {
            "rows": rows,
            "warnings": [
                f"The column '{name}' is text because of {value!r} in {source.name}, although it mostly holds numbers. "
                "See read.null_values, read.decimal and read.skip_rows, or confirm it with read.dtypes."
                for name, value in spoilers.items()
                if value
            ],
            "columns": {name: str(fixed[name]) if name in fixed else sorted(forms) for name, forms in found.items()},
        }

    return text_files.with_text(source, convert)


def _check(source: Source, name: str, values: pa.ChunkedArray, kind: pa.DataType) -> None:
    try:
        csv_types.parse(values.combine_chunks(), kind, _missing(source))
    except pa.ArrowException as error:
        raise BadFileError(
            f"has a value in '{name}' that is not {kind}: {first_line(error)} (see read.dtypes)"
        ) from None


def _settle_commas(
    source: Source, dialect: Dialect, found: dict[str, set[str]], spoilers: dict[str, str | None]
) -> None:
    """Decide whether commas within numbers are decimal. Where they are not, such values are text."""
    numeric = {name: forms for name, forms in found.items() if "text" not in forms}
    sure = dialect.separator == ";" or any("comma" in forms for forms in numeric.values())
    decimal = source.options.get("decimal") or ("." if dialect.separator == "," else "," if sure else None)
    for name, forms in numeric.items():
        if "thousands" in forms and decimal is None:
            raise InputError(
                f"In {source.path}, the commas of '{name}' could be decimal or mark thousands. Set read.decimal."
            )
        if forms & {"thousands", "comma"}:
            found[name] = forms - {"thousands", "comma"} | {"comma" if decimal == "," else "text"}
            spoilers[name] = None if decimal == "," else "a comma"


def settle(sources: Sequence[Source], summaries: Sequence[dict[str, Any]]) -> None:
    forms: dict[str, set[str]] = defaultdict(set)
    for summary in summaries:
        for name, own in summary["columns"].items():
            forms[name].update(own if isinstance(own, list) else ())
    schemas: dict[str, pa.Schema] = {}
    for source, summary in zip(sources, summaries, strict=True):
        aliases = [
            (n, own if isinstance(own, str) else str(csv_types.type_of(forms[n])))
            for n, own in summary["columns"].items()
        ]
        schema = schemas.setdefault(
            repr(aliases), pa.schema([(name, pa.type_for_alias(alias)) for name, alias in aliases])
        )
        source.footer = text_files.footer_for(source, schema, summary["rows"])


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: Room) -> Iterator[list[pa.Table]]:
    def parsed(table: pa.Table) -> pa.Table:
        kinds = {name: source.footer.schema.field(name).type for name in table.column_names}
        return pa.table(
            {n: csv_types.parse(table[n].combine_chunks(), kind, _missing(source)) for n, kind in kinds.items()}
        )

    return text_files.read(source, columns, start, stop, room, parsed)
