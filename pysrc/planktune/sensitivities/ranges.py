"""The distributions that a global analysis draws its parameters from."""

from collections.abc import Mapping, Sequence

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError, finite_number, unknown
from planktune.core.parameter import Parameter
from planktune.problem.free import FreeParameters
from planktune.problem.priors import Prior, Uniform
from planktune.uncertainty.quantiles import prior_quantiles


def _describe(name: str, prior: Prior | None, lower: float, upper: float) -> str:
    """The distribution in words. A flat one must have two ends."""
    if prior is None or prior.flat:
        if not np.isfinite([lower, upper]).all():
            raise InputError(f"{name} has no range to vary over; give it `bounds` or a prior, or give `spread`")
        return str(Uniform(lower, upper))
    if (lower, upper) == prior.support:
        return str(prior)
    return f"{prior}, from {lower:g} to {upper:g}"


class Ranges:
    """Independent distributions for some entries of x; the others stay at `centre`.

    Each is uniform between its own `bounds`, or else within ± `spread` of the centre, or else it is the parameter's
    prior within the problem's bounds.
    """

    def __init__(
        self,
        free: FreeParameters,
        columns: Sequence[int],
        centre: Floats,
        spread: float | None,
        bounds: Mapping[str, Sequence[float]],
    ) -> None:
        self.centre = centre
        self.columns = list(columns)
        self.names = [free.names[i] for i in columns]
        bounds = {element: bounds.get(element, pair) for name, pair in bounds.items() for element in free.expand(name)}
        if unknown_names := bounds.keys() - set(self.names):
            raise unknown("varied parameter", min(unknown_names), self.names, "bounds")
        if spread is not None and not finite_number(spread, "spread") > 0:
            raise InputError(f"spread must be above 0, as 0.2 for ±20%, not {spread:g}")
        dependent = {name for prior in free.joint for name in prior.names}
        dependent |= {free.names[i] for link in free.random for i in link.columns.ravel()}
        self.tables: list[tuple[Floats, Floats]] = []  # probabilities and their quantiles
        self.about: list[str] = []
        for index, name in zip(columns, self.names, strict=True):
            lower = free.lower[index]
            upper = free.upper[index]
            prior = None
            if name in bounds:
                lower, upper = Parameter(bounds=bounds[name]).bounds or (lower, upper)  # type: ignore[arg-type]
            elif spread is not None:
                reach = spread * abs(centre[index])
                if reach == 0:
                    raise InputError(f"{name} is 0, so a relative spread gives it no range; give it `bounds`")
                lower = max(lower, centre[index] - reach)
                upper = min(upper, centre[index] + reach)
            elif name in dependent:
                raise InputError(
                    f"the prior ties {name} to other parameters, but these indices are defined for independent ones; "
                    "give `bounds` or `spread`, or leave it out of `free`"
                )
            else:
                prior = free.parameters[name].prior
            self.about.append(_describe(name, prior, lower, upper))
            self.tables.append(prior_quantiles(prior, lower, upper))

    def values(self, shares: Floats) -> Floats:
        """Rows of x, from a probability for each varied entry."""
        x = np.tile(self.centre, (len(shares), 1))
        for column, share, table in zip(self.columns, shares.T, self.tables, strict=True):
            x[:, column] = np.interp(share, *table)
        return x
