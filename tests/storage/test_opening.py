"""The table of file systems."""

import pytest

import kit
from shardmix import formats
from shardmix.errors import InputError
from shardmix.model.sources import Source
from shardmix.stages import rows
from shardmix.storage import files
from shardmix.storage.file_system import FileStatus
from shardmix.storage.remote import RemoteFileSystem, RemoteObject


class OneFileInMemory(RemoteFileSystem):
    def __init__(self, content):
        super().__init__()
        self.content = content

    def look_up(self, path):
        status = FileStatus(len(self.content), 0, "constant", path)
        return RemoteObject(status, lambda start, stop: self.content[start:stop])


def test_a_line_in_the_table_lets_parquet_be_read_from_a_new_scheme(monkeypatch, tmp_path):
    kit.write("a.parquet", {"word": ["a", "b", "c"]})
    monkeypatch.setitem(files.REMOTE, "memory", OneFileInMemory((tmp_path / "a.parquet").read_bytes()))
    path = "memory://a.parquet"
    status = files.status(path)
    source = Source("a", "a.parquet", path, status.size, status.modified, status.fingerprint)
    source.footer = formats.reader(source).describe(source)
    (batch,) = rows.read(source, source.footer.schema, 1, 3, lambda size: True)
    assert batch.table["word"].to_pylist() == ["b", "c"]


def test_only_a_local_file_has_a_local_path():
    for path in ("/data/a.h5", "s3", "/data/s3://a.h5"):
        assert files.local_path(path) == path
    with pytest.raises(InputError, match="only be read from a disk"):
        files.local_path("s3://bucket/a.h5")
