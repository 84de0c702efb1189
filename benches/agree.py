#!/usr/bin/env python3
"""Checks that fusefold and its peers compute the same things: runs shrunk cases on the CPU, on the same data.

    agree.py mixed.toml              the command against NumPy
    agree.py mixed.toml jax torch    those peers too, as forms.py rewrites programs for them

It prints each one's largest error, as a share of the largest value that NumPy gives when all floats are float64.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cases
import numpy
from cases import Case
from peers import PEERS, Peer, written_for
from runners import TOLERANCE, Failure, output

HERE = Path(__file__).parent


def widened(value: Any) -> Any:
    inexact = isinstance(value, numpy.ndarray) and value.dtype.kind in "fc"
    return value.astype(numpy.result_type(value, float)) if inexact else value


def error(got: Sequence, want: Sequence) -> float:
    worst = 0.0
    for ours, right in zip(map(numpy.asarray, got), map(numpy.asarray, want), strict=True):
        if ours.shape != right.shape:
            return numpy.inf
        same = (ours == right) | numpy.isnan(ours) & numpy.isnan(right)
        apart = numpy.nan_to_num(numpy.where(same, 0, abs(ours.astype(complex) - right)), nan=numpy.inf)
        worst = max(worst, apart.max() / abs(right[numpy.isfinite(right)].astype(complex)).max(initial=1e-300))
    return worst


def by_command(arguments: argparse.Namespace, case: Case, values: dict[str, Any]) -> list:
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "in.npz"), Path(folder, "out.npz")
        numpy.savez(inputs, **{name: value for name, value in values.items() if not isinstance(value, float)})
        numbers = [f"{name}={value}" for name, value in values.items() if isinstance(value, float)]
        output(arguments.fusefold, "eval", "-d", arguments.device, "-o", outputs, case["program"], inputs, *numbers)
        return list(numpy.load(outputs).values())


def by_peer(name: str, peer: Peer, case: Case, values: list) -> tuple | None:
    written = written_for(name, case)
    arrays = [value if isinstance(value, float) else peer.names["asarray"](value) for value in values]
    return written and peer.function(written)(*arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("peers", nargs="*", help=", ".join(PEERS))
    parser.add_argument("--fusefold", default=str(HERE.parent / "target/release/fusefold"), help="the binary to check")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", default=[], help="names of cases or groups")
    parser.add_argument("--shrink", type=int, default=256, help="divide the large inputs by this")
    arguments = parser.parse_args()
    judge, peers = PEERS["numpy"](False), {name: PEERS[name](False) for name in arguments.peers}
    wrong = []
    for name, case in cases.choose(cases.load(arguments.cases), arguments.only, arguments.shrink).items():
        values = judge.inputs(case)
        want = judge.function(case)(*map(widened, values))
        try:
            off_by = error(by_command(arguments, case, dict(zip(case["inputs"], values, strict=True))), want)
            line = f"fusefold {off_by:.0e}"
        except Failure as failure:
            off_by, line = numpy.inf, f"fusefold FAILED: {failure}"
        wrong += [name] * (not off_by <= TOLERANCE)
        for peer_name, peer in peers.items():
            try:
                got = by_peer(peer_name, peer, case, values)
                line += f"  {peer_name} {error(got, want):.0e}" if got else ""
            except Exception as failure:
                line += f"  {peer_name} FAILED: {failure!r:.200}"
        print(f"{name:26}{line}", flush=True)
    if wrong:
        sys.exit(f"error: fusefold fails or differs from NumPy on {', '.join(wrong)}")


if __name__ == "__main__":
    main()
