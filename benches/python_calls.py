#!/usr/bin/env python3
"""compare.py, with one more runner: fusefold called from Python on PyTorch's tensors, and waited for as PyTorch is.

    python_calls.py fusefold-python cuda torch torch-native jax --save python.json

The package must be installed. Each case's text is run as a function under `fusefold.jit`.
"""

from collections.abc import Callable

import compare
import numpy
from cases import Case, to_function
from peers import PEERS, Peer, numpy_names, torch_peer
from record import FUSEFOLD

import fusefold


class Traced(Peer):
    """Its inputs are the framework's own, but its programs call NumPy's functions, which fusefold traces."""

    def function(self, case: Case) -> Callable:
        return fusefold.jit(to_function(case["program"], case["inputs"], numpy_names(numpy)))


def from_python(gpu: bool) -> Peer:
    torch = torch_peer(gpu)
    # Opening the device is no part of a case's first call, as it is none of the command's.
    fusefold.Device("cuda:0" if gpu else "cpu")
    version = f"fusefold {fusefold.__version__} on {torch.version}"
    return Traced(version, torch.names, torch.uniform, torch.wait, release=torch.release)


# Workers import this file again, so they know the runner too.
PEERS[FUSEFOLD + "python"] = from_python

if __name__ == "__main__":
    compare.main()
