"""Apart from helpers.py, since it loads the library."""

import pytest

import tenon

needs_opencl = pytest.mark.skipif(
    tenon.availability("opencl") != "available", reason="needs an OpenCL device, such as pocl-opencl-icd's"
)
