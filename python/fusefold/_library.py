"""Stand-ins for NumPy, SciPy, `math` and some of Python's own functions, inside a function that is being traced.

NumPy's protocols hand a call to a tracer only where one is an argument, and not for `asarray`, `zeros`, a list of
tracers or most of SciPy. Through these, every call reaches the trace.
"""

import builtins
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._operators import table_names
from ._tracer import Tracer

if TYPE_CHECKING:
    from ._trace import Trace

Path = tuple[str, ...]

PACKAGES = ("numpy", "scipy", "math")
# What these give would be the same in every call.
RANDOM = ("numpy.random", "random", "_random", "secrets")


def module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(owner := getattr(value, "__self__", None), np.ufunc | np.random.Generator | np.random.RandomState):
        return module_of(owner)
    return str(getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__)


def is_random(value: Any) -> bool:
    return any(f"{module_of(value)}.".startswith(f"{module}.") for module in RANDOM)


def is_wrapped(value: Any) -> bool:
    """Whether a `Library` stands in for it."""
    if type(value) in (Tracer, Library) or isinstance(value, np.ndarray | np.generic | np.dtype):
        return False
    if isinstance(value, type) or module_of(value).partition(".")[0] not in PACKAGES:
        return is_random(value)
    return isinstance(value, types.ModuleType) or callable(value) or hasattr(value, "__getitem__") or is_random(value)


@functools.cache
def _modules() -> list[str]:
    prefixes = {name.rpartition(".")[0] for name in table_names()}
    # The first module that has a function names it.
    return [*_core.MODULES, *sorted(it for it in prefixes if it.partition(".")[0] in PACKAGES)]


@functools.lru_cache(1)
def _paths(modules: tuple[str, ...]) -> dict[int, Path]:
    names = sorted({name.rpartition(".")[2] for name in table_names()})
    found: dict[int, Path] = {}
    for module in modules:
        members = vars(sys.modules[module])
        for name in names:
            if name in members and (module in _core.MODULES or f"{module}.{name}" in table_names()):
                found.setdefault(id(members[name]), (module, name))
    return found


def path_of(function: Any) -> Path | None:
    """The way to a function of the language from its module, if this is one."""
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return (path := path_of(ufunc)) and (*path, function.__name__)
    if isinstance(function, type):
        return "numpy", np.dtype(function).name if issubclass(function, np.generic) else function.__name__
    return _paths(tuple(module for module in _modules() if module in sys.modules)).get(id(function))


def name_of(function: Any) -> str:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{ufunc.__name__}.{function.__name__}"
    name = getattr(function, "__name__", type(function).__name__)
    public = [part for part in module_of(function).split(".") if not part.startswith("_")]
    return name if isinstance(function, np.ufunc) else ".".join([*public, name])


class Library:
    """A module, a function or another object of those libraries."""

    __slots__ = ("_real", "_trace")

    def __init__(self, trace: "Trace", real: Any) -> None:
        self._trace, self._real = trace, real

    def __getattribute__(self, name: str) -> Any:
        if name in ("_real", "_trace"):
            return object.__getattribute__(self, name)
        member = getattr(self._real, name)
        if name == "__class__":
            return member
        return self._trace.constant(member) if type(member) is np.ndarray else self._trace.stand_in(member)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_random(self._real):
            why = f"`{name_of(self._real)}` is not supported, as every call would get the same numbers"
            raise self._trace.refusal(why, "draw them outside the function, and pass them as an argument")
        return self._trace.call(self._real, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        """As in `mgrid[:3, :4]`."""
        trace, path = self._trace, path_of(self._real)
        if path is None:
            name = next((name for name, it in vars(np).items() if it is self._real), name_of(self._real))
            return trace.call_for_real(name, operator.getitem, self._real, index)
        return trace.value("attribute", path[1], [trace.value("module", path[0], [])])[index]

    def __eq__(self, other: object) -> bool:
        return self._real is unwrapped(other)

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


class Cast(type):
    """The class of a stand-in for a type that is also called, such as `float`."""

    _real: type
    _call: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._call(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls._real)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls._real)

    def __eq__(cls, other: object) -> bool:
        return bool(cls._real == unwrapped(other))

    def __hash__(cls) -> int:
        return hash(cls._real)


def is_cast(value: Any) -> bool:
    is_scalar = type(value) is type and issubclass(value, np.generic) and value.__name__ in _core.DTYPES
    return is_scalar or value is float or value is int or value is complex


def cast(trace: "Trace", real: type) -> Cast:
    call = staticmethod(lambda *args, **kwargs: trace.call(real, args, kwargs))
    return Cast(real.__name__, (real,), {"_real": real, "_call": call, "dtype": np.dtype(real)})


def unwrapped(value: Any) -> Any:
    return value._real if type(value) in (Library, Cast) else value


def builtins_for(trace: "Trace") -> dict[str, Any]:
    """Python's own functions. Those that would branch on a tracer, or loop over it, go to the language."""

    def is_vector(args: tuple[Any, ...]) -> bool:
        return len(args) == 1 and type(args[0]) is Tracer and args[0].ndim == 1

    def reduction(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_vector(args) and not kwargs:
                # Python adds the elements in their own type.
                own = {"dtype": args[0].dtype} if real is sum and args[0].dtype != bool else {}
                return trace.invoke(("numpy", real.__name__), args, own)
            if real not in (min, max) or kwargs or not args:
                return real(*args, **kwargs)
            items = list(args[0] if len(args) == 1 else args)
            if any(type(it) is Tracer for it in items) and not any(getattr(it, "ndim", 0) for it in items):
                return trace.invoke(("builtins", real.__name__), [items], {})
            return real(items)

        return call

    def length(value: Any, /) -> Any:
        is_unknown = type(value) is Tracer and value._nature != "scalar" and value._nature != "weak"
        return trace.invoke(("numpy", "len"), [value], {}) if is_unknown else len(value)

    def type_of(*args: Any) -> Any:
        return trace.stand_in(args[0].__class__) if len(args) == 1 else type(*args)

    return {
        **vars(builtins),
        **{real.__name__: reduction(real) for real in (min, max, sum, any, all)},
        **{real.__name__: trace.stand_in(real) for real in (float, int, complex)},
        "len": length,
        "type": Cast("type", (), {"_real": type, "_call": staticmethod(type_of)}),
        "__import__": lambda *args, **kwargs: trace.stand_in(__import__(*args, **kwargs)),
    }
