"""What ECSV adds to CSV: a YAML header with the types of the columns, and arrays that are written as JSON."""

import json
import re
from dataclasses import dataclass

import pyarrow as pa
import yaml

from shardmix.errors import BadFileError

_TYPES = {"bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
_ARRAY = re.compile(r"(\w+)\[(.*)\]")  # such as float64[2,null]


@dataclass(frozen=True)
class EcsvHeader:
    separator: str
    types: dict[str, pa.DataType]

    @classmethod
    def parse(cls, comments: list[str]) -> "EcsvHeader":
        """From the comments at the top of a file, of which the first names the format."""
        text = "".join(line.removeprefix("#").removeprefix(" ") for line in comments[1:] if not line.startswith("##"))
        try:
            header = yaml.load(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            types = {column["name"]: _type(column["datatype"], column.get("subtype")) for column in header["datatype"]}
            separator = header.get("delimiter", " ")
            if isinstance(separator, str) and len(separator) == 1:
                return cls(separator, types)
        except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise BadFileError("has a damaged ECSV header")


def _type(datatype: str, subtype: str | None) -> pa.DataType:
    """The Arrow type for a column of the header. What Arrow has no type for, such as a complex number, stays text."""
    array = _ARRAY.fullmatch(subtype or "")
    if datatype != "string" or not array or array[1] not in {*_TYPES, "string"}:
        return pa.type_for_alias(datatype if datatype in _TYPES else "string")
    kind = pa.type_for_alias(array[1])
    for _ in array[2].split(","):
        kind = pa.list_(kind)
    return kind


def arrays(name: str, cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parse the JSON `cells` of the column `name` as lists of the type `kind`."""
    element = kind
    while pa.types.is_list(element):
        element = element.value_type
    # pyarrow would cut 4.5 to 4, whereas `int` refuses its text.
    number = int if pa.types.is_integer(element) else float
    decoder = json.JSONDecoder(parse_float=number, parse_constant=number)
    try:
        return pa.array([decoder.decode(cell) if cell else None for cell in cells.to_pylist()], kind)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise BadFileError(
            f"has a value in '{name}' that is not the array that its header declares: read.dtypes can make it a string"
        ) from None
