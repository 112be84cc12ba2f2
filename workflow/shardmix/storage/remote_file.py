"""A remote object as a seekable file, which turns a library's many small reads into few large requests.

A reader that knows which bytes it will need goes through `prefetching`, and they come in the background. For any
other reader, the requests grow for as long as it reads straight on. Nothing is written to a disk.
"""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from shardmix.units import MB

Step = TypeVar("Step")

_MOST_PREFETCHED = 24 * MB  # unless a single step needs more
_SMALLEST_REQUEST = 1 << 16
_LARGEST_REQUEST = 8 * MB
_MOST_HELD = 24 * MB  # of the bytes that were not prefetched
_WORTH_A_REQUEST = 1 << 13  # A smaller gap between two ranges is fetched with them.
_CONNECTIONS = 6


@dataclass(eq=False)
class _Block:
    place: range
    content: bytes | Future[bytes]
    read_ahead: int = 0  # the least size of the request that fetched it


class RemoteFile(io.RawIOBase):
    """`fetch(start, stop)` gives exactly those bytes, and may be called from several threads."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch, self._position = size, fetch, 0
        self.most_read_ahead = _LARGEST_REQUEST
        self._held: list[_Block] = []  # the newest comes last
        self._prefetched: dict[object, list[_Block]] = {}
        self._background = ThreadPoolExecutor(_CONNECTIONS)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("it points to a place before its start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size or not len(target):
            return 0
        block = self._block_at(self._position) or self._fetch_block(self._position, len(target))
        content = block.content.result() if isinstance(block.content, Future) else block.content
        part = memoryview(content)[self._position - block.place.start :][: len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(min(_LARGEST_REQUEST, self._size)), b""))

    def prefetch(self, name: object, places: Iterable[range]) -> None:
        """Start to fetch these bytes, and hold them until `release` is called with the same `name`."""
        within = (range(max(0, place.start), min(place.stop, self._size)) for place in places)
        self._prefetched[name] = [
            _Block(place, self._background.submit(self._fetch, place.start, place.stop)) for place in _requests(within)
        ]

    def release(self, name: object) -> None:
        self._prefetched.pop(name, None)

    def close(self) -> None:
        self._background.shutdown(wait=False, cancel_futures=True)
        self._held, self._prefetched = [], {}
        super().close()

    def _block_at(self, position: int) -> _Block | None:
        lists = (*self._prefetched.values(), reversed(self._held))
        return next((block for blocks in lists for block in blocks if position in block.place), None)

    def _fetch_block(self, start: int, wanted: int) -> _Block:
        before = next((block for block in self._held if block.place.stop == start), None)
        read_ahead = min(2 * before.read_ahead, self.most_read_ahead) if before else _SMALLEST_REQUEST
        # A buffer asks for the last few bytes of a large read apart from the others.
        stop = min(start + max(min(wanted + io.DEFAULT_BUFFER_SIZE, _LARGEST_REQUEST), read_ahead), self._size)
        block = _Block(range(start, stop), self._fetch(start, stop), read_ahead)
        self._held.append(block)
        while len(self._held) > 64 or sum(len(each.place) for each in self._held) > _MOST_HELD:
            del self._held[0]
        return block


def _requests(places: Iterable[range]) -> list[range]:
    """Join ranges that lie close together, and cut the results to the largest size of a request."""
    joined: list[range] = []
    for place in sorted(filter(None, places), key=lambda each: each.start):
        if joined and place.start - joined[-1].stop <= _WORTH_A_REQUEST:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, place.stop))
        else:
            joined.append(place)
    step = _LARGEST_REQUEST
    return [place[start : start + step] for place in joined for start in range(0, len(place), step)]


def prefetching(
    file: io.BufferedReader, steps: Iterable[Step], places: Callable[[Step], list[range]], room: Callable[[int], bool]
) -> Iterator[Step]:
    """Yield the steps of reading a file, and meanwhile fetch the `places` of the next ones if it is remote.

    `room` tells whether so many more bytes fit into memory. A step that does not fit is left to be read on demand.
    """
    raw: object = file.raw
    if not isinstance(raw, RemoteFile):
        yield from steps
        return
    raw.most_read_ahead = _SMALLEST_REQUEST  # Such a reader takes turns at more places than can be held.
    waiting: deque[tuple[list[Step], int]] = deque()  # batches of steps, each with its bytes
    for batch, wanted in _batches(steps, places):
        size = sum(map(len, wanted))
        while waiting and (size + sum(held for _, held in waiting) > _MOST_PREFETCHED or not room(size)):
            done, _ = waiting.popleft()
            yield from done
            raw.release(done[0])
        if size <= _LARGEST_REQUEST or room(2 * size):
            raw.prefetch(batch[0], wanted)
        waiting.append((batch, size))
    for done, _ in waiting:
        yield from done
        raw.release(done[0])


def _batches(steps: Iterable[Step], places: Callable[[Step], list[range]]) -> Iterator[tuple[list[Step], list[range]]]:
    """Join small steps, so that they share their requests."""
    batch: list[Step] = []
    wanted: list[range] = []
    size = 0
    for step in steps:
        batch.append(step)
        wanted += (own := places(step))
        size += sum(map(len, own))
        if size >= MB:
            yield batch, wanted
            batch, wanted, size = [], [], 0
    if batch:
        yield batch, wanted
