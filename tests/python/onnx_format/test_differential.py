"""Random layers, large enough to reach the tiled kernels, against ONNX Runtime.

A seed decides the attributes, the sizes, and which operands are constants. For odd seeds some sizes stay symbolic, and
one artifact runs at two shapes. The draws keep clear of what ONNX Runtime refuses or is known to get wrong.
"""

import numpy as np
import pytest
from helpers import assert_outputs_close, make_model, node, run_onnxruntime


class Free(int):
    """A size that may differ from run to run."""

    name: str


class Draw:
    """Builds a case. Everything but the free sizes, and the values of inputs, is the same for each `run`."""

    def __init__(self, seed, run):
        self.fixed = np.random.default_rng([0, seed])
        self.varying = np.random.default_rng([1 + run, seed])
        self.is_symbolic = seed % 2 == 1
        self.inputs, self.ports, self.constants = {}, {}, {}

    def int(self, lo, hi):
        return int(self.fixed.integers(lo, hi + 1))

    def ints(self, lo, hi, count):
        return [self.int(lo, hi) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def chance(self, probability=0.5):
        return self.fixed.random() < probability

    def axes(self, rank, least=1):
        chosen = self.fixed.permutation(rank)[: self.int(least, rank)]
        return [int(axis) - rank * self.int(0, 1) for axis in chosen]

    def width(self):
        """On and around the multiples of a vector and of a tile."""
        return self.pick(self.int(1, 7), self.int(8, 70), 16 * self.int(1, 6), 16 * self.int(1, 4) + self.pick(-1, 1))

    def free(self, name, lo, hi):
        if not (self.is_symbolic and self.chance(0.75)):
            return self.int(lo, hi)
        size = Free(self.varying.integers(lo, hi + 1))
        size.name = name
        return size

    def given(self, name, array, shape=None):
        self.inputs[name] = array
        self.ports[name] = (array.dtype, [getattr(size, "name", size) for size in shape or array.shape])
        return name

    def input(self, name, shape):
        return self.given(name, self.varying.standard_normal(shape, np.float32), shape)

    def constant(self, name, array):
        self.constants[name] = array
        return name

    def operand(self, name, array):
        """A constant, or the same values at run time."""
        return self.constant(name, array) if self.chance(0.65) else self.given(name, array)

    def weights(self, name, shape, scale=1.0):
        if any(isinstance(size, Free) for size in shape):
            return self.input(name, shape)
        return self.operand(name, scale * self.fixed.standard_normal(shape, np.float32))

    def with_epilogue(self, op, inputs, **attributes):
        """Often with something after it to fuse."""
        after = self.pick("Identity", "Relu", "Neg", "Abs")
        return [node(op, inputs, "layer", **attributes), node(after, "layer", "y")]


def draw_window(d, rank):
    """Also gives how many elements it covers on each axis."""
    size = [d.pick(1, 3, 3)] * rank if d.chance() else d.ints(1, 3 if rank == 3 else 5, rank)
    strides = [d.int(1, 2)] * rank if d.chance(0.7) else d.ints(1, 3, rank)
    dilations = d.ints(1, 3, rank) if d.chance(0.25) else [1] * rank
    pads = [k // 2 for k in size] * 2 if d.chance() else [d.int(0, k - 1) for k in size * 2]
    spans = [(k - 1) * gap + 1 for k, gap in zip(size, dilations, strict=True)]
    return {"kernel_shape": size, "strides": strides, "dilations": dilations, "pads": pads}, spans


def draw_picture(d, channels, least):
    slack = {1: 200, 2: 30, 3: 6}[len(least)]
    return d.input("x", [d.free("n", 1, 3), channels, *(d.free(f"s{i}", n, n + slack) for i, n in enumerate(least))])


def draw_channels(d):
    """The groups, and each one's inputs and outputs."""
    return d.pick(
        (1, d.width(), d.width()),
        (1, d.width(), d.width()),
        (d.width(), 1, d.pick(1, 1, 2)),
        (d.int(2, 4), d.int(1, 20), d.int(1, 20)),
    )


def maybe_same(d, window):
    fits = all(stride <= size for stride, size in zip(window["strides"], window["kernel_shape"], strict=True))
    if d.chance(0.25) and fits and max(window["dilations"]) == 1:
        del window["pads"]
        window["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")


def conv(d):
    window, spans = draw_window(d, d.pick(1, 2, 2, 2, 3))
    maybe_same(d, window)
    groups, ins, outs = draw_channels(d)
    inputs = [draw_picture(d, groups * ins, spans), d.weights("w", [groups * outs, ins, *window["kernel_shape"]])]
    if d.chance():
        inputs.append(d.weights("b", [groups * outs]))
    return d.with_epilogue("Conv", inputs, group=groups, **window)


def conv_transpose(d):
    window, spans = draw_window(d, d.pick(1, 2, 2, 3))
    groups, ins, outs = draw_channels(d)
    inputs = [draw_picture(d, groups * ins, spans), d.weights("w", [groups * ins, outs, *window["kernel_shape"]])]
    if d.chance():
        inputs.append(d.weights("b", [groups * outs]))
    extra = [d.int(0, stride - 1) for stride in window["strides"]]
    return d.with_epilogue("ConvTranspose", inputs, group=groups, output_padding=extra, **window)


def pool(d):
    window, spans = draw_window(d, d.pick(1, 2, 2, 3))
    x = draw_picture(d, d.width(), spans)
    if d.chance(0.15):
        return d.with_epilogue(d.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    maybe_same(d, window)
    if "pads" in window:
        window["ceil_mode"] = d.int(0, 1)
    op, more = d.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": d.int(0, 1)}), ("LpPool", {"p": 2}))
    return d.with_epilogue(op, x, **window, **more)


def matmul(d):
    rows, depth, columns = d.free("m", 1, 80), d.width() * d.pick(1, 1, 5), d.width() * d.pick(1, 1, 3)
    if d.chance(0.3):
        flips = {"transA": d.int(0, 1), "transB": d.int(0, 1)}
        a = d.input("a", [depth, rows] if flips["transA"] else [rows, depth])
        b = d.weights("b", [columns, depth] if flips["transB"] else [depth, columns])
        bias = d.weights("c", d.pick([], [columns], [1, columns], [rows, 1], [rows, columns]))
        return d.with_epilogue("Gemm", [a, b, bias], alpha=d.pick(1.0, 0.5), beta=d.pick(1.0, -2.0), **flips)
    if d.chance(0.3):
        depth, columns = d.free("k", 1, 100), d.free("columns", 1, 100)
    batch, heads = d.free("n", 1, 3), d.int(1, 4)
    a = d.pick([depth], [rows, depth], [batch, rows, depth], [batch, heads, rows, depth], [batch, 1, rows, depth])
    b = d.pick([depth], [depth, columns], [depth, columns], [batch, heads, depth, columns], [1, depth, columns])
    first, second = (d.input, d.weights) if d.chance(0.8) else (d.weights, d.input)
    return d.with_epilogue("MatMul", [first("a", a), second("b", b)])


def resize(d):
    mode = d.pick("nearest", "linear", "cubic")
    alignment = d.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    attributes = {"mode": mode, "coordinate_transformation_mode": alignment}
    if mode == "nearest":
        attributes["nearest_mode"] = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": d.pick(-0.75, -0.5), "exclude_outside": d.int(0, 1)}
    x = draw_picture(d, d.width(), [4, 4])
    # Rounding decides a nearest pixel at a tie, so there the scales are ones for which float32 is exact.
    if mode == "nearest" and alignment == "align_corners":
        attributes["coordinate_transformation_mode"] = "asymmetric"
    if mode == "nearest" or (alignment != "align_corners" and d.chance()):
        scales = [d.pick(0.5, 2, 2, 4) if mode == "nearest" else d.pick(0.5, 0.8, 1.5, 2, 3) for _ in range(2)]
        return d.with_epilogue("Resize", [x, "", d.operand("scales", np.float32([1, 1, *scales]))], **attributes)
    sizes = d.operand("sizes", np.int64(d.ints(2, 50, 2)))
    return d.with_epilogue("Resize", [x, "", "", sizes], axes=[2, 3], **attributes)


def draw_tensor(d):
    rank = d.int(1, 4)
    max_size = {1: 5000, 2: 200, 3: 50, 4: 20}[rank]
    return d.input("x", [d.free(f"s{axis}", 1, d.pick(4, max_size, max_size)) for axis in range(rank)]), rank


def reduction(d):
    x, rank = draw_tensor(d)
    axes = d.axes(rank)
    if d.chance(0.25):
        return d.with_epilogue(d.pick("Softmax", "LogSoftmax"), x, axis=axes[0])
    if d.chance(0.2):
        return [node(d.pick("ArgMax", "ArgMin"), x, "y", axis=axes[0], keepdims=d.int(0, 1))]
    op = d.pick("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    # A sum about zero would cancel, and leave only the difference in rounding.
    moved = node("Add", [x, d.constant("one", np.float32(1))], "moved")
    axes = d.constant("axes", np.int64(axes))
    return [moved, *d.with_epilogue(f"Reduce{op}", ["moved", axes], keepdims=d.int(0, 1))]


def slicing(d):
    x, rank = draw_tensor(d)
    axes = d.axes(rank)
    steps = [d.pick(1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [d.pick(0, d.int(0, 5), d.int(-30, 30)) if step > 0 else d.pick(-1, d.int(0, 30)) for step in steps]
    ends = [d.pick(2**62 if step > 0 else -(2**62), d.int(-30, 30)) for step in steps]
    limits = [d.operand("starts", np.int64(starts)), d.operand("ends", np.int64(ends))]
    cut = node("Slice", [x, *limits, d.constant("axes", np.int64(axes)), d.operand("steps", np.int64(steps))], "cut")
    then = d.pick(
        node("Transpose", "cut", "y", perm=d.fixed.permutation(rank).tolist()),
        node("Concat", "cut cut", "y", axis=axes[0]),
        node("Pad", "cut pads", "y"),
    )
    if then.op_type == "Pad":
        d.operand("pads", np.int64(d.ints(0, 3, 2 * rank)))
    return [cut, then]


def recurrent(d):
    op, gates, more = d.pick(("RNN", 1, {}), ("GRU", 3, {"linear_before_reset": d.int(0, 1)}), ("LSTM", 4, {}))
    direction = d.pick("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    steps, batch, width, size = d.free("steps", 1, 12), d.free("n", 1, 9), d.width(), d.width()
    inputs = [
        d.input("x", [steps, batch, width]),
        d.weights("w", [ways, gates * size, width], width**-0.5),
        d.weights("r", [ways, gates * size, size], 0.5 * size**-0.5),
        d.weights("b", [ways, 2 * gates * size]) if d.chance(0.8) else "",
        d.given("lengths", d.varying.integers(1, steps + 1, batch, np.int32), [batch]) if d.chance(0.4) else "",
        d.weights("h", [ways, batch, size]) if d.chance() else "",
    ]
    if op == "LSTM":
        inputs.append(d.weights("c", [ways, batch, size]) if d.chance() else "")
        inputs.append(d.weights("p", [ways, 3 * size], 0.5) if d.chance(0.3) else "")
    outputs = "y hidden memory" if op == "LSTM" else "y hidden"
    return [node(op, inputs, outputs, direction=direction, hidden_size=size, **more)]


def draw_case(family, seed, run):
    d = Draw(seed, run)
    nodes = family(d)
    return make_model(nodes, d.ports, list(nodes[-1].output), d.constants, opset=19), d


FAMILIES = [conv, conv_transpose, pool, matmul, resize, reduction, slicing, recurrent]
SEEDS = [pytest.param(seed, marks=[pytest.mark.full] if seed >= 2 else []) for seed in range(20)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_onnx_runtime(tenon, family, seed):
    model, first = draw_case(family, seed, 0)
    tenon.call("compile", tenon.save(model), "-o", "model.tenon")
    for d in [first, draw_case(family, seed, 1)[1]] if first.is_symbolic else [first]:
        got = tenon.run("model.tenon", d.inputs, "--threads", 2)
        assert_outputs_close(got, run_onnxruntime(model, d.inputs), 1e-4)
