"""Published models on the VTA simulator."""

import numpy as np
import pytest
from helpers import labelled_set, load_arrays

import tenon as library


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("onnx/mnist_cntk.onnx", "mnist"),
        pytest.param("mxnet/mnist_lenet-symbol.json", "mnist", marks=pytest.mark.full),
        pytest.param("tflite/mlperf_kws_float.tflite", "kws", marks=pytest.mark.full),
        pytest.param("onnx/kws_dscnn_tf2onnx.onnx", "kws", marks=pytest.mark.full),
    ],
)
def test_accuracy_is_kept(shared, model, kind):
    x, labels = labelled_set(shared, kind)
    path = shared / "models" / model
    name, shape = library.inspect(path).inputs[0].name, (1, 1, 28, 28) if kind == "mnist" else (1, 49, 10, 1)

    def score(target, **options):
        built = library.compile(path, target, shapes={name: shape}, threads=1, **options)
        guesses = [next(iter(built.run({name: each.reshape(shape)}).values())).argmax() for each in x]
        return np.count_nonzero(guesses == np.load(labels)), built

    (right, built), (right_in_float, _) = score("vta", calibration=x[:100]), score("cpu")
    print(f"{model}: {right_in_float} in float, {right} on VTA, {built.placement}, {built.counters}")
    assert built.placement["vta"] >= 3
    assert right >= right_in_float - 10


def first_run(shared, case):
    """The only input and output of a stored run in the model's own framework. The output is flat."""
    arrays = load_arrays(shared / f"cases/{case}.npz")
    [(name, x)] = [(key.split("|")[2], array) for key, array in arrays.items() if key.startswith("0|in|")]
    [want] = [array for key, array in arrays.items() if key.startswith("0|out|")]
    return {name: x}, want


@pytest.mark.parametrize(
    ("case", "model", "on_vta"),
    [
        ("add_pictures_uint8", "tensorflow/derived_add_pictures_uint8.pb", 1),
        pytest.param("mlperf_kws_int8", "tflite/mlperf_kws_int8.tflite", 9, marks=pytest.mark.full),
    ],
)
def test_integer_models_are_exact(shared, case, model, on_vta):
    inputs, want = first_run(shared, case)
    built = library.compile(shared / "models" / model, "vta", threads=1)
    [got] = built.run(inputs).values()
    np.testing.assert_array_equal(got.ravel(), want, strict=True)
    assert built.placement["vta"] >= on_vta


def test_the_float_sum_of_pictures_is_within_two_steps(shared):
    inputs, want = first_run(shared, "add_pictures_float32")
    built = library.compile(shared / "models/tensorflow/derived_add_pictures_float32.pb", "vta", calibration=inputs)
    error = np.abs(built.run(inputs)["output"].ravel() - want).max()
    print(f"the largest error is {error}")
    assert error <= 2 * np.ptp(want) / 255
    assert built.counters["alu_cycles"] > 0
