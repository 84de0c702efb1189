"""The Gray-Scott model of two reacting, diffusing chemicals, with its diagnostics, in NumPy and under `fusefold.jit`.

    python examples/gray_scott.py [SIDE] [STEPS] [DEVICE]

`step` is plain NumPy, and both runs use it as it is. NumPy makes about thirty temporary arrays for each step.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fusefold

DIFFUSION_U, DIFFUSION_V = 0.16, 0.08


class Diagnostics(NamedTuple):
    mass: Any
    contrast: Any
    fastest_change: Any


def laplacian(field: Any) -> Any:
    return field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:] - 4 * field[1:-1, 1:-1]


def step(old: tuple[Any, Any], new: tuple[Any, Any], feed: float, kill: float) -> Diagnostics:
    """One explicit Euler step from `old` to `new`. The border keeps its values."""
    u, v = (field[1:-1, 1:-1] for field in old)
    reaction = u * v * v
    du = DIFFUSION_U * laplacian(old[0]) - reaction + feed * (1 - u)
    dv = DIFFUSION_V * laplacian(old[1]) + reaction - (feed + kill) * v
    new[0][1:-1, 1:-1] = u + du
    new[1][1:-1, 1:-1] = v + dv
    return Diagnostics(np.sum(v), np.std(v), np.max(np.abs(dv)))


def simulate(
    advance: Callable[..., Diagnostics], array: Callable[[np.ndarray], Any], side: int, steps: int
) -> list[float]:
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    seed = np.exp(-40 * (x * x + 2 * y * y))
    old, new = ((array(1 - seed / 2), array(seed / 4)) for _ in range(2))
    float(advance(old, new, 0.035, 0.06).mass)  # traces and compiles
    start = time.perf_counter()
    for _ in range(steps):
        diagnostics = advance(old, new, 0.035, 0.06)
        old, new = new, old
    values = [float(value) for value in diagnostics]
    each = (time.perf_counter() - start) / steps
    print(f"{each * 1e3:8.2f} ms a step;", ", ".join(map("{} {:.6g}".format, Diagnostics._fields, values)))
    return values


def main(side: str = "1024", steps: str = "100", device: str = "cpu") -> None:
    print("NumPy   ", end="")
    expected = simulate(step, np.array, int(side), int(steps))
    print("fusefold", end="")
    array = np.array if device == "cpu" else lambda values: fusefold.tensor(values, device)
    np.testing.assert_allclose(simulate(fusefold.jit(step), array, int(side), int(steps)), expected, rtol=1e-9)


if __name__ == "__main__":
    main(*sys.argv[1:])
