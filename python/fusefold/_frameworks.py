"""What the extension needs of each framework that owns arrays. None is imported unless the user has imported it."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._errors import UnsupportedError

Shape = tuple[int, ...]
# The first element's address, the type's name, the shape, the strides in elements, and the CUDA device if there is one.
Elements = tuple[int, str, Any, Any, int | None]
# Those, and what must be held until a GPU is done with them. That is nothing where memory is freed in stream order.
Located = tuple[Elements, object]

DLPACK_CUDA = 2


class Adapter:
    name: str
    mutable = True
    shortcuts: tuple[Any, ...] | None = None

    def locate(self, array: Any) -> Located:
        raise NotImplementedError

    def stream(self, ordinal: int) -> int:
        """The stream for work on this CUDA device."""
        raise NotImplementedError

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        raise NotImplementedError

    def share(self, array: Any) -> None:
        """Work on the array is about to go on a stream other than the default."""

    def finish(self, array: Any) -> Any:
        """The result that a new array is, now that the work that fills it is enqueued."""
        return array

    def updated(self, array: Any) -> None:
        """The array has been written to."""


class Torch(Adapter):
    name = "PyTorch"

    def __init__(self) -> None:
        import torch

        self.torch = torch
        allocators = torch._C._dynamo.guards
        if hasattr(allocators, "_empty_strided_cuda"):
            self.shortcuts = (
                torch.empty(0, device="cpu"),
                [getattr(torch, name) for name in _core.DTYPES],
                allocators._empty_strided_cpu,
                allocators._empty_strided_cuda,
                getattr(torch._C, "_cuda_getDevice", None),
            )

    def locate(self, array: Any) -> Located:
        torch, device = self.torch, array.device
        if array.requires_grad and torch.is_grad_enabled():
            why = "fusefold computes no gradients, and this tensor has `requires_grad` set"
            raise UnsupportedError(f"{why}: use `.detach()` or `torch.no_grad()`")
        if array.is_conj() or array.is_neg():
            raise UnsupportedError("this tensor is conjugated or negated lazily: use `.resolve_conj().resolve_neg()`")
        if array.layout != torch.strided or array.is_nested:
            raise UnsupportedError("fusefold takes no sparse or nested tensor")
        if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
            raise UnsupportedError(f"fusefold takes PyTorch's tensors on the CPU or CUDA, not on {device}")
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise UnsupportedError(f"a {type(array).__name__} gives operations a meaning of its own")
        dtype, ordinal = str(array.dtype).removeprefix("torch."), device.index if device.type == "cuda" else None
        return (array.data_ptr(), dtype, array.shape, array.stride(), ordinal), None

    def stream(self, ordinal: int) -> int:
        return int(self.torch.cuda.current_stream(ordinal).cuda_stream)

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        try:
            return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=like.device)
        except RuntimeError as error:
            if "memory" in str(error):
                raise MemoryError(str(error)) from error
            raise

    def share(self, array: Any) -> None:
        array.record_stream(self.torch.cuda.current_stream(array.device))

    def updated(self, array: Any) -> None:
        # Autograd then notices if it had saved the old values.
        if not array.is_inference():
            self.torch.autograd.graph.increment_version(array)


class CuPy(Adapter):
    name = "CuPy"

    def __init__(self) -> None:
        import cupy

        self.cupy = cupy

    def locate(self, array: Any) -> Located:
        memory, shape, size = array.data, array.shape, array.itemsize
        if any(stride % size and extent > 1 for stride, extent in zip(array.strides, shape, strict=True)):
            raise UnsupportedError("the strides of this CuPy array are not whole elements")
        # An empty array's memory is on no device.
        ordinal = memory.device_id if memory.device_id >= 0 else self.cupy.cuda.runtime.getDevice()
        elements = (memory.ptr, array.dtype.name, shape, [stride // size for stride in array.strides], ordinal)
        # CuPy's pool has no way to hear that memory is in use on another stream than it was allocated on.
        return elements, array if self.stream(ordinal) else None

    def stream(self, ordinal: int) -> int:
        return int(self.cupy.cuda.get_current_stream(ordinal).ptr)

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        if like.data.device_id in (-1, self.cupy.cuda.runtime.getDevice()):
            return self.cupy.empty(shape, numpy_dtype(dtype))
        with like.device:
            return self.cupy.empty(shape, numpy_dtype(dtype))


class Jax(Adapter):
    """JAX has no current stream. So the work goes on ours, and DLPack's events order it with JAX's both ways."""

    name = "JAX"
    mutable = False

    def __init__(self) -> None:
        import jax

        self.jax = jax

    def locate(self, array: Any) -> Located:
        if len(array.devices()) > 1:
            raise UnsupportedError("fusefold takes no JAX array that is on several devices")
        kind, ordinal = array.__dlpack_device__()
        capsule = array.__dlpack__(stream=self.stream(ordinal) if kind == DLPACK_CUDA else None)
        return _core.unpack(capsule), capsule

    def stream(self, ordinal: int) -> int:
        return _core.own_stream(ordinal)

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        (device,) = like.devices()
        with self.jax.enable_x64(True):
            return _jax_allocator(device, shape, dtype)()

    def finish(self, array: Any) -> Any:
        # As from any other source, JAX narrows a 64-bit result unless it is in its 64-bit mode.
        if array.__dlpack_device__()[0] == DLPACK_CUDA:
            return self.jax.dlpack.from_dlpack(_Filled(array))
        if (dtype := self.jax.dtypes.canonicalize_dtype(array.dtype)) == array.dtype:
            return array
        return self.jax.numpy.asarray(array, dtype)


@functools.lru_cache(256)
def _jax_allocator(device: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
    """Unlike a constant, what a compiled function returns is always new memory."""
    import jax

    return jax.jit(lambda: jax.numpy.empty(shape, dtype), out_shardings=jax.sharding.SingleDeviceSharding(device))


class _Filled:
    """A JAX array that is ready once the work on our stream is done, for DLPack's consumers."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object:
        ordinal = self.__dlpack_device__()[1]
        if stream is None:
            _core.Device(f"cuda:{ordinal}").wait()
        else:
            _core.precede(ordinal, stream)
        return self.array.__dlpack__(stream=stream, **options)


@functools.cache
def _adapter(kind: type[Adapter]) -> Adapter:
    return kind()


@functools.lru_cache(256)
def adapter_of(kind: type) -> Adapter | None:
    """The adapter for arrays of this class. It refuses a class whose arrays would be misread."""

    def is_a(module: str, name: str) -> bool:
        return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name, ()))

    if is_a("numpy.ma", "MaskedArray"):
        raise UnsupportedError("fusefold would not see the mask of a masked array: use `.filled(np.nan)` or `.data`")
    if issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap):
        raise UnsupportedError(f"a {kind.__name__} may not mean what a plain array does: use `np.asarray` on it first")
    if is_a("jax.core", "Tracer"):
        raise UnsupportedError("fusefold cannot run inside a JAX transformation, such as `jax.jit` or `jax.grad`")
    for module, name, adapter in ("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy), ("jax", "Array", Jax):
        if is_a(module, name):
            return _adapter(adapter)
    return None


def refuse_unknown_array(value: object) -> None:
    """Refuses what NumPy could convert, as its own operations may mean something else: pandas skips NaN."""
    protocols = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
    if not isinstance(value, np.generic) and any(hasattr(type(value), name) for name in protocols):
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        raise UnsupportedError(f"a {kind} is not an array that fusefold takes: use `np.asarray` on it first")


def convert(value: object) -> np.ndarray:
    """A list or a scalar as an array."""
    refuse_unknown_array(value)
    if not isinstance(value, list | tuple | range | np.generic | int | float | complex):
        raise TypeError(f"expected an array or a number, not {type(value).__name__}")
    return np.asarray(value)


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        try:
            import ml_dtypes  # noqa: F401
        except ImportError:
            raise UnsupportedError("NumPy has bfloat16 only with the package ml_dtypes") from None
    return np.dtype(name)


def dtype_named(name: str) -> np.dtype | str:
    """NumPy's type, or the name of one that it lacks, which fusefold takes in its place."""
    try:
        return numpy_dtype(name)
    except UnsupportedError:
        return name
