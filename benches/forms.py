"""What the peers lack of fusefold's language, or spell otherwise, in the fastest form that we know for each.

They may be less accurate than fusefold: sums by key are float atomics, a long window's sum is a difference of running
sums, and PyTorch's median of an even count is the lower middle element.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

SHORT = 32  # a window up to this long is reduced element by element
Range = tuple[float, float]


class Windows(NamedTuple):
    """A `sliding_window_view`, put off until its reduction is known. That must be over whole windows."""

    x: Any
    spans: list[tuple[int, int]]  # each window axis's length, and the axis of `x` that it slides along


def sliding_window_view(x: Any, shape: Any, axis: Any = None) -> Windows:
    lengths = shape if isinstance(shape, tuple) else (shape,)
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return Windows(x, [(length, along % x.ndim) for length, along in zip(lengths, axes, strict=True)])


def part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


class Library:
    """The forms, in terms of a few things that each library does in its own way."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.own = dict(names)

    def fold(self, kind: str, x: Any, keys: Any, size: int) -> Any:
        """The "sum", "max" or "min" of the rows of `x` that have each key."""
        raise NotImplementedError

    def view(self, x: Any, length: int, axis: int) -> Any:
        """Every window, along a new last axis."""
        raise NotImplementedError

    def median(self, x: Any, **options: Any) -> Any:
        return self.own["median"](x, **options)

    def counts(self, keys: Any, size: int) -> Any:
        return self.fold("sum", self.own["ones_like"](keys), keys, size)

    def by_key(self, kind: str, x: Any, keys: Any, size: int, axis: int | None, mask: Any) -> Any:
        if axis is None:
            x, keys, mask = x.reshape(-1), keys.reshape(-1), mask if mask is None else mask.reshape(-1)
        elif axis != 0:
            raise ValueError("only the first axis is reduced by key")
        if mask is not None:
            x = self.own["where"](mask, x, {"max": -math.inf, "min": math.inf}.get(kind, 0))
        if kind in ("sum", "max", "min"):
            return self.fold(kind, x, keys, size)
        counts = self.counts(keys, size) if mask is None else self.fold("sum", self.own["int32"](mask), keys, size)
        counts = self.own["float32"](counts).reshape((size,) + (1,) * (x.ndim - 1))
        mean = self.fold("sum", x, keys, size) / counts
        if kind == "mean":
            return mean
        variance = self.fold("sum", x * x, keys, size) / counts - mean * mean
        return variance if kind == "var" else variance**0.5

    def slide(self, kind: str, x: Any, length: int, axis: int) -> Any:
        """The moving "sum", "max" or "min"."""
        count = x.shape[axis] - length + 1
        if length <= SHORT:
            return self.short_windows(kind, x, length, axis)
        if kind == "sum":
            running = self.own["cumsum"](self.own["float64"](x), axis)
            later = part(running, axis, length, None) - part(running, axis, None, count - 1)
            return self.own["float32"](self.own["concatenate"]([part(running, axis, length - 1, length), later], axis))
        covered = 1  # van Herk's way needs scans, so doubling is the faster from a library's parts
        while covered < length:
            step = min(covered, length - covered)
            x = self.own[kind + "imum"](part(x, axis, step, None), part(x, axis, None, -step))
            covered += step
        return x

    def short_windows(self, kind: str, x: Any, length: int, axis: int) -> Any:
        shifted = [part(x, axis, start, start + x.shape[axis] - length + 1) for start in range(length)]
        return functools.reduce(operator.add if kind == "sum" else self.own[kind + "imum"], shifted)

    def moving(self, kind: str, x: Any, spans: list[tuple[int, int]]) -> Any:
        if kind in ("sum", "max", "min"):
            for length, axis in spans:
                x = self.slide(kind, x, length, axis)
            return x
        if kind == "median":
            rank = x.ndim
            for length, axis in spans:
                x = self.view(x, length, axis)
            return self.median(x.reshape((*x.shape[:rank], -1)), axis=-1)
        count = math.prod([length for length, _ in spans])
        mean = self.moving("sum", x, spans) / count
        if kind == "mean":
            return mean
        variance = self.moving("sum", x * x, spans) / count - mean * mean
        return variance if kind == "var" else variance**0.5

    def masked(self, kind: str, x: Any, mask: Any, **options: Any) -> Any:
        """A "sum", "mean" or "std" with `where`."""
        own = self.own
        total = own["sum"](own["where"](mask, x, 0), **options)
        if kind == "sum":
            return total
        mean = total / own["float32"](own["sum"](mask, **options))
        return mean if kind == "mean" else (self.masked("mean", x * x, mask, **options) - mean * mean) ** 0.5

    def reductions(self) -> dict[str, Any]:
        def wider(kind: str, plain: Callable) -> Callable:
            def reduce(x: Any, by: Any = None, size: int = 0, where: Any = None, **options: Any) -> Any:
                if isinstance(x, Windows):
                    return self.moving(kind, x.x, x.spans)
                if by is not None:
                    return self.by_key(kind, x, by, size, options.get("axis"), where)
                return plain(x, **options) if where is None else self.masked(kind, x, where, **options)

            return reduce

        plain = self.own | self.names()
        return {kind: wider(kind, plain[kind]) for kind in ("sum", "mean", "var", "std", "max", "min", "median")}

    def bincount(self, x: Any, weights: Any = None, minlength: int = 0) -> Any:
        return self.counts(x, minlength) if weights is None else self.fold("sum", weights, x, minlength)

    def histogram(self, x: Any, bins: int, range: Range, weights: Any = None) -> tuple:
        """The counts alone."""
        x, inside = x.reshape(-1), ((x >= range[0]) & (x <= range[1])).reshape(-1)
        keys = self.own["clip"](self.own["int32"]((x - range[0]) * (bins / (range[1] - range[0]))), 0, bins - 1)
        terms = self.own["int32"](inside) if weights is None else self.own["where"](inside, weights.reshape(-1), 0)
        return (self.fold("sum", terms, keys, bins),)

    def running(self, kind: str, x: Any, axis: int) -> Any:
        """The running "max" or "min", by Hillis and Steele's doubling."""
        step = 1
        while step < x.shape[axis]:
            later = self.own[kind + "imum"](part(x, axis, step, None), part(x, axis, None, -step))
            x, step = self.own["concatenate"]([part(x, axis, None, step), later], axis), 2 * step
        return x

    def linear_scan(self, a: Any, b: Any, axis: int = -1) -> Any:
        """By the same doubling."""
        step, join, constant = 1, self.own["concatenate"], isinstance(a, float)
        while step < b.shape[axis]:
            factor = a if constant else part(a, axis, step, None)
            b = join([part(b, axis, None, step), factor * part(b, axis, None, -step) + part(b, axis, step, None)], axis)
            a = a * a if constant else join([part(a, axis, None, step), factor * part(a, axis, None, -step)], axis)
            step *= 2
        return b

    def greatest(self, x: Any, k: int) -> tuple:
        """The `k` greatest along the last axis, best first, and their indices."""
        raise NotImplementedError

    def topk(self, x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple:
        values, indices = self.greatest((x if largest else -x).swapaxes(axis, -1), k)
        return (values if largest else -values).swapaxes(axis, -1), indices.swapaxes(axis, -1)

    def names(self) -> dict[str, Any]:
        def ufunc(kind: str) -> Callable:
            def call(a: Any, b: Any) -> Any:
                return self.own[kind + "imum"](a, b)

            call.accumulate = lambda x, axis=0: self.running(kind, x, axis)  # type: ignore[attr-defined]
            return call

        forms = {name: getattr(self, name) for name in ("bincount", "histogram", "linear_scan", "median", "topk")}
        ufuncs = {"maximum": ufunc("max"), "minimum": ufunc("min")}
        return forms | ufuncs | {"sliding_window_view": sliding_window_view, "nan": math.nan, "pi": math.pi}


class Arrays(Library):
    """NumPy or CuPy."""

    def __init__(self, names: dict[str, Any], library: Any, lfilter: Callable) -> None:
        super().__init__(names)
        self.library, self.lfilter = library, lfilter

    def fold(self, kind: str, x: Any, keys: Any, size: int) -> Any:
        if x.dtype.kind == "c":
            return self.fold(kind, x.real, keys, size) + 1j * self.fold(kind, x.imag, keys, size)
        if kind == "sum" and x.ndim == 1:
            return self.library.bincount(keys, x, size).astype(x.dtype)
        out = self.library.full((size, *x.shape[1:]), {"sum": 0, "max": -math.inf, "min": math.inf}[kind], x.dtype)
        self.own["add" if kind == "sum" else kind + "imum"].at(out, keys, x)
        return out

    def counts(self, keys: Any, size: int) -> Any:
        return self.library.bincount(keys, minlength=size)

    def view(self, x: Any, length: int, axis: int) -> Any:
        return self.library.lib.stride_tricks.sliding_window_view(x, length, axis)

    def linear_scan(self, a: Any, b: Any, axis: int = -1) -> Any:
        if not isinstance(a, float):
            return super().linear_scan(a, b, axis)
        return self.lfilter(self.library.asarray([1], b.dtype), self.library.asarray([1, -a], b.dtype), b, axis)

    def greatest(self, x: Any, k: int) -> tuple:
        take = self.library.take_along_axis
        indices = self.library.argpartition(x, x.shape[-1] - k, axis=-1)[..., -k:]
        indices = take(indices, self.library.argsort(-take(x, indices, -1), axis=-1), -1)
        return take(x, indices, -1), indices

    def names(self) -> dict[str, Any]:
        names = super().names() | {"histogram": self.library.histogram}
        # CuPy's own cannot accumulate.
        return names | {name: self.own[name] for name in ("maximum", "minimum") if self.library.__name__ == "numpy"}


class Jax(Library):
    def __init__(self, names: dict[str, Any], jax: Any) -> None:
        super().__init__(names)
        self.jax = jax

    def fold(self, kind: str, x: Any, keys: Any, size: int) -> Any:
        if x.dtype.kind == "c":
            return self.fold(kind, x.real, keys, size) + 1j * self.fold(kind, x.imag, keys, size)
        return getattr(self.jax.ops, "segment_" + kind)(x, keys, size)

    def view(self, x: Any, length: int, axis: int) -> Any:
        count = x.shape[axis] - length + 1
        return self.own["stack"]([part(x, axis, start, start + count) for start in range(length)], -1)

    def running(self, kind: str, x: Any, axis: int) -> Any:
        return getattr(self.jax.lax, "cum" + kind)(x, axis % x.ndim)

    def linear_scan(self, a: Any, b: Any, axis: int = -1) -> Any:
        factors = self.own["full_like"](b, a) if isinstance(a, float) else a
        return self.jax.lax.associative_scan(compose, (factors, b), axis=axis % b.ndim)[1]

    def greatest(self, x: Any, k: int) -> tuple:
        return self.jax.lax.top_k(x, k)

    def names(self) -> dict[str, Any]:
        def percentile(x: Any, q: Any, **options: Any) -> Any:
            return self.own["percentile"](x, self.own["asarray"](q, x.dtype), **options)

        return super().names() | {"percentile": percentile}


def compose(first: tuple, then: tuple) -> tuple:
    """Two steps of a linear recurrence as one."""
    return first[0] * then[0], first[1] * then[0] + then[1]


class Torch(Library):
    def __init__(self, names: dict[str, Any], torch: Any, compiled_for_gpu: bool) -> None:
        from torch._higher_order_ops.associative_scan import associative_scan

        super().__init__(names)
        self.torch, self.scan = torch, associative_scan if compiled_for_gpu else None

    def fold(self, kind: str, x: Any, keys: Any, size: int) -> Any:
        if kind == "sum":
            return x.new_zeros((size, *x.shape[1:])).index_add_(0, keys, x)
        out = x.new_full((size, *x.shape[1:]), -math.inf if kind == "max" else math.inf)
        return out.scatter_reduce_(0, keys.long().reshape((-1,) + (1,) * (x.ndim - 1)).expand_as(x), x, "a" + kind)

    def counts(self, keys: Any, size: int) -> Any:
        # The shape of bincount's result depends on the data, which torch.compile refuses.
        compiling = self.torch.compiler.is_compiling()
        return super().counts(keys, size) if compiling else self.torch.bincount(keys, minlength=size)

    def histogram(self, x: Any, bins: int, range: Range, weights: Any = None) -> tuple:
        return (self.torch.histc(x, bins, *range),) if weights is None else super().histogram(x, bins, range, weights)

    def view(self, x: Any, length: int, axis: int) -> Any:
        return x.unfold(axis, length, 1)

    def short_windows(self, kind: str, x: Any, length: int, axis: int) -> Any:
        if self.torch.compiler.is_compiling():
            return super().short_windows(kind, x, length, axis)
        return self.own[kind](self.view(x, length, axis), axis=-1)

    def running(self, kind: str, x: Any, axis: int) -> Any:
        if self.scan:
            return self.scan(self.own[kind + "imum"], x, axis % x.ndim)
        return self.own["cum" + kind](x, axis).values

    def linear_scan(self, a: Any, b: Any, axis: int = -1) -> Any:
        if not self.scan:
            return super().linear_scan(a, b, axis)
        return self.scan(compose, (self.torch.full_like(b, a) if isinstance(a, float) else a, b), axis % b.ndim)[1]

    def topk(self, x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple:
        return tuple(self.torch.topk(x, k, axis, largest))

    def median(self, x: Any, **options: Any) -> Any:
        return self.middle(self.torch.median, x, **options)

    def middle(self, own: Callable, x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        return own(x) if axis is None else own(x, axis, keepdims).values

    def quantile(self, x: Any, q: Any, axis: int | None = None, keepdims: bool = False) -> Any:
        """By a sort, as PyTorch's own is, but that refuses large inputs."""
        x, along = (x.reshape(-1), 0) if axis is None else (x, axis)
        ordered, last, found = x.sort(along).values, x.shape[along] - 1, []
        for share in q if isinstance(q, list) else [q]:
            low = int(share * last)
            below, above = ordered.select(along, low), ordered.select(along, min(low + 1, last))
            value = below + (above - below) * (share * last - low)
            found.append(value.unsqueeze(along) if keepdims else value)
        return self.torch.stack(found) if isinstance(q, list) else found[0]

    def names(self) -> dict[str, Any]:
        torch = self.torch

        def percentile(x: Any, q: Any, **options: Any) -> Any:
            return self.quantile(x, [one / 100 for one in q] if isinstance(q, list) else q / 100, **options)

        return super().names() | {
            "nanmedian": lambda x, **options: self.middle(torch.nanmedian, x, **options),
            "quantile": self.quantile,
            "percentile": percentile,
            "cumsum": lambda x, axis=0: torch.cumsum(x, axis),
            "cumprod": lambda x, axis=0: torch.cumprod(x, axis),
            "flip": lambda x, axis: torch.flip(x, [axis]),
            "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices.long()),
        }
