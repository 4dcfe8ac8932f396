"""Standard deviations about the most probable path: those of the problem linearised along it.

The state is augmented with the estimated parameters. From one stop to the next it changes as z' = M z + w, where w has
the covariance Q. A backward information filter gives the information Λ that the observations at and after each stop
hold about z there. Given all observations, z' then depends on z with the transition (I + Q Λ)⁻¹ M and the covariance
(I + Q Λ)⁻¹ Q, so one forward pass gives the smoothed covariances. No singular matrix is inverted, and a parameter needs
no proper prior.
"""

from typing import NamedTuple

import numpy as np

from planktune.assimilation.state_space.errors import ObservationErrors
from planktune.assimilation.state_space.trajectory import Stop, Trajectory, settings_at
from planktune.assimilation.variational.path import Operation, Path
from planktune.core.arrays import Floats, Indices
from planktune.core.executor import check_stop

MOST_VALUES = 10**8  # in the transition matrices of all stops
SINGULAR = 1e-10  # an eigenvalue of the parameters' information, scaled to a unit diagonal


class _Step(NamedTuple):
    transition: Floats
    covariance: Floats


def is_affordable(path: Path, columns: Indices) -> bool:
    return len(path.states) * (len(path.states[0]) + len(columns)) ** 2 <= MOST_VALUES


def standard_deviations(path: Path, columns: Indices) -> tuple[Floats, Floats]:
    """Of the state at each stop, and of the parameters in these `columns` of x. NaN if those are not determined."""
    state_size = len(path.states[0])
    parameter_information = _prior_information(path, columns)
    stop_states = iter(path.states)
    chains = []
    for trajectory, operations in zip(path.trajectories, path.operations, strict=True):
        states = [next(stop_states) for _ in trajectory.stops]
        steps, information = _Linearisation(path, trajectory, columns).conditioned(operations, states)
        parameter_information += information
        chains.append(steps)

    parameter_covariance = _inverse(parameter_information)
    variances = []
    for steps in chains:
        covariance = np.pad(parameter_covariance, (state_size, 0))
        for step in steps:
            covariance = step.transition @ covariance @ step.transition.T + step.covariance
            variances.append(covariance.diagonal()[:state_size].clip(0))
    return np.sqrt(variances), np.sqrt(parameter_covariance.diagonal())


def _prior_information(path: Path, columns: Indices) -> Floats:
    penalty = path.problem.penalty
    if not len(columns) or not penalty.parts:
        return np.zeros((len(columns), len(columns)))
    tangents = penalty.linearise(path.x)[1][columns]
    return tangents @ tangents.T


def _inverse(information: Floats) -> Floats:
    scale = np.sqrt(information.diagonal())
    scaled = information / scale / scale[:, None]
    if not np.isfinite(scaled).all() or np.linalg.eigvalsh(scaled).min(initial=1.0) < SINGULAR:
        return np.full(information.shape, np.nan)
    return np.linalg.inv(scaled) / scale / scale[:, None]


class _Linearisation:
    """Of one trajectory. Tangents have a row for each entry of the augmented state."""

    def __init__(self, path: Path, trajectory: Trajectory, columns: Indices) -> None:
        problem = path.problem
        self.trajectory = trajectory
        self.state_size = len(path.states[0])
        self.identity = np.eye(self.state_size + len(columns))
        self.state_tangents = self.identity[None, :, : self.state_size]
        self.error_parameters = path.x[None, problem.free.own :]

        # The settings are linear in x, so that any step gives their tangents.
        sizes = problem.free.sizes(path.x)[columns, None]
        points = np.vstack([path.x, path.x + sizes * np.eye(len(path.x))[columns]])
        parameters, initial = settings_at(problem, points, trajectory.index)
        parameters = np.broadcast_to(parameters, (len(points), parameters.shape[1]))
        padding = ((self.state_size, 0), (0, 0))
        self.parameters = parameters[:1]
        parameter_tangents = np.pad((parameters[1:] - parameters[0]) / sizes, padding)[None]
        self.parameter_tangents = parameter_tangents if len(columns) else None
        self.initial_tangents = np.pad((initial[1:] - initial[0]) / sizes, padding)[None]

    def conditioned(self, operations: list[list[Operation]], states: list[Floats]) -> tuple[list[_Step], Floats]:
        """The step to each stop, given the observations; and the information that they hold about the parameters."""
        origin, first, *later = operations
        groups = [origin + first, *later]
        information = np.zeros(self.identity.shape)
        steps = []
        for stop, group, state in reversed(list(zip(self.trajectory.stops, groups, states, strict=True))):
            check_stop()
            information = information + self._observed_information(stop, state)
            transition, covariance = self._step(group)
            damping = np.linalg.inv(self.identity + covariance @ information)
            steps.append(_Step(damping @ transition, damping @ covariance))
            information = transition.T @ information @ damping @ transition
        return steps[::-1], information[self.state_size :, self.state_size :]

    def _step(self, operations: list[Operation]) -> _Step:
        transition = self.identity
        covariance = np.zeros(self.identity.shape)
        for interval, state, increment in operations:
            seeds = self.initial_tangents if interval is self.trajectory.origin else self.state_tangents
            tangents = interval.jacobian(self.parameters, state, self.parameter_tangents, seeds)[1]
            matrix = self.identity.copy()
            matrix[: self.state_size] = tangents[0].T
            added = np.zeros(self.identity.shape)
            if increment is not None:
                noise, duration, factors, slopes = increment
                matrix[noise.columns] *= factors[:, None]
                added[np.ix_(noise.columns, noise.columns)] = noise.covariance(duration)[0] * np.outer(slopes, slopes)
            transition = matrix @ transition
            covariance = matrix @ covariance @ matrix.T + added
        return _Step(transition, covariance)

    def _observed_information(self, stop: Stop, state: Floats) -> Floats:
        if not len(stop.rows):
            return np.zeros(self.identity.shape)
        outputs, tangents = stop.observe_with_tangents(
            self.parameters, state[None], self.parameter_tangents, self.state_tangents
        )
        errors = ObservationErrors(self.trajectory.problem, stop.rows)
        return errors.information(outputs.values, self.error_parameters, tangents[0])
