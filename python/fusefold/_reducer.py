"""Reductions that a user defines."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import _core
from ._function import Function


class Reducer(Function[Any]):
    """A reduction of your own. It runs on every device, along any axes, and in one pass with its siblings.

    Its state is one number or a tuple of them. `identity` is the state of no elements, `lift` gives the state of one
    element of each array, `merge` that of two states together, and `finish` the result. Each is an elementwise formula
    in NumPy. Elements are merged in any order and grouping, so `merge` must be associative and commutative.
    If it is `ordered`, it need not commute: its first state is always that of the earlier elements.

        runner_up = Reducer(
            identity=(-np.inf, -np.inf),
            lift=lambda x: (x, -np.inf),
            merge=lambda a, b: (np.maximum(a[0], b[0]), np.maximum(np.minimum(a[0], b[0]), np.maximum(a[1], b[1]))),
            finish=lambda state: state[1],
        )
        runner_up(x, axis=1)

    It is called with one array for each parameter of `lift`, and the keywords of a reduction.
    """

    __module__ = "fusefold"

    def __new__(cls, *args: Any, **kwargs: Any) -> "Reducer":
        return _core.Dispatcher.__new__(cls, None, [], {})

    def __init__(
        self,
        identity: Any,
        lift: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Any] = lambda state: state,
        *,
        ordered: bool = False,
    ) -> None:
        from ._trace import current
        from ._tracing import formula

        fields = len(identity) if isinstance(identity, tuple | list) else None
        count = sum(it.default is it.empty for it in inspect.signature(lift).parameters.values())
        parts: tuple[Any, ...] = (
            (lambda: identity, []),
            (lift, [None] * count),
            (merge, [fields, fields]),
            (finish, [fields]),
        )
        formulas = _core.Formulas([formula(function, parameters) for function, parameters in parts])
        formulas = formulas.ordered() if ordered else formulas

        def body(step: str) -> Callable[..., Any]:
            def fold(*arrays: Any, **keywords: Any) -> Any:
                if len(arrays) != count:
                    raise TypeError(f"this reducer takes {count} arrays and keywords such as `axis`, not {len(arrays)}")
                return current().value(step, formulas, [arrays], keywords)

            return fold

        self._body, self._scan = body("reduce"), Function(body("scan"))
        self._definition = functools.partial(Reducer, ordered=ordered), (identity, lift, merge, finish)

    def scan(self, *arrays: Any, **keywords: Any) -> Any:
        """At each element, the reduction of those up to it: along one `axis`, or else of all as a vector."""
        return self._scan(*arrays, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._definition
