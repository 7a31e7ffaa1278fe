"""Times one network in Tenon and in PyTorch. Each is timed from an array on the host to an array on the host."""
# mypy: no-warn-return-any

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch  # type: ignore[import-not-found]
from export import export
from networks import Network, without_nms
from onnx_writer import Array
from torch import Tensor, nn

import tenon

Run = Callable[[], Array]
TOLERANCES = {"float32": 3e-4, "float16": 3e-2}  # of the largest magnitude, against PyTorch in float32 on the CPU


@dataclass
class Result:
    network: str
    dtype: str
    error: float
    compile_seconds: float
    tenon_ms: float
    pytorch_ms: float
    pytorch_graph_ms: float | None = None
    nms_share: float | None = None

    @property
    def is_right(self) -> bool:
        return self.error <= TOLERANCES[self.dtype]


def median_ms(run: Run, seconds: float) -> float:
    """Of the runs after the first fifth, which warm up."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :]) * 1e3


def largest_error(got: Array, want: Array) -> float:
    return float(np.abs(got - want).max() / np.abs(want).max()) if got.shape == want.shape else np.inf


def largest_row_error(got: Array, want: Array) -> float:
    """Detections with all but equal scores may change places. Corners and scores are about 1, and classes whole."""
    if got.shape != want.shape:
        return np.inf
    distances = np.abs(got[:, None] - want).max(axis=2)
    return float(np.maximum(distances.min(axis=0), distances.min(axis=1)).max())


def converted(network: Network, dtype: str) -> Network:
    to, example = getattr(torch, dtype), network.example
    return Network(copy.deepcopy(network.module).to(to), example.to(to) if example.is_floating_point() else example)


def in_tenon(network: Network, target: str) -> Run:
    model, inputs = tenon.compile(export(network), target), {"x": network.example.numpy()}
    return lambda: model.run(inputs)["y"]


def for_inference(network: Network, device: str) -> nn.Module:
    """With each batch norm folded into its convolution, as one would deploy it."""
    module = copy.deepcopy(network.module)
    for layers in [part for part in module.modules() if isinstance(part, nn.Sequential)]:
        for i in range(1, len(layers)):
            if isinstance(layers[i], nn.BatchNorm2d):
                layers[i - 1], layers[i] = nn.utils.fuse_conv_bn_eval(layers[i - 1], layers[i]), nn.Identity()
        for i in reversed(range(len(layers))):
            if isinstance(layers[i], nn.Identity):
                del layers[i]
    return module.to(device)


def as_cuda_graph(module: nn.Module, example: Tensor) -> Run:
    """The module must have run already, so that cuDNN has chosen its algorithms."""
    x, graph = example.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module(x)

    def run() -> Array:
        x.copy_(example)
        graph.replay()
        return y.cpu().numpy()

    return run


def measure(name: str, original: Network, dtype: str, target: str, device: str, seconds: float) -> Result:
    torch.backends.cudnn.benchmark = seconds > 0
    with torch.no_grad():
        want, network = original.module(original.example).numpy(), converted(original, dtype)
        trunk, start = without_nms(network), time.perf_counter()
        run = in_tenon(network, target)
        first = run()
        compile_seconds, tenon_ms = time.perf_counter() - start, median_ms(run, seconds)
        compare = largest_row_error if trunk else largest_error
        error = float(np.max([compare(first, want), compare(run(), want)]))  # later runs may be replays

        module = for_inference(network, device)
        pytorch_ms = median_ms(lambda: module(network.example.to(device)).cpu().numpy(), seconds)
        result = Result(name, dtype, error, compile_seconds, tenon_ms, pytorch_ms)
        if trunk:
            result.nms_share = max(0, 1 - median_ms(in_tenon(trunk, target), seconds) / tenon_ms)
        elif device == "cuda" and seconds > 0:
            result.pytorch_graph_ms = median_ms(as_cuda_graph(module, network.example), seconds)
        return result
