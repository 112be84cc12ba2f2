"""Every Arrow type that Parquet stores comes out as it went in. pyarrow's reading of the source is the oracle."""

import random
import tempfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import kit

NUMBERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BYTES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)]
TIMES = [pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]
TIMES += [pa.duration(unit) for unit in ("s", "ms", "us", "ns")]
TIMES += [
    pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "UTC", "+05:30", "Asia/Tokyo")
]
DECIMALS = [pa.decimal32(5, 2), pa.decimal64(12, 2), pa.decimal128(30, 2), pa.decimal256(60, 2)]
DICTIONARIES = [pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int32(), pa.binary())]
LEAVES = [pa.bool_(), *NUMBERS, *FLOATS, *TEXTS, *BYTES, *TIMES, *DECIMALS, *DICTIONARIES]
EXTENSIONS = [pa.uuid(), pa.json_(), pa.fixed_shape_tensor(pa.float32(), [2, 1]), pa.bool8()]


def scalar(kind, rng):
    if pa.types.is_dictionary(kind):
        return scalar(kind.value_type, rng)
    if kind in NUMBERS:
        limits = np.iinfo(str(kind))
        return rng.choice([limits.min, limits.max, 0, 5])
    if kind in TIMES:
        return rng.randrange(999) * (86_400_000 if kind == pa.date64() else 1)
    if pa.types.is_fixed_size_binary(kind):
        return rng.randbytes(kind.byte_width)
    choices = [
        (FLOATS, [0.0, -0.0, float("nan"), float("inf"), 1.5]),
        (TEXTS, ["", "a", "né\0" * 9]),
        (BYTES, [b"", b"\xff" * 20]),
        (DECIMALS, [Decimal("-1.25"), Decimal("999.99")]),
        ([pa.bool_()], [True, False]),
    ]
    return rng.choice(next((values for kinds, values in choices if kind in kinds), [None]))


def value(field, rng):
    kind = field.type
    if field.nullable and rng.random() < 0.25:
        return None
    if pa.types.is_struct(kind):
        return {child.name: value(child, rng) for child in kind}
    if pa.types.is_map(kind):
        return [(str(key), value(kind.item_field, rng)) for key in range(rng.randrange(3))]
    if kind.num_fields:
        return [value(kind.value_field, rng) for _ in range(getattr(kind, "list_size", rng.randrange(4)))]
    return scalar(kind, rng)


def fields(kinds, name):
    return st.builds(pa.field, st.just(name), kinds, st.booleans())


def containers(kinds):
    item = fields(kinds, "item")
    return st.one_of(
        st.builds(pa.list_, item),
        st.builds(pa.large_list, item),
        st.builds(pa.list_, item, st.just(2)),
        st.builds(pa.map_, st.just(pa.string()), fields(kinds, "value")),
        st.builds(lambda a, b: pa.struct([a, b]), fields(kinds, "a"), fields(kinds, "b")),
    )


def comparable(column):
    """Values as text, which tells -0.0 from 0.0 and lets NaN equal NaN."""
    return [repr(item) for item in column.to_pylist()]


def assert_unchanged(field, seed, **settings):
    rng, folder = random.Random(seed), tempfile.mkdtemp(dir=".")
    storage = getattr(field.type, "storage_type", field.type)
    sources = []
    for index in range(2):
        try:
            array = pa.array([value(field.with_type(storage), rng) for _ in range(12)], storage)
            array = array if storage == field.type else pa.ExtensionArray.from_storage(field.type, array)
            table = pa.table([array, np.arange(12) + 12 * index], schema=pa.schema([field, ("id", pa.int64())]))
            kit.write(f"{folder}/in/{index}.parquet", table, row_group_size=5)
            sources.append(pq.ParquetFile(f"{folder}/in/{index}.parquet").read())
        except pa.ArrowException:
            return False  # pyarrow itself cannot store this type
    result = kit.checked({"a": f"{folder}/in"}, output=f"{folder}/out", shards={"count": 3}, **settings)
    expected, table = pa.concat_tables(sources), result.table()
    assert table.schema == expected.schema
    found = sorted(zip(table["id"].to_pylist(), comparable(table[field.name]), strict=True))
    assert [text for _, text in found] == comparable(expected[field.name])
    return True


@pytest.mark.parametrize("kind", [pa.null(), *LEAVES, *EXTENSIONS, pa.list_view(pa.int8())], ids=str)
def test_each_type(kind):
    assert assert_unchanged(pa.field("x", kind), 0, shuffle="global")


def test_a_map_to_lists_that_may_be_null_and_whose_items_may_not():
    pair = pa.list_(pa.field("item", pa.bool_(), nullable=False), 2)
    assert assert_unchanged(pa.field("x", pa.map_(pa.string(), pair)), 0)


PLAIN = [pa.bool_(), pa.int8(), pa.uint64(), pa.float32(), *TEXTS, pa.binary(), pa.timestamp("ms", "UTC"), pa.date32()]


@pytest.mark.parametrize("leaves", [LEAVES, PLAIN], ids=["all", "plain"])
@given(data=st.data())
def test_nested_types(leaves, data):
    field = data.draw(fields(st.recursive(st.sampled_from(leaves), containers, max_leaves=3), "x"))
    gauge = data.draw(st.sampled_from([kit.Roomy(), kit.Cramped()]))
    assume(assert_unchanged(field, data.draw(st.integers(0, 9)), gauge=gauge))


def test_over_two_gibibytes_of_strings_in_a_shard():
    text = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 5500, pa.int32()), ["a" * 100_000, "b" * 100_000])
    for index in range(2):
        kit.write(f"d/{index}.parquet", {"s": text}, store_schema=False)
    file = pq.ParquetFile(kit.run({"a": "d"}, shards={"count": 1}).files()[0])
    assert file.schema_arrow.types == [pa.string()]
    lengths = [pc.sum(pc.binary_length(batch["s"])).as_py() for batch in file.iter_batches(500)]
    assert sum(lengths) == 2_200_000_000 > 2**31
