import os
from pathlib import Path

import numpy as np
import pytest

import fusefold

# JAX would otherwise take three quarters of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(Path(__file__).parents[2] / "target/hypothesis"))


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(params=["wgpu", "opencl", "cuda"])
def gpu(request):
    """A device that runs kernels. As in the Rust tests, CUDA is required only if the variable says `cuda`."""
    try:
        return fusefold.Device(request.param)
    except RuntimeError as error:
        required = os.environ.get("FUSEFOLD_REQUIRE_DRIVERS")
        if required == request.param or (required == "1" and request.param != "cuda"):
            raise
        pytest.skip(str(error))
