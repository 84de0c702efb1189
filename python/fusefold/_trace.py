"""One run of a function on tracers: it turns what is done to them into the steps of a program.

The extension checks each step with the language's own rules, so none is written here. What the language lacks is left
to NumPy itself if no input reaches it, and is otherwise refused.
"""

import functools
import linecache
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import _core, _library
from ._errors import UnsupportedError
from ._frameworks import dtype_named, refuse_unknown_array
from ._operators import STEPS
from ._tracer import Tracer

# A constant array up to this size is written into the program. Each element of a list costs the kernels a choice.
MOST_LITERALS = 16
# A list that is longer than any shape is an array.
LONGEST_LIST = 64
# Frames of these packages are not the user's.
HIDDEN = ("fusefold", "numpy", "torch")


class _Running(threading.local):
    trace: "Trace | None" = None


_running = _Running()


def current() -> "Trace":
    if _running.trace is None:
        raise UnsupportedError("this belongs to a function that has been traced, and cannot be used outside it")
    return _running.trace


def place() -> str:
    """The user's line that is running."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in HIDDEN:
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{file}:{line}: {linecache.getline(file, line).strip()}".removesuffix(": ")


def leaves(value: Any) -> Iterator[Any]:
    """`value`, or what is within it."""
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    if type(value) is not Tracer and isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tracers(value: Any) -> list[Tracer]:
    return [leaf for leaf in leaves(value) if type(leaf) is Tracer]


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each of its leaves changed."""
    if type(value) is slice:
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    if type(value) is dict:
        return {key: mapped(change, item) for key, item in value.items()}
    if type(value) is list:
        return [mapped(change, item) for item in value]
    if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
        return tuple.__new__(type(value), [mapped(change, item) for item in value])
    return change(value)


class Trace:
    def __init__(self, recorder: _core.Recorder, *, float32: bool = False, casts: bool = False) -> None:
        self.recorder, self.float32 = recorder, float32
        self.is_open = False
        # Whether `float` and its kin are stand-ins. They would fail a test with `is`, so that is only where needed.
        self.casts = casts
        # What would get a failed trace further: those stand-ins, or the values of these float arguments.
        self.wants_casts = False
        self.wanted_floats: set[str] = set()
        self.constants: dict[str, np.ndarray] = {}
        # The real arrays that it has come across, by name: each with its tracer, and its bytes at that time.
        self.found: dict[str, tuple[Any, Tracer, bytes | None]] = {}
        # What stands in here for a value from outside.
        self.stand_in: Callable[[Any], Any] = lambda value: value
        self._names: set[str] = set()
        self._callees: dict[tuple[str, ...], int] = {}

    def __enter__(self) -> "Trace":
        self._outer, _running.trace, self.is_open = _running.trace, self, True
        return self

    def __exit__(self, *error: object) -> None:
        _running.trace, self.is_open = self._outer, False

    def refusal(self, message: str, hint: str = "") -> UnsupportedError:
        return UnsupportedError(f"{message}\n --> {place()}" + (hint and f"\nhint: {hint}"))

    def unique(self, name: str) -> str:
        """A name that no other input or output has."""
        while name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def input(self, name: str, array: tuple[str, tuple[int, ...]] | None) -> Tracer:
        step = self.recorder.input(name, array, constant=False)
        return Tracer(self, step, "array", None) if array else Tracer(self, step, "weak", frozenset([name]))

    def constant(self, value: Any) -> Any:
        """What NumPy has given. An array becomes a tracer, so that it can be written to or indexed by one."""
        if type(value) is not np.ndarray or value.dtype.name not in _core.DTYPES or not value.dtype.isnative:
            return self.stand_in(value) if _library.is_wrapped(value) else value
        if self.float32 and value.dtype in (np.float64, np.complex128):
            value = value.astype(np.float32 if value.dtype == np.float64 else np.complex64)
        if 0 < value.size <= MOST_LITERALS and value.flags.writeable and value.dtype.kind in "biufc":
            return self.invoke(("numpy", "array"), [value.tolist(), value.dtype], {})
        name = self.unique("constant")
        self.constants[name] = value.copy()
        step = self.recorder.input(name, (value.dtype.name, value.shape), constant=True)
        array = Tracer(self, step, "array", frozenset())
        if value.flags.writeable:
            return array.copy()
        # It may be a view of another, which would miss an update.
        self.constants[name].flags.writeable = False
        return array

    def _found(self, array: Any, described: tuple[str, tuple[int, ...]]) -> Tracer:
        known = next((tracer for other, tracer, _ in self.found.values() if other is array), None)
        if known is None:
            known = self.input(name := self.unique("array"), described)
            self.found[name] = array, known, array.tobytes() if isinstance(array, np.ndarray) else None
        return known

    def step(self, value: Any, at: str) -> int:
        """The step that gives a Python value."""

        def push(kind: str, detail: Any = None, items: Sequence[Any] = ()) -> int:
            return self.recorder.push(kind, detail, [self.step(item, at) for item in items], at)[0]

        if type(value) is Tracer:
            if value._trace is not self or not self.is_open:
                raise self.refusal("a traced value is used outside the call that made it", "return it instead")
            return value._step
        if isinstance(value, np.generic) and not isinstance(value, str):
            is_weak = self.float32 and value.dtype in (np.float64, np.complex128)
            if is_weak:
                return self.step(value.item(), at)
            return push("invoke", None, [self._callee(("numpy", "astype")), value.item(), value.dtype])
        if isinstance(value, int | float | str):
            return push("string" if isinstance(value, str) else "number", value)
        if isinstance(value, complex):
            return push("invoke", None, [self._callee(("numpy", "complex")), value.real, value.imag])
        if value is None or value is ...:
            return push("none" if value is None else "ellipsis")
        if isinstance(value, slice):
            return push("slice", None, [value.start, value.stop, value.step])
        if isinstance(value, list | range) and len(value) > LONGEST_LIST and not tracers(value):
            return self.step(self.constant(np.array(value)), at)
        if isinstance(value, tuple | list | range):
            return push("tuple" if isinstance(value, tuple) else "list", None, value)
        if isinstance(value, np.dtype | type):
            dtype = np.dtype(_library.unwrapped(value))
            return push("dtype", dtype.name if dtype.isnative else dtype.str)
        if described := _core.describe(value):
            return self._found(value, described)._step
        refuse_unknown_array(value)
        raise self.refusal(f"a {_library.unwrapped(value).__class__.__name__} cannot be an operand")

    def _callee(self, path: tuple[str, ...]) -> Tracer:
        if path not in self._callees:
            at = place()
            step = self.recorder.push("module", path[0], [], at)[0]
            for name in path[1:-1]:
                step = self.recorder.push("attribute", name, [step], at)[0]
            self._callees[path] = self.recorder.push("method", path[-1], [step], at)[0]
        return Tracer(self, self._callees[path], "other", frozenset())

    def value(self, kind: str, detail: Any, operands: Sequence[Any], keywords: dict[str, Any] | None = None) -> Any:
        """Records a step, and gives its value: a tracer, or what is known."""
        at, keywords = place(), keywords or {}
        steps = [self.step(operand, at) for operand in operands]
        for name, keyword in keywords.items():
            steps.append(self.recorder.push("keyword", name, [self.step(keyword, at)], at)[0])
        sources = [tracer._floats for tracer in tracers((operands, keywords))]
        try:
            step, outcome = self.recorder.push(kind, detail, steps, at)
        except (TypeError, ValueError, IndexError):
            self.wanted_floats.update(*filter(None, sources))
            raise
        floats = None if None in sources else frozenset[str]().union(*filter(None, sources))
        return self._of(outcome, lambda: Tracer(self, step, outcome[0], floats))

    def _of(self, outcome: tuple[Any, ...], tracer: Callable[[], Tracer]) -> Any:
        match outcome:
            case "known", number, None:
                return number
            case "known", number, name if not isinstance(dtype := dtype_named(name), str):
                return dtype.type(number)
            case "dtype", name:
                return dtype_named(name)
            case "tuple" | "list" as kind, items:
                item = (whole := tracer()).__getitem__
                if kind == "list" and type(whole) is Tracer:
                    whole._has_length(len(items))
                values = [self._of(inner, functools.partial(item, at)) for at, inner in enumerate(items)]
                return tuple(values) if kind == "tuple" else values
        return tracer()

    def invoke(self, path: tuple[str, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A call of a function of the language."""
        return self._with_out(kwargs, lambda kwargs: self.value("invoke", None, [self._callee(path), *args], kwargs))

    def _with_out(self, kwargs: dict[str, Any], call: Callable[[dict[str, Any]], Any]) -> Any:
        kwargs = {name: value for name, value in kwargs.items() if value is not np._NoValue}  # type: ignore[attr-defined]
        if isinstance(out := kwargs.get("out"), tuple) and len(out) == 1:
            out = kwargs["out"] = out[0]
        if type(out) is not Tracer and isinstance(out, np.ndarray):
            hint = "make the array in the traced function, or pass it as an argument"
            raise self.refusal("this writes to an array that comes from code that is not traced", hint)
        result = call(kwargs)
        return out if type(out) is Tracer else result

    def operate(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        kind, name = STEPS[function]
        result = self._or_for_real(lambda: self.value(kind, name, operands), function, operands, {})
        return operands[0] if kind == "update" and operands[0]._nature == "array" else result

    def call_method(self, array: Tracer, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def call(kwargs: dict[str, Any]) -> Any:
            return self.value("invoke", None, [self.value("method", name, [array]), *args], kwargs)

        real = getattr(np.ndarray if array._nature == "array" else np.generic, name)
        return self._or_for_real(lambda: self._with_out(kwargs, call), real, (array, *args), kwargs)

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A call of one of NumPy's, SciPy's or `math`'s functions."""
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            args, kwargs = args[: function.nin], {**kwargs, "out": tuple(args[function.nin :])}
        path, name = _library.path_of(function), _library.name_of(function)
        if path and tracers((args, kwargs)):
            result = self._or_for_real(lambda: self.invoke(path, args, kwargs), function, args, kwargs)
            # NumPy makes its own scalars of Python's numbers.
            is_weak = type(result) is Tracer and result._nature == "weak" and path[0] != "math"
            if is_weak and not self.float32 and function not in (float, int, complex):
                return self.invoke(("numpy", "astype"), [result, result.dtype], {})
            return result
        # An array such as `arange(n)` needs no memory as a formula.
        if path and not any(isinstance(arg, list | np.ndarray) for arg in (*args, *kwargs.values())):
            try:
                made = self.invoke(path, args, kwargs)
                if any(it._nature == "array" for it in tracers(made)):
                    return made
            except (TypeError, ValueError, IndexError):
                pass
        return self.call_for_real(name, function, *args, **kwargs)

    def _or_for_real(self, traced: Callable[[], Any], real: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        wanted = set(self.wanted_floats)
        try:
            return traced()
        except (TypeError, ValueError, IndexError):
            if not self._are_fixed((args, kwargs)):
                raise
        self.wanted_floats = wanted
        return self.call_for_real(_library.name_of(real), real, *args, **kwargs)

    def _are_fixed(self, values: Any) -> bool:
        return all(it._trace is self and self.is_open and self.recorder.is_fixed(it._step) for it in tracers(values))

    def call_for_real(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Has NumPy compute what no input reaches."""
        if not self._are_fixed((args, kwargs)):
            self.wanted_floats.update(*filter(None, (tracer._floats for tracer in tracers((args, kwargs)))))
            raise self.refusal(f"the function `{name}` is not supported")
        args, kwargs = mapped(
            lambda it: self.concrete(it, name) if type(it) is Tracer else _library.unwrapped(it), (args, kwargs)
        )
        return mapped(self.constant, function(*args, **kwargs))

    def concrete(self, tracer: Tracer, need: str, hint: str = "") -> Any:
        """The value of a tracer that no input reaches. An array is read-only, as the tracer would miss an update."""
        step = self.step(tracer, "")
        if not self.recorder.is_fixed(step):
            self.wanted_floats.update(tracer._floats or ())
            raise self.refusal(
                f"{need} needs the value of a traced array, which is not known until the call runs", hint
            )
        value = self.recorder.evaluate(step, self.constants)
        if tracer._nature == "array":
            value = np.asarray(value)
            value.flags.writeable = False
        return value

    def converted(self, tracer: Tracer, need: str, hint: str) -> Any:
        """The same, for what `float(x)` or `np.float32(x)` may have asked for."""
        self.wants_casts |= not self._are_fixed(tracer)
        return self.concrete(tracer, need, hint)
