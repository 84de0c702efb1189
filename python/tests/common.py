import copy

import numpy as np

import fusefold


def assert_same(got, want):
    """The same structure, types and shapes, and values that are close."""
    if isinstance(want, tuple | list | dict):
        assert type(got) is type(want) and len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_same(got[key], want[key])
    elif isinstance(want, np.ndarray | np.generic | float):
        want = np.asarray(want)
        assert (np.asarray(got).dtype, np.shape(got)) == (want.dtype, want.shape)
        tolerance = 1e-5 if want.dtype.kind in "fc" else 0
        np.testing.assert_allclose(np.asarray(got), want, rtol=tolerance, atol=tolerance)
    else:
        assert got == want


def agrees(function, *args, **settings):
    """Checks that it gives what NumPy does and leaves its arguments as NumPy does, when traced and when repeated."""
    fused = fusefold.jit(function, **settings)
    for _ in range(2):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert_same(fused(*ours), function(*theirs))
        assert_same(ours, theirs)
    return fused
