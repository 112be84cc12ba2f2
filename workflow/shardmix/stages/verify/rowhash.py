"""A 64-bit hash of each whole row, which depends on its values and not on how a file stores them."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import xxhash
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import unnest
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes

_NULL = np.uint64(keyed.salt_for("null"))
_STEP = np.uint64(keyed.salt_for("position") | 1)


def _chain(parts: list[Hashes]) -> Hashes:
    result = keyed.hashed(parts[0], 1)
    for part in parts[1:]:
        result = keyed.hashed(result + part, 2)
    return result


def _sequences(lengths: pa.Array, elements: Hashes) -> Hashes:
    """Each element is hashed with its place in its list, and a list's hashes are summed."""
    counts = lengths.fill_null(0).to_numpy().astype(np.int64)
    ends = counts.cumsum()
    places = (np.arange(len(elements)) - np.repeat(ends - counts, counts)).view(np.uint64)
    totals = np.append(np.uint64(0), keyed.hashed(elements + places * _STEP, 3).cumsum())
    result: Hashes = totals[ends] - totals[ends - counts]
    return result


def _values(array: pa.Array, seed: int = 0) -> Hashes:
    kind = array.type
    if is_.is_boolean(kind):
        return np.asarray(array.fill_null(False).to_numpy(False), np.uint64)
    if types.is_text(kind) or types.is_bytes(kind):
        data = array.cast(pa.large_binary()).fill_null(b"").to_pylist()
    else:
        width = kind.bit_width // 8
        raw = array.buffers()[1].slice(array.offset * width, len(array) * width)
        if width in (1, 2, 4, 8):
            return np.frombuffer(raw, f"u{width}").astype(np.uint64)
        data = np.frombuffer(raw, f"V{width}").tolist()
    return np.fromiter(map(xxhash.xxh3_64_intdigest, data, repeat(seed)), np.uint64, len(data))


def _salted(array: pa.Array, salt: int) -> Hashes:
    if is_.is_floating(array.type):
        numbers = array.cast(pa.float64()).fill_null(0).to_numpy()
        array = pa.array(np.where(np.isnan(numbers), np.nan, np.where(numbers == 0, 0.0, numbers)))
    return keyed.hashed(_values(array, salt), salt)


def _words(array: pa.Array, kind: pa.DataType, salt: int) -> Hashes:
    """A word for each element, as it would be under the shard's type `kind`."""
    array = array.storage if types.is_extension(array.type) else array
    kind = types.storage(kind)
    kind = kind.value_type if is_.is_dictionary(kind) else kind
    if array.null_count == len(array):
        return np.full(len(array), _NULL)
    if is_.is_dictionary(array.type):
        words: Hashes = _words(array.dictionary, kind, salt)[array.indices.fill_null(0).to_numpy()]
    elif is_.is_struct(kind):
        absent, names = pa.nulls(len(array)), {field.name for field in array.type}
        words = _chain([_words(array.field(f.name) if f.name in names else absent, f.type, salt) for f in kind])
    elif is_.is_map(kind):
        offsets, pairs = unnest(array)
        halves = [_words(pairs.field(index), field.type, salt) for index, field in enumerate(types.children(kind))]
        words = _sequences(pa.array(np.diff(offsets)), _chain(halves))
    elif types.is_list(kind):
        words = _sequences(array.value_lengths(), _words(array.flatten(), kind.value_type, salt))
    else:
        values = array if array.type == kind or types.is_text(kind) else array.cast(kind)
        words = _salted(values, salt) if salt else _values(values)
    if array.null_count:
        words[array.is_null().to_numpy(False)] = _NULL
    return words


def row_hashes(table: pa.Table, schema: pa.Schema, salt: int = 0) -> Hashes:
    """Columns of `schema` that the table lacks count as null.

    Each `salt` gives other hashes, under which all NaNs are equal, as are 0.0 and -0.0.
    """
    present = set(table.column_names)
    columns = (
        table[field.name].combine_chunks() if field.name in present else pa.nulls(len(table)) for field in schema
    )
    result = np.zeros(len(table), np.uint64)
    for column, field in zip(columns, schema, strict=True):
        result = keyed.hashed(result + _words(column, field.type, salt), 4)
    return result
