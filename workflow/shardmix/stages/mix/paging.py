"""Telling the kernel which parts of piles are needed soon, which never again, and what it can write to disk already.

All of this only saves time and space.
"""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from shardmix.stages.mix.parts import PilePart

_STEP = 1 << 19  # the kernel reads ahead only so much for one call
_WORTH_A_HOLE = 1 << 17
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE
_PUNCH_HOLE = 3  # with FALLOC_FL_KEEP_SIZE


def _opened(parts: Sequence[PilePart], mode: str) -> Iterator[tuple[int, int, int]]:
    """Yield an open descriptor of its pile, and its start and stop there, for each part. Only Linux gets any."""
    for pile, own in groupby(parts if sys.platform == "linux" else (), lambda part: part.file):
        assert isinstance(pile, Path)
        with contextlib.suppress(OSError), pile.open(mode) as file:
            yield from ((file.fileno(), part.offset, part.offset + part.length) for part in own)


def read_ahead(parts: Sequence[PilePart]) -> None:
    for descriptor, start, stop in _opened(parts, "rb"):
        for offset in range(start, stop, _STEP):
            os.posix_fadvise(descriptor, offset, min(_STEP, stop - offset), os.POSIX_FADV_WILLNEED)


def discard(parts: Sequence[PilePart]) -> None:
    """Free the parts' space, where the file system can. What is still in the page cache then never reaches the disk."""
    for descriptor, start, stop in _opened([part for part in parts if part.length >= _WORTH_A_HOLE], "r+b"):
        ctypes.CDLL(None).fallocate(descriptor, _PUNCH_HOLE, ctypes.c_int64(start), ctypes.c_int64(stop - start))


def start_writing(path: Path) -> None:
    """Send what a file has so far on its way to the disk, so that little is left to wait for when it is synced."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
            ctypes.CDLL(None).sync_file_range(file.fileno(), ctypes.c_int64(0), ctypes.c_int64(0), _START_WRITING)
