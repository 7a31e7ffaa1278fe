"""Builds the graphs of operators.py and control.py, runs them in TensorFlow, and stores both with the results.

    pip install tensorflow-cpu==2.22.0
    python tests/cases/tensorflow/make_cases.py

Each family becomes an .npz file, compressed with xz. Its keys are CASE|model, CASE|RUN|in|NAME and CASE|RUN|out|NAME.
"""

import io
import lzma
import os
import tempfile
import zlib
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # for the plain kernels

import control
import numpy as np
import operators
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
HERE = Path(__file__).parent


class Inputs:
    """What a case makes its placeholders with. Every size is left open, but for a picture's channels."""

    def __init__(self, name, ready=None):
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.values = []
        self.specs = []
        self.ready = ready

    def given(self, *runs, dtype=None, shape=None):
        """An input with these values, one for each run. The last serves for any further runs."""
        arrays = [np.asarray(value, dtype) for value in runs]
        if dtype is None:
            usual = {"f": np.float32, "i": np.int32}
            arrays = [array.astype(usual.get(array.dtype.kind, array.dtype)) for array in arrays]
        first = arrays[0]
        if shape is None:
            shape = [None] * first.ndim if first.ndim < 3 else [None] * (first.ndim - 1) + [first.shape[-1]]
        spec = tf.TensorSpec(shape, first.dtype, f"in{len(self.values)}")
        self.values.append(arrays)
        self.specs.append(spec)
        return self.ready[len(self.values) - 1] if self.ready else v1.placeholder(spec.dtype, spec.shape, spec.name)

    def fixed(self, *runs, dtype=None):
        return self.given(*runs, dtype=dtype, shape=np.shape(runs[0]))

    def random(self, *shape):
        """Eighths from -2 to 2, which keep the files small."""
        return (self.rng.integers(-16, 17, shape) / 8).astype(np.float32)

    def floats(self, *shape):
        return self.given(self.random(*shape))


def as_graph(name, build, functional):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    inputs = Inputs(name)
    with tf.Graph().as_default() as graph:
        outputs = [tf.identity(value, f"out{i}").op.name for i, value in enumerate(tf.nest.flatten(build(inputs)))]
    return v1.graph_util.extract_sub_graph(graph.as_graph_def(), outputs), inputs, outputs


def as_frozen_function(name, build):
    """As TensorFlow 2 freezes a model: functions are inlined, and their control flow lowered to Switch and Merge."""
    _, inputs, _ = as_graph(name, build, functional=True)
    function = tf.function(lambda *ready: tf.nest.flatten(build(Inputs(name, ready))), autograph=False)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(*inputs.specs))
    return frozen.graph.as_graph_def(), inputs, [output.op.name for output in frozen.outputs]


def session_config(graph_def):
    """Graphs run as they are. But the plain CPU kernels lack NCHW, so TensorFlow's layout optimizer rewrites that."""
    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    if any(node.attr["data_format"].s == b"NCHW" for node in graph_def.node if "data_format" in node.attr):
        options.optimizers.append("layout")
        options.cpu_layout_conversion = options.NCHW_TO_NHWC
    else:
        options.disable_meta_optimizer = True
    return config


def record(name, graph_def, inputs, outputs):
    graph_def.ClearField("debug_info")
    arrays = {f"{name}|model": np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8)}
    with tf.Graph().as_default(), v1.Session(config=session_config(graph_def)) as session:
        tf.import_graph_def(graph_def, name="")
        present = {node.name for node in graph_def.node}
        for run in range(max(map(len, inputs.values), default=1)):
            feeds = {
                spec.name: runs[min(run, len(runs) - 1)] for spec, runs in zip(inputs.specs, inputs.values, strict=True)
            }
            feeds = {key: value for key, value in feeds.items() if key in present}
            results = session.run([f"{key}:0" for key in outputs], {f"{key}:0": feeds[key] for key in feeds})
            arrays |= {f"{name}|{run}|in|{key}": value for key, value in feeds.items()}
            arrays |= {f"{name}|{run}|out|{key}": value for key, value in zip(outputs, results, strict=True)}
    return arrays


def unfrozen_files():
    """What people have before they freeze a model."""
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [2], "x")
        y = tf.multiply(x, v1.get_variable("scale", initializer=[2.0, 3.0]), "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(save_relative_paths=True).save(session, f"{folder}/training/model.ckpt")
        v1.saved_model.simple_save(session, f"{folder}/saved", {"x": x}, {"y": y})
        tf.io.write_graph(graph, folder, "graph.pb", as_text=False)
        tf.io.write_graph(graph, folder, "graph.pbtxt")
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): np.frombuffer(path.read_bytes(), np.uint8) for path in files}


def store(family, arrays):
    plain = io.BytesIO()
    np.savez(plain, **arrays)
    (HERE / f"{family}.npz.xz").write_bytes(lzma.compress(plain.getvalue(), preset=9 | lzma.PRESET_EXTREME))


def main():
    arrays = {}
    for name, build in operators.CASES.items():
        arrays |= record(name, *as_graph(name, build, functional=True))
    store("operators", arrays)
    arrays = {}
    for name, build in control.CASES.items():
        arrays |= record(f"{name}-switches", *as_graph(name, build, functional=False))
        arrays |= record(f"{name}-functions", *as_graph(name, build, functional=True))
        arrays |= record(f"{name}-lowered", *as_frozen_function(name, build))
    store("control", arrays)
    store("unfrozen", unfrozen_files())


if __name__ == "__main__":
    main()
