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


def pillow(content, background="white"):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, background), picture).convert("RGB"))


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


def bmp_with_alpha(pixels):
    height, width, _ = pixels.shape
    content = bytearray(
        bmp(width, -height, 32, 3, struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000), pixels.tobytes())
    )
    content[14] = 56  # the masks are part of the header
    return bytes(content)


def tiff(samples, photometric, more=None, order="<"):
    """Pillow cannot write every layout. `more` adds or replaces tags, each with a list of 16-bit numbers."""
    height, width, count = samples.shape
    data = samples.astype(samples.dtype.newbyteorder(order)).tobytes()
    data += bytes(len(data) % 2)
    tags = {256: [width], 257: [height], 258: [8 * samples.itemsize] * count, 262: [photometric], 273: [8]}
    tags |= {277: [count], 279: [len(data)]} | (more or {})
    table = b""
    tags = {tag: values for tag, values in tags.items() if values}
    for tag, values in sorted(tags.items()):
        packed = struct.pack(f"{order}{len(values)}H", *values)
        if len(packed) > 4:
            data, packed = data + packed, struct.pack(f"{order}I", 8 + len(data))
        table += struct.pack(f"{order}HHI", tag, 3, len(values)) + packed.ljust(4, b"\0")
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + table + bytes(4)


def gif_with_margin(**options):
    content = bytearray(encode(PICTURE.quantize(16), "GIF", **options))
    content[6:10] = struct.pack("<HH", WIDTH + 5, HEIGHT + 3)
    at = content.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT))
    content[at + 1 : at + 5] = struct.pack("<HH", 2, 1)
    return bytes(content)


RGBA = Image.fromarray(NOISE)
DEEP = NOISE[..., :3].astype(np.uint16) * 256 + NOISE[..., 3:]
FRAMES = {"save_all": True, "append_images": [ImageOps.invert(PICTURE)]}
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
    "bmp alpha": bmp_with_alpha(NOISE),
    "png transparent colour": encode(PICTURE, transparency=tuple(NOISE[3, 3, :3].tolist())),
    "webp lossy": encode(PICTURE, "WEBP"),
    "webp lossless": encode(PICTURE, "WEBP", lossless=True),
    "webp lossy alpha": encode(RGBA, "WEBP"),
    "webp lossless alpha": encode(RGBA, "WEBP", lossless=True),
    "webp animated": encode(PICTURE, "WEBP", **FRAMES),
    "gif plain": encode(PICTURE, "GIF", interlace=False),
    "gif interlaced": encode(PICTURE, "GIF", interlace=True),
    "gif grey": encode(PICTURE.convert("L"), "GIF"),
    "gif transparent": encode(PICTURE.quantize(16), "GIF", transparency=3),
    "gif animated": encode(PICTURE, "GIF", comment="two frames", **FRAMES),
    "gif margin": gif_with_margin(),
    "gif transparent margin": gif_with_margin(transparency=3),
    **{f"tiff {mode}": encode(PICTURE.convert(mode), "TIFF") for mode in ["1", "L", "P", "RGB"]},
    **{f"tiff {mode}": encode(RGBA.convert(mode), "TIFF") for mode in ["LA", "RGBA"]},
    **{
        f"tiff {way}": encode(PICTURE, "TIFF", compression=way)
        for way in ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"]
    },
    "tiff fax": encode(PICTURE.convert("1"), "TIFF", compression="group4"),
    "tiff CMYK": encode(Image.frombytes("CMYK", PICTURE.size, BYTES), "TIFF"),
    "tiff big": encode(PICTURE, "TIFF", big_tiff=True),
    "tiff pages": encode(PICTURE, "TIFF", **FRAMES),
    "tiff 16-bit": tiff(DEEP, 2, order=">"),
    "tiff white is 0": tiff(NOISE[..., :1], 0),
    "tiff unnamed fourth band": tiff(NOISE, 2, {338: [0]}),
    "tiff premultiplied": tiff(np.asarray(RGBA.convert("RGBa")), 2, {338: [1]}),
}


@pytest.mark.parametrize("kind", FILES)
def test_decodes_as_pillow_does(tenon, kind):
    assert_array_equal(read(tenon, FILES[kind], "--background", "[10, 200, 30]"), pillow(FILES[kind], (10, 200, 30)))


def drawing(*inks):
    """Bars on a transparent ground, which holds the first ink's own colour, as editors leave it."""
    pixels = np.full((12, 12, 4), inks[0], np.uint8)
    pixels[..., 3] = 0
    for at, ink in enumerate(inks):
        pixels[2:10, 2 + 4 * at : 4 + 4 * at] = ink, ink, ink, 255
    return pixels


def outlined():
    pixels = drawing(0)
    pixels[1:11, 1:11] = 0, 0, 0, 255
    pixels[2:10, 2:10] = 255
    return pixels


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize(
    ("pixels", "level"), [(drawing(0), 255), (drawing(255), 0), (drawing(0, 255), 128), (outlined(), 255)]
)
def test_ink_on_a_transparent_ground_stays_visible(tenon, kind, pixels, level):
    content = encode(Image.fromarray(pixels), kind, lossless=True)
    assert_array_equal(read(tenon, content), np.where(pixels[..., 3:], pixels[..., :3], level))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_tiff_whose_tile_reaches_past_its_edge(tenon, bands, dtype):
    tile = np.zeros((32, 48, bands), dtype)
    tile[:HEIGHT, :WIDTH] = NOISE[..., :bands].astype(dtype) * (np.iinfo(dtype).max // 255)
    tags = {256: [WIDTH], 257: [HEIGHT], 273: [], 279: [], 322: [48], 323: [32], 324: [8], 325: [tile.nbytes]}
    content = tiff(tile, 1 if bands < 3 else 2, tags | {338: [] if bands % 2 else [2]})
    expected = pillow(encode(Image.fromarray(NOISE[..., :bands].squeeze())))
    assert_array_equal(read(tenon, content, "--background", 255), expected)


def test_a_bmp_whose_alpha_was_never_filled_in(tenon):
    assert_array_equal(read(tenon, bmp_with_alpha(NOISE * np.uint8([1, 1, 1, 0]))), NOISE[..., :3])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (encode(PICTURE.convert("F"), "TIFF"), "signed or floats"),
        (tiff(NOISE, 1, {338: [0, 0, 0]}), "it has 4 bands"),
        (encode(RGBA.convert("PA"), "TIFF"), "its alpha goes with"),
        (tiff(NOISE[..., :3], 2, {322: [32768], 323: [32768], 324: [8], 325: [9]}), "far larger than the picture"),
    ],
    ids=["floats", "bands", "alpha", "tiles"],
)
def test_a_tiff_that_is_no_ordinary_picture(tenon, content, words):
    assert words in refusal(tenon, content)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_is_scaled(tenon, kind):
    """Pillow's convert() would clip it to white."""
    content = encode(Image.fromarray(NOISE[..., 0].astype(np.uint16) * 257), kind)
    assert_array_equal(read(tenon, content, shape=[HEIGHT, WIDTH]), NOISE[..., 0])


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", ">"), ("PNG", "<"), ("WEBP", "<")])
def test_exif_orientation(tenon, kind, byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x10F], exif[0x112] = "camera", orientation
    content = encode(PICTURE, kind, exif=exif.tobytes())
    assert_array_equal(read(tenon, content), pillow(content))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiffs_orientation(tenon, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    content = tiff(NOISE[..., :3], 2, {274: [orientation], 278: [HEIGHT]})
    assert_array_equal(read(tenon, content), pillow(encode(PICTURE, exif=exif.tobytes())))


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


@pytest.mark.parametrize(
    "kind",
    [
        "png RGB",
        "jpeg RGB",
        "jpeg progressive",
        "bmp P",
        "bmp runs of bytes",
        "webp lossy",
        "tiff RGB",
        "tiff tiff_lzw",
        "gif plain",
    ],
)
@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_truncated_picture(tenon, kind, share):
    message = refusal(tenon, FILES[kind][: int(len(FILES[kind]) * share)])
    assert f'"picture": the {kind.split()[0]} file' in message.lower()


@pytest.mark.parametrize(
    "content",
    [
        png(500_000, 500_000, 8, 2, []),
        bmp(2**31 - 1, -(2**31), 24, 0, b"", b""),
        tiff(NOISE[..., :3], 2, {256: [65535], 257: [65535]}),
        b"GIF89a\xff\xff\xff\xff" + FILES["gif plain"][10:],
    ],
    ids=["png", "bmp", "tiff", "gif"],
)
def test_absurd_size(tenon, content):
    assert "a picture cannot be" in refusal(tenon, content)


def test_a_folder_of_samples_takes_every_kind(tenon):
    (tenon.folder / "set").mkdir()
    for name in "a.webp", "b.TIF", "c.tiff", "d.gif", "e.png":
        PICTURE.save(tenon.folder / "set" / name)
    model = tenon.save(identity_model(np.float32, [1, 3, 4, 4]))
    assert tenon.json("compare", model, "--target", "interp", "--dtype", "float16", "-i", "set")["samples"] == 5


@pytest.mark.parametrize("name", ["coffee.png", "street.jpg", "dog_and_person.jpg", "highway_cars.bmp"])
def test_photos(tenon, shared, name):
    content = (shared / "inputs/photos" / name).read_bytes()
    expected = Image.fromarray(pillow(content)).resize((224, 224), Image.Resampling.BILINEAR)
    assert_array_equal(read(tenon, content, shape=[224, 224, 3]), expected)
