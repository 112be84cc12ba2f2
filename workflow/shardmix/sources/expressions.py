"""Checking the settings that look at rows against the schema, before any job starts."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
from pyarrow import types as is_

from shardmix import sql
from shardmix.arrow import types
from shardmix.arrow.convert import conform
from shardmix.arrow.widen import ConflictError, widen
from shardmix.config.model import Config
from shardmix.errors import InputError, did_you_mean, first_line
from shardmix.model import Source


class Expressions:
    def __init__(self, config: Config, derive: dict[str, dict[str, str]], known: list[str]) -> None:
        self._config, self._derive, self._known = config, derive, known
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
        self.used_for_output = {name for text in texts for name in sql.columns(text, "")}
        self.used_for_output.update(self._bins if weighing else ())

    def _conditions(self, group: str) -> dict[str, str]:
        own = self._config.groups[group].where
        return self._shared | ({f"groups.{group}.where": own} if own else {})

    def _uses(self, group: str) -> set[str]:
        known, used = list(self._known), set()
        for name, text in self._derive[group].items():
            sql.check_columns(text, f"derive.{name}", known)
            used.update(sql.columns(text, ""))
            known.append(name)
        for setting, text in self._conditions(group).items():
            sql.check_columns(text, setting, known)
            used.update(sql.columns(text, ""))
        for setting, name in [*self._keys.items(), *(("reweight.bins", name) for name in self._bins)]:
            if name not in known:
                raise InputError(f"{setting}: there is no column '{name}'. {did_you_mean(name, known)}")
            used.add(name)
        return used

    def check(self, inputs: pa.Schema, sources: Sequence[Source]) -> pa.Schema:
        """Check the types, and give the schema of the derived columns."""
        self._check_present(sources)
        plain = types.in_transit(pa.schema([field for field in inputs if field.name in self.used]))
        try:
            empty = pl.DataFrame(conform(inputs.empty_table(), plain))
        except sql.FAILURES as error:
            raise InputError(f"polars cannot work with the type of one of {self.used}: {first_line(error)}") from None
        frames = {group: self._try(group, empty) for group in self._derive}
        derived = []
        for name in dict.fromkeys(name for expressions in self._derive.values() for name in expressions):
            if lacking := [group for group, frame in frames.items() if name not in frame.columns]:
                raise InputError(f"derive: group '{lacking[0]}' has no '{name}'. Give every group one, if only NULL.")
            fields = [frame.select(pl.col(name)).to_arrow().schema[0] for frame in frames.values()]
            try:
                derived.append(types.roomy(widen(fields, "strict")))
            except ConflictError:
                raise InputError(f"derive: '{name}' has different types in the groups. Use CAST(… AS …).") from None
        self._check_keys(pa.schema([*plain, *derived]))
        return pa.schema(derived)

    def _check_present(self, sources: Sequence[Source]) -> None:
        if self._config.schema_rule == "union":
            return
        for source in {(s.group, id(s.footer.schema), tuple(s.partitions)): s for s in sources}.values():
            absent = self._by_group[source.group].intersection(self._known) - {
                *source.footer.schema.names,
                *source.partitions,
            }
            if absent:
                raise InputError(
                    f"The config uses the column '{min(absent)}', which {source.path} does not have. "
                    "Set schema: union to take it as null there."
                )

    def _try(self, group: str, frame: pl.DataFrame) -> pl.DataFrame:
        for name, text in self._derive[group].items():
            sql.result_type(text, f"derive.{name}", frame)
            frame = frame.with_columns(sql.parse(text).alias(name))
        for setting, text in self._conditions(group).items():
            if (kind := sql.result_type(text, setting, frame)) != pl.Boolean:
                raise InputError(f"{setting}: `{text}` gives {kind}, and should be a condition such as x > 0.")
        return frame

    def _check_keys(self, schema: pa.Schema) -> None:
        for setting, name in self._keys.items():
            kind = schema.field(name).type
            if kind.num_fields or is_.is_null(kind):
                raise InputError(f"{setting}: '{name}' is {kind}, and should hold one number or text for each row.")
        for name in self._bins:
            if not types.is_number(kind := schema.field(name).type):
                raise InputError(f"reweight.bins: '{name}' is {kind}, and should hold one number for each row.")
