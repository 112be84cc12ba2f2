"""Showing each source under the names and types that `rename` and `cast` give its columns.

This comes before anything looks at the columns. A source that the settings change gets a `View` and a new footer, and
`stages/rows.py` makes its rows agree with that footer. Only the source's reader still sees the file as it is stored.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from shardmix import formats
from shardmix.columns import cast
from shardmix.config.model import Config
from shardmix.config.snippets import flow
from shardmix.config.values import arrow_type
from shardmix.errors import InputError, did_you_mean
from shardmix.model.sources import Source, View
from shardmix.stages.catalog.schema import meanings

_TEXT_BITS = 192  # a guess at the size of a short text with its offset


@dataclass(frozen=True)
class _Shown:
    """The view of all files that have the same columns and settings."""

    schema: pa.Schema
    renamed: dict[str, str]
    casts: dict[str, pa.DataType]
    growth: list[float]  # the factor by which each column's size changes


def apply(sources: Sequence[Source]) -> None:
    """Give a view to each source whose columns its `rename` or `cast` changes. The sources have their footers."""
    shown: dict[object, _Shown | None] = {}  # Files with equal schemas go on sharing one object.
    for source in sources:
        if source.view or not (source.rename or source.cast) or not source.footer.rows:
            continue
        folders = [(name, value is None) for name, value in source.partitions.items()]
        key = source.group, source.format, id(source.footer.schema), *folders
        if key not in shown:
            shown[key] = _shown(source)
        if found := shown[key]:
            _show(source, found)


def under(config: Config, sources: Sequence[Source]) -> list[Source]:
    """Copy the sources, with the views that another config gives them. It must have their groups.

    The result of a transform has no view.
    """
    copies = [copy.copy(source.stored) for source in sources]
    for source in copies:
        if not source.transformed:
            source.rename, source.cast = config.rename_and_cast(source.group)
    apply(copies)
    return copies


def stored_fields(source: Source) -> list[pa.Field]:
    """The columns of a source before `rename` and `cast`: the file's own, and then those of its Hive folders."""
    stored = source.stored
    schema = stored.footer.schema
    folders = {name: value for name, value in stored.partitions.items() if name not in schema.names}
    return [*schema, *(pa.field(name, pa.string(), value is None) for name, value in folders.items())]


def _shown(source: Source) -> _Shown | None:
    stored = stored_fields(source)
    _refuse_collisions(source, [field.name for field in stored])
    fields, casts = [], {}
    for field in stored:
        field = field.with_name(source.new_name(field.name))
        if field.name in source.cast:
            target = arrow_type(source.cast[field.name])
            changed = _cast_field(source, field, target)
            # A cast also decides how a text file's column is typed, so there it always counts.
            if changed.type != field.type or formats.needs_ingest(source):
                field, casts[field.name] = changed, target
        fields.append(field)
    renamed = {old.name: new.name for old, new in zip(stored, fields, strict=True) if old.name != new.name}
    if not (renamed or casts):
        return None
    metadata = meanings.after_changes(source.footer.schema, renamed, casts)
    growth = [_bits(new.type) / _bits(old.type) for old, new in zip(stored, fields, strict=True)]
    return _Shown(pa.schema(fields, metadata or None), renamed, casts, growth)


def _cast_field(source: Source, field: pa.Field, target: pa.DataType) -> pa.Field:
    if reason := cast.obstacle(field.type, target):
        raise InputError(
            f"cast: '{field.name}' is {field.type} in {source.path}, and cannot become {source.cast[field.name]}, "
            f"since {reason}. Choose another type, or compute a new column with derive."
        )
    outdated = b"ARROW:extension:", cast.NUMBERS_AS_TEXT
    metadata = {key: value for key, value in (field.metadata or {}).items() if not key.startswith(outdated)}
    return pa.field(field.name, cast.cast_type(field.type, target), field.nullable, metadata or None)


def _bits(kind: pa.DataType) -> int:
    """About how much memory one of a column's innermost values takes."""
    kind = cast.innermost(kind)
    return max(8, kind.bit_width) if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else _TEXT_BITS


def _show(source: Source, shown: _Shown) -> None:
    """The columns of Hive folders become columns of the footer, so that they are renamed and cast like any other."""
    footer, view = source.footer, View(source.footer, source.partitions, shown.renamed, shown.casts)
    folders = len(shown.schema) - len(footer.schema)
    memory = [*footer.memory, *[footer.rows * _TEXT_BITS // 8] * folders]
    categories = {(source.new_name(path[0]), *path[1:]): values for path, values in footer.categories.items()}
    source.view, source.partitions = view, {}
    source.footer = replace(
        footer,
        schema=shown.schema,
        # A column that shrinks is still decoded at its stored size.
        memory=[round(size * max(1, factor)) for size, factor in zip(memory, shown.growth, strict=True)],
        disk=[round(size * min(1, factor)) for size, factor in zip(footer.disk, shown.growth, strict=False)]
        + [0] * folders,
        categories={path: values for path, values in categories.items() if path[0] not in shown.casts},
    )


def _refuse_collisions(source: Source, names: list[str]) -> None:
    """Refuse to give two columns of one file the same name. Those of different files may well get the same."""
    holders: dict[str, str] = {}
    for name in names:
        new = source.new_name(name)
        if (other := holders.setdefault(new, name)) != name:
            spare = name if name == new else other
            free = f"{spare}_2"
            while free in map(source.new_name, names):
                free += "_2"
            raise InputError(
                f"rename: {source.path} has both '{other}' and '{name}', which would both be called '{new}'. Give one "
                f"another name, as with {flow({spare: free})} in the rename of the group '{source.group}'. "
                "exclude_columns can then drop it."
            )


def refuse_unknown_names(config: Config, sources: Sequence[Source]) -> None:
    """Refuse a name in `rename` or `cast` that none of the files to which it applies has. Some may lack it."""
    if not any(source.rename or source.cast for source in sources):
        return
    stored = [source.stored for source in sources]
    examples = list({(each.group, id(each.footer.schema), *each.partitions): each for each in stored}.values())
    _refuse_unknown(config.rename, config.cast, examples, "")
    for name, group in config.groups.items():
        if own := [source for source in examples if source.group == name]:
            _refuse_unknown(group.rename, group.cast, own, f" of the group '{name}'")


def _refuse_unknown(rename: dict[str, str], casts: dict[str, str], sources: list[Source], place: str) -> None:
    pairs = [(field.name, source.new_name(field.name)) for source in sources for field in stored_fields(source)]
    new_names, old_names = dict(pairs), {new: old for old, new in pairs}
    for name in rename:
        if name not in new_names:
            advice = did_you_mean(name, new_names)
            if name in old_names:
                advice = f"All renames happen at once, so use the name that the files have, '{old_names[name]}'."
            elif rename[name] in new_names:
                advice = f"The name in the files comes first, as in {flow({rename[name]: name})}."
            raise InputError(f"rename: no file{place} has a column '{name}'. {advice}")
    for name in casts:
        if name in new_names and name not in old_names:
            raise InputError(f"cast: '{name}' is renamed first, so use its new name, '{new_names[name]}'.")
        if name not in old_names:
            raise InputError(f"cast: no file{place} has a column '{name}'. {did_you_mean(name, old_names)}")
