"""TVM 0.6 to 0.14's calls for importing, building and running a model, on top of Tenon. See docs/tvm.md.

from tenon import tvm
from tenon.tvm import relay
from tenon.tvm.contrib import graph_executor
"""

from typing import Any

from .._errors import Error
from . import _advice, _arrays, _build, _executors, _files, _frontends, _ir_builder, _micro, _rpc, _targets, _te, _vta

_DEVICES = [_arrays.cpu, _arrays.cuda, _arrays.opencl, _arrays.metal, _arrays.ext_dev, _arrays.device]
_OLD_DEVICES = {"gpu": _arrays.cuda, "cl": _arrays.opencl, "context": _arrays.device}
_ARRAYS = [_arrays.array, _arrays.empty, _arrays.NDArray, *_DEVICES, _OLD_DEVICES]
_PARAMS = [_files.save_param_dict, _files.load_param_dict]
_BUILD_CONFIG = {"build_config": _build.PassContext}
_EXECUTOR = [_executors.create, _executors.GraphModule]
_TARGETS = [_targets.Target, _targets.mali, _targets.arm_cpu, _targets.rasp, _targets.cuda, _targets.micro]
_TE = [_te.var, _te.placeholder, _te.compute, _te.reduce_axis, _te.create_schedule, _te.FUNCTIONS]
_TE += [_ir_builder.extern, _ir_builder.thread_axis, {"size_var": _te.var}]

# Each of TVM's modules and its members: a function or class under its own name, or a dict of other names.
_advice.publish(
    {
        "": [*_DEVICES, _OLD_DEVICES, {"TVMError": Error, "IRModule": _frontends.IRModule}, *_TE, _te.build],
        "te": [*_TE, _te.Tensor],
        "tir": [_te.FUNCTIONS],
        "tir.ir_builder": [_ir_builder.create],
        "ir_builder": [_ir_builder.create],
        "nd": _ARRAYS,
        "ndarray": _ARRAYS,
        "runtime": [_build.load_module, _build.Module, _arrays.enabled, _arrays.Device, *_ARRAYS[2:], *_PARAMS],
        "runtime.ndarray": _ARRAYS,
        "module": [_build.Module, _arrays.enabled, {"load": _build.load_module}],
        "target": [*_TARGETS, {"create": _targets.Target}],
        "target.target": _TARGETS,
        "transform": [_build.PassContext],
        "ir": [_frontends.IRModule],
        "ir.transform": [_build.PassContext],
        "relay": [_build.build, _BUILD_CONFIG, *_PARAMS],
        "relay.build_module": [_build.build, _BUILD_CONFIG],
        "relay.transform": [_BUILD_CONFIG],
        "relay.backend": [_build.Runtime, _build.Executor],
        "relay.frontend": [
            _frontends.from_onnx,
            _frontends.from_tflite,
            _frontends.from_tensorflow,
            _frontends.from_mxnet,
            _frontends.from_pytorch,
        ],
        "relay.testing": [],
        "relay.testing.config": [_arrays.ctx_list],
        "contrib": [],
        "contrib.graph_executor": _EXECUTOR,
        "contrib.graph_runtime": _EXECUTOR,
        "contrib.debugger": [],
        "contrib.debugger.debug_executor": [{"create": _executors.create_debug}],
        "contrib.debugger.debug_runtime": [{"create": _executors.create_debug}],
        "contrib.download": [_files.download, _files.download_testdata],
        "contrib.util": [_files.tempdir],
        "contrib.utils": [_files.tempdir],
        "rpc": [_rpc.connect, _rpc.connect_tracker, _rpc.LocalSession, _rpc.RPCSession],
        "nnvm": [],
        "nnvm.frontend": [_frontends.from_tensorflow],
        "nnvm.compiler": [{"build": _build.build_nnvm}, _BUILD_CONFIG, *_PARAMS],
        "vta": [_vta.get_env, _BUILD_CONFIG],
        "micro": [
            _micro.generate_project,
            _micro.get_microtvm_template_projects,
            _micro.Session,
            _micro.create_local_aot_executor,
            {"create_local_graph_executor": _executors.create, "create_local_debug_executor": _executors.create_debug},
        ],
        "micro.testing": [_micro.get_target],
    }
)


def __getattr__(name: str) -> Any:
    raise _advice.no_attribute("", name)
