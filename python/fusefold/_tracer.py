"""What a function is given in place of an array or a float while it is traced."""

import dis
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import UnsupportedError
from ._operators import Operators, is_attribute, is_method

if TYPE_CHECKING:
    from ._trace import Trace

PYTHON_TYPES = {"b": bool, "i": int, "c": complex}
WHERE = "write `np.where(condition, a, b)`, or `&`, `|` and `~` for `and`, `or` and `not`"
ASARRAY = "code that is not traced is given it, such as compiled code or another library; or it indexes a real array"


class Tracer(Operators):
    """A value that each call computes. What is done to it is recorded, and what would need its elements is refused."""

    __slots__ = ("_floats", "_known", "_nature", "_step", "_trace")

    def __init__(self, trace: "Trace", step: int, nature: str, floats: frozenset[str] | None) -> None:
        self._trace, self._step = trace, step
        # "array", "scalar" for one of NumPy's, "weak" for a Python number, or "other".
        self._nature = nature
        # The float arguments that it comes from. None if it comes from an array argument too.
        self._floats = floats
        # Its attributes that cannot change, such as the shape.
        self._known: dict[str, Any] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` takes it for."""
        if self._nature == "weak":
            return PYTHON_TYPES.get(self.dtype.kind, float)
        return getattr(self.dtype, "type", np.floating) if self._nature == "scalar" else np.ndarray

    def _operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self._trace.operate(function, operands)

    def __getattr__(self, name: str) -> Any:
        trace = self._trace
        if name in self._known:
            return self._known[name]
        if is_attribute(name):
            value = trace.value("attribute", name, [self])
            return value if type(value) is Tracer else self._known.setdefault(name, value)
        if is_method(name):
            return functools.partial(trace.call_method, self, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if callable(getattr(np.ndarray, name)):
            return functools.partial(trace.call_for_real, f"ndarray.{name}", getattr(np.ndarray, name), self)
        raise trace.refusal(f"the attribute `{name}` of an array is not supported")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name in Tracer.__slots__:
            object.__setattr__(self, name, value)
        else:
            raise self._trace.refusal(f"the attribute `{name}` of an array cannot be set", "assign to a new name")

    @property
    def itemsize(self) -> int:
        return int(getattr(self.dtype, "itemsize", 2))

    @property
    def nbytes(self) -> int:
        return int(self.size * self.itemsize)

    # For code that gives it to the array API's constructors, which are NumPy's here.
    device = "cpu"

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return self._trace.stand_in(np)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._trace.call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._trace.call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._trace.converted(self, "a conversion to a NumPy array", ASARRAY), dtype)

    def __float__(self) -> float:
        return float(self._trace.converted(self, "a conversion to a Python float", ASARRAY))

    def __int__(self) -> int:
        return int(self._trace.converted(self, "a conversion to a Python integer", ASARRAY))

    def __complex__(self) -> complex:
        return complex(self._trace.converted(self, "a conversion to a Python complex", ASARRAY))

    def __bool__(self) -> bool:
        return bool(self._trace.concrete(self, "a branch", WHERE))

    def __index__(self) -> int:
        return operator.index(self._trace.concrete(self, "a count, or an index of a list or a real array,"))

    def __hash__(self) -> int:
        return hash(self._trace.concrete(self, "a key of a dictionary or set"))

    def __len__(self) -> int:
        return operator.index(self._length())

    def _length(self) -> Any:
        if self._nature in ("array", "scalar", "weak") and type(self.ndim) is not Tracer and not self.ndim:
            raise TypeError("an array with no axes has no length")
        return self._trace.invoke(("numpy", "len"), [self], {})

    def _has_length(self, count: int) -> None:
        """Has each call check a length that rests on a size which only the data knows."""
        if type(length := self._length()) is Tracer:
            self._trace.invoke(("numpy", "empty"), [length, np.dtype(bool)], {}).reshape(count)

    def __iter__(self) -> Iterator[Any]:
        count, caller = self._length(), sys._getframe(1)
        operation, names = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        # `a, b = x` says how long `x` must be.
        if type(count) is Tracer and dis.opname[operation] == "UNPACK_SEQUENCE":
            self._has_length(count := names)
        return (self[at] for at in range(count))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        rounded = self._trace.invoke(("numpy", "round"), [self, digits or 0], {})
        return self._trace.invoke(("numpy", "int"), [rounded], {}) if digits is None else rounded

    def __copy__(self) -> Any:
        return self.copy() if self._nature == "array" else self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __reduce__(self) -> str:
        raise UnsupportedError("a traced value cannot be pickled")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} {self.shape}>" if self._trace.is_open and self._nature != "other" else "<traced>"
