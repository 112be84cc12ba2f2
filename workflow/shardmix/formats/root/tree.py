"""A TTree as a table, with a column for each branch that holds values."""

import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from shardmix.errors import require
from shardmix.formats import chunks, messages
from shardmix.formats.protocol import HasRoom
from shardmix.formats.root import columns as root_columns
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import remote_file

_IS_REFERENCED = 1 << 4  # a flag in the fBits of a TObject


@dataclass
class _Branch:
    path: str
    branch: Any

    @property
    def name(self) -> str:
        return str(self.branch.name)

    @property
    def is_leaf(self) -> bool:
        return not self.branch.branches


class Tree:
    def __init__(self, source: Source, tree: Any) -> None:
        self._source = source
        self._rows = int(tree.num_entries)  # Geant4 writes a float
        self._found = [_Branch(path, branch) for path, branch in tree.iteritems() if _holds_values(branch)]
        self._branches = dict(zip(_column_names(self._found), (each.branch for each in self._found), strict=True))

    def describe(self) -> Footer:
        fields = {name: self._field(name, branch) for name, branch in self._branches.items()}
        readable = [name for name, field in fields.items() if root_columns.why_unreadable(field) is None]
        misread = [name for name in readable if self._is_misread(self._branches[name])]
        for name in misread:
            fields[name] = root_columns.field_of(name, partial(self._try_every_basket, self._branches[name]))
        misread = [name for name in misread if root_columns.why_unreadable(fields[name]) is None]
        longer = [name for name in readable if self._branches[name].num_entries > self._rows]

        schema = pa.schema(fields.values())
        warnings = root_columns.unreadable_warnings(self._source, schema, self._rows)
        warnings += messages.left_out(self._source, f"branches with entries beyond its tree's {self._rows:,}", longer)
        if misread:
            warnings.append(
                f"{self._source.path} has ROOT's own flags in {messages.quoted(misread)}, which uproot misreads for "
                "referenced objects. Leave them out with columns or exclude_columns."
            )
        memory = [int(branch.uncompressed_bytes) for branch in self._branches.values()]
        disk = [int(branch.compressed_bytes) for branch in self._branches.values()]
        # An earlier release gave the values of the last branch of each name.
        leaf_names = [each.name for each in self._found if each.is_leaf]
        revision = int(len(set(leaf_names)) < len(leaf_names))
        return replace(
            chunks.even_footer(schema, self._rows, memory, disk), revision=revision, warnings=tuple(warnings)
        )

    def _field(self, name: str, branch: Any) -> pa.Field:
        """The branch's field in the footer, which is a placeholder if the branch cannot be read."""
        if branch.num_entries < self._rows:
            return root_columns.placeholder(name, f"it has {int(branch.num_entries):,} of {self._rows:,} entries")
        field = root_columns.field_of(name, partial(self._sample, branch))
        if root_columns.why_unreadable(field) is not None and branch.num_baskets:
            branch.basket(0)  # if even the bytes cannot be had, the file is damaged, and this raises
        return field

    def _sample(self, branch: Any) -> Any:
        """Values with the branch's type.

        One entry is read if there is any, since for an empty range uproot gives objects other members than they have.
        """
        if self._rows:
            return branch.array(entry_stop=1)
        form = branch.interpretation.awkward_form(branch.file)
        return require("awkward", "root").Array(form.length_zero_array())

    def _is_misread(self, branch: Any) -> bool:
        """Whether the branch holds the flags `fBits` of objects that others refer to.

        ROOT writes two more bytes after such flags, and uproot does not know that.
        """
        if not self._rows or not branch.name.endswith("fBits"):
            return False
        first_basket = branch.array(entry_stop=branch.entry_offsets[1])
        flags = require("awkward", "root").ravel(first_basket).to_numpy()
        return bool(flags.dtype.kind == "u" and (flags & _IS_REFERENCED).any())

    def _try_every_basket(self, branch: Any) -> Any:
        """Decode all baskets of a misread branch, and give the values of the last.

        uproot fails on about every second such basket, and that should show while planning rather than in a job.
        """
        for start, stop in itertools.pairwise(branch.entry_offsets):
            values = branch.array(entry_start=start, entry_stop=stop)
        return values

    def read(
        self, stream: io.BufferedReader, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        steps = chunks.steps(self._source, start, stop, room)
        for low, high in remote_file.prefetching(stream, steps, partial(self._baskets, columns), room):
            yield Handover([pa.table({name: self._column(name, low, high) for name in columns})])

    def _baskets(self, columns: Sequence[str], rows: tuple[int, int]) -> list[range]:
        """Where these rows lie in the file. A basket that is kept within its branch has no place of its own."""
        found = (each for name in columns for _, each in self._branches[name].entries_to_ranges_or_baskets(*rows))
        return [range(int(each[0]), int(each[1])) for each in found if isinstance(each, tuple)]

    def _column(self, name: str, start: int, stop: int) -> pa.Array:
        values = partial(self._branches[name].array, entry_start=start, entry_stop=stop)
        return root_columns.column(self._source, name, stop - start, values)


def _holds_values(branch: Any) -> bool:
    """Whether a branch is a column. A split object only groups its members, but a collection may hold its size."""
    uproot = require("uproot", "root")
    return not branch.branches or bool(branch.num_baskets and not isinstance(branch.interpretation, uproot.AsGrouped))


def _column_names(branches: Sequence[_Branch]) -> list[str]:
    """Give each branch a different name: its own, or else its path, or else that with a number."""
    leaves = [each for each in branches if each.is_leaf]
    paths = {(each.name, each.path) for each in leaves}
    paths_per_name = Counter(name for name, _ in paths)
    wishes = [each.name if paths_per_name[each.name] <= (1 if each.is_leaf else 0) else each.path for each in branches]
    names, taken, wished = list(wishes), set(), set(wishes)
    for index in sorted(range(len(branches)), key=lambda index: not branches[index].is_leaf):
        if names[index] in taken:
            numbered = (f"{wishes[index]}_{number}" for number in itertools.count(2))
            names[index] = next(name for name in numbered if name not in taken and name not in wished)
        taken.add(names[index])
    return names
