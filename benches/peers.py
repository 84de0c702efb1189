"""The libraries that fusefold is timed against, each behind the same few functions.

Making a peer imports its library, but leaves the GPU alone until the first input is made.
"""

import functools
import importlib
import itertools
import math
import re
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import forms
from cases import COMPLEX, DTYPES, Array, Case, Shape, parse_input, to_function
from record import Figures

CASTS = [dtype for dtype in (DTYPES | COMPLEX).values() if dtype != "bool"]
SLOW_S = 0.1
BATCH_S = 0.01


@dataclass
class Peer:
    version: str
    names: dict[str, Any]  # what a program's function names mean
    uniform: Callable[[Shape], Any]  # float32 in [0, 1)
    wait: Callable[[tuple], object]  # returns when these arrays are complete
    compile: Callable[[Callable], Callable] = lambda function: function
    forget: Callable[[], object] = lambda: None  # drops what it has compiled
    release: Callable[[], object] = lambda: None  # gives back the memory that it keeps for later
    reductions: dict[str, Any] = field(default_factory=dict)  # those that take windows, `by` and `where`
    compiled: dict[str, tuple[Callable, float]] = field(default_factory=dict)  # with the first call's seconds

    def random(self, array: Array) -> Any:
        """Values of the distribution that fusefold's inputs have."""
        names, size = self.names, math.prod(array.shape)
        scope = {"u": self.uniform(array.shape)}
        if re.search(r"\bt\b", array.formula):
            scope["t"] = names["float32"](names["arange"](size)).reshape(array.shape) / size
        values = eval(array.formula, names | scope)
        if array.dtype == "bool":
            return values < 0.5
        if "int" in array.dtype:
            values = names["clip"](names["int32"](values * array.bound), 0, array.bound - 1)
        if "complex" in array.dtype:
            values = values + 1j * self.uniform(array.shape)
        return names[array.dtype](values)

    def function(self, case: Case) -> Callable:
        # The wider reductions cost a microsecond more, which a program that has no use for them must not pay.
        wider = self.reductions if re.search("by=|where=|sliding_window_view", case["program"]) else {}
        return self.compile(to_function(case["program"], case["inputs"], self.names | wider))

    def inputs(self, case: Case) -> list:
        specs = map(parse_input, case["inputs"].values())
        values = [spec if isinstance(spec, float) else self.random(spec) for spec in specs]
        self.wait(tuple(value for value in values if not isinstance(value, float)))
        return values

    def seconds_per_call(self, function: Callable, values: list, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            outputs = function(*values)
        self.wait(outputs)
        return (time.perf_counter() - start) / calls

    def warm(self, case: Case) -> None:
        """Compiles the case's program and runs it once, ahead of its timing."""
        function = self.function(case)
        self.compiled[repr(case)] = function, self.seconds_per_call(function, self.inputs(case), 1)
        self.release()

    def ready_function(self, case: Case, values: list) -> tuple[Callable, float]:
        """The case's program after its first call, and the seconds that this took."""
        if repr(case) in self.compiled:
            return self.compiled[repr(case)]
        if not self.compiled:
            self.forget()
        function = self.function(case)
        return function, self.seconds_per_call(function, values, 1)

    def warm_us(self, case: Case, calls: int) -> float:
        """The median time of a call, in five batches of this many."""
        values = self.inputs(case)
        function, _ = self.ready_function(case, values)
        return statistics.median(self.seconds_per_call(function, values, calls) for _ in range(5)) * 1e6

    def measure(self, case: Case) -> Figures:
        """The same procedure as sweep.rs; of a slow call, the better of two."""
        self.release()
        values = self.inputs(case)
        function, first = self.ready_function(case, values)

        def median(samples: int, calls: int) -> float:
            return statistics.median(self.seconds_per_call(function, values, calls) for _ in range(samples))

        # Queueing saves nothing on so slow a call, and its time varies little.
        single = queued = median(1, 1)
        if single < SLOW_S:
            fitting = max(int(BATCH_S / median(1, 1)), 1)
            queued = median(3, min(fitting, 50))
            single = median(min(fitting, 1000), 1)
        else:
            single = queued = min(single, median(1, 1))
        outputs = function(*values)
        self.wait(outputs)
        moved = sum(getattr(array, "nbytes", 0) for array in (*values, *outputs))
        return {"first_ms": first * 1e3, "median_us": single * 1e6, "queued_us": queued * 1e6, "bytes": moved}


def functions_of(*libraries: Any) -> dict[str, Any]:
    """Their public functions by name, with a later library's before an earlier one's, and fusefold's own two."""
    with warnings.catch_warnings(action="ignore"):
        found = {name: getattr(library, name, None) for library in libraries for name in dir(library)}
    names = {name: value for name, value in found.items() if callable(value) and not name.startswith("_")}
    return names | {"sqnorm": lambda x: (x * x).sum(), "rms": lambda x: (x * x).mean() ** 0.5}


def numpy_names(library: Any, special: Any = None) -> dict[str, Any]:
    casts = {dtype: lambda x, dtype=dtype: x.astype(dtype) for dtype in CASTS}
    return functions_of(special, library.linalg, library) | casts


def with_forms(peer: Peer, library: forms.Library) -> Peer:
    peer.names |= library.names()
    peer.reductions = library.reductions()
    return peer


def array_peer(version: str, library: Any, special: Any, lfilter: Callable, wait: Callable) -> Peer:
    generator, names = library.random.default_rng(0), numpy_names(library, special)
    peer = Peer(version, names, lambda shape: generator.random(shape, dtype=library.float32), wait)
    return with_forms(peer, forms.Arrays(names, library, lfilter))


def numpy_peer(_gpu: bool) -> Peer:
    import ml_dtypes  # noqa: F401 (gives NumPy its bfloat16)
    import numpy
    import scipy.signal
    import scipy.special

    numpy.seterr(all="ignore")
    return array_peer(f"NumPy {numpy.__version__}", numpy, scipy.special, scipy.signal.lfilter, lambda _: None)


def cupy_peer(_gpu: bool) -> Peer:
    import cupy
    import cupyx.scipy.signal
    import cupyx.scipy.special

    def wait(_outputs: tuple) -> None:
        cupy.cuda.Stream.null.synchronize()

    peer = array_peer(f"CuPy {cupy.__version__}", cupy, cupyx.scipy.special, cupyx.scipy.signal.lfilter, wait)
    peer.release = cupy.get_default_memory_pool().free_all_blocks
    return peer


def jax_peer(gpu: bool) -> Peer:
    import jax
    import jax.scipy.special

    jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
    jax.config.update("jax_enable_x64", True)
    seeds = itertools.count()

    def uniform(shape: Shape) -> Any:
        return jax.random.uniform(jax.random.key(next(seeds)), shape, "float32")

    def wait(outputs: tuple) -> None:
        for output in outputs:
            output.block_until_ready()

    names = numpy_names(jax.numpy, jax.scipy.special)
    return with_forms(Peer(f"JAX {jax.__version__}", names, uniform, wait, jax.jit), forms.Jax(names, jax))


def torch_peer(gpu: bool, mode: str | None = None) -> Peer:
    import torch

    def reduction(function: Callable, **fixed: int) -> Callable:
        return lambda x, axis=None, keepdims=False: function(x, dim=axis, keepdim=keepdims, **fixed)

    def cast(dtype: Any) -> Callable:
        return lambda x: x.to(dtype)

    def logsumexp(x: Any, axis: int | None = None) -> Any:
        return torch.logsumexp(x.flatten(), 0) if axis is None else torch.logsumexp(x, axis)

    device, names = "cuda" if gpu else "cpu", functions_of(torch.special, torch)
    names |= {name: reduction(names[name]) for name in ("sum", "mean", "argmin", "argmax", "any", "all")}
    names |= {name: reduction(names[name], correction=0) for name in ("var", "std")}
    names |= {"min": reduction(torch.amin), "max": reduction(torch.amax), "torch": torch}
    names |= {"logsumexp": logsumexp, "invert": torch.bitwise_not}
    names |= {"arange": lambda size: torch.arange(size, device=device)}
    names |= {"equal": torch.eq, "rint": torch.round, "fabs": torch.abs, "degrees": torch.rad2deg}
    names |= {
        "radians": torch.deg2rad,
        "left_shift": torch.bitwise_left_shift,
        "right_shift": torch.bitwise_right_shift,
    }
    names |= {dtype: cast(getattr(torch, dtype)) for dtype in CASTS}

    uniform = functools.partial(torch.rand, device=device)
    stream = functools.cache(torch.cuda.current_stream)  # looking it up costs microseconds
    peer = Peer(f"PyTorch {torch.__version__}", names, uniform, lambda _: gpu and stream().synchronize())
    peer.release = torch.cuda.empty_cache
    if mode:
        importlib.import_module("torch._inductor.compile_fx")  # seconds that belong to no case
        torch._dynamo.config.recompile_limit = 1000  # it counts all the programs of a process as one function
        peer.compile = functools.partial(torch.compile, dynamic=False, fullgraph=True, mode=mode)
        peer.forget = torch.compiler.reset
    return with_forms(peer, forms.Torch(names, torch, compiled_for_gpu=gpu and bool(mode)))


NATIVE = "torch-native"  # runs a case's `native` call in place of its program
PEERS: dict[str, Callable[[bool], Peer]] = {
    "numpy": numpy_peer,
    "cupy": cupy_peer,
    "jax": jax_peer,
    "torch": torch_peer,
    NATIVE: torch_peer,
    "inductor": functools.partial(torch_peer, mode="default"),
    "inductor-tuned": functools.partial(torch_peer, mode="max-autotune-no-cudagraphs"),
}
COMPILERS = {"jax", "inductor", "inductor-tuned"}
LIBRARIES = {
    "cupy": "numpy",
    "inductor": "torch",
    "inductor-tuned": "torch",
}  # whose way of writing a program each takes


def written_for(peer: str, case: Case) -> Case | None:
    """The case with the program that this peer runs, if it runs one."""
    texts: dict[str, Any] = dict(case)
    program = texts.get("native") if peer == NATIVE else texts.get(LIBRARIES.get(peer, peer), case["program"])
    return Case(group=case["group"], program=program.strip(), inputs=case["inputs"]) if program else None
