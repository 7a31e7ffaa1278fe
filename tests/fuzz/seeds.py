"""What each fuzzer starts from: valid inputs, mostly those of the other tests."""

import base64
import io
import json
import struct
import sys
import tarfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS / "python" / folder) for folder in ("support", "cli", "onnx_format")]


def onnx_models():
    """ONNX's node tests, as they are, and with the inputs after the first made constants, and with all of them."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        model, (inputs, _) = case.model, case.data_sets[0]
        yield model.SerializeToString()
        if not all(isinstance(array, np.ndarray | np.generic) and array.dtype != object for array in inputs):
            continue
        for kept in (1, 0):
            while len(model.graph.input) > kept:
                name = model.graph.input.pop().name
                model.graph.initializer.append(onnx.numpy_helper.from_array(inputs[len(model.graph.input)], name))
            yield model.SerializeToString()
    yield from onnx_oddities()
    yield from onnx_packed_weights()
    yield from onnx_old_and_classical()
    yield from onnx_runtime_operators()


def onnx_old_and_classical():
    """The node tests have no opset below 7, and few operators of ai.onnx.ml."""
    from ml_models import one_of_each
    from onnx_cases import one_node
    from test_onnx_legacy import DROPPED_ATTRIBUTES, OTHER_FORMS, ROW, X

    cases = [*one_of_each().values(), one_node("Mul", {"a": X, "b": ROW}, 6, broadcast=1, axis=1)]
    cases += [one_node("Split", {"x": X, "sizes": np.float32([1, 2])}, 1, outputs="a b", axis=1)]
    cases += [one_node(op, inputs, 1, **kept, **lost) for op, inputs, kept, lost in DROPPED_ATTRIBUTES]
    cases += [one_node(op, inputs, opset, **attributes) for op, opset, inputs, attributes, _ in OTHER_FORMS]
    yield from with_and_without_inputs(cases)


def onnx_runtime_operators():
    """The node tests have none of com.microsoft."""
    from microsoft_cases import CASES, GPU_CASES

    return with_and_without_inputs([*CASES.values(), *GPU_CASES])


def with_and_without_inputs(cases):
    for model, feed in cases:
        yield model.SerializeToString()
        del model.graph.input[:]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feed.items())
        yield model.SerializeToString()


def onnx_packed_weights():
    from packed_cases import CASES

    for model, _ in CASES.values():
        yield model.SerializeToString()


def onnx_oddities():
    """What no node test has."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "own": 1]>
        g (float[n, 4] x) => (float[n, 4] y) { h = own.leaky <slope = 0.5> (x)  y = Add(h, sparse) }
        <domain: "own", opset_import: ["": 18]>
        leaky <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""")
    values = onnx.helper.make_tensor("sparse", onnx.TensorProto.FLOAT, [2], [1, 2])
    indices = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [2], [0, 3])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    yield model.SerializeToString()
    values = model.graph.sparse_initializer[0].values
    values.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "data", "offset": "0", "length": "8"}.items():
        values.external_data.add(key=key, value=value)
    yield model.SerializeToString()


def pytorch_models():
    with tarfile.open(TESTS / "cases/pytorch/cases.tar.xz") as archive:
        yield from (archive.extractfile(member).read() for member in archive if member.name.endswith((".pt2", ".json")))


def tflite_models():
    from tflite_recent import MODELS, noise
    from tflite_signatures import counter

    yield noise(seed=1).bytes()
    yield counter().bytes()
    yield from (model.bytes() for model, _ in MODELS.values())
    with tarfile.open(TESTS / "cases/tflite/cases.tar.gz") as archive:
        yield from (archive.extractfile(member).read() for member in archive if member.name.endswith(".tflite"))


def tensorflow_models():
    from graphdef import stored_cases

    return (model for model, _ in stored_cases().values())


def mxnet_models():
    from mxnet_files import TYPES, load_cases

    for case in load_cases()["operators"].values():
        for node in case["symbol"]["nodes"]:
            if given := node["op"] == "null" and case["inputs"].get(node["name"]):
                node["attrs"] = {"__shape__": str(given["shape"]), "__dtype__": str(TYPES.index(given["type"]))}
        params = b"\0" + base64.b64decode(case["params"]) if case["params"] else b""
        yield json.dumps(case["symbol"], separators=",:").encode() + params


def numbers(*values):
    return struct.pack(f"<{len(values)}q", *values)


def artifacts():
    """A released one, whole, and with its other sections cut down. The fuzzer corrects the checksums."""
    whole = (TESTS / "cases/released/format_1.tenon").read_bytes()
    yield whole
    (count,) = struct.unpack_from("<I", whole, 12)
    kind, _, size = struct.unpack_from("<IIQ", whole, 24)
    assert kind == 1, "the manifest comes first"
    manifest = whole[32 + 16 * count :][:size]

    def assembled(sections):
        table = b"".join(struct.pack("<IIQ", kind, kind >= 9, len(data)) for kind, data in sections.items())
        blocks = [whole[:12] + struct.pack("<I", len(sections)), table, *sections.values()]
        return b"".join(block + bytes(8) for block in blocks)

    yield assembled({1: manifest})
    yield assembled({1: manifest, 2: b"code", 3: b"weights", 9: b"optional"})
    yield assembled({1: manifest, 16: assembled({1: manifest, 17: b"second\0"}), 17: b"first\0", 18: b"key\0value\0"})


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def arrays():
    for dtype in ["?", "i1", "<u2", ">i4", "<i8", "<f2", ">f4", "<f8", "<c8", "U2", [("a", "<f4")]]:
        for shape, order, version in [((), "C", 1), ((2, 3), "F", 1), ((1, 0, 2), "C", 2), ((3,), "C", 3)]:
            yield saved(np.lib.format.write_array, np.ones(shape, dtype, order), (version, 0))


def other_inputs():
    from test_cli_sounds import pcm

    picture = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3))
    exif = Image.Exif()
    exif[0x112] = 6
    for mode in ["RGB", "RGBA", "P", "L", "1"]:
        for kind in ["BMP", "PNG", "WEBP", "TIFF", "GIF", *["JPEG"] * (mode in ("RGB", "L"))]:
            yield b"\0" + saved(picture.convert(mode).save, kind, exif=exif)
    for mode, compression in ("CMYK", "packbits"), ("LA", "tiff_lzw"), ("RGB", "jpeg"), ("1", "group4"):
        yield b"\0" + saved(picture.convert(mode).save, "TIFF", compression=compression)
    for kind in "WEBP", "GIF":
        yield b"\0" + saved(picture.save, kind, save_all=True, append_images=[picture.rotate(90)], lossless=True)
    for width, channels in (1, 1), (2, 2), (3, 1):
        yield b"\0" + pcm(np.arange(24, dtype=np.uint8), width, channels)
    for save in (np.savez, np.savez_compressed):
        yield b"\1" + saved(save, a=np.arange(3), b=np.ones((2, 2), np.float32))
    for dtype in ["FLOAT", "INT64", "BOOL", "FLOAT16", "INT4"]:
        yield b"\2" + onnx.helper.make_tensor("t", getattr(onnx.TensorProto, dtype), [2, 1], [1, 0]).SerializeToString()
    for text in ["cat\ndog\r\nzèbre 🦓\n", "background\na\nb\nc", "0 a\n1: b\n5, c\n"]:
        for encoding in ["utf-8-sig", "utf-16"]:
            yield from (reader + text.encode(encoding) for reader in (b"\3", b"\4"))


def targets():
    sizes = {"INP_WIDTH": 3, "WGT_WIDTH": 3, "ACC_WIDTH": 5, "BATCH": 0, "BLOCK": 4}
    sizes |= {"UOP_BUFF_SIZE": 15, "INP_BUFF_SIZE": 15, "WGT_BUFF_SIZE": 18, "ACC_BUFF_SIZE": 17}
    texts = [
        json.dumps({f"LOG_{name}": size for name, size in sizes.items()}),
        "cpu -mcpu=haswell -mattr=+fma,-avx2",
        "llvm -mcpu=skylake-avx512 -mattr=+avx512vnni --model=x -keys=cpu",
        "llvm -device=arm_cpu -mtriple=armv7l-linux-gnueabihf -mattr=+neon,+vfp4 -mfloat-abi=hard",
        "llvm -target=arm64-linux-gnu -mattr=+dotprod",
        "opencl -device=mali\nllvm -mtriple=aarch64-linux-gnu",
        "cuda -arch=sm_90a",
        "metal",
        "vta -config=1x16_i8w8a32_15_15_18_17\ncpu -mcpu=native",
        "interp -device=vta -model=pynq",
        "!c -mcpu=cortex-m55",
    ]
    return (text.encode() for text in texts)


def records():
    record = {"version": 1, "verdict": "kept", "ratio": 0.875, "kernel": "conv 3x3", "target": "cpu -mcpu=haswell"}
    record |= {"l2_bytes": 1 << 19, "threads": 2, "knobs": {"method": "winograd", "rows": 6, "patch_width": 4}}
    yield json.dumps(record).encode()
    yield f"{json.dumps(record)}\r\n\n{json.dumps(record | {'verdict': 'no gain', 'knobs': {}})}\n".encode()


def generator_configs():
    whisper = {"decoder_start_token_id": 9, "eos_token_id": 8, "forced_decoder_ids": [[1, None], [2, 7]]}
    whisper |= {"suppress_tokens": [1, 2], "begin_suppress_tokens": [3], "max_target_positions": 448}
    nested = {"text_config": {"max_position_embeddings": 64, "num_key_value_heads": 2}, "forced_bos_token_id": 0}
    parts = {part: {"filename": f"{part}.onnx", "head_size": 16} for part in ("decoder", "encoder", "embedding")}
    genai = {"model": {"context_length": 96, "eos_token_id": [2, 5], **parts}}
    return (json.dumps(config).encode() for config in (whisper, nested, genai, {"mixes_tokens": True, "a": 1e999}))


def conversations():
    """See docs/protocol.md. Toy 0 takes float32[2, 3] and gives that and a scalar; toy 1 takes and gives int64[n]."""
    hello, close, wait, welcome, failed, done, load, missing, upload, loaded, run, result, unload = range(1, 14)

    def frame(kind, *parts):
        return numbers(kind, sum(map(len, parts))) + b"".join(parts)

    def text(*words):
        return b"".join(numbers(8) + word.encode().ljust(8, b"_") for word in words)

    inputs = [numbers(1, 2, 3) + bytes(24) + numbers(0), numbers(1, 3, 1, 2, 3)]
    outputs = [numbers(2, 3) + bytes(28), numbers(3, 10, 20, 30)]
    report = frame(welcome, text("0.1", "x86", "avx"), numbers(2, 1), text("a", "b", "c", "d"), numbers(*[1] * 7))
    for toy in (0, 1):
        requests = frame(hello, numbers(1, 1), text("key")) + frame(load, numbers(toy, 0, 0, 0, 1, -1, 0))
        requests += frame(run, numbers(0, 2, toy), inputs[toy]) + frame(unload, numbers(0))
        yield numbers(0) + requests
        yield numbers(0) + requests + frame(upload, bytes(64)) + frame(load, numbers(9, 9, 9, 9, 1, 0, 1))
        start = (
            report + frame(missing) + frame(done) + frame(loaded, numbers(0, 1), text("cpu")) + frame(wait, numbers(0))
        )
        answers = [frame(result, numbers(*[5] * runs, 1, 0, 1, 2), outputs[toy]) for runs in (1, 2)]
        yield numbers(5 + 2 * toy) + start + b"".join(answers) + frame(done)
        yield numbers(1 + 2 * toy) + start + b"".join(frame(end, numbers(7, 0), text("why")) for end in (failed, close))


def exchanges():
    """See src/boards/firmware/protocol.h."""

    def pieces(*payloads):
        return b"".join(bytes([len(fields) + 2, kind, i + 1]) + fields for i, (kind, fields) in enumerate(payloads))

    hello, write, read, run, resume = range(1, 6)
    greeting, done, paused, finished, fault, damaged = range(0x81, 0x87)
    for first in (b"\0\0", b"\1\0", b"\0\1"):
        asks = [
            (hello, b""),
            (write, bytes(4) + first),
            (run, b"\1"),
            *[(resume, b"")] * 3,
            (read, bytes(4) + b"\x08\0"),
        ]
        yield b"\0" + pieces(*asks)
    start = [(greeting, struct.pack("<II", 1, 25000000) + b"0123456789abcdefmps2-an500")] * 2 + [(done, b"")] * 2
    ends = [(finished, struct.pack("<Iqqq", status, 99, 7, 4)) for status in (0, 1)]
    for end in [*ends, (fault, struct.pack("<5I", 3, 0, 64, 8, 1)), (damaged, b"")]:
        yield b"\3" + pieces(*start, (paused, struct.pack("<Iq", 0, 50)), end, (done, bytes(8)))


def tensor_expressions():
    """Without their magic numbers, which the fuzzer adds."""
    for path in sorted((TESTS / "cases/te").glob("*.te")):
        yield path.read_bytes().partition(b"\x1a\n")[2]


SEEDS = {
    "onnx": onnx_models,
    "tflite": tflite_models,
    "tensorflow": tensorflow_models,
    "mxnet": mxnet_models,
    "pytorch": pytorch_models,
    "te": tensor_expressions,
    "artifact": artifacts,
    "npy": arrays,
    "inputs": other_inputs,
    "target": targets,
    "records": records,
    "generator": generator_configs,
    "remote": conversations,
    "uart": exchanges,
}
