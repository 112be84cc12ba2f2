"""The entity, stratum and split key of a source's rows, hashed without the scan's hash.

Values are equal here when they are equal for a run: 0.0 and -0.0 are one key, and all NaNs are one stratum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from shardmix.model.layout import Layout
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints
from shardmix.stages.scan.decisions import Decisions
from shardmix.stages.verify import split_keys
from shardmix.stages.verify.rowhash import row_hashes
from shardmix.stages.verify.sorted_files import KEY, MEMBER, Records, make
from shardmix.stages.verify.work import SourceRows


@dataclass
class Labeller:
    """Describes the rows of one table that meet the conditions."""

    item: SourceRows
    layout: Layout
    decisions: Decisions
    numbers: Ints  # of these rows in their source

    @cached_property
    def labels(self) -> Hashes:
        """The hash of each row's entity or stratum, or zeros where there are neither."""
        rules = self.item.rules
        if rules.entity_key:
            return keyed.hashed(self._keys(rules.entity_key), keyed.salt_for("entity", self.item.source.group))
        if not rules.stratify:
            return np.zeros(len(self.numbers), np.uint64)
        values = self._column(rules.stratify)
        return _hashes(pc.if_else(pc.is_nan(values), np.nan, values) if values.type == pa.float64() else values)

    def left_out(self) -> Records:
        """A row for each entity that has rows in no split. No shard can match it, so none may hold the entity."""
        if not self.item.rules.entity_key:
            return make(MEMBER, 0)
        outside = self.decisions.splits < 0
        entities, firsts = np.unique(self.labels[outside], return_index=True)
        rows = self.numbers[outside][firsts]
        return make(MEMBER, len(rows), hash=entities, row=rows, origin=self.item.number, traced=True)

    def split_keys(self) -> Records:
        """A row for each key in each of its splits."""
        rules, splits = self.item.rules, self.decisions.splits
        if not rules.split_key or len(rules.splits) == 1:
            return make(KEY, 0)
        hashes = self._keys(rules.split_key)
        keys = make(KEY, len(hashes), hash=hashes, row=self.numbers, origin=self.item.number, split=splits)
        return split_keys.distinct(keys[splits >= 0])

    def _keys(self, name: str) -> Hashes:
        values = self._column(name)
        return _hashes(pc.add(values, 0.0) if values.type == pa.float64() else values)  # -0.0 + 0.0 is 0.0

    def _column(self, name: str) -> pa.Array:
        """The values under a type that is the same for all groups, though each may derive them in its own way."""
        values = self.decisions.frame[name].rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
        kind = self.layout.derived.field(name).type if name in self.layout.derived.names else values.type
        return values.cast(pa.float64() if pa.types.is_floating(kind) else kind, safe=False)


def _hashes(values: pa.Array) -> Hashes:
    table = pa.table({"value": values})
    return row_hashes(table, table.schema)
