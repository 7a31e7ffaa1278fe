"""TVM's tree of modules, and what to use in place of each name that it does not have here."""

import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

ROOT = "tenon.tvm"

# The first row with a pattern that matches the name, or a module that holds it, decides.
_ADVICE = {
    "*autotvm *auto_scheduler *meta_schedule": (
        "Tenon needs no tuning, so leave that step out. To search anyway, run `tenon tune MODEL -o RECORDS`, and build "
        'under PassContext(config={"tenon.tuning": "RECORDS"})'
    ),
    "relay.quantize relay.qnn": (
        'build under PassContext(config={"tenon.dtype": "int8", "tenon.calibration": samples}); for VTA, give only '
        "the samples"
    ),
    "relay.transform.ToMixedPrecision *datatype": (
        'build under PassContext(config={"tenon.dtype": "float16"}), or with another of Tenon\'s number types'
    ),
    "relay.transform transform ir.transform vta.top vta.graph nnvm.graph nnvm.compiler.graph_*": (
        "Tenon chooses its own passes and layouts, so leave that step out"
    ),
    "*.frontend": (
        "export the model to ONNX, TFLite, a frozen TensorFlow graph or MXNet's files, and use relay.frontend's "
        "from_onnx, from_tflite, from_tensorflow, from_mxnet or from_pytorch"
    ),
    "*.create_executor relay.vm runtime.vm relay.backend.vm": (
        "use relay.build and graph_executor, which also run models with loops and sizes that vary"
    ),
    "contrib.cc contrib.ndk contrib.xcode contrib.tar contrib.nvcc": (
        "export_library needs no linker: give it only the path. `CC` picks the C compiler"
    ),
    "rpc": "start `tenon serve` on the board, or `tenon relay` in place of a tracker, and use rpc.connect",
    "vta.testing": "an executor's `model.counters` has the simulator's counts of cycles and bytes",
    "vta": 'Tenon runs VTA on its simulator, which needs no setting up; the target "vta -config=FILE" configures it',
    "micro": "use micro.generate_project, or `tenon export MODEL -o DIR` for plain C",
    "driver": "use the `tenon` command in place of tvmc",
    "rocm vulkan *.rocm *.vulkan *.hexagon* target": (
        'the targets are "llvm", "c", "opencl", "cuda", "metal" and "vta", as in Target("opencl -device=amd")'
    ),
    "*.system_lib": 'export_library("model.a") writes a static library for a C or C++ program to link',
    "*.get_source *.imported_modules *.astext *.ir *.debug_get_output": (
        'build under PassContext(config={"tenon.dump_code": "DIR"}) for the graphs and sources; '
        "`tenon profile MODEL --dump-tensors FILE.npz` saves each layer's values"
    ),
    "testing relay.testing": "load a model with relay.frontend, and compare arrays with numpy.testing",
    "lower Schedule Stage Operation": (
        'Tenon plans the loops itself; build under PassContext(config={"tenon.dump_code": "DIR"}) to see them'
    ),
    "te tir topi script ir_builder IRBuilder": (
        "write it with te.compute or te.extern, or with tenon.te, which has named operators such as conv and top_k"
    ),
    "relax relay nnvm": (
        "Tenon has no graph language. Write the model with tenon.te, or with a framework, and import that with "
        "relay.frontend"
    ),
    "*": "use tenon.compile, tenon.load or tenon.connect",
}

# Scripts import these by habit, and often never use them. So the import succeeds, and a use gets the advice.
_EMPTY = {"autotvm", "auto_scheduler", "testing", "contrib.cc", "contrib.ndk", "vta.testing"}
_EMPTY |= {"vta.testing.simulator"}


def _explain(name: str, shown: str) -> str:
    parts = name.split(".")
    paths = [".".join(parts[: count + 1]) for count in range(len(parts))]
    advice = next(
        advice
        for patterns, advice in _ADVICE.items()
        if any(fnmatchcase(path, pattern) for pattern in patterns.split() for path in paths)
    )
    return f"there is no {shown}: {advice}. Tenon's docs/tvm.md lists what there is"


def no_attribute(module: str, name: str) -> AttributeError:
    path = f"{module}.{name}".lstrip(".")
    return AttributeError(_explain(path, f"{ROOT}.{path}"))


class Advising:
    """For a class that has only some of the methods of TVM's."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            path = f"{type(self).__name__}.{name}"
            raise AttributeError(_explain(path, f"{path} in {ROOT}"))


class _Namespace(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise no_attribute(self.__name__.removeprefix(f"{ROOT}."), name)


class _Importer:
    """Asked last. `from module import name` discards an AttributeError's words, and then tries the name as a module."""

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        path = name.removeprefix(f"{ROOT}.")
        if path == name:
            return None
        if path not in _EMPTY:
            raise ImportError(_explain(path, name), name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Namespace(spec.name)

    def exec_module(self, _module: ModuleType) -> None:
        pass


def publish(modules: Mapping[str, Sequence[Any]]) -> None:
    """Makes each module, after its parent, ready to be imported."""
    for path, members in modules.items():
        name = f"{ROOT}.{path}" if path else ROOT
        if path:
            parent, _, child = name.rpartition(".")
            sys.modules[name] = _Namespace(name)
            vars(sys.modules[name]).update(__path__=[], __spec__=ModuleSpec(name, None, is_package=True))
            setattr(sys.modules[parent], child, sys.modules[name])
        for member in members:
            vars(sys.modules[name]).update(member if isinstance(member, dict) else {member.__name__: member})
    sys.meta_path.append(_Importer())
