"""Supplies an operator that an ONNX model has and Tenon lacks: Snake, the activation of BigVGAN's vocoders.

python examples/te/missing_operator.py

It also writes snake.onnx and snake.te, for the command:

tenon bench snake.onnx --operator audio.Snake=snake.te --shape x=1x8x1000
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tenon
from tenon import te


def snake() -> te.Function:
    """x + sin(alpha * x)^2 / alpha, with an alpha for each channel. Each node gives the sizes."""
    x, alpha = te.placeholder(("batch", "channels", "time")), te.placeholder(("channels",))
    epsilon = te.attribute("epsilon", 1e-9)
    y = te.compute(x.shape, lambda n, c, t: x[n, c, t] + te.sin(alpha[c] * x[n, c, t]) ** 2 / (alpha[c] + epsilon))
    return te.function([x, alpha], [y])


def main() -> None:
    alpha = np.linspace(0.5, 4, 8, dtype=np.float32)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8, "time"])] for name in "xy"]
    node = helper.make_node("Snake", ["x", "alpha"], ["y"], domain="audio", epsilon=0.01)
    graph = helper.make_graph([node], "vocoder", ports[0], ports[1], [numpy_helper.from_array(alpha, "alpha")])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("audio", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), "snake.onnx")
    print("without it:", tenon.inspect("snake.onnx").problem)

    model = tenon.compile("snake.onnx", operators={"audio.Snake": snake()})
    x = np.random.default_rng(0).standard_normal((1, 8, 1000), np.float32)
    expected = x + np.sin(alpha[:, None] * x) ** 2 / (alpha[:, None] + 0.01)
    print(f"with it, the largest difference from NumPy is {np.abs(model.run({'x': x})['y'] - expected).max():.1e}")
    snake().save("snake.te")


if __name__ == "__main__":
    main()
