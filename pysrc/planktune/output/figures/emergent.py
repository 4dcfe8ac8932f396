"""The figure of an emergent constraint."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from planktune.output.figures import draws
from planktune.output.figures.panels import BLUE, ORANGE, label

if TYPE_CHECKING:
    from planktune.projection.emergent import EmergentConstraint


@draws("EmergentConstraint", "constraint")
def constraint(result: "EmergentConstraint", figure: Figure) -> None:
    """The runs with their line, the observed x and the y that follows, each ± 1 sd; and the distribution of y."""
    figure.set_size_inches(8, 4.2)
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(5, 2))
    (x_name, y_name) = result.names
    mean = result.observed_mean
    sd = result.observed_sd
    low = min(result.x.min(), mean - 2 * sd)
    high = max(result.x.max(), mean + 2 * sd)
    x = low + (high - low) * np.linspace(-0.05, 1.05, 200)
    line = result.line(x)
    error = result.prediction_error(x)
    left.fill_between(x, line - error, line + error, color="0.9", lw=0, label="prediction error")
    left.plot(x, line, color="0.3", lw=1.2, label=f"line, r = {result.correlation:.2f}")
    left.plot(result.x, result.y, "ko", ms=4, label=f"{len(result.x)} runs", zorder=3)
    left.axvspan(mean - sd, mean + sd, color=ORANGE, alpha=0.2, lw=0)
    left.axvline(mean, color=ORANGE, lw=1.2, label=f"observed {x_name}")
    for panel in left, right:
        panel.axhspan(result.mean - result.sd, result.mean + result.sd, color=BLUE, alpha=0.12, lw=0)
    left.axhline(result.mean, color=BLUE, lw=1.2, label=f"constrained {y_name}")
    left.set(xlabel=label(x_name, result.units[0], " "), ylabel=label(y_name, result.units[1], " "), xlim=x[[0, -1]])

    limits = [centre + 3 * side * spread for side in (-1, 1) for centre, spread in
              [(result.mean, result.sd), (result.prior_mean, result.prior_sd)]]  # fmt: skip
    edges = np.linspace(min(limits), max(limits), 301)
    y = (edges[1:] + edges[:-1]) / 2
    density = np.diff(result.probability_below(edges)) / np.diff(edges)
    prior = np.exp(-(((y - result.prior_mean) / result.prior_sd) ** 2) / 2) / (result.prior_sd * np.sqrt(2 * np.pi))
    right.plot(prior, y, "--", color="0.3", lw=1.2, label="runs alone")
    right.plot(density, y, color=BLUE, lw=1.6)
    right.set(xlabel="probability density", xlim=(0, None), xticks=[])
    figure.legend(loc="outside lower center", ncols=3)
    figure.suptitle(result.heading())
