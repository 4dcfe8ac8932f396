"""The costs of the variable lag fit. Arrays run over members, then rows or visits, then lags."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, group_by
from planktune.core.exceptions import InputError
from planktune.core.notes import Note
from planktune.data.observations import Observations
from planktune.problem.likelihood.scatter import Scatter, ScatterTerm
from planktune.problem.likelihood.terms import Estimates, Extra, as_squares
from planktune.problem.settings import Number, describe

SPREAD = "lag_spread"
RESOLVED = 0.4  # in spacings; a sum over a Gaussian that is narrower can miss its integral by more than 8%
MOST_UNRESOLVED = 0.1


class Window(NamedTuple):
    """The lags at which the model is saved: `steps` of `spacing` to either side, between `earliest` and `latest`."""

    spacing: float
    steps: int
    earliest: float
    latest: float


class Match(NamedTuple):
    """How one member's visits are matched with its run."""

    cost: float
    shares: Floats  # (visits, lags): the weight of the model at each lag
    residuals: Floats  # (rows, lags), in units of σ; (rows, 1) where all lags that count have the same
    by_spread: Floats  # (visits): the slope of the cost for ln spread


class LagTerm(ScatterTerm):
    """A visit is an experiment and a time. Its rows share a lag."""

    form: str

    def __init__(self, scatter: Scatter, data: Observations, rows: Indices, spread: Number, window: Window) -> None:
        from scipy import sparse

        super().__init__(scatter, data, rows)
        self.settings.add(SPREAD, spread, common=SPREAD)
        self.leave_out(2 * np.nansum(np.log(self.settings.stated["sigma"] * self.weight)))
        self.spacing = window.spacing
        self.grid = window.spacing * np.arange(-window.steps, window.steps + 1)
        self.about += f"; {self.form} lags to ±{self.grid[-1]:g} by {self.spacing:g}, spread {describe(spread)}"

        time = data.time[rows]
        duration = np.zeros(len(rows)) if data.until is None else np.nan_to_num(data.until[rows] - time)
        self.visit = group_by(data.experiment[rows], time)
        self.first = np.unique(self.visit, return_index=True)[1]  # row of each visit
        self.by_visit: Any = sparse.csr_array((np.ones(len(rows)), (self.visit, np.arange(len(rows)))))
        self.barred = self._barred(data, duration, window)
        times = np.where(self.barred[self.visit], time[:, None], time[:, None] + self.grid)
        times = np.clip(times, window.earliest, (window.latest - duration)[:, None]).ravel()

        # Rows of one series share the outputs where their windows overlap.
        series = group_by(data.experiment[rows], data.variable[rows], duration, data.levels(rows))
        output = group_by(series.repeat(len(self.grid)), np.round(times / self.spacing, 9))
        wanted = np.unique(output, return_index=True)[1]
        self.extra = Extra(rows[wanted // len(self.grid)], times[wanted])
        self.place = output.reshape(len(rows), -1)  # of each row and lag, among the extra outputs

    def _barred(self, data: Observations, duration: Floats, window: Window) -> Floats:
        """A cost for each visit and lag: infinite where the lag would lead outside the window, and else 0."""
        time = data.time[self.rows]
        if (strays := self.rows[(time < window.earliest) | (time + duration > window.latest)]).size:
            raise InputError(f"{data.where(strays[0])} is not between earliest and latest")
        times = time[:, None] + self.grid
        slack = 1e-9 * self.spacing
        outside = (times < window.earliest - slack) | (times + duration[:, None] > window.latest + slack)
        barred = np.where(self.by_visit @ outside, np.inf, 0.0)
        if (confined := self.rows[self.first][(barred == 0).sum(axis=1) < 2]).size:
            raise InputError(f"{data.where(confined[0])} has no room for a lag between earliest and latest")
        return barred

    @abstractmethod
    def _match(self, residuals: Floats, spread: float) -> Match:
        """From the residuals (rows, lags); the cost is without its terms in ln σ."""

    def _read(self, values: Floats) -> tuple[Floats, Floats, float]:
        """One member's run (rows, lags) on the scale of the errors, σ for each row, and the spread."""
        numbers = self.numbers(values)
        run = self.scaled(values[len(self.rows) : self.outputs])[self.place]
        return run, numbers["sigma"], numbers[SPREAD][0]

    def _matched(self, values: Floats, target: Floats) -> tuple[Match, Floats]:
        """For one member, with the whole cost; and σ for each row."""
        run, sigma, spread = self._read(values)
        possible = np.isfinite(run.sum())
        residuals = np.subtract((target + self.mean_shift * sigma**2 / 2)[:, None], run, out=run)
        residuals /= sigma[:, None]
        match = self._match(residuals, spread)
        cost = match.cost + 2 * np.log(sigma).sum() - self.left_out
        return match._replace(cost=cost if possible else np.inf), sigma

    def cost(self, values: Floats) -> Floats:
        targets = np.broadcast_to(self.target, (len(values), len(self.rows)))
        return np.array([self._matched(member, target)[0].cost for member, target in zip(values, targets, strict=True)])

    def _slope(self, values: Floats, match: Match, sigma: Floats) -> Floats:
        weighted = match.shares[self.visit] * match.residuals
        by_run = np.bincount(self.place.ravel(), (weighted * (-2 / sigma)[:, None]).ravel(), len(self.extra.time))
        by_output = by_run * self.scale_slope(values[len(self.rows) : self.outputs])
        by_sigma = 2 - 2 * (weighted * (match.residuals - self.mean_shift * sigma[:, None])).sum(axis=1)
        by_spread = np.zeros(len(self.rows))
        by_spread[self.first] = match.by_spread
        by_parameter = self.pull({"sigma": by_sigma[None], SPREAD: by_spread[None]}, values[None])[0]
        return np.concatenate([np.zeros(len(self.rows)), by_output, by_parameter])

    def cost_and_slope(self, values: Floats) -> tuple[Floats, Floats]:
        costs = np.empty(len(values))
        slopes = np.empty_like(values)
        for index, member in enumerate(values):
            match, sigma = self._matched(member, self.target)
            costs[index] = match.cost
            slopes[index] = self._slope(member, match, sigma)
        return costs, slopes

    def linearise(self, values: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        """The exact slope, with Fisher's information for a run that is straight about each lag."""
        match, sigma = self._matched(values, self.target)
        slope = tangents @ self._slope(values, match, sigma)
        curvature = self._expected_curvature(values, tangents, match.shares[self.visit])
        return as_squares(slope, curvature, np.eye(len(tangents)))

    def _expected_curvature(self, values: Floats, tangents: Floats, shares: Floats) -> Floats:
        """A visit's standardised residuals and its lag lose the one unit vector along which the lag is free."""
        run, sigma, spread = self._read(values)
        by_sigma = self.push("sigma", values, tangents).T
        by_spread = self.push(SPREAD, values, tangents).T[self.first]
        by_model = self._mean_tangents(values, tangents, shares) / sigma[:, None]
        by_model -= self.mean_shift * sigma[:, None] * by_sigma

        # The unit vector has an entry for each row, and one for the lag's own term, of which this is the square.
        steepness = (shares * self._steepness(run)).sum(axis=1) * spread / sigma
        lag_share = (1 / (1 + self.by_visit @ steepness**2))[:, None]
        direction = steepness[:, None] * np.sqrt(lag_share)[self.visit]

        lost = self.by_visit @ (direction * by_model)
        of_means = by_model.T @ by_model - lost.T @ lost
        mixed = self.by_visit @ (direction**2 * by_sigma) + lag_share * by_spread
        of_scales = by_sigma.T @ ((1 - 2 * direction**2) * by_sigma) + by_spread.T @ ((1 - 2 * lag_share) * by_spread)
        return 2 * of_means + 4 * (of_scales + mixed.T @ mixed)

    def _mean_tangents(self, values: Floats, tangents: Floats, shares: Floats) -> Floats:
        """The run's tangents (rows, directions), averaged over the lags with these shares."""
        from scipy import sparse

        starts = np.arange(len(self.rows) + 1) * len(self.grid)
        mean = sparse.csr_array((shares.ravel(), self.place.ravel(), starts), (len(self.rows), len(self.extra.time)))
        extra = slice(len(self.rows), self.outputs)
        return np.asarray(mean @ (tangents[:, extra] * self.scale_slope(values[extra])).T)

    def _steepness(self, run: Floats) -> Floats:
        """The run's slope in time at each lag, from the lags beside it that are not barred."""
        usable = (self.barred[:, 1:] + self.barred[:, :-1] == 0)[self.visit]
        rises = np.pad(np.diff(run) * usable, ((0, 0), (1, 1)))
        spans = np.pad(usable * self.spacing, ((0, 0), (1, 1)))
        return (rises[:, 1:] + rises[:, :-1]) / np.maximum(spans[:, 1:] + spans[:, :-1], self.spacing)

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """The residuals that the lags leave."""
        match, sigma = self._matched(values, self.target)
        return sigma, (match.shares[self.visit] * match.residuals).sum(axis=1)

    def lags(self, values: Floats) -> Estimates:
        return self.rows[self.first], self._lag_columns(values)

    def _lag_columns(self, values: Floats) -> dict[str, Floats]:
        match, _ = self._matched(values, self.target)
        return {"lag": match.shares @ self.grid}

    def draw(self, values: Floats, random: np.random.Generator, size: int) -> Floats:
        from scipy.special import ndtr, ndtri

        run, sigma, spread = self._read(values)
        least = (self.grid + self.barred).min(axis=1)
        most = (self.grid - self.barred).max(axis=1)
        lags = spread * ndtri(random.uniform(ndtr(least / spread), ndtr(most / spread), (size, len(self.first))))
        position = (np.clip(lags, least, most) - self.grid[0])[:, self.visit] / self.spacing
        left = np.minimum(position.astype(np.intp), len(self.grid) - 2)
        rows = np.arange(len(self.rows))
        model = run[rows, left] + (position - left) * (run[rows, left + 1] - run[rows, left])
        return self.unscaled(model + sigma * random.standard_normal(model.shape) - self.mean_shift * sigma**2 / 2)


class MarginalTerm(LagTerm):
    """J = Σ ln σ² - 2 Σ ln Σ_k prior_k exp(-misfit_k / 2)."""

    form = "marginal"

    def _match(self, residuals: Floats, spread: float) -> Match:
        squares = (self.grid / spread) ** 2
        prior = np.exp(-squares / 2) * (self.barred == 0)
        prior_total = prior.sum(axis=1)
        costs = self.by_visit @ residuals**2 + (squares + self.barred)
        least = costs.min(axis=1)
        shares = np.exp((least[:, None] - costs) / 2)
        total = shares.sum(axis=1)
        shares /= total[:, None]
        by_spread = 2 * (prior @ squares / prior_total - shares @ squares)
        return Match((least - 2 * np.log(total / prior_total)).sum(), shares, residuals, by_spread)

    def _lag_columns(self, values: Floats) -> dict[str, Floats]:
        match, _ = self._matched(values, self.target)
        mean = match.shares @ self.grid
        variance = (match.shares * (self.grid - mean[:, None]) ** 2).sum(axis=1)
        return {"lag": mean, "sd": np.sqrt(variance)}

    def warnings(self, values: Floats) -> list[Note]:
        """What should be known before a fit at these values is used."""
        coarse = np.mean(self._lag_columns(values)["sd"] < RESOLVED * self.spacing)
        if coarse <= MOST_UNRESOLVED:
            return []
        return [
            Note.warning(
                "coarse_lags",
                f"The spacing of the lags, {self.spacing:g}, is too coarse for {coarse:.0%} of the samples, which "
                "distorts the estimates and their errors. Make it smaller.",
            )
        ]


class PublishedTerm(LagTerm):
    """J = Σ ln σ² + Σ ln spread² + Σ min (misfit + lag² / spread²), with the run straight between its outputs."""

    form = "best"

    def __init__(self, scatter: Scatter, data: Observations, rows: Indices, spread: Number, window: Window) -> None:
        super().__init__(scatter, data, rows, spread, window)
        self.constant += len(self.first) * np.log(2 * np.pi)
        self.leave_out(2 * np.nansum(np.log(self.settings.stated[SPREAD][self.first])))

    def _match(self, residuals: Floats, spread: float) -> Match:
        left = residuals[:, :-1]
        drop = left - residuals[:, 1:]
        lag = self.grid[:-1] / spread
        step = self.spacing / spread

        # Between two outputs the cost is c - 2 b f + a f², for the fraction f from 0 to 1.
        a = self.by_visit @ drop**2 + step**2
        b = self.by_visit @ (left * drop) - lag * step
        c = self.by_visit @ left**2 + lag**2
        fractions = np.clip(b / a, 0.0, 1.0)
        costs = c + fractions * (a * fractions - 2 * b) + self.barred[:, :-1] + self.barred[:, 1:]

        visits = np.arange(len(costs))
        best = costs.argmin(axis=1)
        fraction = fractions[visits, best]
        shares = np.zeros_like(self.barred)
        shares[visits, best] = 1 - fraction
        shares[visits, best + 1] = fraction
        chosen = (np.arange(len(self.rows)), best[self.visit])
        remaining = left[chosen] - fraction[self.visit] * drop[chosen]
        squares = (lag[best] + fraction * step) ** 2
        cost = remaining @ remaining + squares.sum() + 2 * len(visits) * np.log(spread)
        return Match(cost, shares, remaining[:, None], 2 - 2 * squares)

    def warnings(self, values: Floats) -> list[Note]:
        return [
            Note.warning(
                "lags_overfit",
                "The best lags overfit the most precise variable, which biases the estimates; pt.lag.Marginal does "
                "not.",
            )
        ]
