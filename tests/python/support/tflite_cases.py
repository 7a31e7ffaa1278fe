"""The TFLite models that tests/cases/tflite/make_cases.py stored, with their inputs and TFLite's own results."""

import io
import os
import tarfile

from helpers import ROOT, load_arrays

with tarfile.open(os.environ.get("TFLITE_CASES", ROOT / "tests/cases/tflite/cases.tar.gz")) as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}
CASES = sorted({name.split("/")[0] for name in FILES})


def arrays(case, name):
    return load_arrays(io.BytesIO(FILES[f"{case}/{name}.npz"]))
