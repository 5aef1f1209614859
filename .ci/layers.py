"""Fail if any module of the package imports from a layer that comes after its own."""

import ast
import sys
from pathlib import Path

LAYERS = """
    errors atomic cache kernels distributions data declare inference queries plots storage api
    tagging speech loading cli __main__
"""
RANK = {layer: rank for rank, layer in enumerate(LAYERS.split())}
PACKAGE = Path(__file__).resolve().parents[1] / "bayeshmm"


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            names = [f"{'bayeshmm' if node.level else node.module}.{name}" for name in names]
        for name in names:
            package, layer, *_ = f"{name}.".split(".")
            if package == "bayeshmm" and layer != "__version__":
                yield node.lineno, layer


def violations():
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for line, layer in imported_layers(path):
            # The package's top-level names reach every layer up to the applications.
            if RANK.get(layer, RANK["loading"]) > RANK[own]:
                yield f"{path}:{line}: {own} imports {layer or 'the whole package'}"


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or print("The layers are in order."))
