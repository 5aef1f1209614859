"""Public data and hard inputs, which live outside the repository."""

import json
import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("BAYESHMM_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_path(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{'/'.join(parts)} is not in the folder that BAYESHMM_DATA names")
    return path


def reference(name):
    return json.loads(data_path(name, "reference.json").read_text())


def case(name):
    return json.loads(data_path("..", "cases", f"{name}.json").read_text())
