"""What calls give besides arrays."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any


class Report(dict[str, Any]):
    """What `explain`, `emit` and `tune` give. It prints as text, and holds the fields of the command's `--json`.

    Each field is an item and an attribute: `report["passes"]` or `report.passes`.
    """

    __module__ = "fusefold"

    def __init__(self, text: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._text = text

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"the report has no field {name!r}")

    def __repr__(self) -> str:
        return self._text


@functools.lru_cache(256)
def named_tuple_maker(names: tuple[str, ...]) -> Callable[[Iterable[Any]], tuple[Any, ...]]:
    define: Any = collections.namedtuple
    outputs = define("Outputs", names, rename=True)
    # The class has no name that another process could find it by.
    outputs.__reduce__ = lambda self: (_named_tuple, (names, tuple(self)))
    return functools.partial(tuple.__new__, outputs)


def _named_tuple(names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    return named_tuple_maker(names)(values)
