"""The importer for torch.export, on saved cases. tests/python/pytorch has the tests that need PyTorch itself."""

import io
import json
import re
import tarfile
import zipfile

import numpy as np
import pytest
from helpers import ROOT

import tenon as api

with tarfile.open(ROOT / "tests/cases/pytorch/cases.tar.xz") as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}

WITHOUT_A_CASE = """
bernoulli multinomial normal normal_functional rand rand_like randint randint_like randn randn_like randperm uniform
_operator.abs _operator.pos builtins.round math.ceil math.floor torch.sym_int torch.sym_sum
is_nonzero sym_constrain_range sym_constrain_range_for_size sym_numel sym_storage_offset sym_stride
"""


def runs_of(name):
    arrays = np.load(io.BytesIO(FILES[name.rpartition(".")[0] + ".npz"]))
    for nth in sorted({key.partition(".")[0] for key in arrays}):
        yield [[arrays[key] for key in arrays if key.startswith(f"{nth}.{role}.")] for role in ("in", "out")]


def check(name, source, target="interp"):
    model = api.compile(source, target)
    for inputs, expected in runs_of(name):
        found = model.run(dict(zip((port.name for port in model.inputs), inputs, strict=True)))
        for a, b in zip(found.values(), expected, strict=True):
            size = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
            assert a.shape == b.shape
            np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5 * size, err_msg=name)


def files_in(name):
    with zipfile.ZipFile(io.BytesIO(FILES[name])) as source:
        return {path: source.read(path) for path in source.namelist()}


def zipped(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as target:
        for path, data in files.items():
            target.writestr(path, data)
    return file.getvalue()


def changed(ending, change, name="layouts.pt2"):
    files = files_in(name)
    path = next(path for path in files if path.endswith(ending))
    return zipped({**files, path: change(files[path])})


def with_json(ending, change):
    def edit(data):
        change(parsed := json.loads(data))
        return json.dumps(parsed)

    return changed(ending, edit)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".pt2")])
def test_a_program_gives_pytorchs_results(name):
    check(name, FILES[name])


def test_each_rule_gives_pytorchs_result_on_a_sample():
    names = [name for name in FILES if name.endswith(".json")]
    assert len(names) > 250
    for name in names:
        check(name, FILES[name])


def test_every_rule_has_a_case():
    """The exceptions are checked in tests/python/pytorch: by their distributions, or in graphs that no export gives."""
    text = b"".join(data for name, data in FILES.items() if not name.endswith(".npz")).decode("latin-1")
    found = re.findall(r'"target":"(?:torch\.ops\.)?(\w+\.\w+)', text)
    targets = {name.removeprefix("aten.") for name in found}
    used = {form for name in targets for form in (name, name.removesuffix("_"), name.removesuffix("_copy"))}
    assert sorted(set(api.operators()["PyTorch"]) - used) == sorted(WITHOUT_A_CASE.split())


@pytest.mark.full
@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_the_programs_and_the_rules_compile(target):
    for name in (name for name in FILES if name.endswith((".pt2", ".json"))):
        check(name, FILES[name], target)


def test_the_command_inspects_and_runs_a_pt2(tenon, tmp_path):
    (tmp_path / "model.pt2").write_bytes(FILES["layouts.pt2"])
    (x,), (expected,) = next(runs_of("layouts.pt2"))
    np.save(tmp_path / "x.npy", x)
    assert "PyTorch 2." in tenon.call("inspect", "model.pt2").stdout
    tenon.call("run", "model.pt2", "-i", "x.npy", "-o", "y.npz")
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["add"], expected, atol=1e-4)


def pickle_weights(config):
    for weight in config["config"].values():
        weight["use_pickle"] = True


def nested(depth):
    program = json.loads(FILES["rules/abs.json"])
    for _ in range(depth):
        graph = program["graph_module"]["graph"]
        node = {
            "target": "torch.ops.higher_order.cond",
            "inputs": [{"name": "", "arg": {"as_graph": {"graph": graph}}}],
        }
        program["graph_module"]["graph"] = {**graph, "nodes": [{**node, "outputs": []}, graph["nodes"][-1]]}
    return json.dumps(program).encode()


REFUSED = {
    r"schema 8\.21.*upgrade Tenon": lambda: with_json("model.json", lambda p: p["schema_version"].update(minor=21)),
    r"schema 7\..*export the model again": lambda: with_json(
        "model.json", lambda p: p["schema_version"].update(major=7)
    ),
    "newer layout": lambda: changed("archive_version", lambda _: b"1"),
    "big-endian": lambda: changed("byteorder", lambda _: b"big"),
    "never unpickles": lambda: with_json("weights_config.json", pickle_weights),
    "its data is cut short": lambda: changed("weight_0", lambda data: data[:-4]),
    "JSON is broken": lambda: changed("model.json", lambda data: data[:-9]),
    "cut short": lambda: FILES["layouts.pt2"][:-200],
    r"PyTorch 2\.7 or earlier.*save it again": lambda: zipped({"serialized_exported_program.json": "{}"}),
    r"PyTorch 2\.8, whose weights": lambda: zipped({**files_in("layouts.pt2"), "archive/data/weights/model.pt": ""}),
    r"TorchScript.*torch\.export\.save": lambda: zipped({"m/data.pkl": "", "m/constants.pkl": ""}),
    r"checkpoint.*torch\.export\.save": lambda: zipped({"m/data.pkl": "", "m/data/0": ""}),
    "compressed": lambda: zipped(files_in("layouts.pt2"), zipfile.ZIP_DEFLATED),
    "nested more than 16 deep": lambda: nested(17),
    r"aten\.frobnicate \(node": lambda: FILES["rules/abs.json"].replace(b"aten.abs.", b"aten.frobnicate."),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_is_refused_with_its_cause(message):
    with pytest.raises(api.Error, match=message):
        api.compile(REFUSED[message](), "interp")
