"""The tree ensembles of the ai.onnx.ml domain."""

import numpy as np
import pytest
from helpers import assert_outputs_close, run_onnxruntime
from ml_models import labels, ml_node, normal, samples, trees_by_id, trees_by_position
from onnx import numpy_helper
from onnx_cases import INTERP, assert_matches_onnxruntime, assert_one_artifact_matches

import tenon as library

X = samples(200)
STUMP = {"nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0]}
STUMP |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0, 0.0, 0.0]}
STUMP |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
VOTES = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [10.0, 20.0]}
SIDES = np.float32([[-1], [1]])


def regressor(x, **attributes):
    return ml_node("TreeEnsembleRegressor", x, **{"n_targets": 1} | attributes)


def classifier(x, classes, **attributes):
    return ml_node("TreeEnsembleClassifier", x, "label y", classlabels_int64s=labels(classes), **attributes)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("count", [1, 19])
def test_regressor(tenon, count, targets, aggregate):
    trees = trees_by_id("target", count, lambda _: range(targets), seed=count)
    case = regressor(X, n_targets=targets, aggregate_function=aggregate, base_values=normal(targets), **trees)
    assert_matches_onnxruntime(tenon, *case)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble(tenon, aggregate, dtype):
    trees = trees_by_position(11, 4, dtype, seed=aggregate)
    x = dtype(np.trunc(X))  # ONNX Runtime truncates a feature before it looks in some sets
    case = ml_node("TreeEnsemble", x, version=5, aggregate_function=aggregate, **trees)
    assert_matches_onnxruntime(tenon, *case)


def test_tree_ensemble_numbers_its_transforms_as_the_specification_does(tenon):
    """ONNX Runtime swaps these two."""
    x, trees = np.trunc(X), trees_by_position(5, 3)
    powers = np.exp(run_onnxruntime(*ml_node("TreeEnsemble", x, version=5, **trees))["y"])
    for number, want in [(1, powers / powers.sum(1, keepdims=True)), (2, powers / (1 + powers))]:
        case = ml_node("TreeEnsemble", x, version=5, post_transform=number, **trees)
        assert_outputs_close(tenon.run(*case, *INTERP), {"y": want})


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("classes_of", [lambda tree: [tree % 4], lambda _: range(4)], ids=["boosted", "forest"])
def test_many_classes(tenon, classes_of, transform):
    trees = trees_by_id("class", 12, classes_of)
    assert_matches_onnxruntime(tenon, *classifier(X, 4, post_transform=transform, base_values=normal(4), **trees))


@pytest.mark.parametrize("voted", [0, 1])
@pytest.mark.parametrize("base", [None, [0.05]])
@pytest.mark.parametrize(("low", "transform"), [(0, "NONE"), (-0.1, "NONE"), (-0.1, "LOGISTIC"), (-0.1, "SOFTMAX")])
def test_two_classes_with_one_score(tenon, low, transform, base, voted):
    trees = trees_by_id("class", 10, lambda _: [voted], low=low, high=0.1)
    model, feed = classifier(X, 2, post_transform=transform, base_values=base, **trees)
    assert set(run_onnxruntime(model, feed)["label"]) == set(labels(2))
    assert_matches_onnxruntime(tenon, model, feed)


@pytest.mark.parametrize(
    ("votes", "transform"),
    [
        ({"class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1], "class_weights": [0.8, 0.2, 0.3, 0.7]}, "NONE"),
        ({"class_nodeids": [1, 2], "class_ids": [0, 0], "class_weights": [0.0, 0.3]}, "LOGISTIC"),
    ],
)
def test_the_label_is_the_class_with_the_top_score(tenon, votes, transform):
    """In these cases ONNX Runtime's label contradicts its own scores."""
    case = classifier(SIDES, 2, post_transform=transform, class_treeids=[0] * len(votes["class_ids"]), **STUMP, **votes)
    scores = run_onnxruntime(*case)["y"]
    assert_outputs_close(tenon.run(*case, *INTERP), {"label": np.int64(labels(2))[scores.argmax(1)], "y": scores})


def test_a_tie_falls_as_in_onnx_runtime(tenon):
    """Half of a random forest's trees vote for each class, so the order of the sum decides."""
    trees = trees_by_id("class", 100, lambda _: [0], depth=1)
    trees["class_weights"] = [0.0, 0.01] * 100
    model, feed = classifier(samples(2000), 2, **trees)
    want = run_onnxruntime(model, feed)
    assert np.isclose(want["y"][:, 1], 0.5).any()
    assert_outputs_close(tenon.run(model, feed), want, tolerance=0)


def test_float64_thresholds_are_not_rounded(tenon):
    stump = STUMP | {"nodes_values": None, "nodes_values_as_tensor": numpy_helper.from_array(np.float64([0.1, 0, 0]))}
    x = np.float64([[0.1], [np.nextafter(0.1, 1)], [np.float32(0.1)]])
    assert_matches_onnxruntime(tenon, *regressor(x, **stump, **VOTES))
    got = tenon.run(*regressor(np.float32([[0.1], [0.09]]), **stump, **VOTES), *INTERP)
    assert_outputs_close(got, {"y": np.float32([[20], [10]])})  # float32's 0.1 is above float64's


def test_one_artifact_serves_any_batch_on_many_threads(tenon):
    model, _ = regressor(X, **trees_by_id("target", 1100, lambda _: [0], depth=2))
    assert_one_artifact_matches(tenon, model, *[{"x": samples(rows, seed=rows)} for rows in (1, 17, 1500)])
    feed = {"x": samples(1500)}
    alone, shared = (tenon.run("model.tenon", feed, "--threads", threads) for threads in (1, 3))
    assert_outputs_close(shared, alone, tolerance=0)


@pytest.mark.skipif(library.availability("opencl") != "available", reason="needs an OpenCL device")
def test_on_opencl(tenon):
    model, feed = classifier(X, 3, post_transform="SOFTMAX", **trees_by_id("class", 20, lambda _: range(3)))
    assert_outputs_close(tenon.run(model, feed, "--target", "opencl", "--no-fallback"), run_onnxruntime(model, feed))


def test_the_code_does_not_grow_with_the_trees(tenon):
    sizes = []
    for count, depth in [(16, 2), (400, 7)]:
        model, _ = regressor(X, **trees_by_id("target", count, lambda _: [0], depth))
        tenon.call("compile", tenon.save(model), "-o", "model.tenon", "--dump-code", f"code{count}")
        sizes.append(sum(file.stat().st_size for file in (tenon.folder / f"code{count}").glob("*.c")))
    assert 0 < sizes[1] < 1.1 * sizes[0]


def test_a_very_deep_tree_whose_nodes_share_a_child(tenon):
    """LightGBM's converter writes a set of categories as such a chain."""
    depth = 50000
    chain = {"nodes_treeids": [7] * (depth + 2), "nodes_nodeids": list(range(depth + 2))}
    chain |= {"nodes_featureids": [0] * (depth + 2), "nodes_modes": ["BRANCH_EQ"] * depth + ["LEAF"] * 2}
    chain |= {"nodes_values": [2.0 * i for i in range(depth + 2)], "nodes_truenodeids": [depth + 1] * (depth + 2)}
    chain |= {"nodes_falsenodeids": list(range(1, depth + 3))}
    votes = VOTES | {"target_treeids": [7, 7], "target_nodeids": [depth, depth + 1]}
    case = regressor(np.float32([[0], [1], [2 * depth - 2], [2 * depth]]), **chain, **votes)
    assert_outputs_close(tenon.run(*case, *INTERP), {"y": np.float32([[20], [10], [20], [10]])})


def test_nodes_may_be_in_any_order(tenon):
    trees = trees_by_id("target", 5, lambda _: [0])
    shuffled = {name: [v[i] for i in np.random.default_rng(0).permutation(len(v))] for name, v in trees.items()}
    assert_outputs_close(tenon.run(*regressor(X, **shuffled), *INTERP), run_onnxruntime(*regressor(X, **trees)))


def test_a_tree_that_is_one_leaf(tenon):
    leaf = {name: values[1:2] for name, values in STUMP.items()} | {name: values[:1] for name, values in VOTES.items()}
    assert_outputs_close(tenon.run(*regressor(SIDES, **leaf)), {"y": np.float32([[10], [10]])})


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "node 0 of its tree 0 is its own descendant"),
        ({"nodes_modes": ["BRANCH_LT", "LEAF", "BRANCH_LT"]}, "the tree has a cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "node 9 of its tree 0 is a child of another node, but is not listed"),
        ({"nodes_nodeids": [0, 1, 1]}, "node 1 of its tree 0 is listed twice"),
        ({"nodes_featureids": [1, 0, 0]}, "read feature 1, counting from 0, but its input has only 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "'nodes_featureids' is negative"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'nodes_modes'"),
        ({"nodes_treeids": [0, 0]}, "'nodes_treeids' has 2 values, but must have 3"),
        ({"target_treeids": [0, 4]}, "node 2 of its tree 4 has a weight, but is not listed"),
        ({"target_ids": [0, 1]}, "'target_ids'"),
        ({"base_values": [1.0, 2.0]}, "'base_values' has 2 values, but must have 1"),
        (dict.fromkeys(STUMP), "it has no trees"),
    ],
)
def test_malformed_trees_with_ids(tenon, damage, words):
    assert words in tenon.refusal(*regressor(SIDES, **STUMP | VOTES | damage))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("nodes_truenodeids", 0, "its node 0 is its own descendant"),
        ("nodes_truenodeids", 21, "'nodes_truenodeids'"),
        ("tree_roots", -1, "'tree_roots'"),
        ("leaf_targetids", 2, "'leaf_targetids'"),
    ],
)
def test_malformed_trees_with_positions(tenon, name, value, words):
    trees = trees_by_position(3, 2)
    trees[name][0] = value
    assert words in tenon.refusal(*ml_node("TreeEnsemble", X, version=5, **trees))
