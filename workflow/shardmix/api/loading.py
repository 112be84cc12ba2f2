"""`shardmix.load`: one rank's share of many files, as a frame or an array.

It finds and reads the files as a run does, but in the caller's process, with no jobs, no cache and no output.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from shardmix.model.sources import Source, Span
from shardmix.plan import packing
from shardmix.stages import rows
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.footers import Catalog, describe, reader_warnings
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.catalog.schema.warnings import schema_warnings
from shardmix.storage import access, retries

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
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
    storage: Mapping[str, Any] | None = None,
    balance: Literal["rows", "files"] = "rows",
    comm: Any = None,
    as_numpy: bool = False,
) -> pl.DataFrame | NDArray[Any]:
    """This rank's share of a folder, a glob or a list of files.

    Shares are contiguous, in natural order of the files, and within one row of each other. `balance="files"` deals
    whole files by size instead. `comm`, an mpi4py communicator, gives the rank and the world size, and shares the
    cataloguing. `read` takes a group's `read` options and `format`, and `storage` its `storage`. With `as_numpy` the
    result is an array of the source's dtype and shape, joined along `axis`. `dtype` converts that array, or a
    frame's numbers.
    """
    if comm is not None:
        rank, world_size = comm.Get_rank(), comm.Get_size()
    if not 0 <= rank < world_size:
        raise InputError(f"rank is {rank}, and should be from 0 to world_size - 1, which is {world_size - 1}.")
    if balance not in ("rows", "files"):
        raise InputError(f"balance is {balance!r}, and should be 'rows' or 'files'.")
    config = _config(source, columns, axis, read, storage)
    access.configure(config.access_by_origin())  # Only one of the ranks discovers the files.
    found = _map_over_ranks(comm, [config], lambda _: discover(config, []))[0]
    _refuse(found.bad)
    sources, axis = found.sources, config.groups["source"].read.axis or 0
    if as_numpy and not columns and all(each.format == "npy" for each in sources):
        headers = _inspect_all(comm, sources, as_arrays.header_of)
        lengths = as_arrays.lengths(sources, headers, axis)
        _warn(found.warnings)
        return as_arrays.join(sources, headers, _share(sources, lengths, rank, world_size, balance), axis, dtype)
    _assign_footers(sources, comm, found.warnings)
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


def _config(
    source: PathLike | Sequence[PathLike],
    columns: Sequence[str] | None,
    axis: int,
    read: Mapping[str, Any] | None,
    storage: Mapping[str, Any] | None,
) -> Config:
    """The arguments of `load` as a config with one group, so that they are checked and used as a run's would be."""
    options = dict(read or {}) | ({"axis": axis} if axis else {})
    files = [os.fspath(source)] if isinstance(source, str | os.PathLike) else [os.fspath(each) for each in source]
    group = {"files": files, "format": options.pop("format", None), "read": options, "storage": dict(storage or {})}
    return loading.validate({"groups": {"source": group}, "output": "unused", "columns": columns})


def _order_warnings(asked: list[str], given: list[str]) -> list[str]:
    """Warn if the columns that were `asked` for are `given` in another order, which a matrix would not show."""
    named = [name for name in dict.fromkeys(asked) if name in given]
    if named == [name for name in given if name in named]:
        return []
    return [f"The columns of the array are in the order of the files, and not of columns=: {', '.join(given)}."]


def _warn(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def _map_over_ranks(comm: Any, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
    """Apply `work` to all items. With a communicator, each rank does some of them, and all get all results.

    An error on one rank is raised on all, so that none hangs.
    """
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


def _inspect_all(comm: Any, sources: Sequence[Source], inspect: Callable[[Source], Result]) -> list[Result]:
    """What `inspect` gives for each source, with the work shared among the ranks. Bad files are refused together."""

    def attempt(source: Source) -> Result | SkippedFile:
        try:
            return retries.call(source.path, lambda: inspect(source))
        except (BadFileError, OSError) as error:
            return SkippedFile(source.group, source.name, source.path, str(error))

    results = _map_over_ranks(comm, sources, attempt)
    _refuse([result for result in results if isinstance(result, SkippedFile)])
    return [result for result in results if not isinstance(result, SkippedFile)]


def _refuse(bad: Sequence[SkippedFile]) -> None:
    if bad:
        raise InputError(f"Some files cannot be read:{listing(f'{file.path} {file.reason}' for file in bad)}")


def _assign_footers(sources: list[Source], comm: Any, notes: list[str]) -> None:
    """Give every source its footer, on all ranks. The warnings of ingested files are added to `notes`."""
    direct = [source for source in sources if not formats.needs_ingest(source)]
    for source, footer in zip(direct, _inspect_all(comm, direct, describe), strict=True):
        source.footer = footer
    others = [source for source in sources if formats.needs_ingest(source)]
    outcomes = _map_over_ranks(comm, others, lambda source: ingest.examine(source, None))
    _refuse(ingest.assign_footers(others, outcomes, notes))


def _share(sources: list[Source], lengths: list[int], rank: int, world_size: int, balance: str) -> list[Span]:
    """The rows that fall to this rank. `lengths` has the number of rows of each source."""
    if balance == "files":
        batches = packing.largest_first([source.size for source in sources], world_size)
        own = batches[rank] if rank < len(batches) else []
        return [Span(sources[index], 0, lengths[index]) for index in own]
    # The rank takes rows [first, last) of all sources laid end to end.
    first, last = sum(lengths) * rank // world_size, sum(lengths) * (rank + 1) // world_size
    spans = []
    for source, length, offset in zip(sources, lengths, accumulate(lengths, initial=0), strict=False):
        start, stop = max(first - offset, 0), min(last - offset, length)
        if start < stop:
            spans.append(Span(source, start, stop))
    return spans


def _layout(config: Config, sources: list[Source]) -> Layout:
    """The columns and their common types. Advice that names a config's setting is translated for `load`."""
    try:
        return build_layout(config, sources)
    except InputError as error:
        if "with exclude_columns" not in str(error) and "or exclude_columns" not in str(error):
            raise
        raise InputError(
            f"{error}\nThose are settings of a config. Here, name the other columns with columns=."
        ) from None


def _read(layout: Layout, share: list[Span]) -> pa.Table:
    schema = types.in_transit(layout.output)
    tables = [schema.empty_table()]
    for span in share:
        if span.start < span.stop:
            with _readable(span.source):
                batches = rows.read(span.source, schema, span.start, span.stop, room=lambda size: True)
                tables += [batch.table for batch in batches]
    return pa.concat_tables(tables)


@contextmanager
def _readable(source: Source) -> Iterator[None]:
    """Ingest the source, if its format needs that, into a folder that lasts as long as the context."""
    if not formats.needs_ingest(source):
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "rows.parquet")
        outcome = ingest.examine(source, converted)
        if isinstance(outcome, ingest.BadFile):
            _refuse([SkippedFile(source.group, source.name, source.path, outcome.bad)])
        if converted.exists():
            Catalog().describe([ingest.attach(source, converted)])
        yield
