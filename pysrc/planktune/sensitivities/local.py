"""Derivatives at one point, with their spread over the uncertainty of a fit."""

import math
from collections.abc import Sequence

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.sensitivities.estimate import Estimate
from planktune.sensitivities.targets import Target

DRAWS_AT_ONCE = 25


def local(
    target: Target, x: Floats, columns: Sequence[int], fallback: Floats, draws: Floats, level: float, parallel: bool
) -> Estimate:
    """∂y/∂x, and the same times x and over the root mean square of y. A parameter at 0 has its `fallback` size."""
    first = target.edges[:-1]
    counts = np.diff(target.edges)

    def root_mean_square(values: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(values**2, first, axis=-1) / counts)

    def pooled(values: Floats) -> Floats:
        """With a further column for each quantity, pooled over its values (Brun et al. 2001)."""
        return np.hstack([values, np.where(counts == 1, values[:, first], root_mean_square(values))])

    def derivatives_at(point: Floats) -> tuple[Floats, Floats]:
        values, slopes = target.tangents(point)
        slopes = slopes[list(columns)]
        scale = np.repeat(root_mean_square(values), counts)
        sizes = np.where(point != 0, np.abs(point), fallback)[list(columns), None]
        return pooled(slopes * sizes / np.where(scale > 0, scale, 1.0)), pooled(slopes)

    def relative_or_failure(rows: Floats) -> list[Floats] | str:
        try:
            return [derivatives_at(row)[0].astype(np.float32) for row in rows]
        except ModelFailure as error:
            return str(error)

    relative, derivative = derivatives_at(x)
    indices = {"relative": relative}
    notes = []
    if len(draws):
        units = np.array_split(draws, math.ceil(len(draws) / DRAWS_AT_ONCE))
        parts = map_units(relative_or_failure, units, parallel=parallel, label="Sensitivity")
        if reasons := [part for part in parts if isinstance(part, str)]:
            notes.append(
                Note.warning("no_intervals", f"There are no intervals, since a draw about the fit fails: {reasons[0]}.")
            )
        else:
            limits = np.quantile(np.concatenate(parts), [(1 - level) / 2, (1 + level) / 2], axis=0)
            indices |= {"relative_lower": limits[0], "relative_upper": limits[1]}
    indices["derivative"] = derivative
    constant = np.count_nonzero(derivative, axis=0) == 0
    return Estimate(indices, constant, 1 + len(draws), notes)
