"""An array that stays on a device between calls."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _core
from ._function import Function
from ._operators import Operators, is_attribute, is_method


@functools.cache
def _at_once(function: Callable[..., Any]) -> Function[Any]:
    return Function(lambda *operands: function(*operands))


@functools.cache
def _member(name: str) -> Function[Any]:
    if is_attribute(name):
        return Function(lambda self: getattr(self, name))
    return Function(lambda self, *args, **kwargs: getattr(self, name)(*args, **kwargs))


def _is_basic(item: object) -> bool:
    return item is None or item is ... or (isinstance(item, int | np.integer | slice) and not isinstance(item, bool))


class Tensor(Operators, _core.Handle):
    """An array on a device, from `fusefold.tensor`. A call that is given one gives tensors too, and does not wait.

    It has NumPy's operators and methods, each of which runs at once. Slices, `T` and `reshape` are views, as in NumPy.
    `numpy()`, `item()` and `np.asarray` wait for the device, and copy the values to the host.
    """

    __module__ = "fusefold"
    __slots__ = ()
    # So that NumPy's operators leave the work to ours.
    __array_priority__ = 100

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if function is operator.getitem:
            items = operands[1] if isinstance(operands[1], tuple) else operands[1:]
            if all(map(_is_basic, items)):
                return self._view(items)
        return _at_once(function)(*operands)

    def __getattr__(self, name: str) -> Any:
        if is_attribute(name):
            return _member(name)(self)
        if is_method(name):
            return functools.partial(_member(name), self)
        raise AttributeError(f"a fusefold tensor has no attribute {name!r}")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def reshape(self, *shape: Any) -> "Tensor":
        """The same elements with another shape: a view, where the strides allow that."""
        return self._reshaped(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self.numpy().item()

    def tolist(self) -> Any:
        """Its elements, as nested lists."""
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a fusefold tensor cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _core.tensor, (self.numpy(), self.device.name)
