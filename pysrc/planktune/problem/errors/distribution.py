"""Error models that are given by the density of one observation."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import InputError, unknown
from planktune.core.parameter import Parameter
from planktune.data.clock import Clock
from planktune.data.columns import occurring
from planktune.data.names import match
from planktune.data.observations import Observations, load_observations
from planktune.data.units import to_model
from planktune.problem.likelihood.independent import CensoredTerm, DensityTerm
from planktune.problem.likelihood.terms import ErrorModel, Term
from planktune.problem.settings import Setting, Settings, checked, describe, is_table

FEWEST_TO_ESTIMATE = 3
ROUNDED = 0.1  # of the floor: how far to either side its corner is rounded
WEIGHTS = ("count", "balanced")


class Distribution(ErrorModel):
    """Independent errors. A subclass gives `log_density` and `draw`, and `log_cdf` if it is to take detection limits.

    They are written with NumPy's arithmetic and elementary functions, and are differentiated exactly.

    `sigma` is a number, a pt.Parameter to estimate for each variable, a dict of those by variable, or a table laid
    out like the observations. Without it, the observations' error column is used, or else σ is estimated.
    σ is then max(floor, √(sigma² + (proportional × model)²)); `of="observed"` puts the observation in place of the
    model, and `combine="sd"` adds the two parts as they are. `weights="count"` divides σ by the root of each value's
    sample size, and `weights="balanced"` multiplies σ² by its variable's number of values over the mean number.
    """

    relative = False  # σ is a share of the model's value, and not in the data's unit
    shapes: Mapping[str, Any] = MappingProxyType({})  # further positive numbers, which the methods take by name

    def __init__(
        self,
        sigma: Any = None,
        *,
        proportional: Setting | None = None,
        floor: Setting | None = None,
        of: str = "model",
        combine: str = "variance",
        weights: str | None = None,
    ) -> None:
        for name, choice, valid in [
            ("of", of, ("model", "observed")),
            ("combine", combine, ("variance", "sd")),
            ("weights", weights or "count", WEIGHTS),
        ]:
            if choice not in valid:
                raise unknown(f"choice of `{name}` called", choice, valid)
        self.sigma = sigma if is_table(sigma) else checked(sigma, "sigma")
        self._tables: dict[Clock, Observations] = {}  # of σ, as last read; resampled values need no file
        self.proportional, self.floor = checked(proportional, "proportional"), checked(floor, "floor")
        self.of, self.combine, self.weights = of, combine, weights
        self.follows_model = proportional is not None and of == "model"
        if self.relative and proportional is not None:
            raise InputError(f"{type(self).__name__} errors grow with the value already, and take no `proportional`")

    def log_density(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        """ln p(y), with every term."""
        raise InputError(f"{type(self).__name__} needs a method log_density(y, model, sigma)")

    def log_cdf(self, y: Any, model: Any, sigma: Any, **shapes: Any) -> Any:
        """ln P(observation ≤ y)."""
        raise NotImplementedError

    def draw(self, model: Floats, sigma: Floats, random: np.random.Generator, **shapes: Any) -> Floats:
        """One synthetic observation for each entry of `model`."""
        raise InputError(f"{type(self).__name__} needs a method draw(model, sigma, random) to make synthetic data")

    def width(self, model: Any, sigma: Any, **shapes: Any) -> Any:
        """About one standard deviation, in the data's unit."""
        return sigma * np.abs(model) if self.relative else sigma

    def check(self, data: Observations, rows: Indices) -> None:
        """Refuse the observations that cannot occur."""

    def censored(self, data: Observations, rows: Indices) -> Mask:
        return np.zeros(len(rows), dtype=bool) if data.limit is None else ~np.isnan(data.limit[rows])

    @property
    def has_cdf(self) -> bool:
        return type(self).log_cdf is not Distribution.log_cdf

    def bind(self, data: Observations, rows: Indices, clock: Clock) -> list[Term]:
        self.check(data, rows)
        sigma = self.stated_sigma(data, rows, clock)
        return self.terms(data, rows, sigma)

    def terms(self, data: Observations, rows: Indices, sigma: Floats) -> list[Term]:
        """For the measured values, and for those below a limit. `sigma` is NaN where no table gives it."""
        setting = self.sigma
        if setting is None:
            unstated = occurring(data.variable[rows][np.isnan(sigma)])
            setting = {data.variables[v]: self._guess(data.original, rows[data.variable[rows] == v]) for v in unstated}
        about = self.describe(data, rows, sigma)
        below = self.censored(data, rows)
        for row in rows[below][:1] if not self.has_cdf else ():
            raise InputError(f"{data.where(row)} is below a detection limit, so {type(self).__name__} needs a log_cdf")
        settings = Settings(data, rows)
        settings.add("sigma", setting, sigma)
        settings.add("weight", None, self.weight(data, rows))
        for kind, value in {"proportional": self.proportional, "floor": self.floor, **self.shapes}.items():
            if value is not None:
                settings.add(kind, value)
            elif kind in self.shapes:
                raise InputError(f"{type(self).__name__} needs `{kind}`: a number, or a pt.Parameter to estimate")
        if self.weights == "balanced" and settings.parameters:
            raise InputError('weights="balanced" needs a stated sigma, since an estimated one would undo them')
        terms = [] if below.all() else [self.measured(about, data, rows[~below], settings.take(~below))]
        if below.any():
            terms.append(CensoredTerm(f"{about}; below a limit", self, data, rows[below], settings.take(below)))
        return terms

    def measured(self, about: str, data: Observations, rows: Indices, settings: Settings) -> Term:
        return DensityTerm(about, self, data, rows, settings)

    def sigma_at(self, numbers: Mapping[str, Any], y: Floats) -> Any:
        """σ of each row, from the numbers of `Settings.at`."""
        sigma = numbers["sigma"]
        if self.proportional is not None:
            share = numbers["proportional"] * np.abs(numbers["model"] if self.of == "model" else y)
            sigma = np.hypot(sigma, share) if self.combine == "variance" else sigma + share
        if self.floor is not None:
            floor = numbers["floor"]
            # A corner that moves with the model would leave kinks in the cost, where fits cannot converge.
            near = np.maximum(ROUNDED * floor - np.abs(sigma - floor), 0) if self.follows_model else 0.0
            sigma = np.maximum(sigma, floor) + near * near / (4 * ROUNDED * floor)
        return sigma if self.weights is None else sigma * numbers["weight"]

    def weight(self, data: Observations, rows: Indices) -> Floats:
        """The factor on each row's σ."""
        if self.weights == "balanced":
            counts = np.bincount(data.variable)
            return np.sqrt(counts / counts.mean())[data.variable[rows]]
        if self.weights is None:
            return np.ones(len(rows))
        count = np.full(len(rows), np.nan) if data.count is None else data.count[rows]
        for row in rows[~(count > 0)][:1]:
            raise InputError(f'{data.where(row)} has no sample size, which weights="count" needs')
        return count**-0.5

    def stated_sigma(self, data: Observations, rows: Indices, clock: Clock) -> Floats:
        """From a table or the error column. NaN for whole variables that have none."""
        if self.sigma is not None and not is_table(self.sigma):
            return np.full(len(rows), np.nan)
        if self.sigma is None:
            sigma = data.sigma[rows]
        else:
            if data.replaced is None or clock not in self._tables:
                is_read = isinstance(self.sigma, Observations)
                self._tables[clock] = self.sigma if is_read else load_observations(self.sigma, clock)
            table = self._tables[clock]
            sigma = _look_up(table if self.relative else _in_units_of(data, table), data, rows)
        lacking = np.isnan(sigma)
        expected = np.isin(data.variable[rows], data.variable[rows[~lacking]]) | (self.sigma is not None)
        for row in rows[lacking & expected][:1]:
            raise InputError(f"{data.where(row)} has no sigma")
        for row in np.flatnonzero(sigma < 0 if self.floor is not None else sigma <= 0)[:1]:
            raise InputError(f"{data.where(rows[row])}: sigma is {sigma[row]:g}, but must be positive")
        if self.proportional is not None:
            sigma = np.nan_to_num(sigma)
            if self.of == "observed" and self.floor is None and self.sigma is None:
                for row in rows[(sigma == 0) & (data.value[rows] == 0)][:1]:
                    raise InputError(
                        f"{data.where(row)} is 0, and so is its proportional error; add a sigma or a floor"
                    )
        return self.from_column(sigma, data.original, rows) if self.sigma is None else sigma

    def from_column(self, deviation: Floats, data: Observations, rows: Indices) -> Floats:
        """σ from standard deviations in the data's unit."""
        return deviation / np.abs(data.value[rows]) if self.relative else deviation

    def usual_sigma(self, y: Floats) -> float:
        """Where the estimate of σ starts."""
        return 0.3 if self.relative else 0.3 * float(np.std(y) or np.abs(y).max() or 1.0)

    def _guess(self, data: Observations, rows: Indices) -> Parameter:
        if np.count_nonzero(~self.censored(data, rows)) < FEWEST_TO_ESTIMATE:
            raise InputError(
                f"give a sigma for {data.variables[data.variable[rows[0]]]}. It can be estimated only from "
                f"{FEWEST_TO_ESTIMATE} or more measured values"
            )
        start = self.usual_sigma(data.value[rows])
        return Parameter(start, (1e-4 * start, (20 if self.relative else 100) * start))

    def describe(self, data: Observations, rows: Indices, sigma: Floats) -> str:
        """In a few words, for a printed Problem."""
        if self.sigma is not None:
            parts = ["σ from the table" if is_table(self.sigma) else f"σ {describe(self.sigma)}"]
        else:
            parts = ["σ from the column"] * bool((sigma > 0).any()) + ["σ estimated"] * bool(np.isnan(sigma).any())
        others = {f"share of the {self.of}": self.proportional, "floor": self.floor, **self.shapes}
        parts += [f"{kind} {describe(value)}" for kind, value in others.items() if value is not None]
        if self.weights is not None:
            parts.append(f"{self.weights} weights")
        elif data.count is not None and (data.count[rows] > 1).any():
            parts.append("sample sizes not used")
        return ", ".join([type(self).__name__, *parts])


def _in_units_of(data: Observations, table: Observations) -> Observations:
    """Standard deviations take the factor between two units, but not the offset."""
    units, scale = dict(zip(data.variables, data.units, strict=False)), np.ones(len(table.variables))
    for index, (name, unit) in enumerate(zip(table.variables, table.units, strict=False)):
        if found := match(name, units):
            scale[index] = to_model(name, unit, units[found], table.table.name, [])[0]
    return replace(table, value=table.value * scale[table.variable])


def _look_up(table: Observations, data: Observations, rows: Indices) -> Floats:
    """The table's value for the experiment, time and variable of each row; NaN where it has none."""
    by_experiment = any(table.experiments)

    def keys(source: Observations) -> list[tuple[str, str, str]]:
        experiment, time, variable, *_ = source.columns().values()
        return [
            (e.casefold() if by_experiment else "", f"{t:.12g}", v.casefold())
            for e, t, v in zip(experiment, time, variable, strict=True)
        ]

    found: dict[tuple[str, str, str], float] = {}
    for index, key in enumerate(keys(table)):
        if found.setdefault(key, table.value[index]) != table.value[index]:
            raise InputError(f"{table.where(index)} has two different sigmas; use an error column in the observations")
    wanted = keys(data)
    return np.array([found.get(wanted[row], np.nan) for row in rows])
