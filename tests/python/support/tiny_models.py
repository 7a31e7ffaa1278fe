"""Small models for microcontrollers. Each is (its file's bytes, inputs, the outputs that they should give)."""

import math

import numpy as np
from helpers import make_model, node, random_floats, run_onnxruntime
from tflite_writer import RELU, SAME, VALID, Model


def from_onnx(model, inputs):
    return model.SerializeToString(), inputs, run_onnxruntime(model, inputs)


def perceptron(seed=0):
    sizes = {"w1": (19, 33), "b1": (33,), "w2": (33, 5), "b2": (5,)}
    constants = {name: random_floats(*shape, seed=seed + i) / 3 for i, (name, shape) in enumerate(sizes.items())}
    nodes = [
        node("Gemm", "x w1 b1", "h", name="hidden"),
        node("Relu", "h", "r", name="relu"),
        node("Gemm", "r w2 b2", "logits", name="classifier"),
        node("Softmax", "logits", "y", name="softmax"),
    ]
    inputs = {"x": random_floats(1, 19, seed=9)}
    return from_onnx(make_model(nodes, inputs, ["y"], constants), inputs)


def lstm():
    sizes = {"w": (1, 24, 5), "r": (1, 24, 6), "b": (1, 48)}
    constants = {name: random_floats(*shape, seed=i) / 2 for i, (name, shape) in enumerate(sizes.items())}
    inputs = {"x": random_floats(9, 1, 5, seed=9)}
    nodes = [node("LSTM", "x w r b", "y last", hidden_size=6, name="lstm")]
    return from_onnx(make_model(nodes, inputs, ["y", "last"], constants), inputs)


def float_cnn():
    """Channels first, with groups, dilation, uneven padding, a branch, and sizes that leave every tile a remainder."""
    sizes = {"w1": (10, 3, 3, 2), "w2": (10, 1, 3, 3), "w3": (10, 5, 1, 3), "w4": (7, 20, 1, 1), "b": (10,)}
    constants = {name: random_floats(*shape, seed=i) / 3 for i, (name, shape) in enumerate(sizes.items())}
    nodes = [
        node("Conv", "x w1 b", "a", pads=[1, 0, 2, 1], strides=[2, 1]),
        node("Relu", "a", "r"),
        node("Conv", "r w2 b", "d", pads=[2, 1, 2, 1], dilations=[2, 1], group=10),
        node("Conv", "d w3", "g", pads=[0, 1, 0, 1], group=2),
        node("Add", "g r", "s"),
        node("Concat", "s d", "both", axis=1),
        node("Conv", "both w4", "p"),
        node("MaxPool", "p", "y", kernel_shape=[2, 2], pads=[0, 1, 1, 0]),
    ]
    inputs = {"x": random_floats(2, 3, 9, 7, seed=9)}
    return from_onnx(make_model(nodes, inputs, ["y"], constants), inputs)


def rescale(x, multiplier):
    """TFLite's fixed-point multiplication: the product's ties go up, and the shift's away from zero."""
    fraction, exponent = math.frexp(multiplier)
    high = ((x.astype(np.int64) << max(exponent, 0)) * math.floor(fraction * 2**31 + 0.5) + 2**30) >> 31
    places = max(-exponent, 0)
    return np.sign(high) * ((np.abs(high) + (1 << places >> 1)) >> places)


class Int8Network:
    """Writes a TFLite model a layer at a time, and works out in NumPy what each gives."""

    def __init__(self, seed, *shape):
        self.random = np.random.default_rng(seed)
        self.model = Model()
        self.input = self.model.input(
            self.random_int8(*shape), (0.0625, int(self.random.integers(-128, 128))), name="x"
        )
        self.values = {self.input: self.model.examples["x"]}

    def random_int8(self, *shape):
        return self.random.integers(-127, 128, shape, np.int8)

    def centered(self, x):
        return self.values[x].astype(np.int64) - x.quantization[1]

    def finish(self, kind, inputs, scale, steps, relu, **options):
        zero = -128 if relu and self.random.random() < 0.7 else int(self.random.integers(-40, 40))
        y = self.model.op(kind, *inputs, to=("int8", (scale, zero)), activation=RELU if relu else 0, **options)
        self.values[y] = np.clip(steps + zero, zero if relu else -128, 127).astype(np.int8)
        return y

    def weighted_layer(self, kind, x, weights, axis, sums, relu, **options):
        """The output's scale is a power of 2 that makes it span most of the int8 range."""
        scales = self.random.uniform(0.002, 0.008, sums.shape[-1]).astype(np.float32)
        bias = self.random.integers(-3000, 3000, len(scales), np.int32)
        sums = sums + bias
        scale = 2.0 ** round(math.log2(np.abs(sums * scales).max() * x.quantization[0] / 160))
        steps = np.stack(
            [rescale(sums[..., i], x.quantization[0] * float(s) / scale) for i, s in enumerate(scales)], -1
        )
        inputs = [x, self.model.constant(weights, (scales, 0, axis)), bias]
        return self.finish(kind, inputs, scale, steps, relu, **options)

    def conv(self, x, channels, size, stride=1, dilation=1, padding=SAME, relu=True):
        """With no number of channels it is depthwise."""
        values, pads = self.centered(x), [(0, 0)]
        spans = [(n - 1) * dilation + 1 for n in size]
        for extent, span in zip(values.shape[1:3], spans, strict=True):
            total = max((-(-extent // stride) - 1) * stride + span - extent, 0) if padding == SAME else 0
            pads.append((total // 2, total - total // 2))
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, [*pads, (0, 0)]), spans, (1, 2))
        windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
        weights = self.random_int8(channels or 1, *size, values.shape[3])
        sums = np.einsum("nyxchw,ohwc->nyxo" if channels else "nyxchw,ohwc->nyxc", windows, weights.astype(np.int64))
        steps = {"stride_h": stride, "stride_w": stride, "dilation_h": dilation, "dilation_w": dilation}
        kind, axis = ("CONV_2D", 0) if channels else ("DEPTHWISE_CONV_2D", 3)
        return self.weighted_layer(kind, x, weights, axis, sums, relu, padding=padding, **steps)

    def dense(self, x, features):
        rows = self.centered(x).reshape(len(self.values[x]), -1)
        weights = self.random_int8(features, rows.shape[1])
        return self.weighted_layer("FULLY_CONNECTED", x, weights, 0, rows @ weights.T.astype(np.int64), relu=False)

    def add(self, a, b, relu=True):
        unit = 2 * max(a.quantization[0], b.quantization[0])
        total = sum(rescale(self.centered(x) << 20, x.quantization[0] / unit) for x in (a, b))
        scale = float(np.float32(0.7 * unit))
        return self.finish("ADD", [a, b], scale, rescale(total, unit / (2**20 * scale)), relu)

    def case(self):
        return self.model.bytes(), self.model.examples, {y.name: self.values[y] for y in self.model.unread}


def int8_cnn():
    net = Int8Network(0, 1, 11, 9, 3)
    first = net.conv(net.input, 16, (3, 3), stride=2)
    block = net.conv(net.conv(first, None, (3, 3)), 16, (1, 1), relu=False)
    net.dense(net.conv(net.add(first, block), 7, (2, 3), padding=VALID), 10)
    return net.case()


def random_int8_cnn(seed):
    """A chain, so that its tensors overlap, of layers of any size."""
    random = np.random.default_rng(seed)
    net = Int8Network(seed, random.integers(1, 3), *random.integers(7, 15, 2), random.choice([1, 3, 4, 8]))
    x = net.input
    for _ in range(5):
        size, dilation = tuple(random.integers(1, 5, 2)), int(random.choice([1, 1, 2]))
        fits = min(net.values[x].shape[1:3]) > max(size) * dilation
        channels = random.choice([0, 0, 0, 2, 5, 8, 16, 18, 32])
        padding, relu = VALID if fits and random.random() < 0.3 else SAME, random.random() < 0.6
        y = net.conv(x, channels, size, int(random.choice([1, 1, 1, 2])), dilation, padding, relu)
        x = net.add(x, y, relu) if net.values[x].shape == net.values[y].shape else y
    return net.case()
