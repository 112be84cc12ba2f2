"""The records of a file that holds JSON Lines or one JSON array, a block at a time."""

import json
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

from shardmix.errors import BadFileError
from shardmix.formats.text.text_files import BLOCK, MAX_RECORD, TextFile

Record = dict[str, Any]
_NUMBERS_AS_TEXT = json.JSONDecoder(strict=False, parse_float=str, parse_int=str, parse_constant=str)
_CONTENT = re.compile(r"[^ \t\r\n\x1a\ufeff]")


class _Decoder(json.JSONDecoder):
    """Gives the numbers under some top-level keys as they are written."""

    def __init__(self, as_text: Collection[str]) -> None:
        super().__init__(strict=False)
        self._as_text = as_text

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        record, end = super().raw_decode(s, idx)
        if isinstance(record, dict):
            written, _ = _NUMBERS_AS_TEXT.raw_decode(s, idx)
            record.update((key, written[key]) for key in self._as_text if key in written)
        return record, end


def blocks(file: TextFile, as_text: Collection[str] = ()) -> Iterator[list[Record]]:
    """The file's records in lists, each from about `BLOCK` characters. A list may be empty.

    The numbers under the top-level keys in `as_text` come as the text that the file has.
    """
    decoder = _Decoder(as_text) if as_text else json.JSONDecoder(strict=False)
    with file.open() as text:
        is_array = _Cursor(text).peek() == "["
    with file.open() as text:
        yield from _elements(_Cursor(text), decoder) if is_array else _lines(text, decoder)


def _lines(text: IO[str], decoder: json.JSONDecoder) -> Iterator[list[Record]]:
    """The blocks of a file with one object in each line."""
    number = 0
    while lines := text.readlines(BLOCK):
        records = []
        for line in lines:
            number += 1
            if not (line := line.strip().strip("\x1a\x1e\ufeff")):
                continue
            try:
                record = decoder.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise BadFileError(
                    f"does not have one JSON object in line {number:,}: it must hold an object in each line, "
                    "or one array of objects"
                )
            records.append(record)
        yield records


class _Cursor:
    """A place in a text of which only a part is in memory."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._held = ""
        self._place = 0
        self.reads = 0

    def _read(self) -> bool:
        """Hold at least twice as much of what lies ahead. False at the end of the text."""
        ahead = self._held[self._place :]
        more = self._text.read(max(BLOCK, len(ahead)))
        self._held, self._place, self.reads = ahead + more, 0, self.reads + 1
        return bool(more)

    def peek(self) -> str:
        """Pass over white space, and give the next character, or "" at the end."""
        while not (found := _CONTENT.search(self._held, self._place)):
            self._place = len(self._held)
            if not self._read():
                return ""
        self._place = found.start()
        return found[0]

    def take(self, character: str) -> bool:
        """Pass over this character if it comes next."""
        if found := self.peek() == character:
            self._place += 1
        return found

    def record(self, decoder: json.JSONDecoder) -> Record | None:
        """The object that comes next, or None if there is none within the limit."""
        while self.peek() == "{":
            try:
                record, self._place = decoder.raw_decode(self._held, self._place)
            except (ValueError, RecursionError):
                if len(self._held) - self._place > MAX_RECORD or not self._read():
                    break
            else:
                return dict(record)
        return None


def _elements(cursor: _Cursor, decoder: json.JSONDecoder) -> Iterator[list[Record]]:
    """The blocks of a file that is one array of objects, which may be too large to parse at once."""
    cursor.take("[")
    records: list[Record] = []
    count, reads, goes_on = 0, cursor.reads, cursor.peek() != "]"
    while goes_on:
        count += 1
        if (record := cursor.record(decoder)) is None:
            raise BadFileError(
                f"is a JSON array whose element {count:,} is not a valid JSON object, or is longer than "
                f"{MAX_RECORD // 10**6} MB, which is the limit in an array"
            )
        records.append(record)
        if cursor.reads != reads:
            yield records
            records, reads = [], cursor.reads
        goes_on = cursor.take(",")
    if not cursor.take("]") or cursor.peek():
        raise BadFileError(f"is not one whole JSON array: it is cut off or damaged after {count:,} of its elements")
    yield records
