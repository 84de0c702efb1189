"""All that a traced function can reach from outside: its arguments, its globals and what it closes over.

The function runs as a copy, in which each such value is replaced as it is read: an array by a tracer, NumPy by its
stand-in, a helper by a copy of its own. Each read is noted with the way to the value and what was assumed of it. The
extension goes the same ways at each call, to find the inputs and to see that the trace still holds.
"""

import copy
import dataclasses
import dis
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core, _library
from ._errors import UnsupportedError
from ._frameworks import refuse_unknown_array
from ._trace import LONGEST_LIST, Trace, tracers
from ._tracer import Tracer
from ._watched import MISSING, Watched, watch

PLAIN = (int, float, complex, str, bytes, range, frozenset, enum.Enum, np.generic, np.dtype, types.NoneType)
# Their functions and objects are used as they are.
FOREIGN = {"fusefold", "torch", "jax", "jaxlib", "cupy", "ml_dtypes", *_library.PACKAGES, *sys.stdlib_module_names}
PARTS = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
}


def is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in FOREIGN


class Root(enum.Enum):
    ARGUMENT = enum.auto()
    # An attribute of one.
    MEMBER = enum.auto()
    OUTSIDE = enum.auto()


@dataclasses.dataclass(eq=False)
class Read:
    way: str
    source: "Read | None"
    key: Any
    value: Any
    name: str
    root: Root
    expected: tuple[Any, ...] = ()


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _is_unchanged(container: Any, items: list[tuple[Any, Any]]) -> bool:
    now = _items(container)
    return len(now) == len(items) and all(a == c and b is d for (a, b), (c, d) in zip(now, items, strict=True))


def _mentions(code: types.CodeType, name: str) -> int:
    loads = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
    own = sum(it.opname in loads and it.argval == name for it in dis.get_instructions(code))
    return own + sum(_mentions(it, name) for it in code.co_consts if isinstance(it, types.CodeType))


class Scope:
    def __init__(self, trace: Trace, fixed_floats: frozenset[str]) -> None:
        self.trace, self.fixed_floats = trace, fixed_floats
        self.reads: list[Read] = []
        # By the id of each object that has been replaced: its read, and what replaces it.
        self._replaced: dict[int, tuple[Read, Any]] = {}
        self._held: dict[int, Read] = {}
        # Each runs once the function has, and deals with what it has changed.
        self._checks: list[Callable[[], None]] = []
        self._dropped: set[Read] = set()
        # For each variable, whether its function names it only once. If that changes it, nothing else there reads it.
        self._once: dict[Read, Callable[[], bool]] = {}
        trace.stand_in = self.stand_in
        self._builtins = _library.builtins_for(trace)

    def note(self, way: str, source: Read | None, key: Any, value: Any, name: str, root: Root) -> Read:
        self.reads.append(Read(way, source, key, value, name, root, ("type", type(value))))
        return self.reads[-1]

    def held(self, value: Any) -> Read:
        """The read of an object that the trace holds on to."""
        if id(value) not in self._held:
            name = getattr(value, "__name__", "") if isinstance(value, types.ModuleType) else ""
            self._held[id(value)] = self.note("held", None, None, value, name, Root.OUTSIDE)
        return self._held[id(value)]

    def stand_in(self, value: Any) -> Any:
        if id(value) in self._replaced:
            return self._replaced[id(value)][1]
        if type(value) is Tracer or isinstance(value, PLAIN):
            return value
        return self.replace(self.note("held", None, None, value, "", Root.OUTSIDE))

    def member(self, source: Read, way: str, key: Any, name: str) -> Any:
        value = source.value[key] if way == "item" else getattr(source.value, key)
        root = Root.MEMBER if way == "attribute" and source.root is Root.ARGUMENT else source.root
        return self.replace(self.note(way, source, key, value, name, root))

    def replace(self, read: Read) -> Any:
        """What the function is given for the value of `read`. It also settles what is expected of that."""
        value, trace, kind = read.value, self.trace, type(read.value)
        is_given = read.root in (Root.ARGUMENT, Root.MEMBER)
        if kind is Tracer or kind in (_library.Library, _library.Cast) or issubclass(kind, Watched):
            read.expected = ("same", value)
            return value
        if is_given and (kind is float or isinstance(value, np.floating)):
            return self._float(read)
        if is_given and (kind is complex or isinstance(value, np.complexfloating)):
            parts = [self.member(read, "attribute", part, f"{read.name}_{part}") for part in ("real", "imag")]
            number = trace.invoke(("numpy", "complex"), parts, {})
            return number if kind is complex else trace.invoke(("numpy", "astype"), [number, value.dtype], {})
        if isinstance(value, PLAIN):
            read.expected = ("equal", value)
            return value
        if kind in PARTS:
            parts = [self.member(read, "attribute", part, read.name) for part in PARTS[kind]]
            return kind(parts[0], *parts[1], **parts[2]) if kind is functools.partial else kind(*parts)
        if described := _core.describe(value):
            name = trace.unique(read.name or "array")
            read.expected = ("array", name, "argument" if read.root is Root.ARGUMENT else "closed over", *described)
            return trace.input(name, described)
        if isinstance(value, tuple):
            return self._container(read)
        if id(value) in self._replaced:
            first, replacement = self._replaced[id(value)]
            read.expected = ("same", value) if first.expected[0] == "same" else ("alias", first)
            return replacement
        if isinstance(value, list | dict):
            return self._container(read)
        return self._object(read)

    def _remember(self, read: Read, replacement: Any) -> Any:
        self._replaced[id(read.value)] = read, replacement
        return replacement

    def _float(self, read: Read) -> Any:
        value, trace, source = read.value, self.trace, read.source
        name = trace.unique(read.name)
        in_table = source is not None and source.expected[0] == "length" and source.expected[2] > LONGEST_LIST
        if name in self.fixed_floats or in_table:
            read.expected = ("equal", value)
            return value
        read.expected = ("float", type(value), name)
        number = trace.input(name, None)
        if type(value) is float or (trace.float32 and value.dtype == np.float64):
            return number
        return trace.invoke(("numpy", "astype"), [number, value.dtype], {})

    def _container(self, read: Read, names: list[str] | None = None) -> Any:
        value, items = read.value, _items(read.value)
        is_dict = isinstance(value, dict)
        read.expected = ("keys", type(value), tuple(value)) if is_dict else ("length", type(value), len(value))
        own = None if isinstance(value, tuple) else self._remember(read, copy.copy(value))
        names = names or [f"{read.name}_{key}".strip("_") for key, _ in items]
        new = [(key, self.member(read, "item", key, name)) for (key, _), name in zip(items, names, strict=False)]
        is_plain = all(old is item for (_, old), (_, item) in zip(items, new, strict=True))
        if own is None:
            return value if is_plain else tuple.__new__(type(value), [item for _, item in new])
        for key, item in new:
            own[key] = item
        given = self._remember(read, value) if is_plain else own
        self._checks.append(lambda: None if _is_unchanged(given, new) else self._changed(read, kept=is_plain))
        return given

    def _object(self, read: Read) -> Any:
        value, kind = read.value, type(read.value)
        read.expected = ("same", value)
        if kind is types.FunctionType and (is_users(value.__module__) or is_users(value.__globals__.get("__name__"))):
            return self._function(read)
        if _library.is_wrapped(value):
            if _library.is_random(value) and read.source is not None:
                read.expected = ("type", kind)
            return self._remember(read, _library.Library(self.trace, value))
        if _library.is_cast(value) and self.trace.casts:
            return self._remember(read, _library.cast(self.trace, value))
        if isinstance(value, set):
            read.expected = ("keys", kind, tuple(value))
        elif isinstance(value, types.BuiltinMethodType):
            read.expected = ("equal", value)
        elif isinstance(value, types.ModuleType):
            return self._remember(read, watch(self, read) if is_users(value.__name__) else value)
        elif not isinstance(value, type):
            refuse_unknown_array(value)
            # A class that `exec` defines may claim to be built in.
            is_defined = kind.__module__ == "builtins" and kind.__dictoffset__ and hasattr(kind, "__weakref__")
            if is_users(kind.__module__) or is_defined or kind.__name__ in ("SimpleNamespace", "Namespace"):
                read.expected = ("type", kind)
                return self._remember(read, watch(self, read))
        return value

    def _function(self, read: Read) -> Any:
        real = read.value
        if type(real.__globals__) is Globals:
            return real
        cells = tuple(types.CellType() for _ in real.__closure__ or ())
        own = types.FunctionType(real.__code__, Globals(self, real), real.__name__, None, cells or None)
        self._remember(read, own)
        functools.update_wrapper(own, real)
        for name, cell, original in zip(real.__code__.co_freevars, cells, real.__closure__ or (), strict=True):
            self._close_over(real.__code__, name, cell, original)
        for name in ("__defaults__", "__kwdefaults__"):
            defaults = getattr(real, name)
            if defaults and not all(isinstance(item, PLAIN) for _, item in _items(defaults)):
                defaults = self.member(self.held(real), "attribute", name, "default")
            setattr(own, name, defaults)
        return own

    def _close_over(self, code: types.CodeType, name: str, cell: types.CellType, original: types.CellType) -> None:
        try:
            value = original.cell_contents
        except ValueError:
            return
        read = self.variable(code, "attribute", original, "cell_contents", value, name)
        given = cell.cell_contents = self.replace(read)

        def check() -> None:
            if cell.cell_contents is not given:
                self.assigned(read, name, cell.cell_contents)
                original.cell_contents = cell.cell_contents

        self._checks.append(check)

    def variable(self, code: types.CodeType, way: str, holder: Any, key: str, value: Any, name: str) -> Read:
        read = self.note(way, self.held(holder), key, value, name, Root.OUTSIDE)
        self._once[read] = lambda: _mentions(code, name) <= 1
        return read

    def assigned(self, read: Read | None, name: str, value: Any) -> None:
        """Refuses an assignment to what is outside the function, unless it is to a tally."""
        if tracers(value):
            hint = "return the new value, or update the array in place, as in `x[...] = value`"
            raise UnsupportedError(
                f"the function assigns a traced value to `{name}`, which is outside it\nhint: {hint}"
            )
        if read is not None:
            self._changed(read, kept=True)

    def _changed(self, read: Read, *, kept: bool) -> None:
        """A change happens only when the function is traced. That does no harm to a tally, such as `count += 1`."""
        variable: Read | None = read
        while variable is not None and variable not in self._once:
            variable = variable.source
        if not (kept and variable is not None and self._once[variable]()):
            why = (
                f"the function changes `{read.name}`, which is outside it, and that would happen only when it is traced"
            )
            raise UnsupportedError(f"{why}\nhint: return the new value")
        self._dropped.add(read)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None, names: list[str]) -> tuple[Any, Any]:
        positional = self.note("arguments", None, None, args, "arguments", Root.ARGUMENT)
        keywords = self.note("keywords", None, None, kwargs, "", Root.ARGUMENT)
        return self._container(positional, names), self.replace(keywords) or {}

    def after(self, check: Callable[[], None]) -> None:
        self._checks.append(check)

    def finish(self) -> list[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """The reads as the extension takes them, once the function has run."""
        for check in self._checks:
            check()
        for name, (array, _, before) in self.trace.found.items():
            if before is not None and array.tobytes() != before:
                raise UnsupportedError("code that is not traced changes an array that the traced code has already used")
            self.note("held", None, None, array, name, Root.OUTSIDE).expected = (
                "array",
                name,
                "found",
                *_described(array),
            )
        for name, array in self.trace.constants.items():
            self.note("held", None, None, array, name, Root.OUTSIDE).expected = (
                "array",
                name,
                "constant",
                *_described(array),
            )
        needed = {read.source for read in self.reads} | {
            it.expected[1] for it in self.reads if it.expected[0] == "alias"
        }
        places: dict[Read, int] = {}
        listed = []
        for read in self.reads:
            expected = read.expected
            others = [read.source] * (read.source is not None) + [expected[1]] * (expected[0] == "alias")
            is_idle = read.way == "held" and read not in needed and expected[0] != "array"
            if is_idle or read in self._dropped or not all(other in places for other in others):
                continue
            places[read] = len(places)
            way = (read.way, read.value) if read.source is None else (read.way, places[read.source], read.key)
            listed.append((way, ("alias", places[expected[1]]) if expected[0] == "alias" else expected))
        return listed


def _described(array: Any) -> tuple[Any, ...]:
    return _core.describe(array) or ()


class Globals(dict[str, Any]):
    """The globals of a function's copy. Python asks a subclass of `dict` for the names that it lacks."""

    def __init__(self, scope: Scope, function: types.FunctionType) -> None:
        real = function.__globals__
        super().__init__({name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real})
        self["__builtins__"] = scope._builtins
        self.scope, self.function = scope, function
        self.given: dict[str, tuple[Read, Any]] = {}
        scope.after(self.write_back)

    def __missing__(self, name: str) -> Any:
        if name not in self.given:
            real = self.function.__globals__
            read = self.scope.variable(self.function.__code__, "item", real, name, real[name], name)
            self.given[name] = read, self.scope.replace(read)
        return self.given[name][1]

    def write_back(self) -> None:
        for name, value in self.items():
            read, given = self.given.get(name, (None, MISSING))
            if not name.startswith("__") and value is not given:
                self.scope.assigned(read, name, value)
                self.function.__globals__[name] = value
