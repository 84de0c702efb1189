"""Code as people write it either runs as NumPy would run it, or is refused by name at its line."""

import collections
import dataclasses
import functools
import gc
import math
import types
import weakref
from math import sqrt

import numpy as np
import pytest
import scipy.special
import scipy.stats
from common import agrees, assert_same
from numpy import linspace, mgrid
from scipy.special import erf, logsumexp

import fusefold

X = np.random.default_rng(1).normal(size=(4, 6)).astype(np.float32)
TABLE = np.arange(6.0)
SCALE = 2.0
Pair = collections.namedtuple("Pair", "low high")


def standardise(x, axis=-1):
    x = np.asarray(x, dtype=np.float64)
    return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)


def filled_by_rows(x):
    out = np.zeros((len(x), 2))
    for at, row in enumerate(x):
        out[at, 0] = row.max()
        out[at, 1] += np.dot(row, row)
    return out


def imports_within(x):
    import numpy as xp
    from scipy import special

    return special.expit(xp.array([x[0], x[1]]))


def through_namespace(x):
    xp = x.__array_namespace__()
    return xp.sum(x * xp.arange(x.shape[1], dtype=x.dtype), axis=0) + xp.ones(6, device=x.device)


def scalars(x):
    spread = float(x.std())
    count = int((x > 0).sum())
    return x / max(spread, 1e-3), math.log(spread) + sqrt(count), np.float32(spread), round(x.mean(), 2)


def checks_its_input(x):
    if not isinstance(x, np.ndarray) or type(x) is not np.ndarray or hasattr(x, "mask") or x.dtype != np.float32:
        raise TypeError
    assert isinstance(x.sum(), np.floating) and np.isscalar(x[0, 0]) and np.issubdtype(x.dtype, np.floating)
    assert type(len(x)) is int and x.nbytes == 96 and np.shape(x) == (4, 6)
    return x.astype(float) + np.finfo(x.dtype).eps


def numpy_for_constants(x):
    nodes, weights = np.polynomial.legendre.leggauss(24)
    basis = np.linalg.inv(np.eye(6) + np.arange(36).reshape(6, 6) / 50)
    window = np.hanning(6)
    window[0] = x[0, 0]
    total = sum(weight * np.cos(x * node) for node, weight in zip(nodes[:3], weights, strict=False) if weight > 0)
    return total @ basis * window * np.fft.fftfreq(6) * scipy.special.gamma(2.5) / np.sqrt(2 * np.pi)


def branches_on_constants(x):
    steps = np.arange(int(np.ceil(x.shape[1] / 4)) + 1)
    for step in steps:
        if steps.sum() > 2 and step % 2 == 0:
            x = x + [10, 20, 30][step]
    return x


def updates(x):
    x[1:] -= x[:-1]
    row = x[0]
    row *= 2
    np.maximum(x, -1, out=x)
    np.sqrt(np.abs(x), x)


def catches(x):
    try:
        return x * float(x.sum())
    except TypeError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        standardise,
        filled_by_rows,
        imports_within,
        through_namespace,
        scalars,
        checks_its_input,
        numpy_for_constants,
        branches_on_constants,
        updates,
        catches,
        lambda x: standardise(x.T, 0) ** 3 * TABLE[:, None] * SCALE,
        lambda x: (erf(x), logsumexp(x, axis=1), scipy.special.softmax(x, 0), np.linalg.norm(x, axis=1)),
        lambda x: x * linspace(0, 1, 6) + mgrid[:4, :6][0] + np.r_[1, 2, 3:7] + x[np.s_[::-1]],
        lambda x: {"pair": Pair(x.min(), x.max()), "rows": [x[0], x[0]], "n": x.size, "name": "x", "none": None},
        lambda x: (np.add.reduce(x, 1), np.subtract.outer(x[0], x[1]), divmod(x, 0.7), abs(-x), 2**x, 1j * x),
        lambda x: (sum(x[0]), max(x[0]), min(x[0, 0], x[1, 1]), any(x[0] > 0), sum(x), x * list(range(6))),
        lambda x: (np.float64(2) * x, TABLE + x, x.reshape(-1, 1) * [0.5] * list(range(100)), np.arange(3)),
        functools.partial(standardise, axis=0),
        np.errstate(all="ignore")(lambda x: np.log(np.asarray(x))),
        np.sum,
    ],
    ids=lambda function: f"line {function.__code__.co_firstlineno}" if hasattr(function, "__code__") else None,
)
def test_pasted_code_runs(function):
    agrees(function, X)


def counting(function):
    traces = []

    @fusefold.jit
    def counted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return counted, traces


def test_a_trace_serves_all_floats_and_strides_and_no_other_plain_value():
    def body(x, a, axis=None, how="sum"):
        return getattr(x * np.sqrt(a), how)(axis)

    fused, traces = counting(body)
    calls = [
        (1, (X, 2.0), {}),
        (1, (X[::-1], -0.0), {}),
        (2, (X, np.float32(3)), {}),
        (2, (np.asfortranarray(X), np.float32(4)), {}),
        (3, (X, 2), {}),
        (4, (X, 2.0, 0), {}),
        (5, (X, 2.0, (0, 1)), {}),
        (6, (X, 2.0), {"how": "max"}),
        (7, (X[1:], 2.0), {}),
        (8, (X.astype(int), 2.0), {}),
        (8, (X, 5.0), {}),
    ]
    for count, args, kwargs in calls:
        assert_same(fused(*args, **kwargs), body(*args, **kwargs))
        assert len(traces) == count


def test_only_a_float_whose_value_is_needed_selects_a_trace():
    def body(x, scale, order):
        return np.linalg.norm(x[0] * scale, order) if order > 0 else x[0, : int(-order)]

    fused, traces = counting(body)
    for order in (3.0, -2.0):
        assert_same(fused(X, 1.0, order), body(X, 1.0, order))
        before = len(traces)
        assert_same(fused(X, 2.5, order), body(X, 2.5, order))
        assert len(traces) == before


def test_nested_arguments():
    def body(state, options):
        return state["x"][0] * options.high + state["x"][1] * state["z"] - options.low

    fused = agrees(body, {"x": [X, X[0]], "z": 2 + 1j}, Pair(1, 0.5))
    other = ({"x": [X + 1, X[1]], "z": -3j}, Pair(2, 1.5))
    assert_same(fused(*other), body(*other))


def test_what_is_closed_over_is_read_at_each_call(monkeypatch):
    weights, config = np.ones(6), {"bias": 1.0, "rows": [np.zeros(6)]}

    def helper(x, extra=weights):
        return x * SCALE + np.exp(extra)

    def body(x):
        return helper(x) * (weights / weights.sum()) + TABLE.max() + config["bias"] + config["rows"][0]

    fused = agrees(body, X)
    weights[0] = 5
    assert_same(fused(X), body(X))
    weights = np.arange(6.0)
    assert_same(fused(X), body(X))
    for name, value in (("TABLE", np.ones(3)), ("SCALE", 3.0)):
        monkeypatch.setitem(globals(), name, value)
        assert_same(fused(X), body(X))
    config["bias"], config["rows"][0] = 2.0, np.ones(6)
    assert_same(fused(X), body(X))


def test_an_array_that_is_closed_over_is_updated():
    total = np.zeros(6)

    @fusefold.jit
    def accumulate(x):
        nonlocal total
        total += x.sum(0)

    assert accumulate(X) is None and accumulate(X) is None
    np.testing.assert_allclose(total, 2 * X.sum(0), rtol=1e-6)


def test_a_constant_that_is_updated_starts_afresh_in_each_call():
    def body(x):
        running = np.hanning(24).reshape(4, 6)
        running += x
        return running

    agrees(body, X)


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    rate: float

    def predict(self, x):
        return np.asarray(x) @ self.weights

    def __call__(self, x):
        return np.tanh(self.predict(x))

    @fusefold.jit
    def step(self, x):
        self.weights -= self.rate * self(x) @ x
        return Model(self.weights * 2, self.rate)


def test_objects_are_read_by_their_attributes():
    for rate in (0.1, 0.2):
        ours, theirs = Model(TABLE * rate, rate), Model(TABLE * rate, rate)
        got, want = ours.step(X), Model.step.__wrapped__(theirs, X)
        assert_same((ours.weights, got.weights, got.rate), (theirs.weights, want.weights, want.rate))
    holder = types.SimpleNamespace(model=ours)
    fused = agrees(lambda x: holder.model(x), X)
    holder.model = Model(-TABLE, 0.0)
    assert_same(fused(X), holder.model(X))


def test_a_function_within_another_joins_its_pass():
    spread = fusefold.jit(lambda x: x.max() - x.min())
    outer = fusefold.jit(lambda x: spread(x) / fusefold.rms(x) + fusefold.add.reduce(x, axis=None))
    assert_same(outer(X), np.ptp(X) / np.sqrt(np.mean(X * X)) + X.sum())
    assert outer.explain(X).passes == 1


def test_a_tally_counts_traces():
    count = 0

    @fusefold.jit
    def body(x):
        nonlocal count
        count += 1
        return x + 1

    for x in (X, X, X[0], X):
        body(x)
    assert count == 2


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "a branch"),
        (lambda x: [1, 2][x.argmax()], TypeError, "an index of a list"),
        (lambda x: np.fft.rfft(x), fusefold.UnsupportedError, "numpy.fft.rfft"),
        (lambda x: np.fft.fft(x), fusefold.UnsupportedError, "numpy.fft.fft"),
        (lambda x: scipy.special.j0(x), fusefold.UnsupportedError, "j0"),
        (lambda x: scipy.stats.skew(x), fusefold.UnsupportedError, "scipy.stats.skew"),
        (lambda x: np.linalg.det(TABLE.reshape(2, 3)[:, 1:]), fusefold.UnsupportedError, "numpy.linalg.det"),
        (lambda x: x.tolist(), fusefold.UnsupportedError, "ndarray.tolist"),
        (lambda x: x.strides, fusefold.UnsupportedError, "strides"),
        (lambda x: x + np.random.rand(6), fusefold.UnsupportedError, "rand"),
        (lambda x: x + np.random.default_rng().normal(), fusefold.UnsupportedError, "default_rng"),
        (lambda x: x + x.T, ValueError, "(4, 6) and (6, 4)"),
        (lambda x: x.sum(axis=2), ValueError, "axis 2"),
        (lambda x: x & 1, TypeError, "float32"),
        (lambda x: x[4], IndexError, "index 4"),
        (lambda x: x + object(), TypeError, "object"),
    ],
)
def test_a_refusal_names_its_cause_and_its_line(body, error, words):
    with pytest.raises(error) as caught:
        fusefold.jit(body)(X)
    assert words in str(caught.value) and f"test_tracing.py:{body.__code__.co_firstlineno}:" in str(caught.value)


def test_a_change_outside_the_function_is_refused():
    steps, state, model, results = 0, {"x": X}, Model(TABLE, 0.5), []

    def advances(x):
        nonlocal steps
        steps += 1
        return x * steps

    def replaces_item(x):
        state["x"] = x + 1

    def replaces_attribute(x):
        model.weights = x[0]

    calls = [(advances, "steps"), (replaces_item, "state"), (replaces_attribute, "weights")]
    for body, name in calls:
        with pytest.raises(fusefold.UnsupportedError, match=f"`{name}`"):
            fusefold.jit(body)(X)
    with pytest.raises(fusefold.UnsupportedError, match="`into`"):
        fusefold.jit(lambda x, into: into.append(x.sum()))(X, results)


def test_a_tracer_that_escapes_cannot_be_used():
    kept = []
    fusefold.jit(lambda x: kept.append(x))(X)
    for use in (lambda: kept[0] + 1, lambda: np.sum(kept[0]), lambda: fusefold.jit(lambda x: x + kept[0])(X)):
        with pytest.raises(fusefold.UnsupportedError, match="outside the call"):
            use()


def test_traces_are_bounded_and_go_with_their_function():
    fused, traces = counting(lambda x, n: x + n)
    for n in [*range(300), 299, 0]:
        fused(X, n)
    assert len(traces) == 301

    def make():
        table = np.ones(6)
        recursive = fusefold.jit(lambda x, n: recursive(x * table, n - 1) if n else x)
        recursive(X, 2)
        return weakref.ref(table)

    table = make()
    gc.collect()
    assert table() is None


def test_a_reducer_of_ones_own_in_order_by_key_and_running():
    latest = fusefold.Reducer(np.nan, lambda x: x, lambda a, b: np.where(np.isnan(b), a, b), ordered=True)
    x, keys = np.array([3, np.nan, 7, np.nan, 5, np.nan]), np.array([0, 0, 1, 1, 0, 1])
    assert latest(x) == 5 and latest.scan(x).tolist() == [3, 3, 7, 7, 5, 5]
    assert_same(fusefold.jit(lambda x: latest.scan(x.reshape(2, 3), axis=1)[:, -1])(x), np.array([7.0, 5.0]))
    assert fusefold.Reducer(0, lambda x: np.isnan(x) * 1, lambda a, b: a + b)(x, by=keys, size=3).tolist() == [1, 2, 0]


def test_each_size_that_the_data_knows_gets_its_own_answer():
    keys, mask = np.array([1, 7, 0, 7, 9]), np.array([True, True, False, True, False])
    agrees(lambda k, m: (np.bincount(k[m]), np.diff(k[m]), np.unique(k[m], return_counts=True)), keys, mask)


def test_results_that_rest_on_such_a_size_unpack_and_keep_their_form():
    def statistics(k):
        low, high = np.percentile(np.bincount(k), [25, 75])
        counts, edges = np.histogram(k, np.arange(k.max() + 2))
        halves = np.split(np.bincount(k), 2)
        return high - low, counts, edges, halves, [half.sum() for half in halves], np.histogram(k, np.unique(k))

    agrees(statistics, np.array([1, 2, 2, 5]))


def test_a_length_that_only_the_data_knows_is_never_assumed():
    @fusefold.jit
    def pair(k):
        first, second = np.unique(k)
        return second - first

    assert pair(np.array([7, 3, 7])) == 4
    with pytest.raises(ValueError, match="first, second"):
        pair(np.array([7, 3, 5]))
    with pytest.raises(fusefold.UnsupportedError, match="length only the data knows"):
        fusefold.jit(lambda k: np.unstack(np.bincount(k)))(np.array([1, 2]))


def test_the_parts_of_a_complex_array_can_be_assigned():
    def turn(z, x):
        z.imag *= 2
        z.real = x

    agrees(turn, np.array([1 + 2j, 3 - 1j]), np.array([5.0, 6.0]))
    with pytest.raises(fusefold.UnsupportedError, match="`shape` of an array cannot be set"):
        fusefold.jit(lambda x: setattr(x, "shape", (1, 2)))(np.ones(2))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u8", "f4", "f8"])
def test_many_values_of_isin_are_hashed(dtype):
    rng = np.random.default_rng(1)
    # Wide integers differ only in their high words.
    x, values = (rng.integers(-30_000, 30_000, count) << (40 if dtype[1] == "8" else 0) for count in (70_001, 20_000))
    x, values = x.astype(dtype), values.astype(dtype)
    if x.dtype.kind == "f":
        x[:3], values[:3] = [0.0, np.nan, np.inf], [np.nan, -0.0, np.inf]
    agrees(
        lambda x, v: (np.isin(x, v), np.isin(x[x > 0], v[v < 99], invert=True).sum(), np.isin(x, v[v != v])), x, values
    )


def test_a_reducer_of_ones_own():
    runner_up = fusefold.Reducer(
        identity=(-np.inf, -np.inf),
        lift=lambda x: (x, -np.inf),
        merge=lambda a, b: (np.maximum(a[0], b[0]), np.maximum(np.minimum(a[0], b[0]), np.maximum(a[1], b[1]))),
        finish=lambda state: state[1],
    )
    assert_same(runner_up(X, axis=1), np.sort(X)[:, -2])
    gap = fusefold.jit(lambda x: x.max(0) - runner_up(x, axis=0))
    assert_same(gap(X), np.diff(np.sort(X, 0), axis=0)[-1])
    assert gap.explain(X).passes == 1
    inner = fusefold.Reducer(0, lambda x, y: np.float64(x) * y, lambda a, b: a + b)
    assert_same(inner(X, TABLE), np.sum(X * TABLE))
    with pytest.raises(TypeError, match="`merge` gives 1 values, not 2"):
        fusefold.Reducer((0, 0), lambda x: (x, 1), lambda a, b: a[0] + b[0], lambda state: state[0])
