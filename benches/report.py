#!/usr/bin/env python3
"""Writes the manual's tables and draws docs/speed.svg, from the figures that compare.py saved.

docs/results.md gets every figure of each NAME.json. Its summary also fills the lines of docs/performance.md between
`<!-- begin NAME -->` and `<!-- end NAME -->`, if that page has them. The chart shows gpu.json.
"""

import argparse
import sys
from pathlib import Path

import tables
from matplotlib import rc_context
from matplotlib.figure import Figure
from record import Record

HERE = Path(__file__).parent
CHARTED = "gpu"
WIN, LOSS, INK = "#2a6fb0", "#d1622b", "#555555"
HEADING = """# Results

Every case of the benchmarks, with its losses in bold. A lead is the best peer's time over fusefold's, and
[performance.md](performance.md) has the method. `benches/report.py` writes this page from `benches/results`."""


def fill(page: str, name: str, text: str) -> str:
    before, begin, rest = page.partition(f"<!-- begin {name} -->")
    _, end, after = rest.partition(f"<!-- end {name} -->")
    return f"{before}{begin}\n\n{text}\n\n{end}{after}" if end else page


def chart(record: Record) -> Figure:
    """A bar for each case, from the best peer's speed to that of fusefold's first device."""
    runner = tables.ours(record)[0]
    leads = {name: ratio for name in record.cases if (ratio := tables.lead(record, runner, name))}
    if not leads:
        raise ValueError(f"no case has figures from both {runner} and a peer")
    groups = {group: [name for name in names if name in leads] for group, names in tables.groups(record).items()}
    groups = {group: sorted(names, key=leads.__getitem__) for group, names in groups.items() if names}
    low, high = min(0.9, *leads.values()) / 1.1, max(2, *leads.values()) * 1.8
    figure = Figure(figsize=(8, 1.6 + 0.21 * len(leads)), layout="constrained")
    heights = [len(names) for names in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (group, names) in zip(panels, groups.items(), strict=True):
        colours = [LOSS if round(leads[name], 2) < 1 else WIN for name in names]
        panel.barh(names, [leads[name] - 1 for name in names], left=1, height=0.7, color=colours)
        for name in names:
            text = f"{leads[name]:.2f}×  {tables.label(tables.best_peer(record, name) or '')}"
            place = (max(leads[name], 1), name)
            panel.annotate(text, place, xytext=(4, 0), textcoords="offset points", va="center", size=8, color=INK)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", xlim=(low, high), ylim=(-0.6, len(names) - 0.4))
        panel.set_title(group, loc="left", size=10, weight="bold")
        panel.spines[["top", "right", "left", "bottom"]].set_visible(False)
        panel.tick_params(which="both", length=0, labelsize=9)
    ticks = [tick for tick in (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64) if low <= tick <= high]
    panels[-1].minorticks_off()
    panels[-1].set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    panels[-1].set_xlabel("the named peer's time over fusefold's: right of the line, fusefold is faster")
    figure.suptitle(f"{tables.label(runner)} against the fastest peer of each case, on {record.hardware}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=HERE / "results", help="the folder of JSON files")
    parser.add_argument("--docs", type=Path, default=HERE.parent / "docs", help="the folder of performance.md")
    arguments = parser.parse_args()
    manual = arguments.docs / "performance.md"
    try:
        records = {path.stem: Record.load(path) for path in sorted(arguments.results.glob("*.json"))}
        if not records:
            raise ValueError(f"{arguments.results} holds no JSON file")
        page, sections = manual.read_text(), [HEADING]
        for name, record in records.items():
            if not tables.ours(record):
                raise ValueError(f"{name}.json has no figures from fusefold")
            page = fill(page, name, tables.summary(record))
            sections.append(f"## {name}.json\n\n{tables.section(record)}")
        if CHARTED in records:
            with rc_context({"svg.hashsalt": CHARTED}):  # with no date either, the same figures give the same file
                chart(records[CHARTED]).savefig(arguments.docs / "speed.svg", metadata={"Date": None})
        manual.write_text(page)
        (arguments.docs / "results.md").write_text("\n\n".join(sections) + "\n")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
