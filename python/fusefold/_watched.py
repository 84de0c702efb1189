"""The stand-in for one of the user's objects or modules, such as `self`, which notes the attributes that are read."""

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import UnsupportedError

if TYPE_CHECKING:
    from ._scope import Read, Scope

MISSING = object()


class Watched:
    __slots__ = ("_watch",)
    _watch: "tuple[Scope, Read, dict[str, tuple[Read, Any]]]"

    def __getattribute__(self, name: str) -> Any:
        scope, read, members = object.__getattribute__(self, "_watch")
        if name == "__class__":
            return type(read.value)
        if name not in members:
            if not hasattr(read.value, name):
                # Only this very object is known to lack it.
                read.expected = ("same", read.value)
            at = len(scope.reads)
            given = scope.member(read, "attribute", name, f"{read.name}_{name}".strip("_"))
            members[name] = scope.reads[at], given
        return members[name][1]

    def __setattr__(self, name: str, value: Any) -> None:
        scope, read, members = object.__getattribute__(self, "_watch")
        member, given = members.get(name, (read, MISSING))
        if value is not given:
            try:
                scope.assigned(member, name, value)
            except UnsupportedError as error:
                message, _, hint = str(error).partition("\nhint: ")
                raise scope.trace.refusal(message, hint) from None
            setattr(read.value, name, value)
            members[name] = member, value


def watch(scope: "Scope", read: "Read") -> Watched:
    """An object of a class with the special methods of the real one."""

    def special(method: Any) -> Callable[..., Any]:
        def call(self: Watched, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(method, types.FunctionType | _core.Dispatcher):
                return scope.stand_in(method)(self, *args, **kwargs)
            # What compiled code reads of it cannot be seen.
            read.expected = ("same", read.value)
            return method(read.value, *args, **kwargs)

        return call

    kind = type(read.value)
    kept = set(dir(Watched)) - {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__repr__"}
    names = [name for name in dir(kind) if name.startswith("__") and name not in kept | {"__getattr__", "__del__"}]
    methods = {name: special(method) for name in names if callable(method := getattr(kind, name, None))}
    watched: Watched = object.__new__(type(kind.__name__, (Watched,), {"__slots__": (), **methods}))
    object.__setattr__(watched, "_watch", (scope, read, {}))
    return watched
