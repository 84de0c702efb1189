"""The functions that are fusefold's own, in NumPy."""

import numpy as np
import scipy.special


def topk(x, k, axis, largest):
    if k > x.shape[axis]:
        raise ValueError("k is too large")
    # Ranks among the distinct values can be negated in any type, and NaN has the highest.
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    best = np.argsort(-ranks if largest else ranks, axis, stable=True).take(range(k), axis)
    return np.take_along_axis(x, best, axis), best


def linear_scan(a, b, axis):
    a, b = (np.moveaxis(it, axis, 0) for it in np.broadcast_arrays(a, b))
    y = b.astype(np.result_type(a, b))
    for t in range(1, len(y)):
        y[t] += a[t] * y[t - 1]
    return np.moveaxis(y, 0, axis)


def identity(name, dtype):
    """What an empty key gives, where NumPy refuses an empty array."""
    if name.startswith("arg"):
        return -1
    if dtype.kind == "f":
        return np.nan if name.startswith("nan") else np.inf if name == "min" else -np.inf
    ends = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return ends[name.endswith("min")]


def by_key(name):
    reduce = getattr(np, name, None) or getattr(scipy.special, name)

    def reduction(a, by, size=None, axis=None, where=True):
        """Along axis 0, or all."""
        if axis is None:
            a, by, where = (it.ravel() for it in np.broadcast_arrays(a, by, where))
        size = int(by.max()) + 1 if size is None and by.size else size or 0
        results = np.empty((size, *a.shape[1:]), np.asarray(reduce(np.ones(1, a.dtype), axis=0)).dtype)
        for key in range(size):
            members = np.flatnonzero((by == key) & where)
            if len(members) == 0 and name.endswith(("min", "max", "exp")):
                results[key] = identity(name, a.dtype)
            else:
                found = reduce(a[members], axis=0)
                results[key] = members[found] if name.startswith("arg") else found
        return results

    return reduction


def names(case):
    """Those that a case may call."""
    if "by=" in case:
        reductions = "sum prod mean var std min max argmin argmax any all count_nonzero nansum nanmean nanmax logsumexp"
        return {name: by_key(name) for name in reductions.split()}
    return {
        "sqnorm": lambda a, **axes: np.sum(a * a, **axes),
        "rms": lambda a, **axes: np.sqrt(np.mean(a * a, **axes)),
        "topk": topk,
        "linear_scan": linear_scan,
    }
