"""The extended Kalman filter, on the model's tangent, and the smoother of Rauch, Tung and Striebel."""

from collections.abc import Sequence

import numpy as np

from planktune.assimilation.course import Leg, Stop, settings_at
from planktune.assimilation.ensemble import stable_root
from planktune.assimilation.filtering import Filter
from planktune.assimilation.noise import Noise
from planktune.assimilation.readings import Reading
from planktune.core.arrays import Floats
from planktune.core.differences import central
from planktune.models.interface import Each

STEP = 1e-4  # longer than the usual step, since pt.filter_problem takes differences of these differences
DRAWS = 4000
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


class ExtendedFilter(Filter):
    """`mean` is (filters, state and parameters), in working coordinates. Tangents have a row for each direction."""

    def prepare(self, seeds: Sequence[np.random.SeedSequence]) -> None:
        mean, covariance = self.setup.space.moments()
        self.width = self.size + len(mean)
        self.mean, self.covariance = np.zeros((self.count, self.width)), np.zeros((self.count, self.width, self.width))
        self.mean[:, self.size :], self.covariance[:, self.size :, self.size :] = mean, covariance
        self.unit = np.eye(self.width)

    def _settle(self) -> tuple[Floats, Floats]:
        """Sets `parameters` and their `slopes`; returns the same for the initial values."""
        problem, space, u = self.setup.problem, self.setup.space, self.mean[0, self.size :]
        x = space.filled(self.x[0], u[None]) if len(u) else self.x
        moves = STEP * self.unit[self.size :, self.size :]
        ends = settings_at(problem, space.filled(self.x[0], u + np.vstack([moves, -moves, 0 * u])), self.course.index)
        slopes = [np.pad(central(end[: len(u)], end[len(u) : -1], STEP), ((self.size, 0), (0, 0))) for end in ends]
        self.parameters, initial = settings_at(problem, x, self.course.index)
        self.slopes = slopes[0][None, :, None] if len(u) else None
        return initial, slopes[1][None]

    def _state(self) -> tuple[Floats, Floats]:
        """In natural units, and its tangents."""
        state = self.setup.natural(self.mean[:, : self.size])
        return state, self.unit[:, : self.size] * np.where(self.setup.logged, state, 1.0)[:, None]

    def _through(self, leg: Leg, state: Floats, tangents: Floats) -> tuple[Floats, Floats]:
        seeds = Each(self.slopes, tangents[:, :, None], None, None)
        outputs, tangents = leg.prepared.jacobian(leg.inputs(self.parameters, state), seeds)
        self.last_failure = self.last_failure or next(iter(outputs.failures.values()), "")
        return outputs.values, tangents

    def _move(self, leg: Leg, state: Floats, tangents: Floats) -> Floats:
        """Returns the transposed transition matrix."""
        state, tangents = self._through(leg, state, tangents)
        transition = np.repeat(self.unit[None], self.count, axis=0)
        transition[..., : self.size] = tangents / np.where(self.setup.logged, state, 1.0)[:, None]
        self.mean[:, : self.size] = self.setup.working(state)
        self.covariance = transition.mT @ self.covariance @ transition
        return transition

    def _kick(self, noise: Noise, duration: float) -> None:
        own, logged = noise.columns, self.setup.logged[noise.columns]
        state = self.setup.natural(self.mean[:, : self.size])[:, own]
        factor = np.where(noise.relative == logged, 1.0, np.where(logged, 1 / state, state))
        self.covariance[:, own[:, None], own] += noise.covariance(duration) * factor[:, None] * factor[:, :, None]
        self.mean[:, own] -= (noise.relative & logged) * noise.sizes**2 * duration / 2

    def begin(self) -> None:
        self.history: list[tuple[Floats, ...]] = []
        self._move(self.course.origin, *self._settle())
        if self.spread:
            self._kick(self.spread, 1.0)

    def advance(self, stop: Stop) -> None:
        self.transition = self.unit[None]
        for number, leg in enumerate(stop.legs):
            self.transition = self.transition @ self._move(leg, *self._state())
            if number < stop.kicks:
                self._kick(self.noise, stop.duration)

    def update(self, stop: Stop, reading: Reading) -> None:
        if len(stop.rows):
            self.covariance = self.covariance * self.setup.inflation**2
        before = self.mean[0].copy(), self.covariance[0].copy()
        if len(stop.rows):
            self._analyse(stop, reading)
            if self.width > self.size:
                self._settle()
        self.lose(np.flatnonzero(~np.isfinite(self.mean.sum(axis=1) + self.covariance.sum(axis=(1, 2)))), stop)
        if self.record:
            self.effective.append(np.nan)
            self.history.append((self.transition[0], *before, self.mean[0].copy(), self.covariance[0].copy()))

    def _analyse(self, stop: Stop, reading: Reading) -> None:
        (state, tangents), rows = self._state(), stop.rows
        if isinstance(stop.reader, Leg):
            predicted, tangents = self._through(stop.reader, state, tangents)
        else:
            predicted, tangents = state[:, stop.reader], tangents[..., stop.reader]
        unit = np.eye(len(rows))
        steps = STEP * (np.abs(predicted) + np.abs(reading.observed) * ~reading.positive) + 1e-100
        points = predicted[:, None] + np.vstack([unit, -unit, 0 * unit[0]]) * steps[:, None]
        others = self.others.repeat(points.shape[1], axis=0)
        misses = reading.innovations(points.reshape(len(others), -1), others).reshape(points.shape)
        seen = tangents @ central(misses[:, len(rows) : -1], misses[:, : len(rows)], steps[..., None])
        across = seen.mT @ self.covariance
        root = stable_root(across @ seen + unit)
        inverse = np.linalg.inv(root)
        gain, innovations = inverse @ across, misses[:, -1:] @ inverse.mT
        self.mean += (innovations @ gain)[:, 0]
        whole = gain.mT @ inverse  # Joseph's form keeps the covariance positive
        left = self.unit - whole @ seen.mT
        self.covariance = left @ self.covariance @ left.mT + whole @ whole.mT
        self.forecast[:, rows], self.innovation[:, rows] = predicted, innovations[:, 0]
        self.log_width[:, rows] = np.log(root.diagonal(axis1=1, axis2=2)) + reading.log_widths(predicted, self.others)

    def finish(self) -> None:
        found, later = [], None
        for transition, forecast, uncertain, mean, covariance in reversed(self.history):
            if later is not None and self.setup.smooth:
                onward, ahead, change, narrowing = later
                scale = np.sqrt(ahead.diagonal().clip(1e-200))
                gain = covariance @ onward / scale @ np.linalg.pinv(ahead / scale / scale[:, None], rcond=1e-11) / scale
                mean, covariance = mean + gain @ change, covariance + gain @ narrowing @ gain.T
            later = transition, uncertain, mean - forecast, covariance - uncertain
            states, u = np.hsplit(mean + NODES[:, None] * np.sqrt(covariance.diagonal().clip(0)), [self.size])
            values = np.hstack([self.setup.natural(states), self.setup.space.outward(u)])
            centre = np.average(values, axis=0, weights=WEIGHTS)
            found.append(np.array([centre, np.sqrt(np.average((values - centre) ** 2, axis=0, weights=WEIGHTS))]))
        self.moments += reversed(found)

    def draws(self) -> Floats:
        mean, covariance = self.mean[0, self.size :], self.covariance[0, self.size :, self.size :]
        if not len(mean):
            return np.empty((1, 0))
        return self.setup.space.outward(np.random.default_rng(0).multivariate_normal(mean, covariance, DRAWS))
