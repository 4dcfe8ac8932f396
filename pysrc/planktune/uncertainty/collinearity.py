"""The collinearity index of Brun et al. (2001), and the subsets of parameters that can be estimated together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError, ModelFailure, finite_number
from planktune.core.notes import Note
from planktune.core.options import options
from planktune.core.result import Procedure, Record
from planktune.problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

MOST_PARAMETERS = 200
MOST_ENTRIES = 3 * 10**6  # of the matrices of one size of subset; below this, the search is exhaustive
BRUN = (
    "Brun, R., Reichert, P. and Künsch, H. R. (2001). Practical identifiability analysis of large environmental "
    "simulation models. Water Resources Research 37, 1015–1030."
)


@dataclass(repr=False, eq=False)
class Collinearity(Record):
    """An index of 10 means that others can make up for all but a tenth of a change in the fit."""

    subsets: "pd.DataFrame"  # the best of each size
    pairs: "pd.DataFrame"  # the index of each two
    limit: float
    notes: list[Note]

    @property
    def index(self) -> float:
        """Of all the parameters together."""
        return float(self.subsets["collinearity"].iloc[-1])

    @property
    def best(self) -> list[str]:
        """The largest subset whose index is within the limit."""
        within = self.subsets[self.subsets["collinearity"] <= self.limit]
        return [name for name in self.pairs.columns if len(within) and within[name].iloc[-1]]

    def heading(self) -> str:
        return f"Collinearity index of all {len(self.pairs)} parameters: {self.index:.3g}"

    def findings(self) -> list[str]:
        if self.index <= self.limit:
            return [f"No parameters make up for each other much: the index is within {self.limit:g}."]
        if not (rest := [name for name in self.pairs.columns if name not in self.best]) or not self.best:
            return ["No parameter has an effect on the fit."]
        return [f"{text.listing(self.best)} can be estimated together, if {text.listing(rest)} can be fixed."]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        names = np.array(self.pairs.columns)
        members = [", ".join(names[row]) for row in self.subsets[names].to_numpy(dtype=bool)]
        return {"subsets": self.subsets.iloc[:, :2].assign(parameters=members), "pairs": self.pairs}

    def procedure(self) -> Procedure:
        return Procedure(
            "Collinearity indices were computed from the Jacobian of the standardised residuals (Brun et al. 2001). "
            f"Among the subsets of each size with an index within {self.limit:g}, that with the largest determinant "
            "for relative changes was chosen.",
            (BRUN,),
        )


@options(limit=finite_number)
def collinearity(problem: Problem, best: Any, *, limit: float = 15.0) -> Collinearity:
    """The collinearity index at a Fit or a point, and for each size the subset that the data determine best."""
    import pandas as pd

    x = problem.free.vector(best)
    names = problem.names[: problem.free.own]
    if not 0 < len(names) <= MOST_PARAMETERS:
        raise InputError(f"collinearity takes 1 to {MOST_PARAMETERS} free parameters of the model, not {len(names)}")
    linear = problem.for_estimate("ml").linearise(x)
    if linear.cost == np.inf:
        raise ModelFailure(problem.failures.last)
    tangents = (linear.tangents * problem.free.sizes(x)[:, None])[: len(names)]
    lengths = np.linalg.norm(tangents, axis=1)
    unit = tangents / np.where(lengths > 1e-11 * lengths.max(), lengths, np.inf)[:, None]
    cosines = unit @ unit.T

    rows, kept, whole = [], np.empty((1, 0), dtype=np.intp), True
    for size in range(1, len(names) + 1):
        subsets = _grown(kept, len(names))
        index, determinant = _measures(cosines, lengths, subsets)
        order = np.lexsort((-determinant, np.maximum(index, limit)))
        rows.append([index[order[0]], determinant[order[0]], *np.isin(range(len(names)), subsets[order[0]])])
        kept = subsets[order[: max(1, MOST_ENTRIES // (size + 1) ** 2 // len(names))]]
        whole &= len(kept) == len(subsets)
    sizes = pd.RangeIndex(1, len(names) + 1, name="size")
    with np.errstate(divide="ignore"):
        acting = np.outer(cosines.diagonal(), cosines.diagonal())
        pairs = np.where(np.eye(len(names)), 1.0, 1 / np.sqrt(np.maximum(acting - np.abs(cosines), 0)))
    return Collinearity(
        pd.DataFrame(rows, sizes, ["collinearity", "determinant", *names]),
        pd.DataFrame(pairs, pd.Index(names, name="parameter"), names),
        limit,
        [
            Note.info(
                "greedy_subsets", "There are too many subsets to try all, so the best of each size were grown by one."
            )
        ]
        * (not whole),
    )


def _grown(subsets: Indices, count: int) -> Indices:
    """Each subset with each parameter that it lacks."""
    grown = np.sort(np.column_stack([subsets.repeat(count, axis=0), np.tile(np.arange(count), len(subsets))]))
    return np.unique(grown[(np.diff(grown) > 0).all(axis=1)], axis=0)


@np.errstate(divide="ignore")
def _measures(cosines: Floats, lengths: Floats, subsets: Indices) -> tuple[Floats, Floats]:
    """The collinearity index, and det(S'S)^(1/2k)."""
    values = np.linalg.eigvalsh(cosines[subsets[:, :, None], subsets[:, None]])
    values = np.where(values > 1e-14, values, 0.0)
    return 1 / np.sqrt(values[:, 0]), np.exp(np.log(values).mean(axis=1) / 2 + np.log(lengths[subsets]).mean(axis=1))
