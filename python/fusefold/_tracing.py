"""Traces a function for the extension: runs it in a scope until it gets through, and describes what it returns."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

from . import _core, _library
from ._errors import UnsupportedError
from ._scope import PLAIN, Scope
from ._trace import Trace, current, place, tracers
from ._tracer import Tracer

# An output's number, `(constant,)`, or `(function, items)` for what a function makes of a tuple of items.
Template = int | tuple[Any] | tuple[Callable[[tuple[Any, ...]], Any] | None, list["Template"]]


def trace(
    function: Callable[..., Any] | str, args: tuple[Any, ...], kwargs: dict[str, Any] | None, *, float32: bool
) -> tuple[Any, ...]:
    """The recorder, the reads, the outputs with their names, and the template of the result.

    A run that needs the value of a float argument, or stand-ins for casts, is done again with those.
    """
    casts, fixed = False, frozenset[str]()
    while True:
        attempt = Trace(_core.Recorder(typed=True, float32=float32), float32=float32, casts=casts)
        failure, outputs = None, dict[int, str]()
        with attempt:
            scope = Scope(attempt, fixed)
            try:
                own_args, own_kwargs = scope.arguments(args, kwargs, _parameter_names(function, len(args)))
                template = _template(attempt, scope.stand_in(function)(*own_args, **own_kwargs), "result", outputs)
            except Exception as error:
                failure = error
        # The function may have caught the error itself, and so have gone a way that it would not with real values.
        if attempt.wants_casts and not casts:
            casts = True
        elif attempt.wanted_floats - fixed:
            fixed |= attempt.wanted_floats
        elif failure is not None:
            raise failure
        else:
            return attempt.recorder, scope.finish(), [(name, step) for step, name in outputs.items()], template


def inline(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
    """Calls one traced function from another."""
    result = current().stand_in(function)(*args, **kwargs)
    if out is None:
        return result
    for target, value in zip(tracers(out), tracers(result), strict=True):
        target[...] = value
    return out


def formula(function: Callable[..., Any], parameters: Sequence[int | None]) -> tuple[_core.Recorder, list[int]]:
    """One of a reducer's formulas. Each parameter is one value, or a tuple of this many."""
    with Trace(_core.Recorder(typed=False, float32=False), casts=True) as trace:

        def new() -> Tracer:
            return Tracer(trace, trace.recorder.input(trace.unique("field"), None, constant=False), "other", None)

        args = [new() if count is None else tuple(new() for _ in range(count)) for count in parameters]
        scope = Scope(trace, frozenset())
        result = scope.stand_in(function)(*args)
        steps = [trace.step(value, place()) for value in (result if isinstance(result, tuple | list) else [result])]
        if any(expected[0] == "array" for _, expected in scope.finish()):
            raise UnsupportedError("a reducer's formulas can use only their own arguments and numbers")
    return trace.recorder, steps


def _parameter_names(function: Any, count: int) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = {}.values()
    names = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    return names + [f"argument_{at}" for at in range(len(names), count)]


def _with_attributes(kind: Any, names: list[str], values: tuple[Any, ...]) -> Any:
    new = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(new, name, value)
    return new


def _template(trace: Trace, value: Any, name: str, outputs: dict[int, str]) -> Template:
    """How to build `value` again from a call's outputs, which are added to `outputs` by their steps."""

    def all_of(items: Any, names: Any = ()) -> list[Template]:
        names = names or [f"{name}_{at}" for at in range(len(items))]
        return [_template(trace, item, str(own), outputs) for item, own in zip(items, names, strict=True)]

    kind = value.__class__
    if type(value) is Tracer and value._nature == "other":
        raise trace.refusal("a traced function cannot return a list whose length only the data knows")
    if type(value) is Tracer or _core.describe(value):
        step = trace.step(value, place())
        if step not in outputs:
            outputs[step] = trace.unique(name)
        return list(outputs).index(step)
    if isinstance(value, (*PLAIN, type)):
        return (_library.unwrapped(value),)
    if isinstance(value, tuple):
        build = None if kind is tuple else functools.partial(tuple.__new__, kind)
        return build, all_of(value, getattr(value, "_fields", ()))
    if kind is list:
        return list, all_of(value)
    if isinstance(value, dict):
        pairs: list[Template] = [
            (None, [(key,), item]) for key, item in zip(value, all_of(value.values(), value), strict=True)
        ]
        return kind if kind.__name__ == "OrderedDict" else dict, pairs
    if dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace:
        names = [it.name for it in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else list(vars(value))
        return functools.partial(_with_attributes, kind, names), all_of([getattr(value, own) for own in names], names)
    hint = "return arrays and numbers, in tuples, lists, dictionaries, named tuples or dataclasses"
    raise UnsupportedError(f"a traced function cannot return a {kind.__name__}\nhint: {hint}")
