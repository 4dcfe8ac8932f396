"""The matrices that make the errors of one sample independent of each other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, group_by
from planktune.core.exceptions import InputError, unknown
from planktune.data.columns import occurring
from planktune.data.observations import Observations
from planktune.problem.correlation import Correlation, phase_of, samples


class Whitening(NamedTuple):
    """With the correlation matrix C = L L', the `factor` L and its `inverse`. They are sparse, but for a block."""

    inverse: Any
    factor: Any
    log_determinant: float  # of C

    def whiten(self, residuals: Floats) -> Floats:
        return (self.inverse @ residuals.T).T

    def colour(self, deviates: Floats) -> Floats:
        return (self.factor @ deviates.T).T

    def block(self, places: Indices) -> "Whitening":
        """For a few whole samples. Errors are correlated only within a sample, so the matrices fall into blocks."""
        factor = self.factor.tocsr()[places][:, places].toarray()
        inverse = self.inverse.tocsr()[places][:, places].toarray()
        return Whitening(inverse, factor, 2 * np.linalg.slogdet(factor)[1])


def whitening(phases: Sequence[Correlation], data: Observations, rows: Indices) -> Whitening:
    """A missing value takes its row and column out of the matrix before that is inverted."""
    from scipy import sparse

    phase_of_row = _checked_phases(phases, data, rows)
    sample = samples(data, rows)
    # For each sample: the position of each variable among `rows`, or -1; and its phase.
    positions = np.full((sample.max() + 1, len(data.variables)), -1)
    positions[sample, data.variable[rows]] = np.arange(len(rows))
    phase_of_sample = np.zeros(len(positions), dtype=np.intp)
    phase_of_sample[sample] = phase_of_row

    # Samples of one phase that hold the same variables have the same block.
    pattern = group_by(phase_of_sample, *(positions >= 0).T)
    entries: list[tuple[Indices, Indices, Floats, Floats]] = []
    for first in np.unique(pattern, return_index=True)[1]:
        present = np.flatnonzero(positions[first] >= 0)
        matrix = phases[phase_of_sample[first]].among([data.variables[variable] for variable in present])
        entries.append(_entries(np.linalg.cholesky(matrix), positions[pattern == pattern[first]][:, present]))
    row, column, inverse_values, factor_values = map(np.concatenate, zip(*entries, strict=True))
    inverse = sparse.csr_array((inverse_values, (row, column)), shape=(len(rows), len(rows)))
    factor = sparse.csr_array((factor_values, (row, column)), shape=(len(rows), len(rows)))
    return Whitening(inverse, factor, 2 * float(np.log(factor.diagonal()).sum()))


def _entries(factor: Floats, blocks: Indices) -> tuple[Indices, Indices, Floats, Floats]:
    """The rows, columns and values of L⁻¹ and of L, for blocks (samples, variables) that all have this `factor`."""
    row, column = np.tril_indices(len(factor))
    inverse_values = np.tile(np.linalg.inv(factor)[row, column], len(blocks))
    factor_values = np.tile(factor[row, column], len(blocks))
    return blocks[:, row].ravel(), blocks[:, column].ravel(), inverse_values, factor_values


def _checked_phases(phases: Sequence[Correlation], data: Observations, rows: Indices) -> Indices:
    """The phase of each row."""
    ends = np.array([phase.until for phase in phases])
    if (ends[1:] <= ends[:-1]).any():
        raise InputError("list the phases of correlation in order of time; only the last may be without `until`")
    present = [data.variables[index] for index in occurring(data.variable[rows])]
    if strangers := {name for phase in phases for name in phase.variables} - {*present, *data.unobserved}:
        raise unknown("variable under this error model is called", min(strangers), present, "the correlation")
    phase = phase_of(ends, data.time[rows])
    if (late := rows[phase == len(phases)]).size:
        raise InputError(f"{data.where(late[0])} comes after the last phase of correlation, which ends at {ends[-1]:g}")
    return phase
