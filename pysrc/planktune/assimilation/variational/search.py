"""The minimisation of 4D-Var's cost, by L-BFGS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from planktune.assimilation.state_space.noise import Noise
from planktune.assimilation.state_space.trajectory import Trajectory
from planktune.assimilation.variational.path import Path, count_deviates
from planktune.core.arrays import Floats, Indices
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import check_stop

TOLERANCE = 1e-3  # the reduction of J that the gradient may still predict
MEMORY = 40  # of L-BFGS


class Point(NamedTuple):
    controls: Floats
    cost: float
    predicted_reduction: float
    path: Path

    @property
    def converged(self) -> bool:
        return self.predicted_reduction < TOLERANCE


class Search:
    """The control vector holds the parameters in `columns` of x, each over its `scale`, and then the deviates."""

    def __init__(
        self, trajectories: list[Trajectory], noise: Noise, spread: Noise, x: Floats, columns: Indices
    ) -> None:
        problem = trajectories[0].problem
        self.trajectories = trajectories
        self.noise = noise
        self.spread = spread
        self.x = x
        self.columns = columns
        # A unit of each parameter changes the residuals about as much as a few of the deviates do.
        self.scale = problem.free.sizes(x)[columns]
        if len(columns):
            sensitivities = np.linalg.norm(problem.linearise(x).tangents[columns], axis=1)
            self.scale = np.fmin(self.scale, 10 / (sensitivities + 1e-300))
        count = count_deviates(trajectories, noise, spread)
        self.start = np.append(x[columns] / self.scale, np.zeros(count))
        self.lower = np.append(problem.free.lower[columns] / self.scale, np.full(count, -np.inf))
        self.upper = np.append(problem.free.upper[columns] / self.scale, np.full(count, np.inf))
        self.evaluations = 0

    def minimise(self, max_evaluations: int, show: Callable[[int], object]) -> Point:
        """L-BFGS is started afresh from the best point for as long as that gains anything."""
        from scipy.optimize import Bounds, minimize

        best, _ = self._evaluate(self.start)

        def cost_and_gradient(controls: Floats) -> tuple[float, Floats]:
            nonlocal best
            show(1)
            try:
                point, gradient = self._evaluate(controls)
            except ModelFailure:  # the line search backs away from a high cost
                return best.cost + 10 * (abs(best.cost) + 1), np.zeros_like(controls)
            if point.cost < best.cost:
                best = point
            return point.cost, gradient

        def stop_if_converged(_: Floats) -> None:
            if best.predicted_reduction < TOLERANCE / 10:
                raise StopIteration

        previous_cost = np.inf
        while best.cost < previous_cost and not best.converged and self.evaluations < max_evaluations:
            previous_cost = best.cost
            minimize(  # type: ignore[call-overload]
                cost_and_gradient,
                best.controls,
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(self.lower, self.upper),
                callback=stop_if_converged,
                options={"maxfun": max_evaluations - self.evaluations, "maxcor": MEMORY, "ftol": 0, "gtol": 0},
            )
        return best

    def on_bound(self, point: Point) -> Indices:
        """The columns of x whose estimates lie on a bound."""
        is_on_bound = (point.controls <= self.lower) | (point.controls >= self.upper)
        return self.columns[is_on_bound[: len(self.columns)]]

    def _evaluate(self, controls: Floats) -> tuple[Point, Floats]:
        check_stop()
        self.evaluations += 1
        count = len(self.columns)
        controls = controls.copy()
        x = self.x.copy()
        x[self.columns] = controls[:count] * self.scale
        path = Path(self.trajectories, self.noise, self.spread, x, controls[count:], estimating=count > 0)
        cost, x_gradient, deviate_gradient = path.cost_and_gradient()
        gradient = np.append(x_gradient[self.columns] * self.scale, deviate_gradient)
        if not np.isfinite(cost + gradient.sum()):
            raise ModelFailure("the cost or its gradient is not finite")
        # The deviates' own term has a curvature of 2, and the data add to it, so this overstates the reduction.
        step = (controls - gradient / 2).clip(self.lower, self.upper) - controls
        return Point(controls, cost, float(-step @ (gradient + step)), path), gradient
