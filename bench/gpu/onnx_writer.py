"""Writes an ONNX model with nothing but NumPy. The numbers are the fields of onnx.proto."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Attribute = int | float | list[int]
TYPES = {"float32": 1, "int64": 7, "float16": 10}
OPSET, IR_VERSION = 20, 9


def varint(number: int) -> bytes:
    number %= 1 << 64
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def field(number: int, *values: int | float | str | bytes) -> bytes:
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [varint(number << 3), varint(value)]
        elif isinstance(value, float):
            parts += [varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(parts)


def attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, list):
        return field(1, name) + field(8, *value) + field(20, 7)
    return field(1, name) + (
        field(3, value) + field(20, 2) if isinstance(value, int) else field(2, value) + field(20, 1)
    )


class Graph:
    """One input, `x`, and one output, `y`. Values go by their names."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []

    def constant(self, value: Array | list[int]) -> str:
        array, name = np.array(value, np.int64) if isinstance(value, list) else value, f"constant{len(self.parts)}"
        described = field(1, *array.shape) + field(2, TYPES[array.dtype.name]) + field(8, name)
        self.parts.append(field(5, described + field(9, array.tobytes())))
        return name

    def node(self, op: str, inputs: list[str | Array | list[int]], outputs: list[str], **given: Attribute) -> None:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        attributes = field(5, *(attribute(*item) for item in given.items()))
        self.parts.append(field(1, field(1, *names) + field(2, *outputs) + field(4, op) + attributes))

    def add(self, op: str, *inputs: str | Array | list[int], **attributes: Attribute) -> str:
        name = f"{op}{len(self.parts)}"
        self.node(op, list(inputs), [name], **attributes)
        return name

    def model(self, example: Array, result: str) -> bytes:
        self.node("Identity", [result], ["y"])
        shape = field(1, *(field(1, size) for size in example.shape))
        x = field(1, "x") + field(2, field(1, field(1, TYPES[example.dtype.name]) + field(2, shape)))
        graph = b"".join([*self.parts, field(2, "network"), field(11, x), field(12, field(1, "y"))])
        return field(1, IR_VERSION) + field(7, graph) + field(8, field(2, OPSET))
