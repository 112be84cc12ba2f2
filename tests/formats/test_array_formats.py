"""npy, npz, Arrow IPC, HDF5, ROOT and images, through whole runs."""

import io
import json
import sys
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import uproot
import yaml
from PIL import Image

import kit


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    Path("d").mkdir()
    monkeypatch.setattr("shardmix.formats.chunks.CHUNK_BYTES", 200)


def in_order(files="d", **group):
    return kit.checked({"a": {"files": files, **group}}, shuffle="none", shards={"count": 3}).table()


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">i2"])
def test_npy(dtype, order, axis):
    whole = np.arange(7 * 8 * 9).reshape(7, 8, 9).astype(dtype)
    for index, part in enumerate(np.split(whole, [2], axis)):
        np.save(f"d/{index}.npy", np.asarray(part, order=order))
    table = in_order(read={"axis": axis})
    assert table["data"].to_pylist() == np.moveaxis(whole, axis, 0).tolist()
    assert table.schema[0].type.value_type.value_type == pa.from_numpy_dtype(np.dtype(dtype).newbyteorder("="))


def test_structured_npy():
    dtype = [("id", ">i8"), ("p", "f4", 2), ("name", "U4"), ("t", "M8[ms]"), ("ok", "?")]
    np.save("d/a.npy", np.array([(n, (n, -n), f"é{n}", n, n % 2) for n in range(5)], dtype))
    row = in_order().to_pylist()[3]
    assert (row["id"], row["p"], row["name"], row["t"].microsecond, row["ok"]) == (3, [3, -3], "é3", 3000, True)


def test_bad_arrays():
    np.save("d/a.npy", np.zeros((4, 3)))
    np.save("d/b.npy", np.zeros((4, 5)))
    message = kit.refusal({"a": "d"})
    assert "(rows, 3)" in message
    assert "(rows, 5)" in message
    np.save("d/b.npy", np.array([{"x": 1}]))
    Path("d/c.npy").write_bytes(Path("d/a.npy").read_bytes()[:-1])
    for name in ("e.npz", "f.h5", "g.root", "h.arrow"):
        Path("d", name).write_text("not what it says " * 50)
    message = kit.refusal({"a": "d"})
    assert all(
        words in message for words in ("never unpickled", "c.npy is truncated", "e.npz", "f.h5", "g.root", "h.arrow")
    )
    assert "read.tree" in kit.refusal({"a": {"files": "d/a.npy", "read": {"tree": "t"}}})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    x = np.asfortranarray(np.arange(120).reshape(40, 3))
    save("d/a.npz", x=x, y=np.arange(40) / 2, other=np.zeros(3))
    assert "other (3,)" in kit.refusal({"a": "d"})
    assert in_order(read={"dataset": ["x", "y"]}).to_pydict() == {"x": x.tolist(), "y": [n / 2 for n in range(40)]}


def test_arrow_files_and_streams():
    kinds = pa.array(["x", "y"] * 15, pa.dictionary(pa.int8(), pa.string()))
    table = pa.table({"id": range(30), "l": [[n] * (n % 3) for n in range(30)], "k": kinds})
    pa.feather.write_feather(table[:12], "d/0.feather", chunksize=5)
    with pa.ipc.new_stream("d/1.arrow", table.schema) as writer:
        for batch in [*table[12:20].to_batches(3), table.to_batches()[0][:0], *table[20:].to_batches()]:
            writer.write_batch(batch)
    found = in_order()
    assert (found.schema, found.to_pylist()) == (table.schema, table.to_pylist())
    assert kit.checked({"a": "d"}, columns=["k", "id"], load_range=[0.5, 1], shuffle="none").column() == [
        *range(6, 12),
        *range(21, 30),
    ]


def test_hdf5():
    jets = np.array([(n, n / 2) for n in range(20)], [("id", ">i4"), ("pt", "f4")])
    images = np.arange(20 * 6, dtype="u1").reshape(20, 2, 3)
    with h5py.File("d/a.h5", "w") as file:
        file["events/jets"] = jets
        file.create_dataset("events/image", data=images, compression="gzip")
        file["events/name"] = [f"é{n}" for n in range(20)]
        file.create_dataset(
            "events/hits", data=[np.arange(n % 3, dtype="i2") for n in range(20)], dtype=h5py.vlen_dtype("i2")
        )
        file["edges"], file["version"] = np.zeros(4), 1
    assert "read.dataset" in kit.refusal({"a": "d"})
    row = in_order(read={"dataset": "events"}).to_pylist()[5]
    assert row == {"hits": [0, 1], "image": images[5].tolist(), "id": 5, "pt": 2.5, "name": "é5"}


def test_root_mixes_with_parquet():
    hits = [[float(n)] * (n % 4) for n in range(30)]
    with uproot.recreate("d/a.root") as file:
        tree = file.mktree("tree", {"id": "int32", "hits": "var * float32"})
        for start in (0, 15):
            tree.extend(
                {"id": np.arange(start, start + 15), "hits": ak.values_astype(ak.Array(hits[start : start + 15]), "f4")}
            )
    table = in_order()
    assert table["hits"].to_pylist() == hits
    assert table.schema.field("hits") == pa.field("hits", pa.list_(pa.field("item", pa.float32(), False)), False)
    groups = {"root": "d", **kit.numbered({"parquet": [10]}, start=30)}
    mixed = kit.checked(groups, schema="common", where="array_length(hits) > 0", shuffle="global", shards={"count": 2})
    assert sorted(mixed.column()) == [n for n in range(40) if n % 4]


def test_images():
    for index in range(60):
        path = Path("d", ["cat", "dog"][index % 2], f"{index}.{['png', 'JPG', 'webp'][index % 3]}")
        path.parent.mkdir(exist_ok=True)
        Image.effect_noise((20 + index, 30), 40).convert("RGB").save(path)
    Path("d/cat/broken.jpg").write_bytes(Path("d/dog/1.JPG").read_bytes()[:-200])
    assert "broken.jpg does not decode" in kit.refusal({"a": "d"})
    result = kit.checked({"a": "d"}, on_bad_file="skip", shuffle="global", stratify="label", shards={"count": 3})
    assert [labels.count("cat") for labels in result.by_shard("label")] == [10] * 3
    for row in result.table().to_pylist():
        assert row["image"]["bytes"] == Path("d", row["image"]["path"]).read_bytes()
        assert row["image"]["path"].startswith(row["label"])
        assert Image.open(io.BytesIO(row["image"]["bytes"])).height == 30
    assert json.loads(result.table().schema.metadata[b"huggingface"])["info"]["features"]["image"] == {"_type": "Image"}
    assert len(list(Path("out/.work/cache").rglob("*.*"))) < 5


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    Path("d/a.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "pip install '.[hdf5]'" in kit.refusal({"a": "d"}, on_bad_file="skip")


def test_the_example_of_the_manual():
    """It needs files that the demo data lacks, so the tests of the manual pass over it."""
    text = (kit.ROOT / "docs/arrays.md").read_text().partition("```yml\n")[2].partition("```")[0]
    for folder in ("images", "jets", "delphes"):
        Path(folder).mkdir()
    np.save("images/a.npy", np.zeros((4, 4, 2)))
    with h5py.File("jets/a.h5", "w") as file:
        file["events/pt"], file["truth/label"], file["truth/edges"] = [1.0, 2.0], [0, 1], np.zeros(5)
    with uproot.recreate("delphes/a.root") as file:
        file.mktree("Delphes", {"n": "int64"}).extend({"n": np.arange(2)})
    table = kit.checked(**yaml.safe_load(text), schema="union").table()
    assert (len(table), table.column_names) == (6, ["data", "pt", "label", "n"])
