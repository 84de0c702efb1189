"""The names that the cases in `families/` can use. Each is drawn when a case first names it, so they fit together."""

from functools import cached_property

import numpy as np
from hypothesis import strategies as st

INEXACT = ["float32", "float64", "complex64", "complex128"]
DTYPES = [*INEXACT, "float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
REAL = [it for it in DTYPES if it[0] != "c"]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0]
EXTENTS = st.sampled_from([3, 2, 1, 5, 17, 0])


def reversed_view(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def with_gaps(array):
    return np.stack([array, array], -1)[..., 1]


LAYOUTS = [np.asarray, lambda array: array.copy("F"), reversed_view, with_gaps]


class Inputs:
    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        # How to lay out each array. The test applies it to each copy that it makes.
        self.layout = draw(st.sampled_from(LAYOUTS))

    def array(self, shape, dtypes=DTYPES, special=True):
        """Small numbers, so that sums are exact and ties are common; and perhaps special values among them."""
        dtype = np.dtype(self.draw(st.sampled_from(dtypes)))
        has_special = special and self.draw(st.booleans())

        def part(values, specials):
            return np.where(has_special & (self.rng.random(shape) < 0.2), self.rng.choice(specials, shape), values)

        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
            return part(self.rng.integers(-6 * (dtype.kind == "i"), 7, shape).astype(dtype), ends)
        values = np.asarray(self.rng.integers(-24, 25, shape) / 8)
        if dtype.kind == "c":
            return np.asarray(values + 1j * self.rng.integers(-24, 25, shape) / 8, dtype)
        return part(values, SPECIAL).astype(dtype)

    @cached_property
    def shape(self):
        return tuple(self.draw(st.lists(EXTENTS, min_size=1, max_size=3)))

    def operand(self):
        """An array that broadcasts with the others."""
        shape = [self.draw(st.sampled_from([extent, extent, 1])) for extent in self.shape]
        return self.array(shape[self.draw(st.integers(0, len(shape))) // 2 :])

    x, y, z = cached_property(operand), cached_property(operand), cached_property(operand)

    # Arrays of one shape, with `axis` and `axes` among its axes.
    a = cached_property(lambda self: self.array(self.shape))
    floats = cached_property(lambda self: self.array(self.shape, ["float32", "float64"]))
    finite = cached_property(lambda self: self.array(self.shape, REAL, False))
    real = cached_property(lambda self: self.array(self.shape, REAL))
    mask = cached_property(lambda self: self.array(self.shape, ["bool"]))
    weights = cached_property(lambda self: self.rng.integers(1, 5, self.shape).astype("float32"))
    axis = cached_property(lambda self: self.draw(st.integers(-len(self.shape), len(self.shape) - 1)))

    @cached_property
    def axes(self):
        several = st.lists(st.integers(0, len(self.shape) - 1), unique=True).map(tuple)
        return self.draw(st.none() | st.just(self.axis) | several)

    # A matrix, and vectors as long as its columns and its rows.
    sides = cached_property(lambda self: self.draw(st.tuples(EXTENTS, EXTENTS)))
    m = cached_property(lambda self: self.array(self.sides))
    u = cached_property(lambda self: self.array(self.sides[:1]))
    v = cached_property(lambda self: self.array(self.sides[1:]))
    triples = cached_property(lambda self: self.array((self.sides[0], 3)))
    points = cached_property(lambda self: self.array(self.sides, REAL, False))
    cube = cached_property(lambda self: self.array((self.sides[0], 2, self.sides[1])))
    chosen = cached_property(lambda self: self.array(self.sides[:1], ["bool"]))

    def indices(self, shape, low, high):
        dtype = np.dtype(self.draw(st.sampled_from(["int64", "int32", "int8", "uint8", "uint32"])))
        low = 0 if dtype.kind == "u" else low
        return self.rng.integers(low, max(high, low + 1), shape).astype(dtype)

    # Indices: of the first axis of `a`, of `axis`, of `m`, and perhaps of nothing. They repeat, and may be negative.
    length = cached_property(lambda self: self.draw(EXTENTS))
    index = cached_property(lambda self: self.indices(self.length, -self.shape[0], self.shape[0]))
    along = cached_property(lambda self: self.indices(self.shape, -self.shape[self.axis], self.shape[self.axis]))
    starts = cached_property(lambda self: self.indices(self.length, 0, self.shape[self.axis]))
    rows = cached_property(lambda self: self.indices(self.length, -self.sides[0], self.sides[0]))
    columns = cached_property(lambda self: self.indices(self.length, -self.sides[1], self.sides[1]))
    wild = cached_property(lambda self: self.indices(self.length, -self.count + 1, self.count + 2))
    keys = cached_property(lambda self: self.indices(self.shape, 0, 4))

    line = cached_property(lambda self: self.array((self.length,), REAL))
    edges = cached_property(lambda self: np.cumsum(self.rng.integers(1, 5, self.count + 1) / 2) - 3)

    # Even bins, and their edges with the neighbours of those on each side.
    bins = cached_property(lambda self: self.draw(st.sampled_from([7, 10, 1, 100])))
    span = cached_property(lambda self: self.draw(st.sampled_from([(0, 1), (-0.3, 0.7), (1.1, 9), (-1e6, 1e-3)])))

    @cached_property
    def on_edges(self):
        edges = np.linspace(*self.span, self.bins + 1).astype(self.draw(st.sampled_from(["float32", "float64"])))
        return np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])

    # Windows both short and long.
    series = cached_property(lambda self: self.array((self.draw(st.sampled_from([150, 70, 9])),), REAL))
    width = cached_property(lambda self: self.draw(st.sampled_from([3, 64, 1, 9, 33])))

    fraction = cached_property(lambda self: self.draw(st.sampled_from([0.5, 0.3, 0.0, 1.0, 0.875, 0.99])))
    element = cached_property(lambda self: self.array((), ["float32", "float64"], False)[()])
    number = cached_property(lambda self: self.draw(st.sampled_from([0.5, 2, -1.25, 3.0, 0.0, 1])))
    count = cached_property(lambda self: self.draw(st.integers(1, 4)))
    shift = cached_property(lambda self: self.draw(st.integers(-2, 2)))
    flag = cached_property(lambda self: self.draw(st.booleans()))
    order = cached_property(lambda self: self.draw(st.sampled_from([2, 1, np.inf, -np.inf, 3, 0])))
    dtype = cached_property(lambda self: self.draw(st.sampled_from(DTYPES)))
    inexact = cached_property(lambda self: self.draw(st.sampled_from(INEXACT)))
