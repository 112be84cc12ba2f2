"""The head's part of an export: its files with their keys and sizes, and the jobs that write them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from shardmix import units
from shardmix.config.model import Config
from shardmix.errors import InputError, first_line, require
from shardmix.memory import budget
from shardmix.model import cache_keys
from shardmix.model.exports import FOLDER, ExportDataset, ExportFile, Hdf5Entry
from shardmix.model.jobs import Job, Work
from shardmix.model.layout import Layout
from shardmix.model.manifest import ShardEntry
from shardmix.model.sources import Source
from shardmix.model.work import ExportWork, ShardExport
from shardmix.stages.export import job
from shardmix.stages.export.blocks import row_bytes
from shardmix.stages.export.layout import datasets_of
from shardmix.stages.export.masks import Masks
from shardmix.stages.schedule import documents, per_file
from shardmix.stages.schedule.dataset_plan import DatasetPlan
from shardmix.stages.schedule.site import JobSizing
from shardmix.units import MB

_WORKING_BYTES = 100 * MB  # for h5py, the pages of the shard's columns, and a batch with its block
_ROW_COPIES = 8  # A batch has at least one row, and a job holds that in several forms.
_HEADER_BYTES = 4096  # of a dataset, roughly
_COST_PER_BYTE = 3  # of an exported file, which is decoded, written, and read again for its checksum


def check_config(config: Config) -> None:
    """Refuse what can be told before any source is read."""
    if not config.export:
        return
    for name in config.all_splits:
        if name.lower() == FOLDER:
            raise InputError(f"export.hdf5 writes the folder {FOLDER}, which the split '{name}' has too. Rename that.")
    try:
        require("h5py", "hdf5")
    except InputError as error:
        raise InputError(f"export.hdf5: {error}") from None


def check_schema(config: Config, layout: Layout, sources: Sequence[Source], sizing: JobSizing) -> list[str]:
    """Refuse datasets that the shards do not give, that HDF5 cannot describe, or whose rows no job can hold.

    Gives warnings of collections that may have lost the mask of their padding.
    """
    assert config.export
    datasets = datasets_of(config.export.hdf5, layout, sources)
    for dataset in datasets:
        setting = f"export.hdf5.datasets.{dataset.name}"
        if _held(dataset) > budget.usable(sizing.limit):
            raise InputError(
                f"{setting}: one row takes {units.size(row_bytes(dataset))}, which is too much for a job of "
                f"{units.size(sizing.limit)}. Lower its length, or set {sizing.setting_for(_held(dataset))}."
            )
        try:
            with job.new_file(io.BytesIO()) as trial:
                job.new_dataset(trial, dataset, rows=0)
        except (ValueError, OSError) as error:
            raise InputError(
                f"{setting}: HDF5 cannot describe its {units.count(len(dataset.fields), 'field')} and their classes: "
                f"{first_line(error)}. Give it fewer columns or classes."
            ) from None
    masks = Masks.of(layout, sources)
    return [
        f"export.hdf5: all entries of '{dataset.name}' count as valid, but they are derived from lists whose padding "
        f"'{dropped[0]}' marks. If they still have that padding, keep that column."
        for dataset in datasets
        if dataset.length and not dataset.valid
        if (dropped := [mask for column in dataset.columns for mask in masks.in_sources(column)])
    ]


def _held(dataset: ExportDataset) -> int:
    return _WORKING_BYTES + _ROW_COPIES * row_bytes(dataset)


@dataclass(frozen=True)
class ExportPlan:
    """A file for each shard of a version, also for those that `update: append` keeps without planning them."""

    datasets: list[ExportDataset]
    shards: list[ShardEntry]

    @classmethod
    def of(cls, plan: DatasetPlan) -> "ExportPlan":
        """Plan the export of these shards. The plan is empty if the config has no `export`."""
        if not plan.config.export:
            return cls([], [])
        shards = [shard for split in documents.split_entries(plan).values() for shard in split.shards]
        return cls(datasets_of(plan.config.export.hdf5, plan.layout, plan.sources), shards)

    @cached_property
    def keys(self) -> list[str]:
        settings = cache_keys.export_settings(self.datasets)
        return [cache_keys.export(shard.key, settings) for shard in self.shards]

    @cached_property
    def files(self) -> list[ExportFile]:
        """The file of each shard, with an estimated size and no checksum yet."""
        return [
            ExportFile(str(PurePosixPath(FOLDER, shard.path).with_suffix(".h5")), key, self._size(shard.rows), "")
            for shard, key in zip(self.shards, self.keys, strict=True)
        ]

    @cached_property
    def _row_bytes(self) -> int:
        return sum(map(row_bytes, self.datasets))

    def _size(self, rows: int) -> int:
        return rows * self._row_bytes + _HEADER_BYTES * len(self.datasets)

    def entry(self) -> Hdf5Entry | None:
        """The export's entry in the draft of the manifest. The publish job completes it."""
        return Hdf5Entry(self.datasets, self.files, dicts=[], entries={}, cut={}) if self.datasets else None

    def jobs(self, missing: Sequence[ShardExport], sizing: JobSizing) -> list[Job[Work]]:
        if not missing:
            return []
        costs = [_COST_PER_BYTE * self._size(shard.rows) for shard in missing]
        held = max(map(_held, self.datasets))
        jobs = per_file.pack(missing, costs, lambda some: ExportWork(self.datasets, some), held, sizing)
        for each in jobs:
            each.threads = 1
        return jobs
