"""Finding the encoding of a text source or a config file.

This module picks a small sample of the file, and charset-normalizer chooses among the few encodings that are guessed at
all: UTF-8, UTF-16, UTF-32 and Windows-1252.
"""

import codecs
import math
import re
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

from charset_normalizer import CharsetMatch, from_bytes

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_HEAD_BYTES = 256
_BLOCK_BYTES = 1 << 16
_ENOUGH = 1000  # this many characters outside ASCII tell the encoding
_BROKEN = re.compile("[\udc80-\udcff]+")  # bytes that are not UTF-8, as `surrogateescape` shows them
_CONTEXT = 8


@dataclass(frozen=True)
class Encoding:
    name: str
    example: str = ""  # how some text of the file reads, where the encoding is only a guess


def detect(file: IO[bytes]) -> Encoding | None:
    """The encoding of a file that stands at its start, or None if it is neither Unicode nor Windows-1252.

    The caller must decode strictly, since damage may come after the sample.
    """
    head = file.read(_HEAD_BYTES)
    wide = 0 in head
    # A sample of UTF-16 ends after a character with a zero byte, so that no surrogate pair is cut.
    sample = head[: head.rindex(0) // 2 * 2 + 2] if wide else _not_utf8(head, file)
    if sample is None:
        return None
    # The library's own threshold for odd text refuses short Western files, and lets short Japanese ones pass.
    matches = from_bytes(sample, cp_isolation=_WIDE if wide else _NARROW, threshold=math.inf)
    match = next(filter(_is_plausible, matches), None)
    if match is None:
        return None
    return Encoding(match.encoding, str(match).partition("\0")[0][:60] if match.encoding == "cp1252" else "")


def _not_utf8(head: bytes, file: IO[bytes]) -> bytes | None:
    """A sample of the passages that are not UTF-8, in a file that starts with `head` and goes on in `file`.

    It is empty if all is UTF-8. It is None if there are at least as many sound characters outside ASCII as passages,
    since the file is then damaged UTF-8.
    """
    passages: list[str] = []
    intact = 0
    blocks = chain([head], iter(partial(file.read, _BLOCK_BYTES), b""))
    for text in codecs.iterdecode(blocks, "utf-8", "surrogateescape"):
        if text.isascii():
            continue
        intact += len(text.encode("utf-8", "ignore").decode()) - len(text.encode("ascii", "ignore"))
        for broken in _BROKEN.finditer(text):
            passages.append(text[max(0, broken.start() - _CONTEXT) : broken.end() + _CONTEXT])
        if intact + len(passages) >= _ENOUGH:
            break
    if 0 < len(passages) <= intact:
        return None
    return "\0".join(passages[:_ENOUGH]).encode("utf-8", "surrogateescape")


def _is_plausible(match: CharsetMatch) -> bool:
    """Whether the sample reads like text in the matched encoding.

    Almost any bytes decode as Windows-1252 or UTF-16, but other scripts then give long runs of odd letters.
    """
    text = str(match)
    if match.encoding == "cp1252":
        return 4 * len("".join(re.findall(r"[^\x00-\x7f]{5,}", text))) <= len(re.findall(r"[^\x00-\x7f]", text))
    return match.bom or 2 * len(re.findall(r"[\t\n\r -~]", text)) > len(text) or not text
