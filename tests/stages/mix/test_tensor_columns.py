"""Columns with several inner axes, which pyarrow alone takes the wrong rows of."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kit
import shardmix
from shardmix.columns.taking import take, take_rows

WRAPPERS = ["fixed", "fixed", "fixed", "struct", "list", "map"]


@st.composite
def nested_slices(draw, wrappers, length):
    """An array that is a slice at every level."""
    skipped = draw(st.integers(0, 3))
    total = length + skipped
    if not wrappers:
        return pa.array(np.arange(total) % 101).cast(draw(st.sampled_from(["int16", "float64", "string"])))[skipped:]
    size = 1 if wrappers[0] == "struct" else draw(st.integers(1, 3))
    inner = draw(nested_slices(wrappers[1:], total * size))
    mask = pa.array(np.arange(total) % 4 == 1) if draw(st.integers(0, 4)) == 4 else None
    offsets = pa.array(np.arange(total + 1) * size, pa.int32())
    if wrappers[0] == "fixed":
        array = pa.FixedSizeListArray.from_arrays(inner, size, mask=mask)
    elif wrappers[0] == "struct":
        array = pa.StructArray.from_arrays([inner], ["member"], mask=mask)
    elif wrappers[0] == "list":
        array = pa.ListArray.from_arrays(offsets, inner, mask=mask)
    else:
        array = pa.MapArray.from_arrays(offsets, pa.array(range(len(inner))), inner, mask=mask)
    return array[skipped:]


@given(st.lists(st.sampled_from(WRAPPERS), max_size=2), st.lists(st.integers(0, 4), min_size=1), st.data())
def test_take(outer, rows, data):
    array = data.draw(nested_slices([*outer, "fixed", "fixed"], 5))
    taken, values = take(array, np.array(rows)), array.to_pylist()
    assert (taken.type, taken.to_pylist()) == (array.type, [values[row] for row in rows])
    for chunks in ([array], [array[:2], array[2:]]):
        assert (
            take_rows(pa.table({"a": pa.chunked_array(chunks)}), np.array(rows))["a"].to_pylist() == taken.to_pylist()
        )


def write_images(rows=300):
    records = np.zeros(rows, [("id", "i8"), ("image", "f4", (2, 3, 2))])
    records["id"], records["image"] = np.arange(rows), np.arange(rows * 12).reshape(rows, 2, 3, 2)
    np.save("a.npy", records)
    return records["image"]


@pytest.mark.parametrize("gauge", [kit.Roomy(), kit.Cramped()], ids=["roomy", "cramped"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"shuffle": "global"}, {"where": "id % 3 > 0"}, {"shuffle": "none"}, {"derive": {"half": "id / 2"}}],
    ids=str,
)
def test_shards_hold_the_images_of_their_rows(settings, gauge):
    images = write_images()
    result = kit.checked({"a": "a.npy"}, gauge=gauge, shards={"count": 5}, **settings)
    assert len(result.column()) == (200 if "where" in settings else 300)
    assert result.column("image") == images[result.column()].tolist()


def test_load_gives_each_rank_its_images():
    kit.write(
        "a.parquet", {"image": pa.array(write_images().tolist(), pa.list_(pa.list_(pa.list_(pa.float32(), 2), 3), 2))}
    )
    expected = np.load("a.npy")["image"][100:200].tolist()
    assert shardmix.load("a.parquet", rank=1, world_size=3)["image"].to_list() == expected
    assert shardmix.load("a.parquet", rank=1, world_size=3, as_numpy=True).tolist() == expected
