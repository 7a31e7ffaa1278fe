"""Writes cases.json.xz: small models, their inputs, and what MXNet's own plain kernels make of them.

pip install mxnet==1.9.1 numpy==1.23.5
python tests/cases/mxnet/make_cases.py ../shared
"""

import base64
import json
import lzma
import os
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

os.environ |= {"MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_MKLDNN_ENABLED": "0", "MXNET_ENGINE_TYPE": "NaiveEngine"}
os.environ |= {"MXNET_USE_MKLDNN_RNN": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0"}
sys.path.append(str(Path(__file__).resolve().parents[2] / "python/support"))

import mxnet as mx
import numpy as np
from mxnet_files import CASES, YOLO, pack, seeded_yolo

S = mx.sym
random = np.random.RandomState(0)
cases, counts = {}, Counter()


def floats(*shape, lo=-2, hi=2):
    """Sixteenths, which are short to store and often tie."""
    return (random.randint(lo * 16, hi * 16 + 1, shape) / 16).astype(np.float32)


def given(values, dtype=np.float32):
    return np.array(values, dtype)


def params_text(arrays):
    with tempfile.NamedTemporaryFile() as file:
        mx.nd.save(file.name, arrays)
        return base64.b64encode(Path(file.name).read_bytes()).decode()


def evaluate(symbol, arrays):
    values = {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()}
    states = {name: values.pop(name) for name in symbol.list_auxiliary_states()}
    executor = symbol.bind(mx.cpu(), values, grad_req="null", aux_states=states)
    return [result.asnumpy() for result in executor.forward()]


def invent_weights(symbol, inputs):
    if set(symbol.list_inputs()) <= set(inputs):
        return {}
    arguments, _, states = symbol.infer_shape(**{name: array.shape for name, array in inputs.items()})
    argument_types, _, state_types = symbol.infer_type(**{name: array.dtype for name, array in inputs.items()})
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    found = zip(names, arguments + states, argument_types + state_types, strict=True)
    return {
        name: (floats(*shape, lo=1) if name.endswith("var") else floats(*shape, lo=-1, hi=1)).astype(dtype)
        for name, shape, dtype in found
        if name not in inputs
    }


def case(family, symbol, inputs, stored_as=None):
    """Any other variable gets random weights."""
    symbol = S.load_json(symbol.tojson())
    weights = invent_weights(symbol, inputs)
    for array in weights.values() if stored_as else []:
        array[::2] = array[array < 0] = 0
    outputs = dict(zip(symbol.list_outputs(), evaluate(symbol, inputs | weights), strict=True))
    saved = {
        ("aux:" if name in symbol.list_auxiliary_states() else "arg:") + name: mx.nd.array(array, dtype=array.dtype)
        for name, array in weights.items()
        if not name.endswith("label")
    }
    if stored_as:
        saved = {name: array.tostype(stored_as) for name, array in saved.items()}
    counts[family] += 1
    cases[f"{family}-{counts[family]}"] = {
        "symbol": json.loads(symbol.tojson()),
        "params": params_text(saved) if saved else None,
        "inputs": {name: pack(array) for name, array in inputs.items()},
        "outputs": {name: pack(array) for name, array in outputs.items()},
    }


def op(name, *arrays, **attributes):
    inputs = dict(zip("abcde", arrays, strict=False))
    module, short = (S.contrib, name[9:]) if name.startswith("_contrib_") else (S, name)
    function = getattr(S._internal, name, None) or getattr(module, short)
    case(name.removeprefix("_contrib_"), function(*map(S.var, inputs), name="y", **attributes), inputs)


def built(family, function, *arrays, **options):
    inputs = dict(zip("abcde", arrays, strict=False))
    with mx.name.NameManager():
        symbol = function(*map(S.var, inputs))
    case(family, S.Group(symbol) if isinstance(symbol, list) else symbol, inputs, **options)


def unary():
    edges = given([-2.5, -1.5, -0.7, -0.5, 0, 0.49999997, 0.5, 1, 1.5, 2.5, 9, 25])
    names = (
        "abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos degrees erf fix floor log log10 log1p log2 "
        "logical_not negative radians rcbrt reciprocal relu rint round rsqrt sigmoid sign sin softsign sqrt square tan "
        "tanh trunc identity BlockGrad make_loss MakeLoss Dropout hard_sigmoid _contrib_round_ste _contrib_sign_ste"
    )
    for name in names.split():
        op(name, edges)
    for name in "exp", "expm1", "sinh", "cosh", "_contrib_div_sqrt_dim":
        op(name, floats(2, 5))
    for name in "abs", "negative", "square", "sign", "relu":
        op(name, given([-3, 0, 7], np.int32))
    for kind in "relu", "sigmoid", "softrelu", "softsign", "tanh":
        op("Activation", edges, act_type=kind)
    for kind in "leaky", "elu", "selu", "gelu", "prelu":
        op("LeakyReLU", floats(2, 3, 2, 2), act_type=kind)
    built("LeakyReLU", lambda a: S.LeakyReLU(a, act_type="rrelu")[0], floats(2, 3))
    op("LeakyReLU", floats(2, 3), slope=0.1)
    op("LeakyReLU", floats(2, 3, 3), given([0.3]), act_type="prelu")
    op("hard_sigmoid", edges, alpha=0.5, beta=0.25)
    op("clip", edges, a_min=-1, a_max=6)
    op("smooth_l1", edges, scalar=1.2)
    op("_contrib_gradientmultiplier", edges, scalar=3)
    for dtype in "int32", "float16", "float64", "int64":
        op("Cast", edges, dtype=dtype)
    op("amp_cast", edges, dtype="float16")
    for narrow in False, True:
        op("amp_multicast", edges, edges.astype(np.float16), num_outputs=2, cast_narrow=narrow)
    for name in "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "SVMOutput":
        op(name, floats(2, 3))
    pixels = random.randint(0, 256, (2, 2, 3, 3)).astype(np.uint8)
    built("image", lambda a: S.image.normalize(S.image.to_tensor(a), mean=(0.4, 0.5, 0.6), std=(1, 2, 3)), pixels)
    built("image", lambda a: S.image.normalize(S.image.to_tensor(a), mean=0.5, std=2), pixels[0])


def binary():
    a, b = given([[-2, -1.5, 0], [0.5, 2, 3]]), given([[-2, 2, 0], [0, -0.75, 2]])
    shared = "mod power hypot maximum minimum equal not_equal lesser lesser_equal greater greater_equal"
    shared += " logical_and logical_or logical_xor"
    for name in shared.split():
        op(f"_{name}", a, b)
        op(f"broadcast_{name}", a[:, None], b)
        op(f"_{name}_scalar", a, scalar=2)
    for name in "add", "sub", "mul", "div":
        op(f"elemwise_{name}", a, b)
        op(f"broadcast_{name}", a, b[:, :1])
    for name in "plus", "minus", "rminus", "mul", "div", "rdiv", "rmod", "rpower":
        op(f"_{name}_scalar", a, scalar=1.5)
    whole = given([-7, 0, 2, 5], np.int32)
    built("integers", lambda a: [a + 2, a / 2, a % 3, a * 1.5, a > 1, a > 1.5, a == 2.5, S.maximum(a, 1)], whole)
    built("integers", lambda a, b: [a / b, a % b, a >= b], whole, given([2, 3, -3, -2], np.int32))
    op("broadcast_maximum", given([np.nan, 1]), given([1, np.nan]))
    op("add_n", a, b, a)
    op("where", b, a, -a)
    op("where", given([0, 2]), a, b)


def windows():
    picture = floats(2, 4, 5, 6)[:1]
    op("Convolution", floats(2, 2, 5, 4), kernel=(3, 2), num_filter=3)
    op("Convolution", picture, kernel=(3, 3), num_filter=4, num_group=4, stride=(2, 1), pad=(1, 0), no_bias=True)
    op("Convolution", picture, kernel=(2, 2), num_filter=2, num_group=2, dilate=(2, 3), layout="NCHW")
    op("Convolution", floats(1, 2, 7), kernel=(3,), num_filter=2, pad=(2,), stride=(2,))
    op("Convolution", floats(1, 1, 3, 3, 4), kernel=(2, 2, 2), num_filter=2)
    op("Convolution_v1", picture, kernel=(3, 3), num_filter=1)
    small = floats(1, 2, 3, 3)
    op("Deconvolution", small, kernel=(3, 2), num_filter=2, stride=(2, 2), pad=(1, 0), adj=(1, 0), no_bias=False)
    op("Deconvolution", small, kernel=(3, 3), num_filter=2, num_group=2, stride=(2, 2), target_shape=(6, 5), pad=(9, 9))
    op("Deconvolution", small, kernel=(2, 2), num_filter=1, dilate=(2, 1))
    op("Deconvolution", floats(2, 2, 4), kernel=(3,), num_filter=2, stride=(3,))
    picture = floats(1, 2, 5, 6)
    for kind in "max", "avg", "sum":
        op("Pooling", picture, pool_type=kind, global_pool=True, kernel=(1, 1))
        for convention in "valid", "full":
            options = {"pool_type": kind, "pooling_convention": convention}
            op("Pooling", picture, kernel=(3, 3), stride=(2, 2), pad=(1, 1), **options)
        op("Pooling", picture, kernel=(2, 2), stride=(2, 2), pad=(1, 1), **options)  # a window starts in the padding
    op("Pooling", picture, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", count_include_pad=False)
    for p in 1, 2, 3:
        op("Pooling", picture, kernel=(2, 3), pool_type="lp", p_value=p)
    op("Pooling", floats(1, 2, 7), kernel=(3,), stride=(2,), pad=(0, 0, 0), pooling_convention="same")
    op("Pooling", floats(1, 1, 3, 4, 4), kernel=(2, 2, 2), pool_type="avg")
    op("Pooling", floats(1, 4, 5, 2), kernel=(2, 3), layout="NHWC")
    op("Pooling", floats(1, 4, 5, 2), global_pool=True, pool_type="avg", layout="NHWC")
    op("Pooling_v1", picture, kernel=(2, 2), stride=(2, 2))
    for size in (), (1,), (4,), (3, 4), (7, 2):
        op("_contrib_AdaptiveAvgPooling2D", picture, output_size=size)
    picture, options = floats(1, 2, 4, 4), {"kernel": (2, 2), "num_filter": 2}
    op("_contrib_DeformableConvolution", picture, floats(1, 8, 3, 3), **options)
    more = {"num_deformable_group": 2, "pad": (1, 0), "stride": (2, 1), "dilate": (1, 2)}
    op("_contrib_DeformableConvolution", picture, floats(1, 16, 3, 2), **options, **more)
    op("_contrib_ModulatedDeformableConvolution", picture, floats(1, 8, 3, 3), floats(1, 4, 3, 3), **options)


def sampling():
    picture = floats(1, 2, 3, 4)
    op("UpSampling", picture, scale=2, sample_type="nearest")
    for mode in "concat", "sum":
        op("UpSampling", floats(1, 1, 2, 2), floats(1, 1, 1, 1), scale=2, sample_type="nearest", multi_input_mode=mode)
    for scale, size in (2, 4), (3, 5):
        op("UpSampling", picture, floats(2, 1, size, size), scale=scale, sample_type="bilinear", num_filter=2)
    for corners in True, False:
        op("_contrib_BilinearResize2D", picture, height=5, width=3, align_corners=corners)
        op("_contrib_BilinearResize2D", picture, height=1, width=7, align_corners=corners)
    for mode in "size", "odd_scale":
        op("_contrib_BilinearResize2D", picture, scale_height=2.5, scale_width=0.8, mode=mode)
    for mode in "to_even_down", "to_even_up", "to_odd_down", "to_odd_up":
        op("_contrib_BilinearResize2D", picture, mode=mode)
    op("_contrib_BilinearResize2D", picture, floats(1, 1, 2, 5), mode="like")
    op("GridGenerator", floats(2, 6), transform_type="affine", target_shape=(2, 3))
    op("GridGenerator", floats(1, 2, 3, 4), transform_type="warp")
    op("BilinearSampler", picture, floats(1, 2, 4, 3) * 0.75)
    options = {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (3, 3)}
    op("SpatialTransformer", picture, floats(1, 6) / 2, **options)
    pictures, regions = floats(2, 4, 5, 5), given([[0, 0, 1, 7, 8], [1, 2.4, 3.2, 5, 12], [1, -3, -1, 2, 1]])
    options = {"pooled_size": (2, 2), "spatial_scale": 0.5}
    op("ROIPooling", pictures, given([*regions, [-1, 0, 0, 4, 4]]), **options)
    for more in {}, {"sample_ratio": 2}, {"aligned": True}, {"position_sensitive": True}:
        op("_contrib_ROIAlign", pictures, regions, **options, **more)


def norms():
    x = floats(2, 4, 2, 3)
    for options in {}, {"fix_gamma": False, "eps": 0.1}, {"fix_gamma": False, "axis": -1, "use_global_stats": True}:
        op("BatchNorm", x, **options)
    op("BatchNorm", floats(3, 2), fix_gamma=False)
    op("BatchNorm", x.astype(np.float16), fix_gamma=False)
    op("BatchNorm_v1", x, fix_gamma=False)
    op("_contrib_SyncBatchNorm", x, key="k", fix_gamma=False)
    op("InstanceNorm", x)
    op("LayerNorm", x)
    op("LayerNorm", x, axis=1, eps=0.1)
    op("GroupNorm", x, num_groups=2)
    for mode in "instance", "channel", "spatial":
        op("L2Normalization", x, mode=mode)
    op("LRN", x, nsize=3, alpha=0.5)
    for name in "softmax", "softmin", "log_softmax":
        op(name, floats(2, 3, 2))
        op(name, floats(2, 3, 2), axis=1, temperature=2, dtype="float64")
    op("softmax", floats(2, 2, 4), given([[1, 4], [0, 2]], np.int32), use_length=True)
    for options in {}, {"multi_output": True}, {"preserve_shape": True}:
        op("SoftmaxOutput", floats(2, 3, 2), **options)
    for mode in "instance", "channel":
        op("SoftmaxActivation", floats(2, 3, 2), mode=mode)


def products():
    op("FullyConnected", floats(2, 3, 2), num_hidden=3)
    op("FullyConnected", floats(2, 3, 2), num_hidden=3, flatten=False, no_bias=True)
    op("dot", floats(3), floats(3))
    op("dot", floats(2, 2, 3), floats(3, 2, 2))
    op("dot", floats(3, 2, 4), floats(2, 1, 3), transpose_a=True, transpose_b=True)
    op("batch_dot", floats(2, 2, 3), floats(2, 4, 3), transpose_b=True)
    op("batch_dot", floats(2, 2, 3, 2), floats(2, 2, 3, 1), transpose_a=True)
    op("linalg_gemm2", floats(2, 3), floats(4, 3), transpose_b=True, alpha=2)
    op("linalg_gemm2", floats(2, 4, 3), floats(3, 4, 2), axis=0)
    op("linalg_gemm", floats(2, 3), floats(3, 2), floats(2, 2), beta=0.5)
    op("_contrib_interleaved_matmul_selfatt_qk", floats(3, 2, 12), heads=2)
    op("_contrib_interleaved_matmul_selfatt_valatt", floats(3, 2, 12), floats(4, 3, 3), heads=2)
    op("_contrib_interleaved_matmul_encdec_qk", floats(2, 2, 4), floats(3, 2, 8), heads=2)
    op("_contrib_interleaved_matmul_encdec_valatt", floats(3, 2, 8), floats(4, 2, 3), heads=2)


def reductions():
    x, tied = floats(2, 3, 2), given([[1, 3, 3, 0], [2, 2, -1, 2]])
    for name in "sum", "mean", "prod", "max", "min":
        op(name, x)
        op(name, x, axis=(-1, 0), keepdims=True)
        op(name, x, axis=1, exclude=True)
    for name in "nansum", "nanprod", "max":
        op(name, given([[2, np.nan, 3], [1, 2, 4]]), axis=1)
    op("norm", x)
    op("norm", x, ord=1, axis=1, keepdims=True)
    op("moments", x, axes=(0, 2))
    for name in "argmax", "argmin":
        op(name, tied, axis=-1)
        op(name, tied, axis=0, keepdims=True)
    op("argmax_channel", tied)
    op("cumsum", x)
    op("cumsum", x, axis=1, dtype="float64")
    distinct = random.permutation(12).reshape(2, 3, 2).astype(np.float32)  # MXNet leaves the order of ties open
    for name in "sort", "argsort":
        op(name, distinct)
        op(name, distinct, axis=1, is_ascend=False)
    op("argsort", distinct, axis="None")
    for wanted in "indices", "value", "both", "mask":
        op("topk", distinct, axis=1, k=2, ret_typ=wanted)
    op("topk", distinct, is_ascend=True, k=0, dtype="int32")


def shapes():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for shape in (4, 0, 2), (6, 1, -1), (-2, 1, 1), (0, -3), (-4, 1, 2, -2), (2, -4, -1, 3, 4), (-1,), (-3, -4, 2, -1):
        op("Reshape", x, shape=shape)
    op("Reshape", x, shape=(-1, 0), reverse=True)
    op("Reshape", x, target_shape=(9, 0, 2), keep_highest=True)
    op("reshape_like", x, floats(6, 4))
    op("reshape_like", x, floats(1, 2, 2), lhs_begin=-1, rhs_begin=1)
    for name in "Flatten", "transpose", "shape_array", "size_array", "zeros_like", "ones_like", "_contrib_arange_like":
        op(name, x)
    op("zeros_like", x, dtype="int64")
    op("transpose", x, axes=(1, 2, 0))
    op("SwapAxis", x, dim1=0, dim2=2)
    op("expand_dims", x, axis=-1)
    op("squeeze", floats(1, 2, 1), axis=2)
    op("squeeze", floats(1, 1))
    op("reverse", x, axis=(0, 2))
    op("depth_to_space", floats(1, 8, 1, 2), block_size=2)
    op("space_to_depth", floats(1, 2, 2, 4), block_size=2)
    op("tile", x[0], reps=(2,))
    op("tile", x[0], reps=(2, 1, 2))
    op("repeat", x[0], repeats=2)
    op("repeat", x[0], repeats=2, axis=-2)
    op("broadcast_to", floats(2, 1), shape=(0, 3))
    op("broadcast_axis", floats(1, 2, 1), axis=(0, 2), size=(2, 3))
    op("broadcast_like", floats(1, 3, 1), x)
    op("broadcast_like", floats(1, 2), x, lhs_axes=(0,), rhs_axes=(-1,))
    op("slice", x, begin=(None, 1), end=(1, None))
    op("slice", x, begin=(None, -1, 0), end=(None, 0, 9), step=(-1, -1, 2))
    op("slice_axis", x, axis=-1, begin=-3, end=None)
    op("slice_axis", x, axis=1, begin=0, end=-1)
    op("slice_like", x, floats(1, 2, 3))
    op("slice_like", x, floats(5, 2), axes=(1,))
    op("Crop", x[None], h_w=(2, 2), offset=(1, 1))
    op("Crop", x[None], floats(1, 1, 2, 1), center_crop=True)
    op("SliceChannel", x, num_outputs=2, axis=-1)
    op("SliceChannel", x, num_outputs=3, squeeze_axis=True)
    op("SliceChannel", x, num_outputs=1)
    built("split_v2", lambda a: S.split_v2(a, (1, 3), axis=2), x)
    built("split_v2", lambda a: S.split_v2(a, 2, axis=0, squeeze_axis=True), x)
    op("Concat", x, floats(2, 1, 4))
    op("stack", x[0], x[1], axis=-1)
    for mode in "constant", "edge", "reflect":
        op("Pad", x[None], mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 2, 0), constant_value=7)
    op("_contrib_arange_like", x, axis=-1, start=1, step=0.5, repeat=2)
    built("making", lambda: [S.zeros((2, 1)), S.ones(2, dtype="int32"), S.full((2,), 1.5), S.eye(2, 3, 1), S.eye(2)])
    built("making", lambda: [S.arange(3), S.arange(5, 1, -1.5, 2), S.arange(1, 4, dtype="int64"), S.linspace(1, 2, 4)])
    built("making", lambda a: a + S.ones((0, 3, 0)), x)


def indexing():
    x, picks = floats(3, 4), given([[-2, 1.7], [9, 0]])
    for mode in "clip", "wrap":
        op("take", x, picks, axis=1, mode=mode)
        op("pick", x, given([5, -1, 2]), mode=mode)
    op("take", x, given([2, 0], np.int32), mode="raise")
    op("pick", x, given([[2, 0, 1, 1]]), axis=0, keepdims=True)
    op("batch_take", x, given([3, 0, 1], np.int32))
    op("Embedding", picks, input_dim=4, output_dim=2)
    for storage in "row_sparse", "csr":
        built("sparse", lambda a: a + S.var("table"), floats(5, 3), stored_as=storage)
    op("gather_nd", floats(2, 3, 2), given([[1, 0, -1], [2, 0, 1]]))
    op("scatter_nd", floats(2), given([[1, 0], [2, 1]]), shape=(2, 3))
    op("one_hot", picks, depth=3, on_value=5, off_value=-1, dtype="int32")
    op("_contrib_boolean_mask", x, given([1, 0, 2]))


def sequences():
    x, lengths = floats(3, 2, 2), given([2, 3])
    for name in "SequenceMask", "SequenceLast", "SequenceReverse":
        op(name, x)
        op(name, x, lengths, use_sequence_length=True)
    op("SequenceMask", x, given([1, 2, 1]), use_sequence_length=True, axis=1, value=-1)
    op("SequenceLast", x, given([1, 2, 1]), use_sequence_length=True, axis=1)
    for mode in "rnn_relu", "rnn_tanh", "gru", "lstm":
        op("RNN", x, mode=mode, state_size=3, num_layers=1)
        op("RNN", x, mode=mode, state_size=2, num_layers=2, bidirectional=True, state_outputs=True)
    built("gluon", mx.gluon.rnn.LSTM(3, input_size=2, layout="NTC", prefix="lstm_"), x)
    built("gluon", lambda a: mx.rnn.GRUCell(2).unroll(3, a, layout="TNC", merge_outputs=True)[0], x)


def control():
    def scan(a, b, c):
        rows, states = S.contrib.foreach(lambda row, s: ([row * s[0], row + c], [s[1] + row, S.tanh(s[0])]), a, [b, c])
        return [*rows, *states]

    def count_up(a, b):
        def iteration(i, total):
            return [total * 2], [i + 1, total + b]

        rows, states = S.contrib.while_loop(lambda i, _: i < 3, iteration, [a, b], max_iterations=5)
        return [S.slice_axis(rows[0], 0, 0, 2), *states]  # the rows after the last iteration are undefined

    built("foreach", scan, floats(3, 2), floats(2), floats(2))
    for start in 1, -9:
        built("while_loop", count_up, given([start]), floats(2))
        built(
            "cond",
            lambda a, b: S.contrib.cond(a > 0, lambda: b * 2, lambda: S.broadcast_add(a, b)),
            given([start]),
            floats(2),
        )


def detection():
    def rows(*batch, count=30):
        """On a coarse grid, so that there are ties, empty boxes, and overlaps of exactly a half."""
        near = random.randint(-1, 3, (*batch, count, 2))
        classes, scores = random.randint(-1, 3, (*batch, count, 1)), random.randint(0, 8, (*batch, count, 1)) / 8
        return np.concatenate([classes, scores, near, near + random.randint(-1, 5, near.shape)], -1).astype(np.float32)

    for options in (
        {},
        {"id_index": 0, "overlap_thresh": 0.2, "valid_thresh": 0.25},
        {"id_index": 0, "overlap_thresh": 0.2, "background_id": 1, "topk": 9},
        {"id_index": 0, "overlap_thresh": 0, "force_suppress": True},
        {"in_format": "center", "overlap_thresh": 0.25},
        {"out_format": "center"},
        {"valid_thresh": 1},
        {"topk": 0},
    ):
        op("_contrib_box_nms", rows(2), **options)
    op("_contrib_box_nms", rows()[:, ::-1], coord_start=0, score_index=4, id_index=5, topk=99, overlap_thresh=0.1)
    op("_contrib_box_nms", rows(2, 2, count=5), overlap_thresh=0.1)
    op("_contrib_box_nms", given([[0, np.nan, 0, 0, 1, 1], [0, 0.5, 0, 0, 1, 1], [0, np.inf, 0, 0, 1, 2]]))
    for form in "corner", "center":
        op("_contrib_box_iou", rows(2, count=3)[..., 2:], rows(count=5)[:, 2:], format=form)
        op("_contrib_box_decode", floats(2, 3, 4), floats(1, 3, 4), format=form, std0=0.1, std1=0.2, std3=0.5, clip=0.5)
    for options in (
        {},
        {"sizes": (0.3, 0.9), "ratios": (2, 1, 0.5), "clip": True},
        {"sizes": (0.5,), "ratios": (1, 3), "steps": (0.2, 0.4), "offsets": (0.25, 1)},
    ):
        op("_contrib_MultiBoxPrior", floats(1, 1, 2, 3), **options)
    scores, anchors = random.randint(0, 9, (2, 4, 20)).astype(np.float32) / 8, rows(1, count=20)[..., 2:] / 4
    for options in (
        {"nms_threshold": 0.3},
        {"threshold": 0.75, "nms_threshold": 0.2, "force_suppress": True, "clip": False},
        {"threshold": 0.625, "nms_topk": 5, "variances": (0.2, 0.1, 0.3, 0.4), "nms_threshold": 0.1},
        {"threshold": 0.875, "nms_topk": 18},
        {"threshold": 0.75, "nms_threshold": -1},
        {"threshold": 2},
    ):
        op("_contrib_MultiBoxDetection", scores, floats(2, 80), anchors, **options)
    halves = given([[[0, 0, 1, 1], [0, 0, 1, 0.5]]])  # unlike box_nms, it drops a box at exactly the limit
    op("_contrib_MultiBoxDetection", given([[[0, 0], [0.5, 0.5]]]), np.zeros((1, 8), np.float32), halves)
    options = {"scales": (1, 2), "ratios": (0.5, 2), "feature_stride": 8, "rpn_min_size": 5, "output_score": True}
    scores = random.permutation(2 * 8 * 3 * 4).reshape(2, 8, 3, 4).astype(np.float32)
    deltas, info = floats(2, 16, 3, 4) / 4, given([[24, 32, 1], [20, 25, 1.5]])
    op("_contrib_Proposal", scores[:1], deltas[:1], info[1:], rpn_post_nms_top_n=40, threshold=0.3, **options)
    op("_contrib_MultiProposal", scores, deltas, info, rpn_pre_nms_top_n=12, rpn_post_nms_top_n=8, **options)


def numpy_operators():
    def as_numpy(function, *arrays):
        def build(*symbols):
            results = function(*(symbol.as_np_ndarray() for symbol in symbols))
            return [result.as_nd_ndarray() for result in results]

        with mx.np_shape():
            built("numpy", build, *arrays)

    N, X = S.np, S.npx
    x, y = floats(2, 3, 4), floats(3, 4) + 0.03125
    as_numpy(lambda a, b: [a + b, a - b, a * b, a / b, a % b, N.abs(b) ** a, N.maximum(a, b)], x[:1, :1], y)
    as_numpy(lambda a: [a + 1, 1 - a, a - 2, a * 3, a / 2, 2 / a, a % 2, 2 % a, a**2, 2**a], y[0])
    as_numpy(lambda a, b: [a == b, a != b, a < b, a <= b, a > b, a >= b], given([1, 2, 3]), given([2]))
    as_numpy(lambda a: [a == 2, a != 2, a < 2, a <= 2, a > 2, a >= 2, N.where(a > 1, a, -a)], given([1, 2, 3]))
    as_numpy(lambda a: [a / 2, a / a, a * 1.5, N.mean(a), N.sum(a)], given([1, 2, 4], np.int32))
    names = "arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees exp expm1 fix floor log log10 log1p log2"
    names += " radians reciprocal sign sin sinh sqrt square tan tanh trunc"
    as_numpy(lambda a: [*(getattr(N, name)(a) for name in names.split()), N.arccosh(a + 1)], given([0.25, 0.75]))
    as_numpy(lambda a: [X.relu(a), X.sigmoid(a), X.softmax(a), N.clip(a, 0, 1), N.copy(a)], y)
    as_numpy(lambda a: [N.sum(a), N.mean(a, 1), N.max(a, (0, 2), keepdims=True), N.min(a), N.prod(a, -1)], x)
    as_numpy(lambda a: [N.argmax(a), N.argmin(a, 1), N.cumsum(a, 0)], y)
    as_numpy(lambda a: [N.reshape(a, (4, -1)), N.transpose(a), N.transpose(a, (1, 0, 2)), N.squeeze(a, 0)], x[:1])
    as_numpy(lambda a: [X.reshape(a, codes) for codes in [(-3, -5), (-2, -4), (-5, -6, 2, -1)]], x[:1])
    as_numpy(lambda a, b: [N.concatenate([a, b]), N.stack([a, b], 1)], y[:1], y[1:2])
    as_numpy(lambda a, b: [N.concatenate([a, b], None)], y[:1], y[1:])
    as_numpy(lambda a: [*N.split(a, 2, 1), N.broadcast_to(a, (2, 3, 4)), N.zeros_like(a)], y)
    as_numpy(lambda a, b: [N.matmul(a, N.transpose(b)), N.einsum("bij,ij->bi", a, b)], x, y)
    as_numpy(lambda: [N.zeros((2, 0)), N.ones(()), N.arange(1, 4)])
    as_numpy(lambda a: [a * S.var("gain", shape=()).as_np_ndarray()], y)


def yolo(shared):
    symbol = S.load(str(shared / YOLO))
    arguments, _, states = symbol.infer_shape(data=(1, 128, 160, 3))
    sizes = dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states, strict=True))
    del sizes["data"]
    inputs, weights = seeded_yolo(sizes)
    outputs = zip(symbol.list_outputs(), evaluate(symbol, inputs | weights), strict=True)
    return {"shapes": sizes, "outputs": {name: pack(array) for name, array in outputs}}


def main():
    families = [unary, binary, windows, sampling, norms, products, reductions, shapes, indexing, sequences, control]
    for family in [*families, detection, numpy_operators]:
        random.seed(zlib.crc32(family.__name__.encode()))
        family()
    text = json.dumps({"operators": cases, "yolo": yolo(Path(sys.argv[1]))}, separators=(",", ":"))
    CASES.write_bytes(lzma.compress(text.encode()))
    print(f"{len(cases)} cases in {CASES.stat().st_size} bytes")


if __name__ == "__main__":
    main()
