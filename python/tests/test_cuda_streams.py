"""Order, lifetimes and graphs on CUDA. Each test holds a stream back, so work out of order gives a wrong answer."""

import contextlib
import gc
import sys

import numpy as np
import pytest
from frameworks import framework

import fusefold

SIZE = 1 << 20
# About 0.1 s.
CYCLES = 200_000_000


@fusefold.jit
def doubled(x):
    return 2 * x, x.max()


class Torch:
    def __init__(self):
        self.xp = framework("torch-cuda").module
        self.cuda = self.xp.cuda
        self.wait, self.allocated = self.cuda.synchronize, self.cuda.memory_allocated

    def full(self, value):
        return self.xp.full((SIZE,), float(value), device="cuda")

    def side_stream(self):
        return self.cuda.stream(self.cuda.Stream())

    def hold_back(self):
        self.cuda._sleep(CYCLES)

    def is_idle(self):
        return self.cuda.current_stream().query()

    def capture(self, work):
        graph = self.cuda.CUDAGraph()
        with self.cuda.graph(graph):
            results = work()
        return results, graph.replay


class CuPy:
    def __init__(self):
        self.xp = framework("cupy-cuda").module
        self.cuda = self.xp.cuda
        self.wait, self.allocated = self.cuda.runtime.deviceSynchronize, self.xp.get_default_memory_pool().used_bytes
        source = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;) {} }'
        self.spin = self.xp.RawKernel(source, "spin")

    def full(self, value):
        return self.xp.full(SIZE, value, "float32")

    def side_stream(self):
        return self.cuda.Stream(non_blocking=True)

    def hold_back(self):
        self.spin((1,), (1,), (np.int64(CYCLES),))

    def is_idle(self):
        return self.cuda.get_current_stream().done

    def capture(self, work):
        with self.side_stream() as stream:
            stream.begin_capture()
            try:
                results = work()
            finally:
                graph = stream.end_capture()
        return results, graph.launch


@pytest.fixture(params=[Torch, CuPy])
def on(request):
    on = request.param()
    # Loading a kernel may wait for the device, so each is used once before anything is held back.
    x = on.full(0)
    x += 1
    on.hold_back(), doubled(x), float((x + 1).min()), on.wait()
    return on


@pytest.mark.parametrize("stream", ["default", "side"])
def test_work_is_in_order_with_the_frameworks_and_is_not_waited_for(on, stream):
    with on.side_stream() if stream == "side" else contextlib.nullcontext():
        x = on.full(0)
        # So that the allocator need not call the driver below, which may wait.
        doubled(x)[0] + 1, on.wait()
        on.hold_back()
        x += 1
        twice, top = doubled(x)
        was_idle = on.is_idle()
        after = twice + 1
        x += 1
        assert (float(after.min()), float(top)) == (3, 1), "the call ran out of order"
        assert not was_idle, "the call waited for the stream"


def test_an_input_outlives_its_use_on_a_side_stream(on):
    x = on.full(1)
    on.wait()
    side = on.side_stream()
    with side:
        on.hold_back()
        twice, _ = doubled(x)
    del x
    # If the memory were free, one of these would take it and overwrite it at once.
    others = [on.full(100) for _ in range(8)]
    on.wait()
    assert (float(twice.min()), float(twice.max()), len(others)) == (2, 2, 8)


def test_a_graph_replays_the_call(on):
    x = on.full(1)
    on.wait()
    # Its first call, with its tracing, its compiling and the upload of its constant, is within the capture.
    fused = fusefold.jit(lambda x: (x * np.hanning(SIZE + 1)[:-1].astype(np.float32) + x.sum()).max())
    (top, (twice, _)), replay = on.capture(lambda: (fused(x), doubled(x)))
    for value in (2, 3):
        x += 1
        on.wait(), replay(), on.wait()
        assert (float(top), float(twice.min())) == (value * (SIZE + 1), 2 * value)


def test_repeated_calls_leak_nothing(on):
    x, device = on.full(1)[:1000], fusefold.Device("cuda:0")

    def held():
        for _ in range(3000):
            doubled(x)
        with side:
            for _ in range(3000):
                doubled(x)
        on.wait(), device.wait(), gc.collect()
        return on.allocated(), device.counters()["held_bytes"], sys.getrefcount(x)

    side = on.side_stream()
    assert held() == held()


def test_arrays_on_two_devices_are_refused(on):
    x = on.full(1)
    with pytest.raises(ValueError, match="two devices"):
        fusefold.add(x, np.ones(SIZE, np.float32))
    with pytest.raises(ValueError, match="not on the device named"):
        fusefold.sum(x, device="cpu")


def test_two_frameworks_are_refused():
    with pytest.raises(TypeError, match="two frameworks"):
        fusefold.add(Torch().full(1), CuPy().full(1))


def test_a_fault_in_the_data_is_raised_by_its_call(on):
    x, lookup = on.full(1), fusefold.jit(lambda x, at: x[at.astype(int)].max())
    with pytest.raises(IndexError, match=f"(?s){SIZE}.*test_cuda_streams.py"):
        lookup(x, on.full(SIZE))
    good = on.full(5)
    assert float(lookup(x, good)) == 1
    on.hold_back()
    top = lookup(x, good, check=False)
    assert not on.is_idle() and float(top) == 1
    top, replay = on.capture(lambda: lookup(x, good))
    replay(), on.wait()
    assert float(top) == 1


@pytest.fixture
def jax():
    return framework("jax-cuda").module


def test_the_call_comes_after_jaxs_work(jax):
    @jax.jit
    def slowly(value, eye):
        """About 50 ms of products that change nothing."""
        x = jax.numpy.full(eye.shape, value)
        for _ in range(8):
            x = jax.numpy.matmul(x, eye, precision="highest")
        return x

    eye, were_ready = jax.numpy.eye(6000), []
    for value in (1.0, 2.0, 3.0):
        twice, top = doubled(slowly(value, eye))
        were_ready.append(twice.is_ready())
        assert (float(twice.min()), float(top)) == (2 * value, value), "the call ran out of order"
    assert not all(were_ready[1:]), "the call waited for its input"


def test_jaxs_work_comes_after_the_call_and_its_input_outlives_it(jax):
    # About 50 ms for each call.
    pairs = fusefold.jit(lambda x: np.maximum(x[:, None] * 2, np.sin(x[:, None] + x)).max(1))
    for value in (1.0, 2.0, 3.0):
        x = jax.numpy.full(1 << 18, value)
        result = pairs(x)
        del x
        others = [jax.numpy.full(1 << 18, 100.0) for _ in range(8)]
        after = result + 1
        assert (float(after.min()), float(after.max()), len(others)) == (2 * value + 1, 2 * value + 1, 8)


def test_repeated_calls_on_jax_leak_nothing(jax):
    x, device = jax.numpy.ones(1000), fusefold.Device("cuda:0")

    def held():
        for _ in range(500):
            jax.block_until_ready(doubled(x))
        device.wait(), gc.collect()
        return x.device.memory_stats()["bytes_in_use"]

    before = held()
    # A call that leaked would add 4 KB.
    assert held() - before < 100_000
