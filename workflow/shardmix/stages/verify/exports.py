"""The deep check of an export: each HDF5 file against its shard, by the fields that the manifest lists.

It shares no code with the export. That fills records from lists, and this takes the lists back out of the records.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmix.columns import types
from shardmix.errors import require
from shardmix.formats.parquet.batches import batches
from shardmix.model.exports import VALID, ExportDataset, ExportField, ExportFile
from shardmix.model.jobs import Job, JobContext, Work
from shardmix.model.manifest import ShardEntry
from shardmix.model.versions import PublishedVersion
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.verify import checksums
from shardmix.stages.verify.findings import Findings
from shardmix.storage import records
from shardmix.units import MB

_HELD_BYTES = 150 * MB
_COST_PER_BYTE = 3


@dataclass(frozen=True)
class Pair:
    split: str
    shard: ShardEntry
    file: ExportFile


@dataclass
class ExportCheckWork(Work):
    rule = "compare_export"
    version: Path
    datasets: list[ExportDataset]
    pairs: list[Pair]
    findings: Path


@dataclass
class EntryCount:
    """The valid entries of one collection in one shard."""

    dataset: str
    split: str
    written: int = 0
    total: int = 0


@dataclass(frozen=True)
class ExportFindings:
    problems: list[str]
    damaged: list[ExportFile]
    counts: list[EntryCount]


class _MismatchError(Exception):
    """Its text follows the names of a file and a dataset."""


def jobs(version: PublishedVersion, findings: Findings, sizing: JobSizing) -> list[Job[Work]]:
    if (export := version.manifest.hdf5) is None:
        return []
    splits = [name for name, split in version.manifest.splits.items() for _ in split.shards]
    pairs = [Pair(*each) for each in zip(splits, version.shards, export.files, strict=True)]

    def work(some: list[Pair]) -> ExportCheckWork:
        return ExportCheckWork(version.path, export.datasets, some, findings.expect(ExportFindings))

    return per_file.pack(pairs, [_COST_PER_BYTE * pair.file.bytes for pair in pairs], work, _HELD_BYTES, sizing)


def verdict(version: PublishedVersion, findings: Findings) -> tuple[list[ExportFile], list[str]]:
    """The damaged files of the export, and all its problems."""
    if (export := version.manifest.hdf5) is None:
        return [], []
    found = findings.load(ExportFindings)
    damaged = [file for each in found for file in each.damaged]
    problems = [problem for each in found for problem in each.problems]
    for file in export.dicts:
        if problem := checksums.damage(version.path, file):
            damaged.append(file)
            problems.append(problem)
    counts = [count for each in found for count in each.counts]
    is_complete = len(counts) == len(export.files) * len(export.datasets)
    for dataset, by_split in export.entries.items() if is_complete else ():
        for split, listed in by_split.items():
            own = [count for count in counts if (count.dataset, count.split) == (dataset, split)]
            written, cut = sum(each.written for each in own), sum(each.total - each.written for each in own)
            if (written, cut) != (listed, export.cut[dataset][split]):
                problems.append(
                    f"'{dataset}' has {written:,} entries in {split} and lacks {cut:,}, which the manifest does not say"
                )
    return damaged, problems


def compare(work: ExportCheckWork, context: JobContext) -> None:
    h5py, found = require("h5py", "hdf5"), ExportFindings([], [], [])
    for pair in work.pairs:
        if problem := checksums.damage(work.version, pair.file):
            found.problems.append(problem)
            found.damaged.append(pair.file)
        elif not checksums.damage(work.version, pair.shard):  # The job that hashes the shard reports that.
            with (work.version / pair.file.path).open("rb") as opened, h5py.File(opened) as file:
                for dataset in work.datasets:
                    try:
                        found.counts.append(_compare_dataset(file.get(dataset.name), dataset, pair, work.version))
                    except _MismatchError as error:
                        found.problems.append(f"{pair.file.path}: '{dataset.name}' {error}")
        context.advance()
    records.save(work.findings, found, synced=False)


def _compare_dataset(stored: Any, dataset: ExportDataset, pair: Pair, version: Path) -> EntryCount:
    shape = (pair.shard.rows, dataset.length) if dataset.length else (pair.shard.rows,)
    fields = [(field.name, field.type) for field in dataset.fields] + ([(VALID, "bool")] if dataset.length else [])
    if stored is None or stored.shape != shape or stored.dtype != np.dtype(fields):
        raise _MismatchError("is missing, or has another shape or other fields than the manifest lists")
    if {name: list(value) for name, value in stored.attrs.items()} != {
        field.name: field.classes for field in dataset.fields if field.classes
    }:
        raise _MismatchError("has other class names than the manifest lists")
    count, start, length = EntryCount(dataset.name, pair.split), 0, dataset.length or 1
    for batch in batches(version / pair.shard.path, dataset.columns, 2 * length * stored.dtype.itemsize):
        block = stored[start : start + len(batch)].reshape(len(batch), length)
        for name, is_wrong in _differences(block, batch, dataset):
            if is_wrong.any():
                row = start + int(np.argmax(is_wrong)) // length
                raise _MismatchError(f"differs from {pair.shard.path} in the field '{name}' of row {row:,}")
        if dataset.length:
            sizes, values = _entries(batch, dataset.valid or dataset.fields[0], None)
            count.total += values.true_count if dataset.valid else int(sizes.sum())
            count.written += int(block[VALID].sum())
        start += len(batch)
    return count


def _differences(block: NDArray[Any], batch: pa.RecordBatch, dataset: ExportDataset) -> Iterator[tuple[str, Any]]:
    """For each field, which of the block's records are not what the shard's rows call for."""
    for field in dataset.stored_fields:
        sizes, values = _entries(batch, field, dataset.length)
        actual = block[field.name]
        is_entry = np.arange(block.shape[1]) < sizes[:, None]
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        has_value = is_entry.copy()
        has_value[is_entry] = ~is_null
        expected, written = values.drop_null().to_numpy(zero_copy_only=False), actual[has_value]
        if expected.dtype.kind == "f" and expected.dtype == written.dtype:  # As bits, NaN and -0.0 compare too.
            expected, written = expected.view(f"u{expected.itemsize}"), written.view(f"u{expected.itemsize}")
        is_wrong = ~_is_padding(actual)
        is_wrong[has_value] = written != expected
        yield field.name, is_wrong
        if dataset.length and not dataset.valid:
            yield VALID, block[VALID] != is_entry


def _is_padding(values: NDArray[Any]) -> Any:
    return np.isnan(values) if values.dtype.kind == "f" else values == (-1 if values.dtype.kind == "i" else 0)


def _entries(batch: pa.RecordBatch, field: ExportField, most: int | None) -> tuple[NDArray[Any], pa.Array]:
    """How many values each row has for this field, up to `most`, and those values end to end."""
    sizes, values, members = np.ones(len(batch), int), batch[field.column], list(field.members)
    while types.children(values.type) or types.is_extension(values.type):
        if types.is_extension(values.type):
            values = values.storage
        elif pa.types.is_struct(values.type):
            values = values.flatten()[values.type.get_field_index(members.pop(0))]
        else:
            sizes, values = pc.fill_null(pc.list_value_length(values), 0).to_numpy(), values.flatten()
            if most is not None and sizes.max() > most:
                places = np.arange(len(values)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
                sizes, values = np.minimum(sizes, most), values.filter(places < most)
    return sizes, values
