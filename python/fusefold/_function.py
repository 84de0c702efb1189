"""`jit`, and the functions that it gives."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypedDict, TypeVar, Unpack, overload

from . import _core
from ._errors import UnsupportedError
from ._results import Report

Result = TypeVar("Result")


class Settings(TypedDict, total=False):
    device: str | _core.Device | None
    float32: bool
    reproducible: bool
    autotune: bool
    schedule: dict[str, int | bool]
    check: bool


def _own_keywords(function: Callable[..., Any]) -> list[str] | None:
    """None if it takes any."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return []
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return list(parameters)


class Function(_core.Dispatcher, Generic[Result]):
    """A function or a text that runs fused: see `jit`.

    A call also takes `out`, an array or a tuple of them to write the results to, and any of `jit`'s settings, unless
    the function has parameters of those names. So do the methods here.
    """

    __module__ = "fusefold"

    def __new__(cls, body: Callable[..., Result] | str, /, **settings: Unpack[Settings]) -> "Function[Result]":
        if isinstance(body, str):
            return super().__new__(cls, body, None, settings)
        if not callable(body):
            raise TypeError(f"`jit` takes a function or a text, not {type(body).__name__}")
        return super().__new__(cls, None, _own_keywords(body), settings)

    def __init__(self, body: Callable[..., Result] | str, /, **settings: Unpack[Settings]) -> None:
        self._body, self._settings = body, settings
        if not isinstance(body, str):
            functools.update_wrapper(self, body, updated=())

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """How the call would run: its stages, its passes over memory, and why. It runs nothing."""
        return self._perform("explain", None, args, kwargs)

    def emit(self, dialect: Literal["cuda", "opencl", "wgsl"], /, *args: Any, **kwargs: Any) -> Report:
        """The call's kernels and the plan for launching them, for row-major arrays of these types and shapes."""
        return self._perform("emit", dialect, args, kwargs)

    def tune(self, /, *args: Any, budget: float | None = None, **kwargs: Any) -> Report:
        """Searches for the call's fastest schedules for `budget` seconds, by default 2, and keeps them on disk."""
        return self._perform("tune", budget, args, kwargs)

    def stream(self, /, *args: Any, devices: Sequence[str | _core.Device] = (), **kwargs: Any) -> Result:
        """Runs the call on the host's arrays a chunk at a time, with the rows shared among `devices` if given."""
        return self._perform("stream", [devices] if isinstance(devices, str) else devices, args, kwargs)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None, float32: bool) -> tuple[Any, ...]:
        from ._tracing import trace

        return trace(self._body, args, kwargs, float32=float32)

    def _inline(self, is_call: bool, args: tuple[Any, ...], kwargs: dict[str, Any] | None, out: Any) -> Any:
        """A call from within a function that is being traced."""
        from ._tracing import inline

        if isinstance(self._body, str) or not is_call:
            raise UnsupportedError("a traced function can call other functions, but not run a text or ask for a report")
        return inline(self._body, args, kwargs or {}, out)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorated function has taken its body's name, so only it can be found by that.
        name = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (functools.partial(jit, **self._settings), (self._body,))

    def __repr__(self) -> str:
        return f"<fusefold function {getattr(self, '__qualname__', None) or repr(self._body)}>"


@overload
def jit(body: Callable[..., Result], /, **settings: Unpack[Settings]) -> Function[Result]: ...
@overload
def jit(body: str, /, **settings: Unpack[Settings]) -> Function[Any]: ...
@overload
def jit(**settings: Unpack[Settings]) -> Callable[[Callable[..., Result]], Function[Result]]: ...
def jit(body: Callable[..., Any] | str | None = None, /, **settings: Unpack[Settings]) -> Any:
    """Makes a function of plain NumPy, or a text, run fused on NumPy, PyTorch, CuPy or JAX arrays.

    The function is traced once for each set of types and shapes. A float argument is a run-time number, and other plain
    arguments select a trace. Arrays that it closes over are read at each call. The results are of the arguments' kind,
    on their device.

    Settings:
        device: where to run for arrays in the host's memory, such as "cuda" or "wgpu". The default is the CPU.
        float32: only float64 data makes a float64 result.
        reproducible: the same bits on every device.
        autotune: tunes a call before its first run.
        schedule: settings of the kernels to pin, such as `{"local_size": 128}`.
        check: false not to wait after a call on a framework's GPU arrays that may find a fault, such as a bad index.
    """
    if body is None:
        return lambda body: Function(body, **settings)
    return Function(body, **settings)


@functools.lru_cache(256)
def parsed(text: str) -> Function[Any]:
    return Function(text)
