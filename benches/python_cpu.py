#!/usr/bin/env python3
"""Times the Python package on NumPy's arrays: against numexpr, bottleneck and NumPy, on a tiny input, and as an import.

    pip install numexpr bottleneck && python_cpu.py [numexpr nan move losses tiny import]

It prints Markdown. A lead is the peer's time over fusefold's, and each result is checked against the peer's.
"""

import functools
import itertools
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import bottleneck
import numexpr
import numpy as np

import fusefold

# Texts that mean the same to both. numexpr takes one reduction, which must come last.
FORMULAS = [
    "2 * x + 3 * y",
    "x * y - 4.1 * x > 2.5 * y",
    "0.25 * x**3 + 0.75 * x**2 - 1.5 * x - 2",
    "sin(x) ** 2 + cos(y) ** 2",
    "where(x > y, sqrt(x * x + y * y), exp(-x))",
    "sum(x * y)",
    "sum((x - y) ** 2, axis=1)",
    "max(abs(x - y), axis=0)",
]
NAN_REDUCTIONS = ["nansum", "nanmean", "nanstd", "nanvar", "nanmin", "nanmax", "nanargmin", "nanargmax"]
MOVING = ["sum", "mean", "std", "var", "min", "max", "argmax", "median"]
WINDOWS = [10, 500]

Call = Callable[[], Any]


def seconds(*calls: Call) -> list[float]:
    """The median time of each, as they take turns."""
    rough = [min(timeit.repeat(call, number=1, repeat=2)) for call in calls]
    counts, turns = [max(1, int(0.01 / time)) for time in rough], 7 if max(rough) < 0.2 else 1
    rounds = [[timeit.timeit(call, number=n) / n for call, n in zip(calls, counts, strict=True)] for _ in range(turns)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def against_numexpr(dtype: str, side: int) -> Iterator[tuple[str, Call, Call]]:
    x, y = np.random.default_rng(0).random((2, side, side)).astype(dtype)
    for text in FORMULAS:
        theirs = functools.partial(numexpr.evaluate, text, {"x": x, "y": y})
        yield f"`{text}`", functools.partial(fusefold.evaluate, text, x=x, y=y), theirs


def against_bottleneck(dtype: str, side: int) -> Iterator[tuple[str, Call, Call]]:
    uniform, chance = np.random.default_rng(0).random((2, side, side))
    x = np.where(chance < 0.1, np.nan, uniform).astype(dtype)
    for name in NAN_REDUCTIONS:
        for axis in (None, 0, 1):
            ours, theirs = (functools.partial(getattr(it, name), x, axis=axis) for it in (fusefold, bottleneck))
            yield f"`{name}(x, axis={axis})`", ours, theirs


def moving(x: np.ndarray, name: str, window: int, axis: int) -> Any:
    """As bottleneck has it: NaN until the first window is full, and an index that counts back from the newest."""
    windows = np.lib.stride_tricks.sliding_window_view(x, window, axis)
    full = getattr(np, name)(windows[..., ::-1] if name == "argmax" else windows, -1).astype(x.dtype)
    return np.pad(full, [(window - 1, 0) if at == axis else (0, 0) for at in range(x.ndim)], constant_values=np.nan)


def against_moving(dtype: str, side: int) -> Iterator[tuple[str, Call, Call]]:
    x, fused = np.random.default_rng(0).random((side, side)).astype(dtype), fusefold.jit(moving)
    for name, window, axis in itertools.product(MOVING, WINDOWS, (0, 1)):
        theirs = functools.partial(getattr(bottleneck, f"move_{name}"), x, window, axis=axis)
        yield f"`move_{name}(x, {window}, axis={axis})`", functools.partial(fused, x, name, window, axis), theirs


def compare(peer: str, cases: Callable[[str, int], Iterator[tuple[str, Call, Call]]], side: int) -> None:
    print(f"\n| {side} x {side} | type | fusefold, ms | {peer}, ms | lead |\n|---|---|--:|--:|--:|")
    leads = []
    for dtype in ("float64", "float32"):
        for name, ours, theirs in cases(dtype, side):
            # The peers' float32 sums are serial, and lose digits.
            tolerance = 2e-2 if dtype == "float32" else 1e-9
            assert np.mean(np.isclose(ours(), theirs(), tolerance, atol=1e-6, equal_nan=True)) > 0.999, name
            own, other = seconds(ours, theirs)
            leads.append(other / own)
            print(f"| {name} | {dtype} | {own * 1e3:.2f} | {other * 1e3:.2f} | {leads[-1]:.2f} |")
    print(f"\nOver {peer}: a mean lead of {statistics.geometric_mean(leads):.2f}, and {min(leads):.2f} at worst.")


def losses() -> None:
    """The work at which NumPy is known to be faster."""
    n, random = 2**21, np.random.default_rng(0)
    x, keys = random.random(n, dtype=np.float32), random.integers(0, 10**6, n)
    z, rows = x + 1j * x[::-1], x.reshape(-1, 128)
    cases: dict[str, tuple[Callable[..., Any], list[np.ndarray]]] = {
        "`correlate(a, b, 'full')`, of 20,000 elements each": (
            lambda a, b: np.correlate(a, b, "full"),
            [x[:20_000], x[-20_000:]],
        ),
        "`diff(flatnonzero(x > 0.5))`": (lambda a: np.diff(np.flatnonzero(a > 0.5)), [x]),
        "rows of 128 times a matrix of 64 columns": (lambda a, b: a @ b, [rows, rows[:128, :64].copy()]),
        "rows of 128 times a matrix of 20 columns": (lambda a, b: a @ b, [rows, rows[:128, :20].copy()]),
        "`add.reduceat` over segments of 8": (lambda a, i: np.add.reduceat(a, i), [x, np.arange(0, n, 8)]),
        "`sort` of rows of 64": (lambda a: np.sort(a), [x.reshape(-1, 64)]),
        "`sort` of rows of 1,024": (lambda a: np.sort(a), [x.reshape(-1, 1024)]),
        "`tile` four times": (lambda a: np.tile(a, 4), [x[: n // 4]]),
        "`stack` of two": (lambda a, b: np.stack([a, b]), np.split(x, 2)),
        "`isin` of int64 among 200,000 values": (lambda a, b: np.isin(a, b), [keys, keys[:200_000] + 1]),
        "`cumsum` of int64": (lambda a: np.cumsum(a), [keys]),
        "`vdot` of complex64": (lambda a, b: np.vdot(a, b), [z, z[::-1].copy()]),
        "101 quantiles at once": (lambda a: np.quantile(a, np.linspace(0, 1, 101)), [x]),
    }
    print(f"\n| work | lead over NumPy {np.__version__} |\n|---|--:|")
    for name, (function, arrays) in cases.items():
        ours, theirs = (functools.partial(it, *arrays) for it in (fusefold.jit(function), function))
        assert np.allclose(ours(), theirs(), rtol=1e-3), name
        own, other = seconds(ours, theirs)
        print(f"| {name} | {other / own:.2f} |")


def tiny() -> None:
    x, total = np.ones(100), fusefold.jit(lambda x: np.sum(x))
    calls: dict[str, Call] = {
        "numpy.sum(x)": lambda: np.sum(x),
        "a function under jit": lambda: total(x),
        "fusefold.sum(x)": lambda: fusefold.sum(x),
        'evaluate("sum(x)", x=x)': lambda: fusefold.evaluate("sum(x)", x=x),
    }
    times = seconds(*calls.values())
    print("\n| the sum of 100 elements | us | times NumPy's |\n|---|--:|--:|")
    for name, time in zip(calls, times, strict=True):
        print(f"| {name} | {time * 1e6:.2f} | {time / times[0]:.2f} |")


def importing() -> None:
    script = (
        "from time import perf_counter as t; a = t(); import numpy; b = t(); import fusefold; print(b - a, t() - b)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script]).split() for _ in range(15)]
    numpy, own = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    print(f"\nImporting NumPy takes {numpy * 1e3:.1f} ms, and fusefold {own * 1e3:.1f} ms more: {own / numpy:.0%}.")


PARTS: dict[str, Call] = {
    "numexpr": lambda: compare(f"numexpr {numexpr.__version__}", against_numexpr, 2048),
    "nan": lambda: compare(f"bottleneck {bottleneck.__version__}", against_bottleneck, 2048),
    "move": lambda: compare(f"bottleneck {bottleneck.__version__}", against_moving, 1024),
    "losses": losses,
    "tiny": tiny,
    "import": importing,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
