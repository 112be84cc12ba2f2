"""What `formats/protocol.py` asks of a reader, tested for every line of the table of formats.

A format needs one thing here: a function `write_NAME(path)` that writes a sample file and returns the table that the
reader must make of it. The tests find that function by the format's name.
"""

import gzip
import json
import os
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
from shardmix import formats
from shardmix.columns.convert import conform
from shardmix.config import loading, sections
from shardmix.config.formats import FORMATS
from shardmix.errors import BadFileError
from shardmix.formats.protocol import Ingester, Reader
from shardmix.memory.handover import Handover
from shardmix.stages.catalog import footers, ingest
from shardmix.stages.catalog.discovery.discover import discover
from shardmix.storage import files, records

ROWS = 500
NUMBERS = pa.table({"id": np.arange(ROWS), "x": np.arange(ROWS) / 4 - 20})
WITH_TEXT = NUMBERS.append_column("word", pa.array([f"wörd {'x' * (row % 7)}." for row in range(ROWS)]))


def write_parquet(path):
    pq.write_table(WITH_TEXT, path, row_group_size=70)
    return WITH_TEXT


def write_arrow(path):
    pyarrow.feather.write_feather(WITH_TEXT, path, chunksize=70)
    return WITH_TEXT


def write_npy(path):
    np.save(path, np.rec.fromarrays([column.to_numpy() for column in NUMBERS.columns], names=NUMBERS.column_names))
    return NUMBERS


def write_npz(path):
    np.savez(path, **NUMBERS.to_pydict())
    return NUMBERS


def write_hdf5(path):
    import h5py

    with h5py.File(path, "w") as file:
        file.update(NUMBERS.to_pydict())
    return NUMBERS


def write_root(path):
    import uproot

    with uproot.recreate(path) as file:
        tree = file.mktree("events", {"id": "int64", "x": "float64"})
        for batch in NUMBERS.to_batches(70):
            tree.extend({name: batch[name].to_numpy() for name in batch.column_names})
    return NUMBERS


def write_csv(path):
    pyarrow.csv.write_csv(WITH_TEXT, path)
    return WITH_TEXT


def write_tsv(path):
    pyarrow.csv.write_csv(WITH_TEXT, path, pyarrow.csv.WriteOptions(delimiter="\t"))
    return WITH_TEXT


def write_ecsv(path):
    header = "# %ECSV 1.0\n# ---\n# datatype:\n# - {name: id, datatype: int16}\n# - {name: x, datatype: float32}\n"
    path.write_text(header + "id x\n" + "".join(f"{row['id']} {row['x']}\n" for row in NUMBERS.to_pylist()))
    return NUMBERS.cast(pa.schema({"id": pa.int16(), "x": pa.float32()}))


def write_jsonl(path):
    path.write_text("".join(json.dumps(row) + "\n" for row in WITH_TEXT.to_pylist()))
    return WITH_TEXT


def write_image(path):
    from PIL import Image

    Image.frombytes("L", (64, 64), random.Random(0).randbytes(64 * 64)).save(path)
    return pa.table({"image": [{"bytes": path.read_bytes(), "path": path.name}], "label": [path.parent.name]})


@pytest.fixture(params=FORMATS)
def name(request):
    """Each format in turn."""
    return request.param


@pytest.fixture
def path(name):
    Path("data").mkdir()
    return Path("data", f"sample.{FORMATS[name].extensions[0]}").absolute()


@pytest.fixture
def written(name, path):
    """The table that the sample file at `path` holds."""
    writer = globals().get(f"write_{name}")
    assert writer, f"The format '{name}' needs a function write_{name}(path) in {Path(__file__).name}."
    return writer(path)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    """Even the sample then has several chunks, and is read in several steps."""
    monkeypatch.setattr("shardmix.formats.chunks.CHUNK_BYTES", 2000)
    monkeypatch.setattr("shardmix.formats.parquet.footer.CHUNK_BYTES", 6000)


def discovered(path):
    (source,) = discover(loading.validate({"groups": {"a": str(path)}, "output": "out"}), []).sources
    return source


def described(source):
    """The source with its footer, as a run gives it one. A bad file raises BadFileError."""
    if not formats.needs_ingest(source):
        source.footer = footers.describe(source)
        return source
    converted = Path("converted.parquet").absolute()
    outcome = ingest.examine(source, converted)
    if isinstance(outcome, ingest.BadFile):
        raise BadFileError(outcome.bad)
    if converted.exists():
        described(ingest.attach(source, converted))
    cached = records.from_json(formats.ingester(source).summary_type, json.loads(json.dumps(records.to_json(outcome))))
    assert cached == outcome
    ingest.assign_footers([source], [cached], [])
    return source


def read(source, columns, start, stop, has_room):
    """The rows that the reader gives, as Python values under the footer's types."""
    schema = pa.schema([source.footer.schema.field(column) for column in columns])
    rows = []
    for tables in formats.reader(source).read(source, columns, start, stop, lambda size: has_room):
        assert isinstance(tables, Handover)
        assert tables
        for table in tables.drain():
            assert sorted(table.column_names) == sorted(columns)
            rows += conform(table, schema).to_pylist()
    return rows


def test_the_line_in_the_table(name, path, written):
    entry, source = FORMATS[name], discovered(path)
    assert {formats.by_extension(f"a.{extension}") for extension in entry.extensions} == {name}
    assert set(entry.options) <= set(sections.Read.model_fields)
    assert sections.Group(files="data", format=name).format == source.format == name
    assert Reader in type(formats.reader(source)).__mro__
    assert isinstance(formats.reader(source), Ingester) == entry.ingested


def test_the_footer_has_the_rows_and_the_schema(path, written):
    source = described(discovered(path))
    for footer in (source.footer, formats.reader(source).describe(source)):
        assert footer.rows == len(written)
        assert (footer.schema.names, footer.schema.types) == (written.schema.names, written.schema.types)
        assert len(footer.memory) == len(footer.disk) == written.num_columns
        assert len(footer.chunk_bytes) == len(footer.chunk_rows)
        assert not footer.warnings


@pytest.mark.parametrize("has_room", [True, False], ids=["roomy", "cramped"])
def test_any_rows_of_any_columns(path, written, has_room):
    source = described(discovered(path))

    @given(
        st.lists(st.sampled_from(written.column_names), min_size=1, unique=True),
        st.lists(st.integers(0, len(written)), min_size=2, max_size=2, unique=True).map(sorted),
    )
    def check(columns, edges):
        start, stop = edges
        assert read(source, columns, start, stop, has_room) == written.select(columns)[start:stop].to_pylist()

    assert read(source, written.column_names, 0, len(written), has_room) == written.to_pylist()
    check()


@pytest.mark.parametrize("damage", ["empty", "truncated", "foreign"])
def test_a_damaged_file_is_a_bad_file(name, path, written, damage):
    content = path.read_bytes()
    if FORMATS[name].compressible:
        content = gzip.compress(content)  # Plain text that is cut between two rows is a whole file.
    damaged = {"empty": b"", "truncated": content[: len(content) // 2 + 1], "foreign": bytes(range(256)) * 8}
    path.write_bytes(damaged[damage])
    if (name, damage) == ("root", "truncated"):
        # uproot writes a tree's description before its values, so the loss shows only when a job reads them.
        assert "cannot be read" in kit.refusal({"a": "data"})
        return
    with pytest.raises(BadFileError):
        described(discovered(path))


def test_files_are_opened_only_through_storage(path, written, monkeypatch):
    """The file is moved, and only `storage.files` is told where to."""
    source, moved = discovered(path), path.with_name("moved")
    os.rename(path, moved)

    def redirected(function):
        return lambda asked, *rest, **options: function(str(moved) if asked == str(path) else asked, *rest, **options)

    for function in (files.open, files.open_native, files.status, files.local_path):
        monkeypatch.setattr(files, function.__name__, redirected(function))
    described(source)
    for has_room in (True, False):
        assert read(source, written.column_names, 0, len(written), has_room) == written.to_pylist()


def test_a_whole_run_and_its_deep_check(written):
    result = kit.checked({"a": "data"}, shuffle="none", shards={"count": min(3, len(written))})
    assert result.table().to_pylist() == written.to_pylist()


def test_rename_and_cast(written):
    first, second = written.column_names[:2]
    cast = {first: "binary" if written[second].type == pa.string() else "float32"}
    result = kit.checked({"a": "data"}, shuffle="none", rename={first: second, second: first}, cast=cast)
    assert result.column(second) == written[first].to_pylist()
    assert result.table()[first] == written[second].cast(cast[first])


def test_the_table_and_the_lookup_load_no_reader():
    program = "import sys, shardmix.config.formats; print(*sys.modules); import shardmix.formats; print(*sys.modules)"
    after_table, after_lookup = map(str.split, kit.command("python", "-c", program).stdout.splitlines())
    assert not {"numpy", "pyarrow", "pydantic"} & set(after_table)
    assert not {"pyarrow", "polars"} & set(after_lookup)
