"""From bytes to text: encodings, compression, and faults of the disk."""

import bz2
import errno
import gzip
import io
import lzma
import struct
from pathlib import Path

import pyarrow as pa
import pytest

import kit
from shardmix import formats
from shardmix.config import loading
from shardmix.errors import InputError
from shardmix.model.sources import Source
from shardmix.storage import files
from text_kit import converted, mixed, save

ASCII_ROWS = b"1,plain words\n" * 100_000
WESTERN = ["é", "éé", "5€", "°C µm²", "äöüß", "SÃO JOÃO", "Été à Noël", "Größe „groß“", "“x” y…"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_western_text(encoding):
    for word in WESTERN:
        read = converted("a.csv", f"id,word\n1,{word}\n".encode(encoding))
        assert read.columns == {"id": [1], "word": [word]}
        assert len(read.warnings) == (encoding == "cp1252")
    assert converted("a.jsonl", '{"a": "é"}'.encode(encoding)).columns == {"a": ["é"]}


@pytest.mark.parametrize("encoding", UNICODE)
def test_any_text_in_unicode(encoding):
    for shift in range(3):  # so that the sample ends within a character
        words = ["x" * shift + "ÀÉÎÕÜ"] + ["a 😊 日本 b"] * 99
        text = "id,word\n" + "".join(f"1,{word}\n" for word in words)
        assert converted("a.csv", text.encode(encoding)).columns["word"] == words


def test_a_late_accent_is_read_with_a_warning_that_can_be_answered():
    content = b"id,word\n" + ASCII_ROWS + "2,Müller\n".encode("cp1252")
    read = converted("a.csv", content)
    assert read.table["word"][-1].as_py() == "Müller"
    assert "Müller" in read.warnings[0]
    assert converted("a.csv", content, encoding="cp1252").warnings == []


@pytest.mark.parametrize("broken", [b"\xff", b"\xe9", b"\xe2\x82"])
@pytest.mark.parametrize(
    "template",
    [
        pytest.param("id,word\n1,café\n2,BROKEN\n".encode(), id="one accent"),
        pytest.param(b"id,word\n1,BROKEN\n" + ASCII_ROWS + "2,café\n".encode(), id="damage first"),
        pytest.param(("id,word\n" + "1,naïve café\n" * 20_000 + "2,BROKEN\n").encode(), id="beyond the sample"),
        pytest.param("id,word\n1,café\n2,BROKEN".encode(), id="at the very end"),
        pytest.param("id,word\n1,BROKEN\n".encode("utf-8-sig"), id="only a mark"),
    ],
)
def test_damaged_utf8_is_a_bad_file(template, broken):
    with pytest.raises(InputError, match=r"read\.encoding"):
        converted("a.csv", template.replace(b"BROKEN", broken))


def test_a_run_skips_damaged_json_lines():
    save("d/bad.jsonl", '{"a": "café"}\n'.encode() + b'{"a": "\xc3"}\n')
    save("d/good.jsonl", '{"a": "thé"}\n')
    assert "read.encoding" in kit.refusal({"a": "d"})
    assert kit.run({"a": "d"}, on_bad_file="skip").column("a") == ["thé"]


@pytest.mark.parametrize(
    ("word", "encoding"), [("日本語のテキスト", "shift_jis"), ("Москва", "cp1251"), ("中文文本", "gbk")]
)
def test_other_scripts_need_their_encoding_named(word, encoding):
    content = f"id,word\n1,{word}\n".encode(encoding)
    with pytest.raises(InputError, match=r"read\.encoding"):
        converted("a.csv", content)
    assert converted("a.csv", content, encoding=encoding).columns["word"] == [word]


@pytest.mark.parametrize("content", [b"a,b\n1,x\0y\n", b"PK\3\4\x14\0\6\0\x08\0\0\0!\0b\xee\x9dh^\1\0\0"])
def test_binary_files_are_not_taken_for_utf16(content):
    with pytest.raises(InputError, match="not a text file"):
        converted("a.csv", content)


def test_a_named_encoding_leaves_no_mark_in_the_first_name():
    for encoding in ("utf-8", "utf-16-le"):
        assert converted("a.csv", "\ufeffa\nx\n".encode(encoding), encoding=encoding).columns == {"a": ["x"]}
        bare = converted("a.csv", "\ufeffx\n".encode(encoding), encoding=encoding, header=False)
        assert bare.columns == {"column_0": ["x"]}


def test_a_zero_byte_is_read_once_the_encoding_is_named():
    assert converted("a.csv", b"a\nx\0y\n", encoding="utf-8").columns == {"a": ["x\0y"]}


def test_frames_as_pzstd_writes_them():
    frames = [PACKERS["zst"](part) for part in (b"a\n1\n", b"2\n")]
    content = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    assert mixed({"a.csv.zst": content}).to_pydict() == {"a": [1, 2]}


def test_a_long_zstd_window_is_named_as_the_limit():
    # A frame with a window of 2 GB, and one raw block.
    content = b"\x28\xb5\x2f\xfd\0\xa8" + b"\x21\0\0" + b"a\n1\n"
    with pytest.raises(InputError, match="128 MB, which is the limit"):
        converted("a.csv.zst", content)


@pytest.mark.parametrize("extension", PACKERS)
def test_compression_in_parts_and_cut_off(extension):
    first, second = PACKERS[extension](b"a\n1\n"), PACKERS[extension](b"2\n" * 50)
    assert converted(f"a.csv.{extension}", first + second).columns == {"a": [1] + [2] * 50}
    with pytest.raises(InputError, match="truncated or damaged"):
        converted(f"a.csv.{extension}", first + second[:-5])


@pytest.mark.parametrize("pack", [bytes, *PACKERS.values()])
def test_a_fault_of_the_disk_is_not_blamed_on_the_file(pack, monkeypatch):
    class Failing(io.FileIO):
        def readinto(self, buffer):
            if self.tell():
                raise OSError(errno.EIO, "Input/output error")
            return super().readinto(memoryview(buffer)[:16])

    save("a.csv", pack(b"id,word\n" + ASCII_ROWS[:14_000]))
    monkeypatch.setattr(files, "open", lambda path: io.BufferedReader(Failing(path)))
    source = Source("a", "a.csv", "a.csv", 1, 0, "", "csv")
    with pytest.raises(OSError, match="Input/output") as caught:
        formats.ingester(source).ingest(source, None)
    assert caught.value.errno == errno.EIO


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_the_encoding_of_a_config(encoding):
    assert loading.read_yaml(Path(save("c.yaml", "output: Größe\n".encode(encoding)))) == {"output": "Größe"}


@pytest.mark.parametrize("content", ["output: Москва".encode("cp1251"), "output: café".encode() + b" \xff", b"\0\1\2"])
def test_a_config_in_another_encoding(content):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        loading.read_yaml(Path(save("c.yaml", content)))
