"""`shardmix.load` on files that the process has open, and on files with arrays of several lengths."""

import h5py
import numpy as np
import pytest

import shardmix

VALUES = np.arange(1, 13).reshape(6, 2)


def write(path, **arrays):
    if path.endswith(".npz"):
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w", libver="latest") as file:
            file.update(arrays)


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "r+"}, {"swmr": True}, {"locking": True}, {"locking": False}, {"locking": "best-effort"}],
    ids=str,
)
def test_an_open_file_loads_and_stays_open(options):
    write("a.h5", x=VALUES)
    with h5py.File("a.h5", **options) as file:
        dataset = file["x"]
        assert shardmix.load("a.h5", as_numpy=True).tolist() == dataset[:].tolist() == VALUES.tolist()


def test_what_is_not_yet_flushed_is_read():
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=VALUES, chunks=(2, 2), maxshape=(None, 2))
        assert shardmix.load("a.h5")["x"].to_list() == VALUES.tolist()
        dataset.resize(7, axis=0)
        dataset[6] = 99
        assert shardmix.load("a.h5")["x"].to_list() == [*VALUES.tolist(), [99, 99]]


def test_open_files_behind_links_never_give_fill_values():
    write("part.h5", x=VALUES)
    write("link.h5", x=h5py.ExternalLink("part.h5", "x"))
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "x", VALUES.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File("virtual.h5") as file:
        assert shardmix.load("virtual.h5", as_numpy=True).tolist() == VALUES.tolist()
        dataset = file["x"]
        assert dataset[:].tolist() == shardmix.load("virtual.h5", as_numpy=True).tolist() == VALUES.tolist()
    with h5py.File("part.h5"):
        assert shardmix.load("link.h5", as_numpy=True).tolist() == VALUES.tolist()
        with pytest.raises(shardmix.ShardmixError, match=r"part\.h5.*close it first"):
            shardmix.load("virtual.h5")


@pytest.mark.parametrize("path", ["a.h5", "a.npz"])
def test_unselected_arrays_may_have_any_length(path):
    write(path, x=VALUES, x2=-VALUES, edges=np.arange(4))
    assert shardmix.load(path, columns=["x"], rank=1, world_size=2, as_numpy=True).tolist() == VALUES[3:].tolist()
    assert shardmix.load(path, columns=["x"], axis=1, as_numpy=True).tolist() == VALUES.tolist()
    assert shardmix.load(path, columns=["x*"]).to_dict(as_series=False) == {
        "x": VALUES.tolist(),
        "x2": (-VALUES).tolist(),
    }
    assert shardmix.load(path, columns=["edges"])["edges"].to_list() == [0, 1, 2, 3]
    for columns in (None, ["x", "edges"]):
        with pytest.raises(shardmix.ShardmixError, match=r"one length.*edges \(4,\)"):
            shardmix.load(path, columns=columns)
