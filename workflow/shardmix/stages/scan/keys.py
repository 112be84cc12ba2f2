"""The stable hash of key values. Published splits depend on it, so it must never change."""

import hashlib

import numpy as np
import pyarrow as pa
from pyarrow import types as is_

from shardmix.columns import types
from shardmix.plan import keyed
from shardmix.plan.keyed import Hashes

_SALT = keyed.key("key")


def hash_keys(array: pa.Array) -> Hashes:
    """Equal values hash alike whatever their width. There must be no nulls."""
    kind = array.type
    if types.is_text(kind) or types.is_bytes(kind) or is_.is_fixed_size_binary(kind) or is_.is_decimal(kind):
        encoded = (array.cast(pa.large_string()) if is_.is_decimal(kind) else array).dictionary_encode()
        values = encoded.dictionary.cast(pa.large_binary()).to_pylist()
        digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
        words = np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]
    elif is_.is_floating(kind):
        numbers = array.to_numpy().astype(np.float64)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        words = np.where(whole, np.where(whole, numbers, 0).astype(np.int64), numbers.view(np.int64))
    else:
        words = (
            array if is_.is_integer(kind) or is_.is_boolean(kind) else array.view(f"int{kind.bit_width}")
        ).to_numpy(False)
    return keyed.hashed(words, _SALT)


def hashed_as(kind: pa.DataType) -> str:
    """A name that is the same for two types if `hash_keys` gives equal values of both the same hash."""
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
    """A hash for each of a file's rows, from the file's identity and the row's number."""
    return keyed.hashed(np.arange(start, stop), keyed.key(*purpose, *identity))


def unit_interval(hashes: Hashes) -> Hashes:
    """The top 53 bits, which fractions divide among themselves."""
    return hashes >> np.uint64(11)
