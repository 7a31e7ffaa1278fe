"""Writes cases.tar.xz, with which the quick tests and the fuzzer do without PyTorch. Run it in build/torch-venv.

It holds the .pt2 of each program in pytorch_programs.py, and a program's JSON for one small sample of each rule. Beside
each is an .npz of the inputs of some runs, and of what eager PyTorch returned.
"""

import copy
import io
import json
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parents[1] / "python/support"), str(HERE.parents[2] / "python")]

import aten_checks  # noqa: E402
import pytorch_programs  # noqa: E402
from aten_samples import EXTRA  # noqa: E402

from tenon.pytorch._segments import Segment  # noqa: E402


def runs_file(runs):
    arrays = {
        f"{nth}.{role}.{i}": np.asarray(x.detach() if isinstance(x, torch.Tensor) else x)
        for nth, run in enumerate(runs)
        for role, tensors in zip(("in", "out"), run, strict=True)
        for i, x in enumerate(tensors)
    }
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def without_traces(archive):
    """Stack traces name the folders of the machine, and the examples are pickles."""
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        for name in (name for name in source.namelist() if "sample_inputs" not in name):
            data = source.read(name)
            if name.endswith(".json"):
                parsed = json.loads(data, object_hook=lambda item: {k: v for k, v in item.items() if k != "metadata"})
                data = json.dumps(parsed, separators=(",", ":"))
            target.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


def programs():
    for name in pytorch_programs.PROGRAMS:
        module, program, runs = pytorch_programs.export(name)
        torch.export.save(program, archive := io.BytesIO())
        yield f"{name}.pt2", without_traces(archive)
        yield f"{name}.npz", runs_file([(args, _pytree.tree_leaves(module(*copy.deepcopy(args)))) for args in runs])


def has_no_ties(function, args, kwargs, used):
    """Which of several equal elements a sort picks is not specified. test_aten.py would report any other difference."""
    try:
        return used <= aten_checks.check("", function, args, kwargs)
    except AssertionError:
        return False


def rules():
    calls = [(function, args, {}) for function, *args in (make() for make in EXTRA.values())]
    for info in aten_checks.INFOS.values():
        samples = list(aten_checks.samples_of(info, {torch.float32: 4, torch.int64: 1, torch.complex64: 1}, 1500))
        calls += [(info.op, *sample) for sample in samples[::-1]]
        calls += [(form, *sample) for form in aten_checks.other_forms(info) for sample in samples[:1]]
    covered = set()
    for function, args, kwargs in calls:
        call, inputs = aten_checks.flat_call(function, args, kwargs)
        for module, nodes, used in aten_checks.traces(call, inputs):
            results = _pytree.tree_leaves(module.graph.output_node().args)
            is_plain = results and len(set(results)) == len(results) and not module.graph.find_nodes(op="get_attr")
            if used <= covered or not is_plain or not has_no_ties(function, args, kwargs, used):
                continue
            segment, name = Segment(nodes, results, (), {}), min(used - covered)
            given = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
            stored = [
                y.permute(np.argsort(back).tolist()) if back else y
                for y, (_, back) in zip(call(*inputs), segment._results, strict=True)
            ]
            covered |= used
            yield f"rules/{name}.json", segment.text
            yield f"rules/{name}.npz", runs_file([([given[node] for node in segment.inputs], stored)])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with torch.no_grad(), tarfile.open(HERE / "cases.tar.xz", "w:xz") as cases:
        for path, content in (*programs(), *rules()):
            member = tarfile.TarInfo(path)
            member.size = len(content)
            cases.addfile(member, io.BytesIO(content))
