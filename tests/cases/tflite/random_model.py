"""What the cases share."""

from functools import partial

import numpy as np
from tflite_writer import Model

CASES = {}
BYTES, QUANTIZED = ["int8", "uint8"], ["int8", "uint8", "int16"]


def case(*variants):
    """Registers a function that builds a model: once, or once for each variant, which it is then given."""

    def register(build):
        for variant in variants:
            CASES[f"{build.__name__}_{variant}"] = partial(lambda v, model: build(model, v), variant)
        if not variants:
            CASES[build.__name__] = build
        return build

    return register


class RandomModel(Model):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.uses_reference = True  # otherwise, TFLite's usual kernels
        self.clearings = []  # functions that zero the parts of the outputs that TFLite never writes

    def array(self, dtype, *shape):
        """Floats have few bits, so that the archive stays small."""
        if dtype == "bool":
            return self.random.random(shape) < 0.5
        if dtype.startswith("float"):
            return np.asarray(self.random.integers(-48, 49, shape) / 16, dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in QUANTIZED else (-20, 20)
        return self.random.integers(low, high, shape, endpoint=True).astype(dtype)

    def quantization(self, dtype, reach=3.0):
        """A type and a quantization for it that spans about -reach to reach."""
        if dtype not in QUANTIZED:
            return dtype, None
        scale = reach * self.random.uniform(0.7, 1.4) / (32768 if dtype == "int16" else 128)
        return dtype, (scale, 0 if dtype == "int16" else int(self.random.integers(-40, 40)) + 128 * (dtype == "uint8"))

    def data(self, dtype, *shape, reach=3.0):
        return self.input(self.array(dtype, *shape), self.quantization(dtype, reach)[1])

    def every_value(self, dtype, reach=3.0):
        """For int16, both ends and a sample."""
        values = np.arange(-128, 128).astype(dtype)
        if dtype == "int16":
            values = np.concatenate([np.array([-32768, -1, 0, 1, 32767], dtype), self.array(dtype, 123)])
        return self.input(values, self.quantization(dtype, reach)[1])

    def weights(self, dtype, *shape, axis=None, reach=0.5):
        """For an input of the type, or for a float32 one if it is "hybrid". With an axis, int8 is per channel."""
        if dtype == "float32":
            return self.constant(self.array(dtype, *shape) / np.float32(4))
        if dtype == "uint8":
            return self.constant(self.array(dtype, *shape), self.quantization(dtype, reach)[1])
        scales = reach / 127 * self.random.uniform(0.3, 1.5, 1 if axis is None else shape[axis])
        return self.constant(np.maximum(self.array("int8", *shape), -127), (scales, 0, axis or 0))

    def bias(self, x, weights, count):
        if not x.quantization:
            return self.constant(self.array("float32", count))
        scales = np.float32(x.quantization[0]) * np.float32(weights.quantization[0])
        values = self.random.uniform(-1, 1, count) / scales
        return self.constant(values.astype("int64" if x.dtype == "int16" else "int32"), (scales, 0))
