#!/usr/bin/env python3
"""Looks for cliffs: times reductions by key, ranks, scans and windows of about 1 GiB, while one size varies.

    sweeps.py cuda --sweep BINARY --no-check --save sweeps.json                      every point
    sweeps.py cuda torch jax --sweep BINARY --only ranks --coarse --save ranks.json  fewer, beside the peers

BINARY is what `cargo bench --bench sweep --no-run` builds. The groups are keys, ranks, scans and windows; the peers run
only the ranks. For each point, this prints the time, the bandwidth as a share of the plain sum's (counting the bytes of
the inputs and outputs), the time over that of the point before it, and the lead over the best peer.
"""

import itertools
from collections.abc import Iterator, Sequence

import compare
from cases import Case
from record import Record
from tables import MISSING, label, lead, lead_cell, micros, ours, table, time_cell

BASELINE = "sum"
KEYS = [1, 3, 10, 32, 100, 316, 1000, 3162, 10**4, 31623, 10**5, 316228, 10**6, 3162278, 10**7]
DISTRIBUTIONS = {"uniform": "u", "skewed": "u**8", "sorted": "t", "constant": "0*u"}
LENGTHS = [3, 9, 31, 101, 317, 1001, 4099, 16381, 65537, 2**18 + 1, 2**20 + 1, 2**22 + 1, 2**24 + 1]
BEST = [1, 4, 16, 64, 256, 1024, 2048]
WINDOWS = [3, 10, 32, 100, 316, 1000, 10_000]

Point = tuple[str, str, int, str, dict[str, str]]  # group, series, the size that varies, program, inputs


def points(elements: int, coarse: bool) -> Iterator[Point]:
    """`elements` are those of the plain sum. Each program moves about as many bytes as that."""
    half = elements // 2

    def some(sizes: Sequence[int], most: int) -> list[int]:
        return [size for size in sizes[:: 3 if coarse else 1] if size <= most]

    def both_ways(length: int, total: int) -> Iterator[tuple[str, int, dict[str, str]]]:
        yield "rows", 1, {"x": f"f32:{total // length}x{length}"}
        yield "columns", 0, {"x": f"f32:{length}x{total // length}"}

    yield "plain", BASELINE, elements, "sum(x)", {"x": f"f32:{elements}"}
    for (name, formula), n in itertools.product(DISTRIBUTIONS.items(), some(KEYS, elements)):
        counted = {"k": f"i32:{elements}%{n}~{formula}"}
        paired = {"x": f"f32:{half}", "k": f"i32:{half}%{n}~{formula}"}
        yield "keys", f"count, {name} keys", n, f"bincount(k, minlength={n})", counted
        for kind in ("sum", "var") if not coarse or name in ("uniform", "skewed") else ():
            yield "keys", f"{kind}, {name} keys", n, f"{kind}(x, by=k, size={n})", paired
    for n in (10_000, elements):
        yield "ranks", "median, whole", n, "median(x)", {"x": f"f32:{n}"}
    for n in some(LENGTHS, half):
        for way, axis, inputs in both_ways(n, elements):
            yield "ranks", f"median, {way}", n, f"median(x, axis={axis})", inputs
    for k, n in itertools.product(some(BEST, 4099), (4099, 2**20 + 1) if elements > 2**20 else (4099,)):
        for way, axis, inputs in itertools.islice(both_ways(n, elements), 1 if coarse else 2):
            yield "ranks", f"topk, {way} of {n}", k, f"topk(x, {k}, axis={axis})[0]", inputs
    for n in [2, *some(LENGTHS, half // 4), half // 2]:
        for way, axis, inputs in both_ways(n, half):
            yield "scans", f"cumsum, {way}", n, f"cumsum(x, axis={axis})", inputs
    for kind, n in itertools.product(("sum", "max"), some(WINDOWS, half // 128)):
        for way, axis, inputs in both_ways(half // 128, half):
            program = f"{kind}(sliding_window_view(x, {n}, axis={axis}), axis=-1)"
            yield "windows", f"window {kind}, {way}", n, program, inputs


def listed(elements: int, coarse: bool) -> dict[str, Case]:
    cases: dict[str, Case] = {}
    for group, series, size, program, inputs in sorted(points(elements, coarse), key=lambda point: point[:3]):
        case = cases[series if series == BASELINE else f"{series}: {size}"] = Case(
            group=group, program=program, inputs=inputs
        )
        if group != "ranks":
            case.update({"numpy": "", "jax": "", "torch": ""})
    return cases


def report(record: Record) -> str:
    def speed(runner: str, name: str) -> float | None:
        time = micros(record, runner, name)
        return time and record.figures[runner][name]["bytes"] / time

    def rows(runner: str) -> Iterator[list[str]]:
        for _, series in itertools.groupby(record.cases, key=lambda name: name.partition(":")[0]):
            before = None
            for name in series:
                time, own, plain = micros(record, runner, name), speed(runner, name), speed(runner, BASELINE)
                share = f"{own / plain:.0%}" if own and plain else MISSING
                step = f"{time / before:.2f}" if time and before else MISSING
                yield [name, time_cell(time), share, step, lead_cell(lead(record, runner, name))]
                before = time

    head = ["µs", "share", "step", "lead"]
    return "\n\n".join(table([label(runner), *head], rows(runner)) for runner in ours(record))


def main() -> None:
    parser = compare.parser_for(__doc__)
    parser.add_argument("--coarse", action="store_true", help="about a quarter of the points")
    arguments = compare.parse_arguments(parser)
    # Both extents of a shape follow from the size that varies, so the cases are made small, and not shrunk.
    elements, arguments.shrink = 2**28 // arguments.shrink, 1
    arguments.only += [BASELINE] * bool(arguments.only)
    compare.run(arguments, lambda: listed(elements, arguments.coarse), report)


if __name__ == "__main__":
    main()
