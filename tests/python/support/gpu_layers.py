"""Small models for each GPU template, and what NumPy or ONNX Runtime computes for them.

A case's 16-bit values are exact in its type, so only a kernel's own roundings are allowed for.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from helpers import assert_outputs_close, make_model, node, random_floats, run_onnxruntime
from packed_cases import nbits

F, H, B = np.float32, np.float16, ml_dtypes.bfloat16
LAST_PLACE = {F: 1e-5, H: 2**-11, B: 2**-8}


@dataclass
class Case:
    model: onnx.ModelProto
    runs: list  # a dict of inputs for each
    want: list
    tolerance: float = 1e-5

    def check(self, results):
        for got, want in zip(results, self.want, strict=True):
            widened = {name: array.astype(F) if array.dtype == H else array for name, array in got.items()}
            assert_outputs_close(widened, want, self.tolerance)


def layers(dtype, nodes, runs, outputs, weights=None, open_shapes=None, roundings=1):
    """`runs` and `weights` have shapes or arrays. NumPy's files cannot hold bfloat16, so such ports are float32."""

    def exact(tensors):
        made = {}
        for seed, (name, given) in enumerate(tensors.items()):
            array = random_floats(*given, seed=seed + len(given)) if isinstance(given, tuple) else np.asarray(given)
            made[name] = array.astype(dtype).astype(F) if array.dtype == F else array
        return made

    def narrowed(tensors):
        return {name: array.astype(dtype) if array.dtype == F else array for name, array in tensors.items()}

    def ports(tensors):
        return {name: (array.dtype, (open_shapes or {}).get(name, array.shape)) for name, array in tensors.items()}

    runs, weights, outputs = [exact(run) for run in runs], exact(weights or {}), outputs.split()
    want = [run_onnxruntime(make_model(nodes, ports(runs[0]), outputs, weights), run) for run in runs]
    tolerance = roundings * LAST_PLACE[dtype]
    if dtype is not B:
        runs = [narrowed(run) for run in runs]
        return Case(make_model(nodes, ports(runs[0]), outputs, narrowed(weights)), runs, want, tolerance)
    nodes = [node("Cast", f"wide_{name}", name, to=onnx.TensorProto.BFLOAT16) for name in runs[0]] + nodes
    nodes += [node("Cast", name, f"wide_{name}", to=onnx.TensorProto.FLOAT) for name in outputs]
    runs, want = ([{f"wide_{name}": array for name, array in each.items()} for each in lists] for lists in (runs, want))
    model = make_model(nodes, runs[0], dict.fromkeys(want[0], (F, None)), narrowed(weights), opset=22)
    return Case(model, runs, want, tolerance)


def dense(dtype, rows=70, depth=136, columns=72):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a bias", "b"), node("Add", "b skip", "c"), node("Relu", "c", "y")]
    run = {"x": (rows, depth), "skip": (rows, columns)}
    return layers(dtype, nodes, [run], "y", {"w": (depth, columns), "bias": (columns,)})


def ragged(dtype):
    """Sizes that fill no tile and no vector."""
    nodes = [node("MatMul", "a b", "matmul"), node("Conv", "x w", "features", pads=[1, 1, 1, 1])]
    run = {"a": (50, 77), "b": (77, 43), "x": (1, 19, 9, 11)}
    return layers(dtype, nodes, [run], "matmul features", {"w": (37, 19, 3, 3)})


def batched(dtype):
    """Each operand lies in memory both ways."""
    nodes = [node("Transpose", name, f"{name}t", perm=[0, 2, 1]) for name in "ab"]
    nodes += [node("MatMul", "a bt", "y"), node("MatMul", "at b", "z")]
    return layers(dtype, nodes, [{"a": (3, 40, 48), "b": (3, 40, 48)}], "y z")


def convolutions(dtype):
    nodes = [
        node("Conv", "x w1 b1", "a", pads=[3, 3, 3, 3], strides=[2, 2]),
        node("Relu", "a", "b"),
        node("Conv", "b w2", "c", pads=[1, 1, 1, 1]),
        node("Conv", "c w3", "d", pads=[1, 1, 1, 1], group=48),
        node("Conv", "d w4", "e", pads=[2, 0, 1, 2], dilations=[2, 1], group=2),
        node("Conv", "e w5", "y", strides=[2, 2]),
    ]
    weights = {
        "w1": (32, 3, 7, 7),
        "w2": (48, 32, 3, 3),
        "w3": (48, 1, 3, 3),
        "w4": (32, 24, 2, 3),
        "w5": (24, 32, 1, 1),
    }
    weights = {name: random_floats(*shape) / F(np.sqrt(np.prod(shape[1:]))) for name, shape in weights.items()}
    return layers(dtype, nodes, [{"x": (1, 3, 18, 14)}], "y", weights | {"b1": (32,)}, roundings=4)


def open_rows(dtype):
    """The same kernels decode a token and read a prompt, with a norm before them."""
    nodes = [node("LayerNormalization", "x gain", "n"), node("MatMul", "n w", "y")]
    runs = [{"x": (1, rows, 256)} for rows in (1, 3, 37, 2)]
    return layers(dtype, nodes, runs, "y", {"gain": (256,), "w": (256, 88)}, {"x": [1, "rows", 256]}, roundings=2)


def quantized():
    """Integer sums are exact, with padding that is not zero and zero points on both sides."""
    rng = np.random.default_rng(0)
    nodes = [
        node("ConvInteger", "x k1 zero", "sums", pads=[1, 1, 1, 1]),
        node("QLinearConv", "x step zero k2 step signed_zero wide_step zero", "a", strides=[2, 2]),
        node("ConvInteger", "a k3 zero", "later_sums", pads=[1, 1, 1, 1]),
        node("MatMulInteger", "rows k4 zero other_zero", "dense_sums"),
    ]
    shapes = {"k1": (24, 32, 3, 3), "k2": (64, 32, 1, 1), "k3": (40, 64, 3, 3)}
    constants = {name: rng.integers(-64, 64, shape, np.int8) for name, shape in shapes.items()}
    constants |= {"k4": rng.integers(0, 256, (160, 40), np.uint8), "zero": np.uint8(7), "other_zero": np.uint8(131)}
    constants |= {"signed_zero": np.int8(0), "step": F(1 / 64), "wide_step": F(1 / 16)}
    inputs = {"x": rng.integers(0, 256, (1, 32, 9, 7), np.uint8), "rows": rng.integers(0, 256, (35, 160), np.uint8)}
    model = make_model(nodes, inputs, ["sums", "later_sums", "dense_sums"], constants)
    return Case(model, [inputs], [run_onnxruntime(model, inputs)])


def packed(dtype, rows, bits=4, zeros=None, is_open=False):
    """The weights are rounded to 16 bits on their way to a matrix instruction."""
    model, inputs = nbits(bits, 32, zeros, k=512, n=44, rows=(rows,), dtype=dtype)
    if is_open:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    runs = [inputs, {"x": inputs["x"][:1]}] if is_open else [inputs]
    want = [{name: array.astype(F) for name, array in run_onnxruntime(model, run).items()} for run in runs]
    return Case(model, runs, want, 3 * LAST_PLACE[dtype])


def attention(dtype, sizes, width=64, group=1, is_open=False):
    """`sizes` has the queries and keys of each run. The mask is causal, and hides the first keys too."""
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "raw"),
        node("Mul", "raw scale", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    runs = []
    for queries, keys in sizes:
        ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
        mask = np.where((ahead > 0) | (np.arange(keys) < (keys - queries) // 2), F(-np.inf), F(0))
        cache = {name: random_floats(2, 1, keys, width, seed=ord(name)) for name in "kv"}
        runs.append({"q": (2, group, queries, width), "mask": mask} | cache)
    shapes = {"q": [2, group, "m", width], "mask": ["m", "n"]} | dict.fromkeys("kv", (2, 1, "n", width))
    return layers(dtype, nodes, runs, "y", {"scale": F(0.125)}, shapes if is_open else None, roundings=2)


def rows_and_copies(dtype):
    """Reductions along both axes, and small kernels that are merged into one."""
    nodes = [node("Softmax", "x", "a"), node("ReduceMax", "x first", "b"), node("Neg", "z", "c"), node("Abs", "x", "d")]
    nodes += [node("Concat", "z z", "e", axis=0), node("GlobalAveragePool", "p", "f")]
    run = {"x": (19, 520), "z": (7, 33), "p": (1, 40, 7, 7)}
    return layers(dtype, nodes, [run], "a b c d e f", {"first": np.array([0])})


CASES = {
    "dense float16": lambda: dense(H),
    "dense bfloat16": lambda: dense(B),
    "dense float32": lambda: dense(F),
    "deep float16": lambda: dense(H, 24, 2056, 40),
    "deep float32": lambda: dense(F, 24, 1032, 40),
    "vector float16": lambda: dense(H, 1, 1048, 77),
    "vector float32": lambda: dense(F, 2, 333, 41),
    "ragged float16": lambda: ragged(H),
    "ragged float32": lambda: ragged(F),
    "batched float16": lambda: batched(H),
    "convolutions float16": lambda: convolutions(H),
    "convolutions float32": lambda: convolutions(F),
    "open rows float16": lambda: open_rows(H),
    "open rows float32": lambda: open_rows(F),
    "int8": quantized,
    "int4 vector float16": lambda: packed(H, 1),
    "int4 vector float32": lambda: packed(F, 3, zeros="packed"),
    "int8 vector float16": lambda: packed(H, 2, bits=8),
    "int4 matrix float16": lambda: packed(H, 40, zeros="packed"),
    "open int4 float32": lambda: packed(F, 21, is_open=True),
    "attention float16": lambda: attention(H, [(37, 83)]),
    "attention float32": lambda: attention(F, [(21, 70)], width=40),
    "wide attention float16": lambda: attention(H, [(64, 64)], width=128),
    "decoding float16": lambda: attention(H, [(1, 300)], group=4),
    "open attention float16": lambda: attention(H, [(1, 1), (20, 20), (1, 150), (3, 70)], group=2, is_open=True),
    "open attention float32": lambda: attention(F, [(1, 5), (20, 33), (1, 150)], width=32, group=3, is_open=True),
    "rows float16": lambda: rows_and_copies(H),
    "rows float32": lambda: rows_and_copies(F),
}
