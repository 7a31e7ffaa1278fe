"""Each case takes make_cases.Inputs, and gives the tensors to compare."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
CASES = {}
SPECIALS = [0.0, -0.0, 1.0, -1.5, 0.5, 2.5, np.inf, -np.inf, np.nan]


def case(build):
    CASES[build.__name__] = build
    return build


def each(names, *operands, **attributes):
    """Applies the operators of these names, whatever they call their inputs."""
    graph = tf.compat.v1.get_default_graph()
    results = []
    for name in names.split():
        inputs = [each.name.replace("reduction_indices", "axis") for each in graph.op_def_for_type(name).input_arg]
        results.append(getattr(raw, name)(**dict(zip(inputs, operands, strict=True)), **attributes))
    return results


@case
def constants(g):
    def listed(dtype, field, values, shape):
        proto = tf.make_tensor_proto(np.zeros(shape, dtype))
        proto.ClearField("tensor_content")
        getattr(proto, field).extend(values)
        value, kind = tf.compat.v1.AttrValue(tensor=proto), tf.compat.v1.AttrValue(type=proto.dtype)
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op("Const", [], [tf.as_dtype(dtype)], attrs={"value": value, "dtype": kind}).outputs[0]

    types = [
        "float16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
    ]
    return [
        [tf.constant(np.array(values).astype(dtype)) for dtype in types for values in (-3, [[1, -2], [0, 100]])],
        tf.cast(tf.constant(1.5, tf.bfloat16), tf.float32),
        listed(np.float32, "float_val", [1, 2], [2, 3]),
        listed(np.int64, "int64_val", [], [3]),
        listed(np.uint8, "int_val", [1, 2, 255], [3]),
        tf.reduce_sum(listed(np.int32, "int_val", [7, 1], [300, 300])),
        tf.zeros([0, 3]),
    ]


@case
def unary(g):
    x = g.given(np.concatenate([g.random(8), SPECIALS]))
    names = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf
        IsNan Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
        Square Tan Tanh LeakyRelu OnesLike ZerosLike"""
    plain = g.floats(6)
    passed = each("DeepCopy GuaranteeConst PreventGradient Snapshot StopGradient", plain)
    passed.append(raw.Print(input=plain, data=[plain], first_n=0))
    checked = each("CheckNumerics CheckNumericsV2", plain, message="")
    return (
        each(names, x),
        tf.nn.relu6(plain * 5),
        tf.nn.leaky_relu(plain, 1.5),
        passed,
        checked,
        tf.identity_n([x, plain]),
    )


@case
def binary(g):
    names = """Add AddV2 Sub Mul RealDiv Div DivNoNan Maximum Minimum SquaredDifference Atan2 Equal NotEqual Less
        LessEqual Greater GreaterEqual MulNoNan Xdivy Xlogy Xlog1py ApproximateEqual"""
    x, y = g.given(np.repeat(SPECIALS, 9)), g.given(np.tile(SPECIALS, 9))
    a, b = g.floats(5, 1), g.given([-1.5, -0.75, 0.5, 2])
    mismatched = each("Equal NotEqual", g.fixed([1, 2]), g.fixed([1, 2, 3]), incompatible_shape_error=False)
    clipped = tf.clip_by_value(a, -1, 1), raw.ClipByValue(t=b, clip_value_min=-1.0, clip_value_max=1.0)
    quotients = each("FloorDiv FloorMod Mod TruncateDiv TruncateMod Pow", a, b)
    return each(names, x, y), quotients, tf.add_n([a, a, a]), mismatched, clipped


@case
def integers(g):
    a, b = g.given([[-7], [-1], [0], [6], [2**31 - 1]]), g.given([-3, 1, 2, 40])
    names = """AddV2 Sub Mul Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum Minimum BitwiseAnd BitwiseOr
        BitwiseXor LeftShift RightShift Less"""
    p, q = g.given([[True], [False]]), g.given([True, False])
    small = g.given([3, 200, 255], dtype=np.uint8)
    logic = each("LogicalAnd LogicalOr Equal", p, q), ~p
    return each(names, a, b), each("Abs Neg Sign Invert Square Relu Round", a), b**3, logic, small + small, small // 7


@case
def casts(g):
    x, n = g.given([-2.75, -0.5, 0, 0.5, 100.9, 1 / 3]), g.given([-300, -1, 0, 70000])
    floats = [tf.cast(x, dtype) for dtype in (tf.int8, tf.int32, tf.int64, tf.bool, tf.float16, tf.float64)]
    ints = [tf.cast(n, dtype) for dtype in (tf.uint8, tf.int16, tf.bool, tf.float32)]
    half = tf.cast(x, tf.float16)
    return floats, ints, tf.cast(tf.cast(x, tf.bfloat16), tf.float32), tf.bitcast(x, tf.int32), half * half


@case
def select(g):
    a, b, rows = g.floats(3, 3), g.floats(3, 3), g.given([True, False, True])
    old = [raw.Select(condition=condition, x=a, y=b) for condition in (a < b, rows, g.given(False))]
    return old, tf.where(rows, a, 7.0), tf.where(a < b), tf.where(a > 9), tf.where(g.given([0, 3, 0, -1]))


@case
def making(g):
    shape, n = g.given([2, 3], shape=[2]), g.given(4, 1)
    picks = g.given([[0, 2], [-1, 5]])
    ranges = tf.range(n), tf.range(9, n, -2), tf.range(0.5, tf.cast(n, tf.float32), 0.75)
    spaces = raw.LinSpace(start=1.0, stop=-2.0, num=n), tf.linspace(0.0, 1.0, n)
    hot = tf.one_hot(picks, 3), tf.one_hot(picks, n, 5, -1, axis=0)
    return (
        tf.fill(shape, g.given(1.5)),
        raw.Empty(shape=shape, dtype=tf.int32, init=True),
        ranges,
        spaces,
        hot,
        tf.eye(n, 3),
    )


@case
def shapes(g):
    x, n = g.given(g.random(2, 1, 6), g.random(4, 1, 6), shape=[None, 1, 6]), g.given(3, 2)
    asked = each("Shape Size Rank", x), raw.Shape(input=x, out_type=tf.int64), raw.ShapeN(input=[x, x[0]])
    reshaped = (
        tf.reshape(x, [-1, 4]),
        tf.reshape(x, [n, -1, 2]),
        tf.reshape(x[:0], [0, 5]),
        tf.ensure_shape(x, [None, 1, 6]),
    )
    moved = tf.expand_dims(x, -1), tf.squeeze(x, -2), tf.squeeze(x), tf.transpose(x, [2, 0, 1]), tf.transpose(x)
    grown = tf.broadcast_to(x, [tf.shape(x)[0], n, 6]), tf.tile(x, [1, n, 2])
    joined = tf.stack([x, -x], -2), tf.concat([x, x[:, :0], -x], -2), raw.Concat(concat_dim=0, values=[x, x])
    return asked, reshaped, moved, grown, joined, tf.broadcast_dynamic_shape(tf.shape(x), [5, 1])


@case
def strided_slices(g):
    x = g.given(np.arange(60).reshape(3, 4, 5), np.arange(50).reshape(5, 2, 5))
    at = np.s_
    indices = [
        *(at[1], at[-1, 1], at[1, 1, -2], at[1:], at[:-1, ::2], at[::-1], at[..., 1], at[..., ::-2], at[1, ..., 2:4]),
        *(
            at[None],
            at[..., None],
            at[None, 1, None, ..., None, 2],
            at[:, None, 1:],
            at[-9:9, 9:],
            at[2:1],
            at[:, :, :],
        ),
        *(at[9:-9:-1], at[-9::-1], at[:-9:-2, 1::-1], at[1:2:-1], at[:, :, :, ...], at[::7], at[-2::-7]),
    ]
    vector = g.given([4, 5, 6], shape=[3])
    both = tf.strided_slice(x, [1, 0], [2, 2], [1, 1], new_axis_mask=1, shrink_axis_mask=3)
    return [x[index] for index in indices], both, tf.strided_slice(vector, [1], [0], [1], begin_mask=6, end_mask=1)


@case
def slices_at_run_time(g):
    x = g.given(np.arange(20).reshape(4, 5))
    a, b, step = g.given(1, -1, 3, 0), g.given(3, -9, 3, 9), g.given(1, -1, 2, 3)
    size = g.given([2, -1], [0, 3], [-1, -1], shape=[2])
    return x[a], x[a:b:step], x[:, a::step], x[1:, :b], tf.slice(x, [1, 2], size), tf.slice(x, [abs(a), 0], [1, -1])


@case
def splitting(g):
    x = g.floats(2, 6)
    return tf.split(x, 3, 1), tf.split(x, [1, -1, 0, 2], -1), tf.unstack(x, 2), tf.unstack(x, 6, -1)[4]


@case
def padding(g):
    x, amounts = g.given(np.arange(12).reshape(3, 4)), g.given([[0, 2], [1, 0]], [[0, 0], [3, 3]], shape=[2, 2])
    modes = "CONSTANT", "REFLECT", "SYMMETRIC"
    padded = [tf.pad(x, given, mode) for mode in modes for given in ([[1, 2], [3, 0]], amounts)]
    return padded, tf.pad(x, [[3, 3], [4, 4]], "SYMMETRIC"), tf.pad(x, amounts, constant_values=-1)


@case
def reordering(g):
    x = g.given(np.arange(24).reshape(2, 4, 3))
    reversed_ = (
        tf.reverse(x, [0, -1]),
        tf.reverse_sequence(x, g.given([3, 0]), 1),
        tf.reverse_sequence(x, [1, 4, 2], 1, 2),
    )
    return (
        reversed_,
        tf.roll(x, [1, -5, 2], [1, 2, 1]),
        tf.roll(x, g.given(-1), 1),
        tf.math.invert_permutation(g.given([2, 0, 1])),
    )


@case
def gathering(g):
    x, picks = g.given(np.arange(24).reshape(2, 3, 4)), g.given([[2, 0], [1, 1]], shape=[None, 2])
    plain = tf.gather(x, picks, axis=-1), tf.gather(x, 1), raw.Gather(params=x, indices=[1, 1]), tf.gather(x, picks[:0])
    batched = [raw.GatherV2(params=x, indices=picks, axis=axis, batch_dims=n) for axis, n in ((1, 1), (2, 1), (2, -1))]
    return (
        plain,
        batched,
        tf.gather_nd(x, picks[:, ::-1]),
        tf.gather_nd(x, [[1, 2, 3]]),
        tf.boolean_mask(x, tf.equal(x % 5, 0)),
    )


@case
def scattering(g):
    x, picks, rows = g.floats(4, 3), g.given([[2], [0], [2]], shape=[None, 1]), g.floats(3, 3)
    names = "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin TensorScatterUpdate"
    dense = raw.SparseToDense(
        sparse_indices=[[0, 1], [2, 0]], output_shape=[3, 2], sparse_values=x[0, 0], default_value=9.0
    )
    parts = tf.dynamic_partition(x, g.given([1, 0, 1, 1]), 3)
    stitched = each("DynamicStitch ParallelDynamicStitch", [[3, 0, 1], 2], [rows, x[0]])
    return each(names, x, picks, rows), tf.scatter_nd(picks, rows, [4, 3]), dense, parts, stitched


@case
def segments_and_sets(g):
    x, values = g.floats(5, 2), g.given([4, 1, 4, 7, 1, 4])
    ordered = each("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean", x, g.given([0, 0, 2, 2, 3]))
    names = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin"
    unordered = [tf.clip_by_value(y, -99, 99) for y in each(names, x, g.given([2, -1, 0, 2, 0]), 4)]
    return (
        ordered,
        unordered,
        tf.unique(values),
        tf.unique_with_counts(values, tf.int64),
        raw.ListDiff(x=values, y=[1, 9]),
    )


@case
def reductions(g):
    x = g.floats(2, 3, 4)
    names = "Sum Prod Max Min Mean EuclideanNorm"
    floats = each(names, x, [0, -1]), each(names, x, 1, keep_dims=True), each("Sum Mean", x, tf.zeros([0], tf.int32))
    empty = each("Sum Prod Max Min", x[:0], 0)
    bytes_, holed = g.given([[200, 250, 7]], dtype=np.uint8), g.given([1, np.nan, 2])
    others = (
        each("All Any", x > 0, 2),
        tf.reduce_mean(bytes_),
        tf.reduce_mean(g.given([-7, 2])),
        each("Max Min", holed, 0),
    )
    places = each("ArgMax ArgMin", tf.round(x), 1), tf.argmax(x, -1, tf.int32)
    return floats, empty, others, places, tf.nn.l2_loss(x), tf.reduce_logsumexp(x, 1), tf.nn.moments(x, [0, 1])


@case
def scans_and_ranks(g):
    x, k = g.floats(2, 6), g.given(3, 0, 6)
    modes = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]
    scans = [each("Cumsum Cumprod", x, 1, **mode) for mode in modes], raw.CumulativeLogsumexp(x=x, axis=0)
    ranks = tf.math.top_k(tf.round(x), k), tf.math.top_k(x, 2, index_type=tf.int64), tf.sort(x), tf.argsort(x, 0)
    nth = [raw.NthElement(input=x, n=1, reverse=reverse) for reverse in (False, True)]
    found = each("LowerBound UpperBound", tf.sort(x), tf.round(x)), raw.Bucketize(input=x, boundaries=[-1, 0.5, 1])
    return scans, ranks, nth, found


@case
def matrices(g):
    a, b, batch = g.floats(3, 3), g.floats(3, 3), g.floats(2, 3, 4)
    matmuls = [tf.matmul(a, b, left, right) for left in (False, True) for right in (False, True)]
    batched = each("BatchMatMul BatchMatMulV2", batch, batch, adj_y=True), raw.BatchMatMulV2(x=batch, y=a, adj_x=True)
    small = g.given([[100, -100], [50, 127]], dtype=np.int8)
    sums = tf.einsum("bij,ki->bjk", batch, a), tf.einsum("...ii->...", a), tf.tensordot(batch, a, [[1], [0]])
    diagonals = (
        tf.linalg.diag(a),
        tf.linalg.diag(batch, num_rows=5, num_cols=4, padding_value=9),
        tf.linalg.diag_part(batch),
    )
    old = each("MatrixDiag MatrixDiagPart", a), each("MatrixSetDiag", a, b[0]), each("MatrixSetDiagV2", a, b[0], 0)
    second = each("MatrixDiagV2", a, 0, -1, -1, 0.0), each("MatrixDiagPartV2", a, 0, 0.0)
    bands = tf.linalg.band_part(batch, -1, 0), tf.linalg.band_part(batch, 1, g.given(2)), tf.linalg.set_diag(a, b[0])
    return (
        matmuls,
        batched,
        tf.matmul(small, small, output_type=tf.int32),
        sums,
        diagonals,
        old,
        second,
        bands,
        tf.linalg.det(a),
    )


@case
def convolutions(g):
    x, w = g.given(g.random(1, 6, 5, 2), g.random(2, 5, 4, 2)), g.random(3, 2, 2, 2)
    plain = [tf.nn.conv2d(x, w, stride, padding) for stride in (1, [2, 3]) for padding in ("SAME", "VALID")]
    explicit = tf.nn.conv2d(x, w, 2, [[0, 0], [2, 0], [1, 3], [0, 0]])
    dilated = [tf.nn.conv2d(x, w, 1, padding, dilations=[2, 3]) for padding in ("SAME", "VALID")]
    depthwise = [raw.DepthwiseConv2dNative(input=x, filter=w, strides=[1, s, s, 1], padding="SAME") for s in (1, 2)]
    grouped = tf.nn.conv2d(x, w[:, :, :1], 1, "VALID")
    general = raw.Conv(input=x, filter=w, strides=[1, 2, 1, 1], padding="SAME")
    margins = {"paddings": [[0, 0], [1, 1], [2, 0], [0, 0]], "filter": w, "strides": [1, 2, 2, 1], "padding": "VALID"}
    fused = (  # given a batch, TensorFlow's kernel for these repeats the first picture's result
        raw.FusedPadConv2D(input=x[:1], mode="REFLECT", **margins),
        raw.FusedResizeAndPadConv2D(input=x[:1], size=[4, 7], mode="SYMMETRIC", resize_align_corners=True, **margins),
    )
    biased = tf.nn.bias_add(plain[2], [1.0, -1.0]), each("BiasAddV1", plain[2], [1.0, -1.0])
    return plain, explicit, dilated, depthwise, grouped, general, fused, biased, tf.nn.conv1d(x[:, 0], w[0], 2, "SAME")


@case
def volumes(g):
    x, w = g.floats(1, 4, 3, 5, 2), g.random(2, 2, 3, 2, 2)
    y = tf.nn.conv3d(x, w, [1, 2, 1, 2, 1], "SAME")
    pools = each("MaxPool3D AvgPool3D", x, ksize=[1, 2, 2, 3, 1], strides=[1, 1, 2, 2, 1], padding="SAME")
    return y, tf.nn.conv3d_transpose(y, w, [1, 4, 3, 5, 2], [1, 2, 1, 2, 1]), pools


@case
def transposed_convolutions(g):
    x, w = g.floats(1, 3, 2, 2), g.random(3, 2, 1, 2)
    sized = [((6, 4), 2, "SAME"), ((5, 3), 2, "SAME"), ((7, 4), 2, "VALID"), ((8, 5), 2, "VALID"), ((9, 6), 3, "SAME")]
    plain = [
        tf.nn.conv2d_transpose(x, w, [tf.shape(x)[0], *size, 1], stride, padding) for size, stride, padding in sized
    ]
    common = {"filter": w, "out_backprop": x, "strides": [1, 2, 2, 1]}
    margins = [0, 0, 2, 0, 0, 1, 0, 0]
    explicit = raw.Conv2DBackpropInput(
        input_sizes=[1, 5, 3, 1], padding="EXPLICIT", explicit_paddings=margins, **common
    )
    spatial = raw.Conv2DBackpropInput(input_sizes=[6, 4], padding="SAME", **common)
    return (
        plain,
        explicit,
        spatial,
        raw.DepthwiseConv2dNativeBackpropInput(input_sizes=[1, 6, 4, 1], padding="SAME", **common),
    )


@case
def dilation_by_blocks(g):
    x, w = g.given(g.random(1, 7, 5, 2), g.random(2, 6, 8, 2)), g.random(3, 2, 2, 1)
    atrous = [
        tf.compat.v1.nn.with_space_to_batch(x, [2, 3], padding, lambda y, _, mode: tf.nn.conv2d(y, w, 1, mode), w.shape)
        for padding in ("SAME", "VALID")
    ]
    return atrous, tf.nn.depthwise_conv2d(x, w, [1, 1, 1, 1], "SAME", dilations=[2, 2])


@case
def blocks(g):
    x, w = g.given(np.arange(48, dtype=np.float32).reshape(2, 3, 4, 2)), g.random(2, 2, 2, 1)
    spread = tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]])
    back = tf.batch_to_space(spread, [2, 3], [[0, 1], [2, 1]]), tf.batch_to_space(spread, [3], [[1, 1]])
    between = tf.nn.conv2d(spread, w, 1, "VALID"), tf.nn.relu(tf.nn.conv2d(spread, w, 1, "SAME"))
    cropped = [tf.batch_to_space(y, [2, 3], [[1, 0], [1, 1]]) for y in between]
    old = raw.SpaceToBatch(input=x, paddings=[[0, 1], [0, 0]], block_size=2)
    deep = tf.nn.space_to_depth(x[:, :2], 2)
    depths = deep, tf.nn.depth_to_space(deep[..., ::-1], 2)
    return spread, back, cropped, old, raw.BatchToSpace(input=old, crops=[[1, 0], [0, 1]], block_size=2), depths


@case
def pooling(g):
    x = g.given(g.random(2, 5, 4, 2) - 2, g.random(1, 4, 7, 2))
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1]}
    pools = [each("MaxPool AvgPool", x, padding=padding, **window) for padding in ("SAME", "VALID")]
    explicit = raw.MaxPool(input=x, padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 1, 0, 0], **window)
    places = [raw.MaxPoolWithArgmax(input=x, padding="SAME", include_batch_in_index=b, **window) for b in (False, True)]
    patches = tf.image.extract_patches(x, [1, 2, 2, 1], [1, 3, 2, 1], [1, 1, 2, 1], "SAME")
    dilated = raw.Dilation2D(
        input=x, filter=g.random(2, 3, 2), strides=[1, 2, 1, 1], rates=[1, 2, 1, 1], padding="SAME"
    )
    return pools, explicit, raw.MaxPoolV2(input=x, padding="SAME", **window), places, patches, dilated


@case
def channels_first(g):
    x, w = g.given(g.random(2, 4, 5, 4), shape=[None, 4, None, None]), g.random(3, 2, 4, 1)
    layout = {"data_format": "NCHW"}
    y = tf.nn.conv2d(x, w, [2, 1], [[0, 0], [0, 0], [1, 0], [0, 2]], **layout)
    depthwise = raw.DepthwiseConv2dNative(input=x, filter=w, strides=[1, 1, 2, 2], padding="SAME", **layout)
    pools = each("MaxPool AvgPool", x, ksize=[1, 1, 3, 2], strides=[1, 1, 2, 1], padding="SAME", **layout)
    scale, bias, mean, variance = g.random(4, 4)
    normal = tf.compat.v1.nn.fused_batch_norm(x, scale, bias, mean, abs(variance), is_training=False, **layout)[0]
    back = tf.nn.conv2d_transpose(y, w, [2, 4, 4, 5], [2, 1], "SAME", **layout)
    return y, depthwise, pools, tf.nn.bias_add(x, bias, **layout), normal, back


@case
def norms(g):
    x, (scale, bias, mean, variance) = g.floats(2, 2, 3, 4), g.random(4, 4)
    statistics = x, scale, bias, mean, abs(variance)
    fused = each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", *statistics, is_training=False, epsilon=0.01)
    training = [raw.FusedBatchNormV3(x=x, scale=scale, offset=bias, mean=[], variance=[])[:3]]
    training.append(each("FusedBatchNormV3", *statistics, exponential_avg_factor=0.25)[0][1:3])
    spelled = tf.nn.batch_normalization(x, mean, abs(variance), bias, scale, 1e-3)
    local = tf.nn.lrn(x), tf.nn.lrn(x, 1, 2, 0.5, 0.75)
    return [y[0] for y in fused], training, spelled, local, each("Softmax LogSoftmax", x * 30), tf.nn.softmax(x, 1)


ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@case
def resizing(g):
    x, size = g.floats(1, 4, 5, 1), g.given([7, 3], [1, 10], [4, 5], shape=[2])
    names = "ResizeBilinear ResizeBicubic ResizeNearestNeighbor"
    resized = (
        [each(names, x, size, **how) for how in ALIGNMENTS],
        [each("ResizeArea", x, size, **how) for how in ALIGNMENTS[:2]],
    )
    pixels = g.given(np.arange(12).reshape(1, 2, 2, 3) * 20, dtype=np.uint8)
    return resized, each(names + " ResizeArea", pixels, [3, 4])


@case
def nearest_ties(g):
    """At these sizes, float32 and exact arithmetic pick different pixels."""
    line = g.fixed(np.arange(26).reshape(1, 26, 1, 1))
    sizes = [(2, 82), (14, 46), (26, 22), (6, 37), (3, 21), (3, 5), (2, 41), (4, 47)]
    return [each("ResizeNearestNeighbor", line[:, :n], [m, 1], **how) for n, m in sizes for how in ALIGNMENTS]


@case
def scaling(g):
    x = g.floats(1, 8, 3, 1)
    kernels = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
    scaled = [each("ScaleAndTranslate", x, [4, 5], [0.4, 1.5], [0.5, -0.75], kernel_type=kind) for kind in kernels]
    return (
        scaled,
        tf.image.resize(x, g.given([3, 4], shape=[2]), antialias=True),
        tf.image.resize(x, [3, 4], "lanczos3"),
    )


@case
def cropping(g):
    x = g.floats(2, 5, 6, 2)
    boxes = g.given([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.2, 0.5, 0.6, 1.3]], np.zeros((0, 4)))
    owners = g.given([1, 0, 1], np.zeros(0, np.int32))
    sizes = [3, 4], [1, 2]
    return [
        tf.image.crop_and_resize(x, boxes, owners, size, method, -9)
        for size in sizes
        for method in ("bilinear", "nearest")
    ]


def random_boxes(g, *shape):
    """Some have their corners the other way round."""
    centres = g.random(*shape, 2) / 8 + 0.5
    return np.concatenate([centres - 0.3, centres + 0.3], -1)[..., [2, 1, 0, 3] if shape[-1] % 2 else slice(None)]


@case
def suppression(g):
    boxes = g.given(random_boxes(g, 20), random_boxes(g, 7), np.zeros((0, 4)))
    scores = g.given(abs(g.random(20)) / 2, [0.5, 0.5, 0.25, -1, 0.5, 0.25, -np.inf], np.zeros(0))
    max_boxes = g.given(6, 10)
    plain = (
        each("NonMaxSuppression", boxes, scores, max_boxes, iou_threshold=0.4),
        each("NonMaxSuppressionV2", boxes, scores, 99, 0.6),
    )
    operands = boxes, scores, max_boxes, 0.45, 0.25
    padded = [each("NonMaxSuppressionV4", *operands, pad_to_max_output_size=pads) for pads in (False, True)]
    soft = [
        each("NonMaxSuppressionV5", *operands, sigma, pad_to_max_output_size=sigma > 0.3) for sigma in (0.0, 0.25, 0.5)
    ]
    return plain, each("NonMaxSuppressionV3", *operands), padded, soft


@case
def combined_suppression(g):
    scores = g.given((g.rng.permutation(54) / 64).reshape(2, 9, 3), np.zeros((2, 9, 3)))
    shared, own = g.given(random_boxes(g, 2, 9, 1)), g.given(random_boxes(g, 2, 9, 3) * 1.5)
    name = "CombinedNonMaxSuppression"
    return (
        each(name, shared, scores, 3, 5, 0.4, 0.125),
        each(name, own, scores, 2, 20, 0.3, 0.5, pad_per_class=True),
        each(name, own, scores, 4, 14, 0.3, 0.125, clip_boxes=False),
    )


@case
def fake_quantization(g):
    x = g.given(g.rng.standard_normal((6, 3)) * 3)
    low, high = [-1.3, 0.2, -4], [2.1, 3, -0.5]
    fixed = [raw.FakeQuantWithMinMaxArgs(inputs=x, **how) for how in ({}, {"min": -0.1, "max": 1.7, "num_bits": 3})]
    ranges = (-2.2, 3.0), (0.0, 0.0), (g.given(-1.0), g.given(1.0))
    varied = [each("FakeQuantWithMinMaxVars", x, *ends, num_bits=4, narrow_range=True) for ends in ranges]
    trips = [
        each("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", x, -1.0, 2.0, num_bits=4, range_given=True),
        each("QuantizeAndDequantizeV2", x, 0.0, 0.0, num_bits=3, narrow_range=True, round_mode="HALF_UP"),
        each("QuantizeAndDequantizeV4", abs(x), [0.0] * 3, [0.0] * 3, signed_input=False, num_bits=3, axis=1),
        each("QuantizeAndDequantizeV3", x, [-1.0, -3.0, -0.5], [2.0, 1.0, 0.5], 5, axis=1),
    ]
    return fixed, varied, each("FakeQuantWithMinMaxVarsPerChannel", x, low, high, num_bits=5), trips


@case
def stored_as_integers(g):
    values = {tf.quint8: [[0, 1, 128], [200, 254, 255]], tf.qint8: [[-128, -1, 0], [1, 100, 127]]}
    quantized = [tf.constant(np.array(rows, dtype.as_numpy_dtype), dtype) for dtype, rows in values.items()]
    modes = "MIN_COMBINED", "MIN_FIRST", "SCALED"
    whole = [each("Dequantize", x, g.given(-1.3), 0.9, mode=mode) for x in quantized for mode in modes]
    return whole, each("Dequantize", quantized[1], [-1.0, -3.0], [2.0, 1.0], mode="SCALED", axis=0, narrow_range=True)


@case
def recurrent_cells(g):
    x, state, memory = g.floats(3, 2, 2), g.floats(2, 3), g.floats(2, 3)
    weights = g.random(5, 12), *g.random(3, 3), g.random(12)
    cell = each("LSTMBlockCell", x[0], memory, state, *weights, use_peephole=True, cell_clip=0.5)
    layers = each("BlockLSTM BlockLSTMV2", g.given(3, 2, dtype=np.int64), x, memory, state, *weights)
    gru = each("GRUBlockCell", x[0], state, g.random(5, 6), g.random(5, 3), g.random(6), g.random(3))
    return cell, [(layer.cs, layer.h) for layer in layers], gru


@case
def spectra(g):
    x = g.floats(3, 6)
    z = tf.complex(x, x[::-1])
    signal = tf.signal
    spectrum = signal.rfft(x, [8])
    transforms = [
        spectrum,
        signal.rfft(x, [5]),
        signal.rfft2d(x, [4, 4]),
        signal.fft(z),
        signal.ifft(z),
        signal.fft2d(z),
    ]
    transforms += [signal.ifft2d(tf.math.conj(z)), tf.cast(x, tf.complex64)]
    real = signal.irfft(spectrum, [8]), signal.irfft2d(signal.rfft2d(x, [3, 6]), [3, 6]), tf.abs(z), tf.shape(spectrum)
    return (
        [tf.stack([tf.math.real(y), tf.math.imag(y)]) for y in transforms],
        real,
        tf.abs(signal.stft(g.floats(30), 8, 5)),
    )


@case
def dropout_that_keeps_all(g):
    """As TensorFlow 1 spells it, with the share to keep as an input."""
    x, keep = g.floats(2, 5), g.given(1.0)
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


@case
def audio_features(g):
    samples = g.given(g.random(100, 2) / 2)
    squared = raw.AudioSpectrogram(input=samples, window_size=48, stride=25, magnitude_squared=True)
    bands = {"filterbank_channel_count": 6, "dct_coefficient_count": 4, "lower_frequency_limit": 130}
    features = raw.Mfcc(spectrogram=squared, sample_rate=g.given(16000, 8000), **bands)
    return raw.AudioSpectrogram(input=samples, window_size=16, stride=40), features
