"""The groups of options that commands share. Each field's docstring is its help."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

from bayeshmm.cli.console import flag
from bayeshmm.errors import ModelError

Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]
Data = Annotated[str, Parameter(help="A CSV, TSV or Parquet file; - is standard input.")]
TableOut = Annotated[Path | None, Parameter(help="Save the table here, as .csv, .tsv or .parquet.")]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]
Seed = Annotated[int, Parameter(help="The same seed gives the same result.", validator=validators.Number(gte=0))]


def given(options: Any) -> dict[str, Any]:
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    return {name: value for name, value in values.items() if value not in (None, ())}


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    emit: Repeated = ()
    """An output and its family, as in `count=poisson`, `x,y=multivariate-normal` or
    `hits=binomial(trials=shots)`. May be repeated."""
    formula: Repeated = ()
    """Covariates for a parameter, as in `count_rate ~ x + (1 | id)`, `transition ~ x` or `initial ~ x`.
    May be repeated."""
    shared: Repeated = ()
    """A parameter with one value in all states, such as `growth_sd`. May be repeated."""
    transitions: Literal["markov", "left-to-right", "continuous-time", "semi-markov"] | None = None
    """How the state moves; by default markov."""
    initial: Literal["estimated", "stationary", "uniform"] | None = None
    """The first state's probabilities; by default estimated."""
    order: int | None = None
    """How many past states a move depends on; by default 1."""
    order_by: str | None = None
    """The parameter that numbers the states, such as `growth_sd`."""
    sequence: Repeated = ()
    """The column that says which sequence a row belongs to. May be repeated."""
    time: str | None = None
    """The column of times or dates."""
    known_states: str | None = None
    """The column of state labels, empty where unknown."""
    model: Path | None = None
    """A Python file that defines `model`, in place of --emit. The file is run."""

    def check(self) -> None:
        if self.model is None and not self.emit and self.known_states is None:
            raise ModelError("Name an output and its family, as in --emit count=poisson, or give --model.")
        if self.model is None:
            return
        for name in given(self).keys() & {"emit", "formula", "shared", "transitions"}:
            raise ModelError(f"{flag(name)} cannot be combined with --model. Declare it in {self.model}.")


@Parameter(name="*", group="Fitting")
@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    method: Literal["nuts", "em", "gradient", "svi"] = "nuts"
    """nuts or svi for a posterior; em or gradient for an optimum with standard errors."""
    seed: Seed = 0
    num_starts: int | None = None
    """How many starting points to try."""
    num_chains: int | None = None
    """For nuts and svi; by default 4."""
    num_warmup: int | None = None
    """Warm-up steps in each chain of nuts."""
    num_samples: int | None = None
    """Draws in each chain of nuts or svi; by default 1000."""
    target_accept: float | None = None
    """For nuts. A value nearer 1 gives fewer divergences."""
    estimate: Literal["mle", "map"] | None = None
    """For em and gradient; by default mle."""
    max_iter: int | None = None
    """The most iterations of em, gradient or svi."""
    tol: float | None = None
    """The gain in the objective below which em or gradient stops."""
    progress: Annotated[bool | None, Parameter(negative="--no-progress")] = None
    """A progress bar for nuts and svi; by default only on a terminal."""


@Parameter(name="*", group="Reading tables")
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    missing: Annotated[Repeated, Parameter(allow_leading_hyphen=True)] = ()
    """A cell that means missing, such as NA or -999. With `--missing ''`, NA among text is text.
    May be repeated."""
    empty_rows: Literal["missing", "skip"] | None = None
    """What an empty row is: a step with missing values, or nothing."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, where the numbers leave it in doubt."""
    date_format: str | None = None
    """How --time is written, such as `%d/%m/%Y`, where the dates leave it in doubt."""
    delimiter: str | None = None
    """The character between cells, if it is not a comma, tab, semicolon or bar."""
    header_line: int | None = None
    """The line that names the columns, counted from 1, where the lines above it leave it in doubt."""
    encoding: str = "utf-8"
    """Such as cp1252 or utf-16."""


NO_MODEL, DEFAULT_METHOD, DEFAULT_READING = ModelOptions(), MethodOptions(), ReadOptions()
