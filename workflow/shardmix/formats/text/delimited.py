"""The reader of CSV, TSV and ECSV.

A column's type depends on its values in all files, and a job sees only one. So the job stores the cells as strings, and
notes which forms they have, such as integers or numbers with a decimal comma. The types follow from the forms of all
files, and the strings are parsed when they are read.

`csv_dialect` finds the separator and the header, `csv_records` cuts the text into cells, `csv_types` tells their forms,
and `csv_marks` decides what points and commas mean.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from shardmix.columns import cast, types
from shardmix.config.values import arrow_type
from shardmix.errors import BadFileError, InputError, first_line
from shardmix.formats.protocol import HasRoom, Ingester, Summary
from shardmix.formats.text import csv_types, ecsv, text_files
from shardmix.formats.text.csv_dialect import Dialect, sniff
from shardmix.formats.text.csv_marks import Interpretation, Marks
from shardmix.formats.text.csv_records import Records
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import files

_THOUSANDS = "shardmix.thousands"  # the stored file's note of the mark that groups digits, by column
_NUMBERS_AS_TEXT = "numbers as text"  # stands for a type's name where a column's numbers stay text until their cast


def _missing(source: Source) -> list[str]:
    """The spellings of null."""
    return ["", *source.options.get("null_values", csv_types.MISSING)]


def _declared(source: Source, dialect: Dialect) -> dict[str, pa.DataType]:
    """The types that an ECSV header or `read.dtypes` asks for."""
    kinds = {name: pa.type_for_alias(alias) for name, alias in source.options.get("dtypes", {}).items()}
    if unknown := [name for name in kinds if name not in dialect.names]:
        raise InputError(
            f"read.dtypes: {source.path} has no column '{unknown[0]}'. It has: {', '.join(dialect.names[:30])}."
        )
    return (dialect.ecsv.types if dialect.ecsv else {}) | kinds


class _Columns:
    """What the values of one file are like, gathered from its tables as they pass."""

    def __init__(self, source: Source, dialect: Dialect) -> None:
        self._source = source
        self._dialect = dialect
        self._declared = _declared(source, dialect)
        self._forms: dict[str, set[str]] = {name: set() for name in dialect.names}
        self._spoilers: dict[str, str | None] = {}
        kinds = [self._declared.get(name, pa.string()) for name in dialect.names]
        # Arrays are stored as lists at once, since their type depends on no other file.
        self.stored = pa.schema(
            zip(dialect.names, (k if types.is_list(k) else pa.string() for k in kinds), strict=True)
        )

    def examine(self, table: pa.Table) -> pa.Table:
        """Take note of the table's values, and give it as it is to be stored."""
        return pa.table(list(map(self._examine, table.column_names, table.columns)), self.stored)

    def _examine(self, name: str, column: pa.ChunkedArray) -> pa.Array:
        values, kind = column.combine_chunks(), self._declared.get(name)
        if kind is not None and types.is_list(kind):
            return ecsv.arrays(name, values, kind)
        if kind is not None:
            self._check(name, values, kind)
        if self._may_hold_marks(name) if kind is not None else "text" not in self._forms[name]:
            forms, spoiler = csv_types.forms(values, _missing(self._source))
            self._forms[name] |= forms
            self._spoilers[name] = None if kind is not None else spoiler
        return values

    def _may_hold_marks(self, name: str) -> bool:
        """Whether a column is declared as numbers whose marks are still to be understood. ECSV has only points."""
        return name in self._declared and types.is_number(self._declared[name]) and not self._dialect.ecsv

    def _check(self, name: str, values: pa.Array, kind: pa.DataType) -> None:
        """Refuse the file if a value does not parse as its column's declared type."""
        thousands = {".": ",", ",": "."}.get(self._source.options.get("decimal", ""))
        try:
            csv_types.parse(values, kind, _missing(self._source), thousands)
        except pa.ArrowException as error:
            raise BadFileError(
                f"has a value in '{name}' that is not {kind}: {first_line(error)} (see read.dtypes and read.decimal)"
            ) from None

    @cached_property
    def _interpretations(self) -> dict[str, Interpretation]:
        """How each column's marks are read. Ask only after the last table, since all columns have a say."""
        marks = Marks(self._source, self._dialect.separator, self._forms.values())
        return {name: marks.interpret(name, forms, name in self._declared) for name, forms in self._forms.items()}

    def notes(self) -> dict[str, str]:
        """The metadata of the converted file, which tells `read` the marks that group digits."""
        return {
            _THOUSANDS: json.dumps(
                {name: each.thousands for name, each in self._interpretations.items() if each.thousands}
            )
        }

    def warnings(self) -> Iterator[str]:
        for name, interpretation in self._interpretations.items():
            yield from interpretation.warnings
            if value := interpretation.spoiler or self._spoilers.get(name):
                yield (
                    f"The column '{name}' is text because of {value!r} in {self._source.name}, although it mostly "
                    "holds numbers. See read.null_values, read.decimal and read.skip_rows, or confirm it with "
                    "read.dtypes."
                )

    def summary(self) -> dict[str, str | list[str]]:
        """For each column, the name of its declared type, or else the forms of its values."""
        columns: dict[str, str | list[str]] = {
            name: _alias(self._declared[name]) if name in self._declared else sorted(interpretation.forms)
            for name, interpretation in self._interpretations.items()
        }
        last = self._dialect.names[-1]
        if not columns[last] and last == f"column_{len(columns) - 1}" and len(columns) > 1:
            del columns[last]  # every line ends with a separator
        return columns


def _alias(kind: pa.DataType) -> str:
    """A type's name in a summary, such as `int32` or `double[]`. `_type` turns it back."""
    return f"{_alias(kind.value_type)}[]" if types.is_list(kind) else str(kind)


def _type(alias: str) -> pa.DataType:
    return pa.list_(_type(alias[:-2])) if alias.endswith("[]") else pa.type_for_alias(alias)


def _field(name: str, alias: str) -> pa.Field:
    if alias == _NUMBERS_AS_TEXT:
        return pa.field(name, pa.string(), metadata={cast.NUMBERS_AS_TEXT: b""})
    return pa.field(name, _type(alias))


@dataclass(frozen=True)
class DelimitedSummary(Summary):
    rows: int
    # For each column, the name of its declared type, or else the list of the forms that its values have.
    columns: dict[str, str | list[str]]


class DelimitedReader(Ingester[DelimitedSummary]):
    summary_type = DelimitedSummary

    def ingest(self, source: Source, target: Path | None) -> DelimitedSummary:
        """Store the cells as strings, and note the forms of the values in each column."""
        file = text_files.TextFile.of(source)
        with file.open() as text:
            dialect = sniff(source, text)
        columns = _Columns(source, dialect)
        with file.open() as text:
            records = Records(source, text, dialect)
            rows = text_files.store(map(columns.examine, records.tables()), columns.stored, target, columns.notes)
        warnings = [*file.warnings, *dialect.warnings, *records.warnings, *columns.warnings()]
        return DelimitedSummary(rows, columns.summary(), warnings=warnings)

    def describe_all(self, sources: Sequence[Source], summaries: Sequence[DelimitedSummary]) -> list[Footer]:
        """A column without a declared type gets the one that holds its values in all files."""
        inferred = _inferred_types(sources, summaries)

        def alias_of(source: Source, name: str, found: str | list[str]) -> str:
            if isinstance(found, str):
                return found
            return _own_type(source, name, found) or inferred[source.new_name(name)]

        schemas: dict[tuple[tuple[str, str], ...], pa.Schema] = {}  # Files with equal columns share one object.
        footers = []
        for source, summary in zip(sources, summaries, strict=True):
            aliases = tuple((name, alias_of(source, name, found)) for name, found in summary.columns.items())
            if aliases not in schemas:
                schemas[aliases] = pa.schema([_field(name, alias) for name, alias in aliases])
            footers.append(text_files.footer_for(source, schemas[aliases], summary.rows))
        return footers

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        assert source.converted
        with files.open(source.converted.path) as file:
            thousands = json.loads(pq.read_metadata(file).metadata[_THOUSANDS.encode()])

        def parsed(name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
            field = source.footer.schema.field(name)
            if types.is_list(field.type):
                return column
            # The check for rows that would change splits reads a marked column as the type that it had earlier.
            if types.is_text(field.type) and cast.NUMBERS_AS_TEXT in (field.metadata or {}):
                return csv_types.plain_numbers(column.combine_chunks(), _missing(source), thousands.get(name))
            return csv_types.parse(column.combine_chunks(), field.type, _missing(source), thousands.get(name))

        return text_files.read(source, columns, start, stop, room, parsed)


def _own_type(source: Source, name: str, forms: list[str]) -> str | None:
    """The name of the type of a column that is cast, which other files have no say in. None for any other column.

    A cast to text gets the cells as they are written, so that 1.50 does not become 1.5. A cast to an integer, a
    decimal or a boolean gets the numbers as text, where they would otherwise pass through a float.
    """
    if (target := source.cast.get(source.new_name(name))) is None:
        return None
    if types.is_text(arrow_type(target)):
        return "string"
    own = set(forms) - {"word"}  # Words such as NA are nulls, even where there is no number.
    if csv_types.are_numbers_with_floats(own) and name in text_files.exact_columns(source):
        return _NUMBERS_AS_TEXT
    return str(csv_types.type_of(own))


def _inferred_types(sources: Sequence[Source], summaries: Sequence[DelimitedSummary]) -> dict[str, str]:
    """For each column that some file leaves undeclared, the name of the type that its forms in all files call for.

    Columns go by their names after `rename`.
    """
    forms: dict[str, set[str]] = defaultdict(set)
    for source, summary in zip(sources, summaries, strict=True):
        for name, found in summary.columns.items():
            if isinstance(found, list) and source.new_name(name) not in source.cast:
                forms[source.new_name(name)].update(found)
    return {name: str(csv_types.type_of(found)) for name, found in forms.items()}
