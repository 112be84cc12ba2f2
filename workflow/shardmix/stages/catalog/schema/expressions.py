"""Checking the settings that look at rows against the schema, before any job starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import sql, types
from shardmix.columns.widen import ConflictError, widen
from shardmix.config.model import Config
from shardmix.errors import InputError, did_you_mean
from shardmix.model.sources import Source, hive_values


@dataclass(frozen=True)
class Checked:
    derived: pa.Schema
    revised: frozenset[str]  # the expressions that may give other values than they did in an earlier release


class Expressions:
    def __init__(
        self, config: Config, derive: dict[str, dict[str, str]], known: list[str], sources: Sequence[Source]
    ) -> None:
        self._config, self._derive, self._known, self._sources = config, derive, known, sources
        classes = (config.reweight.classes if config.reweight else None) or {}
        self._shared = {"where": config.where} if config.where else {}
        self._shared |= {f"splits.{name}.where": s.where for name, s in config.all_splits.items() if s.where}
        self._shared |= {f"reweight.classes.{name}": text for name, text in classes.items()}
        self._bins = list(config.reweight.bins) if config.reweight else []
        keys = {"keep_together": config.keep_together, "stratify": config.stratify, "split_key": config.split_key}
        self._keys = {setting: name for setting, name in keys.items() if name}
        self._by_group = {group: self._uses(group) for group in config.groups}
        self.used = [name for name in known if any(name in used for used in self._by_group.values())]
        self.used_by_all = set.intersection(*self._by_group.values())
        texts = [text for expressions in derive.values() for text in expressions.values()]
        weighing = config.reweight and not config.resamples
        texts += classes.values() if weighing else ()
        self.used_for_output = {name for text in texts for name in sql.columns(text)}
        self.used_for_output.update(self._bins if weighing else ())

    def _conditions(self, group: str) -> dict[str, str]:
        own = self._config.groups[group].where
        return self._shared | ({f"groups.{group}.where": own} if own else {})

    def _uses(self, group: str) -> set[str]:
        known, used = list(self._known), set()
        for name, text in self._derive[group].items():
            used.update(self._columns(text, f"derive.{name}", known))
            known.append(name)
        for setting, text in self._conditions(group).items():
            used.update(self._columns(text, setting, known))
        for setting, name in [*self._keys.items(), *(("reweight.bins", name) for name in self._bins)]:
            if name not in known:
                raise InputError(f"{setting}: there is no column '{name}'. {self._advice(name, known)}")
            used.add(name)
        return used

    def _columns(self, text: str, setting: str, known: list[str]) -> list[str]:
        names = sql.columns(text, setting)
        for name in names:
            if name not in known:
                raise InputError(
                    f"{setting}: `{sql.shortened(text)}` uses the column '{name}', which the sources do not have. "
                    f"{self._advice(name, known)} In SQL, text goes in single quotes and odd column names in double "
                    "quotes."
                )
        return names

    def _advice(self, name: str, known: list[str]) -> str:
        """What to do about a column that no source has."""
        advice = did_you_mean(name, known)
        for source in self._sources:
            if name in hive_values(source.path):
                return (
                    f"{advice} To take it from the folder {name}=… of {source.path}, "
                    f"give the group '{source.group}' read: {{hive: path}}."
                )
        return advice

    def check(self, inputs: pa.Schema) -> Checked:
        """Check every expression against the settled types."""
        self._check_present()
        used = pa.schema([field for field in inputs if field.name in self.used])
        by_group: dict[str, dict[str, pa.Field]] = {}
        revised: set[str] = set()
        for group, derive in self._derive.items():
            scope = sql.Scope(used)
            by_group[group] = {name: scope.derive(name, text) for name, text in derive.items()}
            for setting, text in self._conditions(group).items():
                scope.check_condition(text, setting)
            revised |= scope.revised
        derived = []
        for name in dict.fromkeys(name for expressions in self._derive.values() for name in expressions):
            if lacking := [group for group, own in by_group.items() if name not in own]:
                raise InputError(f"derive: group '{lacking[0]}' has no '{name}'. Give every group one, if only NULL.")
            fields = [own[name] for own in by_group.values()]
            try:
                derived.append(types.roomy(widen(fields, "strict")))
            except ConflictError:
                raise InputError(f"derive: '{name}' has different types in the groups. Use CAST(… AS …).") from None
        self._check_keys(pa.schema([*types.in_transit(used), *derived]))
        return Checked(pa.schema(derived), frozenset(revised))

    def _check_present(self) -> None:
        if self._config.schema_rule == "union":
            return
        for source in {(s.group, id(s.footer.schema), tuple(s.partitions)): s for s in self._sources}.values():
            absent = self._by_group[source.group].intersection(self._known) - {
                *source.footer.schema.names,
                *source.partitions,
            }
            if absent:
                raise InputError(
                    f"The config uses the column '{min(absent)}', which {source.path} does not have. "
                    "Set schema: union to take it as null there."
                )

    def _check_keys(self, schema: pa.Schema) -> None:
        for setting, name in self._keys.items():
            kind = schema.field(name).type
            if kind.num_fields or is_.is_null(kind):
                raise InputError(f"{setting}: '{name}' is {kind}, and should hold one number or text for each row.")
        for name in self._bins:
            if not types.is_number(kind := schema.field(name).type):
                raise InputError(f"reweight.bins: '{name}' is {kind}, and should hold one number for each row.")
