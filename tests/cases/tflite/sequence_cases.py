"""Recurrent layers, control flow and variables."""

import numpy as np
from random_model import case
from tflite_writer import RELU, RELU6, TANH, Tensor, ints

BATCH, STEPS, INPUTS, CELLS = 2, 5, 6, 8


def lstm_operands(m, kind, couples=False, peepholes=False, outputs=None, diagonal=False):
    """One direction's weights and biases, in the operator's order."""

    def gates(make, count=4):
        return [None if couples and gate == 0 else make() for gate in range(count)]

    def bias(count=CELLS):
        return m.constant(
            m.random.integers(-3000, 3000, count).astype("int32") if kind == "int8" else m.array("float32", count) / 4
        )

    def peephole():
        return m.constant(m.array("int16", CELLS), (2**-15, 0)) if kind == "int8" else m.weights(kind, CELLS)

    square = [CELLS] if diagonal else [CELLS, outputs or CELLS]
    operands = gates(lambda: m.weights(kind, CELLS, INPUTS)) + gates(lambda: m.weights(kind, *square))
    operands += (gates(peephole, 3) if peepholes else [None] * 3) + gates(bias)
    return operands + ([m.weights(kind, outputs, CELLS), bias(outputs)] if outputs else [None, None])


def lstm_states(m, kind, outputs=None):
    if kind != "int8":
        return [m.variable("float32", (BATCH, outputs or CELLS)), m.variable("float32", (BATCH, CELLS))]
    memory = (2.0 ** -int(m.random.integers(9, 14)), 0)
    return [
        m.variable(kind, (BATCH, outputs or CELLS), m.quantization(kind, 1)[1]),
        m.variable("int16", (BATCH, CELLS), memory),
    ]


def lstm(m, kind, operator, x, norms=False, states=None, options=None, **form):
    operands = lstm_operands(m, kind, **form)
    states = states or lstm_states(m, kind, form.get("outputs"))
    gains, intermediates = [], []
    for weights in operands[:4] if norms else []:
        gain = m.constant(m.array("int16", CELLS), (2**-15, 0)) if kind == "int8" else m.weights("float32", CELLS)
        gains.append(weights and gain)
    if kind == "int8":
        quantizations = [m.quantization("int16", 12) for _ in range(4)] + [
            m.quantization(kind, 1) if form.get("outputs") else (kind, states[0].quantization)
        ]
        intermediates = [m.add(Tensor(*quantization, (0,)), "intermediate") for quantization in quantizations]
    options = {"activation": TANH, **(options or {})}
    m.op(operator, x, *operands, *states, *gains, to=states[0], intermediates=intermediates, **options)
    return states


@case("float32", "hybrid", "int8")
def lstms(m, kind):
    dtype = "float32" if kind == "hybrid" else kind
    x, sequence = m.data(dtype, BATCH, STEPS, INPUTS), "UNIDIRECTIONAL_SEQUENCE_LSTM"
    lstm(m, kind, sequence, x)
    by_time = m.data(dtype, STEPS, BATCH, INPUTS)
    lstm(m, kind, sequence, by_time, couples=True, peepholes=True, options={"time_major": True, "cell_clip": 0.8})
    if kind == "hybrid":
        return
    step = m.data(dtype, BATCH, INPUTS)
    lstm(m, kind, "LSTM", step, states=lstm(m, kind, "LSTM", step))  # the second goes on from the first's states
    if kind == "float32":
        lstm(m, kind, sequence, x, diagonal=True, options={"diagonal": True, "activation": RELU6})


@case("float32", "int8")
def projected_lstms(m, dtype):
    x = m.data(dtype, BATCH, STEPS, INPUTS)
    lstm(m, dtype, "UNIDIRECTIONAL_SEQUENCE_LSTM", x, outputs=4, options={"proj_clip": 0.4})
    lstm(m, dtype, "UNIDIRECTIONAL_SEQUENCE_LSTM", x, norms=True)


@case()
def bidirectional(m):
    """To merge outputs that have the batch first, TFLite's LSTM would read past the end of its state."""
    for shape, merge, time_major in [((BATCH, STEPS), False, False), ((STEPS, BATCH), True, True)]:
        x, kind = m.data("float32", *shape, INPUTS), "float32"
        options = {"to": [x] * (1 if merge else 2), "merge": merge, "time_major": time_major, "activation": TANH}
        operands = lstm_operands(m, kind, peepholes=merge, outputs=3) + lstm_operands(m, kind, outputs=3)
        states = lstm_states(m, kind, 3) + lstm_states(m, kind, 3)
        m.op("BIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, *states, *[None] * 9, **options)
        m.op(
            "BIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_operands(m, kind), *rnn_operands(m, kind), None, None, None, **options
        )


def rnn_operands(m, kind):
    return [m.weights(kind, 3, INPUTS), m.weights(kind, 3, 3), m.array("float32", 3), m.variable("float32", (BATCH, 3))]


@case("float32", "hybrid")
def rnns(m, kind):
    step, operands = m.data("float32", BATCH, INPUTS), rnn_operands(m, kind)
    m.op("RNN", step, *operands, activation=TANH)
    m.op("RNN", step, *operands)
    m.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN", m.data("float32", BATCH, STEPS, INPUTS), *rnn_operands(m, kind), activation=RELU
    )


@case("float32", "hybrid", "int8")
def svdf(m, kind):
    features, rank, memory = m.weights(kind, 6, INPUTS), 2, 3
    if kind == "int8":
        ages = m.constant(m.array("int16", 6, memory) // 8, m.quantization("int16", 8)[1])
        state = m.variable("int16", (BATCH, 6 * memory), m.quantization("int16", 8)[1])
        bias = m.random.integers(-(2**23), 2**23, 3).astype("int32")
    else:
        ages, state, bias = (
            m.weights(kind, 6, memory),
            m.variable("float32", (BATCH, 6 * memory)),
            m.array("float32", 3),
        )
    for _ in range(4):
        x = m.data(kind if kind == "int8" else "float32", BATCH, INPUTS)
        m.op("SVDF", x, features, ages, bias, state, to=m.quantization(x.dtype, 6), rank=rank, activation=RELU)


def counted_loop(m, limit, x, step, *others):
    """Carries x through `step`, which is given the body, its counter, x and the others."""
    carried = [m.constant(0), limit, x, *others]
    condition, condition_index = m.subgraph(*carried)
    condition.op("LESS", *condition.inputs[:2], to="bool")
    body, body_index = m.subgraph(*carried)
    iteration, trip_count, *rest = body.inputs
    body.outputs = [body.op("ADD", iteration, 1), trip_count, step(body, iteration, *rest), *rest[1:]]
    results = m.op("WHILE", *carried, to=carried, condition=condition_index, body=body_index)
    m.unread = [tensor for tensor in m.unread if tensor.dtype != "resource"]
    return results[2]


@case()
def control_flow(m):
    x = m.data("float32", 2, 3)
    then, then_index = m.subgraph(x)
    then.op("CONCATENATION", then.inputs[0], then.op("NEG", then.inputs[0]), axis=0)
    otherwise, otherwise_index = m.subgraph(x)
    otherwise.op("MUL", otherwise.inputs[0], 3.0)
    branches = {"to": x, "then": then_index, "otherwise": otherwise_index}
    for condition in [m.input([True]), m.input([False]), np.array([False])]:
        m.op("IF", condition, x, **branches)
    for iterations in [0, 4]:
        counted_loop(m, m.input(ints(iterations)), x, lambda g, iteration, y: g.op("ADD", g.op("TANH", y), y))

    def grow(g, iteration, y):
        return g.op("IF", g.op("LESS", iteration, 2, to="bool"), y, **branches)

    counted_loop(m, m.input(ints(3)), x, grow)


def handle(graph, name):
    return graph.op("VAR_HANDLE", to="resource", name=name)


@case()
def resource_variables(m):
    start, start_index = m.subgraph()
    start.op("ASSIGN_VARIABLE", handle(start, "history"), m.array("float32", 3), to=[])
    start.op("ASSIGN_VARIABLE", handle(start, "gain"), [0.5], to=[])
    m.op("CALL_ONCE", to=[], graph=start_index)
    x, history = m.data("float32", 1), handle(m, "history")
    for _ in range(2):
        joined = m.op("CONCATENATION", m.op("READ_VARIABLE", history, to="float32"), x, axis=0)
        m.op("ASSIGN_VARIABLE", history, m.op("SLICE", joined, [1], [3]), to=[])
        m.op("NEG", joined)

    def scale(g, iteration, y, gain):
        return g.op("MUL", y, g.op("READ_VARIABLE", gain, to="float32"))

    counted_loop(m, m.input(ints(3)), x, scale, handle(m, "gain"))
