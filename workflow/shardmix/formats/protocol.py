"""What a reader must do. tests/formats/test_contract.py holds every format to it.

A run meets a file twice. While it plans, `describe` tells it the file's columns and length. Later its jobs call `read`
for the ranges of rows that the plan gave them, in other processes and in any order.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, runtime_checkable

from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source

if TYPE_CHECKING:
    import pyarrow as pa

# Makes room for that many more bytes if it can, perhaps by moving other rows to scratch, and tells whether they fit.
HasRoom = Callable[[int], bool]


def no_room(_: int) -> bool:
    """The `HasRoom` of a caller that always wants small steps."""
    return False


class Place(NamedTuple):
    """Where an array's values are stored."""

    file: str
    name: str  # within that file


@dataclass
class Links:
    """All that reading a source touches."""

    files: list[str] = field(default_factory=list)  # other than its own, in the order in which they are met
    places: set[Place] = field(default_factory=set)  # in its own file too


@runtime_checkable
class Reader(Protocol):
    """Gives the rows of one format as Arrow tables. Subclass it, and write `describe` and `read`.

    One instance serves all files of a process, on several threads, so it must keep no state about a file. It opens
    files through `storage.files`, and lets the OSError of a failing disk pass, since its caller then tries again.
    """

    @abstractmethod
    def describe(self, source: Source) -> Footer:
        """Find a file's columns, its exact number of rows and its approximate sizes, reading as little as possible.

        `source` has the file's `path` and `size`, and the group's `read` settings as `options`. The result is cached.

        A file that is empty, cut short or of another format raises BadFileError, with a reason that can follow its
        path, such as "is truncated". `on_bad_file: skip` passes over such a file. An error of pyarrow's, or an OSError
        without an `errno`, counts the same. A fault that a setting must mend raises InputError.
        """

    @abstractmethod
    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> "Iterator[Handover[pa.Table]]":
        """Yield consecutive tables that together are exactly rows [start, stop) of the file.

        `source.footer` is what `describe` gave, and 0 <= start < stop <= its rows. `columns` are one or more of its
        names. Each table has those columns, in any order, with the footer's types or ones that convert to them without
        loss. A row must have the same values in every call, whatever the range, the other columns and `room`.

        Ask `room(size)` before decoding more than a few MB at once, and take smaller steps if it says no.
        `chunks.steps` does that. Tables that were decoded together go into one `Handover`, which is never empty, and
        which the caller empties to free them. Damage that shows only now raises BadFileError too, and ends the run.
        """

    def unreadable_columns(self, schema: "pa.Schema") -> dict[str, str]:
        """Those columns of a footer's schema that `read` cannot give, each with the reason.

        This is asked only if the format's line in the table says `may_omit`.
        """
        return {}

    def links(self, source: Source) -> Links:
        """Where the file's values lie. This is asked only if the format's line in the table says `may_link`.

        For a bad file, give what was found before the fault, and leave it to `describe` to report that.
        """
        return Links()


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What an `Ingester` learnt about one file. A format adds its own fields, which are cached as JSON."""

    warnings: list[str] = field(default_factory=list)  # for the user, in whole sentences


OwnSummary = TypeVar("OwnSummary", bound=Summary)


@runtime_checkable
class Ingester(Reader, Protocol[OwnSummary]):
    """The reader of a format whose files must be read to the end before they can be described, as CSV must.

    Jobs call `ingest` once for each file, and a run then calls `describe_all` in the place of `describe`.
    """

    summary_type: type[OwnSummary]  # A cached summary that no longer fits this class is made again.

    @abstractmethod
    def ingest(self, source: Source, target: Path | None) -> OwnSummary:
        """Go through the whole file, and summarise it. A bad file raises as it does in `describe`.

        A reader may write the rows as Parquet to `target`, and `read` then finds that file as `source.converted`.
        Without a `target` only the summary is wanted, and the file is ingested again before any of its rows is read.
        """

    @abstractmethod
    def describe_all(self, sources: Sequence[Source], summaries: Sequence[OwnSummary]) -> list[Footer]:
        """Make a footer of each source's summary, in the same order.

        These are all the good sources of a run that have this reader, so a column's type can suit all of them.
        """

    def further_settings(self, source: Source) -> list[str]:
        """What `ingest` heeds beside the file and its `read` options. It becomes part of the key in the cache."""
        return []

    def describe(self, source: Source) -> Footer:
        """The footer that the file would have if it were the only source."""
        return self.describe_all([source], [self.ingest(source, None)])[0]
