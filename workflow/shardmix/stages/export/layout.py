"""Checking `export.hdf5` against the shards' schema, and deciding which values become which field."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmix.columns import types
from shardmix.config.export import Hdf5Dataset, Hdf5Export
from shardmix.errors import InputError, did_you_mean
from shardmix.model.exports import VALID, ExportDataset, ExportField
from shardmix.model.layout import Layout
from shardmix.model.sources import Source
from shardmix.stages.export.masks import Masks, prefixes


class _Leaf(NamedTuple):
    """A number within a column."""

    members: list[str]
    lists: list[pa.DataType]  # those that it lies in
    kind: pa.DataType


def datasets_of(settings: Hdf5Export, layout: Layout, sources: Sequence[Source]) -> list[ExportDataset]:
    """The datasets of each exported file. Raises InputError for settings that the shards cannot fulfil."""
    masks, datasets = Masks.of(layout, sources), []
    patterns = [pattern for dataset in settings.datasets.values() for pattern in dataset.columns]
    for name, dataset in settings.datasets.items():
        try:
            others = [pattern for pattern in patterns if pattern not in dataset.columns]
            names = _field_names(name, dataset.columns, others, layout.output.names)
            datasets.append(_dataset(name, dataset, names, layout.output, masks))
        except InputError as error:
            raise InputError(f"export.hdf5.datasets.{name}: {error}") from None
    _check_labels(settings.labels, [field for dataset in datasets for field in dataset.fields])
    return [
        replace(dataset, fields=[_labelled(field, settings.labels) for field in dataset.fields]) for dataset in datasets
    ]


def _dataset(name: str, settings: Hdf5Dataset, names: dict[str, str], schema: pa.Schema, masks: Masks) -> ExportDataset:
    found = [each for column, short in names.items() for each in _fields(schema.field(column), short)]
    fields = [field for field, _ in found]
    _refuse_collisions(fields)
    plain = [field.origin for field, leaf in found if not leaf.lists]
    lists = {field.origin: leaf.lists[0] for field, leaf in found if leaf.lists}
    if plain and lists:
        raise InputError(
            f"'{next(iter(lists))}' is a list, and '{plain[0]}' has one value for each row. Give each kind a dataset "
            "of its own."
        )
    if plain:
        if settings.length:
            raise InputError(f"length is for lists, and '{plain[0]}' has one value for each row. Remove length.")
        return ExportDataset(name, None, fields, valid=None)

    valid = _valid(fields, schema, masks)
    if valid and valid.type != "bool":
        raise InputError(
            f"'{valid.origin}' holds {valid.type}, and salt needs true or false there. Cast it to bool, or rename it "
            "if it does not mark the padding."
        )
    return ExportDataset(name, _length(settings, lists), [field for field in fields if field.name != VALID], valid)


def _field_names(dataset: str, patterns: list[str], others: list[str], columns: list[str]) -> dict[str, str]:
    """The columns that the patterns match, each with the name of its field.

    `others` are the patterns of the other datasets. `tracks_*` leaves to `tracks_loose_*` what that matches.
    """
    names: dict[str, str] = {}
    for pattern in patterns:
        if pattern in columns:
            found, prefix = [pattern], f"{dataset}_"
        else:
            prefix = _stripped(pattern)
            closer = [other for other in others if other not in columns and len(_stripped(other)) > len(prefix)]
            found = [column for column in columns if fnmatchcase(column, pattern)]
            found = [column for column in found if not any(fnmatchcase(column, other) for other in closer)] or found
        if not found:
            raise InputError(f"'{pattern}' matches no column of the shards. {did_you_mean(pattern, columns)}")
        for column in found:
            names.setdefault(column, column.removeprefix(prefix) or column)
    return names


def _stripped(pattern: str) -> str:
    """A pattern's fixed prefix. Only whole words are stripped, or `tracks_d*` would call `tracks_deta` eta."""
    return prefixes(re.split(r"[*?\[]", pattern)[0])[0]


def _fields(column: pa.Field, name: str) -> Iterator[tuple[ExportField, _Leaf]]:
    """The column as a field of this name or, if it holds structs, as a field for each of their members."""
    for leaf in _leaves(column.type, [], []):
        field = ExportField("_".join(leaf.members) or name, "", column.name, leaf.members)
        if not field.name:
            raise InputError("a column has no name, which a field needs. Leave it out of the dataset, or rename it.")
        if len(leaf.lists) > 1:
            raise InputError(
                f"'{field.origin}' has lists within lists, which salt cannot read. Leave it out of the dataset, or "
                "flatten it in a transform."
            )
        if not (types.is_number(leaf.kind) or pa.types.is_boolean(leaf.kind)):
            raise InputError(
                f"'{field.origin}' holds {leaf.kind}, and salt reads only numbers and booleans. Leave it out of the "
                "dataset, or derive a number from it."
            )
        yield replace(field, type=np.dtype(leaf.kind.to_pandas_dtype()).name), leaf


def _leaves(kind: pa.DataType, members: list[str], lists: list[pa.DataType]) -> Iterator[_Leaf]:
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) > 1:  # It is stored as one flat list.
        lists = [*lists, kind]
    kind = types.storage(kind)
    if pa.types.is_struct(kind):
        for child in kind:
            yield from _leaves(child.type, [*members, child.name], lists)
    elif types.is_list(kind):
        yield from _leaves(kind.value_type, members, [*lists, kind])
    else:
        yield _Leaf(members, lists, kind)


def _refuse_collisions(fields: list[ExportField]) -> None:
    seen: dict[str, ExportField] = {}
    for field in fields:
        if (first := seen.setdefault(field.name, field)) is not field:
            raise InputError(
                f"'{first.origin}' and '{field.origin}' would both be the field '{field.name}'. Leave one out of the "
                "dataset, or rename it."
            )


def _valid(fields: list[ExportField], schema: pa.Schema, masks: Masks) -> ExportField | None:
    """The field that marks a collection's padding: the dataset's own `valid`, or else the one beside its columns."""
    kept_lists, source_lists = masks.kept_lists, masks.source_lists
    beside: dict[str, str] = {}  # each `valid` column, with one of the columns that it belongs to
    for field in fields:
        for mask in masks.beside(field.column):
            beside.setdefault(mask, field.column)
    if len(beside) > 1:
        (one, its_column), (other, other_column) = list(beside.items())[:2]
        raise InputError(
            f"'{its_column}' and '{other_column}' belong to two collections, whose padding '{one}' and '{other}' mark. "
            "Give each a dataset with its own pattern, list the columns of one by name, or drop the other's with "
            "exclude_columns."
        )
    if own := next((field for field in fields if field.name == VALID), None):
        return own
    # The columns of a file with one compound dataset have no prefix.
    has_bare = VALID in source_lists and (VALID in kept_lists or any(field.column in source_lists for field in fields))
    if (column := next(iter(beside), VALID if has_bare else None)) is None:
        return None
    if column not in kept_lists:
        raise InputError(
            f"the sources mark its padding in '{column}', which the shards lack. Keep that column, through columns "
            "or exclude_columns."
        )
    return next(_fields(schema.field(column), VALID))[0]


def _length(settings: Hdf5Dataset, lists: dict[str, pa.DataType]) -> int:
    fixed = {kind.list_size: origin for origin, kind in lists.items() if pa.types.is_fixed_size_list(kind)}
    if len(fixed) > 1:
        (size, one), (other_size, other) = list(fixed.items())[:2]
        raise InputError(
            f"'{one}' has {size:,} entries in each row, and '{other}' has {other_size:,}. Give each collection a "
            "dataset of its own."
        )
    if not (settings.length or fixed):
        raise InputError(
            f"the lists in '{next(iter(lists))}' have no fixed size. Say to how many entries they are padded or cut, "
            "such as length: 40."
        )
    return settings.length or int(next(iter(fixed)))


def _check_labels(labels: dict[str, list[str]], fields: list[ExportField]) -> None:
    known = dict.fromkeys(name for field in fields for name in (field.origin, field.name))
    for label in labels:
        if label not in known:
            raise InputError(f"export.hdf5.labels: '{label}' is in none of the datasets. {did_you_mean(label, known)}")


def _labelled(field: ExportField, labels: dict[str, list[str]]) -> ExportField:
    """A label goes by its column's name or its field's. It becomes int32, and the job refuses what does not fit."""
    if (classes := labels.get(field.origin) or labels.get(field.name)) is None:
        return field
    if np.dtype(field.type).kind not in "iu":
        raise InputError(
            f"export.hdf5.labels: '{field.origin}' holds {field.type}, and a label is a whole number that counts its "
            "classes from 0. Cast it to int32, or derive such a number."
        )
    return replace(field, type="int32", classes=classes)
