"""Puts into words which combinations of parameters a singular Hessian determines."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import ModelFailure
from planktune.core.notes import Note
from planktune.problem.problem import Problem

INVOLVED = 1e-3  # the least share of a parameter in an undetermined direction
STILL_FLAT = 1e-4  # of the changes in the residuals that the parameters of a direction make one by one
STRAIGHT = 0.99  # the least correlation of two parameters on a ridge that a formula describes

Form = Literal["sum", "product"] | None


def involved(directions: Floats) -> Mask:
    """Which parameters move along orthonormal `directions`, one a column."""
    return np.linalg.norm(directions, axis=1) > INVOLVED


def statements(problem: Problem, x: Floats, scale: Floats, flat: Floats) -> tuple[list[str], list[Note]]:
    """The combinations that are determined, as sentences, and the notes on the `flat` directions.

    Those are orthonormal columns, in units of `scale`.
    """
    sentences = []
    notes = []
    without_effect = []
    for members, projector in _ridges(flat):
        names = [problem.names[index] for index in members]
        eigenvalues, vectors = np.linalg.eigh(projector)  # 1 along the ridge, and 0 across it
        across = vectors[:, eigenvalues < 0.5].T
        along = vectors[:, eigenvalues >= 0.5].T
        if not len(across):
            without_effect += names
            continue
        form = _form(problem, x, members, along * scale[members])
        formulas = [_formula(names, x[members], row, scale[members], form) for row in _echelon_form(across)]
        verb = "is" if len(formulas) == 1 else "are"
        claim = f"Of {text.listing(names)}, only {text.listing(formulas)} {verb} determined"
        sentences.append(f"{claim}." if form else f"{claim}, to first order.")
        where = " here" if form else ", to first order, here"
        notes.append(Note.warning("not_determined", f"{claim}{where}, so none has a finite error."))
    if without_effect:
        sentence = f"The cost does not depend on {text.listing(without_effect)} here, so there is no finite error."
        notes.append(Note.warning("not_determined", sentence))
    return sentences, notes


def _ridges(flat: Floats) -> Iterator[tuple[Indices, Floats]]:
    """Each group of parameters that move together, with the projector on its flat directions."""
    from scipy.sparse.csgraph import connected_components

    moving = np.flatnonzero(involved(flat))
    projector = flat[moving] @ flat[moving].T
    count, group_of = connected_components(np.abs(projector) > INVOLVED**2)
    for group in range(count):
        places = np.flatnonzero(group_of == group)
        yield moving[places], projector[np.ix_(places, places)]


def _echelon_form(rows: Floats) -> Floats:
    """Rows that span the same space, each with a leading parameter that the others lack."""
    from scipy.linalg import qr

    pivots = qr(rows, mode="r", pivoting=True)[-1]
    return np.asarray(np.linalg.solve(rows[:, np.sort(pivots[: len(rows)])], rows))


def _form(problem: Problem, x: Floats, members: Indices, along: Floats) -> Form:
    """Whether the ridge is that of a sum, a product or neither. It takes a second point to tell."""
    other = _nearby_point(problem, x, members)
    try:
        linear = problem.linearise(other)
    except ModelFailure:
        return None
    if linear.cost == np.inf:
        return None
    tangents = linear.tangents[members]
    if _is_flat(along, tangents):
        return "sum"
    if x[members].all() and _is_flat(along * other[members] / x[members], tangents):
        return "product"
    return None


def _nearby_point(problem: Problem, x: Floats, members: Indices) -> Floats:
    """Each of the `members` moves by another share of its size, towards its farther bound."""
    free = problem.free
    room_below = (x - free.lower)[members]
    room_above = (free.upper - x)[members]
    size = np.maximum(np.abs(x), free.sizes(x))[members]
    length = np.minimum(size, np.maximum(room_below, room_above))
    point = x.copy()
    point[members] += np.where(room_above >= room_below, length, -length) * np.linspace(0.02, 0.2, len(members))
    return point


def _is_flat(directions: Floats, tangents: Floats) -> bool:
    together = np.linalg.norm(directions @ tangents, axis=1)
    one_by_one = np.abs(directions) @ np.linalg.norm(tangents, axis=1)
    return bool((together < STILL_FLAT * one_by_one).all())


def _formula(names: Sequence[str], x: Floats, direction: Floats, scale: Floats, form: Form) -> str:
    """The combination that changes along `direction`, which is in units of `scale`."""
    used = np.flatnonzero(np.abs(direction) > INVOLVED * np.abs(direction).max())
    names = [names[index] for index in used.tolist()]
    weights = direction[used] / scale[used]
    weights = weights / weights[0]
    if form == "product":
        powers = weights * x[used] / x[used[0]]
        return _product(names, powers[1:], digits=3)
    return _sum(names, weights[1:], digits=3)


def _product(names: Sequence[str], powers: Floats, digits: int) -> str:
    """`powers` are those of all but the first."""
    formula = names[0]
    for name, power in zip(names[1:], powers, strict=True):
        operator = "·" if power > 0 else "/"
        exponent = f"{abs(power):.{digits}g}"
        formula += operator + (name if exponent == "1" else f"{name}^{exponent}")
    return formula


def _sum(names: Sequence[str], weights: Floats, digits: int) -> str:
    """`weights` are those of all but the first."""
    formula = names[0]
    for name, weight in zip(names[1:], weights, strict=True):
        operator = " + " if weight > 0 else " - "
        factor = f"{abs(weight):.{digits}g}"
        formula += operator + (name if factor == "1" else f"{factor} {name}")
    return formula


def steadiest(names: Sequence[str], points: Floats) -> str:
    """The product of powers or the sum of two parameters that stays the same over `points`; "" if neither does."""
    if not np.ptp(points, axis=0).all():
        return ""
    is_product = (points > 0).all() and _straightness(np.log(points)) > _straightness(points)
    line = np.log(points) if is_product else points
    if _straightness(line) < STRAIGHT:
        return ""
    weight = -np.polyfit(line[:, 1], line[:, 0], 1)[:1]
    weight = np.where(np.abs(np.abs(weight) - 1) < 0.05, np.sign(weight), weight)  # a/b, and not a/b^0.98
    return _product(names, weight, digits=2) if is_product else _sum(names, weight, digits=2)


def _straightness(points: Floats) -> float:
    return float(abs(np.asarray(np.corrcoef(points.T))[0, 1]))
