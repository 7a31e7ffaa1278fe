"""The ai.onnx.ml domain, but for what is particular to trees."""

import numpy as np
import onnx
import pytest
from helpers import assert_outputs_close, node, random_floats, run_onnxruntime
from ml_models import FEATURES, labels, ml_node, normal, one_of_each, samples, support_vectors
from onnx import helper, numpy_helper
from onnx_cases import INTERP, assert_matches_onnxruntime, untyped_model
from stand_ins import KINDS, make_gpu

import tenon as library
from boards import run_export
from tenon import backend

X = random_floats(40, FEATURES, seed=5)
EACH = one_of_each()
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
needs_opencl = pytest.mark.skipif(library.availability("opencl") != "available", reason="needs an OpenCL device")


@pytest.mark.parametrize("target", ["cpu", pytest.param("opencl", marks=[needs_opencl, pytest.mark.full])])
@pytest.mark.parametrize("op", EACH)
def test_each_operator_with_an_open_batch(tenon, op, target):
    model, feed = EACH[op]
    tenon.call("compile", tenon.save(model), "-o", "model.tenon", "--target", target)
    for rows in (9, 1):
        part = {name: array[:rows] if array.ndim == 2 else array for name, array in feed.items()}
        assert_outputs_close(tenon.run("model.tenon", part), run_onnxruntime(model, part))
    empty = {name: array[:0] if array.ndim == 2 else array for name, array in feed.items()}
    assert {len(array) for array in tenon.run("model.tenon", empty).values()} == {0}


@pytest.mark.parametrize("op", EACH)
def test_each_operator_interpreted(tenon, op):
    assert_matches_onnxruntime(tenon, *EACH[op])


# These have loops of their own. The other operators are formulas, which every target runs in the same way.
WITH_LOOPS = ["SVMClassifier", "TreeEnsemble", "TreeEnsembleClassifier"]


@pytest.mark.parametrize("op", [op if op in WITH_LOOPS else pytest.param(op, marks=pytest.mark.full) for op in EACH])
def test_each_operator_exported_as_plain_c(tenon, op):
    model, feed = EACH[op]
    want = run_onnxruntime(model, feed)
    shapes = [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in feed.items()]
    assert_outputs_close(run_export(tenon, tenon.save(model), feed, want, *shapes), want)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("api", ["cuda", "metal"])
@pytest.mark.parametrize("op", WITH_LOOPS)
def test_on_cuda_and_metal(op, api, kind, tmp_path, tmp_path_factory):
    got = make_gpu(api, kind, tmp_path, tmp_path_factory).run(*EACH[op])
    assert_outputs_close(got, run_onnxruntime(*EACH[op]))


def test_every_numeric_operator_is_tested():
    names = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == "ai.onnx.ml"}
    assert names - set(EACH) == {"CastMap", "CategoryMapper", "DictVectorizer", "ZipMap"}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "rows"), [(2, 1), (2, 2), (4, 4)])
def test_linear_classifier(tenon, classes, rows, transform):
    weights = {"coefficients": normal(rows, FEATURES), "intercepts": normal(rows), "post_transform": transform}
    case = ml_node("LinearClassifier", X, "label y", classlabels_ints=labels(classes), multi_class=1, **weights)
    assert_matches_onnxruntime(tenon, *case)


@pytest.mark.parametrize(
    "x", [np.int32(9 * X), np.int64(9 * X), np.float64(X), X[0]], ids=["i32", "i64", "f64", "list"]
)
def test_other_kinds_of_input(tenon, x):
    weights = {"coefficients": normal(3, FEATURES), "intercepts": normal(3), "classlabels_ints": labels(3)}
    assert_matches_onnxruntime(tenon, *ml_node("LinearClassifier", x, "label y", **weights))
    assert_matches_onnxruntime(tenon, *ml_node("SVMClassifier", x, "label y", **support_vectors(3, "LINEAR")))
    assert_matches_onnxruntime(tenon, *ml_node("Scaler", x, offset=[0.5], scale=[3.0]))
    assert_matches_onnxruntime(tenon, *ml_node("Normalizer", x, norm="L1"))


def test_probit(tenon):
    x = np.float32([[-1], [0], [1e-3], [0.1], [0.4], [0.5], [0.75], [0.999], [1], [2]])
    assert_matches_onnxruntime(tenon, *ml_node("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT"))


def test_logistic_applies_to_a_single_target(tenon):
    """As the specification says. ONNX Runtime skips it."""
    case = ml_node("LinearRegressor", X[:, :1], coefficients=[2.0], post_transform="LOGISTIC")
    assert_outputs_close(tenon.run(*case, *INTERP), {"y": 1 / (1 + np.exp(-2 * X[:, :1]))})


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_classifier(tenon, kernel, classes, probabilities):
    case = ml_node("SVMClassifier", X, "label y", **support_vectors(classes, kernel, probabilities))
    assert_matches_onnxruntime(tenon, *case)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("classes", [2, 3])
def test_svm_transforms(tenon, classes, transform):
    case = ml_node("SVMClassifier", X, "label y", post_transform=transform, **support_vectors(classes))
    assert_matches_onnxruntime(tenon, *case)


def test_svms_without_support_vectors_are_linear(tenon):
    common = {"rho": [0.5], "kernel_type": "RBF", "kernel_params": [1.0, 0.0, 0.0]}
    case = ml_node(
        "SVMClassifier", X, "label y", coefficients=normal(3, FEATURES), classlabels_ints=labels(3), **common
    )
    assert_matches_onnxruntime(tenon, *case)
    for one_class in (0, 1):
        case = ml_node("SVMRegressor", X, coefficients=normal(FEATURES), one_class=one_class, **common)
        assert_matches_onnxruntime(tenon, *case)


def test_a_small_distance_between_large_vectors_survives(tenon):
    x = np.float32([[10000.5, 20000]])
    machine = {"n_supports": 1, "support_vectors": [10000.0, 20000.0], "coefficients": [1.0], "rho": [0.0]}
    case = ml_node("SVMRegressor", x, kernel_type="RBF", kernel_params=[1.0, 0.0, 0.0], **machine)
    assert_outputs_close(tenon.run(*case), {"y": np.float32([[np.exp(-0.25)]])})


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


ROWS = np.float32([[-1, -3, -2], [0, 0, 0], [1, -4, 2], [np.nan, 1, 2]])
KEYS = np.random.default_rng(0).permutation(3000)[:1000] - 1500
FEATURE_CASES = [
    *[("Normalizer", ROWS, {"norm": norm}) for norm in ["MAX", "L1", "L2"]],
    ("Scaler", np.float64([[1e8 + 1]]), {"offset": [1e8], "scale": [2.0]}),
    ("Imputer", ROWS, {"imputed_value_floats": [7.0], "replaced_value_float": 0.0}),
    ("Imputer", np.int64([[1, -1], [-1, 2]]), {"imputed_value_int64s": [2**60 + 1, 8], "replaced_value_int64": -1}),
    ("ArrayFeatureExtractor", {"x": np.int64([5, 6, 7]), "picks": np.int64([[2], [0]])}, {}),
    ("ArrayFeatureExtractor", {"x": ROWS[None], "picks": np.int64(1)}, {}),
    ("FeatureVectorizer", {"a": np.int64([1, 2]), "b": np.int64([3])}, {"inputdimensions": [2, 1]}),
    ("OneHotEncoder", np.float32([1.7, 2, -0.5, np.nan, 9]), {"cats_int64s": [0, 1, 2, 1]}),
    ("OneHotEncoder", np.int64([[5], [2**40]]), {"cats_int64s": [2**40, 5], "zeros": 0}),
    ("LabelEncoder", np.arange(-1600, 1600), {"keys_int64s": KEYS.tolist(), "values_int64s": list(range(1000))}),
    ("LabelEncoder", samples(20), {"keys_floats": [1.0, np.nan, 0.0, -np.inf], "values_int64s": [1, 2, 3, 4]}),
    (
        "LabelEncoder",
        np.float64([0.1, np.float32(0.1), -2]),
        {
            "keys_tensor": tensor([0.1, -2], np.float64),
            "values_tensor": tensor([0.3, 0.7], np.float64),
            "default_tensor": tensor([5], np.float64),
        },
    ),
]


@pytest.mark.parametrize(("op", "x", "attributes"), FEATURE_CASES, ids=[case[0] for case in FEATURE_CASES])
def test_features(tenon, op, x, attributes):
    assert_matches_onnxruntime(tenon, *ml_node(op, x, version=4, **attributes))


def test_a_large_offset_is_subtracted_before_the_weights_apply(tenon):
    x = np.float32(1e6) + X
    nodes = [
        node("Scaler", "x", "scaled", domain="ai.onnx.ml", offset=[1e6] * FEATURES, scale=normal(FEATURES)),
        node("LinearRegressor", "scaled", "y", domain="ai.onnx.ml", coefficients=normal(3, FEATURES), targets=3),
    ]
    model = untyped_model(nodes, {"x": x}, ["y"])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert_outputs_close(tenon.run(model, {"x": x}), run_onnxruntime(model, {"x": x}))


def test_the_backend_runs_a_node_in_the_newest_opset():
    model, feed = EACH["TreeEnsemble"]
    (got,) = backend.run_node(model.graph.node[0], feed, target="interp")
    assert_outputs_close({"y": got}, run_onnxruntime(model, feed))


def pipeline(classes):
    """A scaler, a classifier and ZipMap, with the outputs that skl2onnx declares."""
    are_strings = isinstance(classes[0], str)
    ours, theirs = ("strings", "strings") if are_strings else ("ints", "int64s")
    weights = {"coefficients": normal(3, FEATURES), "intercepts": normal(3), f"classlabels_{ours}": classes}
    nodes = [
        node("Scaler", "x", "scaled", domain="ai.onnx.ml", offset=[0.5], scale=[2.0]),
        node("LinearClassifier", "scaled", "top scores", domain="ai.onnx.ml", post_transform="SOFTMAX", **weights),
        node("Identity", "top", "label"),
        node("ZipMap", "scores", "probability", domain="ai.onnx.ml", **{f"classlabels_{theirs}": classes}),
    ]
    model = untyped_model(nodes, {"x": (np.float32, [None, FEATURES])}, [])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    key = onnx.TensorProto.STRING if are_strings else onnx.TensorProto.INT64
    row = helper.make_map_type_proto(key, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    model.graph.output.append(helper.make_tensor_value_info("label", key, [None]))
    model.graph.output.append(helper.make_value_info("probability", helper.make_sequence_type_proto(row)))
    want = run_onnxruntime(model, {"x": X})
    return model, want | {"probability": np.float32([[row[name] for name in classes] for row in want["probability"]])}


def test_zip_map_gives_its_tensor(tenon):
    model, want = pipeline([9, 2, 5])
    assert_outputs_close(tenon.run(model, {"x": X}, *INTERP), want)
    assert_outputs_close(dict(zip(want, backend.run_model(model, [X], target="interp"), strict=True)), want)
    report = tenon.json("inspect", "model.onnx")
    assert [port["name"] for port in report["outputs"]] == list(want)
    assert report["parameters"] == 2 + 3 * FEATURES + 3


def test_string_labels_are_refused_with_the_way_to_the_probabilities(tenon):
    model, want = pipeline(["setosa", "virginica", "other"])
    assert "ask for the rest with --outputs probability " in tenon.refusal(model, {"x": X})
    assert "its scores alone with --outputs scores," in tenon.refusal(model, {"x": X}, "--outputs", "label")
    got = tenon.run(model, {"x": X}, "--outputs", "probability", *INTERP)
    assert_outputs_close(got, {"probability": want["probability"]})


@pytest.mark.parametrize(
    ("op", "x", "attributes", "words"),
    [
        ("ArrayFeatureExtractor", {"x": X, "picks": np.int64([-1])}, {}, "index -1 is out of range"),
        ("Imputer", X, {"imputed_value_floats": [1.0, 2.0]}, "has 2 values, but its input has 5 features"),
        ("Imputer", X, {"imputed_value_int64s": [1]}, "imputed_value_floats"),
        ("LabelEncoder", np.int64([1]), {"keys_int64s": [1], "values_strings": ["a"]}, "strings are not supported"),
        ("LabelEncoder", np.int64([1]), {"keys_int64s": [1, 2], "values_int64s": [1]}, "2 keys, but 1 values"),
        ("LabelEncoder", X, {"keys_int64s": [1], "values_int64s": [1]}, "one is float32 and another int64"),
        ("LinearRegressor", X, {"coefficients": normal(4)}, "its input has 5 features, but must have 4"),
        ("LinearRegressor", X, {"coefficients": normal(5), "targets": 2}, "5 values, which do not fill 2 rows"),
        ("LinearClassifier", X, {"coefficients": normal(5)}, "it must list its classes"),
        ("OneHotEncoder", np.int64([1, 3]), {"cats_int64s": [1, 2], "zeros": 0}, "not one of its 2 categories"),
        ("SVMClassifier", X, support_vectors(3) | {"rho": [1.0]}, "'rho' has 1 value, but must have 3"),
        ("SVMClassifier", X, support_vectors(3) | {"prob_a": normal(3)}, "'prob_b' has 0 values"),
        ("Scaler", X, {"version": 6}, "ai.onnx.ml.Scaler in opset 6"),
    ],
)
def test_refusals(tenon, op, x, attributes, words):
    assert words in tenon.refusal(*ml_node(op, x, **attributes), *INTERP)
