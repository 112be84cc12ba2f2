"""The ranks of one `load`, which share work and errors through an mpi4py communicator.

Ranks talk only through `Team.exchange`. A rank that fails sends its error in the place of its next value, so the others
raise it too, wherever they are, and none waits for ever.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from shardmix.errors import BadFileError, InputError, ShardmixError, listing, named
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Source
from shardmix.storage import retries

Item = TypeVar("Item")
Result = TypeVar("Result")


class Team:
    """The ranks of `comm`. Without one, this process does all the work itself."""

    def __init__(self, comm: Any) -> None:
        if comm is not None and not all(hasattr(comm, name) for name in ("Get_rank", "Get_size", "allgather")):
            raise InputError(f"comm is {comm!r}, and should be an mpi4py communicator, such as MPI.COMM_WORLD.")
        self._comm = comm
        self._has_failed = False  # All ranks know of an error, so none will talk again.

    @property
    def is_connected(self) -> bool:
        return self._comm is not None

    @contextmanager
    def together(self) -> Iterator[None]:
        """All ranks leave this context with an error, or none does."""
        try:
            yield
        except Exception as error:
            if self.is_connected and not self._has_failed:
                self.exchange(_portable(error, self._comm.Get_rank()))
            raise
        self.exchange(None)

    def exchange(self, own: Item) -> list[Item]:
        """The values of all ranks. If any is an error, the first of those is raised."""
        values: list[Item] = self._comm.allgather(own) if self.is_connected else [own]
        for value in values:
            if isinstance(value, ShardmixError):
                self._has_failed = True
                raise value
        return values

    def agree(self, arguments: Mapping[str, object]) -> None:
        """Refuse arguments that differ between the ranks, whose shares would then not fit together."""
        first, *others = self.exchange(arguments)
        for rank, other in enumerate(others, 1):
            if differing := [name for name in first if first[name] != other[name]]:
                raise InputError(f"Ranks 0 and {rank} differ in {', '.join(differing)}. With comm=, give all the same.")

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `work` to all items. Each rank does some of them, and all get all results."""
        if not self.is_connected:
            return list(map(work, items))
        size = self._comm.Get_size()
        results: list[Any] = [None] * len(items)
        for rank, share in enumerate(self.exchange(list(map(work, items[self._comm.Get_rank() :: size])))):
            results[rank::size] = share
        return results

    def inspect(self, look: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
        """What `look` gives for each source, on all ranks. Bad files are refused together."""
        rank, size = (self._comm.Get_rank(), self._comm.Get_size()) if self.is_connected else (0, 1)
        # A rank takes neighbours, so that it needs few blocks of a `FileList`.
        own = [
            _attempt(look, each) for each in sources[len(sources) * rank // size : len(sources) * (rank + 1) // size]
        ]
        good = [result for result in own if not isinstance(result, SkippedFile)]
        shares = self.exchange((good, [result for result in own if isinstance(result, SkippedFile)]))
        refuse([file for _, bad in shares for file in bad])
        return list(chain.from_iterable(results for results, _ in shares))


def inspect_alone(look: Callable[[Source], Result], sources: Sequence[Source]) -> list[Result]:
    """Do what `Team.inspect` does, on this rank only."""
    return Team(None).inspect(look, sources)


def refuse(bad: Sequence[SkippedFile]) -> None:
    if bad:
        raise InputError(f"Some files cannot be read:{listing(f'{file.path} {file.reason}' for file in bad)}")


def _attempt(look: Callable[[Source], Result], source: Source) -> Result | SkippedFile:
    try:
        return retries.call(source.path, partial(look, source))
    except (BadFileError, OSError) as error:
        return SkippedFile(source.group, source.name, source.path, str(error))


def _portable(error: Exception, rank: int) -> ShardmixError:
    """The error in a form that is sure to survive pickling."""
    if isinstance(error, ShardmixError):
        return (InputError if isinstance(error, InputError) else ShardmixError)(str(error))
    return ShardmixError(f"Rank {rank} failed with {named(error)}")
