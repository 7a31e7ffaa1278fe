"""The stored TensorFlow cases, and just enough of a GraphDef writer to make graphs that TensorFlow would not."""

import functools
import io
import lzma
import struct

import numpy as np
from helpers import ROOT

TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "string": 7, "int64": 9, "bool": 10}
TYPES |= {"uint16": 17, "float16": 19, "uint32": 22, "uint64": 23}


@functools.cache
def stored(family):
    """See tests/cases/tensorflow/make_cases.py."""
    packed = (ROOT / f"tests/cases/tensorflow/{family}.npz.xz").read_bytes()
    return dict(np.load(io.BytesIO(lzma.decompress(packed))))


@functools.cache
def stored_cases():
    """Maps each name to its model's bytes and its runs, which are {"in": arrays, "out": arrays}."""
    cases = {}
    for key, array in (stored("operators") | stored("control")).items():
        name, *rest = key.split("|")
        if rest == ["model"]:
            cases[name] = array.tobytes(), {}
        else:
            cases[name][1].setdefault(rest[0], {"in": {}, "out": {}})[rest[1]][rest[2]] = array
    return {name: (model, list(runs.values())) for name, (model, runs) in cases.items()}


def write(tenon, *nodes):
    (tenon.folder / "model.pb").write_bytes(b"".join(nodes))
    return "model.pb"


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    payload = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def fields_of(model):
    """Of a message whose fields all have a length, and a number below 16."""
    fields, at = [], 0
    while at < len(model):
        size = end = 0
        while model[at + 1 + end] > 127:
            end += 1
        for byte in reversed(model[at + 1 : at + 2 + end]):
            size = size * 128 + byte % 128
        fields.append(model[at : at + 2 + end + size])
        at += len(fields[-1])
    return fields


def payload(whole_field):
    return whole_field[next(at for at in range(1, 11) if whole_field[at] < 128) + 1 :]


def shape(sizes):
    return b"".join(field(2, field(1, size)) for size in sizes)


def attribute(value):
    """Bytes are an AttrValue already. A tuple is a shape."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, list):
        return field(1, b"".join(field(3, item) for item in value))
    if isinstance(value, tuple):
        return field(7, shape(value))
    return field({str: 2, int: 3, float: 4, bool: 5}[type(value)], value)


def dtype(name):
    return field(6, TYPES[name])


def function_name(name):
    return field(10, field(1, name))


def node(name, op, inputs="", *, number=1, **attributes):
    """A graph is its nodes, one after another. In a function, their field's number is 3."""
    entries = [field(5, field(1, key) + field(2, attribute(value))) for key, value in attributes.items()]
    return field(number, b"".join([field(1, name), field(2, op), *(field(3, x) for x in inputs.split()), *entries]))


def placeholder(name, sizes, kind="float32"):
    return node(name, "Placeholder", dtype=dtype(kind), shape=tuple(sizes))


def constant(name, values, kind="float32", sizes=None):
    array = np.asarray(values, kind)
    tensor = (
        field(1, TYPES[kind]) + field(2, shape(array.shape if sizes is None else sizes)) + field(4, array.tobytes())
    )
    return node(name, "Const", dtype=dtype(kind), value=field(8, tensor))


def library(name, body, result):
    """Of one function, from `x` to the tensor `result`."""
    signature = field(1, name) + field(2, field(1, "x")) + field(3, field(1, "y"))
    return field(2, field(1, field(1, signature) + body + field(4, field(1, "y") + field(2, result))))
