"""`shardmix.load`: one rank's share of many files, as a frame or an array.

It finds and reads the files as a run does, but in the caller's process, with no jobs, no cache and no output.
"""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal

import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from shardmix.api import arguments, as_arrays, as_frame, as_images, provenance, ranks, tables
from shardmix.api.arguments import PathLike, Request
from shardmix.api.file_list import FileList
from shardmix.api.team import Team, refuse
from shardmix.errors import InputError
from shardmix.model.sources import Source, Span
from shardmix.plan import packing
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.footers import reader_warnings
from shardmix.stages.catalog.schema.warnings import schema_warnings
from shardmix.storage import access, files, fingerprints

_ARRAY_FORMATS = ("npy", "npz", "hdf5")


def load(
    source: PathLike | Sequence[PathLike],
    *,
    rank: int | Literal["auto"] | None = None,
    world_size: int | None = None,
    columns: Sequence[str] | None = None,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    read: Mapping[str, Any] | None = None,
    storage: Mapping[str, Any] | None = None,
    balance: Literal["rows", "files"] = "rows",
    comm: Any = None,
    as_numpy: bool = False,
    stack: bool = False,
    provenance: bool = False,
) -> pl.DataFrame | NDArray[Any]:
    """This rank's share of a folder, a glob or a list of files.

    Shares are contiguous, in natural order of the files, and within one row of each other.

    Args:
        rank: This process's number, 0 by default, or "auto" to take it and the world size from torch.distributed,
            torchrun, MPI or Slurm.
        world_size: The number of processes, 1 by default.
        columns: The names or patterns of the columns to read.
        dtype: Converts the array, or a frame's numbers.
        axis: The axis along which arrays are joined.
        read: A group's `read` options, and `format`.
        storage: A group's `storage`.
        balance: "files" deals whole files by size instead.
        comm: An mpi4py communicator. It gives the rank and the world size, and its ranks share the cataloguing and
            any error.
        as_numpy: Gives an array of the source's dtype and shape instead of a frame.
        stack: Makes each array file one sample, as `np.stack` does. `axis` is then the place of the new axis.
        provenance: Adds each row's `_file` and `_row`. An array then has a record for each row.
    """
    team, notes = Team(comm), list[str]()
    with team.together():
        if balance not in ("rows", "files"):
            raise InputError(f"balance is {balance!r}, and should be 'rows' or 'files'.")
        arguments.check_dtype(dtype)
        config = arguments.as_config(source, columns, axis, read, storage)
        own = ranks.resolve(0 if rank is None else rank, world_size, comm)
        if rank is None and comm is None and own.world_size > 1:
            notes.append(
                "world_size is given without rank, so this is the share of rank 0. Give rank=, or rank='auto'."
            )
        request = Request(config, own, balance, dtype, as_numpy, stack, provenance)
        if stack and request.axis and (provenance or not as_numpy):
            raise InputError(
                "With stack=True, axis places the new axis of an array. That needs as_numpy=True and no provenance."
            )
        group = config.groups["source"]
        team.agree(
            {
                "source": sorted(group.files),
                "read or axis": (group.format, group.read.options),
                "columns": config.columns,
                "balance": balance,
                "as_numpy": as_numpy,
                "stack": stack,
            }
        )
        result = _load(request, team, notes)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return result


def _load(request: Request, team: Team, notes: list[str]) -> pl.DataFrame | NDArray[Any]:
    """Find the files, and read the share in the way that suits them. Warnings are added to `notes`."""
    access.configure(request.config.access_by_origin())  # Only one of the ranks discovers the files.
    sources, found_notes = team.map(_find, [request])[0]
    notes += found_notes
    if request.as_numpy and not request.config.columns and sources.formats == {"npy"}:
        return _load_npy(request, sources, team, notes)
    if request.as_numpy and not request.config.columns and sources.formats == {"image"}:
        return _load_images(request, sources, team)
    return _load_table(request, sources, team, notes)


def _find(request: Request) -> tuple[FileList, list[str]]:
    """The sources, and the warnings about files that are left out."""
    found = discover(request.config, [])
    if any(map(_was_flushed, found.sources)):
        found = discover(request.config, [])
    refuse(found.bad)
    for each in found.sources:
        if each.format in _ARRAY_FORMATS:
            each.options["columns"] = request.config.columns or []
            if request.stack:
                each.options |= {"stack": True, "axis": 0}
        elif request.stack and each.format != "image":
            raise InputError(f"stack=True takes npy, npz, HDF5 and image files, and {each.path} is {each.format}.")
    return FileList(found.sources), found.warnings


def _was_flushed(source: Source) -> bool:
    """Whether an HDF5 file has changed since it was found. Opening one flushes what this process has written to it."""
    if source.format != "hdf5" or source.remote:
        return False
    return files.status(source.path).fingerprint != fingerprints.own_fingerprint(source.fingerprint)


def _load_npy(request: Request, sources: FileList, team: Team, notes: list[str]) -> NDArray[Any]:
    headers = team.inspect(as_arrays.header_of, sources)
    if request.stack:
        as_arrays.check_one_shape(sources, headers)
    lengths = [1] * len(sources) if request.stack else as_arrays.lengths(sources, headers, request.axis)
    share = _share(request, sources, lengths)
    read = as_arrays.stack if request.stack else as_arrays.join
    if request.provenance:
        provenance.refuse_clash(headers[0].dtype.names or ())
    array = read(headers, share, request.axis, request.dtype, notes)
    if request.provenance:
        return _with_provenance(as_arrays.fields_of(array, request.axis), list(share.values()))
    return array


def _load_images(request: Request, sources: FileList, team: Team) -> NDArray[Any]:
    share = list(_share(request, sources, [1] * len(sources)).values())
    array = as_images.decode(sources, [span.source for span in share], team, request.dtype)
    return _with_provenance({"image": array}, share) if request.provenance else array


def _load_table(request: Request, sources: FileList, team: Team, notes: list[str]) -> pl.DataFrame | NDArray[Any]:
    tables.assign_footers(sources, team, notes)
    filled = [each for each in sources if each.footer.rows] or sources[:1]
    layout = tables.layout_of(request.config, filled)
    notes += reader_warnings(sources) + schema_warnings(filled, layout)
    if request.stack and request.axis and len(layout.output) > 1:
        raise InputError("With stack=True, axis needs a single array. Choose one with columns=, or omit axis.")
    if request.provenance:
        provenance.refuse_clash(layout.output.names)
    share = list(_share(request, sources, [each.footer.rows for each in sources]).values())
    if not request.as_numpy:
        frame = as_frame.from_table(tables.read(layout.output, share), request.dtype)
        return provenance.to_frame(frame, share) if request.provenance else frame
    dtype = request.dtype
    if sources.formats == {"image"} and "image" in layout.output.names:
        columns = {"image": as_images.decode(sources, [span.source for span in share], team, dtype)}
        if others := pa.schema([field for field in layout.output if field.name != "image"]):
            columns |= as_arrays.columns_of(tables.read(others, share, check=False), others)
        dtype = None  # It is for the pixels, and a label is text.
    else:
        columns = as_arrays.columns_of(tables.read(layout.output, share), layout.output)
    if request.provenance:
        return _with_provenance(as_arrays.converted(columns, dtype), share)
    array = as_arrays.from_columns(columns, request.axis, dtype)
    if not array.dtype.names:
        notes += _order_warnings(request.config.columns or [], layout.output.names)
    return array


def _with_provenance(columns: Mapping[str, NDArray[Any]], share: list[Span]) -> NDArray[Any]:
    return as_arrays.records(provenance.to_arrays(columns, share), align=True)


def _order_warnings(asked: list[str], given: list[str]) -> list[str]:
    """Warn if the columns that were `asked` for are `given` in another order, which a matrix would not show."""
    named = [name for name in dict.fromkeys(asked) if name in given]
    if named == [name for name in given if name in named]:
        return []
    return [f"The columns of the array are in the order of the files, and not of columns=: {', '.join(given)}."]


def _share(request: Request, sources: FileList, lengths: list[int]) -> dict[int, Span]:
    """The rows that fall to this rank, by the indexes of their sources. `lengths` has the rows of each source."""
    rank, world_size = request.rank
    if request.balance == "files":
        batches = packing.largest_first(sources.sizes, world_size)
        own = batches[rank] if rank < len(batches) else []
        return {index: Span(sources[index], 0, lengths[index]) for index in own}
    # The rank takes rows [first, last) of all sources laid end to end.
    edges = list(accumulate(lengths, initial=0))
    first, last = edges[-1] * rank // world_size, edges[-1] * (rank + 1) // world_size
    spans = {}
    for index in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
        start, stop = max(first - edges[index], 0), min(last - edges[index], lengths[index])
        if start < stop:
            spans[index] = Span(sources[index], start, stop)
    return spans
