"""Run the benchmarks, or the sections named, and rewrite their tables and the plot in the docs."""

import re
import sys

import numpy as np

from bayeshmm.atomic import replacing
from experiments.benchmarks import classical, costs, others, posteriors, scaling, whole_fits
from experiments.benchmarks.timing import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
SECTIONS = {
    "classical": classical.run,
    "others": others.run,
    "process": posteriors.whole_process,
    "scaling": scaling.run,
    "sampling": posteriors.sampling,
    "costs": costs.run,
    "posteriors": whole_fits.time_posteriors,
    "optima": whole_fits.time_optima,
    "peers": whole_fits.time_peers,
    "large": lambda: posteriors.sampling(posteriors.LARGE),
}


def _text(value):
    return value if isinstance(value, str) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _line(cell):
    ratio = [] if cell.ratio is None else [cell.ratio and f"**{_text(cell.ratio)}**"]
    return f"| {' | '.join([cell.work, *map(_text, cell.figures.values()), *ratio])} |"


def table(cells):
    header = ["work", *cells[0].figures, *([] if cells[0].ratio is None else ["ratio"])]
    return "\n".join([f"| {' | '.join(header)} |", "| --- " * len(header) + "|", *map(_line, cells)])


def plot(cells):
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    ax, ratios = figure.subplots(), np.array([cell.ratio for cell in cells])
    ax.barh([cell.work for cell in cells], ratios - 1, left=1, color=np.where(ratios >= 1, "#0072b2", "#d55e00"))
    ax.set(xscale="log", xlabel="times as fast as the faster peer, warm")
    ax.set_xticks([0.25, 0.5, 1, 2, 4, 8], ["0.25", "0.5", "1", "2", "4", "8"], minor=False)
    ax.minorticks_off()
    ax.tick_params(labelsize=8)
    ax.invert_yaxis()
    figure.savefig(ROOT / "docs" / "images" / "benchmarks.png", dpi=90)


def write(name, text):
    pattern = f"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)"
    before, _, after = re.split(pattern, PAGE.read_text(encoding="utf-8"), maxsplit=1)
    with replacing(PAGE) as scratch:
        scratch.write_text(f"{before}{text}\n{after}", encoding="utf-8")


def main(*names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"There is no section {', '.join(sorted(unknown))}. Choose from {', '.join(SECTIONS)}.")
    for name in names or SECTIONS:
        cells = []
        for cell in SECTIONS[name]():
            print(_line(cell), flush=True)
            cells.append(cell)
            write(name, table(cells))
        if name == "classical":
            plot(cells)
            ratios = np.array([cell.ratio for cell in cells])
            mean, lost = np.exp(np.log(ratios).mean()), (ratios < 1).sum()
            write(name, f"{table(cells)}\n\nGeometric mean: **{mean:.2f}**. Cells lost: {lost} of {len(ratios)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
