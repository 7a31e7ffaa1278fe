"""Damaged TFLite files get a message: never a crash, a hang or an internal error."""

import random
import struct

import numpy as np
import pytest
from tflite_cases import CASES, FILES
from tflite_writer import Model, flatbuffer


def problem_with(tenon, data):
    """Inspecting a model imports it, which is where damage shows. None if the file is still a model."""
    (tenon.folder / "model.tflite").write_bytes(data)
    with tenon.start("inspect", "model.tflite", errors="replace") as process:
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode in [0, 1], stderr
    assert "internal error" not in stdout + stderr
    assert process.returncode == 0 or stderr.startswith("tenon: error: "), stderr
    return stderr if process.returncode else None


def small_model():
    model = Model()
    model.op("ADD", model.input(np.float32([1, 2])), [3.0, 4.0])
    return model


def test_every_truncation_says_so(tenon):
    data = small_model().bytes()
    for size in range(8, len(data) - 1, 13):
        assert "cut short" in problem_with(tenon, data[:size])


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ([0], ("I", 2), "version 2 of TFLite's schema"),
        ([2], [], "holds no graph"),
        ([2, 0, 1], np.int32([7]), "refers to tensor 7, but has only 3"),
        ([2, 0, 2], np.int32([]), "has no outputs"),
        ([2, 0, 3, 0, 0], ("I", 4), "refers to operator code 4"),
        ([2, 0, 3, 0, 2], np.int32([-1]), "refers to tensor -1"),
        ([2, 0, 3, 0, 3], ("B", 1), "options are those of another kind"),
        ([2, 0, 0, 1, 1], ("b", 99), "is of unknown type"),
        ([1, 0, 3], ("i", 5000), "unsupported operator: builtin 5000"),
        ([1, 0], {0: ("b", 32), 1: "ADD"}, "unsupported operator: custom ADD"),
    ],
)
def test_a_wrong_field_is_named(tenon, path, value, words):
    root = table = small_model().root()
    for step in path[:-1]:
        table = table[step]
    table[path[-1]] = value
    (tenon.folder / "model.tflite").write_bytes(flatbuffer(root))
    assert words in tenon.error("compile", "model.tflite", "-o", "model.tenon")


@pytest.mark.parametrize(
    ("shape", "words"),
    [([3, 4, 4, 2], "a batch of 3, but its input 1"), ([1, 4, 4, 5], "5 channels, but its weights 2")],
)
def test_a_transposed_convolution_must_give_the_shape_that_it_states(tenon, shape, words):
    model = Model()
    x, weights = model.input(np.ones((1, 2, 2, 3), "float32")), np.ones((2, 2, 2, 3), "float32")
    model.op("TRANSPOSE_CONV", shape, weights, x, to=x, stride_h=2, stride_w=2)
    assert words in problem_with(tenon, model.bytes())


def test_tables_that_share_one_long_list_cannot_fill_the_memory(tenon):
    count, marker = 20_000, np.full(20_000, 0x7A7A7A7A, "uint32")
    data = bytearray(flatbuffer({0: ("I", 3), 2: [{0: marker, 4: {0: np.ones(count, "int32")}}]}))
    references, tensor = data.find(marker.tobytes()), data.rfind(struct.pack("<3H", 6, 16, 8))
    tensor += 6 + -(tensor + 6) % 8
    for at in range(references, references + 4 * count, 4):
        struct.pack_into("<I", data, at, tensor - at)
    assert "its lists hold more than the whole file" in problem_with(tenon, data)


def mutated(data, chance):
    """Most changes are to a number that is in use, and to one that is nearly right or at an extreme."""
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(8, len(data) - 4, 4)
        while not any(data[at : at + 4]) and chance.random() < 0.7:
            at = chance.randrange(8, len(data) - 4, 4)
        (old,) = struct.unpack_from("<I", data, at)
        choices = [0, 1, 2, 3, -1, old + 1, old - 1, old ^ 1 << chance.randrange(32), 2**31 - 1, 2**31]
        struct.pack_into("<I", data, at, chance.choice(choices) % 2**32)
    return data


@pytest.mark.parametrize("count", [6, pytest.param(100, marks=pytest.mark.full)])
def test_mutations(tenon, count):
    chance = random.Random(count)
    problems = [
        problem_with(tenon, mutated(FILES[f"{case}/model.tflite"], chance)) for case in CASES for _ in range(count)
    ]
    assert any(problems)
    assert not all(problems)
