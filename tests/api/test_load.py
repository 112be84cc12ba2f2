"""`shardmix.load` and `shardmix.open`."""

from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import kit
import shardmix

LENGTHS = [5, 0, 1, 12, 3, 2, 1, 1, 1, 1, 4]
WHOLE = np.arange(31 * 6, dtype="i2").reshape(31, 2, 3)


def arrays(suffix="npy", axis=0):
    Path("d").mkdir()
    for index, part in enumerate(np.split(WHOLE, np.cumsum(LENGTHS)[:-1])):
        part = np.moveaxis(part, 0, axis)
        if suffix == "npy":
            np.save(
                f"d/f{index}.npy", part.astype(">i2") if index == 3 else np.asfortranarray(part) if index == 4 else part
            )
        else:
            with h5py.File(f"d/f{index}.h5", "w") as file:
                file["data"] = part


@pytest.mark.parametrize("suffix", ["npy", "h5"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("world", [1, 4, 40])
def test_array_shares(world, axis, suffix):
    arrays(suffix, axis)
    shares = [shardmix.load("d", rank=rank, world_size=world, axis=axis, as_numpy=True) for rank in range(world)]
    assert np.ptp([share.shape[axis] for share in shares]) <= 1
    np.testing.assert_array_equal(np.concatenate(shares, axis), np.moveaxis(WHOLE, 0, axis), strict=True)


def test_dtype_frames_and_whole_files():
    arrays()
    assert shardmix.load("d/*.npy", as_numpy=True, dtype="f8").dtype == np.float64
    assert shardmix.load(Path("d"), dtype="f4").schema == {"data": pl.Array(pl.Float32, (2, 3))}
    shares = [shardmix.load("d", rank=rank, world_size=13, balance="files", as_numpy=True) for rank in range(13)]
    assert sorted(map(len, shares)) == sorted([0, 0, *LENGTHS])
    np.save("d/z.npy", np.zeros((2, 9, 3), "i2"))
    with pytest.raises(shardmix.ShardmixError, match=r"\(5, 2, 3\).*\(2, 9, 3\)"):
        shardmix.load("d", as_numpy=True)


def test_tables_of_several_formats():
    kit.write("d/f1.parquet", {"id": [0, 1, 2], "x": [0.0, 0.5, 1.0]})
    Path("d/f2.csv").write_text("id,x\n3,1\n4,2\n")
    Path("d/f10.csv").write_text("id,x\n5,2.5\n")
    shares = [shardmix.load("d", rank=rank, world_size=8) for rank in range(8)]
    assert pl.concat(shares).to_dict(as_series=False) == {"id": list(range(6)), "x": [0, 0.5, 1, 1, 2, 2.5]}
    assert shardmix.load("d", columns=["x"], as_numpy=True).shape == (6,)
    assert shardmix.load("d", dtype="f4", as_numpy=True).shape == (6, 2)
    assert shardmix.load("d", as_numpy=True).dtype.names == ("id", "x")
    assert sorted(path.name for path in Path().iterdir()) == ["d"]


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts bytes through /proc")
def test_a_rank_reads_only_its_own_rows():
    np.save("a.npy", np.zeros((4000, 1000)))

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    shardmix.load("a.npy", rank=0, world_size=4000)
    for as_numpy in (True, False):
        before = bytes_read()
        assert len(shardmix.load("a.npy", rank=3, world_size=8, as_numpy=as_numpy)) == 500
        assert 4e6 <= bytes_read() - before < 4.5e6


def test_open_resolves_once():
    groups = kit.numbered({"a": [30]})
    first = kit.run(groups, shards={"count": 3}, output="out[1]")
    opened = shardmix.open("out[1]")
    kit.run(groups, seed=1, output="out[1]")
    assert opened.scan("train").collect()["id"].to_list() == first.column()
    assert opened.manifest == shardmix.open("out[1]", first.path.name).manifest == shardmix.open(first.path).manifest
    with pytest.raises(shardmix.ShardmixError, match="Did you mean 'train'"):
        opened.scan("trian")
