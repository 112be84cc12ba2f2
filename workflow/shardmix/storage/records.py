"""Typed records as JSON. Every file in which shardmix keeps a record goes through here.

A record is a dataclass or a named tuple, and is stored as an object with its fields' names. Format version 1 began with
lists in a few places, and a named tuple can still be read from such a list.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from shardmix.storage import disk

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Record = TypeVar("Record")

# As a field's metadata, this leaves the field out of the JSON while it has its default.
OPTIONAL = {"optional": True}
_SCALARS = (str, int, float)


def stored_as(name: str) -> dict[str, str]:
    """The metadata of a field that has another name in the JSON."""
    return {"alias": name}


def members(record: Any) -> dict[str, Any]:
    """The values of a dataclass under their stored names, without converting them."""
    return {
        field.metadata.get("alias", field.name): getattr(record, field.name)
        for field in fields(record)
        if not (field.metadata.get("optional") and getattr(record, field.name) == _default(field))
    }


def _default(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


def to_json(value: Any) -> Any:
    """A record, or any container of records, as plain dicts and lists."""
    if value is None or isinstance(value, _SCALARS):
        return value
    if is_dataclass(value):
        value = members(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    return [item if isinstance(item, _SCALARS) else to_json(item) for item in value]  # Most lists hold only numbers.


@cache
def _parser(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter  # Most jobs only write records, and start sooner without it.

    return TypeAdapter(kind)


def from_json(kind: type[Record], value: object) -> Record:
    """Check a JSON value against a record's type, and build the record. Raises ValueError if it does not fit.

    Keys that the type does not have are ignored, since a later release may add some.
    """
    record: Record = _parser(kind).validate_python(value)  # type: ignore[arg-type]
    return record


def parsed(kind: type[Record], value: object) -> Record | None:
    """Like `from_json`, but gives None for a value that does not fit."""
    try:
        return from_json(kind, value)
    except ValueError:
        return None


def save(path: Path, record: object, synced: bool = True) -> None:
    """Write a work file, atomically and with a checksum."""
    disk.write_checked(path, to_json(record), synced)


def load(kind: type[Record], path: Path) -> Record | None:
    """The record in a work file, or None if the file is missing, damaged or of another form."""
    stored = disk.read_checked(path)
    return parsed(kind, stored) if stored else None
