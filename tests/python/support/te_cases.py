"""Tensor expressions with their inputs and NumPy's results. The tests run them, and the fuzzer starts from them."""

import math
import runpy

import numpy as np
from helpers import ROOT, random_floats

from tenon import te


def case(inputs, **pairs):
    """`inputs` maps placeholders to arrays, and each pair is a tensor and the array that it must come to."""
    function = te.function(list(inputs), {name: tensor for name, (tensor, _) in pairs.items()})
    arrays = {tensor.name or f"input{nth}": array for nth, (tensor, array) in enumerate(inputs.items())}
    return function, arrays, {name: np.asarray(array) for name, (_, array) in pairs.items()}


def like(array):
    return te.placeholder(array.shape, array.dtype)


def maths():
    v = np.float32([[0.1, 0.25, 0.5], [0.6, 0.75, 0.9]])
    x = like(v)
    names = [
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
    ]
    pairs = {name: (getattr(te, name)(x), getattr(np, name)(v)) for name in names}
    for name in "abs", "floor", "ceil", "round", "trunc":
        pairs[name] = getattr(te, name)(x * 10 - 5), getattr(np, name)(v * 10 - 5)
    erf = np.vectorize(math.erf, otypes=[np.float32])
    return case(
        {x: v},
        **pairs,
        acosh=(te.acosh(x + 1), np.acosh(v + 1)),
        erf=(te.erf(x), erf(v)),
        gelu=(te.gelu(x), v / 2 * (1 + erf(v / 2**0.5))),
        sigmoid=(te.sigmoid(x), 1 / (1 + np.exp(-v))),
        rsqrt=(te.rsqrt(x), v**-0.5),
        atan2=(te.atan2(x, 0.5 - x), np.atan2(v, 0.5 - v)),
        power=(2**x + x**3, 2**v + v**3),
        clip=(te.clip(x, 0.2, 0.7), v.clip(0.2, 0.7)),
        isnan=(te.isnan(te.sqrt(x - 0.5)), v < 0.5),
        floor_div=((x - 0.45) // 0.125, (v - np.float32(0.45)) // 0.125),
    )


def types():
    i, u, h = np.int32([-7, -1, 0, 5, 9]), np.uint8([0, 3, 100, 200, 255]), np.float16([-2, -0.5, 0, 1, 3])
    a, b, c = like(i), like(u), like(h)
    return case(
        {a: i, b: u, c: h},
        floor_div=(a // 2, i // 2),
        mod=(a % -4, i % -4),
        div=(a / 2, np.float32(i / 2)),
        half=(a * 0.5, np.float32(i * 0.5)),
        wraps=(b + 100, u + 100),
        widens=(a + b, i + u),
        narrow=(te.max(2 * c + 1, 0), np.maximum(2 * h + 1, 0)),
        square=(a**2, i**2),
        bits=((a << 2 ^ 5) & ~(a >> 1) | 1, (i << 2 ^ 5) & ~(i >> 1) | 1),
        logic=((a > 0) & (b != 200) | (c <= -2), (i > 0) & (u != 200) | (h <= -2)),
        choice=(te.select(a >= 0, c, -1), np.where(i >= 0, h, -1)),
        cast=(c.astype("int8"), h.astype(np.int8)),
        array=(np.int32([1, 2, 3, 4, 5]) - a, np.int32([1, 2, 3, 4, 5]) - i),
        positions=(te.compute((2, 3), lambda y, x: 3 * y + x), np.arange(6).reshape(2, 3)),
        shifted=(te.compute(5, lambda j: a[j] + j), i + np.arange(5, dtype=np.int32)),
        counted=(te.sum(a > 0), np.sum(i > 0)),
    )


def formulas():
    v, w, p = random_floats(6, 5), random_floats(5, 4, seed=1), np.int32([4, 0, 5])
    x, y, picks = te.placeholder(("rows", 5)), like(w), te.placeholder((None,), "int32")
    n = x.shape[0]
    k, r, tail = te.reduce_axis((0, 5)), te.reduce_axis(n), te.reduce_axis((2, 5))
    exps = np.exp(v - v.max(1, keepdims=True))
    j2 = te.reduce_axis(5)

    def softmax(i, j):
        top = te.max(x[i, j2], axis=j2)
        return te.exp(x[i, j] - top) / te.sum(te.exp(x[i, k] - top), axis=k)

    return case(
        {x: v, y: w, picks: p},
        dense=(te.compute((n, 4), lambda i, j: te.sum(te.max(x[i, k], 0) * y[k, j], axis=k) + 1), v.clip(0) @ w + 1),
        swapped=(te.compute((4, n), lambda j, i: te.sum(x[i, k] * y[k, j], axis=k)), (v @ w).T),
        gram=(te.compute((5, 5), lambda i, j: te.sum(x[r, i] * x[r, j], axis=r)), v.T @ v),
        vector=(te.compute(n, lambda i: te.sum(x[i, k] * y[k, 1], axis=k)), v @ w[:, 1]),
        softmax=(te.compute(x.shape, softmax), exps / exps.sum(1, keepdims=True)),
        mean=(te.compute(5, lambda j: te.sum(x[r, j], axis=r) / n), v.mean(0)),
        total=(te.compute((), lambda: te.sum(x[r, k], axis=[r, k])), v.sum()),
        tail=(te.compute(n, lambda i: te.prod(x[i, tail], axis=tail)), v[:, 2:].prod(1)),
        least=(te.compute(n, lambda i: te.min(x[i, k], axis=k)), v.min(1)),
        positive=(te.compute(n, lambda i: te.any(x[i, k] > 1, axis=k)), (v > 1).any(1)),
        transposed=(te.compute((5, n), lambda j, i: 2 * x[i, j]), 2 * v.T),
        repeated=(te.compute((2, n, 5), lambda _, i, j: x[i, j]), [v, v]),
        diagonal=(te.compute(4, lambda i: y[i, i]), w.diagonal()),
        steps=(te.compute(n - 1, lambda i: x[i + 1, 0] - x[i, 0]), np.diff(v[:, 0])),
        padded=(te.compute(n + 2, lambda i: te.select((i >= 1) & (i <= n), x[i - 1, 0], 0)), np.pad(v[:, 0], 1)),
        rises=(te.compute(n, lambda i: (i > 0) & (x[i, 0] > x[i - 1, 0])), np.diff(v[:, 0], prepend=np.inf) > 0),
        previous=(
            te.compute(n, lambda i: te.select(i != 0, te.sum(x[i - 1, k], axis=k), -1)),
            np.float32([-1, *v.sum(1)[:-1]]),
        ),
        picked=(te.compute((picks.shape[0], 5), lambda i, j: x[picks[i], j]), v[p]),
    )


def convolution():
    v, w = random_floats(2, 3, 6, 6), random_floats(4, 3, 3, 3, seed=1)
    x, weights = like(v), te.const(w)
    c, r, s = te.reduce_axis(3), te.reduce_axis(3), te.reduce_axis(3)

    def tap(n, y, z):
        return te.select(te.all(y >= 0, y < 6, z >= 0, z < 6), x[n, c, y, z], 0)

    by_hand = te.compute(
        (2, 4, 6, 6), lambda n, o, y, z: te.sum(tap(n, y + r - 1, z + s - 1) * weights[o, c, r, s], axis=[c, r, s])
    )
    view = np.lib.stride_tricks.sliding_window_view
    want = np.einsum("ncyzrs,ocrs->noyz", view(np.pad(v, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)), w)
    blocks = view(v, (2, 2), (2, 3))[:, :, ::2, ::2]
    return case(
        {x: v},
        by_hand=(by_hand, want),
        named=(te.conv(x, w, strides=2, padding=1), want[:, :, ::2, ::2]),
        max_pool=(te.max_pool(x, 2, 2), blocks.max((4, 5))),
        average_pool=(te.average_pool(x, (2, 2), strides=2), blocks.mean((4, 5))),
    )


def operators():
    v, p = random_floats(4, 6), np.int64([[5, 0], [1, 2], [3, 4], [0, 2]])
    x, picks = like(v), like(p)
    top, where = te.top_k(x, 2)
    scattered = v.copy()
    np.put_along_axis(scattered, p, v[:, :2], 1)
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 2.2], [3, 3, 4, 4], [5, 5, 6, 6]])
    centred = v - v.mean(1, keepdims=True)
    return case(
        {x: v, picks: p},
        matmul=(x @ te.transpose(x), v @ v.T),
        einsum=(te.einsum("ij,ik->jk", x, x), v.T @ v),
        softmax=(te.softmax(x, 0), np.exp(v) / np.exp(v).sum(0)),
        normalize=(te.normalize(x), centred / np.sqrt(v.var(1, keepdims=True) + 1e-5)),
        mean=(te.mean(x, 0), v.mean(0)),
        sum=(te.sum(x, 1, keepdims=True), v.sum(1, keepdims=True)),
        max=(te.max(x), v.max()),
        argmax=(te.argmax(x), v.argmax(1)),
        argmin=(te.argmin(x, 0), v.argmin(0)),
        cumsum=(te.cumsum(x, reverse=True), v[:, ::-1].cumsum(1)[:, ::-1]),
        cumprod=(te.cumprod(x, 0), v.cumprod(0)),
        top=(top, -np.sort(-v)[:, :2]),
        where=(where, np.argsort(-v)[:, :2]),
        reshape=(te.reshape(x, (3, -1)), v.reshape(3, -1)),
        broadcast=(te.broadcast_to(x, (2, 4, 6)), [v, v]),
        concat=(te.concat([x, -x], 1), np.concatenate([v, -v], 1)),
        slices=(x[::-1, 1:5:2], v[::-1, 1:5:2]),
        row=(x[-1, :], v[-1]),
        pad=(te.pad(x, (1, 0), (0, 2), 7), np.pad(v, [(1, 0), (0, 2)], constant_values=7)),
        gather=(te.gather(x, picks, 1), v.take(p, 1)),
        scatter=(te.scatter(x, picks, x[:, :2], 1), scattered),
        nonzero=(te.nonzero(x > 0), np.nonzero(v > 0)),
        nms=(te.nms(boxes, te.const([0.8, 0.9, 0.7, 0.1]) + 0 * x[0, 0], 5, 0.5, 0.2), [1, 2, -1, -1, -1]),
    )


def loops():
    """Sums the rows of a sparse matrix, counts its columns, and takes Collatz steps, with outputs of four types."""
    v, s, c = random_floats(7), np.int32([0, 3, 3, 7]), np.int32([0, 2, 3, 0, 1, 2, 2])
    values, starts, columns = te.placeholder(("n",)), te.placeholder((None,), "int32"), te.placeholder("n", "int32")
    rows = starts.shape[0] - 1
    b = te.Loops()
    sums, counts, steps, is_empty = b.output(rows), b.output(4, "int8"), b.output(6, "int64"), b.output(rows, "bool")
    with b.range(rows) as i:
        total = b.variable(0.0)
        with b.range(starts[i], starts[i + 1]) as j:
            total += values[j]
            counts[columns[j]] -= 1
        sums[i], is_empty[i] = total, starts[i] == starts[i + 1]
    with b.range(1, 7, parallel=True) as i:
        number = b.variable(i)
        with b.while_(number != 1):
            with b.if_(number % 2 == 0):
                number //= 2
            with b.else_():
                number.set(3 * number + 1)
            steps[i - 1] += 1
    results = b.finish()

    b = te.Loops()
    smooth = b.output(values.shape, "float16")
    with b.range(values.shape[0], parallel=True) as i, b.if_(i > 0):
        smooth[i] = values[i - 1] + values[i]
    return case(
        {values: v, starts: s, columns: c},
        sums=(results[0], np.float32([v[:3].sum(), 0, v[3:].sum()])),
        counts=(results[1], -np.bincount(c).astype(np.int8)),
        steps=(results[2], [0, 1, 7, 2, 5, 8]),
        is_empty=(results[3], [False, True, False]),
        smooth=(b.finish()[0], np.float16([0, *(v[1:] + v[:-1])])),
    )


def ssd():
    example = runpy.run_path(ROOT / "examples/te/ssd_boxes.py")
    inputs = example["scene"]()
    logits, offsets, anchors = inputs.values()
    chances = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[:, 1:]
    scores, labels = chances.max(1), chances.argmax(1) + 1
    centres, sizes = anchors[:, :2] + offsets[:, :2] / 10 * anchors[:, 2:], np.exp(offsets[:, 2:] / 5) * anchors[:, 2:]
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)

    def overlap(a, b):
        both = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return both / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - both)

    kept = []
    for i in np.argsort(-scores):
        if scores[i] > 0.5 and all(labels[i] != labels[j] or overlap(boxes[i], boxes[j]) <= 0.45 for j in kept):
            kept.append(i)
    rows = np.zeros((example["KEPT"], 6), np.float32)
    assert 3 < len(kept) < len(rows) < np.sum(scores > 0.5)
    rows[: len(kept)] = np.column_stack([labels, scores, boxes])[kept]
    rows[len(kept) :, 0] = -1
    return example["detector"](), inputs, {"boxes": rows, "count": np.array(len(kept), np.int32)}


CASES = {make.__name__: make for make in (maths, types, formulas, convolution, operators, loops, ssd)}
