"""The reader of ROOT files. It opens a file with uproot, and leaves the rows to the chosen TTree or RNTuple."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import pyarrow as pa

from shardmix.errors import BadFileError, InputError, ShardmixError, first_line, require
from shardmix.formats import messages
from shardmix.formats.protocol import HasRoom, Reader
from shardmix.formats.root.columns import why_unreadable
from shardmix.formats.root.ntuple import NTuple
from shardmix.formats.root.tree import Tree
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import files, retries

_TREES = ("TTree", "TNtuple", "TNtupleD")
_NTUPLE = "ROOT::RNTuple"


class _Rows(Protocol):
    """A TTree or an RNTuple of an open file. Its methods do what those of `Reader` do."""

    def describe(self) -> Footer: ...

    def read(
        self, stream: io.BufferedReader, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]: ...


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, io.BufferedReader]]:
    """Give uproot's file and the bytes behind it. Until the context ends, errors from damage become OSErrors."""
    uproot = require("uproot", "root")
    require("awkward", "root")
    try:
        with files.open(source.path) as stream, uproot.open(stream, array_cache=None) as file:
            yield file, stream
    except Exception as error:  # on damaged bytes, uproot and its decompressors raise errors of any class
        if isinstance(error, ShardmixError | MemoryError) or retries.is_storage_fault(error):
            raise
        raise OSError(first_line(error)) from None


def _choose(source: Source, file: Any) -> tuple[_Rows, list[str]]:
    """Choose the tree that `read.tree` names, or the only one. Also gives a warning if RNTuples are passed over."""
    kinds = file.classnames(cycle=False)
    trees = [name for name, kind in kinds.items() if kind in _TREES]
    ntuples = [name for name, kind in kinds.items() if kind == _NTUPLE]
    if not trees and not ntuples:
        raise BadFileError(f"has no TTree or RNTuple, only: {', '.join(sorted(set(kinds.values()))) or 'nothing'}")
    warnings = []
    if "tree" in source.options:
        name = source.options["tree"].lstrip("/")
        kinds |= file.classnames(cycle=True)
        if kinds.get(name) not in (*_TREES, _NTUPLE):
            raise BadFileError(
                f"has no tree '{name}', which read.tree names. It has: {messages.quoted(trees + ntuples)}"
            )
    elif len(trees or ntuples) == 1:
        name = (trees or ntuples)[0]
        warnings = messages.left_out(source, f"RNTuples beside the TTree '{name}'", ntuples if trees else [])
    else:
        raise InputError(f"{source.path} has the trees {', '.join(trees + ntuples)}. Name one of them with read.tree.")
    return (NTuple if kinds[name] == _NTUPLE else Tree)(source, file[name]), warnings


class RootReader(Reader):
    def describe(self, source: Source) -> Footer:
        with _opened(source) as (file, _):
            rows, warnings = _choose(source, file)
            footer = rows.describe()
        return replace(footer, warnings=(*warnings, *footer.warnings))

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        with _opened(source) as (file, stream):
            rows, _ = _choose(source, file)
            yield from rows.read(stream, columns, start, stop, room)

    def unreadable_columns(self, schema: pa.Schema) -> dict[str, str]:
        return {field.name: reason for field in schema if (reason := why_unreadable(field)) is not None}
