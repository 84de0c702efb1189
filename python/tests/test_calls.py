"""NumPy's arrays in and out, text, settings, and fusefold's own tensors."""

import concurrent.futures
import gc
import multiprocessing
import pickle
import re
import runpy
import sys
import threading
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from common import agrees, assert_same

import fusefold

ROOT = Path(__file__).parents[2]


@fusefold.jit
def summary(x):
    return x.mean(), abs(x).argmax()


def relax(inner, left, right):
    inner += 0.5 * (left + right)
    return left.sum()


def packed(values):
    """A field of a packed record, so neither its address nor its stride is aligned."""
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def test_any_strides_are_read_and_updated(rng):
    def body(x):
        x *= 2
        return x, x.sum(0)

    fused, whole = fusefold.jit(body), rng.normal(size=(6, 8))
    for view in (lambda a: a[::-2, 1::3], lambda a: a.T, lambda a: a[:0], lambda a: a[:, 3], packed):
        ours, theirs = whole.copy(), whole.copy()
        x = view(ours)
        got = fused(x)
        assert got[0] is x or not x.size
        assert_same((got, ours), (body(view(theirs)), theirs))


def test_arrays_that_overlap_see_each_others_updates(rng):
    ours = rng.normal(size=50)
    theirs = ours.copy()
    assert_same(fusefold.jit(relax)(ours[1:-1], ours[:-2], ours[2:]), relax(theirs[1:-1], theirs[:-2], theirs[2:]))
    assert_same(ours, theirs)


def test_a_repeated_call_notices_all_that_has_changed(rng):
    def text(x, y, n):
        return fusefold.evaluate("x += y * n; sum(x * y)", y=y, n=n, x=x)

    def in_numpy(x, y, n):
        x += y * n
        return np.sum(x * y)

    ours = rng.normal(size=40)
    theirs = ours.copy()
    apart = np.s_[:8], np.s_[20:28]
    calls = [(*apart, 1), (*apart, 1), (*apart, 2), (*apart, 0.5), (*apart, 0.25), (np.s_[1:9], np.s_[20:28], 1)]
    calls += [(np.s_[:8], np.s_[2:10], 1), (np.s_[:8], np.s_[:8], 1), (np.s_[:16:2], np.s_[20:28], 1), (*apart, 1)]
    for x, y, n in calls:
        assert_same((text(ours[x], ours[y], n), ours), (in_numpy(theirs[x], theirs[y], n), theirs))
    ours.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        text(ours[:8], ours[20:28], 1)


def test_a_size_that_the_data_decides_is_found_in_each_call():
    for count in (fusefold.bincount, lambda keys: fusefold.evaluate("bincount(k)", k=keys)):
        for top in (3, 3, 1, 7):
            keys = np.array([0, top, 1])
            assert_same(count(keys), np.bincount(keys))


def test_a_read_only_array_is_never_written(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5.0))
    for x in (np.load(tmp_path / "x.npy", mmap_mode="r"), np.broadcast_to(np.arange(5.0), (1, 5))):
        assert fusefold.sum(x) == 10
        for call in (lambda x: fusefold.evaluate("x += 1", x=x), lambda x: fusefold.evaluate("-x", x=x + 0, out=x)):
            with pytest.raises(ValueError, match="read-only"):
                call(x)
        assert x.sum() == 10


def test_results_are_numpys_own_and_do_not_share_memory():
    assert type(fusefold.sum(np.ones(3, np.float32))) is np.float32
    for size in (3, 100_000):
        x = np.ones(size)
        first, second = fusefold.evaluate("x * 2", x=x), fusefold.evaluate("x * 3", x=x)
        assert type(first) is np.ndarray and first.flags.writeable and first.flags.c_contiguous
        first += 1
        view = first[1:]
        del first
        fusefold.evaluate("x * 5", x=x)
        assert (view == 3).all() and (second == 3).all()


def test_bfloat16_and_bytes_that_are_true():
    x = np.array([1, 2.5], ml_dtypes.bfloat16)
    doubled = fusefold.jit(lambda x: (x * 2).astype(x.dtype))(x)
    assert doubled.dtype == x.dtype and doubled.tolist() == [2, 5]
    assert fusefold.sum(np.array([0, 2, 255], np.uint8).view(bool)) == 2


def test_out(rng):
    x, wide = rng.normal(size=(3, 4)), np.zeros((3, 8))
    target = wide[:, ::-2]
    assert fusefold.jit(lambda x: x + 1)(x, out=target) is target
    assert_same((target, wide[:, ::2]), (x + 1, np.zeros((3, 4))))
    low, high = np.empty(4), packed(np.empty(4))
    fusefold.evaluate("divmod(x[0], 0.3)", x=x, out=(low, high))
    assert_same((low, high), divmod(x[0], 0.3))
    want = x[::-1] * 2
    assert_same(fusefold.evaluate("x * 2", x=x[::-1], out=x), want)
    narrow = np.empty(3, np.float32)
    assert fusefold.sum(x, axis=1, out=narrow) is narrow
    assert_same(narrow, x.sum(1).astype(np.float32))
    for out, error in (
        (np.empty(3), ValueError),
        (np.empty((3, 4), int), TypeError),
        ((x, x), ValueError),
        (1, TypeError),
    ):
        with pytest.raises(error, match="`out`"):
            fusefold.evaluate("x + 1", x=x, out=out)


def test_text():
    x = np.arange(6.0).reshape(2, 3)
    outputs = fusefold.evaluate("lo = min(x, axis=n); hi = max(x) * a", x=x, n=1, a=0.5, unused="anything")
    assert outputs._fields == ("lo", "hi") and outputs.lo.tolist() == [0, 3] and outputs.hi == 2.5
    assert pickle.loads(pickle.dumps(outputs)).hi == 2.5
    assert fusefold.evaluate("device * out + text", device=2, out=[1, 2], text=np.int8(1)).tolist() == [3, 5]
    assert fusefold.evaluate("x.astype(float32) / i", x=x, i=np.arange(1, 4), float32=True).dtype == np.float32


class Frame:
    def __array__(self):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (np.array([1, "a"], object), "object"),
        (np.arange(3, dtype=">f4"), "byte order"),
        (np.array(["a"]), "U1"),
        (np.zeros(2, "M8[s]"), "datetime64"),
        (np.zeros(2, ml_dtypes.float8_e5m2), "float8_e5m2"),
        (np.zeros(2, np.longdouble), "float128"),
        (np.zeros((2, 2)).view(np.matrix), "matrix"),
        (Frame(), "Frame"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(x, words):
    summary(np.zeros(2))
    for call in (summary, lambda x: fusefold.evaluate("sum(x)", x=x), lambda x: fusefold.jit(lambda: x + 1)()):
        with pytest.raises(TypeError, match=words):
            call(x)


@pytest.mark.parametrize(
    ("text", "keywords", "error", "words"),
    [
        ("sum(x", {}, ValueError, "sum(x"),
        ("fft(x)", {}, ValueError, "`fft`"),
        ("x + y", {}, ValueError, "`y`"),
        ("x + y", {"y": None}, TypeError, "`y`"),
        ("x + x[1:]", {}, ValueError, "(3,) and (2,)"),
        ("x << 1", {}, TypeError, "float64"),
        ("x[3]", {}, IndexError, "index 3"),
        ("x * ones((10**6, 10**7, 1))", {}, MemoryError, "`result`"),
        ("x", {"device": "tpu"}, RuntimeError, "`tpu`"),
        ("x", {"float32": "yes"}, TypeError, "`float32`"),
        ("x", {"schedule": {"size": 1}}, ValueError, "size"),
    ],
)
def test_mistakes_raise_the_usual_exceptions(text, keywords, error, words):
    with pytest.raises(error, match=re.escape(words)):
        fusefold.evaluate(text, x=np.zeros(3), **keywords)


def test_every_function_of_the_table_is_in_the_package():
    assert {"sum", "logsumexp", "where"} <= set(dir(fusefold)) and not hasattr(fusefold, "isinstance")
    assert fusefold.std.__doc__.startswith("std(a, axis=...") and "standard deviation" in fusefold.std.__doc__
    assert pickle.loads(pickle.dumps(fusefold.std)) is fusefold.std
    assert fusefold.shape(fusefold.arange(4)) == (4,) and fusefold.mean([1, 2.0]) == 1.5


def test_reports_and_settings(rng):
    x = rng.normal(size=1000).astype(np.float32)
    assert "1 pass" in str(summary.explain(x)) and summary.explain(x)["stages"][0]["description"]
    export = summary.emit("wgsl", x, schedule={"local_size": 32})
    assert "@workgroup_size(32)" in export.source and [it["name"] for it in export.inputs] == ["x"]
    cancelling = np.array([1e8, 1, -1e8, 0.25], np.float32)
    assert fusefold.jit(np.sum, reproducible=True)(cancelling) == 1.25
    narrow = fusefold.jit(lambda x: np.mean(x > 0) * np.hanning(40) / np.sqrt(2) * np.arange(40.0))
    assert (narrow(x).dtype, narrow(x, float32=True).dtype) == (np.float64, np.float32)
    with pytest.raises(TypeError, match="`speed`"):
        fusefold.jit(np.sum, speed=1)


def test_numpys_arrays_on_a_named_device(gpu, rng):
    x = rng.normal(size=(5, 40)).astype(np.float32)
    weights = np.ones(40, np.float32)
    fused = agrees(lambda x: (x * weights * np.hanning(40).astype(np.float32)).sum(1), x[::-1], device=gpu)
    assert gpu.name in fused.explain(x).device and fused.tune(x, budget=0.05).stages
    ours, theirs, out = x[0].copy(), x[0].copy(), np.empty((), np.float32)
    fusefold.jit(relax, device=gpu.name)(ours[1:-1], ours[:-2], ours[2:], out=out)
    assert_same((out, ours), (relax(theirs[1:-1], theirs[:-2], theirs[2:]), theirs))


def test_tensors_stay_on_their_device(gpu):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    t = fusefold.tensor(x, gpu.name)
    mean, at = summary(t)
    assert isinstance(mean, fusefold.Tensor) and mean.device == gpu and (float(mean), int(at)) == (5.5, 11)
    for array in (t, x):
        array[1][2] = -1
        array.T[0] += np.float32(2) * array.max(1)
        array.reshape(-1)[-1] = 0
    assert_same((t.numpy(), np.asarray(np.sum(t * 2, axis=0))), (x, np.sum(x * 2, axis=0)))
    assert (t.shape, t.dtype, len(t), f"{t[0, 1]:.1f}") == ((3, 4), np.float32, 3, "1.0")
    assert_same(fusefold.add(t, x, device=gpu).numpy(), x + x)
    for other in (x, fusefold.tensor(x, "cpu")):
        with pytest.raises(ValueError, match="two devices"):
            t + other
    with pytest.raises(ValueError, match="not on the device named"):
        summary(t, device="cpu")


def test_a_mapped_array_streams_through_a_small_device(gpu, rng, tmp_path):
    np.save(tmp_path / "x.npy", rng.normal(size=(4000, 100)).astype(np.float32))
    x, small = np.load(tmp_path / "x.npy", mmap_mode="r"), fusefold.Device(gpu.name, memory_cap=500_000)
    want = summary.__wrapped__(np.array(x))
    assert_same(summary(x, device=small), want)
    assert_same(summary.stream(x, devices=[small, "cpu"]), want)
    assert 0 < small.counters()["peak_bytes"] <= 500_000


def test_threads_share_a_function(rng):
    arrays = [rng.normal(size=size) for size in (10, 20, 300_000)] * 40
    fused = fusefold.jit(lambda x: (x * np.arange(len(x))).std())
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(fused, arrays)), list(map(fused.__wrapped__, arrays)))


def test_other_threads_run_during_a_call():
    x, started, seen = np.zeros(2000), threading.Event(), []
    pairs = fusefold.jit(lambda x: np.exp(x[:, None] - x).sum())
    pairs(x)
    other = threading.Thread(target=lambda: started.wait() and seen.append(None))
    other.start()
    interval = sys.getswitchinterval()
    # Only a thread that gives up the GIL now lets another run.
    sys.setswitchinterval(1000)
    try:
        started.set()
        assert any(pairs(x) and seen for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes(method, rng):
    arrays = [rng.normal(size=300_000) for _ in range(2)]
    want = list(map(summary, arrays))
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(summary, arrays).get(60) == want
        assert pool.map_async(fusefold.jit(np.max, device="cpu"), arrays).get(60) == list(map(np.max, arrays))


def test_repeated_calls_leak_nothing():
    x, out = np.ones((4, 5000)), np.empty(5000)
    fused, device = fusefold.jit(lambda x, a: {"sum": x[0, :3].sum() * a, "row": x[0]}), fusefold.Device("cpu")

    def held():
        for at in range(300):
            fused(x, at / 2), fusefold.evaluate("a = x[0]; b = x[0, 0]", x=x), fusefold.negative(x[0], out=out)
        gc.collect()
        counts = [sys.getrefcount(it) for it in (x, out, x.dtype)]
        return counts, device.counters()["held_bytes"], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held(), held()
    finally:
        tracemalloc.stop()
    assert before[:2] == after[:2] and after[2] - before[2] < 3000


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_python_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(block for block in blocks if "import torch" not in block), {"__name__": "manual"})


def test_the_example_agrees_with_numpy(capsys):
    runpy.run_path(str(ROOT / "examples/gray_scott.py"))["main"]("40", "5")
    assert capsys.readouterr().out.count("mass") == 2
