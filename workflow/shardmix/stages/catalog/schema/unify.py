"""One schema for all sources."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.types import FieldPath
from shardmix.columns.widen import ConflictError, widen
from shardmix.errors import InputError, listing
from shardmix.model.layout import Layout
from shardmix.model.sources import Source
from shardmix.stages.catalog.schema import meanings

# These describe one file's rows, index or exact set of columns, and would mislead the reader of a shard.
_STALE = re.compile(rb"pandas$|awkward_array_metadata$|ak:|org\.apache\.spark|parquet\.avro|ARROW:|iceberg|geo$|r$")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


@dataclass
class _Variant:
    """Files with the same columns."""

    schema: pa.Schema
    fields: dict[str, pa.Field]
    sources: list[Source]


class Columns:
    """The columns that occur in the sources, in the order in which they first occur."""

    def __init__(self, sources: Sequence[Source]) -> None:
        variants: dict[object, _Variant] = {}
        for source in sources:
            schema = source.footer.schema
            folders = tuple((name, value is None) for name, value in source.partitions.items())
            if (key := (id(schema), folders)) not in variants:
                fields = {field.name: field for field in schema if not _UNNAMED_INDEX.fullmatch(field.name)}
                for name, nullable in folders:
                    fields.setdefault(name, pa.field(name, pa.string(), nullable))
                variants[key] = _Variant(schema, fields, [])
            variants[key].sources.append(source)
        self._variants = list(variants.values())
        self._sources = sources
        self.names = list(dict.fromkeys(name for variant in self._variants for name in variant.fields))

    def everywhere(self, name: str) -> bool:
        return all(name in variant.fields for variant in self._variants)

    def unify(self, names: Collection[str], rule: str, optional: Collection[str] = ()) -> list[pa.Field]:
        """The fields of these columns. Those in `optional` may be absent from files under any rule."""
        self._refuse_unreadable(names)
        partial = [name for name in names if name not in optional and not self.everywhere(name)]
        if partial and rule == "strict":
            raise InputError(
                f"Some columns are not in every file:{listing(map(self._absence, partial))}\n"
                "Set schema: union to fill them with nulls, or schema: common or exclude_columns to drop them."
            )
        fields, conflicts, uneven = [], [], []
        for name in names:
            present = [variant.fields[name] for variant in self._having(name)]
            try:
                fields.append(widen(present, rule, absent=len(present) < len(self._variants)))
            except ConflictError:
                if _joins_as_union(present):
                    uneven += self._absent_members(name)
                else:
                    conflicts.append(self._conflict(name))
        if conflicts:
            raise InputError(
                f"Some columns have types that no one type holds without loss:{listing(conflicts)}\n"
                "Rewrite the files with one type, or drop the columns with exclude_columns."
            )
        if uneven:
            raise InputError(
                f"Some members of structs are not in every file:{listing(uneven)}\n"
                "Set schema: union to fill them with nulls, or drop the columns with exclude_columns."
            )
        return fields

    def _having(self, name: str) -> list[_Variant]:
        return [variant for variant in self._variants if name in variant.fields]

    def _refuse_unreadable(self, names: Collection[str]) -> None:
        """Columns and members are found by name, and Parquet has no unions. A column that is not used may be so."""
        wanted = set(names)
        for variant in self._distinct():
            fields = [field for field in variant.schema if field.name in wanted]
            if found := next(_flaws(fields), None):
                raise InputError(
                    f"{variant.sources[0].path} has {found[1]}. "
                    f"Rewrite the file, or drop '{found[0]}' with exclude_columns."
                )

    def _distinct(self) -> list[_Variant]:
        """One variant for each schema. Without a catalog, equal schemas are different objects."""
        return list({v.schema.serialize().to_pybytes(): v for v in reversed(self._variants)}.values())[::-1]

    def _absent_members(self, name: str) -> list[str]:
        members = {v.sources[0].path: list(_members(v.fields[name].type, (name,))) for v in self._having(name)}
        holders = {member: path for path, own in reversed(members.items()) for member in own}
        lacking = {
            member: path
            for path, own in reversed(members.items())
            for member in holders
            if member not in own and (len(member) == 2 or member[:-1] in own)
        }
        return [f"'{'.'.join(member)}' is in {holders[member]} but not in {lacking[member]}" for member in lacking]

    def _absence(self, name: str) -> str:
        without = [source.path for v in self._variants if name not in v.fields for source in v.sources]
        example = next(variant.sources[0].path for variant in self._variants if name in variant.fields)
        more = f" and {len(without) - 3:,} more" if len(without) > 3 else ""
        return f"'{name}' is in {example} but not in {', '.join(without[:3])}{more}"

    def _conflict(self, name: str) -> str:
        seen = {_spelled(v.fields[name].type): v.sources[0].path for v in reversed(self._variants) if name in v.fields}
        return f"'{name}' is " + " and ".join(f"{kind} in {path}" for kind, path in sorted(seen.items())[:4])

    def categories(self) -> dict[FieldPath, list[Any] | None]:
        """The union of the files' categories, or None where a file has too many to list."""
        merged: dict[FieldPath, dict[Any, None]] = {}
        unlisted = set()
        for source in self._sources:
            for path, values in source.footer.categories.items():
                merged.setdefault(path, {}).update(dict.fromkeys(values or ()))
                if values is None:
                    unlisted.add(path)
        found = {path: None if path in unlisted else list(values) for path, values in merged.items()}
        for path, union in found.items():
            if union and (orders := self._orders(path)):
                found[path] = meanings.in_order(union, orders) or union
        return found

    def _orders(self, path: FieldPath) -> dict[tuple[Any, ...], str]:
        """The orders that files give to the categories at `path`, each with a file that has it."""
        orders: dict[tuple[Any, ...], str] = {}
        for variant in self._having(path[0]):
            kind = dict(types.leaves(variant.fields[path[0]].type, path[:1])).get(path, pa.null())
            for source in variant.sources if is_.is_dictionary(kind) and kind.ordered else ():
                orders.setdefault(tuple(source.footer.categories.get(path) or ()), source.path)
        return orders

    def metadata(self, output: Sequence[pa.Field]) -> dict[bytes, bytes]:
        """The schema metadata that still holds for the output. Files that give a value two meanings are refused."""
        self._refuse_two_meanings(output)
        first, *others = (variant.schema.metadata or {} for variant in self._variants)
        kept = {
            key: value
            for key, value in first.items()
            if not _STALE.match(key) and all(other.get(key) == value for other in others)
        }
        if meanings.HUGGING_FACE in kept:
            fields = self._variants[0].fields
            same = {field.name for field in output if field.name in fields and fields[field.name].type == field.type}
            kept[meanings.HUGGING_FACE] = _hugging_face(kept[meanings.HUGGING_FACE], same.__contains__)
        elif features := self._shared_features(output):
            kept[meanings.HUGGING_FACE] = json.dumps({"info": {"features": features}}).encode()
        return kept

    def _shared_features(self, output: Sequence[pa.Field]) -> dict[str, Any]:
        """Class names and the like stay, even though the files differ in the rest of their Hugging Face metadata."""
        variants = self._distinct()
        found = {
            field.name: meanings.shared_feature(field.name, [v.schema for v in variants if field.name in v.fields])
            for field in output
        }
        return {name: feature for name, feature in found.items() if feature}

    def statements(self, names: Collection[str]) -> list[meanings.Statement]:
        """What the files' metadata says about the values of these columns."""
        return [
            meanings.Statement(topic, value, variant.sources[0].path)
            for variant in self._distinct()
            for name, field in variant.fields.items()
            if name in names
            for topic, value in meanings.of_column(variant.schema, field).items()
        ]

    def _refuse_two_meanings(self, output: Sequence[pa.Field]) -> None:
        found = list(meanings.contradictions(self.statements({field.name for field in output})).values())
        for path, kind in (leaf for field in output for leaf in types.leaves(field.type, (field.name,))):
            orders = self._orders(path) if is_.is_dictionary(kind) and kind.ordered else {}
            if len(orders) > 1 and not meanings.in_order(
                list({value: None for own in orders for value in own}), orders
            ):
                spelled = [f"{list(order[:6])} in {file}" for order, file in list(orders.items())[:4]]
                found.append(f"'{path[0]}' has its categories in the order {' but '.join(spelled)}")
        if found:
            raise InputError(
                f"In some columns a value means one thing in one file and another in the next:{listing(found)}\n"
                "Rewrite the files so that they agree, or drop the columns with exclude_columns. "
                "With a group for each meaning, each group's derive can make a new column from a dropped one."
            )


def schema_warnings(sources: Sequence[Source], layout: Layout) -> list[str]:
    """What the files say about their values and the output does not."""
    statements = Columns(sources).statements(set(layout.inputs.names))
    mixed = meanings.contradictions(statements).values()
    warnings = [f"{clause}. The config uses its values as they are stored." for clause in mixed]
    kept = {field.name: meanings.of_column(layout.output, field) for field in layout.output}
    lost: dict[meanings.Topic, str] = {}
    for each in statements:
        name = each.topic.path[0]
        if name in kept and not meanings.covers(kept[name].get(each.topic), each.value):
            lost.setdefault(each.topic, f"{each.subject} {each.spelled()}")
    if lost:
        warnings.append(
            f"Some metadata is not kept, as it does not hold for all files or cannot be carried over:"
            f"{listing(lost.values(), most=5)}"
        )
    for source in {id(source.footer.schema): source for source in sources}.values():
        if names := meanings.range_indexes(source.footer.schema):
            warnings.append(
                f"{source.path} has the pandas index '{names[0]}' only as a note on its range, so it is no column. "
                "To keep it, write the files with reset_index() first."
            )
            break
        unnamed = (field for field in source.footer.schema if _UNNAMED_INDEX.fullmatch(field.name))
        if index := next((field for field in unnamed if not is_.is_integer(field.type)), None):
            warnings.append(
                f"{source.path} has an unnamed pandas index of {index.type}, which is left out. "
                "To keep it, give the index a name before the file is written."
            )
            break
    return warnings


def _joins_as_union(fields: Sequence[pa.Field]) -> bool:
    try:
        widen(fields, "union")
    except ConflictError:
        return False
    return True


def _members(kind: pa.DataType, path: FieldPath) -> Iterator[FieldPath]:
    """The members of the structs in a type, at any depth. Lists and maps add no step to a path."""
    is_struct = is_.is_struct(types.storage(kind))
    for child in types.children(kind):
        if is_struct:
            yield (*path, child.name)
        yield from _members(child.type, (*path, child.name) if is_struct else path)


def _flaws(fields: Sequence[pa.Field], path: FieldPath = ()) -> Iterator[tuple[str, str]]:
    """What keeps these columns, or these children of a column, from being read: the column's name, and the flaw."""
    counts = Counter(field.name for field in fields)
    for field in fields:
        own = (*path, field.name)
        if counts[field.name] > 1:
            yield own[0], f"two {'members' if path else 'columns'} called '{'.'.join(own)}'"
        elif is_.is_union(field.type):
            yield own[0], f"a union in '{own[0]}', which Parquet cannot store"
        elif field.type.num_fields:
            yield from _flaws(types.children(field.type), own)


def _spelled(kind: pa.DataType) -> str:
    shape = []
    while is_.is_fixed_size_list(kind):
        shape.append(str(kind.list_size))
        kind = kind.value_type
    return f"{kind} of shape (rows, {', '.join(shape)})" if shape else str(kind)


def _hugging_face(value: bytes, keep: Callable[[str], bool]) -> bytes:
    try:
        features = json.loads(value)["info"]["features"]
        kept = {name: feature for name, feature in features.items() if keep(name)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return value
    return value if kept == features else json.dumps({"info": {"features": kept}}).encode()


def fit_categories(
    field: pa.Field, categories: dict[FieldPath, list[Any] | None], listed: dict[FieldPath, Any], path: FieldPath
) -> pa.Field:
    """Widen dictionary indices that are too narrow for all files' categories, which are added to `listed`."""
    kind = field.type
    if is_.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32):
        values, index = categories.get(path), kind.index_type
        if values is not None:
            listed[path] = values
        needed = 2**31 if values is None else len(values)
        if needed > 2 ** (index.bit_width - is_.is_signed_integer(index)):
            index = pa.int16() if needed <= 2**15 else pa.int32()
        return field.with_type(pa.dictionary(index, kind.value_type, kind.ordered))
    if types.is_extension(kind):
        return field
    inner = [
        fit_categories(child, categories, listed, (*path, types.step(kind, index)))
        for index, child in enumerate(types.children(kind))
    ]
    return field.with_type(types.with_children(kind, inner))
