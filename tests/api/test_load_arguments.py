"""`shardmix.load` names an argument that has the wrong type."""

from pathlib import Path

import numpy as np
import pytest

import shardmix
from shardmix.errors import InputError


@pytest.fixture(autouse=True)
def _array():
    np.save("a.npy", np.arange(4))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("source", None),
        ("source", b"a.npy"),
        ("source", ["a.npy", 3]),
        ("source", [["a.npy"]]),
        ("world_size", "2"),
        ("world_size", 2.0),
        ("dtype", "float33"),
        ("dtype", {"x": "float32"}),
        ("read", "csv"),
        ("read", True),
        ("storage", "s3"),
        ("comm", True),
    ],
)
@pytest.mark.parametrize("as_numpy", [False, True])
def test_a_wrong_type_is_named(name, value, as_numpy):
    with pytest.raises(InputError, match=f"^{name} .*should be"):
        shardmix.load(**{"source": "a.npy", "rank": 0, "as_numpy": as_numpy, name: value})


@pytest.mark.parametrize("dtype", [object, "complex64"])
def test_a_dtype_that_only_an_array_can_have(dtype):
    with pytest.raises(InputError, match="Add as_numpy=True"):
        shardmix.load("a.npy", dtype=dtype)
    assert shardmix.load("a.npy", dtype=dtype, as_numpy=True).dtype == dtype


def test_a_generator_of_paths_and_numpys_integers_are_taken():
    share = shardmix.load(Path().glob("*.npy"), rank=np.int64(1), world_size=np.int64(2), as_numpy=True)
    assert share.tolist() == [2, 3]
