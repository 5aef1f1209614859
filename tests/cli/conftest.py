import io
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from bayeshmm.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def run():
    """Run a command in this process, and leave the user's cache and JAX's settings alone."""

    def call(command, stdin=b""):
        with (
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
        ):
            patch.setenv("BAYESHMM_NO_CACHE", "1")
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            status = main(shlex.split(command))
        return Result(status, out.getvalue(), err.getvalue())

    return call
