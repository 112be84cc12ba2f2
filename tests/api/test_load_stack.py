"""`shardmix.load(stack=True)`, against `np.stack`, and complex arrays."""

from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import kit
import shardmix

FORMATS = pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
SAMPLES = list(np.arange(11 * 6, dtype="i2").reshape(11, 2, 3))


def write(suffix, samples, **others):
    """A file for each sample. `others` are further arrays, with a value for each file."""
    Path("d").mkdir(exist_ok=True)
    for index, sample in enumerate(samples):
        arrays = {"data": sample} | {name: values[index] for name, values in others.items()}
        if suffix == "h5":
            with h5py.File(f"d/f{index}.h5", "w") as file:
                file.update(arrays)
        elif suffix == "npz":
            np.savez(f"d/f{index}.npz", **arrays)
        else:
            np.save(f"d/f{index}.npy", sample)


def shares(world, **options):
    return [shardmix.load("d", rank=rank, world_size=world, **options) for rank in range(world)]


@FORMATS
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_files_are_samples(suffix, axis):
    write(suffix, [SAMPLES[0].astype(">i2"), np.asfortranarray(SAMPLES[1]), *SAMPLES[2:]])
    found = shares(3, stack=True, axis=axis, as_numpy=True)
    assert [share.shape[axis] for share in found] == [3, 4, 4]
    np.testing.assert_array_equal(np.concatenate(found, axis), np.stack(SAMPLES, axis), strict=True)


@FORMATS
@pytest.mark.parametrize("balance", ["rows", "files"])
def test_empty_shares_frames_and_dtype(suffix, balance):
    write(suffix, SAMPLES[:2])
    arrays = shares(3, stack=True, balance=balance, dtype="f4", as_numpy=True)
    np.testing.assert_array_equal(np.concatenate(arrays), np.stack(SAMPLES[:2], dtype="f4"), strict=True)
    frame = pl.concat(shares(3, stack=True, balance=balance))
    np.testing.assert_array_equal(frame["data"].to_numpy(), np.stack(SAMPLES[:2]), strict=True)


@FORMATS
def test_single_values_are_samples(suffix):
    write(suffix, np.arange(3.0))
    assert shardmix.load("d", stack=True, as_numpy=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_several_arrays_of_a_file_are_one_record(suffix):
    write(suffix, SAMPLES[:3], label=[7, 8, 9], hits=[np.ones(n) for n in (1, 5, 1)])
    records = shardmix.load("d", stack=True, columns=["data", "label"], as_numpy=True)
    assert records["data"].tolist() == np.stack(SAMPLES[:3]).tolist()
    assert records["label"].tolist() == [7, 8, 9]
    with pytest.raises(shardmix.ShardmixError, match="a single array"):
        shardmix.load("d", stack=True, columns=["data", "label"], axis=1, as_numpy=True)


def test_single_values_of_varying_length():
    for index, name in enumerate(["cat", "horse"]):
        with h5py.File(f"{index}.h5", "w") as file:
            file["name"] = name
            file.create_dataset("hits", (), h5py.vlen_dtype("i4"))[()] = np.arange(index + 2)
    assert shardmix.load("*.h5", stack=True).rows() == [([0, 1], "cat"), ([0, 1, 2], "horse")]


@FORMATS
def test_every_rank_names_a_file_of_another_shape(suffix):
    write(suffix, [*SAMPLES[:3], np.zeros((5, 3), "i2")])
    for rank in range(2):
        with pytest.raises(shardmix.ShardmixError, match=r"(?s)f0\..*(5, 3.*f3\.|f3\..*5, 3)"):
            shardmix.load("d", stack=True, as_numpy=True, rank=rank, world_size=2)


@FORMATS
def test_what_cannot_be_stacked(suffix):
    write(suffix, SAMPLES[:1])
    with pytest.raises(shardmix.ShardmixError, match="3 dimension"):
        shardmix.load("d", stack=True, axis=3, as_numpy=True)
    with pytest.raises(shardmix.ShardmixError, match="needs as_numpy"):
        shardmix.load("d", stack=True, axis=1)
    kit.write("d/g.parquet", {"data": [1]})
    with pytest.raises(shardmix.ShardmixError, match=r"g\.parquet is parquet"):
        shardmix.load("d", stack=True)


@FORMATS
@pytest.mark.parametrize("stack", [False, True])
def test_complex_arrays(suffix, stack):
    samples = [np.array([[1 + 2j, complex(0, np.inf)]], "c8"), np.array([[0.1j, complex(np.nan, -1)]], "c16")]
    join = np.stack if stack else np.concatenate
    write(suffix, samples[:1])
    assert shardmix.load("d", stack=stack, as_numpy=True).dtype == np.complex64
    write(suffix, samples)
    for options in ({}, {"columns": ["data"]}):
        found = np.concatenate(shares(3, stack=stack, as_numpy=True, **options))
        np.testing.assert_array_equal(found.view("f8"), join(samples).view("f8"), strict=True)
    assert shardmix.load("d", stack=stack, as_numpy=True, dtype="c8").dtype == np.complex64
    with pytest.raises(shardmix.ShardmixError, match="cannot hold complex"):
        shardmix.load("d", stack=stack, dtype="c8")


def test_real_npy_files_join_complex_ones_only_without_loss():
    write("npy", [np.array([1j], "c8"), np.array([0.1])])
    assert shardmix.load("d", as_numpy=True).tolist() == [1j, 0.1]
    write("npy", [np.array([1j]), np.array([2**60 + 1])])
    with pytest.raises(shardmix.ShardmixError, match="without loss"):
        shardmix.load("d", as_numpy=True)


@pytest.mark.parametrize("stack", [False, True])
def test_times_do_not_overflow_and_fields_go_by_name(stack):
    np.save("t0.npy", np.array(["2500-01-01", "NaT"], "M8[s]"))
    np.save("t1.npy", np.array(["2000-01-01", "NaT"], "M8[ns]"))
    with pytest.raises(shardmix.ShardmixError, match=r"t0\.npy has times"):
        shardmix.load("t*.npy", as_numpy=True, stack=stack)
    assert str(shardmix.load("t*.npy", as_numpy=True, stack=stack, dtype="M8[D]").ravel()[0]) == "2500-01-01"
    fields = [("a", "i4"), ("b", "i4")]
    np.save("r0.npy", np.array([(1, 2)], fields))
    np.save("r1.npy", np.array([(20, 10)], fields[::-1]))
    assert shardmix.load("r*.npy", as_numpy=True, stack=stack, dtype=fields).ravel().tolist() == [(1, 2), (10, 20)]
    with pytest.warns(UserWarning, match="without rank"):
        shardmix.load("t0.npy", world_size=2, as_numpy=True)
