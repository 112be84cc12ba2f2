"""What the tests of the array formats share."""

import math

import pyarrow as pa
from hypothesis import strategies as st

import kit
from shardmix import formats
from shardmix.config import loading
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.stages.catalog.footers import describe


def source_at(path, **read):
    config = loading.validate({"groups": {"a": {"files": str(path), "read": read}}, "output": "out"})
    (source,) = discover(config, []).sources
    source.footer = describe(source)
    return source


def read_rows(source, start=0, stop=None, room=lambda size: True):
    """What the file's reader gives, which must have the types that its footer announces."""
    schema = source.footer.schema
    stop = source.footer.rows if stop is None else stop
    lists = formats.reader(source).read(source, schema.names, start, stop, room)
    tables = [table for tables in lists for table in tables]
    assert all(table.schema.types == schema.types for table in tables)
    return pa.concat_tables(tables) if tables else schema.empty_table()


def row_ranges(rows):
    return st.tuples(st.integers(0, rows), st.integers(0, rows)).map(sorted)


def comparable(value):
    """Nested Python values in which NaN equals NaN, and neither 0.0 nor False equals 0."""
    if isinstance(value, dict):
        return {key: comparable(member) for key, member in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else repr(value)


def mixed(files="d", settings=None, **read):
    """A deeply verified run that keeps the rows in order."""
    return kit.checked({"a": {"files": files, "read": read}}, shuffle="none", **settings or {})


def warnings_of(result):
    return "\n".join(result.manifest["warnings"])
