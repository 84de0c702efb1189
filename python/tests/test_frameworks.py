"""The arrays of PyTorch, CuPy and JAX, on the CPU and on CUDA."""

import ml_dtypes
import numpy as np
import pytest
from common import assert_same
from frameworks import NAMES, framework

import fusefold

X = np.random.default_rng(3).normal(size=(5, 40)).astype(np.float32)


@pytest.fixture(params=NAMES)
def on(request):
    return framework(request.param)


@pytest.fixture(params=["torch-cpu", "torch-cuda"])
def torch_on(request):
    return framework(request.param)


@fusefold.jit
def normalise(x, scale):
    return (x - x.mean(1, keepdims=True)) * scale, abs(x).max()


def test_results_are_of_the_callers_kind_and_on_its_device(on):
    x = on.array(X)
    for scale in (2.0, np.float32(-1), np.array(3, np.float32)):
        results = normalise(x, scale)
        assert [(type(it), on.place(it)) for it in results] == [(type(x), on.place(x))] * 2
        assert_same(tuple(map(on.numpy, results)), normalise.__wrapped__(X, scale))
    quotient, rest = fusefold.evaluate("divmod(x, 0.5)", x=x)
    assert_same((on.numpy(quotient), on.numpy(rest)), divmod(X, 0.5))
    assert on.numpy(fusefold.argmax(x)) == X.argmax() and normalise.explain(x, 1.0).stages


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "float16", "complex64", "int8", "uint8", "int32", "bool"])
def test_types(on, dtype):
    values = (np.arange(21).reshape(3, 7) % 4).astype(dtype)
    got = on.numpy(fusefold.jit(lambda x: (x * x).astype(x.dtype).T)(on.array(values)))
    assert got.dtype == values.dtype and np.array_equal(got, (values * values).T)


def test_views_and_empty_arrays(on):
    views = [lambda x: x.T, lambda x: x[1:, 3::2], lambda x: x[2, 1], lambda x: x[:0], lambda x: x[:, None][:, :, 1:]]
    for view in views + [lambda x: x[::-1, ::-3]] * (on.module.__name__ != "torch"):
        got = fusefold.evaluate("a = x + 1; b = sum(x)", x=view(on.array(X)))
        assert_same(tuple(map(on.numpy, got)), (view(X) + 1, view(X).sum()))


def test_gathers_keys_ranks_and_scans(on):
    def summary(x, keys):
        large = x[x > np.median(x)]
        return x[0, keys].cumsum(), np.bincount(keys, x[1]).astype(x.dtype), np.diff(large).max()

    keys, fused = np.arange(40, dtype=np.int32) % 7, fusefold.jit(summary)
    for own in (keys, keys // 2):
        assert_same(tuple(map(on.numpy, fused(on.array(X), on.array(own)))), summary(X, own))
    with pytest.raises(IndexError, match="40"):
        fusefold.take(on.array(X[0]), on.array(keys * 0 + 40))


def test_constants_and_what_is_closed_over(on):
    weights, bias = np.ones(40, np.float32), on.array(X[0])
    fused = fusefold.jit(lambda x: x * np.hanning(40).astype(np.float32) * weights + bias)
    for _ in range(2):
        weights *= 2
        assert_same(on.numpy(fused(on.array(X))), X * np.hanning(40).astype(np.float32) * weights + X[0])


def test_updates_and_out(on):
    def shift(left, right):
        left += right
        return left

    x, want, out = on.array(X), X.copy(), on.array(X * 0)
    if not on.is_mutable:
        for call in (lambda: fusefold.jit(shift)(x, x), lambda: fusefold.evaluate("-x", x=x, out=out)):
            with pytest.raises(ValueError, match="read-only"):
                call()
    else:
        left = x[1:]
        assert fusefold.jit(shift)(left, x[:-1]) is left
        shift(want[1:], want[:-1])
        assert fusefold.evaluate("-x", x=x, out=out) is out
        assert_same(on.numpy(out), -want)
    assert_same(on.numpy(x), want)


def test_arrays_on_the_cpu_can_run_on_a_named_device(gpu):
    on = framework("jax-cpu")
    x = on.array(X)
    results = normalise(x, 2.0, device=gpu)
    assert type(results[0]) is type(x)
    assert_same(tuple(map(on.numpy, results)), normalise.__wrapped__(X, 2.0))


def test_jax_transformations_are_refused_and_its_width_is_followed():
    jax = framework("jax-cpu").module
    with pytest.raises(fusefold.UnsupportedError, match="jax.jit"):
        jax.jit(lambda x: fusefold.sum(x))(X)
    x = framework("jax-cpu").array(X)
    assert fusefold.argmax(x).dtype == np.int32
    with jax.enable_x64(True):
        assert fusefold.argmax(x).dtype == np.int64


def test_tensors_that_would_be_misread_are_refused(torch_on):
    torch, x = torch_on.module, torch_on.array(X)
    z, leaf = torch.complex(x, x), x.clone().requires_grad_()
    fusefold.sum(x)
    refused = [(leaf, "requires_grad"), (z.conj(), "conjugated"), (z.conj().imag, "negated"), (x.to_sparse(), "sparse")]
    for tensor, words in [*refused, (x.to("meta"), "meta"), (x.to(torch.float8_e5m2), "float8_e5m2")]:
        with pytest.raises(TypeError, match=words):
            fusefold.sum(tensor)
    with torch.no_grad():
        assert_same(torch_on.numpy(fusefold.sum(torch.nn.Parameter(x))), X.sum())
    with pytest.raises(MemoryError):
        fusefold.evaluate("x * ones((10**6, 10**6, 1, 1), float32)", x=x)


def test_autograd_notices_an_update(torch_on):
    x = torch_on.array(X)
    loss = (x.clone().requires_grad_() * x).sum()
    fusefold.evaluate("x += 1", x=x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with torch_on.module.inference_mode():
        assert_same(torch_on.numpy(fusefold.evaluate("x += 1", x=torch_on.array(X))), X + 1)


def test_inside_torch_compile(torch_on):
    torch = torch_on.module
    centre = fusefold.jit(lambda x, a: {"z": (x - np.mean(np.asarray(x), 0)) * a})

    def model(x, a):
        y = centre(x.sin(), a)["z"] + 1
        low, high = fusefold.evaluate("low = min(y); high = max(y)", y=y)
        fusefold.evaluate("y *= 2", y=y)
        return y * low + high + fusefold.sum(y)

    # This backend traces and rewrites as the default does, but calls no compiler, which takes many seconds.
    compiled = torch.compile(model, backend="aot_eager")
    for x, a in ((X, 2.0), (X + 1, 3.0), (X[1:], 2.0)):
        torch.testing.assert_close(compiled(torch_on.array(x), a), model(torch_on.array(x), a))
