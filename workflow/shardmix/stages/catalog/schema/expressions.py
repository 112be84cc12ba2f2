"""Checking the settings that look at rows against the schema, before any job starts.

`layout` asks first which columns they use, and then, once those have their types, whether the settings are sound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import sql, types
from shardmix.columns.widen import ConflictError, widen
from shardmix.config.model import Config
from shardmix.errors import InputError, did_you_mean
from shardmix.model.sources import Source, hive_values
from shardmix.stages.catalog.schema.source_columns import SourceColumns


@dataclass(frozen=True)
class Checked:
    """What the types of the inputs tell about the expressions."""

    derived: pa.Schema
    revised: frozenset[str]  # the expressions that may give other values than they did in an earlier release


@dataclass(frozen=True)
class Expressions:
    """The settings that look at rows: `derive`, all conditions, `measure` and those that name columns."""

    config: Config
    derive: dict[str, dict[str, str]]  # for each group, the SQL of each derived column
    columns: SourceColumns
    used_by_group: dict[str, set[str]]  # the source columns and derived columns that each group looks at
    for_polars: set[str]  # all of those, apart from the ones that only `dedupe` looks at

    @classmethod
    def parse(cls, config: Config, derive: dict[str, dict[str, str]], columns: SourceColumns) -> "Expressions":
        """Find the columns that each group looks at. A name that is no column raises an `InputError`."""
        used = {group: _used_by(config, group, derive[group], columns) for group in config.groups}
        with_compared = {group: names.union(config.dedupe or ()) for group, names in used.items()}
        return cls(config, derive, columns, with_compared, set().union(*used.values()))

    @property
    def used(self) -> list[str]:
        """The source columns that any group looks at."""
        return [name for name in self.columns.names if any(name in used for used in self.used_by_group.values())]

    @property
    def used_by_all(self) -> set[str]:
        """The columns that every group looks at."""
        return set.intersection(*self.used_by_group.values())

    @property
    def used_for_output(self) -> set[str]:
        """The columns from which the derived columns and the weights are computed."""
        texts = [text for expressions in self.derive.values() for text in expressions.values()]
        used: set[str] = set()
        if self.config.weight_column:
            texts += [*_classes(self.config).values(), *_base_weight(self.config).values()]
            used.update(_bins(self.config))
        return used.union(*map(sql.columns, texts))

    def check(self, inputs: pa.Schema) -> Checked:
        """Check every expression against `inputs`, the unified types, and find the types of the derived columns."""
        self._check_present()
        used = pa.schema([field for field in inputs if field.name in self.for_polars])
        by_group: dict[str, dict[str, pa.Field]] = {}
        revised: set[str] = set()
        for group, derive in self.derive.items():
            scope = sql.Scope(used)
            by_group[group] = {name: scope.derive(name, text) for name, text in derive.items()}
            for setting, text in _conditions(self.config, group).items():
                scope.check_condition(text, setting)
            for setting, text in _numbers(self.config).items():
                scope.check_number(text, setting)
            revised |= scope.revised
        derived = _unify_derived(by_group)
        self._check_keys(pa.schema([*types.in_transit(used), *derived]))
        self._check_compared(pa.schema([*inputs, *derived]))
        return Checked(pa.schema(derived), frozenset(revised))

    def _check_present(self) -> None:
        """Refuse a file that lacks a column which its group looks at, unless `schema: union` makes it null there."""
        if self.config.schema_rule == "union":
            return
        examples = {(each.group, id(each.footer.schema), tuple(each.partitions)): each for each in self.columns.sources}
        for source in examples.values():
            needed = self.used_by_group[source.group].intersection(self.columns.names)
            if absent := needed.difference(source.footer.schema.names, source.partitions):
                raise InputError(
                    f"The config uses the column '{min(absent)}', which {source.path} does not have. "
                    "Set schema: union to take it as null there."
                )

    def _check_keys(self, schema: pa.Schema) -> None:
        """Refuse a key column that is nested or has no type, and a binned column that holds no numbers."""
        for setting, name in _keys(self.config).items():
            kind = schema.field(name).type
            if kind.num_fields or is_.is_null(kind):
                raise InputError(f"{setting}: '{name}' is {kind}, and should hold one number or text for each row.")
        for name in _bins(self.config):
            if not types.is_number(kind := schema.field(name).type):
                raise InputError(f"reweight.bins: '{name}' is {kind}, and should hold one number for each row.")
        for name in self.config.histograms:
            if not (types.is_number(kind := schema.field(name).type) or is_.is_boolean(kind)):
                raise InputError(
                    f"histograms: '{name}' is {kind}, and should hold one number for each row. Derive a column that "
                    "does, such as the length or the sum of a list, and name that."
                )

    def _check_compared(self, schema: pa.Schema) -> None:
        """Refuse what `dedupe` cannot compare: values that have no hash, and files that have none of its columns."""
        names = self.config.dedupe or []
        for name in names:
            if _has_no_hash(kind := schema.field(name).type):
                raise InputError(f"dedupe: '{name}' is {kind}, whose values cannot be compared. Name other columns.")
        if names and set(names) <= set(self.columns.names):
            for source in self.columns.sources:
                if set(names).isdisjoint([*source.footer.schema.names, *source.partitions]):
                    raise InputError(
                        f"dedupe: {source.path} has no column {' or '.join(map(repr, names))}, so all its rows would "
                        "count as equal. Give one of its columns that name with rename, or add one to dedupe."
                    )


def _has_no_hash(kind: pa.DataType) -> bool:
    kind = types.storage(kind)
    return bool(is_.is_union(kind) or is_.is_interval(kind)) or any(
        _has_no_hash(child.type) for child in types.children(kind)
    )


def _classes(config: Config) -> dict[str, str]:
    """Return the condition of each class of `reweight`."""
    return (config.reweight.classes if config.reweight else None) or {}


def _base_weight(config: Config) -> dict[str, str]:
    text = config.reweight.base_weight if config.reweight else None
    return {"reweight.base_weight": text} if text else {}


def _numbers(config: Config) -> dict[str, str]:
    """Return the expressions that must give a number, by the setting that holds each."""
    return ({"measure": config.measure} if config.measure else {}) | _base_weight(config)


def _bins(config: Config) -> list[str]:
    """Return the columns that `reweight` bins."""
    return list(config.reweight.bins) if config.reweight else []


def _keys(config: Config) -> dict[str, str]:
    """Return the key columns, by the setting that names each."""
    keys = {"keep_together": config.keep_together, "stratify": config.stratify, "split_key": config.split_key}
    return {setting: name for setting, name in keys.items() if name}


def _conditions(config: Config, group: str) -> dict[str, str]:
    """Return the conditions that are applied to a group's rows, by the setting that holds each."""
    conditions = {"where": config.where}
    conditions |= {f"splits.{name}.where": split.where for name, split in config.all_splits.items()}
    conditions |= {f"reweight.classes.{name}": text for name, text in _classes(config).items()}
    conditions[f"groups.{group}.where"] = config.groups[group].where
    return {setting: text for setting, text in conditions.items() if text}


def _used_by(config: Config, group: str, derive: dict[str, str], columns: SourceColumns) -> set[str]:
    """Return the columns that one group needs in polars. A derived column can use those that are derived before it."""
    known, used = list(columns.names), set()
    for name, text in derive.items():
        used.update(_columns_in(text, f"derive.{name}", known, columns.sources))
        known.append(name)
    for setting, text in _conditions(config, group).items():
        used.update(_columns_in(text, setting, known, columns.sources))
    for setting, text in _numbers(config).items():
        used.update(_columns_in(text, setting, known, columns.sources))
    named = [*_keys(config).items(), *(("reweight.bins", name) for name in _bins(config))]
    named += [("histograms", name) for name in config.histograms]
    for setting, name in [*named, *(("dedupe", name) for name in config.dedupe or ())]:
        if name not in known:
            raise InputError(f"{setting}: there is no column '{name}'. {_advice(name, known, columns.sources)}")
    return used.union(name for _, name in named)


def _columns_in(text: str, setting: str, known: list[str], sources: Sequence[Source]) -> list[str]:
    """Return the columns that the SQL of a setting uses, which must all be `known`."""
    names = sql.columns(text, setting)
    for name in names:
        if name not in known:
            raise InputError(
                f"{setting}: `{sql.shortened(text)}` uses the column '{name}', which the sources do not have. "
                f"{_advice(name, known, sources)} In SQL, text goes in single quotes and odd column names in double "
                "quotes."
            )
    return names


def _advice(name: str, known: list[str], sources: Sequence[Source]) -> str:
    """Say what to do about a column that no source has."""
    advice = did_you_mean(name, known)
    for source in sources:
        if name in hive_values(source.path):
            return (
                f"{advice} To take it from the folder {name}=… of {source.path}, "
                f"give the group '{source.group}' read: {{hive: path}}."
            )
    return advice


def _unify_derived(by_group: dict[str, dict[str, pa.Field]]) -> list[pa.Field]:
    """Return one field for each derived column, given the fields that it has in each group."""
    derived = []
    for name in dict.fromkeys(name for own in by_group.values() for name in own):
        if lacking := [group for group, own in by_group.items() if name not in own]:
            raise InputError(f"derive: group '{lacking[0]}' has no '{name}'. Give every group one, if only NULL.")
        try:
            derived.append(types.roomy(widen([own[name] for own in by_group.values()], "strict")))
        except ConflictError:
            raise InputError(f"derive: '{name}' has different types in the groups. Use CAST(… AS …).") from None
    return derived
