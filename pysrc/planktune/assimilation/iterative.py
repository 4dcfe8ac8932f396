"""`pt.ensemble_smoother`: randomised maximum likelihood, with the ensemble's regression in place of derivatives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from planktune.assimilation.readings import check_stated
from planktune.assimilation.space import Space
from planktune.assimilation.tables import summary
from planktune.core import text
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, ModelFailure, whole_number
from planktune.core.notes import Note
from planktune.core.options import options
from planktune.core.result import Draws, PointEstimate, Procedure, Record
from planktune.models.model import run_members
from planktune.problem.problem import Problem
from planktune.sampling.starts import seeds_from

if TYPE_CHECKING:
    import pandas as pd

SETTLED = 0.5  # rms of the members' remaining moves, in their own sd
BENT = 1.0  # rms misfit, in σ, that the regression may leave unexplained
PACE, SLOWEST = 0.7, 0.25  # shares of a Gauss-Newton step
LINEAR = 0.01
LOOSE = 0.25  # share of the prior's sd that is left
FARTHEST = 1.0  # rms of the members' moves, in sd of the prior


@dataclass(repr=False, eq=False)
class EnsembleFit(Record, PointEstimate, Draws):
    """`samples` are the members, which approximate draws from the posterior."""

    model: str
    estimates: "pd.DataFrame"  # the sd and limits are withheld unless it has converged
    samples: "pd.DataFrame"
    prior: "pd.DataFrame"  # the members at first
    converged: bool
    runs: int
    trail: "pd.DataFrame"  # by iteration: the median rms `misfit` in σ, the `move` still to make, and `failed` runs
    notes: list[Note]
    problem: Problem = field(init=False)

    @property
    def values(self) -> dict[str, float]:
        """The medians."""
        return {str(name): value for name, value in self.samples.median().items()}

    def summary(self) -> "pd.DataFrame":
        return self.estimates

    def heading(self) -> str:
        state = "converged" if self.converged else "NOT CONVERGED"
        return f"Iterative ensemble smoother of {self.model}: {len(self.samples)} members, {self.runs} runs, {state}"

    def findings(self) -> list[str]:
        first, last = self.trail["misfit"].iloc[[0, -1]]
        return [f"The typical member's residuals fell from {first:.3g} σ to {last:.3g} σ."]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"estimates": self.estimates, "iterations": self.trail, "members": self.samples}

    def procedure(self) -> Procedure:
        return Procedure(
            f"Parameters were estimated by an iterative ensemble smoother (Chen and Oliver 2013) of {len(self.prior)} "
            "members. Each was drawn from the prior and fitted to its own perturbed observations, by damped "
            "Gauss-Newton steps on the regression of the ensemble's outputs on its parameters.",
            (
                "Chen, Y. and Oliver, D. S. (2013). Levenberg–Marquardt forms of the iterative ensemble smoother for "
                "efficient history matching and uncertainty quantification. Computational Geosciences 17, 689–703.",
            ),
        )


def _check_problem(problem: Problem) -> None:
    if not isinstance(problem, Problem) or not problem.names:
        raise InputError("pt.ensemble_smoother takes a pt.Problem with at least one free parameter")
    if problem.likelihood.approximate:
        raise InputError("pt.ensemble_smoother would drop an emulator's error, and one is quick enough for pt.sample")
    check_stated(problem, "pt.ensemble_smoother")
    if not problem.likelihood.squares:
        raise InputError("pt.ensemble_smoother needs Normal or LogNormal errors, with a sigma that is stated")


def _sizes(problem: Problem, members: int | None, max_runs: int | None) -> tuple[int, int]:
    """The number of members, and the most runs."""
    count = len(problem.names)
    members = whole_number(30 + 2 * count if members is None else members, "members", count + 5, 10**5)
    budget = whole_number(15 * members if max_runs is None else max_runs, "max_runs", 2 * members, 10**9)
    return members, budget


@options(_check_problem, _sizes)
def ensemble_smoother(
    problem: Problem, members: int | None = None, *, max_runs: int | None = None, seed: int | None = 0
) -> EnsembleFit:
    """Calibrate a slow model, with uncertainty, in a few hundred runs and without derivatives.

    Each iteration runs all `members` side by side; by default there are 30, and two more for each parameter. It stops
    when they have settled, or before it would pass `max_runs` (by default 15 iterations). The result is exact for a
    linear model with Gaussian priors; where the model bends much within the ensemble, it says so.
    """
    import pandas as pd

    _check_problem(problem)
    count, random = len(problem.names), np.random.default_rng(seeds_from(seed))
    members, budget = _sizes(problem, members, max_runs)
    space = Space(problem, np.arange(count))
    mean, covariance = space.moments()
    root, failures = np.linalg.cholesky(covariance).T, list[str]()

    def residuals(z: Floats) -> Floats:
        """z is in sd of the prior."""
        outputs = run_members(problem.model, problem.prepared, problem.input_map.inputs(space.outward(mean + z @ root)))
        with np.errstate(all="ignore"):
            found = np.array([problem.likelihood.innovations(values) for values in outputs.values])
        for member in np.flatnonzero(~np.isfinite(found).all(axis=1)).tolist():
            failures.append(outputs.failures.get(member) or problem.likelihood.explain(outputs.values[member]))
        return found

    anchors = _balanced(random.standard_normal((members, count)))
    errors = random.standard_normal((members, len(problem.data)))
    errors = _apart(errors, anchors) * np.sqrt(members / (members - count - 1))
    z, runs, trail = anchors.copy(), 0, list[tuple[float, float, int]]()
    pace = PACE
    while True:
        before, misses, runs = len(failures), residuals(z), runs + members
        whole = np.isfinite(misses).all(axis=1)
        if whole.sum() < count + 3:
            raise ModelFailure(
                f"only {whole.sum()} of {members} members ran; narrow the priors. One said: {failures[-1]}"
            )
        sizes = np.sqrt(np.mean(misses**2, axis=1))
        # Members that are far worse than the rest would bend the regression; they are moved by the others' slopes.
        usual = whole & (sizes <= max(2 * np.median(sizes[whole]), np.sort(sizes[whole])[count + 2]))
        design = np.column_stack([np.ones(members), z - z[usual].mean(axis=0)])
        terms = np.linalg.lstsq(design[usual], misses[usual])[0]
        slopes, expected = terms[1:], design @ terms
        bend = np.sqrt(np.mean((misses - expected)[usual] ** 2) * usual.sum() / (usual.sum() - count - 1))
        pull = anchors - z - (np.where(usual[:, None], misses, expected) + errors) @ slopes.T
        values, vectors = np.linalg.eigh(np.eye(count) + slopes @ slopes.T)
        left = float(np.sqrt(np.mean((pull @ vectors) ** 2 / values)))
        trail.append((float(np.median(sizes[whole])), left, len(failures) - before))
        if (left < SETTLED and len(trail) > 1) or runs + members > budget:
            break
        if len(trail) > 1 and left > 0.9 * trail[-2][1] and bend < BENT:  # the members overshoot
            pace = max(pace * 0.6, SLOWEST)
        # What the regression leaves unexplained acts as a further error of the data, until the ensemble has shrunk.
        damping = max(bend**2 * len(problem.data) / (4 * count), 0.0) if bend > BENT / 2 else 0.0
        move = pull @ vectors / (values + damping) @ vectors.T
        z = z + move * (1.0 if bend < LINEAR else min(pace, FARTHEST / np.sqrt(np.mean(move**2))))

    x, misfit = space.outward(mean + z @ root)[whole], trail[-1][0]
    notes = [
        Note.error(
            "not_converged",
            f"The members have not settled: they would still move by {left:.2g} sd. Raise `max_runs`, or narrow the "
            "priors.",
        )
    ]
    notes *= left >= SETTLED
    if bend > BENT:
        notes.append(
            Note.error(
                "too_nonlinear",
                f"The model bends by {bend:.2g} σ within the ensemble, too much for this method; try pt.emulate.",
            )
        )
    if misfit > max(1.5, 1 + 3.5 / np.sqrt(2 * len(problem.data)) + count / len(problem.data)):
        notes.append(
            Note.error(
                "collapsed",
                f"The residuals are {misfit:.2g} times σ, so the ensemble has collapsed onto a poor fit: a local "
                "minimum, or the model misses something, or σ is too small.",
            )
        )
    converged = not notes
    loose = [
        name
        for name, sd in zip(problem.names, (z @ root).std(axis=0) / covariance.diagonal() ** 0.5, strict=True)
        if sd > LOOSE
    ]
    if converged and loose and bend > LINEAR:
        notes.append(
            Note.warning(
                "weakly_determined",
                f"The data say little of {text.listing(loose)}. The spread of such a parameter may be off by a factor "
                "of 2.",
            )
        )
    if failures:
        notes.append(
            Note.warning(
                "runs_failed",
                f"{len(failures)} of {runs} runs failed; the other members guided those. The last: {failures[-1]}.",
            )
        )
    first, last = (pd.DataFrame(each, columns=problem.names) for each in (space.outward(mean + anchors @ root), x))
    iterations = pd.DataFrame(trail, columns=["misfit", "move", "failed"]).rename_axis("iteration")
    table = summary(problem, problem.names, x, converged)
    result = EnsembleFit(problem.card.name, table, last, first, converged, runs, iterations, notes)
    result.problem = problem
    return result


def _balanced(deviates: Floats) -> Floats:
    """With a mean of exactly 0, and a covariance of exactly 1."""
    left, _, right = np.linalg.svd(deviates - deviates.mean(axis=0), full_matrices=False)
    return left @ right * np.sqrt(len(deviates) - 1)


def _apart(deviates: Floats, others: Floats) -> Floats:
    """With a mean of exactly 0, and no correlation with balanced `others`."""
    return deviates - deviates.mean(axis=0) - others @ (others.T @ deviates) / (len(others) - 1)
