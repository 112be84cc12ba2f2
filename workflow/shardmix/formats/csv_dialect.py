"""Finding a delimited file's separator and header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import IO

import yaml

from shardmix.errors import BadFileError, InputError
from shardmix.model import Source

_SAMPLE = 1 << 18
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
csv.field_size_limit(1 << 30)


@dataclass
class Dialect:
    separator: str
    names: list[str]
    skip: int  # lines before the first row of data
    types: dict[str, str] = field(default_factory=dict)  # from an ECSV header
    padded: bool = False  # a space follows each separator


def _records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The records that are not blank, each with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(cells, reader.line_num) for cells in reader if any(cell.strip() for cell in cells)]


def _from_header(records: list[tuple[list[str], int]]) -> list[tuple[list[str], int]]:
    """Leave out what stands above the header: it is narrower than the table, or fills only its first cell."""
    width = Counter(len(cells) for cells, _ in records[::-1]).most_common(1)[0][0]
    for index, (cells, _) in enumerate(records[:20]):
        filled = [bool(cell.strip()) for cell in cells]
        if len(cells) >= width and (width == 1 or any(filled[1:])):
            return records[index:]
        if sum(filled) > max(2, width // 2) and not cells[0].startswith("#"):
            return records[index:]  # more likely a header that does not fit, which is an error, than a title
    return records


def _separator(source: Source, lines: list[str]) -> str:
    scores = {}
    for separator in _SEPARATORS:
        records = _from_header(_records(lines, separator))
        width = len(records[0][0])
        named = not any(_NUMBER.fullmatch(cell.strip()) for cell in records[0][0])
        if width > 1:
            scores[separator] = sum(len(cells) == width for cells, _ in records) + named / 2
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and not ("\t" in best and source.format == "tsv"):
        raise InputError(f"{source.path} could be separated by {best[0]!r} or by {best[1]!r}. Set read.separator.")
    # A separator that only a few rows have is part of the text of a single column, or those rows are faulty.
    if best and scores[best[0]] >= len(_records(lines, best[0])) / 4:
        return best[0]
    return "\t" if source.format == "tsv" else ","


def _ecsv(comments: list[str]) -> tuple[str, dict[str, str]]:
    try:
        text = "".join(line.removeprefix("#").removeprefix(" ") for line in comments[1:] if not line.startswith("##"))
        header = yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return header.get("delimiter", " "), {column["name"]: column["datatype"] for column in header["datatype"]}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        raise BadFileError("has a damaged ECSV header") from None


def sniff(source: Source, text: IO[str]) -> Dialect:
    options = source.options
    skip = options.get("skip_rows", 0)
    for _ in range(skip):
        text.readline()
    comments, line = [], text.readline()
    while line.startswith("#") or (line and not line.strip()):
        comments.append(line)
        line = text.readline()
    separator, types = _ecsv(comments) if comments and "%ECSV" in comments[0] else (None, {})
    if hint := re.fullmatch(r"sep=(.)\r?\n?", line):
        separator, line, comments = hint[1], text.readline(), [*comments, ""]
    lines = [line, *text.readlines(_SAMPLE)]
    if not _records(lines, ","):
        raise BadFileError("has no header")
    separator = options.get("separator") or separator or _separator(source, lines)
    records = _records(lines, separator)
    cells, end = (records if types or "skip_rows" in options else _from_header(records))[0]
    skip += len(comments)
    if options.get("header") is False:
        return Dialect(separator, [f"column_{index}" for index in range(len(records[0][0]))], skip)
    commented = _records([comments[-1].lstrip("# ")], separator) if comments and not types else []
    if commented and len(cells) > 1 and len(commented[0][0]) == len(cells) and any(map(_NUMBER.fullmatch, cells)):
        cells, end = commented[0][0], 0  # as numpy.savetxt writes it
    padded = len(cells) > 1 and lines[end - 1].count(f"{separator} ") >= len(cells) - 1
    names = [cell.strip() or f"column_{index}" for index, cell in enumerate(cells)]
    if "header" not in options and all(map(_NUMBER.fullmatch, names)):
        raise InputError(
            f"The first row of {source.path} is all numbers. Set read.header: false, or true if they are names."
        )
    if len(set(names)) < len(names):
        raise BadFileError(
            f"has two columns called '{Counter(names).most_common(1)[0][0]}' (without a header, set read.header: false)"
        )
    return Dialect(separator, names, skip + end, types, padded)
