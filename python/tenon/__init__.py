"""Compiles deep-learning models to native code, and runs them.

model = tenon.compile("resnet50.onnx", shapes={"input": (1, 3, 224, 224)})
outputs = model.run({"input": x})
model.save("resnet50.tenon")
model = tenon.load("resnet50.tenon", threads=2)
"""

from . import _c
from . import te as te
from ._compiler import Options, Report, compile, compile_to_file, inspect, operators
from ._devices import Device, DeviceTensor, availability, devices
from ._errors import (
    ArgumentError,
    Error,
    FileError,
    ModelError,
    RemoteError,
    RunError,
    ToolchainError,
    UnsupportedError,
)
from ._generator import GenerateOptions, Generation, GenerationStats, Generator, GeneratorBenchmark
from ._model import Model, load
from ._numbers import Layer
from ._remote import Remote, RemoteDevice, RemoteModel, connect
from ._reports import (
    Benchmark,
    BoardReport,
    Comparison,
    Footprint,
    KernelProfile,
    LayerCheck,
    Profile,
    TunedKernel,
    Tuning,
    TypeScore,
    Verification,
)
from ._tensors import TensorInfo
from ._tools import ToolOptions, bench, compare, dump_tensors, export, profile, tune, verify

__version__: str = _c.decode(_c.version())

__all__ = [
    "ArgumentError",
    "Benchmark",
    "BoardReport",
    "Comparison",
    "Device",
    "DeviceTensor",
    "Error",
    "FileError",
    "Footprint",
    "GenerateOptions",
    "Generation",
    "GenerationStats",
    "Generator",
    "GeneratorBenchmark",
    "KernelProfile",
    "Layer",
    "LayerCheck",
    "Model",
    "ModelError",
    "Options",
    "Profile",
    "Remote",
    "RemoteDevice",
    "RemoteError",
    "RemoteModel",
    "Report",
    "RunError",
    "TensorInfo",
    "ToolOptions",
    "ToolchainError",
    "TunedKernel",
    "Tuning",
    "TypeScore",
    "UnsupportedError",
    "Verification",
    "availability",
    "bench",
    "compare",
    "compile",
    "compile_to_file",
    "connect",
    "devices",
    "dump_tensors",
    "export",
    "inspect",
    "load",
    "operators",
    "profile",
    "tune",
    "verify",
]

# So that tracebacks and pickles use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
