"""Writing MXNet's two files without MXNet, and keeping cases that it computed. This needs only NumPy."""

import json
import lzma
import struct
from pathlib import Path

import numpy as np

CASES = Path(__file__).resolve().parents[2] / "cases/mxnet/cases.json.xz"
TYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
YOLO = "models/mxnet/noweights_mobileface_yolov3-symbol.json"


def pack(array):
    words = [str(item) for item in array.astype(np.uint8 if array.dtype == bool else array.dtype).flat]
    return {"type": array.dtype.name, "shape": array.shape, "values": " ".join(words)}


def unpack(packed):
    number = float if packed["type"].startswith("float") else int
    return np.array([number(word) for word in packed["values"].split()], packed["type"]).reshape(packed["shape"])


def unpack_all(arrays):
    return {name: unpack(packed) for name, packed in arrays.items()}


def load_cases():
    return json.loads(lzma.decompress(CASES.read_bytes()))


def array_bytes(array, layout=2):
    """Layout 0 has no magic number, 1 has 64-bit sizes, 2 a kind of storage, and 3 NumPy's shapes."""
    magic = struct.pack("<I", 0xF993FAC7 + layout) if layout else b""
    storage = struct.pack("<i", 0) if layout >= 2 else b""
    shape = struct.pack(f"<I{array.ndim}{'q' if layout else 'I'}", array.ndim, *array.shape)
    return magic + storage + shape + struct.pack("<iii", 1, 0, TYPES.index(array.dtype.name)) + array.tobytes()


def params_bytes(arrays, layout=2):
    parts = [struct.pack("<QQQ", 0x112, 0, len(arrays)), *(array_bytes(array, layout) for array in arrays.values())]
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays]
    return b"".join([*parts, struct.pack("<Q", len(names)), *names])


def make_symbol(*layers, heads=None):
    """A layer is (name, op, "its inputs' names", attributes). A name that no layer has yet becomes a variable."""
    nodes, number_of = [], {}

    def entry(name):
        name, _, index = name.partition(":")
        if name not in number_of:
            number_of[name] = len(nodes)
            nodes.append({"op": "null", "name": name, "inputs": []})
        return [number_of[name], int(index or 0), 0]

    for name, op, inputs, attributes in layers:
        entries = [entry(word) for word in inputs.split()]
        number_of[name] = len(nodes)
        nodes.append({"op": op, "name": name, "attrs": {k: str(v) for k, v in attributes.items()}, "inputs": entries})
    heads = [entry(name) for name in heads or [layers[-1][0]]]
    variables = [i for i, node in enumerate(nodes) if node["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": variables, "heads": heads, "attrs": {"mxnet_version": ["int", 10901]}}


def write_model(folder, symbol, params=None):
    """The weights are arrays by name, or a file's bytes."""
    path = folder / "model-symbol.json"
    path.write_text(json.dumps(symbol, indent=1))
    if params is not None:
        (folder / "model-0000.params").write_bytes(params if isinstance(params, bytes) else params_bytes(params))
    return path


def seeded_yolo(shapes):
    """Two pictures, and weights that keep the layers' magnitudes steady, so that the scores differ."""
    random = np.random.RandomState(3)
    weights = {}
    for name, shape in shapes.items():
        noise = random.uniform(-1, 1, shape)
        if name.endswith("weight"):
            noise *= np.sqrt(3.5 / np.prod(shape[1:]))
        elif name.endswith(("var", "gamma", "scale")):
            noise = 1 + noise / 4
        elif "anchor" in name:
            noise = 40 + 20 * noise
        elif "offset" in name:
            noise = np.indices(shape[2:4])[::-1].transpose(1, 2, 0).reshape(shape)
        else:
            noise /= 8
        weights[name] = noise.astype(np.float32)
    return {"data": random.uniform(-1, 1, (2, 128, 160, 3)).astype(np.float32)}, weights
