"""The costs of the variable lag fit. Arrays run over members, then rows or visits, then lags."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import InputError
from planktune.core.notes import Note
from planktune.core.parameter import Parameter
from planktune.data.clock import Clock
from planktune.data.observations import Observations
from planktune.problem.correlation import group_by
from planktune.problem.likelihood.scatter import ScatterTerm
from planktune.problem.likelihood.terms import Extra, as_squares
from planktune.problem.settings import describe

if TYPE_CHECKING:
    from planktune.problem.lag import _Lagged

SPREAD = "lag_spread"
RESOLVED = 0.4  # in spacings; a sum over a Gaussian that is narrower can miss its integral by more than 8%
MOST_UNRESOLVED = 0.1


class Match(NamedTuple):
    """How one member's visits are matched with its run."""

    cost: float
    shares: Floats  # (visits, lags): the weight of the model at each lag
    residuals: Floats  # (rows, lags), in units of σ; (rows, 1) where all lags that count have the same
    by_spread: Floats  # (visits): the slope of the cost for ln spread


class LagTerm(ScatterTerm):
    """A visit is an experiment and a time. Its rows share a lag."""

    form: str

    def __init__(self, model: "_Lagged", data: Observations, rows: Indices, clock: Clock) -> None:
        from scipy import sparse

        super().__init__(model.errors, data, rows, clock)
        spread = model.spread
        spread = replace(spread, unit=spread.unit or clock.unit) if isinstance(spread, Parameter) else spread
        self.settings.add(SPREAD, spread, common=SPREAD)
        self.leave_out(2 * np.nansum(np.log(self.settings.stated["sigma"] * self.weight)))
        self.spacing, self.grid = model.spacing, model.spacing * np.arange(-model.steps, model.steps + 1)
        self.about += f"; {self.form} lags to ±{self.grid[-1]:g} by {self.spacing:g}, spread {describe(spread)}"

        time = data.time[rows]
        length = np.zeros(len(rows)) if data.until is None else np.nan_to_num(data.until[rows] - time)
        self.visit = group_by(data.experiment[rows], time)
        self.first = np.unique(self.visit, return_index=True)[1]
        self.by_visit: Any = sparse.csr_array((np.ones(len(rows)), (self.visit, np.arange(len(rows)))))
        for row in rows[(time < model.earliest) | (time + length > model.latest)][:1]:
            raise InputError(f"{data.where(row)} is not between earliest and latest")
        times = time[:, None] + self.grid
        slack = 1e-9 * self.spacing
        outside = (times < model.earliest - slack) | (times + length[:, None] > model.latest + slack)
        self.barred = np.where(self.by_visit @ outside, np.inf, 0.0)
        for row in rows[self.first][(self.barred == 0).sum(axis=1) < 2][:1]:
            raise InputError(f"{data.where(row)} has no room for a lag between earliest and latest")
        times = np.where(self.barred[self.visit], time[:, None], times)
        times = np.clip(times, model.earliest, (model.latest - length)[:, None]).ravel()

        # Rows of one series share the outputs where their windows overlap.
        series = group_by(data.experiment[rows], data.variable[rows], length, data.levels(rows)).repeat(len(self.grid))
        output = group_by(series, np.round(times / self.spacing, 9))
        wanted = np.unique(output, return_index=True)[1]
        self.extra = Extra(rows[wanted // len(self.grid)], times[wanted])
        self.place = output.reshape(len(rows), -1)

    @abstractmethod
    def _match(self, residuals: Floats, spread: float) -> Match:
        """From the residuals (rows, lags); the cost is without its terms in ln σ."""

    def _read(self, values: Floats) -> tuple[Floats, Floats, float]:
        """One member's run (rows, lags) in the scale of the errors, σ for each row, and the spread."""
        numbers = self.numbers(values)
        run = self.scaled(values[len(self.rows) : self.outputs])[self.place]
        return run, numbers["sigma"], numbers[SPREAD][0]

    def _matched(self, values: Floats, target: Floats) -> tuple[Match, Floats]:
        run, sigma, spread = self._read(values)
        possible = np.isfinite(run.sum())
        np.subtract((target + self.shifted * sigma**2 / 2)[:, None], run, out=run)
        run /= sigma[:, None]
        match = self._match(run, spread)
        cost = match.cost + 2 * np.log(sigma).sum() - self.left_out
        return match._replace(cost=cost if possible else np.inf), sigma

    def cost(self, values: Floats) -> Floats:
        targets = np.broadcast_to(self.target, (len(values), len(self.rows)))
        return np.array([self._matched(*member)[0].cost for member in zip(values, targets, strict=True)])

    def _slope(self, values: Floats, match: Match, sigma: Floats) -> Floats:
        weighted = match.shares[self.visit] * match.residuals
        by_run = np.bincount(self.place.ravel(), (weighted * (-2 / sigma)[:, None]).ravel(), len(self.extra.time))
        by_sigma = 2 - 2 * (weighted * (match.residuals - self.shifted * sigma[:, None])).sum(axis=1)
        by_spread = np.zeros(len(self.rows))
        by_spread[self.first] = match.by_spread
        by_setting = self.pull({"sigma": by_sigma[None], SPREAD: by_spread[None]}, values[None])[0]
        rate = self.rate(values[len(self.rows) : self.outputs])
        return np.concatenate([np.zeros(len(self.rows)), by_run * rate, by_setting])

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        costs, slopes = np.empty(len(values)), np.empty_like(values)
        for member, own in enumerate(values):
            match, sigma = self._matched(own, self.target)
            costs[member], slopes[member] = match.cost, self._slope(own, match, sigma)
        return costs, slopes

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """The exact slope, with Fisher's information for a run that is straight about each lag.

        A visit's standardised residuals and its lag then lose one direction a, along which the lag is free to move.
        """
        from scipy import sparse

        match, sigma = self._matched(values, self.target)
        run, _, spread = self._read(values)
        shares = match.shares[self.visit]
        starts = np.arange(len(self.rows) + 1) * len(self.grid)
        mean = sparse.csr_array((shares.ravel(), self.place.ravel(), starts), (len(self.rows), len(self.extra.time)))
        extra = slice(len(self.rows), self.outputs)
        by_sigma, by_spread = self.push("sigma", values, tangents).T, self.push(SPREAD, values, tangents).T[self.first]
        moves = np.asarray(mean @ (tangents[:, extra] * self.rate(values[extra])).T) / sigma[:, None]
        moves -= self.shifted * sigma[:, None] * by_sigma

        steep = (shares * self._steepness(run)).sum(axis=1) * spread / sigma
        own = 1 / (1 + self.by_visit @ steep**2)  # a² for the lag's own term
        a = (steep * np.sqrt(own)[self.visit])[:, None]
        lost = self.by_visit @ (a * moves)
        mixed = self.by_visit @ (a**2 * by_sigma) + own[:, None] * by_spread
        scales = by_sigma.T @ ((1 - 2 * a**2) * by_sigma) + by_spread.T @ ((1 - 2 * own)[:, None] * by_spread)
        curvature = 2 * (moves.T @ moves - lost.T @ lost) + 4 * (scales + mixed.T @ mixed)
        return as_squares(tangents @ self._slope(values, match, sigma), curvature, np.eye(len(tangents)))

    def _steepness(self, run: Floats) -> Floats:
        """The run's slope in time at each lag, from the lags beside it that are not barred."""
        usable = (self.barred[:, 1:] + self.barred[:, :-1] == 0)[self.visit]
        rises, counts = (np.pad(each, ((0, 0), (1, 1))) for each in (np.diff(run) * usable, usable * self.spacing))
        return (rises[:, 1:] + rises[:, :-1]) / np.maximum(counts[:, 1:] + counts[:, :-1], self.spacing)

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """The residuals that the lags leave."""
        match, sigma = self._matched(values, self.target)
        return sigma, (match.shares[self.visit] * match.residuals).sum(axis=1)

    def lags(self, values: Floats) -> dict[str, Floats]:
        return {"lag": self._matched(values, self.target)[0].shares @ self.grid}

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        from scipy.special import ndtr, ndtri

        run, sigma, spread = self._read(values)
        low, high = (self.grid + self.barred).min(axis=1), (self.grid - self.barred).max(axis=1)
        lags = spread * ndtri(random.uniform(ndtr(low / spread), ndtr(high / spread), (size, len(self.first))))
        place = (np.clip(lags, low, high) - self.grid[0])[:, self.visit] / self.spacing
        left, rows = np.minimum(place.astype(np.intp), len(self.grid) - 2), np.arange(len(self.rows))
        model = run[rows, left] + (place - left) * (run[rows, left + 1] - run[rows, left])
        return self.unscaled(model + sigma * random.standard_normal(model.shape) - self.shifted * sigma**2 / 2)


class MarginalTerm(LagTerm):
    """J = Σ ln σ² - 2 Σ ln Σ_k prior_k exp(-misfit_k / 2)."""

    form = "marginal"

    def _match(self, residuals: Floats, spread: float) -> Match:
        squares = (self.grid / spread) ** 2
        prior = np.exp(-squares / 2) * (self.barred == 0)
        costs = self.by_visit @ residuals**2 + (squares + self.barred)
        least = costs.min(axis=1)
        shares = np.exp((least[:, None] - costs) / 2)
        total, prior_total = shares.sum(axis=1), prior.sum(axis=1)
        shares /= total[:, None]
        by_spread = 2 * (prior @ squares / prior_total - shares @ squares)
        return Match((least - 2 * np.log(total / prior_total)).sum(), shares, residuals, by_spread)

    def lags(self, values: Floats) -> dict[str, Floats]:
        shares = self._matched(values, self.target)[0].shares
        mean = shares @ self.grid
        return {"lag": mean, "sd": np.sqrt((shares * (self.grid - mean[:, None]) ** 2).sum(axis=1))}

    def warnings(self, values: Floats) -> list[Note]:
        """What should be known before a fit at these values is used."""
        coarse = np.mean(self.lags(values)["sd"] < RESOLVED * self.spacing)
        return [
            Note.warning(
                "coarse_lags",
                f"The spacing of the lags, {self.spacing:g}, is too coarse for {coarse:.0%} of the samples, which "
                "distorts the estimates and their errors. Make it smaller.",
            )
        ] * bool(coarse > MOST_UNRESOLVED)


class PublishedTerm(LagTerm):
    """J = Σ ln σ² + Σ ln spread² + Σ min (misfit + lag² / spread²), with the run straight between its outputs."""

    form = "best"

    def __init__(self, model: "_Lagged", data: Observations, rows: Indices, clock: Clock) -> None:
        super().__init__(model, data, rows, clock)
        self.constant += len(self.first) * np.log(2 * np.pi)
        self.leave_out(2 * np.nansum(np.log(self.settings.stated[SPREAD][self.first])))

    def _match(self, residuals: Floats, spread: float) -> Match:
        # Between two outputs the cost is c - 2 b f + a f², for f from 0 to 1.
        left, fall = residuals[:, :-1], residuals[:, :-1] - residuals[:, 1:]
        lag, step = self.grid[:-1] / spread, self.spacing / spread
        a, b = self.by_visit @ fall**2 + step**2, self.by_visit @ (left * fall) - lag * step
        f = np.clip(b / a, 0.0, 1.0)
        costs = self.by_visit @ left**2 + lag**2 + f * (a * f - 2 * b) + self.barred[:, :-1] + self.barred[:, 1:]
        visits, rows, best = np.arange(len(costs)), np.arange(len(self.rows)), costs.argmin(axis=1)
        f, shares = f[visits, best], np.zeros_like(self.barred)
        shares[visits, best], shares[visits, best + 1] = 1 - f, f
        found = left[rows, best[self.visit]] - f[self.visit] * fall[rows, best[self.visit]]
        squares = (lag[best] + f * step) ** 2
        cost = found @ found + squares.sum() + 2 * len(visits) * np.log(spread)
        return Match(cost, shares, found[:, None], 2 - 2 * squares)

    def warnings(self, values: Floats) -> list[Note]:
        return [
            Note.warning(
                "lags_overfit",
                "The best lags overfit the most precise variable, which biases the estimates; pt.lag.Marginal does "
                "not.",
            )
        ]
