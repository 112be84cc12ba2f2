"""From delimited text to tables of strings.

pyarrow parses the text a block at a time. It is fast and tells an empty cell from `""`, but it accepts any quotes. So
the `csv` module, in its strict mode, first finds where each record with a quote ends.
"""

import csv
import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmix.errors import BadFileError, first_line
from shardmix.formats.text.csv_dialect import QUOTE_ADVICE, Dialect, joined_rows, reads_as_comment
from shardmix.formats.text.text_files import BLOCK, MAX_RECORD
from shardmix.model.sources import Source


class Records:
    """One pass over the rows of a file. `warnings` is complete when the last table has been taken."""

    def __init__(self, source: Source, text: IO[str], dialect: Dialect) -> None:
        self._source = source
        self._text = text
        self._dialect = dialect
        self._line = dialect.skip  # the number of the last line that was taken
        self._misfit = ""  # the first row with too many or too few cells
        self._comments = 0  # lines that were left out as comments, and might be rows
        self._multiline = 0  # records of several lines
        self._doubtful = 0  # those of them in which each line looks like a row
        self._first_doubtful = 0
        quote, separator = dialect.quote or '"', re.escape(dialect.separator)
        self._far_from_quotes = re.compile(rf"(?<=[^{quote}]{{100}})[^{quote}]+(?=[^{quote}]{{100}})")
        self._spaces_after_quote = re.compile(rf"(?<={quote}) +(?={separator}|[\r\n]|$)")

    def tables(self) -> Iterator[pa.Table]:
        """The rows as tables of strings, one for each block of text."""
        for _ in range(self._dialect.skip):
            self._text.readline()
        while lines := self._text.readlines(BLOCK):
            if not self._line:
                lines[0] = lines[0].removeprefix("\ufeff")
            lines[-1] = lines[-1].rstrip("\x1a")  # DOS ends a file so.
            # pyarrow would drop a byte order mark at the start of a block, so a blank line comes first.
            yield self._parse(b"".join([b"\n", *self._whole_records(lines)]))

    @property
    def warnings(self) -> list[str]:
        name, found = self._source.name, []
        if self._comments:
            found.append(
                f"{self._comments:,} of the lines below the header of {name} start with '#', and are left out as "
                "comments. If one is a row, give it all its cells and put the first in quotes."
            )
        if 2 * self._doubtful > self._multiline and "quote" not in self._source.options:
            found.append(joined_rows(self._source, self._first_doubtful))
        return found

    def _whole_records(self, lines: list[str]) -> Iterator[bytes]:
        """These lines, and those after them that belong to their last record."""
        dialect = self._dialect
        if self._is_plain(lines):
            self._line += len(lines)
            yield "".join(lines).encode()
            return
        starts = iter(lines)
        following = chain(starts, iter(self._text.readline, ""))
        for line in starts:
            self._line += 1
            if dialect.ecsv and line.lstrip(" ").startswith("#"):
                self._comments += not reads_as_comment(line.lstrip(" ")) and self._fits(line)
                continue
            quoted = dialect.quote and dialect.quote in line
            record = self._record(line, following) if quoted else line.encode()
            yield self._unpadded(record) if dialect.aligned or (quoted and dialect.padded) else record

    def _is_plain(self, lines: list[str]) -> bool:
        """Whether each line is a record that pyarrow can take as it is."""
        dialect = self._dialect
        if dialect.aligned or (dialect.ecsv and any("#" in line for line in lines)):
            return False
        if not dialect.quote or not any(dialect.quote in line for line in lines):
            return True
        if dialect.padded or len(lines[-1]) > BLOCK:
            return False
        try:
            return sum(1 for _ in dialect.reader(lines, strict=True)) == len(lines)
        except csv.Error:
            return False

    def _record(self, first: str, following: Iterator[str]) -> bytes:
        """The bytes of the record that starts with the line `first`. Its further lines are taken from `following`."""
        start, record, quote = self._line, bytearray(first.encode()), self._dialect.quote or ""
        all_fit = self._fits(first)

        def lines_with_quotes() -> Iterator[str]:
            # The reader asks for another line only while a quote is open, and only a line with a quote can close it.
            nonlocal all_fit
            yield first
            for line in following:
                self._line += 1
                line = line.rstrip("\x1a")
                record.extend(line.encode())
                all_fit = all_fit and (line.isspace() or self._fits(line))
                if len(record) > MAX_RECORD:
                    raise BadFileError(
                        f"has a quote in line {start:,} that is not closed within {MAX_RECORD // 10**6} MB, which is "
                        f"the limit for a row of several lines: {QUOTE_ADVICE}"
                    )
                if quote in line:
                    yield line

        try:
            next(self._dialect.reader(map(self._for_checking, lines_with_quotes()), strict=True))
        except csv.Error:
            raise BadFileError(
                f"has quotes that do not pair up around a value, in the row that starts in line {start:,}: "
                f"{QUOTE_ADVICE}"
            ) from None
        if self._line > start:
            self._multiline += 1
            self._doubtful += all_fit
            self._first_doubtful = self._first_doubtful or (start if all_fit else 0)
        return bytes(record)

    def _for_checking(self, line: str) -> str:
        """Shorten a line for the strict reader, keeping all that decides whether its quotes pair up."""
        if len(line) > BLOCK:  # The reader would hold four bytes for each character.
            line = self._far_from_quotes.sub("", line)
        # Spaces after a closing quote do no harm, but the strict mode would refuse them.
        return self._spaces_after_quote.sub("", line) if f"{self._dialect.quote} " in line else line

    def _fits(self, line: str) -> bool:
        """Whether the line would be a row if quotes meant nothing."""
        return line.count(self._dialect.separator) + 1 == len(self._dialect.names)

    def _unpadded(self, record: bytes) -> bytes:
        """The record without the spaces before its values, which pyarrow would take for values or for text."""
        dialect, text = self._dialect, record.decode().rstrip("\r\n")
        if not dialect.aligned and f"{dialect.separator} " not in text:
            return record
        cells = next(dialect.reader([text.strip(" ") if dialect.aligned else text]), [])
        if len(cells) != len(dialect.names):
            return record
        if quote := dialect.quote:
            cells = [quote + cell.replace(quote, 2 * quote) + quote for cell in cells]
        return f"{dialect.separator.join(cells)}\n".encode()

    def _parse(self, block: bytes) -> pa.Table:
        """Parse whole records into a table of strings. Except in ECSV, rows with only empty cells are dropped."""
        dialect = self._dialect
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=dialect.names)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=dialect.quote or False,
            newlines_in_values=True,
            invalid_row_handler=self._judge_misfit,
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(dialect.names, pa.string()),
            null_values=self._source.options.get("null_values", ["", "null"] if dialect.ecsv else [""]),
            strings_can_be_null=True,
            quoted_strings_can_be_null=bool(dialect.ecsv),
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            raise BadFileError(
                f"has a row that does not fit its header, when separated by {dialect.separator!r}: "
                f"{self._misfit or first_line(error)} (see read.separator, read.quote and read.skip_rows)"
            ) from None
        if dialect.padded:
            trim = pc.utf8_trim if dialect.ecsv else pc.utf8_ltrim
            table = pa.table([trim(column, " ") for column in table.columns], table.schema)
        if dialect.ecsv:
            return table
        return table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))

    def _judge_misfit(self, row: Any) -> str:
        """Tell pyarrow what to do with a row that has too many or too few cells."""
        separator = self._dialect.separator
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        if reads_as_comment(row.text) and (row.actual_columns == 1 or self._dialect.commented):
            self._comments += 1
            return "skip"
        self._misfit = f"expected {row.expected_columns} columns, got {row.actual_columns}: {row.text[:100]!r}"
        return "error"
