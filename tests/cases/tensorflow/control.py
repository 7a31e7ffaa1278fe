"""Cases with control flow. Each is stored in three forms: Switch and Merge, functions, and functions lowered again."""

import numpy as np
import tensorflow as tf

CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


@case
def conditionals(g):
    x, flag, n = g.floats(2, 3), g.given(True, False, True), g.given(0, 1, 2)
    first, second = tf.cond(flag, lambda: (x * 2, tf.constant(1)), lambda: (x[:1], n))
    again = tf.cond(flag, lambda: first + 1, lambda: first)
    nested = tf.cond(n > 0, lambda: tf.cond(flag, lambda: -x, lambda: x + first), lambda: tf.zeros([0, 3]))
    by_shape = tf.cond(tf.shape(x)[0] > 1, lambda: x[1], lambda: x[0])
    return first, second, again, nested, by_shape


@case
def many_branches(g):
    x = g.floats(3)
    return tf.switch_case(g.given(0, 1, 2, 3, -1, 9), [lambda: x, lambda: x[1:], lambda: x * x, lambda: -x])


@case
def branch_for_other_shapes(g):
    x = g.given(g.random(4), g.random(3))
    return tf.cond(g.given(True, False), lambda: tf.reduce_sum(tf.reshape(x, [2, 2]), 0), lambda: x)


@case
def training_branch(g):
    """Tenon has no RandomShuffle, but never needs it."""
    x, is_training = g.floats(4), tf.compat.v1.placeholder_with_default(False, [], "is_training")
    return tf.cond(is_training, lambda: tf.random.shuffle(x), lambda: x / 2)


@case
def loops(g):
    x, n, w = g.floats(2, 3), g.given(3, 0, 1), tf.constant(g.random(3, 3))
    powers = tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.tanh(y @ w)), (0, x))
    swapped = tf.while_loop(lambda a, b, i: i < n, lambda a, b, i: (b, a + b, i + 1), (0, 1, 0))
    shapes = tf.TensorShape([]), tf.TensorShape([None, None])
    grown = tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, tf.concat([y, y[:1] * 2], 0)), (0, x), shapes)[1]
    bounded = tf.while_loop(lambda y: tf.reduce_max(y) < 50, lambda y: [abs(y) * 3], [x], maximum_iterations=n)
    return powers, swapped, grown, bounded


@case
def nested_loops(g):
    def steps_to_one(start):
        def step(n, count):
            return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), count + 1

        return tf.while_loop(lambda n, _: n > 1, step, (start, 0))[1]

    numbers = g.given([6, 1, 7], [3])
    return tf.cond(g.given(True, True, False), lambda: tf.map_fn(steps_to_one, numbers), lambda: numbers)


@case
def calls(g):
    @tf.function(autograph=False)
    def inner(x):
        values, places = tf.math.top_k(x, 2)
        return places, values, tf.split(x, 2)[1]

    @tf.function(autograph=False)
    def outer(x, y):
        tf.debugging.assert_greater(tf.size(x), 0)
        return inner(x + y), inner(y)[1]

    return outer(g.floats(4), g.floats(4))


@case
def stateful_bodies(g):
    """With an Assert inside, the operators are If, Case and While, and not their Stateless twins."""
    x, n = g.floats(3), g.given(2, 0)

    def checked(y):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=n >= 0, data=[n])]):
            return y * 2

    looped = tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, checked(y)), (0, x))[1]
    branches = [lambda: checked(x), lambda: x, lambda: -x]
    return looped, tf.cond(n > 0, *branches[:2]), tf.switch_case(n, branches)


@case
def recurrence(g):
    x, w = g.given(g.random(4, 2, 3), g.random(1, 3, 3)), tf.constant(g.random(3, 3))
    states = tf.scan(lambda state, row: tf.tanh(state @ w + row), x, tf.zeros_like(x[0]))
    table = tf.map_fn(lambda rows: tf.map_fn(lambda row: row * tf.reduce_sum(rows), rows), x)
    return states, tf.scan(tf.add, x, reverse=True), tf.foldl(tf.maximum, x), table


@case
def arrays(g):
    x, i = g.floats(4, 2), g.given(1, 3)
    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    sparse = tf.TensorArray(tf.float32, 5, element_shape=[2], clear_after_read=False).write(i, x[0]).write(4, x[1])
    scattered = tf.TensorArray(tf.float32, 4).scatter(g.given([2, 0, 3, 1]), x)
    growing = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2]).write(i, x[2])
    return (
        rows.read(i),
        rows.gather([3, i]),
        rows.concat(),
        sparse.stack(),
        scattered.stack(),
        growing.size(),
        growing.stack(),
    )


@case
def arrays_in_loops(g):
    n = g.given(6, 2)

    def fibonacci(i, terms):
        return i + 1, terms.write(i, terms.read(i - 1) + terms.read(i - 2))

    def keep_even(i, kept):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: kept.write(kept.size(), tf.stack([i, -i])), lambda: kept)

    def two_writes(i, pairs):
        return i + 1, pairs.write(2 * i, i).write(2 * i + 1, -i)

    def run(body, first, array):
        return tf.while_loop(lambda i, _: i < n, body, (first, array))[1].stack()

    return (
        run(fibonacci, 2, tf.TensorArray(tf.int32, n, clear_after_read=False).write(0, 1).write(1, 1)),
        run(keep_even, 0, tf.TensorArray(tf.int32, 0, dynamic_size=True)),
        run(two_writes, 0, tf.TensorArray(tf.int32, 2 * n)),
    )


@case
def ragged_arrays(g):
    x = g.given([[1, -1, 2], [-1, -1, -1], [3, 4, 5]], [[-1, 7, -1]])

    def body(i, found):
        return i + 1, found.write(i, tf.where(x[i] > 0))

    empty = tf.TensorArray(tf.int64, 0, dynamic_size=True, infer_shape=False, clear_after_read=False)
    found = tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, empty))[1]
    return found.concat(), found.read(0), found.gather([0, 0])


@case
def list_operators(g):
    x, raw, real = g.floats(3, 2), tf.raw_ops, {"element_dtype": tf.float32}
    stack = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, **real)
    for row in x[0], x[2], x[1]:
        stack = raw.TensorListPushBack(input_handle=stack, tensor=row)
    rest, top = raw.TensorListPopBack(input_handle=stack, element_shape=-1, **real)
    longer = raw.TensorListResize(input_handle=rest, size=g.given(4, 1))
    scattered = raw.TensorListScatterV2(tensor=x, indices=[3, 0, 1], element_shape=[2], num_elements=5)
    older = raw.TensorListScatter(tensor=x, indices=[3, 0, 1], element_shape=[2])
    stacks = [raw.TensorListStack(input_handle=each, element_shape=[2], **real) for each in (longer, scattered, older)]
    return top, stacks, raw.TensorListConcat(input_handle=stack, **real)


def pad_or_clip(x, count):
    """The object detection API's shape_utils.pad_or_clip_tensor."""

    def pad():
        rest = tf.concat([[count - tf.shape(x)[0]], tf.shape(x)[1:]], 0)
        return tf.concat([x, tf.zeros(rest, x.dtype)], 0)

    return tf.cond(tf.shape(x)[0] > count, lambda: tf.gather(x, tf.range(count)), pad)


def detections_in_one_picture(boxes, scores, max_boxes=6):
    """As the API's multiclass_non_max_suppression: filter, clip and suppress each class, then sort them all."""
    found = []
    for label, column in enumerate(tf.unstack(scores, axis=1)):
        kept = tf.cast(tf.reshape(tf.where(column > 0.55), [-1]), tf.int32)
        own, column = tf.clip_by_value(tf.gather(boxes, kept), 0, 1), tf.gather(column, kept)
        top, left, bottom, right = tf.split(own, 4, axis=1)
        kept = tf.reshape(tf.where(tf.squeeze((bottom - top) * (right - left), 1) > 0), [-1])
        own, column = tf.gather(own, kept), tf.gather(column, kept)
        kept = tf.image.non_max_suppression(own, column, tf.minimum(4, tf.shape(own)[0]), 0.3)
        column = tf.gather(column, kept)
        found.append((tf.gather(own, kept), column, tf.zeros_like(column) + label))
    fields = [tf.concat(parts, 0) for parts in zip(*found, strict=True)]
    count = tf.shape(fields[0])[0]
    with tf.control_dependencies([tf.Assert(tf.equal(count, tf.size(fields[1])), ["Incorrect field size", count])]):
        order = tf.math.top_k(fields[1], count).indices
    best = tf.range(tf.minimum(max_boxes, count))
    return [*(pad_or_clip(tf.gather(tf.gather(field, order), best), max_boxes) for field in fields), tf.size(best)]


@case
def detector(g):
    """A small SSD, exported as the object detection API does: resizing and NMS are each a loop over the batch."""
    pictures = g.rng.integers(0, 16, (2, 10, 12, 3)) * 17, np.full((1, 9, 7, 3), 128)
    x = tf.cast(g.given(*pictures, dtype=np.uint8), tf.float32)
    x = tf.map_fn(lambda picture: tf.compat.v1.image.resize_bilinear(picture[None], [8, 8])[0], x) * (2 / 255) - 1
    x = tf.nn.conv2d(x, g.random(3, 3, 3, 4) / 2, 2, "SAME")
    x = tf.nn.relu6(
        tf.compat.v1.nn.fused_batch_norm(x, [1.0] * 4, [0.0] * 4, [0.0] * 4, [2.0] * 4, is_training=False)[0]
    )
    batch = tf.shape(x)[0]
    deltas = tf.reshape(tf.nn.conv2d(x, g.random(1, 1, 4, 4), 1, "SAME"), [batch, 16, 4])
    logits = tf.reshape(tf.nn.conv2d(x, g.random(1, 1, 4, 3), 1, "SAME"), [batch, 16, 3])
    columns, rows = tf.meshgrid(*[(tf.range(4.0) + 0.5) / 4] * 2)
    centres = tf.reshape(tf.stack([rows, columns], -1), [-1, 2]) + deltas[..., :2] / 10 * 0.5
    sizes = tf.exp(deltas[..., 2:] / 5) * 0.5
    boxes, scores = (
        tf.concat([centres - sizes / 2, centres + sizes / 2], -1),
        tf.sigmoid(tf.slice(logits, [0, 0, 1], [-1] * 3)),
    )
    types = [tf.float32] * 3 + [tf.int32]
    return tf.map_fn(lambda both: detections_in_one_picture(*both), [boxes, scores], fn_output_signature=types)
