"""ROOT trees, read by range with uproot."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from shardmix.errors import BadFileError, InputError, first_line, require
from shardmix.formats import Room, arrays
from shardmix.model import Footer, Source

_UNREADABLE = pa.struct([])  # Parquet cannot store this, so such a branch is refused unless it is left out


@contextmanager
def _branches(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    uproot = require("uproot", "root")
    try:
        with open(source.path, "rb") as stream, uproot.open(stream, array_cache=None) as file:
            kinds = file.classnames(cycle=False)
            trees = [name for name, kind in kinds.items() if kind in ("TTree", "TNtuple", "TNtupleD")]
            wanted = source.options.get("tree", trees[0] if len(trees) == 1 else None)
            if not trees:
                raise BadFileError(f"has no TTree, only: {', '.join(set(kinds.values())) or 'nothing'}")
            if wanted not in trees:
                raise InputError(f"{source.path} has the trees {', '.join(trees)}. Name one of them with read.tree.")
            tree = file[wanted]
            yield tree.num_entries, {branch.name: branch for branch in tree.itervalues() if not branch.branches}
    except (ValueError, zlib.error, uproot.DeserializationError) as error:
        raise OSError(first_line(error)) from None


def _column(branch: Any, start: int, stop: int) -> pa.Array:
    awkward = require("awkward", "root")
    values = branch.array(entry_start=start, entry_stop=stop)
    return awkward.to_arrow(values, extensionarray=False, list_to32=True, string_to32=True)


def describe(source: Source) -> Footer:
    with _branches(source) as (rows, branches):
        fields = []
        for name, branch in branches.items():
            try:
                fields.append(pa.field(name, _column(branch, 0, 0).type, nullable=False))
            except Exception:  # uproot has an error of its own for each kind of object that it cannot interpret
                fields.append(pa.field(name, _UNREADABLE))
        memory = [branch.uncompressed_bytes for branch in branches.values()]
        return arrays.even_footer(pa.schema(fields), rows, memory, [b.compressed_bytes for b in branches.values()])


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: Room) -> Iterator[list[pa.Table]]:
    with _branches(source) as (_, branches):
        for low, high in arrays.steps(source, start, stop, room):
            yield [pa.table({name: _column(branches[name], low, high) for name in columns})]
