"""Lists and paths in options, as people type them or paste them."""

import json

import numpy as np
import pytest
from helpers import identity_model, load_arrays, make_model, node
from PIL import Image

from tenon.tvm import _targets

INTERP = "--target", "interp"


@pytest.mark.parametrize(
    "words",
    [
        *(
            [f"x={sizes}"]
            for sizes in ("[1,3,8]", "(1, 3, 8)", "[1, 3, 8,]", "1 x 3 x 8", "1, 3, 8", "1 3 8", "{1,3,8}")
        ),
        ["x = [ 1, 3, 8 ] "],
        ["'x'=(1,3,8)"],
        ["x:[1,3,8]"],
        ["x:1x3x8"],
        ["(1, 3, 8)"],
        ["x=[1,", "3,", "8]"],
    ],
    ids=" ".join,
)
def test_shapes(tenon, words):
    report = tenon.json("inspect", "--shape", *words, tenon.save(identity_model(np.float32, ["a", "b", "c"])))
    assert report["inputs"][0]["shape"] == [1, 3, 8]


@pytest.mark.parametrize(("text", "shape"), [("x=(5,)", [5]), ("x=()", []), ("x=[]", []), ("x=", [])])
def test_short_shapes(tenon, text, shape):
    model = tenon.save(identity_model(np.float32, ["n"] * len(shape)))
    assert tenon.json("inspect", model, "--shape", text)["inputs"][0]["shape"] == shape


@pytest.mark.parametrize(
    "words",
    [
        *(("--shape", text) for text in ("x=[1,3", "x=1,3]", "x=[1,,3]", "x=1x", "x=[-1,3]", "x=[1.5]", "x=[[1,3]]")),
        *(("--mean", text) for text in ("[]", "[1, 2]", "0,485 0,456 0,406", "[1,2,3,4]", "[1,,3]")),
        ("--background", "256"),
    ],
    ids=" ".join,
)
def test_what_is_not_a_list(tenon, words):
    assert f"{words[0]} takes" in tenon.error("run", "model.onnx", *words, status=2)


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "({},{},{})", "{} {} {}", "{}; {}; {}", "[{} {} {}]", " {}, {}, {} "])
def test_means_and_deviations(tenon, form):
    Image.new("RGB", (1, 1), (10, 20, 30)).save(tenon.folder / "in.png")
    options = "--mean", form.format(2, -4, 0.5), "--std", form.format("1/2", 4, "1e1")
    got = tenon.run(identity_model(np.float32, [1, 3, 1, 1]), None, *INTERP, "-i", "in.png", *options)
    np.testing.assert_allclose(got["y"].ravel(), [16, 6, 2.95])


@pytest.mark.parametrize("form", ["{}, {}", "[{},{}]", "['{}', '{}']", '("{}", "{}")'])
def test_names(tenon, form):
    x = np.float32([[0.1, 0.2]])
    nodes = [node("Exp", "x", ["t[0]"], name="first"), node("Neg", ["t[0]"], "y", name="second")]
    model = tenon.save(make_model(nodes, {"x": x}, ["y"]))
    np.save(tenon.folder / "x.npy", x)
    names = "--outputs", form.format("y", "t[0]"), "--keep-float", form.format("first", "[s]econd")
    tenon.call("run", model, *INTERP, "-i", "x.npy", "-o", "out.npz", "--dtype", "bfloat16", *names)
    got = load_arrays(tenon.folder / "out.npz")
    assert list(got) == ["y", "t[0]"]
    np.testing.assert_allclose(got["y"], -np.exp(x), rtol=1e-3)
    report = tenon.json("compare", model, *INTERP, "-i", "x.npy", "--dtype", form.format("float16", "posit8"))
    assert [row["dtype"] for row in report["types"]] == ["float32", "float16", "posit8"]


@pytest.mark.parametrize(
    "form", ["vta -config={}", "vta -config={} -mcpu=native", "vta -config='{}'", 'vta -config="{}" ']
)
def test_a_vta_config_whose_path_has_spaces(tenon, form):
    sizes = {"INP_WIDTH": 3, "WGT_WIDTH": 3, "ACC_WIDTH": 5, "BATCH": 1, "BLOCK": 4}
    sizes |= {"UOP_BUFF_SIZE": 15, "INP_BUFF_SIZE": 15, "WGT_BUFF_SIZE": 18, "ACC_BUFF_SIZE": 17}
    path = tenon.folder / "My  Boards/vta_config - Copy.json"
    path.parent.mkdir()
    path.write_text(json.dumps({f"LOG_{name}": size for name, size in sizes.items()}))
    target = form.format(path)
    assert str(_targets.Target(target)) == target.strip()
    report = tenon.json("compile", tenon.save(identity_model(np.float32, [2])), "-o", "m.tenon", "--target", target)
    assert report["target"].startswith("vta -config=2x16_i8w8a32_15_15_18_17 ")
