"""Seeded models of the ai.onnx.ml domain, for its tests and as the fuzzer's seeds."""

import numpy as np
from onnx import numpy_helper
from onnx_cases import one_node

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 5
# Inputs and thresholds come from one short list, so that they often meet exactly.
VALUES = np.float32([-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 0.1, 1, np.nextafter(np.float32(1), 2), 3, np.inf])


def ml_node(op, inputs, outputs="y", version=3, **attributes):
    """A model of one node and its feed. The first axis of a matrix is left open."""
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
    model, feed = one_node(op, inputs, outputs=outputs, domain="ai.onnx.ml", **attributes)
    model.opset_import[1].version = version
    for port in model.graph.input:
        if len(port.type.tensor_type.shape.dim) == 2:
            port.type.tensor_type.shape.dim[0].dim_param = "n"
    return model, feed


def samples(rows, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).choice([*VALUES, np.nan], (rows, FEATURES)).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).ravel().tolist()


def trees_by_id(prefix, count, targets_of, depth=4, seed=0, low=-1.0, high=1.0):
    """The attributes of TreeEnsembleRegressor or TreeEnsembleClassifier. `targets_of` gives a tree's targets."""
    rng = np.random.default_rng(seed)
    nodes, votes = [], []
    for tree in range(count):
        levels = [0]
        for at, level in enumerate(levels):
            if level == depth or (level and rng.random() < 0.2):
                nodes.append((tree, at, 0, "LEAF", 0.0, 0, 0, 0))
                votes += [(tree, at, target, rng.uniform(low, high)) for target in targets_of(tree)]
                continue
            test = int(rng.integers(FEATURES)), MODES[rng.integers(6)], float(rng.choice([*VALUES, np.nan]))
            nodes.append((tree, at, *test, len(levels), len(levels) + 1, int(rng.integers(2))))
            levels += [level + 1] * 2
    fields = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{field}" for field in fields.split()]
    names += [f"{prefix}_{field}" for field in ["treeids", "nodeids", "ids", "weights"]]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def trees_by_position(count, targets, dtype=np.float32, depth=3, seed=0):
    """The attributes of TreeEnsemble, for full trees. Some nodes test membership of a set."""
    rng = np.random.default_rng(seed)
    each = 2**depth - 1
    tree, at = np.divmod(np.arange(count * each), each)
    is_last = at >= each // 2
    first_child = np.where(is_last, tree * (each + 1) + 2 * at + 1 - each, tree * each + 2 * at + 1)
    modes = rng.integers(7, size=len(at))
    sets = [
        [*rng.choice(np.arange(-2, 6), rng.integers(1, 7), replace=False), np.nan] for _ in range((modes == 6).sum())
    ]
    lists = {"tree_roots": each * np.arange(count), "leaf_targetids": rng.integers(targets, size=count * (each + 1))}
    lists |= {"nodes_truenodeids": first_child, "nodes_falsenodeids": first_child + 1}
    lists |= {"nodes_trueleafs": is_last, "nodes_falseleafs": is_last}
    lists |= {"nodes_featureids": rng.integers(FEATURES, size=len(at))}
    lists |= {"nodes_missing_value_tracks_true": rng.integers(2, size=len(at))}
    tensors = {"nodes_splits": rng.choice(VALUES, len(at)), "membership_values": np.concatenate(sets)}
    tensors |= {"leaf_weights": rng.standard_normal(count * (each + 1))}
    attributes = {name: values.astype(int).tolist() for name, values in lists.items()}
    attributes |= {name: numpy_helper.from_array(values.astype(dtype)) for name, values in tensors.items()}
    return attributes | {"nodes_modes": numpy_helper.from_array(np.uint8(modes)), "n_targets": targets}


def support_vectors(classes, kernel="RBF", probabilities=False):
    """The attributes of an SVMClassifier."""
    counts, pairs = [2 + i % 3 for i in range(classes)], classes * (classes - 1) // 2
    attributes = {"vectors_per_class": counts, "support_vectors": normal(sum(counts), FEATURES, seed=1)}
    attributes |= {"coefficients": normal(classes - 1, sum(counts), seed=2), "rho": [r / 9 for r in normal(pairs)]}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3.0], "classlabels_ints": labels(classes)}
    return attributes | ({"prob_a": normal(pairs, seed=3), "prob_b": normal(pairs, seed=4)} if probabilities else {})


def labels(classes):
    return [30 - 7 * i for i in range(classes)]


def one_of_each():
    """A small model and its feed for every operator, by name."""
    x, reals = samples(9), np.float32(normal(9, FEATURES, seed=7)).reshape(9, FEATURES)
    integers = np.int64(3 * reals)
    row, rows = normal(FEATURES), normal(3, FEATURES)
    classifier = {"classlabels_int64s": labels(3), "post_transform": "SOFTMAX", "base_values": normal(3)}
    classifier |= trees_by_id("class", 6, lambda tree: [tree % 3], depth=2)
    regressor = trees_by_id("target", 3, lambda _: [0, 1], depth=2)
    dual = {"n_supports": 3, "support_vectors": rows, "coefficients": normal(3), "rho": [0.5]}
    cases = [
        ml_node("ArrayFeatureExtractor", {"x": x, "picks": np.int64([4, 0, 4])}),
        ml_node("Binarizer", reals, threshold=0.25),
        ml_node("FeatureVectorizer", {"a": reals, "b": x}, inputdimensions=[3, 7]),
        ml_node("Imputer", x, imputed_value_floats=row, replaced_value_float=np.nan),
        ml_node("LabelEncoder", integers, keys_int64s=[3, -1, 0, 7, 1], values_floats=row, default_float=9.0),
        ml_node(
            "LinearClassifier", reals, "label y", coefficients=rows, intercepts=normal(3), classlabels_ints=labels(3)
        ),
        ml_node("LinearRegressor", reals, coefficients=rows, targets=3),
        ml_node("Normalizer", reals, norm="L2"),
        ml_node("OneHotEncoder", 3 * reals, cats_int64s=[2, -1, 0]),
        ml_node("SVMClassifier", reals, "label y", **support_vectors(4, probabilities=True)),
        ml_node("SVMRegressor", reals, kernel_type="POLY", kernel_params=[0.5, 1.0, 2.0], **dual),
        ml_node("Scaler", reals, offset=row, scale=normal(FEATURES, seed=1)),
        ml_node("TreeEnsemble", np.trunc(x), version=5, **trees_by_position(3, 2)),
        ml_node("TreeEnsembleClassifier", x, "label y", **classifier),
        ml_node("TreeEnsembleRegressor", x, n_targets=2, aggregate_function="MAX", **regressor),
    ]
    return {model.graph.node[0].op_type: (model, feed) for model, feed in cases}
