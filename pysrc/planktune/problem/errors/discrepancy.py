"""Model discrepancy: what the model gets wrong even with the right parameters, as an additive term that persists."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from planktune.core.arrays import Floats, Indices, split_by
from planktune.core.exceptions import InputError
from planktune.core.parameter import Parameter
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.correlation import group_by
from planktune.problem.errors.normal import Normal, independent_gaussian
from planktune.problem.groups import assign
from planktune.problem.likelihood.noisy_walk import NoisyWalk
from planktune.problem.likelihood.scatter import ScatterTerm, terms_of
from planktune.problem.likelihood.terms import ErrorModel, Term
from planktune.problem.settings import Setting, checked, describe

if TYPE_CHECKING:
    import pandas as pd

    from planktune.problem.problem import Problem

KINDS = "sigma", "discrepancy", "timescale"  # in the order of NoisyWalk's arguments and changes
FEWEST_TIMES = 5  # in a series, to estimate its timescale
LARGEST = 1e100  # squares of anything larger may overflow


class Discrepancy(ErrorModel):
    """observation = model + δ(t) + error, where δ has the covariance size² exp(-|Δt|/timescale).

    `errors` is a Normal, or a LogNormal, under which all this holds for the logarithms. Each variable and depth has
    its own δ, which is integrated out. `size` and `timescale` are numbers, pt.Parameters to estimate for each
    variable, or dicts of those; by default both are estimated. With several experiments, `shared` says which have
    the same δ, as replicate tanks do: True for all, False for none, or {group: [experiments]}.
    """

    def __init__(
        self,
        errors: Normal,
        size: Setting | None = None,
        timescale: Setting | None = None,
        *,
        shared: bool | Mapping[Any, Any] | None = None,
    ) -> None:
        self.errors, self.shared = independent_gaussian(errors, "Discrepancy"), shared
        self.size, self.timescale = checked(size, "the size of the discrepancy"), checked(timescale, "timescale")
        if not (shared is None or isinstance(shared, bool) or hasattr(shared, "items")):
            raise InputError(f'shared must be True, False, or like {{"warm": ["tank1", "tank2"]}}, not {shared!r:.60}')

    def bind(self, data: Observations, rows: Indices, clock: Clock) -> list[Term]:
        if self.shared is None and len(np.unique(data.experiment[rows])) > 1:
            raise InputError(
                "say which experiments have the same discrepancy: shared=True for replicates, shared=False for "
                'unrelated sites, or shared={"warm": ["tank1", "tank2"], ...} for treatments'
            )
        if self.shared is None or isinstance(self.shared, bool):
            group = data.experiment[rows] * (not self.shared)
        else:
            group = assign(self.shared, data.experiments)[1][data.experiment[rows]]
        return [_DiscrepancyTerm(self, data, rows, clock, group)]

    @staticmethod
    def estimate(problem: "Problem", fit: Any = ()) -> "pd.DataFrame":
        """The observations, with the `model` and the mean `discrepancy` and its `sd` given the data, at a Fit or `x`.

        The parameters are taken as known.
        """
        import pandas as pd

        tables = []
        for term, values in terms_of(problem, fit, _DiscrepancyTerm, "discrepancy"):
            walk, gaps = term.walk(values)
            mean, deviation = walk.smoothed(gaps)
            table = pd.DataFrame(problem.data.columns()).iloc[term.rows[term.order]]
            tables.append(table.assign(model=values[term.order], discrepancy=mean, sd=deviation))
        return pd.concat(tables).sort_index()


class _DiscrepancyTerm(ScatterTerm):
    """J = Σ e²/d + ln d, over the innovations e and their variances d. Members are further series of one walk."""

    def __init__(self, model: Discrepancy, data: Observations, rows: Indices, clock: Clock, group: Indices) -> None:
        super().__init__(model.errors, data, rows, clock)
        time, series = data.middle[rows], group_by(data.variable[rows], group, data.levels(rows))
        self.order = np.lexsort((time, series))
        self.back = np.argsort(self.order)
        self.gap = np.where(np.diff(series[self.order], prepend=-1), np.inf, np.diff(time[self.order], prepend=0))

        sizes, timescales = {}, {}
        for name, own in zip(data.variables, split_by(data.variable[rows], len(data.variables)), strict=True):
            if len(own):
                start = model.errors.usual_sigma(data.value[rows[own]])
                sizes[name] = Parameter(start, (1e-3 * start, (10 if model.errors.relative else 30) * start))
                if model.timescale is None:
                    timescales[name] = _usual_timescale(name, self.gap[np.sort(self.back[own])], clock)
        self.settings.add("discrepancy", sizes if model.size is None else model.size)
        self.settings.add("timescale", timescales if model.timescale is None else model.timescale)
        size, timescale = ("estimated" if v is None else describe(v) for v in (model.size, model.timescale))
        self.about += f"; discrepancy {size}, its timescale {timescale}"
        if not self.parameters:
            self.leave_out(np.log(self.walk(data.value[rows])[0].variance).sum())

    def walk(self, values: Floats) -> tuple[NoisyWalk, Floats]:
        """The walk, and the observations less the model in its order, for one member or for all in a row."""
        numbers, gaps, possible = self._parts(values)
        # What is not finite would spill from one member into the next.
        settings = (np.where(possible, numbers[kind][..., self.order], 1.0).ravel() for kind in KINDS)
        walk = NoisyWalk(np.tile(self.gap, possible.size), *settings)
        return walk, np.where(possible, gaps[..., self.order], 0.0).ravel()

    def _parts(self, values: Floats) -> tuple[dict[str, Floats], Floats, Any]:
        numbers = self.numbers(values)
        gaps = self.target + self.shifted * numbers["sigma"] ** 2 / 2 - self.scaled(numbers["model"])
        possible = (np.abs(gaps) < LARGEST) & (numbers["timescale"] > 0) & (numbers["discrepancy"] < LARGEST)
        possible &= (numbers["sigma"] < LARGEST) & (numbers["sigma"] > 1 / LARGEST)
        return numbers, gaps, possible.all(axis=-1, keepdims=True)

    def _by_row(self, ordered: Floats, values: Floats) -> Floats:
        return ordered.reshape(*values.shape[:-1], -1)[..., self.back]

    def _total(self, walk: NoisyWalk, new: Floats, values: Floats) -> Floats:
        costs = (new * new / walk.variance + np.log(walk.variance)).reshape(len(values), -1).sum(axis=1)
        return np.where(self._parts(values)[2][:, 0], costs - self.left_out, np.inf)

    def cost(self, values: Floats) -> Floats:
        walk, gaps = self.walk(values)
        return self._total(walk, walk.innovations(gaps), values)

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        walk, gaps = self.walk(values)
        new = walk.innovations(gaps)
        by_gap = 2 * walk.solve(new)
        slopes = -self._by_row(by_gap, values) * self.rate(values[:, : self.outputs])
        if self.parameters:
            changes, spreads = walk.changes(gaps, new)
            by_kind = 2 * new * changes / walk.variance + (1 - new * new / walk.variance) * spreads
            by_kind[0] += self.shifted * walk.noise * by_gap
            by_row = {kind: self._by_row(slope, values) for kind, slope in zip(KINDS, by_kind, strict=True)}
            slopes = np.hstack([slopes, self.pull(by_row, values)])
        return self._total(walk, new, values), slopes

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """With a second residual for each variance, 2 T T' has Fisher's information as its mean."""
        walk, gaps = self.walk(values)
        new, scale = walk.innovations(gaps), walk.variance**-0.5
        moves = -(tangents[:, : self.outputs] * self.rate(values[: self.outputs]))[:, self.order]
        if not self.parameters:
            return new * scale, walk.innovations(moves) * scale
        settings = np.stack([self.push(kind, values, tangents)[:, self.order] for kind in KINDS], axis=1)
        changes, spreads = ((settings * each).sum(axis=1) for each in walk.changes(gaps, new))
        changes += walk.innovations(moves + self.shifted * walk.noise * settings[:, 0])
        residuals = np.concatenate([new * scale, (1 - (new * scale) ** 2) * 0.5**0.5])
        return residuals, np.hstack([changes * scale, spreads * 0.5**0.5])

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        numbers, gaps, _ = self._parts(values)
        total = np.hypot(numbers["sigma"], numbers["discrepancy"])
        return total, gaps / total

    def innovations(self, values: Floats) -> Floats:
        walk, gaps = self.walk(values)
        return (walk.innovations(gaps) * walk.variance**-0.5)[self.back]

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        noise = self.walk(values)[0].draw(random, size)[:, self.back]
        return self.unscaled(self.target - self._parts(values)[1] + noise)


def _usual_timescale(name: str, gaps: Floats, clock: Clock) -> Parameter:
    """From the usual gap between samples, below which δ is only more noise, to ten times the longest series."""
    series, steps = np.cumsum(gaps == np.inf), (gaps > 0) & (gaps < np.inf)
    if steps.sum() + 1 < FEWEST_TIMES:
        raise InputError(f"give the discrepancy of {name} a timescale; estimating one takes {FEWEST_TIMES} times")
    usual, span = np.median(gaps[steps]), np.bincount(series[steps], gaps[steps]).max()
    return Parameter(np.sqrt(usual * span), (usual, 10 * span), clock.unit)
