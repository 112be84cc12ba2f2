"""Loading one rank's share of many files, with no pipeline run."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, TypeVar

import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from shardmix import formats
from shardmix.api import as_arrays, as_frame
from shardmix.columns import types
from shardmix.config import loading
from shardmix.config.model import Config
from shardmix.errors import BadFileError, InputError, ShardmixError, first_line, listing
from shardmix.model.layout import Layout
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Source
from shardmix.plan import packing
from shardmix.stages import rows
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.footers import Catalog, describe, reader_warnings
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.catalog.schema.warnings import schema_warnings
from shardmix.storage import retries

PathLike = str | os.PathLike[str]
Share = list[tuple[Source, int, int]]
Result = TypeVar("Result")


def load(
    source: PathLike | Sequence[PathLike],
    *,
    rank: int = 0,
    world_size: int = 1,
    columns: Sequence[str] | None = None,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    read: Mapping[str, Any] | None = None,
    balance: Literal["rows", "files"] = "rows",
    comm: Any = None,
    as_numpy: bool = False,
) -> pl.DataFrame | NDArray[Any]:
    """This rank's share of a folder, a glob or a list of files.

    Shares are contiguous, in natural order of the files, and within one row of each other. `balance="files"` deals
    whole files by size instead. `comm`, an mpi4py communicator, gives the rank and the world size, and shares the
    cataloguing. `read` takes a group's `read` options and `format`. With `as_numpy` the result is an array of the
    source's dtype and shape, joined along `axis`. `dtype` converts that array, or a frame's numbers.
    """
    if comm is not None:
        rank, world_size = comm.Get_rank(), comm.Get_size()
    if not 0 <= rank < world_size:
        raise InputError(f"rank is {rank}, and should be from 0 to world_size - 1, which is {world_size - 1}.")
    if balance not in ("rows", "files"):
        raise InputError(f"balance is {balance!r}, and should be 'rows' or 'files'.")
    options = dict(read or {}) | ({"axis": axis} if axis else {})
    files = [os.fspath(source)] if isinstance(source, str | os.PathLike) else [os.fspath(each) for each in source]
    group = {"files": files, "format": options.pop("format", None), "read": options}
    config = loading.validate({"groups": {"source": group}, "output": "unused", "columns": columns})
    found = _shared(comm, [config], lambda _: discover(config, []))[0]
    _refuse(found.bad)
    sources, axis = found.sources, config.groups["source"].read.axis or 0
    if as_numpy and not columns and all(each.format == "npy" for each in sources):
        headers = _shared(comm, sources, lambda each: _checked(each, as_arrays.header_of))
        _refuse([header for header in headers if isinstance(header, SkippedFile)])
        lengths = as_arrays.lengths(sources, headers, axis)
        _warn(found.warnings)
        return as_arrays.join(sources, headers, _share(sources, lengths, rank, world_size, balance), axis, dtype)
    _catalog(sources, comm, found.warnings)
    filled = [each for each in sources if each.footer.rows] or sources[:1]
    layout = _layout(config, filled)
    _warn(found.warnings + reader_warnings(sources) + schema_warnings(filled, layout))
    table = _read(layout, _share(sources, [each.footer.rows for each in sources], rank, world_size, balance))
    if not as_numpy:
        return as_frame.from_table(table, dtype)
    array = as_arrays.from_table(table, layout.output, axis, dtype)
    if not array.dtype.names:
        _warn(_order_warnings(config.columns or [], table.column_names))
    return array


def _order_warnings(asked: list[str], given: list[str]) -> list[str]:
    """A matrix has no names that would show the order of its columns."""
    named = [name for name in dict.fromkeys(asked) if name in given]
    if named == [name for name in given if name in named]:
        return []
    return [f"The columns of the array are in the order of the files, and not of columns=: {', '.join(given)}."]


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def _shared(comm: Any, items: Sequence[Any], work: Callable[[Any], Result]) -> list[Result]:
    """Each rank does some items and all get all results. An error on one rank is raised on all, so none hangs."""
    if comm is None:
        return list(map(work, items))
    size = comm.Get_size()
    own: list[Result] | Exception
    try:
        own = list(map(work, items[comm.Get_rank() :: size]))
    except Exception as error:
        own = error if isinstance(error, ShardmixError) else ShardmixError(first_line(error))
    shares = comm.allgather(own)
    for share in shares:
        if isinstance(share, Exception):
            raise share
    return [shares[index % size][index // size] for index in range(len(items))]


def _checked(source: Source, action: Callable[[Source], Result]) -> Result | SkippedFile:
    try:
        return retries.call(source.path, lambda: action(source))
    except (BadFileError, OSError) as error:
        return SkippedFile(source.group, source.name, source.path, str(error))


def _refuse(bad: Sequence[SkippedFile]) -> None:
    if bad:
        raise InputError(f"Some files cannot be read:{listing(f'{file.path} {file.reason}' for file in bad)}")


def _catalog(sources: list[Source], comm: Any, notes: list[str]) -> None:
    direct = [source for source in sources if not formats.needs_ingest(source)]
    footers = _shared(comm, direct, lambda source: _checked(source, describe))
    _refuse([footer for footer in footers if isinstance(footer, SkippedFile)])
    for source, footer in zip(direct, footers, strict=True):
        source.footer = footer  # type: ignore[assignment]
    others = [source for source in sources if formats.needs_ingest(source)]
    outcomes = _shared(comm, others, lambda source: ingest.examine(source, None))
    _refuse(ingest.assign_footers(others, outcomes, notes))


def _share(sources: list[Source], lengths: list[int], rank: int, world_size: int, balance: str) -> Share:
    if balance == "files":
        batches = packing.largest_first([source.size for source in sources], world_size)
        return [(sources[index], 0, lengths[index]) for index in (batches[rank] if rank < len(batches) else ())]
    start, stop = (sum(lengths) * edge // world_size for edge in (rank, rank + 1))
    spans = zip(sources, lengths, accumulate(lengths, initial=0), strict=False)
    return [(s, max(start - at, 0), min(stop - at, n)) for s, n, at in spans if max(start, at) < min(stop, at + n)]


def _layout(config: Config, sources: list[Source]) -> Layout:
    try:
        return build_layout(config, sources)
    except InputError as error:
        if "with exclude_columns" not in str(error) and "or exclude_columns" not in str(error):
            raise
        raise InputError(
            f"{error}\nThose are settings of a config. Here, name the other columns with columns=."
        ) from None


def _read(layout: Layout, share: Share) -> pa.Table:
    schema = types.in_transit(layout.output)
    tables = [table for source, start, stop in share if start < stop for table in _tables(source, schema, start, stop)]
    return pa.concat_tables([schema.empty_table(), *tables])


def _tables(source: Source, schema: pa.Schema, start: int, stop: int) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory() if formats.needs_ingest(source) else nullcontext() as folder:
        if folder:
            stored = Path(folder, "rows.parquet")
            outcome = ingest.examine(source, stored)
            if isinstance(outcome, ingest.BadFile):
                _refuse([SkippedFile(source.group, source.name, source.path, outcome.bad)])
            Catalog().describe([ingest.attach(source, stored)] if stored.exists() else [])
        yield from (portion.table for portion in rows.read(source, schema, start, stop, lambda _: True))
