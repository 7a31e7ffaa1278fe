"""Turns the networks into ONNX. PyTorch's own exporter needs packages that the machine may lack."""
# mypy: allow-subclassing-any, no-warn-return-any

import operator

import numpy as np
import torch
from networks import Attention, Decode, Network, Rows, Suppress
from onnx_writer import TYPES, Array, Graph
from torch import Tensor, fx, nn

TRUNK = "rows"  # a detector's tensor before top-k and NMS


class Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Attention | Rows | Decode | Suppress) or super().is_leaf_module(module, name)


def array(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


def columns(g: Graph, rows: str, start: int, stop: int = 1 << 30) -> str:
    return g.add("Slice", rows, [start], [stop], [1])


def attention(g: Graph, heads: int, queries: str, keys: str, values: str, dtype: str) -> str:
    def split(x: str, order: list[int]) -> str:
        return g.add("Transpose", g.add("Reshape", x, [0, 0, heads, -1]), perm=order)

    scores = g.add("MatMul", split(queries, [0, 2, 1, 3]), split(keys, [0, 2, 3, 1]))
    weights = g.add("Softmax", g.add("Mul", scores, np.array(Attention.HEAD_WIDTH**-0.5, dtype)))
    mixed = g.add("MatMul", weights, split(values, [0, 2, 1, 3]))
    return g.add("Reshape", g.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def decode(g: Graph, layer: Decode, rows: str) -> str:
    rows = g.add("Cast", rows, to=TYPES["float32"])
    centre = g.add("Add", array(layer.centres), g.add("Mul", columns(g, rows, 0, 2), array(layer.sizes)))
    half = g.add("Mul", g.add("Exp", columns(g, rows, 2, 4)), array(layer.sizes))
    logits = columns(g, rows, 4)
    score = g.add("Sigmoid", g.add("ReduceMax", logits, [1]))
    label = g.add("Cast", g.add("ArgMax", logits, axis=1), to=TYPES["float32"])
    g.node("Concat", [g.add("Sub", centre, half), g.add("Add", centre, half), score, label], [TRUNK], axis=1)
    return TRUNK


def suppress(g: Graph, layer: Suppress, rows: str) -> str:
    g.node("TopK", [g.add("Reshape", columns(g, rows, 4, 5), [-1]), [layer.candidates]], ["best_scores", "best"])
    rows = g.add("Gather", rows, "best")
    shift = g.add("Mul", columns(g, rows, 5), np.array(layer.CLASS_SPACING, np.float32))
    boxes = g.add("Unsqueeze", g.add("Add", columns(g, rows, 0, 4), shift), [0])
    scores = g.add("Unsqueeze", "best_scores", [0, 1])
    kept = g.add("NonMaxSuppression", boxes, scores, [layer.max_boxes], np.array([layer.OVERLAP], np.float32))
    return g.add("Gather", rows, g.add("Gather", kept, np.array(2, np.int64), axis=1))


def write_layer(g: Graph, layer: nn.Module, inputs: list[str], dtype: str) -> str:
    x, weights = inputs[0], [array(weight) for weight in layer.parameters()]
    match layer:
        case nn.Conv2d(stride=stride, padding=padding, groups=groups):
            return g.add("Conv", x, *weights, strides=list(stride), pads=2 * list(padding), group=groups)
        case nn.BatchNorm2d(running_mean=mean, running_var=variance, eps=epsilon):
            return g.add("BatchNormalization", x, *weights, array(mean), array(variance), epsilon=epsilon)
        case nn.MaxPool2d(kernel_size=size, stride=stride, padding=padding):
            return g.add("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[padding] * 4)
        case nn.AdaptiveAvgPool2d(output_size=1):
            return g.add("GlobalAveragePool", x)
        case nn.Linear():
            return g.add("Add", g.add("MatMul", x, weights[0].T), weights[1])
        case nn.LayerNorm(eps=epsilon):
            return g.add("LayerNormalization", x, *weights, epsilon=epsilon)
        case nn.Embedding():
            return g.add("Gather", weights[0], x)
        case nn.ReLU6():
            return g.add("Clip", x, np.array(0, dtype), np.array(6, dtype))
        case nn.ReLU() | nn.GELU() | nn.Flatten():
            return g.add(type(layer).__name__.capitalize(), x)
        case Attention():
            return attention(g, layer.heads, x, inputs[1], inputs[2], dtype)
        case Rows():
            return g.add("Reshape", g.add("Transpose", x, perm=[0, 2, 3, 1]), [-1, layer.columns])
        case Decode():
            return decode(g, layer, x)
        case Suppress():
            return suppress(g, layer, x)
    raise NotImplementedError(f"cannot export {layer}")


def export(network: Network) -> bytes:
    g, module = Graph(), network.module
    dtype = array(next(module.parameters())).dtype.name
    *steps, output = Tracer().trace(module).nodes
    names: dict[fx.Node, str] = {}
    for step in steps:
        inputs = [names[node] for node in step.all_input_nodes]
        if step.op == "placeholder":
            names[step] = "x"
        elif step.op == "get_attr":
            names[step] = g.constant(array(module.get_parameter(step.target)))
        elif step.op == "call_module":
            names[step] = write_layer(g, module.get_submodule(step.target), inputs, dtype)
        elif step.target is operator.add:
            names[step] = g.add("Add", *inputs)
        elif step.target is torch.cat:
            names[step] = g.add("Concat", *inputs, axis=0)
        else:
            raise NotImplementedError(f"cannot export {step.format_node()}")
    return g.model(array(network.example), names[output.args[0]])
