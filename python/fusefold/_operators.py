"""Python's operators, and NumPy's methods, for the arrays that are fusefold's own: tracers and tensors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core

# The language's name for each, by Python's.
UNARY = {"neg": "negative", "pos": "positive", "invert": "invert", "abs": "abs"}
BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "lshift": "left_shift", "rshift": "right_shift",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
}  # fmt: skip

# The step for each of the module `operator`'s functions.
STEPS: dict[Callable[..., Any], tuple[str, str | None]] = {
    **{getattr(operator, f"__{own}__"): ("operator", name) for own, name in (UNARY | BINARY | COMPARISONS).items()},
    **{getattr(operator, f"__i{own}__"): ("update", name) for own, name in BINARY.items()},
    operator.getitem: ("subscript", None),
    operator.setitem: ("store", None),
}


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self._operate(function, self, *others)


def _both(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _plain(function), lambda self, other: self._operate(function, other, self)


class Operators:
    __slots__ = ()

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        raise NotImplementedError

    __neg__, __pos__ = _plain(operator.neg), _plain(operator.pos)
    __invert__, __abs__ = _plain(operator.invert), _plain(operator.abs)
    __eq__, __ne__ = _plain(operator.eq), _plain(operator.ne)
    __lt__, __le__ = _plain(operator.lt), _plain(operator.le)
    __gt__, __ge__ = _plain(operator.gt), _plain(operator.ge)
    (__add__, __radd__), __iadd__ = _both(operator.add), _plain(operator.iadd)
    (__sub__, __rsub__), __isub__ = _both(operator.sub), _plain(operator.isub)
    (__mul__, __rmul__), __imul__ = _both(operator.mul), _plain(operator.imul)
    (__truediv__, __rtruediv__), __itruediv__ = _both(operator.truediv), _plain(operator.itruediv)
    (__floordiv__, __rfloordiv__), __ifloordiv__ = _both(operator.floordiv), _plain(operator.ifloordiv)
    (__mod__, __rmod__), __imod__ = _both(operator.mod), _plain(operator.imod)
    (__pow__, __rpow__), __ipow__ = _both(operator.pow), _plain(operator.ipow)
    (__matmul__, __rmatmul__), __imatmul__ = _both(operator.matmul), _plain(operator.imatmul)
    (__lshift__, __rlshift__), __ilshift__ = _both(operator.lshift), _plain(operator.ilshift)
    (__rshift__, __rrshift__), __irshift__ = _both(operator.rshift), _plain(operator.irshift)
    (__and__, __rand__), __iand__ = _both(operator.and_), _plain(operator.iand)
    (__or__, __ror__), __ior__ = _both(operator.or_), _plain(operator.ior)
    (__xor__, __rxor__), __ixor__ = _both(operator.xor), _plain(operator.ixor)
    __getitem__, __setitem__ = _plain(operator.getitem), _plain(operator.setitem)


@functools.cache
def table_names() -> frozenset[str]:
    return frozenset(name for name, *_ in _core.entries())


def is_attribute(name: str) -> bool:
    return f".{name}" in table_names()


def is_method(name: str) -> bool:
    """Whether NumPy's arrays have this method, and the language does too."""
    return callable(getattr(np.ndarray, name, None)) and not table_names().isdisjoint([name, f"ndarray.{name}"])
