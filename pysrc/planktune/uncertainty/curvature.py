"""The Hessian at an estimate, and the covariance that follows from it (Schartau et al. 2017, section 5)."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError, ModelFailure, unknown
from planktune.core.notes import Note, notes_from_json, notes_to_json
from planktune.core.options import one_of, options
from planktune.core.result import REVIEW, Procedure, Result
from planktune.problem.penalty import POSTERIOR
from planktune.problem.problem import Problem
from planktune.uncertainty import combinations
from planktune.uncertainty.limits import spare_values, squared_radius

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

FLAT_JACOBIAN = 1e-7  # singular value, with each parameter's column scaled to length 1
FAINT = 1e-3  # change in the residuals from one bound to the other, below which a parameter has no effect
FLAT_HESSIAN = 1e-12  # eigenvalue, with the diagonal scaled to 1; the measured error of the differences is added


@dataclass(repr=False, eq=False)
class Curvature(Result):
    """A parameter that is not determined has an infinite error; one on a bound has NaN."""

    names: list[str]
    x: Floats
    lower: Floats
    upper: Floats
    second_derivatives: Floats
    matrix: Floats  # the covariance
    degrees_of_freedom: float  # of the t and F limits; infinite where σ is known
    notes: list[Note]
    widening: float = 1.0  # of the variances in those limits: n/df, since an estimated σ² is too small by that
    combinations: list[str] = field(default_factory=list)  # sentences on what is determined along flat directions

    def _frame(self, values: Floats) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(values, index=self.names, columns=self.names)

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.matrix.diagonal())

    @property
    def standard_errors(self) -> "pd.Series[float]":
        import pandas as pd

        return pd.Series(self.errors, index=self.names, name="standard_error")

    @property
    def hessian(self) -> "pd.DataFrame":
        return self._frame(self.second_derivatives)

    @property
    def covariance(self) -> "pd.DataFrame":
        return self._frame(self.matrix)

    @property
    def correlation(self) -> "pd.DataFrame":
        with np.errstate(invalid="ignore"):
            return self._frame(self.matrix / np.outer(self.errors, self.errors))

    @property
    def on_bound(self) -> dict[str, str]:
        """The parameters that are on their "lower" or "upper" bound."""
        sides = zip(self.names, self.x == self.lower, self.x == self.upper, strict=True)
        return {name: "lower" if low else "upper" for name, low, high in sides if low or high}

    @property
    def undetermined(self) -> list[str]:
        return [name for name, error in zip(self.names, self.errors, strict=True) if error == np.inf]

    @property
    def eigenvectors(self) -> "pd.DataFrame":
        """Of the Hessian for relative changes, one a row, indexed by eigenvalue; the best determined is first."""
        import pandas as pd

        sizes = np.where(self.x != 0, np.abs(self.x), 1.0)
        if not np.isfinite(self.second_derivatives).all():
            raise ModelFailure(" ".join(self.notes))
        values, vectors = np.linalg.eigh(self.second_derivatives * np.outer(sizes, sizes))
        vectors *= np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0))
        return pd.DataFrame(vectors.T[::-1], index=pd.Index(values[::-1], name="eigenvalue"), columns=self.names)

    def _limit(self, dimensions: int, level: float) -> float:
        """The squared radius, in standard errors, of a region in so many dimensions."""
        return self.widening * squared_radius(dimensions, self.degrees_of_freedom, level)

    def intervals(self, level: float = 0.95) -> "pd.DataFrame":
        """Symmetric confidence intervals, which take no account of the bounds."""
        import pandas as pd

        half = np.sqrt(self._limit(1, level)) * self.errors
        return pd.DataFrame({"lower": self.x - half, "upper": self.x + half}, index=self.names)

    def ellipse(self, first: str, second: str, level: float = 0.95, points: int = 200) -> Floats:
        """The outline (points, 2) of the joint confidence region of two parameters."""
        for name in {first, second} - set(self.names):
            raise unknown("free parameter", name, self.names)
        pair = [self.names.index(first), self.names.index(second)]
        block = self.matrix[np.ix_(pair, pair)]
        if first == second or not np.isfinite(block).all():
            raise InputError(f"{first} and {second} have no ellipse: that takes two parameters with finite errors")
        angle = np.linspace(0, 2 * np.pi, points)
        circle = np.sqrt(self._limit(2, level)) * np.column_stack([np.cos(angle), np.sin(angle)])
        return self.x[pair] + circle @ np.linalg.cholesky(block).T

    def remarks(self) -> list[str]:
        """A few words on each parameter that has no ordinary error."""
        sides, undetermined = self.on_bound, self.undetermined
        return [
            "not determined" if name in undetermined else f"on its {sides[name]} bound" if name in sides else ""
            for name in self.names
        ]

    def heading(self) -> str:
        return "Standard errors from the curvature of the cost"

    def tables(self) -> dict[str, "pd.DataFrame"]:
        errors = self.intervals().assign(value=self.x, standard_error=self.errors, remark=self.remarks())
        errors = errors[["value", "standard_error", "lower", "upper", "remark"]]
        return {"errors": errors.rename_axis("parameter"), "correlation": self.correlation.rename_axis("parameter")}

    def procedure(self) -> Procedure:
        return Procedure(
            "Standard errors come from the curvature of J at the estimate (Schartau et al. 2017).", (REVIEW,)
        )

    def __repr__(self) -> str:
        errors = [error if np.isfinite(error) else "-" for error in self.errors]
        rows = zip(self.names, self.x, errors, self.remarks(), strict=True)
        return text.paragraphs(text.table(("parameter", "value", "std. error", ""), rows), text.bullets(self.notes))

    def to_groups(self) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        square = "parameter", "other_parameter"
        variables = {
            name: ("parameter", values)
            for name, values in [("value", self.x), ("lower", self.lower), ("upper", self.upper)]
        }
        return {
            "curvature": xr.Dataset(
                {**variables, "hessian": (square, self.second_derivatives), "covariance": (square, self.matrix)},
                coords=dict.fromkeys(square, np.array(self.names, dtype=str)),
                attrs={
                    "degrees_of_freedom": self.degrees_of_freedom,
                    "widening": self.widening,
                    "notes": json.dumps(notes_to_json(self.notes)),
                    "combinations": json.dumps(self.combinations),
                },
            )
        }

    @classmethod
    def from_groups(cls, groups: dict[str, "xr.Dataset"]) -> Self:
        group = groups["curvature"]
        x, lower, upper, hessian, covariance = (
            group[name].values for name in ("value", "lower", "upper", "hessian", "covariance")
        )
        names = [str(name) for name in group["parameter"].values]
        return cls(
            names,
            x,
            lower,
            upper,
            hessian,
            covariance,
            degrees_of_freedom=float(group.degrees_of_freedom),
            notes=notes_from_json(json.loads(group.notes)),
            widening=float(group.attrs.get("widening", 1.0)),
            combinations=json.loads(group.attrs["combinations"]),
        )


def _check_rescale(problem: Problem, rescale: bool) -> None:
    if rescale and not problem.squares:
        raise InputError("`rescale` needs a cost that is a sum of squares: stated Gaussian errors, and no prior")


@options(_check_rescale, method=one_of(("hessian", "jacobian")))
def curvature(problem: Problem, x: Any, method: str = "hessian", *, rescale: bool = False) -> Curvature:
    """The covariance 2 H⁻¹ at `x`, which should be a minimum; scaled by J/df with `rescale`, here or in the errors.

    Parameters on a bound are held there. With method="jacobian", H is the Gauss-Newton matrix, which leaves out the
    curvature of the residuals; most least-squares programs report those errors.
    """
    free = problem.free
    x = free.check_inside(free.vector(x))
    _check_rescale(problem, rescale)
    rescale = rescale or problem.likelihood.rescale
    try:
        if free.random and problem.penalty.estimate == POSTERIOR:  # the joint cost has no minimum
            problem = problem.for_estimate("map", about=x)
        linear = problem.linearise(x)
        if linear.cost == np.inf:
            raise ModelFailure(f"there is no Hessian, since {problem.failures.last}")
        gauss_newton = 2 * linear.tangents @ linear.tangents.T
        slopes = gauss_newton if method == "jacobian" else problem.gradient_slopes(x, second_order=True)
    except ModelFailure as error:
        return without_errors(problem, x, str(error))
    result = Curvature(free.names, x, free.lower, free.upper, (slopes + slopes.T) / 2, np.empty((0, 0)), np.inf, [])
    if not free.names:
        return result
    inside = (x > free.lower) & (x < free.upper)
    unit = np.sqrt(linear.cost / len(problem.data)) if rescale else 1.0
    scale, unseen = _flat_in_jacobian(linear.tangents, free.sizes(x), unit * FAINT / (free.upper - free.lower))
    covariance, flat, falling = _invert(slopes, scale, unseen, inside)
    if method == "hessian" and flat.shape[1] > unseen.shape[1] and not (falling.size or problem.penalty.parts):
        # The residuals do change along a direction that is lost in the noise of the Hessian's differences.
        result = curvature(problem, x, "jacobian", rescale=rescale)
        result.notes.append(
            Note.info(
                "errors_from_jacobian",
                "The Hessian is too ill-conditioned to measure, so the errors come from the Jacobian.",
            )
        )
        return result

    if rescale or problem.likelihood.estimated:
        result.degrees_of_freedom = spare = spare_values(problem, x)
        if spare < 1:
            return without_errors(problem, x, "too few observations are left over to estimate σ")
        if rescale:
            covariance *= linear.cost / spare
        else:
            result.widening = len(problem.data) / spare
    unknowable = combinations.involved(np.hstack([flat, falling]))
    known = inside & ~unknowable
    result.matrix = np.where(np.outer(known, known), covariance, np.nan)
    result.matrix[unknowable, unknowable] = np.inf

    if flat.size:
        result.combinations, notes = combinations.statements(problem, x, scale, flat)
        result.notes += notes
    if falling.size:
        names = text.listing(
            [name for name, is_in in zip(free.names, combinations.involved(falling), strict=True) if is_in]
        )
        result.notes.append(
            Note.warning(
                "not_determined",
                f"The Hessian is indefinite: the cost curves down along {names}, which are not determined.",
            )
        )
    for name, side in result.on_bound.items():
        result.notes.append(
            Note.warning(
                "on_bound",
                f"{name} is on its {side} bound, and has no symmetric error; the others' errors hold it there.",
            )
        )
    return result


def without_errors(problem: Problem, x: Floats, reason: str) -> Curvature:
    free, nothing = problem.free, np.full((len(x), len(x)), np.nan)
    notes = [Note.error("no_standard_errors", f"There are no standard errors: {reason}.")]
    return Curvature(free.names, x, free.lower, free.upper, nothing, nothing, np.inf, notes)


def _flat_in_jacobian(tangents: Floats, sizes: Floats, faint: Floats) -> tuple[Floats, Floats]:
    """A scale for each parameter, and the directions in which no residual changes, or only with a `faint` slope.

    Away from the exact minimum the Hessian is not quite singular along these, so it cannot be left to find them.
    """
    lengths = np.linalg.norm(tangents, axis=1)
    acts = (lengths * sizes > 1e-11 * (lengths * sizes).max()) & (lengths > faint)
    scale = np.where(acts, 1 / np.where(acts, lengths, 1.0), sizes)
    triangle = np.linalg.qr((tangents * (scale * acts)[:, None]).T, mode="r")
    _, singular, directions = np.linalg.svd(triangle)
    return scale, directions[np.count_nonzero(singular > FLAT_JACOBIAN) :].T


def _invert(slopes: Floats, scale: Floats, flat: Floats, inside: Mask) -> tuple[Floats, Floats, Floats]:
    """2 H⁻¹ where it exists, and all the directions, in units of `scale`, along which the cost is flat, or falls."""
    scaled = slopes * np.outer(scale, scale) / 2
    # A parameter on a bound is held there, unless others can make up for it.
    held = np.eye(len(scale))[:, ~inside & ~combinations.involved(flat)]
    barred = np.hstack([flat, held])
    basis = np.linalg.svd(barred)[0][:, barred.shape[1] :] if barred.size else np.eye(len(scale))
    reduced = basis.T @ scaled @ basis
    values, vectors = np.linalg.eigh((reduced + reduced.T) / 2)
    noise = FLAT_HESSIAN + 3 * np.linalg.norm((reduced - reduced.T) @ vectors, axis=0)
    directions, rising = basis @ vectors, values > noise
    covariance = (directions[:, rising] / values[rising]) @ directions[:, rising].T * np.outer(scale, scale)
    return covariance, np.hstack([flat, directions[:, np.abs(values) <= noise]]), directions[:, values < -noise]
