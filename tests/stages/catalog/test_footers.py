"""The cache of footers."""

from array import array

import pyarrow as pa
import pytest

from shardmix.model.sources import Footer
from shardmix.stages.catalog import footers
from shardmix.storage import disk

FOOTER = Footer(
    pa.schema([("x", pa.int32())]),
    chunk_rows=[3, 4],
    chunk_bytes=[30, 40],
    memory=array("q", [28]),
    disk=array("q", [20]),
    categories={("text",): ["a", "ff"], ("nested", "bytes"): [b"\xff"], ("none",): [], ("many",): None},
    revision=1,
    warnings=("A column is left out.",),
)


class File:
    path, fingerprint, format, options, footer = "a.parquet", "1", "parquet", None, None


@pytest.fixture
def reads(monkeypatch):
    opened = []
    monkeypatch.setattr(footers, "describe", lambda source: opened.append(source.path) or FOOTER)
    return opened


def footer_through(cache):
    catalog = footers.Catalog(cache)
    [source], _ = catalog.describe([File()])
    catalog.save(prune=True)
    return source.footer


def test_a_cached_footer_is_the_one_that_was_read(tmp_path, reads):
    assert footer_through(tmp_path / "cache") == footer_through(tmp_path / "cache") == FOOTER
    assert len(reads) == 1


@pytest.mark.parametrize("change", [{"format": 2}, {"files": {"key": ["schema", [3]]}}, {"schemas": None}])
def test_a_cache_of_another_form_is_read_again(tmp_path, reads, change):
    cache = tmp_path / "cache"
    footer_through(cache)
    disk.write_checked(cache, disk.read_checked(cache) | change)
    assert footer_through(cache) == FOOTER
    assert len(reads) == 2
