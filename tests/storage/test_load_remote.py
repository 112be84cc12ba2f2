"""Stacked arrays and decoded images from a web server."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import server_kit
import shardmix

pytestmark = pytest.mark.remote
SAMPLES = np.arange(18, dtype="u1").reshape(3, 2, 3)


def write(name, sample):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file["data"] = sample
    elif name.endswith(".png"):
        Image.fromarray(sample).save(name)
    else:
        np.save(name, sample)


@pytest.mark.parametrize(("suffix", "column"), [("npy", "data"), ("h5", "data"), ("png", "image")])
def test_samples_from_a_server(monkeypatch, tmp_path, suffix, column):
    server_kit.without_logins(monkeypatch, tmp_path)
    names = [f"{index}.{suffix}" for index in range(3)]
    with server_kit.web() as server:
        for name, sample in zip(names, SAMPLES, strict=True):
            write(name, sample)
            server.put(name, Path(name).read_bytes())
        options = {"world_size": 2, "stack": True, "provenance": True, "as_numpy": True}
        shares = [shardmix.load(f"{server.url}/{{0..2}}.{suffix}", rank=rank, **options) for rank in range(2)]
    records = np.concatenate(shares)
    np.testing.assert_array_equal(records[column], SAMPLES, strict=True)
    assert records["_file"].tolist() == names
