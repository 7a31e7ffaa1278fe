"""`tenon tune` and --tuning. Which kernel wins is not left to the machine: a C compiler rigs the race."""

import json
import os
import pty
import signal
import sys

import numpy as np
import pytest
from helpers import assert_outputs_close, identity_model, make_model, node, random_floats, run_onnxruntime
from servers import wait_until

import tenon as library

# The model has one step, which is the default the first time. A trial has many, and the default comes first.
RIGGED_COMPILER = r"""
import os, re, sys
from pathlib import Path

for source in [Path(word) for word in sys.argv[1:] if word.endswith(".c")]:
    text = source.read_text()
    bodies = dict(re.findall(r"OUTLINE int step(\d+)_body(\(.*?\n})\n", text, re.DOTALL))
    default = Path(sys.argv[0]).with_name("default")
    if bodies and not default.exists():
        default.write_text(bodies["0"])
    for step, body in bodies.items():
        in_model = list(bodies) == ["0"]
        is_default = body == default.read_text() if in_model else step == "0"
        fate = "{ usleep(1000);" if is_default else os.environ.get("IN_MODEL" if in_model else f"IN_STEP{step}", "{")
        text = text.replace(f"int step{step}(tn_work *work) {{", f"int step{step}(tn_work *work) {fate}")
    source.write_text("int usleep(unsigned);\n" + text)
os.execvp("cc", ["cc", *sys.argv[1:]])
"""


def matmul_model(name="dense", rows=1):
    constants = {"w": random_floats(8, 32)}
    return make_model([node("MatMul", "x w", "y", name=name)], {"x": (np.float32, [rows, 8])}, ["y"], constants)


X = {"x": random_floats(1, 8, seed=1)}
TUNE = ["tune", "model.onnx", "-o", "records", "--threads", 1]
TO_THE_END = [*TUNE, "--budget", 3600]  # so small a kernel soon runs out of candidates


@pytest.fixture
def rigged(tenon):
    """The command, with model.onnx at hand, and a compiler that makes its default kernel very slow."""
    compiler = tenon.folder / "compiler.py"
    compiler.write_text(RIGGED_COMPILER)
    tenon.env["CC"] = f"'{sys.executable}' -S '{compiler}'"
    tenon.save(matmul_model())
    return tenon


def records(tenon):
    path = tenon.folder / "records"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def verdicts(tenon):
    return [record["verdict"] for record in records(tenon)]


def write(tenon, *lines):
    (tenon.folder / "records").write_text("".join(json.dumps(line) + "\n" for line in lines))


def kinds(tenon, model, *options):
    report = tenon.json("profile", tenon.save(model), "--runs", 1, "--threads", 1, *options)
    return [kernel["kind"] for kernel in report["kernels"]]


def record_for(tenon, model, **knobs):
    """A record that is kept for the model's first kernel. With no time to search, the tuner only lists those."""
    report = tenon.json("tune", tenon.save(model), "-o", "none", "--budget", 0.001, "--threads", 1)
    assert (report["candidates"], (tenon.folder / "none").read_text()) == (0, "")
    place = {"kernel": report["kernels"][0]["kernel"], "target": report["target"], "l2_bytes": 1 << 19, "threads": 1}
    return {"version": 1, "verdict": "kept", "knobs": knobs, **place}


def test_a_winner_is_kept_and_a_wrong_candidate_is_not(rigged):
    done = rigged.call(*TO_THE_END, "--json", env={"IN_STEP1": "{ return 0;"})  # which nothing could be quicker than
    report, found = json.loads(done.stdout), records(rigged)
    assert "whose results differ from the default's" in done.stderr
    assert "\r" not in done.stderr
    assert (
        min(found, key=lambda record: record.get("ratio", 1) * (record["verdict"] != "differs"))["verdict"] == "differs"
    )
    assert (report["kept"], report["candidates"], verdicts(rigged).count("kept")) == (1, len(found), 1)
    assert len({json.dumps(record["knobs"]) for record in found}) == len(found)
    assert "dense" not in (rigged.folder / "records").read_text()
    assert kinds(rigged, matmul_model("another name"), "--tuning", "records") == ["tuned matmul"]
    assert_outputs_close(rigged.run(matmul_model(), X, "--tuning", "records"), run_onnxruntime(matmul_model(), X))


@pytest.mark.parametrize(
    ("fate", "verdict"),
    [("{ usleep(3000);", "no gain"), pytest.param("{ return 0;", "differs", marks=pytest.mark.full)],
)
def test_a_winner_must_hold_in_the_whole_model(rigged, fate, verdict):
    assert rigged.json(*TO_THE_END, env={"IN_MODEL": fate})["kept"] == 0
    assert verdict in verdicts(rigged)
    assert not {"kept", "promising"} & set(verdicts(rigged))
    assert (
        "no candidate in it has beaten" in rigged.call("bench", "model.onnx", "--tuning", "records", "--runs", 1).stderr
    )


@pytest.mark.parametrize(
    "number", [signal.SIGINT, *(pytest.param(n, marks=pytest.mark.full) for n in (signal.SIGTERM, signal.SIGKILL))]
)
def test_it_goes_on_after_an_interruption(rigged, number):
    with rigged.start(*TO_THE_END, start_new_session=True, env={"TMPDIR": str(rigged.folder)}) as process:
        wait_until(lambda: records(rigged), "the first trial")
        os.killpg(process.pid, number)
        stderr = process.communicate()[1]
    if number != signal.SIGKILL:
        assert process.returncode == 1
        assert "run the same command to go on" in stderr
        assert not list(rigged.folder.glob("tenon-*"))
    before = [record["knobs"] for record in records(rigged)]
    assert "promising" in verdicts(rigged)
    assert rigged.json(*TO_THE_END)["kept"] == 1
    after = [record["knobs"] for record in records(rigged)]
    assert after[: len(before)] == before
    assert not any(knobs in before for knobs in after[len(before) :])


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="the servers' tests are for Linux")
def test_it_tunes_on_a_server(rigged, farm):
    server = farm.server()
    assert rigged.json(*TO_THE_END, *server.flags)["kept"] == 1
    assert len(list(server.uploads.iterdir())) >= 3  # the model, a trial, and the model again
    assert kinds(rigged, matmul_model(), "--tuning", "records", *server.flags) == ["tuned matmul"]


@pytest.mark.full
def test_the_slowest_kernel_is_first_and_a_terminal_has_a_bar(tenon):
    nodes = [node("MatMul", "x small", "h", name="small"), node("MatMul", "h large", "y", name="large")]
    constants = {"small": random_floats(8, 256), "large": random_floats(256, 1024)}
    tenon.save(make_model(nodes, {"x": (np.float32, [128, 8])}, ["y"], constants))
    screen, terminal = pty.openpty()
    with tenon.start(*TO_THE_END, stderr=terminal) as process:
        wait_until(lambda: records(tenon), "the first trial")
        process.terminate()
    assert b"tuning [" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert "[256, 1024]" in records(tenon)[0]["kernel"]


def test_records_decide_the_code_and_join_the_cache_key(tenon):
    conv = node("Conv", "x w", "y", pads=[1] * 4)
    model = make_model([conv], {"x": (np.float32, [1, 16, 9, 9])}, ["y"], {"w": random_floats(16, 16, 3, 3)})
    record, inputs = record_for(tenon, model), {"x": random_floats(1, 16, 9, 9)}
    weight_bytes = []
    for knobs in {"method": "direct", "rows": 1 << 24, "columns": 1}, {"method": "winograd", "patch_height": 2}:
        write(tenon, record | {"knobs": knobs}, record | {"verdict": "promising"})
        built = tenon.json("compile", "model.onnx", "-o", "m.tenon", "--tuning", "records")
        assert not built["from_cache"]
        weight_bytes.append(built["weight_bytes"])
        assert_outputs_close(tenon.run("m.tenon", inputs), run_onnxruntime(model, inputs))
    assert weight_bytes[0] == 4 * 16 * 16 * 9 < weight_bytes[1]
    assert tenon.json("compile", "model.onnx", "-o", "m.tenon", "--tuning", "records")["from_cache"]
    assert tenon.json("verify", "model.onnx", "--tuning", "records")["first_difference"] is None
    library.compile_to_file(model, tenon.folder / "python.tenon", tuning=tenon.folder / "records")
    assert (tenon.folder / "python.tenon").read_bytes() == (tenon.folder / "m.tenon").read_bytes()


def test_records_that_do_not_fit_are_explained(tenon):
    record = record_for(tenon, matmul_model(), rows=1)
    write(tenon, record)
    using = ["model.onnx", "--tuning", "records", "--runs", 1]
    assert "measured on 1 thread, and may not suit 2" in tenon.call("bench", *using, "--threads", 2).stderr
    assert "measured on 1 thread, not 2" in tenon.error(*TUNE, "--threads", 2)
    assert "will not overwrite" in tenon.error("compile", "model.onnx", "--tuning", "records", "-o", "records")
    tenon.save(matmul_model(rows=3))
    assert "another model's, or have other sizes" in tenon.call("bench", *using).stderr
    write(tenon, record | {"target": "cpu -mcpu=other"})
    assert 'were measured on "cpu -mcpu=other", but the target is' in tenon.error("bench", *using)
    with pytest.raises(library.Error, match="were measured on"):
        library.compile(matmul_model(), tuning=tenon.folder / "records")
    write(tenon, record, record | {"version": 2})
    kept = (tenon.folder / "records").read_bytes()
    for call in ["bench", *using], TUNE:
        assert '"records": line 2: it has format version 2' in tenon.error(*call)
    assert (tenon.folder / "records").read_bytes() == kept


def test_nothing_to_tune(tenon):
    tenon.save(identity_model(np.float32, [4]))
    for options in ["--target", "interp"], ["--target", "vta"], ["-O", 0]:
        assert "has nothing to tune" in tenon.error(*TUNE, *options)
    assert not (tenon.folder / "records").exists()
    assert "nothing to tune" in tenon.call(*TUNE).stdout
    assert "has nothing to tune" in tenon.error("bench", "model.onnx", "--tuning", "records", "--target", "interp")
    assert "add -o" in tenon.error("tune", "model.onnx", status=2)
    for budget in 0, -1, "5m", "inf":
        assert "a number of seconds" in tenon.error(*TUNE, "--budget", budget, status=2)
