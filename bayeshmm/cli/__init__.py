"""The command line. Commands import JAX only once their arguments have parsed."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Parameter

from bayeshmm import __version__
from bayeshmm.cache import use_disk_cache
from bayeshmm.cli import fitting, queries, tagger
from bayeshmm.cli.console import Exit, allowing_closed_pipe, plain_warnings, tell, with_flags
from bayeshmm.cli.interrupts import prompt_interrupts
from bayeshmm.errors import DataError, ModelError

app = App(
    name="bayeshmm",
    help="Bayesian hidden Markov models.",
    help_epilogue=(
        "Exit codes: 0 success, 2 bad input or usage, 3 the fit did not converge, 130 interrupted. "
        "Set `BAYESHMM_NO_CACHE=1` to keep no compiled programs on disk."
    ),
    version=__version__,
    default_parameter=Parameter(negative=""),
)
for _command in (fitting.demo, fitting.fit, fitting.select, queries.decode, queries.forecast, queries.report):
    app.command(_command)
app.command(tagger.app)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. With no arguments given, the process is the command's own."""
    owns_process = arguments is None
    if owns_process and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with prompt_interrupts() if owns_process else nullcontext(), plain_warnings(), allowing_closed_pipe():
            return _run(sys.argv[1:] if arguments is None else arguments)
        return Exit.SUCCESS
    except CycloptsError as error:
        tell(f"error: {error}\nAdd --help to see the options.")
    except (DataError, ModelError, OSError) as error:
        tell(f"error: {with_flags(str(error))}")
    except MemoryError:
        tell("error: There is not enough memory. Use fewer rows, states or draws.")
    except KeyboardInterrupt:
        tell("Interrupted.")
        return Exit.INTERRUPTED
    return Exit.BAD_INPUT


def _run(arguments: Sequence[str]) -> int:
    command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    if command.__module__.startswith(__name__) and _wants_cache():
        use_disk_cache(os.environ.get("BAYESHMM_CACHE_DIR") or None)
    return command(*bound.args, **bound.kwargs) or Exit.SUCCESS


def _wants_cache() -> bool:
    """Users who have given JAX a cache of their own keep it."""
    turned_off = os.environ.get("BAYESHMM_NO_CACHE", "") not in ("", "0")
    return not turned_off and not os.environ.get("JAX_COMPILATION_CACHE_DIR")
