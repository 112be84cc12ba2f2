"""A reader's faults reach the user with the file's path."""

import pytest

import kit
from shardmix.errors import BadFileError
from shardmix.formats.parquet.reader import ParquetReader
from shardmix.memory.handover import Handover


def test_damage_that_a_reader_finds_among_the_rows(monkeypatch):
    def read(*_):
        raise BadFileError("has a damaged record")

    monkeypatch.setattr(ParquetReader, "read", read)
    assert "f0.parquet cannot be read: it has a damaged record" in kit.refusal(kit.numbered({"a": [9]}))


@pytest.mark.parametrize(("rows", "word"), [([0, 1], "fewer"), ([0, 1, 2, 2], "more")])
def test_a_reader_that_gives_another_number_of_rows(monkeypatch, rows, word):
    real = ParquetReader.read
    monkeypatch.setattr(ParquetReader, "read", lambda *given: (Handover([t[0].take(rows)]) for t in real(*given)))
    assert f"it has {word} rows than its footer says" in kit.refusal(kit.numbered({"a": [3]}), columns="id")
