"""The keys under which shards, scans and converted files are stored.

Users' outputs hold these keys, so a key that changes makes a run redo finished work. Each one is therefore spelled
out here, and does not follow the names or fields of any class. Golden tests hold the values. Something new enters a
key through `_with`, which leaves the key alone while the new thing is at its default.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from shardmix.model.exports import ExportDataset, ExportField
from shardmix.model.layout import Layout
from shardmix.model.sources import Source, Span, hive_values
from shardmix.storage import disk

if TYPE_CHECKING:
    from shardmix.model.scan_rules import ScanRules, ScanUnit
    from shardmix.model.tallies import TallyRules, WrittenRows
    from shardmix.model.work import ParquetOptions
    from shardmix.plan.section import Section
    from shardmix.plan.streams import Pieces

# The fields of a piece that decide which rows it holds and where they go, in the order in which they are hashed.
_PIECE_FIELDS = ["label", "label_rows", "subset_start", "subset_stop", "start", "stop", "lap", "position"]
# The fields that decide what a tally counts. In a tally's pieces, `shard` is the number of the split.
_COUNTED_FIELDS = ["label", "label_rows", "subset_start", "subset_stop", "start", "stop", "shard"]


def _with(*values: object, **additions: object) -> str:
    """The hash of `values`, and of those `additions` that are not empty, zero or None."""
    used = {name: value for name, value in additions.items() if value}
    return disk.digest(*values, used) if used else disk.digest(*values)


def _content(source: Source) -> object:
    """The file's bytes, and how they are read."""
    return source.content_id if source.format == "parquet" else [source.content_id, source.format, source.options]


def _reading(source: Source) -> dict[str, object]:
    """What else decides a source's values: a corrected reader, Hive folders that its name does not show, its view."""
    if source.transformed:
        return {"transformed": source.transformed.key}
    folders = source.folder_values
    own_folders = folders != hive_values(source.name)
    return {"revision": source.footer.revision, "partitions": own_folders and [folders], **view(source)}


def view(source: Source) -> dict[str, object]:
    """What `rename` and `cast` do to this source. It is empty where they do nothing."""
    if source.view is None:
        return {}
    casts = [(name, str(kind)) for name, kind in source.view.casts.items()]
    return {"rename": sorted(source.view.renamed.items()), "cast": sorted(casts)}


def conversion(source: Source, revision: int, settings: list[str]) -> str:
    """The key of a text file's converted rows. `revision` and the further `settings` are those of its reader."""
    return _with(1, _content(source), revision=revision, settings=settings)


def transformed_part(code: str, source: Source, schema: str, start: int, stop: int) -> str:
    """The key of what a transform makes of rows [start, stop). `code` and `schema` are hashes of it and its input."""
    return _with(1, code, _content(source), source.folder_values, schema, start, stop, **_reading(source))


def _rules(rules: "ScanRules") -> dict[str, object]:
    splits = [
        {
            "name": split.name,
            "hashes": split.hashes,
            "where": split.where,
            "rows": split.rows,
            "stratified": split.stratified,
            "resampled": split.resampled,
        }
        for split in rules.splits
    ]
    return {
        "rows": rules.rows,
        "conditions": rules.conditions,
        "derive": rules.derive,
        "splits": splits,
        "split_key": rules.split_key,
        "check_keys": rules.check_keys,
        "entity_key": rules.entity_key,
        "stratify": rules.stratify,
        "weights": None,
        "seed": rules.seed,
    }


def scan(unit: "ScanUnit", layout: Layout) -> str:
    """The key of the labels that a scan gives to a unit's rows."""
    source, rules = unit.source, unit.rules
    return _with(
        source.algorithm,
        source.identity,
        _content(source),
        unit.start,
        unit.stop,
        [(name, str(layout.inputs.field(name).type)) for name in unit.columns],
        _rules(rules),
        (list(rules.derive), rules.weights and rules.weights.digest),
        revised=sorted(layout.revised.intersection(rules.expressions)),
        measure=rules.measure,
        kept=unit.kept and unit.kept.digest,
        draws=unit.draws and unit.draws.digest,
        **_reading(source),
    )


def shared_rows(units: Iterable["ScanUnit"], layout: Layout) -> str:
    """The key of a passed check that no row is selected by two of these units of one file."""
    return disk.digest("shared", [scan(unit, layout) for unit in units])


def tally(parts: Iterable["WrittenRows"], rules: "TallyRules", layout: Layout) -> str:
    """The key of the counts of some written rows."""
    from numpy.lib.recfunctions import repack_fields

    contents = [
        (
            span(part.span),
            hashlib.sha256(repack_fields(part.pieces[_COUNTED_FIELDS]).tobytes()).hexdigest(),
            list(part.derive.items()),
            [(name, str(layout.inputs.field(name).type)) for name in part.columns],
        )
        for part in parts
    ]
    weights = rules.weights and (rules.weights.digest, bool(rules.weights.column))
    settings = rules.seed, rules.splits, rules.classes, weights, list(rules.histograms.items()), sorted(layout.revised)
    return disk.digest("tally", settings, contents)


def value_hashes(unit: "ScanUnit", layout: Layout) -> str:
    """The key of the hashes that `dedupe` gives to a unit's selected rows."""
    derived = [(field.name, str(field.type)) for field in layout.derived if field.name in unit.rules.dedupe]
    return disk.digest("dedupe", scan(unit, layout), unit.rules.dedupe, derived)


def verdict(hashes: str, previous: str) -> str:
    """The key of the rows that a unit keeps. The `previous` unit's key makes it depend on all earlier units."""
    return disk.digest("verdict", hashes, previous)


def span(rows: Span) -> str:
    """The key of some rows of a source, with their labels."""
    source = rows.source
    return _with(source.identity, _content(source), rows.start, rows.stop, rows.key, **_reading(source))


def pieces(chosen: "Pieces", span_keys: Sequence[str]) -> bytes:
    """Pieces as bytes. Their spans' keys stand for the spans' numbers, which change when another file joins."""
    return _span_bytes(chosen, span_keys) + _field_bytes(chosen)


def _span_bytes(chosen: "Pieces", span_keys: Sequence[str]) -> bytes:
    return bytes.fromhex("".join(span_keys[number] for number in chosen["span"].tolist()))


def _field_bytes(chosen: "Pieces") -> bytes:
    from numpy.lib.recfunctions import repack_fields

    return bytes(repack_fields(chosen[_PIECE_FIELDS]).tobytes())


def section(algorithm: int, seed: int, encoding: "ParquetOptions", layout: Layout) -> str:
    """What all shards of one split and generation have in common."""
    from shardmix.columns.taking import has_nested_fixed_lists

    texts = [text for derive in layout.derive.values() for text in derive.values()]
    texts += layout.weights.looks_at().expressions if layout.weights else []
    categories = [
        (path, [value if isinstance(value, str) else repr(value) for value in values])
        for path, values in layout.dictionaries.items()
    ]
    return _with(
        algorithm,
        seed,
        f"Encoding(compression='{encoding.compression}', level={encoding.level}, "
        f"row_group_rows={encoding.row_group_rows}, list_stats={encoding.list_stats})",
        layout.output.serialize().to_pybytes().hex(),
        [(name, str(layout.inputs.field(name).type)) for name in layout.reads],
        [(group, list(derive.items())) for group, derive in layout.derive.items() if derive],
        categories,
        layout.weights and layout.weights.digest,
        revised=sorted(layout.revised.intersection(texts)),
        # Release 10ddb4c could give a tensor column the values of other rows, so its shards must not be reused.
        tensors=any(map(has_nested_fixed_lists, layout.inputs.types)),
    )


def permuted_section(common: str, permuted: "Section", span_keys: Sequence[str]) -> str:
    """Under `shuffle: global` each shard depends on all of its section's pieces and cuts."""
    content, laps = hashlib.sha256(), permuted.laps
    for block in permuted.placed.blocks():
        content.update(_span_bytes(block, span_keys))
    for block in permuted.placed.blocks():
        content.update(_field_bytes(block))
    content.update(permuted.cuts.tobytes())
    spelled = [f"Lap(stream={lap.stream}, start={lap.start}, size={lap.size}, salt={lap.salt})" for lap in laps]
    return disk.digest(common, content.hexdigest(), spelled)


def shard(common: str, salt: int | None, content: bytes) -> str:
    """`common` is the key of the shard's section, and `content` its own pieces."""
    return hashlib.sha256(f"{common} {salt} ".encode() + content).hexdigest()[:32]


def export_settings(datasets: Sequence[ExportDataset]) -> str:
    """What all exported files have in common. The number rises with any change to their bytes or their counts."""

    def spelled(field: ExportField) -> list[object]:
        return [field.name, field.type, field.column, field.members, field.classes]

    return _with(1, [(each.name, each.length, list(map(spelled, each.stored_fields))) for each in datasets])


def export(shard_key: str, settings: str) -> str:
    return disk.digest("hdf5", shard_key, settings)
