"""A trust region, in which a stand-in is fitted and the expensive model only checks each step."""

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.parameter import Parameter
from planktune.core.transforms import exp_where, log_where
from planktune.emulators.designs import Box
from planktune.emulators.model import StandIn, standing_in
from planktune.emulators.regression import Prediction
from planktune.emulators.runs import Runs
from planktune.emulators.surface import Fitted, Surface, regression
from planktune.fitting.local import minimise
from planktune.problem.problem import Problem

ENOUGH = 0.01  # fall in J that is still promised: a tenth of a standard error
PROBE = 2e-4  # of each range: the step for differences of the fine model
COARSER, COARSEST = 6, 0.01  # factor on that step while the outputs are too rough for it, and its limit
ROUGH = 0.1  # share of a small change in the outputs that the slopes may miss
FIRST_RADIUS, LEAST_RADIUS = 0.25, 1e-6
NEAREST = 6  # runs for each input, on which a step's kriging is trained
BUDGET = 60  # evaluations of a stand-in


class Corrected(Surface):
    """The coarse model, if there is one, plus a linear correction that makes it equal the fine one at `centre`."""

    def __init__(self, runs: Runs, coarse: Problem | None, centre: int, slope: Floats) -> None:
        self.box = self.whole = runs.box
        self.logged, self.coarse, self.slope = runs.logged, coarse, slope
        self.origin = self.whole.inward(runs.x[centre])
        self.offset = runs.y[centre] - self._coarse(runs.x[[centre]])[0]

    def _coarse(self, x: Floats) -> Floats:
        if self.coarse is None:
            return np.zeros((len(x), len(self.logged)))
        return log_where(self.coarse.outputs(x).values[:, : len(self.logged)], self.logged)

    def evaluate(self, x: Floats) -> Prediction:
        return Prediction(
            self._coarse(x) + self.offset + (self.whole.inward(x) - self.origin) @ self.slope, np.zeros(len(x))
        )

    def slopes(self, x: Floats) -> Prediction:
        slopes = self.whole.rates(x)[..., None] * self.slope
        if (coarse := self.coarse) is not None:
            for own, row, values in zip(slopes, x, exp_where(self._coarse(x), self.logged), strict=True):
                whole = np.append(row, coarse.free.start[len(row) :])
                own += coarse.output_tangents(whole) / np.where(self.logged, values, 1.0)
        return Prediction(slopes, np.zeros(x.shape))


class _Mean(Surface):
    """Kriging in the whole box, as a surface without error in a part of it."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.box, self.logged = fitted, fitted.box, fitted.logged

    def evaluate(self, x: Floats) -> Prediction:
        return self.fitted.evaluate(x)

    def slopes(self, x: Floats) -> Prediction:
        return self.fitted.slopes(x)


class TrustRegion:
    """`points` are whole vectors x, with the error models' parameters, and `costs` those of the fine model there."""

    def __init__(self, problem: Problem, runs: Runs, coarse: Problem | None, budget: int) -> None:
        self.problem, self.runs, self.coarse, self.budget = problem, runs, coarse, budget
        self.box, self.count = runs.box, len(runs.box.names)
        self.points: list[Floats] = []
        self.costs: list[float] = []
        self.purposes: list[str] = []
        self.radius, self.promise = FIRST_RADIUS, np.inf
        self.probe, self.rough = PROBE, False
        self.checked: Problem | None = None  # a stand-in with the fine model's own slopes at the centre

    @property
    def left(self) -> int:
        return self.budget - len(self.costs)

    @np.errstate(all="ignore")
    def run(self, x: Floats, purpose: str) -> None:
        values = exp_where(self.runs.extend(self.problem, x[:, : self.count]), self.runs.logged)
        costs = self.problem.likelihood.cost(np.hstack([values, x[:, self.count :]])) + self.problem.penalty.cost(x)
        self.points += list(x)
        self.costs += np.where(costs < np.inf, costs, np.inf).tolist()
        self.purposes += [purpose] * len(x)

    def _stand_in(self, surface: Surface, box: Box) -> Problem:
        surface.box, inputs = box, dict.fromkeys(box.names, Parameter())
        return standing_in(
            self.problem, StandIn(self.runs.name, surface, self.runs.outputs, inputs, self.runs.time_unit)
        )

    def _propose(self, surface: Surface, centre: int) -> Floats:
        """The stand-in's minimum within the region."""
        start, origin = self.points[centre], self.box.inward(self.runs.x[centre])
        local = self._stand_in(surface, self.box.part(origin - self.radius, origin + self.radius))
        start = np.clip(start, local.free.lower, local.free.upper)
        end = minimise(local, start, "least_squares", BUDGET, aim=ENOUGH / 100)
        self.promise = local.cost(start) - end.cost if end.cost < np.inf else np.nan
        return end.x

    def _try(self, x: Floats, centre: int) -> int:
        """Run the fine model, and adapt the region. Gives the new centre."""
        self.run(x[None], "step")
        gain = (self.costs[centre] - self.costs[-1]) / self.promise
        length = float(np.abs(np.diff(self.box.inward(self.runs.x[[centre, -1]]), axis=0)).max())
        if gain > 0.7:
            self.radius = min(max(self.radius, 2 * length), 1.0)
        elif gain < 0.1:
            self.radius = max(length / 2, LEAST_RADIUS)
        return len(self.costs) - 1 if gain > 0 else centre

    def by_kriging(self) -> None:
        """Each step is the minimum of an emulator of the best runs so far."""
        centre, misses = int(np.argmin(self.costs)), 0
        while self.left > 0 and misses < self.count + 2:
            units, good = self.box.inward(self.runs.x), np.flatnonzero(self.runs.good)
            distances = np.linalg.norm(units[good] - units[centre], axis=1)
            near = good[np.argsort(distances)[: NEAREST * self.count + 4]]
            try:
                stage = regression("kriging", widening=1.0).fit(units[near], self.runs.y[near])
            except InputError:  # the steps have kept to a bound, or too many have failed
                return
            x = self._propose(_Mean(Fitted(self.box, self.runs.logged, [stage])), centre)
            if not self.promise > ENOUGH:
                return
            before, centre = centre, self._try(x, centre)
            misses = misses + 1 if centre == before else 0

    def by_correction(self, probe: bool) -> int:
        """The correction's slope learns from each step (Broyden's update); where it stalls, from differences."""
        centre = int(np.argmin(self.costs))
        slope, fresh, misses = np.zeros((self.count, len(self.runs.logged))), False, 0
        while True:
            if probe:
                if self.left < self.count or (found := self._differences(centre, slope)) is None:
                    return centre
                slope, fresh, misses, self.radius = found, True, 0, max(self.radius, FIRST_RADIUS / 2)
            surface = Corrected(self.runs, self.coarse, centre, slope)
            x = self._propose(surface, centre)
            if not self.left:
                return centre
            if probe := not self.promise > ENOUGH:
                if not fresh:
                    continue
                self.rough = not self._smooth(surface, centre)
                if self.rough and self.probe * COARSER <= COARSEST:
                    self.probe *= COARSER
                    continue
                if not self.rough and self.promise <= ENOUGH and self.radius > PROBE:
                    self.checked = self._stand_in(surface, self.box)
                return centre
            before, centre = centre, self._try(x, centre)
            step = self.box.inward(x[: self.count]) - surface.origin
            missed = self.runs.y[-1] - surface.evaluate(x[None, : self.count]).mean[0]
            fresh = fresh and centre == before
            if not fresh and np.isfinite(missed).all() and step.any():
                slope = slope + np.outer(step / (step @ step), missed)
            misses = misses + 1 if centre == before else 0
            probe = not fresh and misses >= 2 and self.left > self.count

    def _smooth(self, surface: Corrected, centre: int) -> bool:
        """Whether the slopes foretell one more run. Those of rounded or noisy outputs would feign a minimum."""
        x, logged, likelihood = self.points[centre].copy(), self.runs.logged, self.problem.likelihood
        x[: self.count] = self.box.outward(surface.origin + 2.5 * self._steps(surface))
        self.run(x[None], "difference")
        before, after = exp_where(self.runs.y[[centre, -1]], logged)
        foretold = exp_where(surface.evaluate(x[None, : self.count]).mean[0], logged)
        changes = np.pad([after - before, after - foretold], ((0, 0), (0, len(x) - self.count)))
        change, missed = np.linalg.norm(likelihood.linearise(np.append(before, x[self.count :]), changes)[1], axis=1)
        return bool(missed < ROUGH * change)

    def _steps(self, surface: Corrected) -> Floats:
        return np.where(surface.origin < 0.5, self.probe, -self.probe)

    def _differences(self, centre: int, slope: Floats) -> Floats | None:
        surface = Corrected(self.runs, self.coarse, centre, slope)
        steps = self._steps(surface)
        x = np.tile(self.points[centre], (self.count, 1))
        x[:, : self.count] = self.box.outward(surface.origin + np.diag(steps))
        self.run(x, "difference")
        missed = self.runs.y[-self.count :] - surface.evaluate(x[:, : self.count]).mean
        return slope + missed / steps[:, None] if np.isfinite(missed).all() else None
