"""Reading .npy, .npz and ONNX tensors, and writing .npz, against NumPy and onnx."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from helpers import identity_model, load_arrays, make_model, node, random_floats
from numpy.testing import assert_array_equal

TYPES = [np.dtype(code).name for code in "?bhiqBHIQefd"]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def arguments(tenon, content, dtype, shape):
    (tenon.folder / "data").write_bytes(content)  # with no extension, since the content tells the kind
    return "run", tenon.save(identity_model(dtype, shape)), "--target", "interp", "-i", "data", "-o", "out.npz"


def read(tenon, content, dtype=np.float32, shape=CUBE.shape):
    tenon.call(*arguments(tenon, content, dtype, shape))
    return load_arrays(tenon.folder / "out.npz")["y"]


def refusal(tenon, content, dtype=np.float32, shape=CUBE.shape):
    message = tenon.error(*arguments(tenon, content, dtype, shape))
    assert '"data"' in message
    assert not (tenon.folder / "out.npz").exists()
    return message


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_type_and_order(tenon, dtype, byte_order, order):
    array = (CUBE * 5 % 7).astype(dtype)
    stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
    assert_array_equal(read(tenon, npy(stored), dtype), array, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(tenon, version):
    assert_array_equal(read(tenon, npy(CUBE, version)), CUBE, strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(tenon, shape):
    array = np.full(shape, 2.5, np.float32)
    assert_array_equal(read(tenon, npy(array), shape=shape), array, strict=True)


def test_header_of_another_writer(tenon):
    content = with_header('{"shape":(2L,3L,4L),"fortran_order":False,"descr":"<f4"}\n', CUBE.tobytes())
    assert_array_equal(read(tenon, content), CUBE)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.array([0.1, -1e-50, 1e38, np.inf, np.nan]), "float32"),
        (np.float16([0.1, -6e-8, 65504, -np.inf, np.nan]), "float64"),
        (np.int64([-128, 0, 127]), "int8"),
        (np.int32([-(2**31), 2**31 - 1]), "int64"),
        (np.uint64([2**63 - 1]), "int64"),
        (np.int64([2**63 - 1]), "uint64"),
        (np.array([-(2.0**63), -0.0, 3.0]), "int64"),
        (np.uint8([0, 255]), "float32"),
        (np.int64([0, 1]), "bool"),
        (np.array([True, False]), "int64"),
    ],
)
def test_values_that_fit_are_converted(tenon, given, dtype):
    assert_array_equal(read(tenon, npy(given), dtype, given.shape), given.astype(dtype), strict=True)


def test_float16_rounds_as_numpy_does(tenon):
    steps = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (steps[:-1] + steps[1:]) / 2
    given = np.concatenate([steps, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert read(tenon, npy(given), "float16", given.shape).tobytes() == given.astype(np.float16).tobytes()


@pytest.mark.parametrize(
    ("given", "dtype", "value"),
    [
        (np.int64([1, 128]), "int8", "128"),
        (np.int64([1, -129]), "int8", "-129"),
        (np.int8([1, -1]), "uint64", "-1"),
        (np.uint64([1, 2**63]), "int64", str(2**63)),
        (np.int64([1, 2]), "bool", "2"),
        (np.int64([1, 2**24 + 1]), "float32", "16777217"),
        (np.float32([1, 0.5]), "int64", "0.5"),
        (np.float32([1, np.nan]), "int32", "nan"),
        (np.float64([1, 1e39]), "float32", "1e+39"),
        (np.float32([1, 65520]), "float16", "65520"),
    ],
)
def test_values_that_do_not_fit_are_refused(tenon, given, dtype, value):
    assert f"takes {dtype}, which cannot hold the value {value} at [1]" in refusal(tenon, npy(given), dtype, [2])


def flip_middle_byte(content):
    at = len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def zip_of_text():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "hello")
    return file.getvalue()


BAD_FILES = {
    "empty": (b"", "is empty"),
    "text": (b"1,2,3\n", "give a .npy or .npz file"),
    "model": (identity_model(np.float32, [1]).SerializeToString(), "give a .npy or .npz file"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "short data": (npy(CUBE)[:-1], "takes 96 bytes, and only 95"),
    "copied as text": (npy(CUBE).replace(b"\n", b"\r\n"), "takes 96 bytes, but 97"),
    "two arrays": (npy(CUBE) * 2, "save just one array"),
    "sequence": (onnx.numpy_helper.from_list([CUBE], "x").SerializeToString(), "give a .npy or .npz file"),
    "short header": (npy(CUBE)[:40], "cut short"),
    "no shape": (with_header("{'descr': '<f4', 'fortran_order': False}"), "damaged"),
    "negative size": (with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "damaged"),
    "huge": (with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {(2**40,) * 2}}}"), "too large"),
    "future": (b"\x93NUMPY\x09" + npy(CUBE)[7:], "version 9"),
    "objects": (npy(np.array([{}])), "pickled"),
    "strings": (npy(np.array(["a"])), "strings"),
    "complex": (npy(np.array([1j])), "complex"),
    "records": (npy(np.zeros(1, [("a", "f4")])), "named fields"),
    "misshapen": (npy(CUBE.T), "has shape [4, 3, 2], but the model takes float32 [2, 3, 4]"),
    "short zip": (npz(x=CUBE)[:-30], "damaged or cut short"),
    "zip checksum": (flip_middle_byte(npz(x=random_floats(1000))), "damaged"),
    "other zip": (zip_of_text(), "not a NumPy array"),
    "short tensor": (onnx.numpy_helper.from_array(CUBE).SerializeToString()[:-5], "truncated"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_file(tenon, kind):
    content, expected = BAD_FILES[kind]
    assert expected in refusal(tenon, content)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tenon, save):
    assert_array_equal(read(tenon, npz(save, x=np.asfortranarray(CUBE, np.float64))), CUBE, strict=True)


def test_a_zip_made_by_the_finder(tenon):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in ("x.npy", npy(CUBE)), ("empty/", b""), ("__MACOSX/._x.npy", b"\0\5\x16\7"):
            archive.writestr(name, content)
    assert_array_equal(read(tenon, file.getvalue()), CUBE)


def test_npz_of_one_nameless_array(tenon):
    assert_array_equal(read(tenon, npz(arr_0=CUBE)), CUBE)


@pytest.mark.parametrize("array", [CUBE, np.arange(-1, 300), np.array(True), np.zeros((0, 2), np.float32)])
@pytest.mark.parametrize("raw", [True, False])
def test_onnx_tensor(tenon, array, raw):
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.helper.make_tensor("x", kind, array.shape, array.tobytes() if raw else array.ravel(), raw)
    assert_array_equal(read(tenon, tensor.SerializeToString(), array.dtype, array.shape), array, strict=True)


def test_bfloat16_is_read_and_saved_as_float32(tenon):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    expected = (CUBE / 7).astype(bfloat16).astype(np.float32)
    assert_array_equal(read(tenon, npy(CUBE / 7), bfloat16), expected, strict=True)


def test_an_output_listed_twice_is_saved_once(tenon):
    model = make_model([node("Neg", "x", "y")], {"x": CUBE}, ["y", "y"])
    assert_array_equal(tenon.run(model, {"x": CUBE}, "--target", "interp")["y"], -CUBE)
    assert zipfile.ZipFile(tenon.folder / "out.npz").namelist() == ["y.npy"]
