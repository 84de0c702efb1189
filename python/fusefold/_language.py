"""The functions of the language, as attributes of the package. They come from the function table alone."""

import functools
from typing import Any

from . import _core
from ._function import Function

Path = tuple[str, ...]


@functools.cache
def paths() -> dict[str, tuple[Path, str]]:
    """For each name, the way to the function from its module, and its docstring."""
    found: dict[str, tuple[Path, str]] = {}
    # A plain name comes last, and so wins over one in a module.
    for name, _, doc, parameters, required, positional in sorted(
        _core.entries(), key=lambda entry: "." not in entry[0]
    ):
        module, dot, own = name.rpartition(".")
        if not dot or module.partition(".")[0] in ("numpy", "scipy"):
            shown = [f"{it}=..." if at >= required else it for at, it in enumerate(parameters)]
            if "rest" in parameters:
                shown[parameters.index("rest")] = "*rest"
            elif positional < len(parameters):
                shown.insert(positional, "*")
            about = doc or f"As `{module or 'numpy'}.{own}`."
            found[own] = ((module or "numpy", own), f"{own}({', '.join(shown)})\n\n{about}")
    return found


class LanguageFunction(Function[Any]):
    def __new__(cls, path: Path) -> "LanguageFunction":
        return _core.Dispatcher.__new__(cls, None, ["out"], {})

    def __init__(self, path: Path) -> None:
        def body(*args: Any, **kwargs: Any) -> Any:
            from ._trace import current

            return current().invoke(path, args, kwargs)

        super().__init__(body)
        self._path = path
        self.__module__, self.__doc__ = "fusefold", paths()[path[1]][1]
        self.__name__ = self.__qualname__ = ".".join(path[1:])

    def __getattr__(self, name: str) -> "LanguageFunction":
        """A ufunc's method, such as `add.reduce`."""
        if any(entry[0] == f"ufunc.{name}" for entry in _core.entries()):
            return vars(self).setdefault(name, LanguageFunction((*self._path, name)))
        raise AttributeError(f"a fusefold function has no attribute {name!r}")


def function(name: str) -> LanguageFunction:
    if name.startswith("_") or name not in paths():
        raise AttributeError(f"module 'fusefold' has no attribute {name!r}")
    return LanguageFunction(paths()[name][0])
