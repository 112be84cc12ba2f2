"""Passing large objects on without keeping them alive.

Python frees a table only when the last name for it is gone, and a caller's argument is such a name for as long as the
call lasts. A job close to its memory limit cannot afford that, so it passes tables in a list that the receiver empties.
"""

from collections.abc import Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Handover(list[Item]):
    """A list that its receiver empties, so that each item is freed as soon as the receiver is done with it.

    Whoever passes one on must keep no other reference to its items.
    """

    def drain(self) -> Iterator[Item]:
        """Take the items out, first to last."""
        self.reverse()
        while self:
            yield self.pop()
