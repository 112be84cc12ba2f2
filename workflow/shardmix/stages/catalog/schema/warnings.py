"""Warnings about what the sources say of their values and the shards do not. They follow once the layout is built."""

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types as is_

from shardmix.errors import listing
from shardmix.model.layout import Layout
from shardmix.model.sources import Source
from shardmix.stages.catalog.schema import meanings, metadata
from shardmix.stages.catalog.schema.source_columns import UNNAMED_INDEX, SourceColumns


def schema_warnings(sources: Sequence[Source], layout: Layout) -> list[str]:
    """Return warnings about metadata that is contradictory or is not kept, and about pandas indexes that are lost."""
    statements = metadata.statements(SourceColumns.of(sources), set(layout.inputs.names))
    mixed = meanings.contradictions(statements).values()
    warnings = [f"{clause}. The config uses its values as they are stored." for clause in mixed]
    if lost := _lost_metadata(statements, layout.output):
        warnings.append(
            f"Some metadata is not kept, as it does not hold for all files or cannot be carried over:"
            f"{listing(lost, most=5)}"
        )
    if index := _lost_index(sources):
        warnings.append(index)
    return warnings


def _lost_metadata(statements: Sequence[meanings.Statement], output: pa.Schema) -> list[str]:
    """Return a clause for each topic on which a file says more about a written column than the output does."""
    kept = {field.name: meanings.of_column(output, field) for field in output}
    lost: dict[meanings.Topic, str] = {}
    for each in statements:
        name = each.topic.path[0]
        if name in kept and not meanings.covers(kept[name].get(each.topic), each.value):
            lost.setdefault(each.topic, f"{each.subject} {each.spelled()}")
    return list(lost.values())


def _lost_index(sources: Sequence[Source]) -> str | None:
    """Return a warning about one file whose pandas index holds data and becomes no column, if there is such a file."""
    for source in {id(source.footer.schema): source for source in sources}.values():
        if names := meanings.range_indexes(source.stored.footer.schema):
            return (
                f"{source.path} has the pandas index '{names[0]}' only as a note on its range, so it is no column. "
                "To keep it, write the files with reset_index() first."
            )
        for field in source.footer.schema:
            if UNNAMED_INDEX.fullmatch(field.name) and not is_.is_integer(field.type):
                return (
                    f"{source.path} has an unnamed pandas index of {field.type}, which is left out. "
                    "To keep it, give the index a name before the file is written."
                )
    return None
