"""Every function of the table against NumPy and SciPy, on random types, shapes, strides and special values.

To cover a new function, add a line to a file in `families/`. A line is NumPy code whose last statement is its results.
It takes its inputs from `inputs.py`, by name, and `{a,b}` makes a case of each alternative. A case runs in NumPy, and
under `jit` or as text. FUSEFOLD_TEST_EXAMPLES sets the inputs drawn for each, and FUSEFOLD_TEST_DEVICE where they run.
"""

import itertools
import math
import os
import re
import warnings
import zlib
from pathlib import Path

import numpy as np
import own
import pytest
import scipy
import scipy.integrate
import scipy.signal
import scipy.spatial
import scipy.special
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st
from inputs import Inputs

import fusefold

EXAMPLES = int(os.environ.get("FUSEFOLD_TEST_EXAMPLES", 6))
DEVICE = os.environ.get("FUSEFOLD_TEST_DEVICE", "cpu")
MODULES = {"np": np, "scipy": scipy, "special": scipy.special, "math": math}
# Python's syntax and bookkeeping, which compute nothing. The Rust tests compare those with Python.
NOT_NUMERIC = re.compile(r"builtins\.|list\.|errstate|array_namespace")

# Where the two differ: the cases, and when that applies. The first five are listed in docs/language.md.
DIFFERENCES = [
    (r"nanarg|average", lambda it: it.failed),
    (r"\*\*|pow|round|hypot", lambda it: "b" in it.kinds),
    (r"special\.", lambda it: "e" in it.codes),
    (r"quantile|percentile|unwrap", lambda it: it.has_least_integer),
    (r"\.at\(m.*u\[", lambda it: it.inputs.m.dtype != it.inputs.u.dtype),
    # SciPy refuses some empty arrays and gives others a wrong shape, and NumPy drops the type of an empty matrix.
    (r"softmax|logsumexp|corrcoef|cov|signal|cdist|cumulative_trap|bincount\(keys", lambda it: it.is_empty),
    # An index that picks no element is not checked, and NumPy fails on some empty arrays that have quantiles.
    (r"index|wild|rows|columns|along|starts|take|chosen|median|quantile", lambda it: it.failed and it.is_empty),
    # NumPy's reciprocal of the integer 0 depends on the processor.
    (r"reciprocal", lambda it: it.kinds <= {"i", "u", "b"} and not it.inputs.x.all()),
    # SciPy has no loop for half floats.
    (r"signal", lambda it: "e" in it.codes),
]


def expanded(line):
    parts = [part.split(",") if at % 2 else [part] for at, part in enumerate(re.split(r"[{}]", line))]
    return ["".join(choice) for choice in itertools.product(*parts)]


def ufunc_cases():
    for name, *_ in fusefold._core.entries():
        module = next((module for module in ("np", "special") if hasattr(MODULES[module], name)), "np")
        ufunc = getattr(MODULES[module], name, None) if name.isidentifier() else None
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None:
            yield f"{module}.{name}({', '.join('xyz'[: ufunc.nin])})"


LINES = [
    line for file in sorted(Path(__file__).with_name("families").iterdir()) for line in file.read_text().splitlines()
]
CASES = [*ufunc_cases(), *(case for line in LINES if line and line[0] != "#" for case in expanded(line))]


def test_every_function_has_a_case():
    text = "\n".join(CASES).replace(" @ ", " matmul(")
    rows = {}
    for name, function, _, parameters, *_ in fusefold._core.entries():
        rows.setdefault((function, *parameters), []).append(name)

    def is_covered(name):
        return NOT_NUMERIC.match(name) or re.search(rf"\b{name.rpartition('.')[2]}\b", text)

    assert [names[0] for names in rows.values() if not any(map(is_covered, names))] == []


def flattened(value):
    return [leaf for item in value for leaf in flattened(item)] if isinstance(value, tuple | list) else [value]


class Example:
    def __init__(self, case, draw):
        self.case, self.inputs = case, Inputs(draw)
        names = dict.fromkeys(re.findall(r"(?<![.\w\"])[a-z]\w*\b(?!=[^=])", case))
        self.values = {name: getattr(self.inputs, name) for name in names if hasattr(Inputs, name)}
        arrays = [value for value in self.values.values() if isinstance(value, np.ndarray)]
        self.kinds, self.codes = {it.dtype.kind for it in arrays}, {it.dtype.char for it in arrays}
        self.is_empty = any(it.size == 0 for it in arrays)
        self.has_least_integer = any(it.dtype.kind == "i" and np.iinfo(it.dtype).min in it for it in arrays)
        self.wanted, self.wide = self.in_numpy(lambda array: array), self.in_numpy(widened)
        self.failed = isinstance(self.wanted, Exception)

    def arguments(self, change=lambda array: array):
        """Copies, as a case may update them."""
        layout = self.inputs.layout
        return {
            name: layout(change(it).copy()) if isinstance(it, np.ndarray) else it for name, it in self.values.items()
        }

    def function(self, names):
        *statements, results = self.case.split("; ")
        scope = MODULES | names
        exec(f"def case({', '.join(self.values)}): {'; '.join([*statements, f'return {results}'])}", scope)
        return scope["case"]

    def in_numpy(self, change):
        with warnings.catch_warnings(action="ignore"):
            try:
                return flattened(self.function(own.names(self.case))(**self.arguments(change)))
            except (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError) as error:
                return error

    def traced(self):
        function = self.function({name: getattr(fusefold, name) for name in own.names(self.case)})
        return fusefold.jit(function, device=DEVICE)(**self.arguments())

    def as_text(self):
        # A text's inputs are arrays and numbers, so any other value is written into it.
        arguments = self.arguments()
        written = [f"{name} = {it!r}" for name, it in arguments.items() if isinstance(it, str | tuple | None)]
        if isinstance(arguments.get("order"), float):
            written.append(f"order = {arguments['order']}")
        return fusefold.evaluate("; ".join([*written, self.case]), **arguments, device=DEVICE)

    def check(self, run):
        if any(re.search(pattern, self.case) and applies(self) for pattern, applies in DIFFERENCES):
            return
        try:
            results = flattened(run())
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            # Complex numbers have no order here, and only some of NumPy's functions.
            if self.failed or ("c" in self.kinds and "complex" in str(error)):
                return
            raise
        assert not self.failed, f"NumPy refuses this: {self.wanted!r}"
        wide = self.wanted if isinstance(self.wide, Exception) else self.wide
        for got, want, exact in zip(results, self.wanted, wide, strict=True):
            got, want = np.asarray(got), np.asarray(want)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got!r} is not like {want!r}"
            assert np.all(self.is_close(got, want) | self.is_close(got, exact)), f"{got!r} is not {want!r}"

    def is_close(self, got, want):
        with warnings.catch_warnings(action="ignore"):
            want = np.asarray(want).astype(got.dtype)
            if got.dtype.kind not in "fc":
                return got == want
            # Terms of about 1 may cancel, in the least precise type on the way.
            precision = max(np.finfo(code).eps for code in (self.codes | {got.dtype.char}) & set("efdFD"))
            tolerance = (4 if precision > 1e-4 else 200) * float(precision)
            # Which parts of a complex number are NaN, and which infinite, depends on the order of operations.
            are_lost = ~np.isfinite(got) & ~np.isfinite(want) & (got.dtype.kind == "c")
            return are_lost | np.isclose(widened(got), widened(want), tolerance, tolerance, equal_nan=True)


def widened(array):
    """In the types for which NumPy is most accurate."""
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, array.dtype))


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    @seed(zlib.crc32(case.encode()))
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(st.data())
    def agrees(data):
        example = Example(case, data.draw)
        note(example.arguments())
        example.check(data.draw(st.sampled_from([example.traced, example.as_text])))

    agrees()
