"""Makes cases.tar.gz: small models, their inputs, and what TFLite's reference kernels give for them.

    python3.11 -m venv venv && venv/bin/pip install tflite-runtime==2.14.0 "numpy<2"
    venv/bin/python tests/cases/tflite/make_cases.py

A model holds many operators side by side, so that one compilation tests them all. Other seeds give other data, scales
and zero points: write those elsewhere, and name the file in TFLITE_CASES when running the tests.
"""

import argparse
import gzip
import io
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
from tflite_runtime.interpreter import Interpreter, OpResolverType

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "python/support"))

import arithmetic_cases  # noqa: E402, F401
import detection_cases  # noqa: E402, F401
import layer_cases  # noqa: E402, F401
import movement_cases  # noqa: E402, F401
import sequence_cases  # noqa: E402, F401
from random_model import CASES, RandomModel  # noqa: E402


def run_tflite(model):
    kernels = OpResolverType.BUILTIN_REF if model.uses_reference else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model.bytes(), experimental_op_resolver_type=kernels)
    for port in interpreter.get_input_details():
        interpreter.resize_tensor_input(port["index"], model.examples[port["name"]].shape, strict=True)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], model.examples[port["name"]])
    interpreter.invoke()
    outputs = {}
    for port in interpreter.get_output_details():
        is_empty = 0 in port["shape"]  # get_tensor refuses these
        outputs[port["name"]] = (
            np.zeros(port["shape"], port["dtype"]) if is_empty else interpreter.get_tensor(port["index"])
        )
    for clear in model.clearings:
        clear(outputs)
    return outputs


def npz(arrays):
    data = io.BytesIO()
    np.savez(data, **arrays)
    return data.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=HERE / "cases.tar.gz")
    arguments = parser.parse_args()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, build in CASES.items():
            print(name, flush=True)
            model = RandomModel([arguments.seed, zlib.crc32(name.encode())])
            build(model)
            files = {"model.tflite": model.bytes(), "in.npz": npz(model.examples), "want.npz": npz(run_tflite(model))}
            for file, data in files.items():
                member = tarfile.TarInfo(f"{name}/{file}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    arguments.output.write_bytes(gzip.compress(packed.getvalue(), mtime=0))


if __name__ == "__main__":
    main()
