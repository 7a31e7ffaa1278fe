"""Each TFLite and TensorFlow operator, given a wrong operand or attribute, runs or is refused with a message.

The tests of damaged ONNX and MXNet files do the same for those formats.
"""

import copy
import importlib
import random

import graphdef as tf
import numpy as np
import pytest
import tflite_writer as tflite
from helpers import ROOT, assert_runs_or_is_refused

INTEGERS = [-(2**31), -100, -2, -1, 0, 1, 2, 3, 5, 100, 2**31 - 1]
REALS = [0.0, -1.0, 1e-30, 1e30, np.inf, np.nan]
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64"]
COUNTS = [150, pytest.param(1500, marks=pytest.mark.full)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def damaged(rng, array, dtypes):
    """Another type, one odd value, or one axis more, fewer or of another size."""
    kind, shape = rng.choice(["type", "value", "shape", "shape"]), list(array.shape)
    if kind == "type":
        return array.astype(rng.choice(dtypes))
    if kind == "value" and array.size:
        array = array.copy()
        value = np.asarray(rng.choice(REALS if array.dtype.kind == "f" else INTEGERS[1:-1]))
        array.flat[rng.randrange(array.size)] = value.astype(array.dtype)
        return array
    at = rng.randrange(len(shape) + 1)
    shape[at : at + rng.choice([0, 1, 1, 4])] = rng.choice([[], [], [0], [1], [2], [5]])
    return np.resize(array, shape)


@pytest.fixture
def tflite_operators(monkeypatch):
    """By kind: the operators of the stored cases that read only inputs, constants and states, with their models."""
    monkeypatch.syspath_prepend(ROOT / "tests/cases/tflite")
    for family in "arithmetic", "detection", "layer", "movement", "sequence":
        importlib.import_module(f"{family}_cases")
    cases, found = importlib.import_module("random_model"), {}
    for build in cases.CASES.values():
        build(model := cases.RandomModel(0))
        made = {id(tensor) for operator in model.operators for tensor in operator[2]}
        for operator in model.operators:
            if operator[1] and len(model.graphs) == 1 and not made & set(map(id, operator[1])):
                found.setdefault(operator[0], []).append((model.examples, operator))
    return found


def damage_tensor(rng, tensor, examples):
    if rng.random() < 0.25:
        tensor.quantization = rng.choice([None, (rng.choice(REALS), 0), (0.5, rng.choice(INTEGERS)), ((0.5, 2), 0, 1)])
        return
    array = examples.get(tensor.name, tensor.data)
    new = damaged(rng, np.zeros(tensor.shape, tensor.dtype) if array is None else array, DTYPES)
    tensor.dtype, tensor.shape = new.dtype.name, new.shape
    tensor.fields.pop(7, None)
    if tensor.name in examples:
        examples[tensor.name] = new
    elif array is not None:
        tensor.data = new


def damaged_tflite(rng, examples, operator):
    kind, inputs, outputs, intermediates, options = copy.deepcopy(operator)
    model, tensors = tflite.Model(), list(dict.fromkeys(filter(None, [*inputs, *outputs, *intermediates])))
    model.examples = {tensor.name: examples[tensor.name] for tensor in tensors if tensor.name in examples}
    for what in rng.choices(["tensor", "type", "option", "wiring"], [6, 1, 3, 1], k=rng.choice([1, 1, 2])):
        if what == "option" and options:
            name = rng.choice(list(options))
            code = dict(item.split(":") for item in tflite.OPTIONS_OF.get(kind, (0, ""))[1].split()).get(name, "i")
            value = rng.choice({"b": range(7), "f": REALS}.get(code.lower(), INTEGERS))
            options[name] = [value] * rng.randrange(3) if code.isupper() else value
        elif what == "wiring":
            inputs[rng.randrange(len(inputs))] = rng.choice([None, *inputs])
        elif what == "type":
            old, new = tensors[0].dtype, rng.choice(DTYPES)
            for tensor in [tensor for tensor in tensors if tensor.dtype == old]:
                tensor.dtype, tensor.data = new, None if tensor.data is None else tensor.data.astype(new)
                if tensor.name in model.examples:
                    model.examples[tensor.name] = model.examples[tensor.name].astype(new)
        elif (tensor := rng.choice(tensors)).dtype in DTYPES:
            damage_tensor(rng, tensor, model.examples)
    model.tensors, model.outputs = tensors, outputs
    model.inputs = [tensor for tensor in tensors if tensor.name in model.examples]
    model.operators = [(kind, inputs, outputs, intermediates, options)]
    return model


@pytest.mark.parametrize("count", COUNTS)
def test_tflite(tenon, tflite_operators, count):
    rng, outcomes = random.Random(count), set()
    for kind in rng.choices(sorted(tflite_operators), k=count):
        model = damaged_tflite(rng, *rng.choice(tflite_operators[kind]))
        (tenon.folder / "model.tflite").write_bytes(model.bytes())
        outcomes.add(assert_runs_or_is_refused(tenon, "model.tflite", model.examples, story=model.operators))
    assert outcomes == {True, False}


def tensorflow_nodes():
    """By operator: each node of the stored cases that has inputs, with its model and that one's inputs."""
    found = {}
    for model, runs in tf.stored_cases().values():
        fields = tf.fields_of(model)
        for at, parts in [(at, tf.fields_of(tf.payload(each))) for at, each in enumerate(fields) if each[0] == 0x0A]:
            if any(part[0] == 0x1A for part in parts):
                found.setdefault(tf.payload(parts[1]), []).append((fields, at, runs[0]["in"]))
    return found


def odd_attribute(rng, value):
    if value[0] == 0x0A:
        return tf.attribute([rng.choice([1, 1, 1, *INTEGERS]) for _ in range(rng.choice([0, 2, 4, 4, 4, 5, 8]))])
    choices = {0x18: INTEGERS, 0x25: REALS, 0x28: [False, True], 0x30: [tf.dtype(name) for name in DTYPES]}
    return tf.attribute(rng.choice(choices.get(value[0], [value])))


def damaged_tensorflow(rng, fields, at, inputs):
    """One attribute changes, or one input becomes a constant: like one of the model's, or a list of integers."""
    parts, more = tf.fields_of(tf.payload(fields[at])), b""
    place = rng.choice([i for i, part in enumerate(parts) for _ in range({0x1A: 3, 0x2A: 1}.get(part[0], 0))])
    if parts[place][0] == 0x2A:
        key, value = tf.fields_of(tf.payload(parts[place]))
        parts[place] = tf.field(5, key + tf.field(2, odd_attribute(rng, tf.payload(value) or b"\n")))
    else:
        listed = np.int32(rng.choices([0, 1, 2, 3, -1], k=rng.randrange(1, 5)))
        odd = damaged(rng, rng.choice([listed, listed[0, ...], *inputs.values()]), DTYPES)
        parts[place], more = tf.field(3, "odd"), tf.constant("odd", odd, odd.dtype.name)
    return b"".join([*fields[:at], tf.field(1, b"".join(parts)), *fields[at + 1 :], more]), parts


@pytest.mark.parametrize("count", COUNTS)
def test_tensorflow(tenon, count):
    rng, nodes, outcomes = random.Random(count), tensorflow_nodes(), set()
    for op in rng.choices(sorted(nodes), k=count):
        fields, at, inputs = rng.choice(nodes[op])
        model, parts = damaged_tensorflow(rng, fields, at, inputs)
        name = tf.payload(parts[0]).decode()
        wanted = "--outputs", ",".join([name, *inputs])
        if tf.payload(parts[1]).endswith(b"While"):  # which may now rightly never end, so it is only imported
            done = tenon.start("inspect", tf.write(tenon, model), *wanted, errors="replace")
            assert "internal error" not in "".join(done.communicate(timeout=60)), parts
            assert done.returncode in (0, 1), parts
            continue
        outcomes.add(assert_runs_or_is_refused(tenon, tf.write(tenon, model), inputs, *wanted, story=parts))
    assert outcomes == {True, False}
