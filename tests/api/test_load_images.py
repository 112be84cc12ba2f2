"""`shardmix.load(as_numpy=True)` on images, against the arrays from which they were made."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardmix

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)


def write(pixels=PIXELS, suffix="png"):
    for index, values in enumerate(pixels):
        folder = Path("d", "cat" if index < 2 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{index}.{suffix}")


def joined(source="d", world=2, **options):
    shares = [shardmix.load(source, rank=rank, world_size=world, as_numpy=True, **options) for rank in range(world)]
    return np.concatenate(shares)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (PIXELS, "png"),
        (PIXELS, "ppm"),
        (PIXELS, "bmp"),
        (PIXELS[..., 0], "png"),
        (PIXELS[..., :2], "png"),
        (PIXELS[..., 0] > 99, "png"),
        (PIXELS[..., 0].astype("u2") * 257, "png"),
        ((PIXELS[..., 0].astype("u2") * 250).astype(">u2"), "tif"),
        (PIXELS[..., 0].astype("f4") / 7, "tif"),
    ],
)
def test_modes_keep_their_values(pixels, suffix):
    write(pixels, suffix)
    np.testing.assert_array_equal(joined(world=7), pixels.astype(pixels.dtype.newbyteorder("=")), strict=True)


def test_with_the_other_options():
    write(suffix="jpg")
    names = ["cat/0.jpg", "cat/1.jpg", "dog/2.jpg", "dog/3.jpg", "dog/4.jpg"]
    expected = np.stack([np.asarray(Image.open(f"d/{name}")) for name in names])
    np.testing.assert_array_equal(joined(stack=True, dtype="f4"), expected.astype("f4"), strict=True)
    np.testing.assert_array_equal(joined(columns=["image"]), expected, strict=True)
    for records in (joined(provenance=True, balance="files"), joined(world=6, columns=["*"], provenance=True)):
        assert sorted(records["_file"]) == names
        np.testing.assert_array_equal(records["image"], expected[list(map(names.index, records["_file"]))])
    records = joined(columns=["image", "label"], dtype="f4")
    np.testing.assert_array_equal(records["image"], expected.astype("f4"), strict=True)
    assert records["label"].tolist() == joined(columns=["label"]).tolist() == [name[:3] for name in names]
    with pytest.raises(shardmix.ShardmixError, match="axis"):
        joined(axis=1)


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palette_gives_its_colours(suffix):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([9, 8, 7, 1, 2, 3])
    image.save(f"a.{suffix}")
    image.save(f"b.{suffix}", transparency=0)
    assert joined(f"a.{suffix}").tolist() == [[[[9, 8, 7], [1, 2, 3]]]]
    assert joined(f"b.{suffix}").tolist() == [[[[9, 8, 7, 0], [1, 2, 3, 255]]]]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_the_orientation_is_applied(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored pixels are to be turned clockwise.
    Image.fromarray(PIXELS[0]).save(f"0.{suffix}", lossless=True)
    Image.fromarray(np.rot90(PIXELS[1])).save(f"1.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(joined(f"*.{suffix}"), PIXELS[:2])


def deep_png():
    """One pixel of three 16-bit channels, which Pillow cannot write."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(7)), b"IEND"]
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: Image.new("RGB", (4, 6)).save(path), "is 4 x 6 in mode RGB"),
        (lambda path: Image.new("L", (6, 4)).save(path), "is 6 x 4 in mode L"),
        (lambda path: path.write_bytes(deep_png()), "has channels of over 8 bits"),
        (lambda path: path.write_bytes(b"P6 1 1 65535 " + bytes(6)), "has channels of over 8 bits"),
        (lambda path: path.write_bytes(b"no image"), "does not decode"),
        (
            lambda path: Image.new("RGB", (6, 4)).save(
                path, "TIFF", save_all=True, append_images=[Image.new("L", (1, 1))]
            ),
            "has several frames",
        ),
    ],
)
def test_every_rank_refuses_an_image_by_name(make, message):
    write()
    make(Path("d/dog/9.png"))
    for rank, world in ((0, 1), (0, 2), (1, 2)):
        with pytest.raises(shardmix.ShardmixError, match=rf"dog/9\.png {message}"):
            shardmix.load("d", rank=rank, world_size=world, as_numpy=True)


def test_a_tiff_whose_signs_pillow_misreads_is_refused():
    Image.fromarray(np.array([[255]], np.uint8)).save("signed.tiff", tiffinfo={0x0153: 2})
    with pytest.raises(shardmix.ShardmixError, match="other signs"):
        shardmix.load("signed.tiff", as_numpy=True)
