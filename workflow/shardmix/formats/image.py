"""Image files: one row each, with the bytes unchanged, in the form that Hugging Face datasets shows as an image."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmix.errors import BadFileError, first_line, require
from shardmix.formats import HasRoom
from shardmix.model.sources import Footer, Source
from shardmix.storage import file_names, files

_FEATURES = {"image": {"_type": "Image"}, "label": {"dtype": "string", "_type": "Value"}}
SCHEMA = pa.schema(
    [("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("label", pa.string())],
    {"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)


def _content(source: Source) -> bytes:
    with files.open(source.path) as file:
        return file.read()


def ingest(source: Source, target: Path | None) -> dict[str, Any]:
    """Only check that the image decodes. Nothing is stored."""
    images = require("PIL.Image", "images")
    content = _content(source)  # Pillow would take a fault of the disk for damage
    try:
        with images.open(io.BytesIO(content)) as image:
            image.draft(None, (64, 64))  # a JPEG is then decoded in full, but into little memory
            image.load()
    except images.UnidentifiedImageError:
        raise BadFileError("does not decode as an image: it is of no known image format") from None
    except (OSError, ValueError, SyntaxError, images.DecompressionBombError) as error:
        raise BadFileError(f"does not decode as an image: {first_line(error)}") from None
    return {}


def settle(sources: Sequence[Source], summaries: Sequence[dict[str, Any]]) -> None:
    for source in sources:
        sizes = [source.size + len(source.name), 32]
        source.footer = Footer(SCHEMA, [1], [1], sizes, sizes)


def read(source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom) -> Iterator[list[pa.Table]]:
    content = _content(source) if "image" in columns else None
    name, label = map(file_names.as_text, (source.name, source.options["label"]))
    row = {"image": [{"bytes": content, "path": name}], "label": [label]}
    yield [pa.table(row, SCHEMA).select(columns)]
