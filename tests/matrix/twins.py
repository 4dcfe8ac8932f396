"""A twin experiment for any kind of model, whose answers are known.

Its residuals are orthogonal to the model's derivatives in each experiment, so every fit ends at the truth. Its errors
are small enough for the model to be linear within them, so every interval follows from those derivatives.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

import planktune as pt
from cases import central_differences
from matrix.kinds import KINDS, TIMES, logistic
from planktune.selection.folds import years_of

EXPERIMENTS = ["A", "B"]
PRECISION = 0.002  # the larger relative standard error
WIDTH = 0.2  # of the bounds, to each side of the truth


class Twin:
    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.kind = kind = KINDS["function" if name == "emulator" else name](folder)
        self.names, self.truth = list(kind.truth), np.array(list(kind.truth.values()))
        self.values = self.outputs(self.truth)
        self.slopes = central_differences(self.outputs, self.truth, 1e-2).T
        unscaled = np.linalg.inv(self.slopes.T @ self.slopes)
        self.sigma = PRECISION / (np.sqrt(unscaled.diagonal()) / self.truth).max()
        self.covariance = self.sigma**2 * unscaled
        self.errors = np.sqrt(self.covariance.diagonal())
        self.residuals = np.concatenate([*map(_orthogonal, np.split(self.slopes, 2), (1, 2))])
        self.cost = self.residuals @ self.residuals
        self.log_likelihood = -self.cost / 2 - len(self.values) * np.log(self.sigma * np.sqrt(2 * np.pi))

        table = {"experiment": np.repeat(EXPERIMENTS, len(TIMES)), "time": np.tile(TIMES, 2)}
        table |= {} if kind.depths is None else {"depth": np.tile(kind.depths, 2)}
        table[kind.variable] = self.values + self.sigma * self.residuals
        free = {n: pt.Parameter(1.05 * x, (x * (1 - WIDTH), x * (1 + WIDTH))) for n, x in kind.truth.items()}
        self.given = {kind.differs[0]: dict(zip(EXPERIMENTS, kind.differs[1:], strict=True))}
        errors = pt.errors.Normal(self.sigma)
        self.problem = pt.Problem(kind.model, pd.DataFrame(table), kind.forcing, free, errors, self.given)
        if name == "emulator":
            self.problem = pt.emulate(self.problem, 40, "polynomial", degree=6).problem
            self.given = {}
        self.years = np.unique(years_of(self.problem)).tolist()

    def curve(self, x, experiment, initial=None, depths=None, spun=True):
        """The variable through time, from the closed form if there is one."""
        kind = self.kind
        values = dict(zip(self.names, x, strict=True)) | {kind.differs[0]: kind.differs[1 + experiment]}
        if kind.variable == "y":
            return logistic(TIMES, **values, initial=initial or 1.0)["y"]
        values |= {} if initial is None else {f"initial.{kind.variable}": initial}
        model = kind.model if spun else getattr(kind.model, "plain", kind.model)
        run = model.simulate(TIMES, kind.forcing, values, depths=depths)[kind.variable].values
        return run if run.ndim == 1 else run.diagonal() if len(depths) > 1 else run[:, 0]

    def outputs(self, x, initial=None):
        """At the observations."""
        return np.concatenate([self.curve(x, experiment, initial, self.kind.depths) for experiment in (0, 1)])

    def last(self, x, spun=True):
        """In the first experiment at the last time, where an output that names no depth is read."""
        return self.curve(x, 0, depths=[10.0] if self.name == "column" else None, spun=spun)[-1]

    @cached_property
    def last_slopes(self):
        return central_differences(self.last, self.truth, 1e-2)

    @property
    def last_error(self):
        return np.sqrt(self.last_slopes @ self.covariance @ self.last_slopes)

    @property
    def uncertain_start(self):
        """Options of the filters, under which the observed variable starts with one error at all depths."""
        return {"spread": {self.kind.variable: self.sigma * self.kind.spread}, "x": self.truth, "depth_scale": 1e9}

    @cached_property
    def start_effects(self):
        """Of one standard deviation of that start, on each observation."""
        start = np.array([self.problem.card.states[self.kind.variable].initial.start])
        return (
            central_differences(lambda each: self.outputs(self.truth, each[0]), start, 1e-2)[0]
            * self.sigma
            * self.kind.spread
        )

    def observed(self, states):
        """From a Dataset of states, the values that were observed."""
        data = self.problem.data.columns()
        places = {axis: xr.DataArray(data[axis]) for axis in states.dims}
        return states[self.kind.variable].sel(places).values

    @cached_property
    def best(self):
        return pt.fit(self.problem, start={})

    @cached_property
    def posterior(self):
        return pt.sample(self.problem, self.best, 8, 100, 2, method="emcee", seed=1)

    def check_estimate(self, x, within=0.05):
        """`within` is in standard errors."""
        assert np.abs((np.asarray(x, float) - self.truth) / self.errors).max() < within

    def check_errors(self, errors, within=0.03):
        assert np.abs(np.asarray(errors, float) / self.errors - 1).max() < within

    def check_draws(self, draws, within=0.3):
        self.check_estimate(draws[self.names].mean(), 1.5 * within)
        self.check_errors(draws[self.names].std(), within)

    def check_intervals(self, lower, upper, within=0.03):
        self.check_estimate((lower + upper) / 2, 3 * within)
        self.check_errors((upper - lower) / (2 * 1.96), within)


def _orthogonal(slopes, seed):
    """Residuals that no change of the parameters can lessen, with a square of 1 for each degree of freedom."""
    residuals = np.random.default_rng(seed).standard_normal(len(slopes))
    residuals -= slopes @ np.linalg.lstsq(slopes, residuals)[0]
    return residuals * np.sqrt(len(slopes) - 1) / np.linalg.norm(residuals)
