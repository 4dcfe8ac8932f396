"""Whether the residuals bear out the error model that the error bars rest on."""

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError
from planktune.core.notes import Note
from planktune.problem.problem import Problem

TOO_LARGE = 1.5  # mean square
TOO_SMOOTH = 0.35  # correlation of successive residuals
FEWEST_PAIRS = 5
EXACT = 1e-4  # a relative misfit that no measurement has
NOISELESS = 1e-6  # of the range of the observations
SIGNIFICANT = 3.5  # standard deviations


def residual_warnings(problem: Problem, x: Floats) -> list[Note]:
    """A sentence for each way in which the residuals show that intervals are too narrow."""
    data, values = problem.data, problem.likelihood_values(x)
    notes = [warning for term, own in problem.likelihood.parts(values) for warning in term.warnings(own)]
    whitened = problem.likelihood.innovations(values)
    fitted = len(x) - sum(link.columns.size for link in problem.free.random)
    for term in problem.likelihood.terms:
        rows = term.rows
        if data.limit is not None:  # what is measured above a limit is no fair sample, so those below count too
            rows = np.flatnonzero(np.isin(data.variable, data.variable[rows[np.isnan(data.limit[rows])]]))
        spare = max(len(rows) * (1 - fitted / len(data)), 1.0)
        ratio = float(np.sum(whitened[rows] ** 2)) / spare
        names = text.listing([data.variables[i] for i in np.unique(data.variable[term.rows])])
        if term.rescale or term.estimated:
            if is_noiseless(values[rows], data.value[rows]):
                notes.append(
                    Note.warning(
                        "residuals_vanish",
                        f"The model passes through all values of {names}, so the estimated σ is about 0 and the "
                        "intervals are too narrow. For data without noise, state the σ that measurements would have.",
                    )
                )
        elif ratio > max(TOO_LARGE, 1 + SIGNIFICANT * np.sqrt(2 / spare)):
            notes.append(
                Note.warning(
                    "residuals_too_large",
                    f"The residuals of {names} are {np.sqrt(ratio):.2g} times the stated σ, so the intervals are too "
                    "narrow: the model misses something, or σ is too small.",
                )
            )

    # Replicates are averaged, and each mean is paired with the one before it in the same series.
    keys, visit = np.unique(np.column_stack([data.variable, data.experiment, data.time]), axis=0, return_inverse=True)
    means = np.bincount(visit.ravel(), whitened) / np.sqrt(np.bincount(visit.ravel()))
    follows = (keys[1:, :2] == keys[:-1, :2]).all(axis=1)
    smooth = []
    for index, name in enumerate(data.variables):
        pairs = follows & (keys[1:, 0] == index)
        before, after = means[:-1][pairs], means[1:][pairs]
        size = np.linalg.norm(before) * np.linalg.norm(after)
        if pairs.sum() >= FEWEST_PAIRS and size > 1e-6 * pairs.sum():
            correlation = before @ after / size
            if correlation > max(TOO_SMOOTH, np.tanh(SIGNIFICANT / np.sqrt(pairs.sum()))):
                smooth.append(f"{name} ({correlation:.2f})")
    if smooth:
        notes.append(
            Note.warning(
                "residuals_correlated",
                f"Successive residuals are correlated for {text.listing(smooth)}, so the data hold less information "
                "than assumed, and the intervals are too narrow.",
            )
        )
    return notes


def is_noiseless(modelled: Floats, observed: Floats) -> bool:
    return len(observed) > 0 and bool(np.abs(modelled - observed).max() <= NOISELESS * np.ptp(observed))


def check_spare_values(problem: Problem, x: Floats) -> None:
    """Refuse an estimate that passes through all the few values of a variable, whose estimated σ then goes to 0."""
    data = problem.data
    scarce = np.flatnonzero(np.bincount(data.variable) <= problem.free.own)
    if not len(scarce):
        return
    misfits = np.abs(problem.predict(x) - data.value)

    def is_exact(rows: Mask) -> bool:
        return bool(rows.any() and misfits[rows].max() <= EXACT * np.abs(data.value[rows]).max())

    for term in problem.likelihood.terms:
        if not term.estimated:
            continue
        for variable in np.intersect1d(scarce, data.variable[term.rows]):
            rows = data.variable == variable
            if is_exact(rows) and not is_exact(~rows):  # if all are exact, the data are free of noise
                raise InputError(
                    f"the model can pass through all {rows.sum()} values of {data.variables[variable]}, so their σ "
                    "cannot be estimated. Give this variable a sigma"
                )
