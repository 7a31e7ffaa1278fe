"""Pictures as inputs, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from helpers import identity_model, load_arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

WIDTH, HEIGHT = 37, 26
NOISE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)
PICTURE = Image.fromarray(NOISE[..., :3])
ANY_SIZE = ["height", "width", 3]


def encode(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def pillow(content):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB"))


def resized(width, height, mode="RGB"):
    return np.asarray(PICTURE.convert(mode).resize((width, height), Image.Resampling.BILINEAR))


def arguments(tenon, content, dtype, shape):
    (tenon.folder / "picture").write_bytes(content)
    return "run", tenon.save(identity_model(dtype, shape)), "--target", "interp", "-i", "picture", "-o", "out.npz"


def read(tenon, content, *options, dtype=np.uint8, shape=ANY_SIZE):
    tenon.call(*arguments(tenon, content, dtype, shape), *options)
    return load_arrays(tenon.folder / "out.npz")["y"]


def refusal(tenon, content, *options, dtype=np.uint8, shape=ANY_SIZE):
    return tenon.error(*arguments(tenon, content, dtype, shape), *options)


def png(width, height, depth, colour_type, rows, interlaced=False):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def interlaced_png():
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    return png(WIDTH, HEIGHT, 8, 2, [row for y, x, dy, dx in passes for row in NOISE[y::dy, x::dx, :3]], True)


def bmp(width, height, bits, coding, table, pixels, colours=0):
    header = struct.pack("<IiiHHIIiiII", 40, width, height, 1, bits, coding, len(pixels), 0, 0, colours, 0)
    start = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<III", start + len(pixels), 0, start) + header + table + pixels


BYTES = NOISE.tobytes()
PALETTE = BYTES[:64]
FILES = {
    **{f"png {mode}": encode(PICTURE.convert(mode)) for mode in ["1", "L", "P", "RGB"]},
    **{f"png {mode}": encode(Image.fromarray(NOISE).convert(mode)) for mode in ["LA", "RGBA"]},
    "png 4-bit palette": encode(PICTURE.quantize(16), bits=4),
    "png transparent palette": encode(PICTURE.quantize(16), transparency=3),
    "png 2-bit grey": png(16, HEIGHT, 2, 0, NOISE[:, 0]),
    "png 16-bit": png(WIDTH, HEIGHT, 16, 2, (NOISE[..., :3].astype(np.uint16) * 256 + NOISE[..., 3:]).astype(">u2")),
    "png interlaced": interlaced_png(),
    **{f"jpeg {mode}": encode(PICTURE.convert(mode), "JPEG") for mode in ["L", "RGB"]},
    "jpeg CMYK": encode(Image.frombytes("CMYK", PICTURE.size, BYTES), "JPEG"),
    "jpeg 4:4:4": encode(PICTURE, "JPEG", subsampling=0),
    "jpeg 4:2:2": encode(PICTURE, "JPEG", subsampling=1),
    "jpeg progressive": encode(PICTURE, "JPEG", progressive=True),
    **{f"bmp {mode}": encode(PICTURE.convert(mode), "BMP") for mode in ["1", "L", "P", "RGB", "RGBA"]},
    "bmp top down": bmp(4, -3, 24, 0, b"", BYTES[:36]),
    "bmp 4-bit": bmp(7, 3, 4, 0, PALETTE, BYTES[:12]),
    "bmp 555": bmp(8, 8, 16, 0, b"", BYTES[:128]),
    "bmp 565": bmp(8, 8, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), BYTES[:128]),
    "bmp runs of bytes": bmp(5, 2, 8, 1, PALETTE, bytes([2, 7, 0, 3, 1, 2, 3, 0, 0, 0, 5, 9, 0, 1]), 16),
    "bmp runs of nibbles": bmp(7, 2, 4, 2, PALETTE, bytes([3, 0x12, 0, 4, 0x34, 0x56, 0, 0, 7, 0x9A, 0, 1])),
    "bmp OS/2": b"BM" + struct.pack("<IIIIHHHH", 62, 0, 26, 12, 4, 3, 1, 24) + BYTES[:36],
}


@pytest.mark.parametrize("kind", FILES)
def test_decodes_as_pillow_does(tenon, kind):
    assert_array_equal(read(tenon, FILES[kind]), pillow(FILES[kind]))


def test_16_bit_grey_is_scaled(tenon):
    """Pillow's convert() would clip it to white."""
    content = encode(Image.fromarray(NOISE[..., 0].astype(np.uint16) * 257))
    assert_array_equal(read(tenon, content, shape=[HEIGHT, WIDTH]), NOISE[..., 0])


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", ">"), ("PNG", "<")])
def test_exif_orientation(tenon, kind, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x10F], exif[0x112] = "camera", orientation
    content = encode(PICTURE, kind, exif=exif.tobytes())
    assert_array_equal(read(tenon, content), pillow(content))


def test_damaged_exif_is_ignored(tenon):
    content = encode(PICTURE, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0")
    assert_array_equal(read(tenon, content), pillow(FILES["jpeg RGB"]))


@pytest.mark.parametrize("size", [(1, 1), (8, 5), (WIDTH, 9), (11, HEIGHT), (100, 7), (30, 12), (30, 11), (224, 224)])
def test_resizes_as_pillow_does(tenon, size):
    assert_array_equal(read(tenon, encode(PICTURE), shape=[1, 3, *size[::-1]])[0], resized(*size).transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 6, 8, 3], resized(8, 6)[None]),
        (["n", 6, 8, 1], resized(8, 6, "L")[None, ..., None]),
        ([1, 1, 6, 8], resized(8, 6, "L")[None, None]),
        (["n", 6, 8], resized(8, 6, "L")[None]),
        ([3, 6, 8], resized(8, 6).transpose(2, 0, 1)),
        (["n", "c", "h", "w"], np.asarray(PICTURE).transpose(2, 0, 1)[None]),
        (["n", "h", "w", 3], np.asarray(PICTURE)[None]),
        ([1, 52, "w", 3], resized(74, 52)[None]),
    ],
)
def test_layouts(tenon, shape, expected):
    got = read(tenon, encode(PICTURE), dtype=np.float32, shape=shape)
    assert_array_equal(got, expected.astype(np.float32), strict=True)


def test_shape_option_sets_the_size(tenon):
    assert_array_equal(read(tenon, encode(PICTURE), "--shape", "x=6x8x3"), resized(8, 6))


@pytest.mark.parametrize("bgr", [False, True])
def test_scale_mean_and_std(tenon, bgr):
    options = ["--scale", "1/255", "--mean", "0.485,0.456,0.406", "--std=0.229,0.224,0.225", *["--bgr"] * bgr]
    expected = (NOISE[..., :3] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    got = read(tenon, encode(PICTURE), *options, dtype=np.float32)
    assert_allclose(got, expected[..., ::-1] if bgr else expected, atol=1e-6)


def test_int8_input(tenon):
    assert "takes int8, which cannot hold" in refusal(tenon, encode(PICTURE), dtype=np.int8)
    assert_array_equal(read(tenon, encode(PICTURE), "--mean", 128, dtype=np.int8), NOISE[..., :3].astype(int) - 128)


@pytest.mark.parametrize("shape", [[1, 784], [10], [1, 4, 8, 8], [2, 3, 8, 8]])
def test_input_that_is_no_picture(tenon, shape):
    assert f"a picture cannot fill uint8 {shape}" in refusal(tenon, encode(PICTURE), shape=shape)


def test_colour_means_for_a_grey_input(tenon):
    assert "one channel" in refusal(tenon, encode(PICTURE), "--mean", "1,2,3", shape=[1, 1, 8, 8])


@pytest.mark.parametrize("kind", ["png RGB", "jpeg RGB", "jpeg progressive", "bmp P", "bmp runs of bytes"])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_truncated_picture(tenon, kind, share):
    message = refusal(tenon, FILES[kind][: int(len(FILES[kind]) * share)])
    assert f'"picture": the {kind.split()[0].upper()} file' in message


@pytest.mark.parametrize("content", [png(500_000, 500_000, 8, 2, []), bmp(2**31 - 1, -(2**31), 24, 0, b"", b"")])
def test_absurd_size(tenon, content):
    assert "a picture cannot be" in refusal(tenon, content)


@pytest.mark.parametrize("name", ["coffee.png", "street.jpg", "dog_and_person.jpg", "highway_cars.bmp"])
def test_photos(tenon, shared, name):
    content = (shared / "inputs/photos" / name).read_bytes()
    expected = Image.fromarray(pillow(content)).resize((224, 224), Image.Resampling.BILINEAR)
    assert_array_equal(read(tenon, content, shape=[224, 224, 3]), expected)
