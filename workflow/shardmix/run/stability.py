"""Refusing a change of types that would move published rows.

A column's type is chosen over all files, so a file that joins or leaves can change it. The same instant hashes
differently in milliseconds and in microseconds, and `x > 0.1` selects other rows of a float32 column once it is
float64. Most changes of type move nothing. So the published files are scanned under both types, and compared.
A changed `rename` or `cast` can move rows in the same way, and is checked likewise.
The head makes these checks before it plans a new version.
"""

import base64
import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmix.columns import cast
from shardmix.config.loading import validate
from shardmix.config.model import Config
from shardmix.config.snippets import flow
from shardmix.errors import InputError
from shardmix.model.jobs import Stage
from shardmix.model.manifest import Manifest
from shardmix.model.scan_results import LABEL, NO_SPLIT, RUN
from shardmix.model.scan_rules import ScanUnit
from shardmix.model.sources import Footer, Source
from shardmix.run.arrivals import REBUILD
from shardmix.run.run import Run
from shardmix.stages.catalog.schema import views
from shardmix.stages.catalog.schema.layout import build_layout
from shardmix.stages.scan import keys
from shardmix.stages.scan.index import ScanIndex
from shardmix.stages.schedule.dedupe_jobs import scan_stages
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
    yield from scan_stages([then, now], sizing)
    for old, new in zip(then.units, now.units, strict=True):
        if old.key and old.key != new.key:
            _compare(config, _Scan(then, old), _Scan(now, new), changed, inputs)


def under_earlier_views(published: Sequence[Source], earlier: pa.Schema, manifest: Manifest) -> list[Source]:
    """Copy the sources as the manifest's `rename` and `cast` showed them.

    Gives none if each of the `earlier` columns, by which rows were selected and split, still comes about as it did.
    """
    before = views.under(validate(manifest.config), published)

    def origins(source: Source) -> list[object]:
        renamed, casts = (source.view.renamed, source.view.casts) if source.view else ({}, {})
        stored = {new: old for old, new in renamed.items()}
        return [(stored.get(name, None if name in renamed else name), casts.get(name)) for name in earlier.names]

    return before if any(origins(old) != origins(new) for old, new in zip(before, published, strict=True)) else []


def check_views(scans: ScanIndex, before: Sequence[Source], earlier: pa.Schema, run: Run) -> Iterator[Stage]:
    """Refuse a change of `rename` or `cast` that moves a published row from one split to another.

    `before` is what `under_earlier_views` gave. Those sources are scanned under the published config, since the present
    one may know their columns by other names. Rows may join or leave the selection, as with any change of `where`.
    """
    assert run.previous_manifest
    config = validate(run.previous_manifest.config)
    if min(len(config.all_splits), len(run.config.all_splits)) < 2:
        return
    before = _retyped(before, {field.name: field.type for field in earlier})
    try:
        then = ScanIndex.of(config, build_layout(config, before), before, run.workspace)
    except InputError:  # The published config needs files that have changed or left.
        run.warnings.append("rename or cast has changed for a column that splits rows. Rows may have changed splits.")
        return
    yield from scan_stages([then, scans], run.sizing)
    units = defaultdict(list)
    for unit in scans.units:
        units[unit.source.identity].append(unit)
    for old in then.units:
        for new in units[old.source.identity]:
            if old.key and new.key and (move := _first_move(_Scan(then, old), _Scan(scans, new))):
                raise InputError(
                    f"The change of rename or cast would move published rows, such as {move}. Keep the values and "
                    f"types of {', '.join(map(repr, earlier.names))}, or set another output, where the splits start "
                    "afresh. If you have changed the splits as well, make that change in a run of its own."
                )


def _first_move(then: "_Scan", now: "_Scan") -> str | None:
    """Describe the first row that two scans of one source put into splits of different names."""
    start, stop = max(then.unit.start, now.unit.start), min(then.unit.stop, now.unit.stop)
    if start >= stop:
        return None
    names = list(dict.fromkeys(rule.name for scan in (then, now) for rule in scan.unit.rules.splits))

    def numbers(scan: _Scan) -> np.ndarray:
        splits = scan.splits()[start - scan.unit.start : stop - scan.unit.start]
        common = np.array([names.index(rule.name) for rule in scan.unit.rules.splits], np.int16)
        return np.where(splits == NO_SPLIT, NO_SPLIT, common[splits])

    old, new = numbers(then), numbers(now)
    if not len(moved := np.flatnonzero((old != new) & (old != NO_SPLIT) & (new != NO_SPLIT))):
        return None
    row = moved[0]
    return f"row {start + row:,} of {now.unit.source.path} from '{names[old[row]]}' to '{names[new[row]]}'"


def check_key_type(scans: ScanIndex, sources: Sequence[Source], manifest: Manifest) -> list[str]:
    """Look at the type of the split key itself, since a file that was rewritten cannot be scanned as it was.

    A type under which equal keys hash otherwise is refused, or gets a warning if no published file is left.
    """
    config, earlier = scans.config, recorded_types(manifest)
    key = config.split_key or config.keep_together
    old_key = manifest.config["split_key"] or manifest.config["keep_together"]
    if not (config.splits_by_hash and earlier and old_key in earlier.names and key and key in scans.columns):
        return []
    then, now = earlier.field(old_key).type, scans.layout.inputs.field(key).type
    if keys.hashed_as(then) == keys.hashed_as(now):
        return []
    published = validate(manifest.config)
    if key != old_key and _stored_names(config, key).isdisjoint(_stored_names(published, old_key)):
        return []  # The user has chosen another key, and not only another name for it.
    is_cast = any(key in source.cast for source in sources)
    cause = "The files and cast now" if is_cast else "Files that have joined, changed or left"
    if any(source.transformed for source in sources):
        cause = "The files, cast and the transform now"
    change = f"{cause} turn the type of '{key}' from {then} to {now}."
    if {entry.identity for entry in manifest.sources}.isdisjoint(source.identity for source in sources):
        return [f"{change} A key that was published may now be in another split."]
    raise InputError(
        f"{change} That would move published rows to other splits. {_earlier_types(config, {key: then})}, or set "
        "another output, where the splits start afresh."
    )


def _stored_names(config: Config, name: str) -> set[str]:
    """The names that a column may have in the files."""
    renames = [config.rename_and_cast(group)[0] for group in config.groups]
    return {old for rename in renames for old, new in ({name: name} | rename).items() if new == name}


def _earlier_types(config: Config, kinds: dict[str, pa.DataType]) -> str:
    names = {name: cast.type_name(kind) for name, kind in kinds.items()}
    if any(map(config.transform_of, config.groups)):  # `cast` comes before a transform, so it may not help.
        return f"Have the files or the transform give the earlier type, {flow(names)}"
    return f"Give the files the earlier type, as with cast: {flow(names)}"


def _retyped(sources: Sequence[Source], kinds: dict[str, pa.DataType]) -> list[Source]:
    """Copy the sources, and give the columns in `kinds` those types in the copies' footers."""
    schemas: dict[tuple[int, str], pa.Schema] = {}  # a group's files with equal schemas go on sharing one object

    def retyped(footer: Footer, group: str, own: dict[str, pa.DataType]) -> Footer:
        if (key := (id(footer.schema), group)) not in schemas:
            schemas[key] = pa.schema([field.with_type(own.get(field.name, field.type)) for field in footer.schema])
        return replace(footer, schema=schemas[key])

    copies = [copy.copy(source) for source in sources]
    for source in copies:
        if view := source.view:  # The reader of a text file parses its cells as the stored footer says.
            names = {name: source.new_name(name) for name in view.footer.schema.names}
            uncast = {old: kinds[new] for old, new in names.items() if new in kinds and new not in view.casts}
            source.view = replace(view, footer=retyped(view.footer, source.group, uncast))
        source.footer = retyped(source.footer, source.group, kinds)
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
        cells = self._scans.histogram(self.unit)
        return self._record.result.labels, cells.tobytes(), self._array("runs", RUN).tobytes()


def _described(changed: dict[str, pa.DataType], inputs: pa.Schema) -> str:
    return " and ".join(f"'{name}' from {kind} to {inputs.field(name).type}" for name, kind in changed.items())


def _compare(config: Config, then: _Scan, now: _Scan, changed: dict[str, pa.DataType], inputs: pa.Schema) -> None:
    """Refuse the step from the `changed` types to those of `inputs`, if a unit's scans before and after it differ."""
    cause = f"Files that have joined, changed or left turn the type of {_described(changed, inputs)}."
    old, new = then.splits(), now.splits()
    if len(moved := np.flatnonzero(old != new)):
        names = [*(f"'{name}'" for name in config.all_splits), "no split"]
        raise InputError(
            f"{cause} That would move published rows, such as row {now.unit.start + moved[0]:,} of "
            f"{now.unit.source.path} from {names[old[moved[0]]]} to {names[new[moved[0]]]}. "
            f"{_earlier_types(config, changed)}, or set another output, where the splits start afresh."
        )
    if config.update == "append" and then.planned_from() != now.planned_from():
        raise InputError(
            f"{cause} That would change the strata, entities or bins of published rows, which update: append keeps. "
            f"{_earlier_types(config, changed)}, or {REBUILD}"
        )
