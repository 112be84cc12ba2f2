"""What a shard takes from other files than its own: the categories of dictionaries, and the schema's metadata.

Under `update: incremental` those files come and go. A shard stays unless that changes what its values mean.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmix.columns import types
from shardmix.model.layout import Layout
from shardmix.model.sources import Span
from shardmix.plan.section import Section
from shardmix.stages.catalog.schema import meanings
from shardmix.stages.catalog.schema.categories import Categories, is_ordered


def with_own_categories(layout: Layout, section: Section, spans: Sequence[Span]) -> Layout:
    """The layout with only those categories that the section's files have. Ordered ones stay complete."""
    if not layout.dictionaries:
        return layout
    footers = [spans[number].source.footer for number in np.unique(section.placed.column("span")).tolist()]
    listed = dict(layout.dictionaries)
    for path in listed.keys() - _ordered(layout):
        listed[path] = list(dict.fromkeys(value for each in footers for value in each.categories.get(path) or ()))
    return replace(layout, dictionaries=listed)


def with_meanings_only(layout: Layout) -> Layout:
    """The layout for a key that ignores the schema's metadata, apart from such things as the names of classes."""
    stated = {
        f"{topic.path} {topic.what}": str(value)
        for field in layout.output
        for topic, value in meanings.of_column(layout.output, field).items()
    }
    return replace(layout, output=layout.output.with_metadata(stated))


def agree(first: Layout, second: Layout) -> bool:
    """Whether shards of these two layouts can stand side by side."""
    one, other = with_meanings_only(first), with_meanings_only(second)
    same_columns = one.output.equals(other.output, check_metadata=True) and one.inputs == other.inputs
    return same_columns and _ordered(first) == _ordered(second)


def _ordered(layout: Layout) -> Categories:
    kinds = {path: kind for field in layout.inputs for path, kind in types.leaves(field.type, (field.name,))}
    return {path: values for path, values in layout.dictionaries.items() if path in kinds and is_ordered(kinds[path])}
