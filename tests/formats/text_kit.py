"""What the tests of the text formats share."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import kit
from shardmix import formats
from shardmix.columns.convert import conform
from shardmix.errors import InputError
from shardmix.model.sources import Source
from shardmix.stages.catalog import ingest
from shardmix.stages.catalog.footers import Catalog


def save(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def mixed(files, **read):
    """The table that a whole run, checked deeply, makes of these files."""
    for name, content in files.items():
        save(f"d/{name}", content)
    return kit.checked({"a": {"files": "d/*", "read": read}}, shuffle="none").table()


@dataclass
class Converted:
    table: pa.Table
    warnings: list[str]

    @property
    def columns(self):
        return self.table.to_pydict()


def converted(name, content, **read):
    """Take one file through its reader alone, which is much quicker than a run. A bad file raises InputError."""
    source = Source("a", name, save(name, content), len(content), 0, "", formats.by_extension(name), read)
    outcome = ingest.examine(source, Path("stored.parquet"))
    if isinstance(outcome, ingest.BadFile):
        raise InputError(outcome.bad)
    Catalog().describe([ingest.attach(source, Path("stored.parquet"))])
    ingest.assign_footers([source], [outcome], [])
    schema, rows = source.footer.schema, source.footer.rows
    parts = formats.reader(source).read(source, schema.names, 0, rows, formats.no_room) if rows else []
    tables = [conform(table, schema) for tables in parts for table in tables]
    return Converted(pa.concat_tables([schema.empty_table(), *tables]), outcome.warnings)
