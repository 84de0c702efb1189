#!/usr/bin/env python3
"""compare.py, with one more runner: fusefold called from Python on PyTorch's tensors, and waited for as PyTorch is.

    python_calls.py fusefold-python cuda torch torch-native jax --save python.json

The package must be installed. Each case's text is run as a function under `fusefold.jit`.
"""

import dataclasses
from collections.abc import Callable

import compare
from peers import PEERS, Peer, numpy_names, torch_peer
from record import FUSEFOLD


def from_python(gpu: bool) -> Peer:
    import numpy

    import fusefold

    torch = torch_peer(gpu)

    def compile_afresh(function: Callable) -> Callable:
        # Opening the device is no part of a case's first call, as it is none of the command's.
        fusefold.Device("cuda:0" if gpu else "cpu")
        return fusefold.jit(function)

    version = f"fusefold {fusefold.__version__} on {torch.version}"
    return dataclasses.replace(torch, version=version, names=numpy_names(numpy), compile=compile_afresh)


# Workers import this file again, so they know the runner too.
PEERS[FUSEFOLD + "python"] = from_python

if __name__ == "__main__":
    compare.main()
