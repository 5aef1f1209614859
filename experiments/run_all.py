"""Run the experiments, and write each figure beside its reference to results/published.md."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path

import cyclopts

from bayeshmm.atomic import replacing
from experiments import common

NOT_EXPERIMENTS = {"common", "run_all", "figures", "plain_numpyro"}  # figures.py redraws the manual's pictures in place
SLOW = ("calibration", "convergence", "coverage")
# The data folder and the optional packages of scripts that would otherwise fail without them.
NEEDS = {"pos_tagging": ("ud_*", ["nltk"]), "spoken_digits": ("fsdd", ["soundfile", "kaldi_native_fbank"])}


def experiment_names() -> list[str]:
    return sorted({path.stem for path in Path(__file__).parent.glob("[!_]*.py")} - NOT_EXPERIMENTS)


def attempt(name: str) -> tuple[str, list[common.Row]]:
    """How one experiment ended, and any rows that it gave."""
    folder, packages = NEEDS.get(name, (None, []))
    if absent := [package for package in packages if importlib.util.find_spec(package) is None]:
        return f"skipped: it needs {', '.join(absent)}, from the benchmarks extra.", []
    try:
        if folder:
            common.data_path(folder)
        result = importlib.import_module(f"experiments.{name}").main()
    except common.MissingData as error:
        return f"skipped: {error}", []
    except SystemExit as ending:
        return f"failed: it exited with {ending.code}" if ending.code else "done", []
    except Exception as error:
        traceback.print_exc()
        return f"failed: {error!r}", []
    rows = [row for row in result if isinstance(row, common.Row)] if isinstance(result, list) else []
    mismatches = [row.quantity for row in rows if row.is_mismatch]
    return f"failed: mismatch in {'; '.join(mismatches)}" if mismatches else "done", rows


def main(*names: str, slow: bool = False) -> None:
    """Run the experiments, and exit with an error if one fails or misses a reference.

    Parameters
    ----------
    names
        The experiments to run; by default all.
    slow
        Include the calibration, convergence and coverage studies.
    """
    if unknown := sorted(set(names) - set(experiment_names())):
        sys.exit(f"There is no experiment {', '.join(unknown)}. Choose from {', '.join(experiment_names())}.")
    endings, sections = {}, []
    for name in names or experiment_names():
        print(f"\n=== {name}", flush=True)
        wanted = slow or names or name not in SLOW
        endings[name], rows = attempt(name) if wanted else ("skipped: it runs only with --slow.", [])
        if rows:
            sections.append(f"### {name}\n\n{common.table(rows)}\n")
    print("", *sections, *(f"{name}: {ending}" for name, ending in endings.items()), sep="\n")
    if sections:
        with replacing(common.result_path("published.md")) as scratch:
            scratch.write_text("\n".join(sections))
    if any(ending.startswith("failed") for ending in endings.values()):
        sys.exit(1)


if __name__ == "__main__":
    cyclopts.run(main)
