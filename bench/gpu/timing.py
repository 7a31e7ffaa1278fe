"""Checks one network in Tenon against PyTorch in float32 on the CPU, and times it in both."""
# mypy: no-warn-return-any

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from baseline import DEVICE, Function, best_layout, make_baseline
from export import TRUNK, export
from networks import NETWORKS, Decode, Network, make, split_detector
from onnx_writer import Array
from steps import report
from torch import Tensor

import tenon

TOLERANCES = {"float32": 3e-4, "float16": 3e-2}  # of the largest magnitude
SMALL = 8  # what a rehearsal divides sizes by


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """Of the runs after the first fifth, which warm up. Each ends with a wait for the device."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 5 :]) * 1e3


def largest_error(got: Array, want: Array) -> float:
    return float(np.abs(got - want).max() / np.abs(want).max()) if got.shape == want.shape else np.inf


def converted(network: Network, dtype: str) -> Network:
    """A detector's boxes are decoded in float32 in any case."""
    to, example, module = getattr(torch, dtype), network.example, copy.deepcopy(network.module)
    for layer in module.modules():
        if not isinstance(layer, Decode):
            layer._apply(lambda tensor: tensor.to(to) if tensor.is_floating_point() else tensor, recurse=False)
    return Network(module, example.to(to) if example.is_floating_point() else example)


def error_of(model: tenon.Model, original: Network, inputs: dict[str, Array]) -> float:
    """Rounding decides which boxes of a detector with random weights are kept. So its rows are checked without their
    classes, and NMS is checked on Tenon's own rows."""
    trunk, suppress = split_detector(original.module)
    want, errors = trunk(original.example).numpy(), []
    for _ in range(4):  # later runs are replays
        got = model.run(inputs)
        if not suppress:
            errors.append(largest_error(got["y"], want))
            continue
        rows = torch.from_numpy(np.array(got[TRUNK]))
        errors.append(largest_error(got[TRUNK][:, :5], want[:, :5]))
        errors.append(0 if np.array_equal(got["y"], suppress.exactly(rows).numpy()) else np.inf)
    return float(np.max(errors))


def on_device_ms(model: tenon.Model, example: Tensor, arguments: argparse.Namespace) -> float:
    assert model.device
    is_shared = DEVICE == "cuda" and arguments.target.startswith("cuda")
    inputs = {"x": example.cuda() if is_shared else model.device.tensor(example.numpy())}
    return median_ms(lambda: model.run(inputs), arguments.seconds)


def time_tenon(original: Network, network: Network, arguments: argparse.Namespace) -> bool:
    source, inputs, start = export(network), {"x": network.example.numpy()}, time.perf_counter()
    model = tenon.compile(source, arguments.target)
    model.run(inputs)
    report(ready_seconds=time.perf_counter() - start)
    report(tenon_host_ms=median_ms(lambda: model.run(inputs), arguments.seconds))
    whole_ms = on_device_ms(model, network.example, arguments)
    report(tenon_device_ms=whole_ms)
    if split_detector(network.module)[1]:
        trunk = tenon.compile(source, arguments.target, outputs=[TRUNK])
        report(nms_share=max(0, 1 - on_device_ms(trunk, network.example, arguments) / whole_ms))
        model = tenon.compile(source, arguments.target, outputs=["y", TRUNK])
    error = error_of(model, original, inputs)
    report(error=error)
    return error <= TOLERANCES[arguments.dtype]


def time_baseline(way: str, function: Function, example: Tensor, seconds: float) -> None:
    pinned = best_layout(example).pin_memory() if DEVICE == "cuda" else best_layout(example)
    x = pinned.to(DEVICE)
    report(**{f"{way}_device_ms": median_ms(lambda: function(x), seconds)})
    report(**{f"{way}_host_ms": median_ms(lambda: function(pinned.to(DEVICE, non_blocking=True)).cpu(), seconds)})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float16")
    parser.add_argument("--torch-mode", default="reduce-overhead")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--prepare", action="store_true", help="only fill torch.compile's cache")
    arguments = parser.parse_args()
    original = make(arguments.network, SMALL if arguments.small else 1)
    network = converted(original, arguments.dtype)
    with torch.no_grad():
        if arguments.prepare:
            make_baseline(network, "compiled", arguments.torch_mode)
            return 0
        is_right = time_tenon(original, network, arguments)
        for way in ["graph", "compiled"] if DEVICE == "cuda" else ["compiled"]:
            time_baseline(way, make_baseline(network, way, arguments.torch_mode), network.example, arguments.seconds)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
