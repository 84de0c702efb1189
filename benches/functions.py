#!/usr/bin/env python3
"""Times every elementwise function and reduction of the language, over every type, beside the best of some peers.

    functions.py cpu                                  all of them, beside NumPy and SciPy
    functions.py cpu --only tan sum --types f32 u8    some of them
    functions.py cuda --costliest                     a sample of 20, beside torch.compile and JAX
    functions.py cpu --save cpu.json --seconds 100    a part of the sweep; run it again for the next
    functions.py cpu --save cpu.json --again 0.67     the saved cases whose lead is under that, once more

docs/functions.md gives the method.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path

from cases import DTYPES, Case
from peers import COMPILERS
from runners import Failure, Fusefold, Sweep, Team, output

ROOT = Path(__file__).parent.parent
START = time.monotonic()
# The table's other families need inputs of their own, and have cases in families.toml.
SWEPT = ["elementwise", "numerics", "reductions"]
ROW = re.compile(r"^\s+[A-Z]\w* ([a-z]\w*?)_?\(([\w, ]+)[;)]", re.MULTILINE)
# What a runner says of a process that crashed or hung. Any other failure is a refusal.
BROKEN = "its process died|not finished in|exit status|panicked"

# The calls of the rows that need more than an array for each required parameter. The data is in [0, 1) or [0, 100).
CALLS = {
    "where": ["where(x < y, x, y)"],
    "clip": ["clip(x, 0, 1)"],
    "arccosh": ["arccosh(x + 1)"],
    "pow": ["pow(x, y)", "x ** 1.7", "x ** 3"],
    "floor_divide": ["floor_divide(x, y)", "x // 7"],
    "remainder": ["remainder(x, y)", "x % 7"],
    "polyval": ["polyval([3, 2, 1], x)"],
    "matrix_norm": ["matrix_norm(x.reshape(1024, -1))"],
}

# Sums hide no arithmetic behind a store, and 16-bit data leaves half the time for it.
COSTLIEST = {
    "f32": [
        "mean(x ** 1.7)", "sum(sin(x) * log(x + 1))", "sum(x ** y)", "sum(gammaln(x))", "sum(erfc(x))", "sum(tan(x))",
        "sum(arcsinh(x))", "sum(logaddexp(x, y))", "sum(logit(x))", "sum(arctan2(x, y))", "sum(x % y)",
    ],
    "bf16": ["mean(tanh(x))", "x * expit(x)", "x * erf(x)"],
    "f64": ["sum(exp(x))", "sum(log(x))", "mean(x ** 1.7)", "sum(sin(x))"],
    "i64": ["sum(x % 23)"],
    "u8": ["x // 7"],
}  # fmt: skip

# Microseconds by runner. None stands for a program that it refuses.
Times = dict[str, float | None]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("device", help="fusefold's device; the peers run on the CPU if that is `cpu`, and else on CUDA")
    add("--peers", nargs="+", help="default: numpy on the CPU, and else inductor and jax")
    add("--only", nargs="+", default=[], help="names of functions")
    add("--types", nargs="+", default=list(DTYPES), choices=DTYPES)
    add("--costliest", action="store_true", help="time the sample of programs that arithmetic bounds on a GPU")
    add("--elements", type=int, help="of each input (default: 4 million on the CPU, and else 512 MiB of them)")
    add("--fusefold", default=str(ROOT / "target/release/fusefold"), help="the binary to time")
    add("--sweep", type=Path, help="the binary of sweep.rs, which times all the cases in one process, far sooner")
    add("--save", type=Path, help="a JSON file of times; the cases that it already has are not timed again")
    add("--again", type=float, default=0, metavar="LEAD", help="but for those whose lead is under this")
    add("--seconds", type=float, default=inf, help="start no case after this long")
    return parser.parse_args()


def table() -> dict[str, list[str]]:
    """The calls of each row."""
    files = [ROOT / f"src/tree/table/{family}.rs" for family in SWEPT]
    rows = [row for file in files for row in ROW.findall(file.read_text())]
    return {
        name: CALLS.get(name, [f"{name}({', '.join('xyz'[: len(required.split(','))])})"]) for name, required in rows
    }


def choose(arguments: argparse.Namespace) -> dict[str, Case]:
    rows = table()
    if unknown := set(arguments.only) - rows.keys():
        sys.exit(f"error: the table has no function named {', '.join(sorted(unknown))}")
    calls = [call for name, calls in rows.items() if name in (arguments.only or rows) for call in calls]
    cases: dict[str, Case] = {}
    for dtype in arguments.types:
        bits = int(re.sub(r"\D", "", dtype) or 8)
        elements = arguments.elements or (1 << 22 if arguments.device == "cpu" else (1 << 32) // bits)
        for program in COSTLIEST.get(dtype, []) if arguments.costliest else calls:
            inputs = {name: f"{dtype}:{elements}" for name in "xyz" if re.search(rf"\b{name}\b", program)}
            cases[f"{dtype} {program}"] = {"group": dtype, "program": program, "inputs": inputs}
    return cases


def sweep(arguments: argparse.Namespace, cases: dict[str, Case], times: dict[str, Times]) -> None:
    gpu = arguments.device != "cpu"
    peers = arguments.peers or (["inductor", "jax"] if gpu else ["numpy"])
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1")  # each of many processes has one core
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        size = max((os.cpu_count() or 1) // 3, 1) if gpu else 1
        teams = [Team(name, gpu, min(size, len(cases)), 60, scratch) for name in peers]
        for team in teams:
            stack.callback(team.close)
        fusefold: Fusefold | Sweep
        if arguments.sweep:
            fusefold = Sweep(arguments.sweep.resolve(), arguments.device, scratch, [])
        else:
            listed = json.loads(output(arguments.fusefold, "devices", "--json"))
            fusefold = Fusefold(arguments.fusefold, arguments.device, listed, scratch, [])
        stack.callback(fusefold.close)
        print(fusefold.ready())

        def own_time(case: Case) -> float | None:
            try:
                return fusefold.measure(case)["queued_us" if gpu else "median_us"]
            except Failure as failure:
                if re.search(BROKEN, str(failure)):
                    raise
                return None

        # The peers' imports leave a GPU alone, so that time is not lost.
        early = {name: own_time(case) for name, case in cases.items()} if gpu else {}
        print(*(team.ready() for team in teams), sep=", ")
        with ThreadPoolExecutor(len(teams)) as pool:
            list(pool.map(lambda team: team.name in COMPILERS and team.warm(list(cases.values())), teams))
        for number, (name, case) in enumerate(cases.items()):
            if time.monotonic() - START > arguments.seconds:
                return print(f"{len(cases) - number} cases are left")
            times[name] = {"fusefold": early[name] if gpu else own_time(case)}
            for team in teams:
                times[name][team.name] = None
                with contextlib.suppress(Failure):
                    times[name][team.name] = team.call("warm_us", case, 50 if gpu else 1)
            print(f"[{time.monotonic() - START:5.1f} s] {describe(name, times[name])}", flush=True)


def best_peer(times: Times) -> float | None:
    return min((micros for name, micros in times.items() if name != "fusefold" and micros), default=None)


def lead(times: Times) -> float | None:
    own, best = times["fusefold"], best_peer(times)
    return best / own if own and best else None


def describe(name: str, times: Times) -> str:
    each = ", ".join(f"{runner} {f'{micros:.0f} us' if micros else 'refuses'}" for runner, micros in times.items())
    return f"{name:36} {f'{ratio:6.2f}' if (ratio := lead(times)) else ' ' * 6}  {each}"


def summarise(times: dict[str, Times], floor: float) -> None:
    leads = {name: ratio for name, each in times.items() if (ratio := lead(each))}
    print("\n| type | cases | mean lead | least | under", floor, "|\n|---|--:|--:|--:|--:|")
    for dtype in [*DTYPES, "all"]:
        if own := [ratio for name, ratio in leads.items() if dtype in (name.split()[0], "all")]:
            under = sum(ratio < floor for ratio in own)
            print(f"| {dtype} | {len(own)} | {statistics.geometric_mean(own):.2f} | {min(own):.2f} | {under} |")
    slow = sorted((name for name in leads if leads[name] < floor), key=leads.__getitem__)
    refused = [name for name, each in times.items() if not each["fusefold"] and best_peer(each)]
    for title, names in (f"Under {floor}", slow), ("Refused, though a peer takes it", refused):
        if names:
            print(f"\n{title}:", *(describe(name, times[name]) for name in names), sep="\n")


def main() -> None:
    arguments = parse_arguments()
    cases = choose(arguments)
    times = json.loads(arguments.save.read_text()) if arguments.save and arguments.save.exists() else {}
    times = {name: each for name, each in times.items() if name not in cases or (lead(each) or inf) >= arguments.again}
    try:
        if left := {name: case for name, case in cases.items() if name not in times}:
            sweep(arguments, left, times)
    except (OSError, Failure) as error:
        sys.exit(f"error: {error}")
    finally:
        if arguments.save:
            arguments.save.write_text(json.dumps(times, indent=0))
    summarise({name: times[name] for name in cases if name in times}, 0.67 if arguments.device == "cpu" else 0.95)


if __name__ == "__main__":
    main()
