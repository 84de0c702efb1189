"""The libraries that fusefold is timed against, each behind the same few functions.

Making a peer imports its library, but leaves the GPU alone until the first input is made.
"""

import functools
import importlib
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cases import DTYPES, Case, Shape, parse_input, to_function
from record import Figures

CASTS = [dtype for dtype in DTYPES.values() if dtype != "bool"]


@dataclass
class Peer:
    version: str
    names: dict[str, Any]  # what a program's function names mean
    random: Callable[[str, Shape], Any]
    wait: Callable[[tuple], object]  # returns when these arrays are complete
    compile: Callable[[Callable], Callable] = lambda function: function
    forget: Callable[[], object] = lambda: None  # drops what it has compiled
    compiled: dict[str, Callable] = field(default_factory=dict)

    def inputs(self, case: Case) -> list:
        specs = map(parse_input, case["inputs"].values())
        values = [spec if isinstance(spec, float) else self.random(*spec) for spec in specs]
        self.wait(tuple(value for value in values if not isinstance(value, float)))
        return values

    def seconds_per_call(self, function: Callable, values: list, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            outputs = function(*values)
        self.wait(outputs)
        return (time.perf_counter() - start) / calls

    def warm(self, case: Case) -> Callable:
        """The case's program, compiled and run once. It is kept for the next time."""
        if (key := repr(case)) not in self.compiled:
            function = self.compile(to_function(case["program"], case["inputs"], self.names))
            self.seconds_per_call(function, self.inputs(case), 1)
            self.compiled[key] = function
        return self.compiled[key]

    def warm_us(self, case: Case, calls: int) -> float:
        """The median time of a call, in five batches of this many."""
        function, values = self.warm(case), self.inputs(case)
        return statistics.median(self.seconds_per_call(function, values, calls) for _ in range(5)) * 1e6

    def measure(self, program: str, case: Case) -> Figures:
        """The same procedure as `fusefold bench`, which is in src/cli/bench.rs."""
        self.forget()
        values, function = self.inputs(case), self.compile(to_function(program, case["inputs"], self.names))

        def median(samples: int, calls: int) -> float:
            return statistics.median(self.seconds_per_call(function, values, calls) for _ in range(samples))

        first, rough = median(1, 1), median(3, 1)
        single = median(min(max(int(0.1 / rough), 5), 2000), 1)
        fitting = int(0.03 / rough)
        queued = median(1 if fitting < 2 else 5, min(max(fitting, 2), 50))
        outputs = function(*values)
        self.wait(outputs)
        moved = sum(getattr(array, "nbytes", 0) for array in (*values, *outputs))
        return {"first_ms": first * 1e3, "median_us": single * 1e6, "queued_us": queued * 1e6, "bytes": moved}


def spread(uniform: Any, dtype: str) -> Any:
    """Floats in [0, 1), made ready for a cast to `dtype`, which then gives what fusefold's random inputs hold."""
    return uniform < 0.5 if dtype == "bool" else uniform * 100 if "int" in dtype else uniform


def functions_of(*libraries: Any) -> dict[str, Any]:
    """Their public functions by name, with a later library's before an earlier one's, and fusefold's own two."""
    with warnings.catch_warnings(action="ignore"):
        found = {name: getattr(library, name, None) for library in libraries for name in dir(library)}
    names = {name: value for name, value in found.items() if callable(value) and not name.startswith("_")}
    return names | {"sqnorm": lambda x: (x * x).sum(), "rms": lambda x: (x * x).mean() ** 0.5}


def numpy_names(library: Any, special: Any) -> dict[str, Any]:
    casts = {dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in CASTS}
    return functions_of(special, library.linalg, library) | casts


def numpy_peer(_gpu: bool) -> Peer:
    import ml_dtypes  # noqa: F401 (gives NumPy its bfloat16)
    import numpy
    import scipy.special

    numpy.seterr(all="ignore")
    generator = numpy.random.default_rng(0)

    def random(dtype: str, shape: Shape) -> Any:
        return spread(generator.random(shape, dtype=numpy.float32), dtype).astype(dtype, copy=False)

    return Peer(f"NumPy {numpy.__version__}", numpy_names(numpy, scipy.special), random, lambda _: None)


def jax_peer(gpu: bool) -> Peer:
    import jax
    import jax.scipy.special

    jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
    jax.config.update("jax_enable_x64", True)
    seeds = itertools.count()

    @functools.partial(jax.jit, static_argnums=(1, 2))
    def draw(seed: int, dtype: str, shape: Shape) -> Any:
        return spread(jax.random.uniform(jax.random.key(seed), shape, "float32"), dtype).astype(dtype)

    def wait(outputs: tuple) -> None:
        for output in outputs:
            output.block_until_ready()

    names = numpy_names(jax.numpy, jax.scipy.special)
    return Peer(f"JAX {jax.__version__}", names, lambda *spec: draw(next(seeds), *spec), wait, jax.jit)


def torch_peer(gpu: bool, mode: str | None = None) -> Peer:
    import torch

    def reduction(function: Callable, **fixed: int) -> Callable:
        return lambda x, axis=None, keepdims=False: function(x, dim=axis, keepdim=keepdims, **fixed)

    def cast(dtype: Any) -> Callable:
        return lambda x: x.to(dtype)

    names = functions_of(torch.special, torch)
    names |= {name: reduction(names[name]) for name in ("sum", "mean", "argmin", "argmax", "any", "all")}
    names |= {name: reduction(names[name], correction=0) for name in ("var", "std")}
    names |= {"min": reduction(torch.amin), "max": reduction(torch.amax), "torch": torch}
    names |= {"logsumexp": lambda x: torch.logsumexp(x.flatten(), 0), "invert": torch.bitwise_not}
    names |= {"equal": torch.eq, "rint": torch.round, "fabs": torch.abs, "degrees": torch.rad2deg}
    names |= {
        "radians": torch.deg2rad,
        "left_shift": torch.bitwise_left_shift,
        "right_shift": torch.bitwise_right_shift,
    }
    names |= {dtype: cast(getattr(torch, dtype)) for dtype in CASTS}

    def random(dtype: str, shape: Shape) -> Any:
        return spread(torch.rand(shape, device="cuda" if gpu else "cpu"), dtype).to(getattr(torch, dtype))

    stream = functools.cache(torch.cuda.current_stream)  # looking it up costs microseconds
    peer = Peer(f"PyTorch {torch.__version__}", names, random, lambda _: gpu and stream().synchronize())
    if mode:
        importlib.import_module("torch._inductor.compile_fx")  # seconds that belong to no case
        peer.compile = functools.partial(torch.compile, dynamic=False, fullgraph=True, mode=mode)
        peer.forget = torch.compiler.reset
    return peer


NATIVE = "torch-native"  # runs a case's `native` call in place of its program
PEERS: dict[str, Callable[[bool], Peer]] = {
    "numpy": numpy_peer,
    "jax": jax_peer,
    "torch": torch_peer,
    NATIVE: torch_peer,
    "inductor": functools.partial(torch_peer, mode="default"),
    "inductor-tuned": functools.partial(torch_peer, mode="max-autotune-no-cudagraphs"),
}
