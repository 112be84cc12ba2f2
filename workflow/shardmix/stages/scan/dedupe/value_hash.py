"""The 128-bit hash by which `dedupe` compares rows. Caches hold it, so it must never change.

It depends on the values alone, and not on their width or encoding. Each value first becomes two 64-bit words: a number
or a time exactly, and text by XXH3-128. The words of columns, members and elements are then combined through a
permutation of all 128 bits, so no step narrows the hash to 64.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.columns.convert import unnest
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints

# The second word of a value says what the first one means.
_NULL, _NATURAL, _NEGATIVE, _FLOAT, _TIME, _LIST, _STRUCT = (
    np.uint64(keyed.salt_for("dedupe", name))
    for name in ("null", "natural", "negative", "float", "time", "list", "struct")
)
_ROUNDS = [keyed.salt_for("dedupe", number) for number in range(4)]
_NAN_BITS = np.uint64(0x7FF8 << 48)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_ELEMENTS_AT_ONCE = 1 << 16  # of lists. Each takes about a hundred bytes while it is hashed, even a boolean.


class Words(NamedTuple):
    """128 bits for each of some values."""

    high: Hashes
    low: Hashes


def hash_values(columns: Sequence[pa.Array]) -> Words:
    """Hash each row of these columns. Nulls are equal, as are all NaNs, 0.0 and -0.0, and 3 and 3.0."""
    state = _tagged(np.zeros(len(columns[0]), np.uint64), _STRUCT)
    for column in columns:
        words = _words(column)
        state = _mixed(state.high ^ words.high, state.low ^ words.low)
    return state


def _mixed(high: Hashes, low: Hashes) -> Words:
    """Send the words through a Feistel network, under which different pairs stay different."""
    for salt in _ROUNDS:
        high, low = low, high ^ keyed.hashed(low, salt)
    return Words(high, low)


def _tagged(values: Hashes, tag: np.uint64) -> Words:
    return Words(values, np.full(len(values), tag))


def _words(array: pa.Array) -> Words:
    if types.is_extension(array.type):
        return _words(array.storage)
    if is_.is_dictionary(array.type):
        return _words(array.dictionary_decode())
    if array.null_count == len(array):
        return _tagged(np.zeros(len(array), np.uint64), _NULL)
    words = _words_of_valid(array)
    if not array.null_count:
        return words
    valid = array.is_valid().to_numpy(zero_copy_only=False)
    return Words(np.where(valid, words.high, np.uint64(0)), np.where(valid, words.low, _NULL))


def _words_of_valid(array: pa.Array) -> Words:
    """Give the words of each value. Those of nulls are arbitrary, and `_words` replaces them."""
    kind = array.type
    if is_.is_struct(kind):
        return _structs(array)
    if kind.num_fields:
        return _lists(array)
    if is_.is_floating(kind):
        return _floats(array.cast(pa.float64()).fill_null(0).to_numpy())
    if is_.is_integer(kind) or is_.is_boolean(kind):
        numbers = array.cast(pa.uint64() if is_.is_unsigned_integer(kind) else pa.int64()).fill_null(0).to_numpy()
        return Words(numbers.view(np.uint64), np.where(numbers < 0, _NEGATIVE, _NATURAL))
    if is_.is_temporal(kind):
        return _times(array)
    if is_.is_decimal(kind):
        return _digests(b"%d/%d" % (value or 0).as_integer_ratio() for value in array.to_pylist())
    return _digests(array.cast(pa.large_binary()).fill_null(b"").to_pylist())


def _digests(values: Iterable[bytes]) -> Words:
    halves = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, values)), ">u8").astype(np.uint64)
    return Words(halves[0::2], halves[1::2])


def _floats(numbers: np.ndarray) -> Words:
    """A whole float gets the words of that integer, and any other its bits."""
    with np.errstate(invalid="ignore"):
        whole = (numbers == np.floor(numbers)) & (numbers >= -(2.0**63)) & (numbers < 2.0**64)
    negative = numbers < 0
    sizes = np.abs(np.where(whole, numbers, 0)).astype(np.uint64)
    bits = np.where(np.isnan(numbers), _NAN_BITS, numbers.view(np.uint64))
    return Words(
        np.where(whole, np.where(negative, -sizes, sizes), bits),
        np.where(whole, np.where(negative, _NEGATIVE, _NATURAL), _FLOAT),
    )


def _times(array: pa.Array) -> Words:
    """Dates, times and durations become seconds and nanoseconds, whatever their unit."""
    kind = array.type
    ticks = array.view(f"int{kind.bit_width}").fill_null(0).to_numpy().astype(np.int64)
    if is_.is_date32(kind):
        return _tagged((ticks * _SECONDS_PER_DAY).view(np.uint64), _TIME)
    rate = _TICKS_PER_SECOND["ms" if is_.is_date64(kind) else kind.unit]
    seconds, rest = np.divmod(ticks, rate)
    return Words(seconds.view(np.uint64), _TIME + (rest * (_TICKS_PER_SECOND["ns"] // rate)).view(np.uint64))


def _placed(words: Words, high: Hashes, low: Hashes | np.uint64) -> Words:
    """Hash values together with their places in a list or a struct, so that the results can be added up."""
    mixed = _mixed(*words)
    return _mixed(mixed.high ^ high, mixed.low ^ low)


def _lists(array: pa.Array) -> Words:
    """A map counts as the list of its entries."""
    offsets, values = unnest(array)
    if is_.is_map(array.type):  # Writers disagree about the names of an entry's two members.
        values = pa.StructArray.from_arrays(values.flatten(), ["key", "value"])
    high, low = _tagged(np.zeros(len(array), np.uint64), _LIST)
    for start in range(0, len(values), _ELEMENTS_AT_ONCE):
        some = values[start : start + _ELEMENTS_AT_ONCE]
        edges = (offsets - start).clip(0, len(some))
        places = np.arange(start, start + len(some)) - np.repeat(offsets[:-1], np.diff(edges))
        elements = _placed(_words(some), places.astype(np.uint64), _LIST)
        high += _sums(elements.high, edges)
        low += _sums(elements.low, edges)
    return Words(high, low)


def _sums(words: Hashes, offsets: Ints) -> Hashes:
    return np.diff(np.append(np.uint64(0), words.cumsum())[offsets])


def _structs(array: pa.Array) -> Words:
    """Members count by name. A null adds nothing, so a member that only other files have changes no hash."""
    high, low = _tagged(np.zeros(len(array), np.uint64), _STRUCT)
    for index, field in enumerate(array.type):
        words = _words(array.field(index))
        present = (words.high != 0) | (words.low != _NULL)
        member = _placed(words, *_digests([field.name.encode()]))
        high += member.high * present
        low += member.low * present
    return Words(high, low)
