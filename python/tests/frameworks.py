"""Each framework on each device, behind the few functions that the tests need."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

NAMES = ["jax-cpu", "torch-cpu", "torch-cuda", "cupy-cuda", "jax-cuda"]


@dataclass
class Framework:
    module: object
    array: Callable  # from NumPy's
    numpy: Callable
    place: Callable
    is_mutable: bool = True


def require(is_there, name):
    """CI has JAX on the CPU. All the rest are required where FUSEFOLD_REQUIRE_DRIVERS is `cuda`."""
    required = os.environ.get("FUSEFOLD_REQUIRE_DRIVERS")
    if not is_there:
        (pytest.fail if required == "cuda" or (required and name == "jax-cpu") else pytest.skip)(f"there is no {name}")


def framework(name):
    package, device = name.split("-")
    require(importlib.util.find_spec(package), name)
    module = importlib.import_module(package)
    if package == "torch":
        require(device == "cpu" or module.cuda.is_available(), name)

        def array(values):
            if values.dtype.name == "bfloat16":
                return array(values.astype(np.float32)).bfloat16()
            return module.tensor(values, device=device)

        def numpy(tensor):
            if tensor.dtype == module.bfloat16:
                return numpy(tensor.float()).astype("bfloat16")
            return tensor.cpu().numpy()

        return Framework(module, array, numpy, lambda tensor: tensor.device)
    if package == "cupy":
        require(module.cuda.is_available(), name)
        return Framework(module, module.array, module.asnumpy, lambda array: array.device.id)
    require(device == "cpu" or module.default_backend() == "gpu", name)
    target = module.devices(device)[0]
    return Framework(
        module, lambda values: module.device_put(values, target), np.asarray, lambda it: it.devices(), False
    )
