"""The sources of a `load` as one Arrow table, read as a run reads them, but with no jobs and no cache."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa

from shardmix import formats
from shardmix.api.team import Team, refuse
from shardmix.columns import types
from shardmix.config.model import Config
from shardmix.errors import InputError
from shardmix.model.layout import Layout
from shardmix.model.manifest import SkippedFile
from shardmix.model.sources import Source, Span
from shardmix.stages import rows
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.footers import Catalog, describe
from shardmix.stages.catalog.schema.layout import build_layout


def assign_footers(sources: Sequence[Source], team: Team, notes: list[str]) -> None:
    """Give every source its footer, on all ranks. The warnings of ingested files are added to `notes`."""
    direct = [source for source in sources if not formats.needs_ingest(source)]
    for source, footer in zip(direct, team.inspect(describe, direct), strict=True):
        source.footer = footer
    others = [source for source in sources if formats.needs_ingest(source)]
    outcomes = team.map(lambda source: ingest.examine(source, None), others)
    refuse(ingest.assign_footers(others, outcomes, notes))


def layout_of(config: Config, sources: list[Source]) -> Layout:
    """The columns and their common types. Advice that names a config's setting is translated for `load`."""
    try:
        return build_layout(config, sources)
    except InputError as error:
        if "with exclude_columns" not in str(error) and "or exclude_columns" not in str(error):
            raise
        raise InputError(
            f"{error}\nThose are settings of a config. Here, name the other columns with columns=."
        ) from None


def read(output: pa.Schema, share: list[Span], check: bool = True) -> pa.Table:
    """The rows of the share. Images that have been decoded already need no `check`."""
    schema = types.in_transit(output)
    tables = [schema.empty_table()]
    for span in share:
        if span.start < span.stop:
            with _readable(span.source) if check else nullcontext():
                batches = rows.read(span.source, schema, span.start, span.stop, room=lambda size: True)
                tables += [batch.table for batch in batches]
    return pa.concat_tables(tables)


@contextmanager
def _readable(source: Source) -> Iterator[None]:
    """Ingest the source, if its format needs that, into a folder that lasts as long as the context."""
    if not formats.needs_ingest(source):
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "rows.parquet")
        outcome = ingest.examine(source, converted)
        if isinstance(outcome, ingest.BadFile):
            refuse([SkippedFile(source.group, source.name, source.path, outcome.bad)])
        if converted.exists():
            Catalog().describe([ingest.attach(source, converted)])
        yield
