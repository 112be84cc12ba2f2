"""The sources of a `load`, in a form that is cheap to send to many ranks.

Unpickling all sources can take a rank longer than reading its share. So they travel in blocks, and a rank unpickles
only those that it looks at.
"""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any, overload

from shardmix.model.sources import Source

_BLOCK = 32  # sources


class FileList(Sequence[Source]):
    """A list of sources. `formats` has the formats among them, and `sizes` the bytes of each."""

    def __init__(self, sources: list[Source]) -> None:
        self.formats = {source.format for source in sources}
        self.sizes = [source.size for source in sources]
        self._blocks: list[list[Source] | bytes] = [
            sources[start : start + _BLOCK] for start in range(0, len(sources), _BLOCK)
        ]

    def __getstate__(self) -> dict[str, Any]:
        blocks = [block if isinstance(block, bytes) else pickle.dumps(block) for block in self._blocks]
        return vars(self) | {"_blocks": blocks}

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Source]:
        for number in range(len(self._blocks)):
            yield from self._block(number)

    @overload
    def __getitem__(self, index: int) -> Source: ...

    @overload
    def __getitem__(self, index: slice) -> list[Source]: ...

    def __getitem__(self, index: int | slice) -> Source | list[Source]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self._block(each // _BLOCK)[each % _BLOCK] for each in chosen]
        return self._block(chosen // _BLOCK)[chosen % _BLOCK]

    def _block(self, number: int) -> list[Source]:
        block = self._blocks[number]
        sources: list[Source] = pickle.loads(block) if isinstance(block, bytes) else block
        self._blocks[number] = sources
        return sources
