"""Refusing a change of types that would move published rows.

A column's type is chosen over all files, so a file that joins or leaves can change it. The same instant hashes
differently in milliseconds and in microseconds, and `x > 0.1` selects other rows of a float32 column once it is
float64. Most changes of type move nothing. So the published files are scanned under both types, and compared.
The head makes these checks before it plans a new version.
"""

import base64
import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.jobs import Stage
from shardmix.model.manifest import Manifest
from shardmix.model.scan_results import LABEL, NO_SPLIT, RUN
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.sources import Source
from shardmix.run.arrivals import REBUILD
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.scan import keys
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.site import JobSizing
from shardmix.storage.workspace import Workspace


def scanned_types(scans: ScanIndex) -> str:
    """Encode the types under which rows were selected and split, for the manifest."""
    fields = [scans.layout.inputs.field(name) for name in scans.columns]
    return base64.b64encode(pa.schema(fields).serialize()).decode()


def recorded_types(manifest: Manifest) -> pa.Schema | None:
    """Decode a manifest's `scanned_types`. Gives None for the first versions of format 1, which have none."""
    if manifest.scanned_types is None:
        return None
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(manifest.scanned_types)))


def check(
    scans: ScanIndex, published: Sequence[Source], earlier: pa.Schema, workspace: Workspace, sizing: JobSizing
) -> Iterator[Stage]:
    """Refuse a change from the `earlier` types that moves published rows. Yields the scans that it takes to tell.

    `published` are those of the index's sources that were published and have not changed since.
    """
    config, inputs = scans.config, scans.layout.inputs
    changed = {
        field.name: field.type
        for field in earlier
        if field.name in scans.columns and field.type != inputs.field(field.name).type
    }
    if not changed or not published:
        return
    before = _retyped(published, changed)
    try:
        then = ScanIndex.of(config, build_layout(config, before), before, workspace)
    except InputError:  # the settings have changed as well, and do not fit the earlier types
        return
    now = ScanIndex.of(config, scans.layout, list(published), workspace)
    yield from per_file.scan_stage([then, now], sizing)
    for old, new in zip(then.units, now.units, strict=True):
        if old.key and old.key != new.key:
            _compare(config, _Scan(then, old), _Scan(now, new), _described(changed, inputs))


def check_key_type(scans: ScanIndex, sources: Sequence[Source], manifest: Manifest) -> list[str]:
    """Look at the type of the split key itself, since a file that was rewritten cannot be scanned as it was.

    A type under which equal keys hash otherwise is refused, or gets a warning if no published file is left.
    """
    config, earlier = scans.config, recorded_types(manifest)
    key = config.split_key or config.keep_together
    same_key = key == (manifest.config["split_key"] or manifest.config["keep_together"])
    if not (_splits_by_hash(config) and same_key and earlier and key in earlier.names and key in scans.columns):
        return []
    then, now = earlier.field(key).type, scans.layout.inputs.field(key).type
    if keys.hashed_as(then) == keys.hashed_as(now):
        return []
    change = f"Files that have joined, changed or left turn the type of '{key}' from {then} to {now}."
    if {entry.identity for entry in manifest.sources}.isdisjoint(source.identity for source in sources):
        return [f"{change} A key that was published may now be in another split."]
    raise InputError(
        f"{change} That would move published rows to other splits. Give the files the earlier type, or set another "
        "output, where the splits start afresh."
    )


def moved_files(config: Config, sources: Sequence[Source], manifest: Manifest) -> list[str]:
    """Warn where a new file may be a published one that was both moved and changed, which nothing can prove."""
    if not _splits_by_hash(config) or config.split_key or config.keep_together:
        return []
    published = {entry.identity: entry.path for entry in manifest.sources}
    present = {source.identity for source in sources}
    gone = {
        (group, os.path.basename(path)): path
        for (group, name), path in published.items()
        if (group, name) not in present
    }
    for source in sources:
        if source.identity not in published and (old := gone.get((source.group, os.path.basename(source.path)))):
            return [
                f"{old} has left, and {source.path} counts as a new file. If it has the same rows, they are split "
                "afresh, so that rows have moved between splits. With split_key, rows keep their split in any file."
            ]
    return []


def _splits_by_hash(config: Config) -> bool:
    return len(config.all_splits) > 1 and any(split.fraction for split in config.all_splits.values())


def _retyped(sources: Sequence[Source], kinds: dict[str, pa.DataType]) -> list[Source]:
    """Copy the sources, and give the columns in `kinds` those types in the copies' footers."""
    schemas: dict[int, pa.Schema] = {}  # files with equal schemas go on sharing one object
    copies = [copy.copy(source) for source in sources]
    for source in copies:
        schema = source.footer.schema
        if id(schema) not in schemas:
            schemas[id(schema)] = pa.schema([field.with_type(kinds.get(field.name, field.type)) for field in schema])
        source.footer = replace(source.footer, schema=schemas[id(schema)])
    return copies


class _Scan:
    """The stored result of scanning one unit."""

    def __init__(self, scans: ScanIndex, unit: ScanUnit) -> None:
        self.unit, self._scans, self._record = unit, scans, scans.records[unit.key]

    def _array(self, name: str, dtype: np.dtype[np.generic]) -> np.ndarray:
        stored = self._record.array(name, dtype)
        return stored.load() if stored else np.zeros(0, dtype)

    def splits(self) -> np.ndarray:
        """Give the number of each row's split, or NO_SPLIT."""
        splits = np.array([NO_SPLIT, *(label.split for label in self._record.result.labels)], np.int16)
        return np.take(splits, self._array("labels", LABEL))

    def planned_from(self) -> tuple[object, ...]:
        """Give all else that a plan uses of the scan, to be compared: strata, histograms and entities."""
        return self._record.result.labels, self._scans.histogram(self.unit), self._array("runs", RUN).tobytes()


def _described(changed: dict[str, pa.DataType], inputs: pa.Schema) -> str:
    return " and ".join(f"'{name}' from {kind} to {inputs.field(name).type}" for name, kind in changed.items())


def _compare(config: Config, then: _Scan, now: _Scan, change: str) -> None:
    """Refuse the change of types that `change` describes, if the scans of a unit before and after it differ."""
    cause = f"Files that have joined, changed or left turn the type of {change}."
    old, new = then.splits(), now.splits()
    if len(moved := np.flatnonzero(old != new)):
        names = [*(f"'{name}'" for name in config.all_splits), "no split"]
        raise InputError(
            f"{cause} That would move published rows, such as row {now.unit.start + moved[0]:,} of "
            f"{now.unit.source.path} from {names[old[moved[0]]]} to {names[new[moved[0]]]}. Give the files the earlier "
            "type, or set another output, where the splits start afresh."
        )
    if config.update == "append" and then.planned_from() != now.planned_from():
        raise InputError(
            f"{cause} That would change the strata, entities or bins of published rows, which update: append keeps. "
            f"Give the files the earlier type, or {REBUILD}"
        )
