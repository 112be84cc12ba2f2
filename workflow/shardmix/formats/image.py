"""Image files: one row each, with the bytes unchanged, in the form that Hugging Face datasets shows as an image.

An image has no footer that would show damage. So it is ingested, which here only means that it is decoded once.
"""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmix.errors import BadFileError, first_line, require
from shardmix.formats.protocol import HasRoom, Ingester, Summary
from shardmix.memory.handover import Handover
from shardmix.model.sources import Footer, Source
from shardmix.storage import file_names, files

_FEATURES = {"image": {"_type": "Image"}, "label": {"dtype": "string", "_type": "Value"}}
SCHEMA = pa.schema(
    [("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("label", pa.string())],
    {"huggingface": json.dumps({"info": {"features": _FEATURES}})},
)
_LABEL_BYTES = 32  # an estimate


class ImageReader(Ingester[Summary]):
    summary_type = Summary

    def ingest(self, source: Source, target: Path | None) -> Summary:
        """Check that the image decodes, and store nothing. The summary alone needs no look at the file."""
        if target is not None:
            _check_decodes(source)
        return Summary()

    def describe_all(self, sources: Sequence[Source], summaries: Sequence[Summary]) -> list[Footer]:
        footers = []
        for source in sources:
            sizes = [source.size + len(source.name), _LABEL_BYTES]
            footers.append(Footer(SCHEMA, chunk_rows=[1], chunk_bytes=[1], memory=sizes, disk=sizes))
        return footers

    def read(
        self, source: Source, columns: Sequence[str], start: int, stop: int, room: HasRoom
    ) -> Iterator[Handover[pa.Table]]:
        content = _content(source) if "image" in columns else None
        name, label = map(file_names.as_text, (source.name, source.options["label"]))
        row = {"image": [{"bytes": content, "path": name}], "label": [label]}
        yield Handover([pa.table(row, SCHEMA).select(columns)])


def _content(source: Source) -> bytes:
    with files.open(source.path) as file:
        return file.read()


def _check_decodes(source: Source) -> None:
    with opened(source) as image:
        image.draft(None, (64, 64))  # A JPEG is then decoded in full, but into little memory.
        image.load()


@contextmanager
def opened(source: Source) -> Iterator[Any]:
    """The file as Pillow's image, not yet decoded. Until the context ends, Pillow's errors make it a bad file."""
    pillow = require("PIL.Image", "images")
    content = _content(source)  # Reading the file itself, Pillow would take a fault of the disk for damage.
    try:
        with pillow.open(io.BytesIO(content)) as image:
            yield image
    except pillow.UnidentifiedImageError:
        raise BadFileError("does not decode as an image: it is of no known image format") from None
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise BadFileError(f"does not decode as an image: {first_line(error)}") from None
