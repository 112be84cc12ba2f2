"""Decoding an image file into an array, for `load(as_numpy=True)`. A run only keeps the file's bytes.

The array shows what a viewer shows: a palette gives its colours, and an EXIF orientation is applied. Modes are not
converted otherwise, and a file of which Pillow would give only a part is refused.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmix.errors import BadFileError, require
from shardmix.formats import image
from shardmix.model.sources import Source

_ORIENTATION, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 0x0112, 0x0102, 0x0153  # tags of EXIF and TIFF
_MISREAD = {(32, 1), (8, 2)}  # a TIFF's bits and format for uint32 and for int8
_RAW_16_BITS = re.compile(r";16[BLN]")


class Form(NamedTuple):
    """What images must have in common to lie in one array."""

    width: int
    height: int
    mode: str  # Pillow's name for the channels and their type

    def __str__(self) -> str:
        return f"{self.width} x {self.height} in mode {self.mode}"


class Pixels(NamedTuple):
    form: Form
    values: NDArray[Any]  # by row and column, and by channel if there are several


def form_of(source: Source) -> Form:
    """The form that `decode` gives. Most images are not decoded for it."""
    with _opened(source) as picture:
        return _form(_upright(picture) if _is_turned(picture) else picture)


def decode(source: Source) -> Pixels:
    with _opened(source) as picture:
        # A PNG may have its orientation after the pixels, so they are read first. Pillow turns a TIFF by itself.
        picture.load()
        upright = _upright(picture) if _is_turned(picture) else picture
        form = _form(upright)
        return Pixels(form, np.asarray(upright.convert(form.mode) if upright.mode in ("P", "PA") else upright))


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    with image.opened(source) as picture:
        # A camera's MPO is a JPEG with previews or depth maps after it.
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            raise BadFileError("has several frames, and an array would hold only the first: save each on its own")
        if not picture.mode.startswith(("I", "F")) and _has_deep_channels(picture):
            raise BadFileError("has channels of over 8 bits, which Pillow would cut to 8: save it as npy")
        if picture.format == "TIFF":
            sample = tuple(picture.tag_v2.get(tag, (1,))[0] for tag in (_BITS_PER_SAMPLE, _SAMPLE_FORMAT))
            if sample in _MISREAD:
                raise BadFileError(
                    "has uint32 or int8 pixels, which Pillow would give with other signs: save it as npy"
                )
        yield picture


def _has_deep_channels(picture: Any) -> bool:
    """Whether the file has over 8 bits for a channel. Each format tells that in its own way, before it is decoded."""
    if picture.format == "TIFF":
        return bool(max(picture.tag_v2.get(_BITS_PER_SAMPLE, (1,))) > 8)
    arguments = picture.tile[0][3] if picture.tile else None
    if picture.format == "PPM" and isinstance(arguments, tuple):
        return isinstance(arguments[-1], int) and arguments[-1] > 255
    return picture.format == "PNG" and bool(_RAW_16_BITS.search(str(arguments)))


def _is_turned(picture: Any) -> bool:
    if picture.format == "PNG" and not picture.info:  # Asking a PNG for its EXIF decodes it.
        return False
    return bool(picture.getexif().get(_ORIENTATION, 1) != 1)


def _upright(picture: Any) -> Any:
    return require("PIL.ImageOps", "images").exif_transpose(picture)


def _form(picture: Any) -> Form:
    mode = picture.mode
    if mode in ("P", "PA"):
        mode = "RGBA" if picture.has_transparency_data else "RGB"
    return Form(picture.width, picture.height, "I;16" if mode.startswith("I;16") else mode)
