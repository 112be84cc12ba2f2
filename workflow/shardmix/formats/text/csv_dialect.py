"""Finding how a delimited file is written: its separator, its header, and the lines above its first row.

`sniff` is the entry. It looks only at the start of the file, and guesses only what the group's `read` leaves open.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, NamedTuple

from shardmix.errors import BadFileError, InputError
from shardmix.formats.text.ecsv import EcsvHeader
from shardmix.model.sources import Source

if TYPE_CHECKING:
    from _csv import Reader

QUOTE_ADVICE = "if quotes are plain text in this file, set read.quote: none"
_SAMPLE = 1 << 18
_LONGEST_LINE = 1 << 22
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
csv.field_size_limit(1 << 30)


@dataclass
class Dialect:
    """How one file is written, with the warnings about what had to be guessed."""

    separator: str
    quote: str | None  # None if quotes are plain text
    names: list[str]
    skip: int  # lines before the first row of data
    ecsv: EcsvHeader | None = None
    padded: bool = False  # a space follows each separator
    commented: bool = False  # comments stand above the header
    warnings: list[str] = field(default_factory=list)

    @property
    def aligned(self) -> bool:
        """Whether any number of spaces separates two values."""
        return self.ecsv is not None and self.separator == " "

    def reader(self, lines: Iterable[str], strict: bool = False) -> "Reader":
        """A reader of the `csv` module for these lines. A `strict` one refuses quotes that do not pair up."""
        return _reader(lines, self.separator, self.quote, self.padded or self.aligned, strict)


class _Record(NamedTuple):
    cells: list[str]
    start: int  # the number of lines above it
    end: int  # the number of lines up to its end


def _reader(lines: Iterable[str], separator: str, quote: str | None, padded: bool, strict: bool = False) -> "Reader":
    if quote is None:
        return csv.reader(lines, delimiter=separator, skipinitialspace=padded, quotechar=None, quoting=csv.QUOTE_NONE)
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, quotechar=quote, strict=strict)


def reads_as_comment(line: str) -> bool:
    """Tell `# a note` from a value such as `#ff0000`."""
    return re.match(r"#+(\s|$)", line) is not None


def _records(lines: list[str], separator: str, quote: str | None) -> list[_Record]:
    """The records that are not blank."""
    reader, records, start = _reader(lines, separator, quote, padded=True), [], 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            records.append(_Record(cells, start, reader.line_num))
        start = reader.line_num
    return records


def _from_header(records: list[_Record]) -> list[_Record]:
    """Leave out what stands above the header: it is narrower than the table, or fills only its first cell."""
    if not records:
        return records
    width = Counter(len(record.cells) for record in records[::-1]).most_common(1)[0][0]
    for index, (cells, _, _) in enumerate(records[:20]):
        filled = [bool(cell.strip()) for cell in cells]
        if len(cells) >= width and (width == 1 or any(filled[1:])):
            return records[index:]
        if sum(filled) > max(2, width // 2) and not cells[0].startswith("#"):
            return records[index:]  # more likely a header that does not fit, which is an error, than a title
    return records


def _is_regular(records: list[_Record]) -> bool:
    """Whether the records have one width. The last may be narrower, since the sample can end within it."""
    widths = [len(record.cells) for record in records]
    return len(set(widths[:-1])) == 1 and 1 < widths[-1] <= widths[0]


def _separator_scores(lines: list[str], quote: str | None, decimal_commas: bool) -> dict[str, float]:
    """Score each separator that gives several columns by the number of records that are as wide as the header.

    A header without numbers adds half a point. If some separators give all records one width, only those are scored.
    """
    scores, regular = {}, {}
    for separator in _SEPARATORS:
        every = _records(lines, separator, quote)
        records = _from_header(every)
        if separator == "," and decimal_commas and every and len(every[0].cells) == 1 and not _has_text(records):
            continue  # One name stands above numbers with decimal commas.
        if records and (width := len(records[0].cells)) > 1:
            named = not any(_NUMBER.fullmatch(cell.strip()) for cell in records[0].cells)
            scores[separator] = sum(len(record.cells) == width for record in records) + named / 2
            if _is_regular(every):
                regular[separator] = scores[separator]
    # Under a wrong separator the lines within a quoted value count as rows, and may outnumber the true ones.
    return regular or scores


def _separator(source: Source, lines: list[str], quote: str | None) -> str:
    """Guess the separator from a sample of lines. Two that fit equally well are an error."""
    decimal_commas = source.options.get("decimal") == ","
    scores = _separator_scores(lines, quote, decimal_commas)
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and not ("\t" in best and source.format == "tsv"):
        raise InputError(f"{source.path} could be separated by {best[0]!r} or by {best[1]!r}. Set read.separator.")
    # A separator that only a few rows have is part of the text of a single column, or those rows are faulty.
    if best and scores[best[0]] >= len(_records(lines, best[0], quote)) / 4:
        return best[0]
    if source.format == "tsv":
        return "\t"
    return ";" if decimal_commas else ","


def _has_text(records: list[_Record]) -> bool:
    """Whether a record of several cells has one that is no number."""
    return any(not _NUMBER.fullmatch(cell) for record in records if len(record.cells) > 1 for cell in record.cells)


@dataclass
class _Top:
    """The start of a file, below the lines of `read.skip_rows`."""

    comments: list[str]  # with the blank lines among them
    hint: str | None  # the separator of a line such as `sep=;`
    lines: list[str]  # a sample of what follows

    @classmethod
    def read(cls, text: IO[str]) -> "_Top":
        comments, line = [], text.readline().removeprefix("\ufeff")
        while line.startswith("#") or line.isspace():
            comments.append(line)
            line = text.readline()
        if hint := re.fullmatch(r"sep=([^\r\n])\r?\n?", line):
            line = text.readline()
        return cls(comments, hint and hint[1], [line, *(each[:_LONGEST_LINE] for each in text.readlines(_SAMPLE))])


def sniff(source: Source, text: IO[str]) -> Dialect:
    """Find the dialect of a file from its `text`, which stands at its start and is left somewhere after it."""
    options = source.options
    skipped = 0
    while skipped < options.get("skip_rows", 0) and text.readline():
        skipped += 1
    top = _Top.read(text)
    quote = None if options.get("quote") == "none" else options.get("quote", '"')
    header = EcsvHeader.parse(top.comments) if top.comments and "%ECSV" in top.comments[0] else None
    separator = options.get("separator") or top.hint or (header and header.separator)
    separator = separator or _separator(source, top.lines, quote)
    if not separator.isascii() or separator in ("\0", "\r", "\n", quote):
        raise BadFileError(f"cannot be separated by {separator!r}: see read.separator and read.quote")
    records = _records(top.lines, separator, quote)
    if not records:
        raise BadFileError("has no header")
    if _skips_to_comment(source, top, Dialect(separator, quote, [], 0, header), records[0]):
        top = _Top([], None, [*top.comments, *top.lines])
        records = _records(top.lines, separator, quote)
    commented = any(line.startswith("#") for line in top.comments)
    above = skipped + len(top.comments) + bool(top.hint)
    dialect = Dialect(separator, quote, [], above, header, commented=commented)
    if options.get("header") is False:
        dialect.names = [f"column_{index}" for index in range(len(_cells(records[0], dialect)))]
    else:
        _take_header(source, top, records, dialect)
    _warn_if_comment_fits(source, top, dialect, above)
    return dialect


def _warn_if_comment_fits(source: Source, top: _Top, dialect: Dialect, above: int) -> None:
    """Warn if the last comment, in line `above`, could be the header or a row."""
    last = _last_comment(top, dialect)
    if len(last) == len(dialect.names) > 1 and last != dialect.names:
        dialect.warnings.append(
            f"Line {above:,} of {source.name} starts with '#' and is left out as a comment, although it has as many "
            f"cells as a row. If it is a comment, confirm that with read.skip_rows: {above}. If it is the header or a "
            f"row, set read.skip_rows: {above - 1}."
        )


def _skips_to_comment(source: Source, top: _Top, dialect: Dialect, below: _Record) -> bool:
    """Whether `read.skip_rows` points at a line that starts with `#` and has the table's width.

    That line is then the header or a row. Above numbers it is taken for the header anyway, without its `#`.
    """
    if "skip_rows" not in source.options or len(top.comments) != 1:
        return False
    is_header_anyway = source.options.get("header") is not False and any(map(_NUMBER.fullmatch, below.cells))
    return len(_last_comment(top, dialect)) == len(below.cells) > 1 and not is_header_anyway


def _cells(record: _Record, dialect: Dialect) -> list[str]:
    """The record's cells, without the empty one that spaces at the end of an aligned line give."""
    return record.cells[:-1] if dialect.aligned and not record.cells[-1] else record.cells


def _last_comment(top: _Top, dialect: Dialect) -> list[str]:
    """The cells of the comment that stands directly above the table, if there is one."""
    if not top.comments or top.hint or dialect.ecsv:
        return []
    records = _records([top.comments[-1].lstrip("# ")], dialect.separator, dialect.quote)
    return [cell.strip() for cell in records[0].cells] if records else []


def _take_header(source: Source, top: _Top, records: list[_Record], dialect: Dialect) -> None:
    """Give the dialect its names, and move its start to the line below them."""
    first = (records if dialect.ecsv or "skip_rows" in source.options else _from_header(records))[0]
    if first != records[0]:
        dialect.warnings.append(_title_warning(source, dialect.skip, records[records.index(first) - 1], first))
    cells, commented = _cells(first, dialect), _last_comment(top, dialect)
    lines = top.lines[first.start : first.end]
    written = next(_reader(lines, dialect.separator, dialect.quote, padded=False))
    dialect.padded = len(cells) > 1 and all(cell.startswith(" ") for cell in written[1:])
    if len(commented) == len(cells) > 1 and any(map(_NUMBER.fullmatch, cells)):
        cells = commented  # as numpy.savetxt writes it
    else:
        _check_quotes(source, lines, dialect)
        dialect.skip += first.end
    names = dialect.names = [cell.strip() or f"column_{index}" for index, cell in enumerate(cells)]
    if "header" not in source.options:
        _refuse_numbers_as_names(source, names)
    if len(set(names)) < len(names):
        raise BadFileError(
            f"has two columns called '{Counter(names).most_common(1)[0][0]}' (without a header, set read.header: false)"
        )


def _title_warning(source: Source, skipped: int, title: _Record, header: _Record) -> str:
    """The warning that what stands above the header is left out.

    `title` is the record directly above the `header`, and both lie below `skipped` lines.
    """
    above = skipped + header.start
    warning = (
        f"What stands above line {above + 1} of {source.name} is left out as a title, and that line is taken for the "
        f"header. Confirm that with read.skip_rows: {above}, or give the lines above the header there."
    )
    if len(title.cells) == len(header.cells) - 1:
        warning += " If the line is a row, as below a header that R wrote, set read.header: false as well."
    return warning


def _refuse_numbers_as_names(source: Source, names: list[str]) -> None:
    if all(map(_NUMBER.fullmatch, names)):
        raise InputError(
            f"The first row of {source.path} is all numbers. Set read.header: false, or true if they are names. "
            "If it is one number with a decimal comma, set read.decimal instead."
        )
    if len(names) == 1 and all(map(_NUMBER.fullmatch, names[0].split())):
        raise InputError(
            f"The first row of {source.path} is numbers with spaces between them. Set read.separator: ' ', or "
            "read.header: true if that is one name."
        )


def _check_quotes(source: Source, header: list[str], dialect: Dialect) -> None:
    """Refuse or warn if a stray quote in the `header` lines swallows rows. A name may well have a line break."""
    if len(header) == 1:
        return
    try:
        cells = next(dialect.reader(header, strict=True))
    except csv.Error:
        raise BadFileError(f"has quotes that do not pair up in its header: {QUOTE_ADVICE}") from None
    if "quote" not in source.options and all(line.count(dialect.separator) + 1 == len(cells) for line in header):
        dialect.warnings.append(joined_rows(source, dialect.skip + 1))


def joined_rows(source: Source, line: int) -> str:
    """The warning that a quote in this line may have made one record of several rows."""
    return (
        f"A quote in line {line:,} of {source.name} joins lines that look like rows of their own. "
        "If they are, set read.quote: none. If not, confirm it with read.quote: '\"'."
    )
