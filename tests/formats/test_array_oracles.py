"""The readers of npy, npz, HDF5 and ROOT against NumPy, h5py and uproot, on generated files."""

import os
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmix
from array_kit import comparable, read_rows, row_ranges, source_at

NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
IN_HDF5 = [*NUMBERS, "f2", "c8", "c16", "S1", "S5", "V3"]
TIMES = ["M8[Y]", "M8[W]", "M8[D]", "M8[m]", "M8[s]", "M8[10ms]", "M8[ns]", "m8[D]", "m8[h]", "m8[25us]", "m8[ns]"]
IN_NUMPY = [*IN_HDF5, "U1", "U4", *TIMES]
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
fewer = settings(max_examples=int(os.environ.get("EXAMPLES", 60)) // 3)


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr("shardmix.formats.chunks.CHUNK_BYTES", 200)
    monkeypatch.setattr("shardmix.formats.arrays.npy.CHUNK_BYTES", 200)
    monkeypatch.setattr("shardmix.formats.root.ntuple.CHUNK_BYTES", 200)


def dtypes(codes):
    """Single values in either byte order, or records of them with subarrays, padding and records within."""
    single = st.builds(lambda order, code: np.dtype(order + code), st.sampled_from("<>"), st.sampled_from(codes))

    def records(members):
        fields = st.tuples(st.sampled_from(["a", "b", "η", "é x"]), members, st.sampled_from([(), (), (2,), (1, 3)]))
        return st.builds(np.dtype, st.lists(fields, min_size=1, max_size=3, unique_by=lambda f: f[0]), st.booleans())

    return single | records(single | records(single))


def random_array(generator, shape, dtype):
    """Numbers take any bits, and strings have many NULs."""
    array = np.zeros(shape, dtype)
    if dtype.names:
        for name in dtype.names:
            array[name] = random_array(generator, array[name].shape, dtype[name].base)
    elif dtype.kind in "Mm":
        array[...] = generator.integers(-200, 200, shape).astype(dtype.newbyteorder("="))
        array[generator.random(shape) < 0.2] = "NaT"
    elif dtype.kind == "U":
        characters = generator.choice([0, 0, 65, 0xE9, 0x1F600], (*shape, dtype.itemsize // 4)).astype("u4")
        array[...] = characters.view(dtype.newbyteorder("="))[..., 0]
    else:
        bytes_ = generator.integers(0, {"b": 2, "S": 3}.get(dtype.kind, 256), (*shape, dtype.itemsize), "u1")
        array[...] = bytes_.view(dtype)[..., 0]
    return array


def from_numpy(value):
    """The Python value that NumPy gives, with records and complex numbers as dicts, and times in nanoseconds."""
    if isinstance(value, np.ndarray):
        return [from_numpy(item) for item in value]
    if value.dtype.names:
        return {name: from_numpy(value[name]) for name in value.dtype.names}
    if value.dtype.kind == "c":
        return {"real": value.real.item(), "imag": value.imag.item()}
    if value.dtype.kind in "Mm":
        return None if np.isnat(value) else value.astype(f"{value.dtype.kind}8[ns]").astype("i8").item()
    return value.item()


def from_arrow(scalar):
    kind = scalar.type
    if pa.types.is_struct(kind):
        return {name: from_arrow(member) for name, member in scalar.items()}
    if kind.num_fields:
        return [from_arrow(item) for item in scalar.values]
    if pa.types.is_temporal(kind) and scalar.is_valid:
        unit = "D" if pa.types.is_date(kind) else kind.unit
        return scalar.value * {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}[unit]
    return scalar.as_py()


@st.composite
def stored_arrays(draw, codes):
    """An array, and an axis of it to join along."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 2, 3, 0]), max_size=2))
    axis = draw(st.integers(0, len(shape)))
    shape.insert(axis, draw(st.sampled_from([9, 4, 1, 0])))
    array = random_array(draw(GENERATORS), tuple(shape), draw(dtypes(codes)))
    return array, axis - draw(st.sampled_from([0, len(shape)]))


def assert_gives(source, array, axis, data):
    start, stop = data.draw(row_ranges(array.shape[axis]))
    assert source.footer.rows == array.shape[axis]
    rows = np.moveaxis(array, axis, 0)
    expected = {name: rows[name] for name in rows.dtype.names} if rows.dtype.names else {"data": rows}
    for low, high in ((0, len(rows)), (start, stop)):
        table = read_rows(source, low, high)
        assert table.column_names == list(expected)
        for name, values in expected.items():
            assert comparable([from_arrow(row) for row in table[name]]) == comparable(from_numpy(values[low:high]))


@pytest.mark.filterwarnings("ignore:StoredArray array in format 3.0")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@given(stored=stored_arrays(IN_NUMPY), order=st.sampled_from("CF"), data=st.data())
def test_numpy_files(save, stored, order, data):
    array, axis = np.asarray(stored[0], order=order), stored[1]
    path = "a.npy" if save is np.save else "a.npz"
    if save is np.save:
        save(path, array)
    else:
        save(path, data=array)
    assert_gives(source_at(path, axis=axis), np.load(path) if save is np.save else np.load(path)["data"], axis, data)


@pytest.mark.filterwarnings("ignore:StoredArray array in format 3.0")
@given(stored=stored_arrays(IN_NUMPY), orders=st.lists(st.sampled_from("CF"), min_size=2, max_size=2))
def test_npy_as_numpy(stored, orders):
    array, axis = stored
    for index, order in enumerate(orders):
        np.save(f"{index}.npy", np.asarray(array, order=order))
    shares = [shardmix.load("*.npy", axis=axis, as_numpy=True, rank=rank, world_size=3) for rank in range(3)]
    found = [row for share in shares for row in from_numpy(np.moveaxis(share, axis, 0))]
    assert comparable(found) == comparable(2 * from_numpy(np.moveaxis(array, axis, 0)))


@given(stored=stored_arrays(IN_HDF5), compression=st.sampled_from([None, "gzip", "lzf"]), data=st.data())
def test_hdf5_datasets(stored, compression, data):
    array, axis = stored
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", data=array, compression=compression if array.size else None)
    with h5py.File("a.h5") as file:
        expected = file["data"][...]
    assert_gives(source_at("a.h5", axis=axis), expected, axis, data)


@fewer
@given(dtypes(NUMBERS[1:]), st.lists(st.integers(0, 3), min_size=1, max_size=20), GENERATORS, st.data())
def test_hdf5_values_of_varying_length(dtype, lengths, generator, data):
    dtype = dtype.newbyteorder("=")
    with h5py.File("a.h5", "w") as file:
        file["text"] = ["é" * length for length in lengths]
        ragged = file.create_dataset("ragged", len(lengths), h5py.vlen_dtype(dtype))
        for index, length in enumerate(lengths):
            if length:
                cell = np.empty(1, ragged.dtype)
                cell[0] = random_array(generator, (length,), dtype)
                ragged.write_direct(cell, dest_sel=np.s_[index : index + 1])
    start, stop = data.draw(row_ranges(len(lengths)))
    with h5py.File("a.h5") as file:
        expected = {"ragged": from_numpy(file["ragged"][start:stop]), "text": list(file["text"].asstr()[start:stop])}
    assert [len(row) for row in expected["ragged"]] == lengths[start:stop]
    assert comparable(read_rows(source_at("a.h5"), start, stop).to_pydict()) == comparable(expected)


@fewer
@given(st.lists(st.lists(st.sampled_from(["a", "b", "a_b", "B", "é"]), min_size=1, max_size=3), min_size=1), st.data())
def test_every_hdf5_dataset_gets_a_column(paths, data):
    """Whatever their names and links, and the file's own come in the order in which h5py visits them."""
    names = {"/".join(path) for path in paths}
    names = sorted(name for name in names if not any(other.startswith(f"{name}/") for other in names))
    linked = data.draw(st.sets(st.sampled_from(names)))
    with h5py.File("a.h5", "w", track_order=True) as file, h5py.File("other.h5", "w") as other:
        for number, name in reversed(list(enumerate(names))):
            other[str(number)] = [number]
            file[name] = h5py.ExternalLink("other.h5", str(number)) if name in linked else [number]
        own = []
        file.visititems(lambda _, item: own.append(item[0]) if isinstance(item, h5py.Dataset) else None)
    found = list(read_rows(source_at("a.h5")).to_pylist()[0].values())
    assert sorted(found) == list(range(len(names)))
    assert [number for number in found if names[number] not in linked] == own


def random_branch(generator, rows, code, layout):
    def numbers(*shape):
        return random_array(generator, shape, np.dtype(code))

    counts = generator.integers(0, 4, rows)
    if layout == "flat":
        return ak.Array(numbers(rows))
    if layout == "fixed":
        return ak.Array(numbers(rows, 2, 3))
    if layout == "text":
        return ak.Array(["é" * int(count) for count in counts])
    if layout == "optional":
        return ak.Array(ak.mask(numbers(rows), counts > 0).layout.to_IndexedOptionArray64())
    inner = "flat" if layout == "jagged" else layout.removeprefix("jagged ")
    if inner == "records":
        return ak.unflatten(ak.zip({"x": numbers(counts.sum()), "y": np.arange(counts.sum())}), counts)
    return ak.unflatten(random_branch(generator, counts.sum(), code, inner), counts)


TREE_LAYOUTS = ["flat", "fixed", "text", "jagged", "jagged records"]


@pytest.mark.parametrize(
    ("make", "layouts"), [("mktree", TREE_LAYOUTS), ("mkrntuple", [*TREE_LAYOUTS, "jagged jagged", "optional"])]
)
@fewer
@given(generator=GENERATORS, baskets=st.lists(st.integers(1, 12), min_size=1, max_size=3), data=st.data())
def test_root_files(make, layouts, generator, baskets, data):
    kinds = data.draw(st.lists(st.tuples(st.sampled_from(NUMBERS), st.sampled_from(layouts)), min_size=1, max_size=3))
    whole = {f"b{index}": random_branch(generator, sum(baskets), *kind) for index, kind in enumerate(kinds)}
    Path("a.root").unlink(missing_ok=True)
    compression = data.draw(st.sampled_from([None, uproot.ZLIB(1), uproot.ZSTD(1), uproot.LZ4(1)]))
    with uproot.recreate("a.root", compression=compression) as file:
        tree = getattr(file, make)("t", {name: values.type.content for name, values in whole.items()})
        for low, high in zip(np.cumsum([0, *baskets]), np.cumsum(baskets), strict=False):
            tree.extend({name: ak.to_packed(values[low:high]) for name, values in whole.items()})
    with uproot.open("a.root") as file:
        expected = file["t"].arrays()
    source, has_room = source_at("a.root"), data.draw(st.booleans())
    for start, stop in ((0, sum(baskets)), data.draw(row_ranges(sum(baskets)))):
        table = read_rows(source, start, stop, lambda _: has_room)
        assert table.column_names == expected.fields
        assert comparable(table.to_pylist()) == comparable(expected[start:stop].to_list())
        assert all(field.nullable or not table[field.name].null_count for field in source.footer.schema)
