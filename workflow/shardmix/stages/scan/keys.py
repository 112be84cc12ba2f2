"""The stable hashes of key values and of row numbers.

Scans split rows, resample them and recognise entities by these. Published splits depend on them, so they must never
change.
"""

import hashlib

import numpy as np
import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes, Ints

_SALT = keyed.salt_for("key")
_DROPPED_BITS = np.uint64(64 - 53)  # A float64 holds 53 bits exactly.


def hash_keys(array: pa.Array) -> Hashes:
    """Hash each value of an array that has no nulls. Equal values hash alike whatever their width."""
    kind = array.type
    if types.is_text(kind) or types.is_bytes(kind) or is_.is_fixed_size_binary(kind) or is_.is_decimal(kind):
        words = _digests(array.cast(pa.large_string()) if is_.is_decimal(kind) else array)
    elif is_.is_floating(kind):
        words = _float_words(array)
    elif is_.is_integer(kind) or is_.is_boolean(kind):
        words = array.to_numpy(zero_copy_only=False)
    else:  # Dates and times are hashed as the integers that they are stored as.
        words = array.view(f"int{kind.bit_width}").to_numpy(zero_copy_only=False)
    return keyed.hashed(words, _SALT)


def _digests(array: pa.Array) -> Ints:
    """Reduce each text or byte string to 64 bits. Each distinct value is hashed once."""
    encoded = array.dictionary_encode()
    values = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
    words: Ints = np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]
    return words


def _float_words(array: pa.Array) -> Ints:
    """Give a whole float as that integer, so that 3.0 hashes like 3, and any other as the bits of its float64."""
    numbers = array.to_numpy().astype(np.float64)
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    return np.where(whole, np.where(whole, numbers, 0).astype(np.int64), numbers.view(np.int64))


def hashed_as(kind: pa.DataType) -> str:
    """Name the way in which `hash_keys` treats a type. Equal values hash alike under types of the same name."""
    kind = types.storage(kind)
    if is_.is_dictionary(kind):
        return hashed_as(kind.value_type)
    if types.is_text(kind) or types.is_bytes(kind) or is_.is_fixed_size_binary(kind):
        return "bytes"
    if types.is_number(kind) or is_.is_boolean(kind):
        return "number"
    if is_.is_decimal(kind):
        return f"decimal with {kind.scale} places"
    return f"time in {kind.unit}" if hasattr(kind, "unit") else str(kind)


def hash_rows(identity: tuple[str, str], start: int, stop: int, *purpose: str | int) -> Hashes:
    """Hash the rows [start, stop) of a file by its identity and their numbers. Each `purpose` gives other hashes."""
    return keyed.hashed(np.arange(start, stop), keyed.salt_for(*purpose, *identity))


def unit_interval(hashes: Hashes) -> Hashes:
    """Reduce hashes to their top 53 bits, a place in [0, HASH_RANGE). Splits by fraction divide that range."""
    return hashes >> _DROPPED_BITS
