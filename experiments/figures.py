"""Draw the pictures in docs/images: python experiments/figures.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import bayeshmm as bh

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def save(figure, name):
    """With a palette, which keeps the files small."""
    path = IMAGES / f"{name}.png"
    figure.savefig(path, dpi=100)
    plt.close(figure)
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)
    print(f"{path.name}: {path.stat().st_size:,} bytes")


def draw_gnp():
    gnp = bh.dataset("gnp")
    fit = bh.fit(bh.HMM(["contraction", "expansion"], {"growth": bh.Normal()}, time="quarter"), gnp)
    save(fit.plot_states(shade=gnp["recession"], shade_label="dated recession"), "gnp_states")
    save(fit.plot_emissions(), "gnp_emissions")
    save(fit.plot_forecast(12), "gnp_forecast")
    save(fit.plot_residuals(), "gnp_residuals")


def draw_arcs():
    model = bh.HMM(2, bh.Categorical(symbols="AB"), emit_on="arcs", initial=[1, 0], final=[1])
    probs = [[[0.8, 0.2], [0.5, 0.5]], [[0.5, 0.5], [0.3, 0.7]]]
    fit = bh.from_params(model, {"transition": [[0.6, 0.4], [0, 1]], "y_probs": probs})
    save(fit.plot_transitions(), "arc_transitions")


def draw_effects():
    model = bh.HMM(["low", "high"], {"fedfunds": bh.Normal()}, transitions="~ ogap")
    save(bh.fit(model, bh.dataset("fedfunds"), method="em").plot_effects("ogap"), "fedfunds_effects")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    draw_gnp()
    draw_arcs()
    draw_effects()
