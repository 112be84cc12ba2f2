"""HDF5's links, virtual datasets, external storage and filters."""

import os
import resource
import shutil
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import xxhash

import kit
import shardmix
from array_kit import mixed, read_rows, source_at, warnings_of
from shardmix.errors import BadFileError, ShardmixError
from shardmix.storage import files


def write(path, **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "a") as file:
        for name, member in members.items():
            file[name.replace("__", "/")] = member


def write_virtual(path, parts, rows_each=3, extra_rows=0):
    """A dataset `x` that joins those of the parts."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    layout = h5py.VirtualLayout(len(parts) * rows_each + extra_rows, "i8")
    for index, part in enumerate(parts):
        layout[index * rows_each : (index + 1) * rows_each] = h5py.VirtualSource(part, "x", rows_each)[:rows_each]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("x", layout)


def columns(path="d/a.h5", **read):
    return read_rows(source_at(path, **read)).to_pydict()


def test_links_become_columns():
    write("other.h5", labels=[5, 6], more__z=[7, 8])
    write("d/a.h5", events__x=[1, 2], soft=h5py.SoftLink("/events/x"), events__near=h5py.SoftLink("x"))
    write("d/a.h5", label=h5py.ExternalLink("../other.h5", "labels"), far=h5py.ExternalLink("../other.h5", "/more"))
    with h5py.File("d/a.h5", "a") as file:
        file["hard"] = file["events/x"]
    expected = {"near": [1, 2], "x": [1, 2], "z": [7, 8], "hard": [1, 2], "label": [5, 6], "soft": [1, 2]}
    assert mixed().table().to_pydict() == shardmix.load("d").to_dict(as_series=False) == expected
    assert columns(dataset=["far/z", "hard"]) == {"z": [7, 8], "hard": [1, 2]}


def test_a_link_renames_no_other_column():
    write("d/a.h5", events__jets=np.ones(1, [("pt", "i4")]), events__x=[2], alias=h5py.SoftLink("events"))
    write("d/a.h5", x=h5py.SoftLink("events/x"))
    assert columns() == {"alias_jets_pt": [1], "alias_x": [2], "pt": [1], "x": [2], "/x": [2]}


def test_names_that_differ_only_in_a_slash_stay_apart():
    write("d/a.h5", a__x=[1], a_x=[2], b__x=[3])
    assert columns() == {"a/x": [1], "a_x": [2], "b_x": [3]}
    assert source_at("d").footer.revision == 1


def test_cycles_end_and_all_that_is_left_out_is_named():
    write("other.h5", constants=np.zeros(7))
    write("d/a.h5", g__x=[1, 2], g__up=h5py.SoftLink("/"), version=3, nothing=h5py.Empty("f4"))
    write("d/a.h5", gone=h5py.SoftLink("/g/y"), loop=h5py.SoftLink("loop"))
    write("d/a.h5", constants=h5py.ExternalLink("../other.h5", "constants"))
    result = mixed()
    assert result.table().to_pydict() == {"x": [1, 2]}
    for words in (
        "without rows, which are left out: 'nothing', 'version'",
        "nowhere, which are left out: 'gone', 'loop'",
        "another length, which are left out: 'constants'",
    ):
        assert words in warnings_of(result)
    assert "constants (7,)" in kit.refusal({"a": {"files": "d", "read": {"dataset": ["g/x", "constants"]}}})
    assert not source_at("d", dataset="g/x").footer.warnings


def test_endlessly_many_paths_are_refused(monkeypatch):
    monkeypatch.setattr("shardmix.formats.arrays.hdf5_links._MAX_REVISITS", 100)
    links = {f"g{level}__{name}": h5py.SoftLink(f"/g{level + 1}") for level in range(40) for name in "ab"}
    write("d/a.h5", g40__x=[1], **links)
    assert "choose arrays with read.dataset" in kit.refusal({"a": "d"})
    assert columns(dataset="g40") == {"x": [1]}


def test_meanings_of_numbers_are_named():
    write("d/a.h5", kind=np.array([1, 0], h5py.enum_dtype({"dog": 1, "cat": 0}, "i1")), heat=[3, 4])
    with h5py.File("d/a.h5", "a") as file:
        file["heat"].attrs["scale_factor"] = 0.1
    result = mixed()
    assert result.table().to_pydict() == {"heat": [3, 4], "kind": [1, 0]}
    assert "0 is cat, 1 is dog" in warnings_of(result)
    assert "'heat' packed with scale_factor" in warnings_of(result)


def test_values_that_cannot_be_given_are_named_together():
    write("d/a.h5", x=[1])
    with h5py.File("d/a.h5", "a") as file:
        file.create_dataset("pointer", 1, h5py.ref_dtype)
        file.create_dataset("swapped", 1, h5py.vlen_dtype(np.dtype(">i4")))
    message = kit.refusal({"a": "d"})
    assert all(words in message for words in ("'pointer'", "'swapped'", "read.dataset"))
    assert columns(dataset="x") == {"x": [1]}


def by_link(values):
    write("top/parts/p.h5", x=values)
    write("top/parts/middle.h5", x=h5py.ExternalLink("p.h5", "x"))
    write("top/d/a.h5", x=h5py.ExternalLink("../parts/middle.h5", "x"))


def by_virtual_dataset(values):
    write("top/parts/p.h5", x=values)
    write_virtual("top/parts/middle.h5", ["p.h5"])
    write_virtual("top/d/a.h5", ["../parts/middle.h5"])


def by_raw_storage(values):
    Path("top/parts").mkdir(parents=True)
    Path("top/d").mkdir()
    np.array(values).tofile("top/parts/p.h5")
    with h5py.File("top/d/a.h5", "w") as file:
        file.create_dataset("x", 3, "i8", external=[("top/parts/p.h5", 0, h5py.h5f.UNLIMITED)])


VALUES = [1001, 1002, 1003]
linking = pytest.mark.parametrize("link", [by_link, by_virtual_dataset, by_raw_storage])


def edit_part():
    part = Path("top/parts/p.h5")
    part.write_bytes(part.read_bytes().replace(np.int64(1002).tobytes(), np.int64(7).tobytes()))


@linking
def test_a_linked_file_is_part_of_the_source(link):
    link(VALUES)
    assert mixed("top/d").column("x") == VALUES
    os.rename("top", "old")
    shutil.copytree("old", "top")
    assert not mixed("top/d").written
    edit_part()
    assert mixed("top/d").column("x") == [1001, 7, 1003]


@pytest.mark.parametrize("link", [by_link, by_virtual_dataset])
def test_moving_linked_files_together_costs_no_shard(link):
    link(VALUES)
    mixed("top/d")
    os.rename("top", "moved")
    assert not mixed("moved/d").written


@pytest.mark.parametrize("kind", ["mix", "publish"])
def test_editing_a_linked_file_fails_the_run(kind):
    by_virtual_dataset(VALUES)
    with pytest.raises(ShardmixError, match=r"p\.h5 changed during the run"):
        kit.run({"a": "top/d"}, before=lambda job: job.rule == kind and edit_part())
    assert not Path("out/current").exists()


def test_a_young_linked_file_has_not_settled():
    by_link(VALUES)
    os.utime("top/d/a.h5", (0, 0))
    assert "Postponed" in kit.run({"a": "top/d"}, settle="1h").summary


def test_a_file_without_links_has_a_plain_fingerprint_and_checksum():
    write("d/a.h5", x=[1], y=h5py.SoftLink("x"), unused=h5py.ExternalLink("absent.h5", "x"))
    (entry,) = mixed(dataset=["x", "y"]).manifest["sources"]
    assert entry["fingerprint"] == files.status("d/a.h5").fingerprint
    assert entry["xxh128"] == xxhash.xxh3_128_hexdigest(Path("d/a.h5").read_bytes())
    assert source_at("d", dataset="x").footer.revision == 0


@linking
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 20)], ids=["missing", "truncated"])
def test_a_lost_linked_file_makes_a_bad_file(link, damage):
    link(VALUES)
    write("top/d/a.h5", y=[1, 2, 3])
    damage("top/parts/p.h5")
    message = kit.refusal({"a": "top/d"})
    assert all(words in message for words in ("a.h5 takes 'x' from", "p.h5", "read.dataset", "on_bad_file"))
    assert columns("top/d", dataset="y") == {"y": [1, 2, 3]}


@pytest.mark.parametrize(("part", "words"), [({"y": VALUES}, "is missing"), ({"x": VALUES[:2]}, "is too short")])
def test_a_virtual_dataset_needs_all_of_its_parts(part, words):
    write("p.h5", **part)
    write_virtual("d/a.h5", ["../p.h5"])
    with pytest.raises(BadFileError, match=words):
        source_at("d")


def test_a_virtual_dataset_within_its_own_file():
    write("d/a.h5", raw=VALUES)
    layout = h5py.VirtualLayout(3, "i8")
    layout[:] = h5py.VirtualSource(".", "raw", 3)
    with h5py.File("d/a.h5", "a") as file:
        file.create_virtual_dataset("view", layout)
    assert columns() == {"raw": VALUES, "view": VALUES}
    write_virtual("d/b.h5", ["."])
    with pytest.raises(BadFileError, match="made from itself"):
        source_at("d/b.h5")


def test_gaps_in_a_virtual_dataset_are_named():
    write("p.h5", x=VALUES)
    write_virtual("d/a.h5", ["../p.h5"], extra_rows=1)
    with pytest.warns(UserWarning, match="parts of the virtual dataset 'x'"):
        assert shardmix.load("d")["x"].to_list() == [*VALUES, 0]


def test_a_virtual_dataset_over_numbered_files():
    for number in range(2):
        write(f"parts/{number}.h5", x=[number] * 3)
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (3,), (3,))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"parts/%b.h5", b"x", h5py.h5s.create_simple((3,)))
    with h5py.File("a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, space, properties)
    assert mixed("a.h5").column("x") == [0, 0, 0, 1, 1, 1]
    write("parts/2.h5", x=[2] * 3)
    assert mixed("a.h5").column("x") == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_more_parts_than_open_files_never_give_fill_values(monkeypatch):
    for number in range(60):
        write(f"parts/{number}.h5", x=[number + 1])
    write_virtual("a.h5", [f"parts/{number}.h5" for number in range(60)], rows_each=1)
    source, limits = source_at("a.h5"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files") as caught:
            read_rows(source)
        del caught
        monkeypatch.setattr("shardmix.formats.chunks.CHUNK_BYTES", 40)
        assert read_rows(source)["x"].to_pylist() == list(range(1, 61))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_virtual_dataset_beside_its_parts_is_not_used_twice():
    write("d/part.h5", x=VALUES)
    write_virtual("d/all.h5", ["part.h5"])
    assert "used twice. Narrow" in kit.refusal({"a": "d"})
    assert mixed("d/all.h5").column("x") == VALUES


def test_a_source_may_link_to_what_another_does_not_read():
    write("d/a.h5", events__x=[1], spare=[2])
    write("d/b.h5", events__x=h5py.ExternalLink("a.h5", "spare"))
    assert mixed(dataset="events").column("x") == [1, 2]


def test_a_damaged_structure_passes_discovery_and_makes_a_bad_file():
    write("d/a.h5", g__x=VALUES, g__y=h5py.SoftLink("x"))
    whole = Path("d/a.h5").read_bytes()
    for signature in (b"\x89HDF", b"TREE", b"HEAP", b"SNOD"):
        for place in (whole.index(signature), whole.rindex(signature)):
            Path("d/a.h5").write_bytes(whole[:place] + b"junk" + whole[place + 4 :])
            with pytest.raises(BadFileError):
                source_at("d")


def test_plugin_filters_in_a_real_run():
    """This process has the filters from writing the file, so only another one shows that the reader loads them."""
    filters = {"lz4": hdf5plugin.LZ4(), "zstd": hdf5plugin.Zstd(), "blosc": hdf5plugin.Blosc()}
    values = np.arange(4000) // 100
    with h5py.File("a.h5", "w") as file:
        for name, options in filters.items():
            assert file.create_dataset(name, data=values, **options).id.get_storage_size() < values.nbytes / 4
    kit.command("python", "-m", "shardmix", "run", kit.config_file({"a": "a.h5"}, shuffle="none"))
    assert kit.published().table().to_pydict() == dict.fromkeys(filters, values.tolist())


def test_an_unknown_filter_is_named(monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["y"] = [1]
        dataset = file.create_dataset("x", 1, "i8", chunks=(1,), compression=399, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), bytes(8))
    assert "'x' compressed with the HDF5 filter 399" in kit.refusal({"a": "a.h5"})
    assert columns("a.h5", dataset="y") == {"y": [1]}
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    assert "pip install '.[hdf5]'" in kit.refusal({"a": "a.h5"}, on_bad_file="skip")


@pytest.mark.parametrize(("layout", "block"), [("fixed", "block0_values"), ("table", "table")])
def test_a_pandas_store_is_refused_by_name(layout, block):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    frame.to_hdf("a.h5", key="events", format=layout)
    assert "pandas.read_hdf(path, 'events').to_parquet(new_path)" in kit.refusal({"a": "a.h5"})
    pd.read_hdf("a.h5", "events").to_parquet("a.parquet")
    assert mixed("a.parquet").table().to_pydict() == frame.to_dict("list")
    assert frame.to_numpy().tolist() in columns("a.h5", dataset=f"events/{block}").values()
