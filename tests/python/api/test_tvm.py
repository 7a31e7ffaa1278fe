"""tenon.tvm, call by call. test_examples.py runs whole scripts."""

import importlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import graphdef
import numpy as np
import pytest
import tflite_writer
from helpers import make_model, node
from mxnet_files import make_symbol

import tenon
from tenon import tvm
from tenon.tvm import _micro, micro, nnvm, relay, rpc, vta
from tenon.tvm.contrib import graph_executor, utils
from tenon.tvm.contrib.debugger import debug_executor
from tenon.tvm.contrib.download import download_testdata

WEIGHTS = np.array([[1, 2, -3], [4, 5, -6]], np.float32)
NODES = [node("MatMul", "x w", "t", name="dense"), node("Relu", "t", "y")]
LAYER = make_model(NODES, {"x": (np.float32, ["n", 2])}, ["y"], {"w": WEIGHTS})
ONES, RESULT = np.ones((1, 2), np.float32), [[5, 7, 0]]


@pytest.fixture(scope="module")
def lib():
    mod, params = relay.frontend.from_onnx(LAYER, {"x": (1, 2)})
    with tvm.transform.PassContext(opt_level=3, disabled_pass=["AlterOpLayout"]):
        return relay.build(mod["main"], tvm.target.Target("llvm -libs=cblas", host="llvm"), params=params)


def start(imported):
    mod, params = imported
    return graph_executor.GraphModule(relay.build(mod, "llvm", params=params)["default"](tvm.cpu()))


def result(executor, **inputs):
    executor.run(**inputs)
    return executor.get_output(0).numpy().tolist()


def test_the_result_is_a_factory_and_a_triple(lib, tmp_path):
    assert result(graph_executor.GraphModule(lib["default"](tvm.device("llvm"))), x=ONES) == RESULT
    graph, library, params = lib
    assert (json.loads(graph)["inputs"], lib[0]) == (["x"], lib.get_graph_json())
    library.export_library(tmp_path / "deploy.so", fcompile=None)
    executor = tvm.contrib.graph_runtime.create(graph, tvm.module.load(tmp_path / "deploy.so"), ctx=tvm.cpu(0))
    executor.load_params(bytearray(relay.save_param_dict(params)))
    assert result(executor, x=ONES) == RESULT
    assert tenon.load(tmp_path / "deploy.so").run({"x": ONES})["y"].tolist() == RESULT
    library.export_library(tmp_path / "model.a")
    assert sorted(os.listdir(tmp_path)) == ["deploy.so", "model.a", "model.h"]


def test_inputs_are_copied_and_outputs_are_live(lib):
    executor = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    x, y = np.ones(2), executor.get_output("y")
    executor.module["set_input"](0, x)
    x[:] = 9
    executor.run()
    first = y.asnumpy()
    executor.get_input("x").copyfrom(tvm.nd.array([[2, 2]]))
    executor.run()
    assert (first.tolist(), y.numpy().tolist(), y.dtype) == (RESULT, [[10, 14, 0]], "float32")
    assert np.from_dlpack(executor.get_output(0, tvm.nd.empty((3,)))).tolist() == [10, 14, 0]


def test_sizes_that_are_left_open_may_vary():
    executor = start(relay.frontend.from_onnx(LAYER))
    with pytest.raises(tenon.ArgumentError, match="input 'x' has no value"):
        executor.run()
    assert [result(executor, x=np.ones((rows, 2))) for rows in (3, 1)] == [RESULT * 3, RESULT]


def test_timing(lib, tmp_path, capsys):
    executor = debug_executor.create(lib.get_graph_json(), lib.get_lib(), tvm.cpu(), dump_root=tmp_path / "dump")
    timed = executor.module.time_evaluator("run", tvm.cpu(), number=2, repeat=3, min_repeat_ms=1)()
    with pytest.raises(tenon.ArgumentError, match="input 'x' was never set"):
        executor.get_output(0)
    assert len(timed.results) == 3
    assert 0 < timed.min <= timed.median <= timed.max
    assert result(executor, x=ONES) == RESULT
    assert "dense" in (table := capsys.readouterr().out)
    assert (tmp_path / "dump/profile.txt").read_text() == table
    assert np.shape(executor.run_individual(2, repeat=3)) == (len(executor.debug_datum.get_graph_nodes()), 3)


def test_a_server_through_a_relay(lib, farm, monkeypatch):
    relay_service = farm.relay()
    farm.server(relay=relay_service, key="pi")
    monkeypatch.setenv("TENON_SECRET_FILE", str(farm.secret))
    session = rpc.connect_tracker(*relay_service.address.split(":")).request("pi")
    with pytest.raises(tenon.ArgumentError, match="has not been uploaded"):
        session.load_module("net.tar")
    folder = utils.tempdir()
    lib.export_library(folder / "net.tar")
    session.upload(folder.relpath("net.tar"))
    path, folder = folder.path, None
    assert not path.exists()
    there = session.load_module("net.tar")
    assert (session.cpu().exist, session.ext_dev().exist, session.metal(0).exist) == (True, True, False)
    executor = graph_executor.GraphModule(there["default"](session.cpu()))
    assert len(executor.benchmark(session.cpu(), repeat=2, x=ONES).results) == 2
    assert executor.get_output(0).numpy().tolist() == RESULT
    assert "dense" in debug_executor.create("", there, session.cpu()).profile(x=ONES)
    with pytest.raises(tenon.ArgumentError, match="the session's own devices"):
        there["default"](tvm.cpu())


def test_tflite_takes_the_parsed_model_and_a_shape_without_its_ones():
    model = tflite_writer.Model()
    model.outputs = [model.op("RELU", model.input(np.float32([[-1, 2]]), name="x"))]
    parsed = SimpleNamespace(_tab=SimpleNamespace(Bytes=model.bytes()))
    executor = start(relay.frontend.from_tflite(parsed, shape_dict={"x": (2,)}, dtype_dict={"x": "float32"}))
    assert result(executor, x=[-3, 4]) == [[0, 4]]


def test_a_float_graph_without_samples_stays_off_vta_and_says_so():
    nodes = graphdef.placeholder("x", [1, 2]), graphdef.constant("w", WEIGHTS), graphdef.node("t", "MatMul", "x w")
    graph_def = SimpleNamespace(SerializeToString=lambda: b"".join([*nodes, graphdef.node("y", "Relu", "t")]))
    sym, params = nnvm.frontend.from_tensorflow(graph_def, outputs=["t"])
    graph, library, _ = nnvm.compiler.build(sym, vta.get_env().target, {"x": (1, 2)}, params=params)
    with pytest.warns(UserWarning, match="no layer runs on VTA.*TENON_CALIBRATION"):
        executor = graph_executor.create(graph.json(), library, [tvm.ext_dev(), tvm.cpu()])
    assert result(executor, x=ONES) == [[5, 7, -9]]


def mxnet_symbol(name):
    """With its weights. These have only what the frontend uses of MXNet's classes."""
    layers = ("pick", "Embedding", f"{name} table", {"input_dim": 2, "output_dim": 3}), ("y", "relu", "pick", {})
    arrays = {"table": SimpleNamespace(asnumpy=lambda: WEIGHTS), "unused": SimpleNamespace(asnumpy=lambda: ONES)}
    return SimpleNamespace(tojson=lambda: json.dumps(make_symbol(*layers))), arrays


class Block:
    def __call__(self, variable):
        return mxnet_symbol(variable)[0]

    def collect_params(self):
        return {name: SimpleNamespace(name=name, data=lambda a=a: a) for name, a in mxnet_symbol("x")[1].items()}


def test_mxnet_takes_a_symbol_or_a_block(monkeypatch):
    monkeypatch.setitem(sys.modules, "mxnet", SimpleNamespace(sym=SimpleNamespace(Variable=str)))
    symbol, arrays = mxnet_symbol("ids")
    for model, weights in (symbol, arrays), (Block(), None):
        executor = start(relay.frontend.from_mxnet(model, {"ids": (2,)}, {"ids": "int32"}, arg_params=weights))
        assert executor.get_input_info() == ({"ids": (2,)}, {"ids": "int32"})
        assert result(executor, ids=[1, 0]) == [[4, 5, 0], [1, 2, 0]]


def test_inputs_may_be_called_key_and_value():
    executor = start(
        relay.frontend.from_onnx(make_model([node("Sub", "key value", "y")], {"key": ONES, "value": ONES}, ["y"]))
    )
    assert result(executor, key=3 * ONES, value=ONES) == [[2, 2]]
    executor.set_input(key="value", value=2 * ONES)
    assert result(executor) == [[1, 1]]


def test_params_are_compiled_in_and_contexts_nest(tmp_path):
    mod, _ = relay.frontend.from_onnx(make_model(NODES, {"x": ONES, "w": WEIGHTS}, ["y"]), {"x": (1, 2), "w": (2, 3)})
    with tvm.target.Target("llvm"), relay.build_config(config={"tenon.dump_code": tmp_path}), vta.build_config():
        executor = relay.build(mod, params={"w": tvm.nd.array(WEIGHTS)})["default"](tvm.cpu())
    assert (executor.get_num_inputs(), result(executor, x=ONES)) == (1, RESULT)
    assert list(tmp_path.glob("*.c"))
    with pytest.raises(tenon.ArgumentError, match="there is no target"):
        relay.build(mod)


@pytest.mark.full
def test_a_context_quantizes():
    config = {"tenon.dtype": "int8", "tenon.calibration": np.float32([[1, 1], [0, 2], [2, 0]])}
    with tvm.transform.PassContext(config=config):
        got = result(start(relay.frontend.from_onnx(LAYER, {"x": (1, 2)})), x=ONES)
    assert 0 < np.abs(np.subtract(got, RESULT)).max() < 0.1


def test_the_crt_template_runs_here(tmp_path):
    mod, _ = relay.frontend.from_onnx(LAYER, {"x": (1, 2)})
    built = relay.build(mod, micro.testing.get_target("crt"), executor=relay.backend.Executor("aot"))
    project = micro.generate_project(micro.get_microtvm_template_projects("crt"), built, tmp_path / "project")
    project.build()
    project.flash()
    with micro.Session(project.transport()) as session:
        assert result(micro.create_local_aot_executor(session), x=ONES) == RESULT
    assert "model_run" in (tmp_path / "project/model.h").read_text()


def test_a_boards_port_is_never_guessed(tmp_path, monkeypatch):
    monkeypatch.setattr(_micro, "_PORTS", tmp_path)
    for name in "usb-Modem_1-if00", "usb-STMicroelectronics_STM32_STLink_0671-if02":
        (tmp_path / name).touch()
    assert "0671" in _micro._find_port(None)
    (tmp_path / "usb-SEGGER_J-Link_0009-if00").touch()
    assert "J-Link" in _micro._find_port("0009")
    with pytest.raises(tenon.RemoteError, match='the option "port"'):
        _micro._find_port(None)


ARM = "llvm -mtriple=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("target", "ours"),
    [
        (tvm.target.Target(tvm.target.mali("rk3399"), ARM), "opencl -device=mali -mcpu=armv8-a"),
        (
            tvm.target.Target("opencl -device=intel_graphics -max_num_threads=256", ARM),
            "opencl -device=intel -mcpu=armv8-a",
        ),
        (
            tvm.target.Target({"kind": "cuda", "arch": "sm_80", "libs": ["cudnn"], "host": ARM}),
            "cuda -arch=sm_80 -mcpu=armv8-a",
        ),
        (tvm.target.create("llvm -device=vta", ARM), "vta -config=1x16_i8w8a32_15_15_18_17 -mcpu=armv8-a"),
        (tvm.target.create("llvm -mcpu core-avx2 --system-lib"), "cpu -mcpu=x86-64-v3"),
        (tvm.target.create("llvm", host=ARM), "cpu -mcpu=armv8-a"),
        (tvm.target.arm_cpu("rk3399", "-mattr=+dotprod -mattr=+neon"), "cpu -mcpu=armv8.2-a"),
        (tvm.target.arm_cpu("rasp4b"), "cpu -mcpu=armv7-a+vfpv4"),
        (tvm.target.rasp(), "cpu -mcpu=armv7-a"),
    ],
    ids=str,
)
@pytest.mark.full
def test_targets_compile_as(target, ours, tmp_path, request):
    relay.build(relay.frontend.from_onnx(LAYER, {"x": (1, 2)})[0], target).export_library(tmp_path / "net.tar")
    assert request.getfixturevalue("tenon").json("inspect", "net.tar")["target"] == ours


def test_what_this_machine_has(monkeypatch):
    assert [tvm.runtime.enabled(name) for name in ("rpc", "llvm", "gpu", "vulkan")] == [True, True, True, False]
    monkeypatch.setenv("RELAY_TEST_TARGETS", "llvm,rocm,ext_dev")
    assert relay.testing.config.ctx_list() == [("llvm", tvm.cpu()), ("ext_dev", tvm.ext_dev(0))]
    assert tvm.gpu(1) == tvm.cuda(1) == tvm.context("cuda -arch=sm_80", 1) == tvm.device(2, 1)
    assert not tvm.ext_dev(7).exist


def from_layer(**options):
    return relay.frontend.from_onnx(LAYER, **options)[0]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda lib: lib["default"](tvm.opencl()), r"runs on cpu\(0\), not on opencl\(0\)"),
        (lambda lib: lib["default"](tvm.cpu()).set_input("data", ONES), r"its inputs are \['x'\]"),
        (lambda lib: lib["default"](tvm.cpu()).set_input("x", [1, 2, 3]), r"takes the shape \(1, 2\)"),
        (lambda lib: lib["default"](tvm.cpu()).set_input("x"), "an array of float32, not None"),
        (lambda lib: lib["default"](tvm.cpu()).get_output(1), "no output 1"),
        (lambda lib: lib["default"](tvm.cpu()).load_params(b"weights"), "compiles the weights in"),
        (lambda lib: tvm.nd.empty((2, 3)).copyfrom(WEIGHTS.T), r"the shape \(3, 2\)"),
        (lambda lib: tvm.runtime.load_module(sys.executable), "if TVM built it"),
        (lambda lib: relay.build(from_layer(dtype={"x": "int8"}), "llvm"), "'x' is float32 in the model"),
        (lambda lib: relay.build(from_layer(), "vulkan"), "no such target"),
        (lambda lib: relay.build(from_layer(), "llvm -mabi=lp64d"), "is not an option"),
        (lambda lib: relay.build(from_layer(), "llvm", "cuda"), "a host is a CPU"),
        (lambda lib: relay.build(from_layer(), tvm.target.micro("nrf52840"))["default"](tvm.cpu()), "generate_project"),
        (lambda lib: tvm.target.micro("esp32"), "there are host, stm32f746xx"),
    ],
)
def test_mistakes_are_explained(lib, mistake, words):
    with pytest.raises(tvm.TVMError, match=words):
        mistake(lib)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("from tenon.tvm import autotvm; autotvm.task", "tenon tune"),
        ("from tenon.tvm import te; te.scan", "write it with te.compute or te.extern"),
        ("from tenon.tvm.autotvm.tuner import XGBTuner", "tenon tune"),
        ("from tenon.tvm.relay.frontend import from_caffe", "export the model to ONNX"),
        ("from tenon.tvm.vta.testing import simulator; simulator.stats", "model.counters"),
        ("import tenon.tvm.driver.tvmc", "the `tenon` command"),
        ("relay.quantize", "tenon.calibration"),
        ("relay.nn", "relay.frontend"),
        ("rpc.Server", "tenon serve"),
        ("tvm.rocm", '"opencl -device=amd"'),
        ("tvm.anything_else", "tenon.compile"),
        ("lib.get_source", "tenon.dump_code"),
    ],
)
def test_other_names_say_what_to_use(lib, statement, words):
    with pytest.raises((AttributeError, ImportError), match=words):
        exec(statement, globals(), {"lib": lib})


def test_other_packages_are_left_alone():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tenon.tvm_that_is_not")


def test_a_download_is_kept_whole_or_not_at_all(site):
    url = site.publish("/cat.png", b"a cat")
    paths = {download_testdata(url, "cat.png", module=["data", "pets"]) for _ in range(2)}
    kept = Path(os.environ["TEST_DATA_ROOT_PATH"], "data/pets/cat.png")
    assert (paths, site.requests) == ({str(kept)}, ["/cat.png"])
    for content, length, words in (b"a d", 5, "ended after 3 of 5 bytes"), (b"", 0, "404"):
        with pytest.raises(tenon.FileError, match=words):
            download_testdata(site.publish("/dog.png", content, length), "pets/cat.png", "data", overwrite=True)
        assert [(path, path.read_bytes()) for path in kept.parent.iterdir()] == [(kept, b"a cat")]
