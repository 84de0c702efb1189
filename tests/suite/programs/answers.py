"""Runs programs with NumPy, so that fusefold can be compared with it.

Reads a JSON list of texts. Writes the inputs, and for each text its results and the inputs as it leaves them, or
else its exception.
"""

import ast
import json
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.special


def inputs() -> dict[str, Any]:
    rng = np.random.default_rng(1)

    def floats(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return rng.uniform(-1, 2, shape).astype(dtype)

    return {
        "a": floats(4, 5),
        "b": floats(5, 3),
        "sq": floats(4, 4),
        "t": floats(2, 3, 4),
        "p": floats(6, 3),
        "u": floats(4),
        "v": floats(5),
        "w": floats(5) + 1.5,
        "one": floats(1),
        "d": floats(4, 5, dtype=np.float64),
        "h": floats(5, dtype=np.float16),
        "odd": np.array([np.nan, np.inf, -np.inf, -0.0, 2.5], np.float32),
        "i": rng.integers(-9, 10, (4, 5)).astype(np.int32),
        "small": rng.integers(-99, 99, (3, 5)).astype(np.int8),
        "byte": rng.integers(1, 250, 5).astype(np.uint8),
        "m": rng.random((4, 5)) < 0.4,
        "z": floats(4, 5) + 1j * floats(4, 5),
        "c": floats(5, dtype=np.float64) - 1j * floats(5),
        "n": 3,
        "f": 0.75,
        "j": np.array([3, -1, 0, 3, -4]),
        "key": np.array([2, 0, 2, 3, 0], np.int32),
        "keys": rng.integers(0, 4, (4, 5)).astype(np.uint8),
        "two": np.array(2),
    }


def described(value: Any) -> dict[str, Any]:
    array = np.asarray(value)
    weak = type(value) in (int, float)
    return {"dtype": array.dtype.name, "shape": array.shape, "bytes": list(array.tobytes()), "weak": weak}


def results(value: Any) -> Iterator[Any]:
    """A tuple is several results, and so is a list of arrays."""
    if isinstance(value, tuple) or (isinstance(value, list) and any(np.ndim(item) for item in value)):
        for item in value:
            yield from results(item)
    elif value is not None:
        yield value


def answer(text: str) -> dict[str, Any]:
    given = inputs()
    try:
        *body, last = ast.parse(text).body
        scope = {"np": np, "scipy": scipy, "math": math, **given}
        exec(compile(ast.Module(body, []), "<program>", "exec"), scope)
        assert isinstance(last, ast.Expr | ast.Return) and last.value, "a case ends with its results"
        value = eval(compile(ast.Expression(last.value), "<program>", "eval"), scope)
        found = [described(result) for result in results(value)]
    except Exception as error:
        return {"error": repr(error)}
    return {"results": found, "inputs": {name: described(value) for name, value in given.items()}}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    arrays = {name: described(value) for name, value in inputs().items()}
    json.dump({"inputs": arrays, "answers": [answer(text) for text in json.load(sys.stdin)]}, sys.stdout)
