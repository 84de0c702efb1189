"""Hides a call from `torch.compile`. It is imported only once PyTorch's compiler has been."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.disable
def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return function(*args)
