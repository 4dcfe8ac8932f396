"""Puts into words which combinations of parameters a singular Hessian determines."""

from collections.abc import Sequence

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import ModelFailure
from planktune.core.notes import Note
from planktune.problem.problem import Problem

INVOLVED = 1e-3  # the least share of a parameter in an undetermined direction
STILL_FLAT = 1e-4  # of the changes in the residuals that the parameters of a direction make one by one
STRAIGHT = 0.99  # the least correlation of two parameters on a ridge that a formula describes


def involved(directions: Floats) -> Mask:
    """Which parameters move along orthonormal `directions`, one a column."""
    return np.linalg.norm(directions, axis=1) > INVOLVED


def statements(problem: Problem, x: Floats, scale: Floats, flat: Floats) -> tuple[list[str], list[Note]]:
    """The combinations that are determined, as sentences, and the notes on the `flat` directions.

    Those are orthonormal columns, in units of `scale`.
    """
    from scipy.linalg import qr
    from scipy.sparse.csgraph import connected_components

    names, members = problem.names, np.flatnonzero(involved(flat))
    projector = flat[members] @ flat[members].T
    count, group_of = connected_components(np.abs(projector) > INVOLVED**2)
    sentences = []
    notes = []
    idle = []
    for group in range(count):
        local = np.flatnonzero(group_of == group)
        chosen = members[local]
        eigenvalues, vectors = np.linalg.eigh(projector[np.ix_(local, local)])
        fixed = vectors[:, eigenvalues < 0.5].T
        if not len(fixed):
            idle += [names[i] for i in chosen]
            continue
        leads = np.sort(qr(fixed, mode="r", pivoting=True)[-1][: len(fixed)])
        rows = np.linalg.solve(fixed[:, leads], fixed)
        formulas, form = [], _form(problem, x, chosen, vectors[:, eigenvalues >= 0.5].T * scale[chosen])
        for row in rows:
            used = np.abs(row) > INVOLVED * np.abs(row).max()
            formulas.append(
                _formula([names[i] for i in chosen[used]], x[chosen[used]], row[used] / scale[chosen[used]], form)
            )
        verb = "is" if len(formulas) == 1 else "are"
        claim = f"Of {text.listing([names[i] for i in chosen])}, only {text.listing(formulas)} {verb} determined"
        sentences.append(f"{claim}." if form else f"{claim}, to first order.")
        where = " here" if form else ", to first order, here"
        notes.append(Note.warning("not_determined", f"{claim}{where}, so none has a finite error."))
    if idle:
        notes.append(
            Note.warning(
                "not_determined", f"The cost does not depend on {text.listing(idle)} here, so there is no finite error."
            )
        )
    return sentences, notes


def _form(problem: Problem, x: Floats, chosen: Indices, directions: Floats) -> str:
    """Whether the ridge is that of a "sum" or a "product", or "" for neither. It takes a second point to tell."""
    free, other = problem.free, x.copy()
    below, above = (x - free.lower)[chosen], (free.upper - x)[chosen]
    length = np.minimum(np.maximum(np.abs(x), free.sizes(x))[chosen], np.maximum(below, above))
    other[chosen] += np.where(above >= below, length, -length) * np.linspace(0.02, 0.2, len(chosen))
    try:
        linear = problem.linearise(other)
    except ModelFailure:
        return ""
    forms = {"sum": directions} | ({"product": directions * other[chosen] / x[chosen]} if x[chosen].all() else {})
    for form, along in forms.items() if linear.cost < np.inf else ():
        tangents = linear.tangents[chosen]
        one_by_one = np.abs(along) @ np.linalg.norm(tangents, axis=1)
        if (np.linalg.norm(along @ tangents, axis=1) < STILL_FLAT * one_by_one).all():
            return form
    return ""


def _product(names: Sequence[str], powers: Floats, digits: int) -> str:
    """`powers` are those of all but the first."""
    formula = names[0]
    for name, power in zip(names[1:], powers, strict=True):
        exponent = f"{abs(power):.{digits}g}"
        formula += f"{'·' if power > 0 else '/'}{name}" + f"^{exponent}" * (exponent != "1")
    return formula


def _formula(names: Sequence[str], x: Floats, weights: Floats, form: str) -> str:
    """The combination whose change is weights·dx."""
    weights = weights / weights[0]
    return _product(names, (weights * x / x[0])[1:], 3) if form == "product" else _sum(names, weights[1:], 3)


def _sum(names: Sequence[str], weights: Floats, digits: int) -> str:
    formula = names[0]
    for name, weight in zip(names[1:], weights, strict=True):
        factor = f"{abs(weight):.{digits}g}"
        formula += f" {'+' if weight > 0 else '-'} {'' if factor == '1' else factor + ' '}{name}"
    return formula


def steadiest(names: Sequence[str], points: Floats) -> str:
    """The product of powers or the sum of two parameters that stays the same over `points`; "" if neither does."""
    if not np.ptp(points, axis=0).all():
        return ""
    spreads = [points, np.log(points)] if (points > 0).all() else [points]
    straightness = [abs(np.asarray(np.corrcoef(spread.T))[0, 1]) for spread in spreads]
    if max(straightness) < STRAIGHT:
        return ""
    spread = spreads[int(np.argmax(straightness))]
    weight = -np.polyfit(spread[:, 1], spread[:, 0], 1)[:1]
    weight = np.where(np.abs(np.abs(weight) - 1) < 0.05, np.sign(weight), weight)
    return _sum(names, weight, 2) if spread is points else _product(names, weight, 2)
