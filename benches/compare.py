#!/usr/bin/env python3
"""Times fusefold and its peers on the same programs, one at a time, and saves the figures after every case.

    compare.py cuda torch torch-native inductor jax cub wgpu opencl --save gpu.json
    compare.py cuda wgpu torch cupy inductor jax --cases mixed.toml --sweep BINARY --workers 4 --save mixed.json
    compare.py cpu numpy jax --cpu --shrink 16 --save cpu.json
    compare.py --merge first.json second.json --save both.json

docs/performance.md gives the method.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cases
from cases import Case
from peers import COMPILERS, PEERS
from record import CUB, FUSEFOLD, Record
from runners import Cub, Failure, Fusefold, Runner, Sweep, Team, output
from tables import by_case, summary

HERE = Path(__file__).parent
START = time.monotonic()


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """With every argument but those that say where the cases come from."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("runners", nargs="*", help=f"in the order to run: fusefold's devices, {', '.join(PEERS)}, {CUB}")
    add("--save", type=Path, required=True, help="the JSON file to write")
    add("--merge", type=Path, nargs="+", default=[], help="earlier runs on the same hardware, to start from")
    add("--fusefold", default=str(HERE.parent / "target/release/fusefold"), help="the binary to time")
    add("--sweep", type=Path, help="the binary of sweep.rs, which then times all of a device's cases in one process")
    add("--no-check", action="store_true", help="do not compare fusefold's outputs with those of its CPU device")
    add(
        "--workers", type=int, default=1, help="the processes in which JAX and torch.compile compile, before any timing"
    )
    add("--only", nargs="+", default=[], help="names of cases or groups")
    add("--cpu", action="store_true", help="run the peers on the CPU")
    add("--shrink", type=int, default=1, help="divide the large inputs by this")
    add("--deadline", type=float, default=25, help="the seconds that a peer may spend on a case (default: 25)")
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if not arguments.runners and not arguments.merge:
        parser.error("name a runner, or files to merge")
    if {"cpu", "numpy"} & set(arguments.runners) and not arguments.cpu:
        parser.error("cpu and numpy need --cpu")
    if min(arguments.shrink, arguments.workers) < 1:
        parser.error("--shrink and --workers are at least 1")
    return arguments


def progress(message: str) -> None:
    print(f"[{time.monotonic() - START:5.1f} s] {message}", flush=True)


def describe(record: Record, listed: list[dict], cpu: bool) -> None:
    """Fills in the hardware, and the versions of what every runner shares."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = f"{model[1] if model else platform.machine()}, {os.cpu_count()} threads"
    cards = [device["description"] for device in listed if device["kind"] not in ("cpu", "software")]
    record.hardware = processor if cpu or not cards else cards[0]
    record.versions["host"] = f"{processor}, {platform.system()}, Python {platform.python_version()}"
    if not cpu and shutil.which("nvidia-smi"):
        driver = output("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0")
        record.versions["driver"] = f"NVIDIA driver {driver}"


def prepare(arguments: argparse.Namespace, record: Record, stack: contextlib.ExitStack) -> dict[str, Runner]:
    """Prepares every runner at once, and waits for all, so that no import or build runs beside a timing."""
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    listed = json.loads(output(arguments.fusefold, "devices", "--json"))
    runners: dict[str, Runner] = {}
    flags = [] if arguments.no_check else ["--check"]
    for name in dict.fromkeys(arguments.runners):
        runner: Runner
        if name in PEERS:
            size = arguments.workers if name in COMPILERS else 1
            runner = Team(name, not arguments.cpu, size, arguments.deadline, scratch)
        elif name == CUB:
            runner = Cub(scratch)
        elif arguments.sweep:
            name, runner = FUSEFOLD + name, Sweep(arguments.sweep.resolve(), name, scratch, flags)
        else:
            name, runner = FUSEFOLD + name, Fusefold(arguments.fusefold, name, listed, scratch, flags)
        stack.callback(runner.close)
        runners[name] = runner
    describe(record, listed, arguments.cpu)
    for name, runner in list(runners.items()):
        try:
            record.versions[name] = runner.ready()
            progress(f"{name} is ready: {record.versions[name]}")
        except Failure as failure:
            progress(f"{name} CANNOT START: {failure}")
            del runners[name]
    return runners


def merged(records: list[Record]) -> Record:
    for later in records[1:]:
        records[0].merge(later)
    return records[0]


def compare(arguments: argparse.Namespace, chosen: dict[str, Case], earlier: list[Record]) -> tuple[Record, bool]:
    """The record, and whether every runner started and fusefold passed every case."""
    latest = Record("", chosen, [f"{time.strftime('%Y-%m-%d %H:%M')}: {' '.join(arguments.runners)}"])
    with contextlib.ExitStack() as stack:
        runners = prepare(arguments, latest, stack)
        record, complete = merged([*earlier, latest]), len(runners) == len(set(arguments.runners))
        for name, runner in runners.items():
            if isinstance(runner, Team) and len(runner.workers) > 1:
                runner.warm(list(chosen.values()))
            for case_name, case in chosen.items():
                try:
                    if (figures := runner.measure(case)) is None:
                        continue
                    record.note(name, case_name, figures)
                    progress(f"{name} {case_name}: {figures['median_us']:.1f} us, queued {figures['queued_us']:.1f}")
                except Failure as failure:
                    record.note(name, case_name, str(failure))
                    progress(f"{name} {case_name} FAILED: {failure}")
                    complete &= not name.startswith(FUSEFOLD)
                record.save(arguments.save)
            runner.close()
    return record, complete


def run(arguments: argparse.Namespace, listed: Callable[[], dict[str, Case]], report: Callable[[Record], str]) -> None:
    try:
        chosen = cases.choose(listed(), arguments.only, arguments.shrink)
        arguments.save.parent.mkdir(parents=True, exist_ok=True)
        earlier = [Record.load(path) for path in arguments.merge]
        record, complete = compare(arguments, chosen, earlier) if arguments.runners else (merged(earlier), True)
        record.save(arguments.save)
    except (OSError, ValueError, Failure) as error:
        sys.exit(f"error: {error}")
    print(f"\n{report(record)}")
    if not complete:
        sys.exit("error: a runner did not start, or fusefold failed a case")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cases", type=Path, default=HERE / "cases.toml")
    arguments = parse_arguments(parser)
    run(arguments, lambda: cases.load(arguments.cases), lambda record: f"{by_case(record)}\n\n{summary(record)}")


if __name__ == "__main__":
    main()
