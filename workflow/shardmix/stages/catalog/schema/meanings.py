"""Reading the metadata that gives a column's values their meaning: class names, units, and the parameters of a type.

Files that contradict each other in it are refused by `metadata`, since a value would then mean two things. Where the
output only cannot keep it, as when some files lack it, `warnings` says so.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardmix.columns import types
from shardmix.columns.types import FieldPath

HUGGING_FACE = b"huggingface"
_CLASS_NAMES = "the class names"
_COORDINATES = "the coordinate system"
_EXTENSION = "the extension type"
_UNIT_KEYS = (b"unit", b"units")
# Their keys say how a writer stored the column, or are compared as part of its type.
_TECHNICAL = (b"ARROW:", b"PARQUET:", b"_PL_", b"ak:", b"__CHAR_VARCHAR", b"delta.", b"iceberg.")
_ASTROPY = (b"table_meta_yaml", b"table::len::")  # These keys describe columns by their stored names and types.
_PLAIN_FEATURES = {"Value", "List", "LargeList", "Sequence"}


@dataclass(frozen=True)
class Topic:
    """One thing that metadata may say about one part of a column."""

    path: FieldPath
    what: str
    decisive: bool  # files that differ in it have values that must not be mixed


Value = str | tuple[str, ...]
Meanings = dict[Topic, Value]


@lru_cache(maxsize=64)
def _parsed(value: bytes) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return None


def _entry(schema: pa.Schema, key: bytes, *steps: str) -> dict[str, Any]:
    """Return the mapping that `steps` lead to in the JSON under the metadata's `key`, or else an empty one."""
    node = _parsed((schema.metadata or {}).get(key, b""))
    for step in steps:
        node = node.get(step) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def features(schema: pa.Schema) -> dict[str, Any]:
    """Return how Hugging Face datasets describes each column, by its name."""
    return _entry(schema, HUGGING_FACE, "info", "features")


def after_changes(schema: pa.Schema, renamed: Mapping[str, str], cast: Collection[str]) -> dict[bytes, bytes]:
    """Return a schema's metadata as it holds once columns are renamed, and those with the new names `cast` are cast."""
    metadata = dict(schema.metadata or {})
    if found := features(schema):
        named = {renamed.get(name, name): feature for name, feature in found.items()}
        # A feature states a type. Class names are kept even so, since files must still agree on them.
        kept = {
            name: feature
            for name, feature in named.items()
            if name not in cast or any(topic.decisive for topic, _ in of_feature(feature, (name,)))
        }
        metadata[HUGGING_FACE] = json.dumps({"info": {"features": kept}}).encode()
    if geometries := _entry(schema, b"geo", "columns"):
        columns = {renamed.get(name, name): geometry for name, geometry in geometries.items()}
        metadata[b"geo"] = json.dumps({"columns": columns}).encode()
    return {key: value for key, value in metadata.items() if not key.startswith(_ASTROPY)}


def range_indexes(schema: pa.Schema) -> list[str]:
    """Return the names of the pandas indexes that are not stored as columns, as evenly spaced integers are not."""
    indexes = _entry(schema, b"pandas").get("index_columns") or []
    names = [index.get("name") for index in indexes if isinstance(index, dict)]
    return [str(name) for name in names if name is not None and name not in schema.names]


def of_feature(feature: Any, path: FieldPath) -> Iterator[tuple[Topic, Value]]:
    """Yield what a Hugging Face feature says about the field at `path`, beyond its Arrow type.

    Versions of that library spell lists differently, and all spellings give the same result here.
    """
    if isinstance(feature, list):
        for inner in feature:
            yield from of_feature(inner, path)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(kind := feature.get("_type"), str):
        for name, inner in feature.items():
            yield from of_feature(inner, (*path, name))
    elif kind == "ClassLabel":
        yield Topic(path, _CLASS_NAMES, decisive=True), tuple(map(str, feature.get("names") or ()))
    elif kind in _PLAIN_FEATURES:
        yield from of_feature(feature.get("feature"), path)
    else:
        settings = {key: value for key, value in feature.items() if value not in (None, True) and key != "_type"}
        spelled = f"{kind} {json.dumps(settings, sort_keys=True)}" if settings else kind
        yield Topic(path, "the Hugging Face feature", decisive=False), spelled


def _extension(field: pa.Field) -> str | None:
    """Return the name and parameters of a field's extension type, whether or not this process has registered it."""
    kind, metadata = field.type, field.metadata or {}
    if isinstance(kind, pa.FixedShapeTensorType):
        return f"tensor of shape {kind.shape}"
    if isinstance(kind, pa.ExtensionType):
        name, parameters = kind.extension_name, kind.__arrow_ext_serialize__()
    elif types.is_extension(kind):
        return str(kind)
    else:
        name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
        parameters = metadata.get(b"ARROW:extension:metadata", b"")
    if not name or name == "awkward" or name.startswith("datasets."):  # the last are compared as features
        return None
    parsed = _parsed(parameters) if parameters else {}
    return name if parsed == {} else f"{name} {parameters if parsed is None else json.dumps(parsed, sort_keys=True)}"


def _of_field(field: pa.Field, path: FieldPath) -> Iterator[tuple[Topic, Value]]:
    """Yield what the metadata of a field and of its children says."""
    if extension := _extension(field):
        yield Topic(path, _EXTENSION, decisive=True), extension
    for key, value in (field.metadata or {}).items():
        if value and not key.startswith(_TECHNICAL):
            what = f"the metadata '{key.decode(errors='replace')}'"
            yield Topic(path, what, decisive=key.lower() in _UNIT_KEYS), value.decode(errors="replace")
    for child in types.children(field.type):
        yield from _of_field(child, (*path, child.name) if pa.types.is_struct(field.type) else path)


def of_column(schema: pa.Schema, field: pa.Field) -> Meanings:
    """Return all that a schema's metadata says about the values of one of its columns."""
    path = (field.name,)
    found = dict(_of_field(field, path)) | dict(of_feature(features(schema).get(field.name), path))
    if geometry := _entry(schema, b"geo", "columns", field.name):
        found[Topic(path, _COORDINATES, decisive=True)] = _coordinate_system(geometry.get("crs", "OGC:CRS84"))
    return found


def _coordinate_system(crs: Any) -> str:
    """GeoParquet always puts longitude first, so EPSG:4326 is the same there as its default."""
    if isinstance(crs, dict):
        crs = "{authority}:{code}".format(**crs["id"]) if "id" in crs else crs.get("name")
    return "OGC:CRS84" if crs == "EPSG:4326" else str(crs)


def covers(wide: Value | None, narrow: Value) -> bool:
    """Whether `wide` says all that `narrow` does. More class names at the end change no number's meaning."""
    return wide[: len(narrow)] == narrow if isinstance(wide, tuple) else wide == narrow


def _spelled(value: Value, other: Value) -> str:
    """Return `value` for a message. A long list of class names is shown from where it differs from `other`."""
    if isinstance(value, str):
        return value[:200]
    first = next((index for index, pair in enumerate(zip(value, other, strict=False)) if pair[0] != pair[1]), 0)
    start = first if first >= 6 else 0
    names = ["…"] * bool(start) + list(value[start : start + 6]) + ["…"] * (len(value) > start + 6)
    return f"[{', '.join(names)}]"


@dataclass(frozen=True)
class Statement:
    """What one file says on a topic."""

    topic: Topic
    value: Value
    file: str

    def spelled(self, other: "Statement | None" = None) -> str:
        return f"{_spelled(self.value, (other or self).value)} in {self.file}"

    @property
    def subject(self) -> str:
        return f"'{'.'.join(self.topic.path)}' has {self.topic.what}"


def contradictions(statements: Sequence[Statement]) -> dict[Topic, str]:
    """Return, for each decisive topic on which two files differ, a clause that names both."""
    fullest: dict[Topic, Statement] = {}
    found: dict[Topic, str] = {}
    for each in (each for each in statements if each.topic.decisive):
        other = fullest.setdefault(each.topic, each)
        if covers(each.value, other.value):
            fullest[each.topic] = each if each.value != other.value else other
        elif not covers(other.value, each.value):
            found.setdefault(each.topic, f"{each.subject} {other.spelled(each)} but {each.spelled(other)}")
    return found


def shared_feature(name: str, schemas: Sequence[pa.Schema]) -> Any:
    """Return the Hugging Face feature of a column that holds for all these schemas.

    It is None if they disagree, or if the feature says no more than the Arrow type.
    """
    own = [features(schema).get(name) for schema in schemas]
    said = [dict(of_feature(feature, (name,))) for feature in own]
    fullest = max(said, key=lambda meanings: sum(map(len, meanings.values())), default={})
    agreed = all(each.keys() == fullest.keys() and all(covers(fullest[t], each[t]) for t in each) for each in said)
    return own[said.index(fullest)] if fullest and agreed else None
