"""Who leads in a record, and its tables in Markdown. A lead is the best peer's time over fusefold's."""

import statistics
from collections.abc import Iterable

from cases import SMALL
from record import CUB, FUSEFOLD, Record

LABELS = {
    "fusefold-cuda": "fusefold CUDA",
    "fusefold-opencl": "fusefold OpenCL",
    "fusefold-wgpu": "fusefold wgpu",
    "fusefold-cpu": "fusefold CPU",
    "torch": "PyTorch eager",
    "torch-native": "PyTorch native",
    "inductor": "torch.compile",
    "inductor-tuned": "torch.compile, autotuned",
    "jax": "JAX",
    "numpy": "NumPy",
    "cupy": "CuPy",
    CUB: "CUB",
}
MISSING = "-"


def label(runner: str) -> str:
    return LABELS.get(runner, runner)


def ours(record: Record) -> list[str]:
    return [runner for runner in record.figures if runner.startswith(FUSEFOLD)]


def peers(record: Record) -> list[str]:
    """CUB takes no formula, so it has a table of its own."""
    return [runner for runner in record.figures if not runner.startswith(FUSEFOLD) and runner != CUB]


def micros(record: Record, runner: str, case: str) -> float | None:
    """A small case is ranked by a single call. A large one is ranked queued, so that no one loses by how it waits."""
    key = "median_us" if record.cases[case]["group"] == SMALL else "queued_us"
    return record.figures[runner].get(case, {}).get(key)


def best_peer(record: Record, case: str) -> str | None:
    times = {peer: time for peer in peers(record) if (time := micros(record, peer, case))}
    return min(times, key=times.__getitem__, default=None)


def lead(record: Record, runner: str, case: str, over: str | None = None) -> float | None:
    rival = over or best_peer(record, case)
    theirs, mine = micros(record, rival, case) if rival else None, micros(record, runner, case)
    return theirs / mine if theirs and mine else None


def groups(record: Record) -> dict[str, list[str]]:
    names = dict.fromkeys(case["group"] for case in record.cases.values())
    return {group: [name for name, case in record.cases.items() if case["group"] == group] for group in names}


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def time_cell(time: float | None) -> str:
    return MISSING if time is None else f"{time:,.{1 if time < 100 else 0}f}"


def lead_cell(ratio: float | None) -> str:
    return MISSING if ratio is None else f"**{ratio:.2f}**" if round(ratio, 2) < 1 else f"{ratio:.2f}"


def summary(record: Record) -> str:
    """The mean lead of each of fusefold's devices, in each group."""

    def cell(runner: str, names: list[str]) -> str:
        leads = [ratio for name in names if (ratio := lead(record, runner, name))]
        if not leads:
            return MISSING
        partial = f", {len(leads)} cases" if len(leads) < len(names) else ""
        return f"{lead_cell(statistics.geometric_mean(leads))} (worst {lead_cell(min(leads))}{partial})"

    rows = (
        [group, str(len(names)), *(cell(runner, names) for runner in ours(record))]
        for group, names in groups(record).items()
    )
    return table(["mean lead over the best peer", "cases", *map(label, ours(record))], rows)


def by_peer(record: Record, runner: str) -> str:
    """One device's mean lead over each peer, on the cases that both ran."""

    def cell(peer: str, names: list[str]) -> str:
        leads = [ratio for name in names if (ratio := lead(record, runner, name, peer))]
        partial = f" ({len(leads)} of {len(names)})" if len(leads) < len(names) else ""
        return lead_cell(statistics.geometric_mean(leads)) + partial if leads else MISSING

    rows = ([group, *(cell(peer, names) for peer in peers(record))] for group, names in groups(record).items())
    return table([f"mean lead of {label(runner)} over", *map(label, peers(record))], rows)


def by_case(record: Record) -> str:
    def row(name: str) -> list[str]:
        cells = [f"`{name}`"]
        for runner in ours(record):
            cells += [time_cell(micros(record, runner, name)), lead_cell(lead(record, runner, name))]
        best = best_peer(record, name)
        return cells + ([time_cell(micros(record, best, name)), label(best)] if best else [MISSING] * 2)

    head = ["case", *(cell for runner in ours(record) for cell in (f"{label(runner)}, µs", "lead"))]
    return table([*head, "best peer, µs", "best peer"], map(row, record.cases))


def beside_cub(record: Record) -> str:
    runners = [CUB, *ours(record)]
    rows = ([f"`{name}`", *(time_cell(micros(record, one, name)) for one in runners)] for name in record.figures[CUB])
    return table(["µs", *map(label, runners)], rows)


def first_calls(record: Record) -> str:
    """Of the runners whose first calls were timed alone. It is empty if there is none."""
    medians = {
        label(runner): time_cell(statistics.median(times))
        for runner in ours(record) + peers(record)
        if (times := [row["first_ms"] for row in record.figures[runner].values() if "first_ms" in row])
    }
    return table(["first call", *medians], [["median, ms", *medians.values()]]) if medians else ""


def section(record: Record) -> str:
    """Everything that the manual says of one record."""
    parts = [f"Measured on {record.hardware}.", summary(record), by_peer(record, ours(record)[0]), by_case(record)]
    if record.figures.get(CUB):
        parts.append(beside_cub(record))
    parts.append(first_calls(record))
    failures = [
        f"- {label(runner)} has no time for `{case}`: {' '.join(reason.split()):.120}"
        for runner, reasons in record.failures.items()
        for case, reason in reasons.items()
    ]
    parts.append("\n".join(failures))
    parts.append(f"Versions: {'; '.join(dict.fromkeys(record.versions.values()))}.")
    return "\n\n".join(filter(None, parts))
