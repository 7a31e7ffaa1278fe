"""Saves the functions of te_cases.py, which later releases must still open. They seed the fuzzer too.

It needs the package: TENON_LIBRARY=build/libtenon.so PYTHONPATH=python:tests/python/support python THIS_FILE
"""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent

# A function records the file that it was written in, so that is given a name with no folder.
names = {}
exec(compile((FOLDER.parents[1] / "python/support/te_cases.py").read_text(), "te_cases.py", "exec"), names)
for name, make in names["CASES"].items():
    if name != "ssd":
        make()[0].save(FOLDER / f"{name}.te")
