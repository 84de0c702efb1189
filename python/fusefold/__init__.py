"""Decorate a NumPy function, and it runs fused on the NumPy, PyTorch, CuPy or JAX arrays that you already have.

    @fusefold.jit
    def kurtosis(x, axis=None):
        z = (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)
        return np.mean(z**4, axis)

`evaluate` runs a program that is given as text. Every function of the language is here too, such as
`fusefold.logsumexp`: it is traced inside `jit`, and runs at once outside.
"""

from typing import Any

from . import _language
from ._core import Device, __version__, devices, evaluate, tensor
from ._errors import UnsupportedError
from ._function import Function, jit
from ._reducer import Reducer
from ._results import Report
from ._tensor import Tensor

__all__ = [
    "Device",
    "Function",
    "Reducer",
    "Report",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "devices",
    "evaluate",
    "jit",
    "tensor",
]


def __getattr__(name: str) -> Function[Any]:
    return globals().setdefault(name, _language.function(name))


def __dir__() -> list[str]:
    return [*__all__, *_language.paths()]
