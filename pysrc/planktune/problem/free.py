"""The free parameters: what each entry of `x` stands for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, Indices, finite_array
from planktune.core.differences import step_sizes
from planktune.core.exceptions import InputError, unknown
from planktune.core.layout import Layout
from planktune.core.parameter import Parameter
from planktune.core.result import PointEstimate
from planktune.data.forcing import TimeSeries
from planktune.models.card import Card
from planktune.models.conditions import unknown_setting
from planktune.models.elements import values_by_element
from planktune.problem.groups import assign
from planktune.problem.priors import Cauchy, Correlated, Prior
from planktune.problem.vary import Random, Shared, Variation

Free = Iterable[str] | Mapping[str, Parameter | Variation | None]
MOST_FREE = 5000  # the methods hold dense matrices of this size
MOST_DESCRIBED = 40
MOST_APART = 8  # values of one parameter that a search scatters independently


@dataclass
class Link:
    """One of the model's settings, or an error of its forcing, and the entries of `x` that give its values."""

    name: str
    bounds: tuple[float, float]
    variation: Variation
    group: Indices  # of each experiment
    columns: Indices  # (groups, knots), in x
    centre: int | float = 0.0  # of random values: a position in x, or the number itself
    spread: int | float = 0.0

    @property
    def random(self) -> bool:
        return isinstance(self.variation, Random)

    @property
    def logarithmic(self) -> bool:
        return self.bounds[0] > 0


def forcing_errors(card: Card, peaks: Mapping[str, float] | None = None) -> dict[str, Parameter]:
    """What can be estimated of the forcing. `peaks` are the greatest values of those that are shares, and end at 1."""
    factors = {}
    offsets = {}
    for name, driver in card.forcing.items():
        peak = min((peaks or {}).get(name, 0.0), 1.0)
        factors[f"factor.{name}"] = Parameter(1.0, (0.1, 1 / max(peak, 0.1)))
        offsets[f"offset.{name}"] = Parameter(0.0, (-np.inf, 1 - peak) if peak else None, driver.unit)
    return factors | offsets


def free_elements(settings: Layout, free: Free | None) -> list[str] | dict[str, Any]:
    """`free`, with each array replaced by its elements. In a dict, an element's own entry goes before its array's."""
    if not isinstance(free, Mapping):
        return settings.expand([free] if isinstance(free, str) else free or ())
    shares = settings.spread({name: given for name, given in free.items() if name in settings.arrays}, "free")
    return {name: free[name] if name in free else shares[name] for name in settings.expand(free)}


class FreeParameters:
    """Names, starts and bounds, in the order of `x`. The model's `own` values come first, then the error models'.

    `values` are the settings that the user gave, and `joint` the correlated priors. `peaks` are those of
    `forcing_errors`. `finish` completes it.
    """

    def __init__(
        self,
        card: Card,
        free: Free,
        values: Mapping[str, Any],
        experiments: Sequence[str] = ("",),
        joint: Sequence[Correlated] = (),
        peaks: Mapping[str, float] | None = None,
    ) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.links: dict[str, Link] = {}
        self.joint = joint
        self.default_priors: set[str] = set()  # of the spreads whose prior serves the posterior alone, and no fit
        settings = forcing_errors(card, peaks) | card.settings
        self.layout = card.layout("settings")
        free = free_elements(self.layout, free)
        for name in free:
            if name not in settings:
                raise _unknown_name(card, name)
            if name in self.links:
                raise InputError(f"{name} is listed twice in `free`")
            given = _as_parameter(name, free[name] if isinstance(free, Mapping) else None)
            self.links[name] = self._link(name, given, settings[name], values.get(name), experiments)
        for name in card.forcing:
            if {f"factor.{name}", f"offset.{name}"} <= self.links.keys():
                raise InputError(f"estimate either factor.{name} or offset.{name}, not both")
        self.own = len(self.parameters)
        # Whether each entry of x is one setting of the model, for all experiments and times.
        self.shared = self.own == len(self.links) and all(
            name in card.settings and link.columns.size == 1 for name, link in self.links.items()
        )

    def _link(self, name: str, given: Parameter, default: Parameter, value: Any, experiments: Sequence[str]) -> Link:
        """Add the entries of `x` for one setting. A `value` from `parameters` is their start."""
        variation = _checked_variation(name, given)
        groups, group = assign(variation.by, experiments)
        start_by_group: dict[int, Any] = {}
        if isinstance(value, Mapping) and variation.by is not None:
            by_name = {str(experiment): start for experiment, start in value.items()}
            for index, experiment in zip(group, experiments, strict=True):
                if experiment in by_name:
                    start_by_group[index] = by_name[experiment]
        elif value is not None:
            if given.start is not None or isinstance(value, Mapping | TimeSeries):
                raise InputError(f"{name} is free, so `parameters` cannot also fix its value")
            given = Parameter(value).completed_by(given)
        parameter = replace(self._completed(name, given, default), vary=None)
        count = len(groups) * len(variation.labels)
        if len(self.parameters) + count > MOST_FREE:
            raise InputError(f"with {name}, there are more than {MOST_FREE:,} free values")

        link = Link(name, parameter.bounds or (0, 0), variation, group, np.empty(0, dtype=np.intp))
        if isinstance(variation, Random):
            link.centre = self._centre(name, parameter, variation, count)
            link.spread = self._spread(link, parameter, variation)
            parameter = replace(parameter, prior=None)
        columns = []
        for index, group_name in enumerate(groups):
            in_group = replace(parameter, start=start_by_group.get(index, parameter.start))
            for knot in variation.labels:
                label = ", ".join(filter(None, (group_name, knot)))
                columns.append(self._add(f"{name}[{label}]" if label else name, in_group))
        link.columns = np.reshape(columns, (len(groups), -1))
        return link

    def _centre(self, name: str, parameter: Parameter, variation: Random, count: int) -> int | float:
        """Of `count` random values: its position in x, or the number itself."""
        if not variation.estimate_centre:
            if parameter.prior is not None:
                raise InputError(f"the prior of {name} is for its centre, which is not estimated")
            return float(parameter.start or 0)
        if count == 1:
            raise InputError(f"{name} cannot be hierarchical with only one experiment or group")
        return self._add(name, parameter)

    def _spread(self, link: Link, parameter: Parameter, variation: Random) -> int | float:
        """Of random values: its position in x, or the number itself."""
        size = 1.0 if link.logarithmic else _typical(parameter)
        reach = 3 if link.logarithmic else 30
        name = f"{link.name}.spread"
        spread = variation.spread
        if spread is None:
            # A flat prior would leave the spread of a few values to its upper bound (Gelman 2006).
            spread = Parameter(0.2 * size, (1e-3 * size, reach * size), prior=Cauchy(0.0, 0.2 * size))
            self.default_priors.add(name)
        if not isinstance(spread, Parameter):
            return spread
        spread = spread.completed_by(Parameter(unit="ln" if link.logarithmic else parameter.unit))
        return self._add(name, self._completed(name, spread, spread))

    def _add(self, name: str, parameter: Parameter) -> int:
        if name in self.parameters:
            raise InputError(f"two free values are both called {name}")
        if parameter.start is None:
            raise InputError(f"{name} needs a start, as in pt.Parameter(start=0.7, bounds=(0.1, 3))")
        self.parameters[name] = parameter
        return len(self.parameters) - 1

    def _completed(self, name: str, given: Parameter, default: Parameter) -> Parameter:
        """With a start, and with bounds inside the support of its prior."""
        parameter = given.completed_by(default).completed_by(Parameter(bounds=(-np.inf, np.inf)))
        prior = self._prior_of(name, parameter)
        if prior is None:
            return parameter
        lower, upper = _bounds_within(prior, name, parameter, are_given=given.bounds is not None)
        keeps_start = given.start is not None or lower < (parameter.start or 0) < upper
        start = parameter.start if keeps_start else np.clip(prior.centre, lower, upper)
        return replace(parameter, start=start, bounds=(lower, upper))

    def _prior_of(self, name: str, parameter: Parameter) -> Prior | None:
        """Its own, or its marginal under a correlated prior."""
        priors = [joint.marginals[name] for joint in self.joint if name in joint.names]
        if parameter.prior is not None:
            priors.append(parameter.prior)
        if not priors:
            return None
        if len(priors) > 1:
            raise InputError(f"{name} has two priors")
        prior = priors[0]
        if not isinstance(prior, Prior):
            raise InputError(
                f"{name}: `prior` must be like pt.priors.Normal(1, 0.2), not {prior!r:.60}. A correlated prior goes "
                "into pt.Problem(priors=...)"
            )
        if np.isnan(prior.centre):
            raise InputError(f"the prior of {name}, {prior}, needs an attribute `centre`: a typical value")
        return prior

    def finish(self, others: Mapping[str, Parameter]) -> None:
        """Add the error models' parameters, which completes `x`."""
        for name, parameter in others.items():
            self._add(name, self._completed(name, parameter, parameter))
        self.names = list(self.parameters)
        self.start = np.array([parameter.start for parameter in self.parameters.values()], dtype=float)
        bounds = np.array([parameter.bounds for parameter in self.parameters.values()], dtype=float)
        self.lower, self.upper = bounds.reshape(-1, 2).T
        self.check_inside(self.start)
        # The size that a parameter is expected to have, for where its value is too near 0 to tell.
        self.typical = np.array([_typical(parameter) for parameter in self.parameters.values()])

    @property
    def random(self) -> list[Link]:
        return [link for link in self.links.values() if link.random]

    @property
    def stated_priors(self) -> dict[str, Prior]:
        """The user's priors of single values."""
        priors = {name: parameter.prior for name, parameter in self.parameters.items()}
        return {name: prior for name, prior in priors.items() if prior is not None and name not in self.default_priors}

    @property
    def spreads(self) -> list[int]:
        """The places in x of the spreads that are estimated."""
        return [link.spread for link in self.random if isinstance(link.spread, int)]

    def expand(self, names: str | Iterable[str]) -> list[str]:
        """The names, with each array replaced by those of its elements that are free."""
        expanded = []
        for name in [names] if isinstance(names, str) else names:
            expanded += [element for element in self.layout.expand([name]) if element in self.links] or [name]
        return expanded

    def tied(self, x: Floats) -> Floats:
        """Rows of x, with random values at their centre, and with all of a parameter's many values the same."""
        x = x.copy()
        for link in self.links.values():
            if link.random:
                x[:, link.columns.ravel()] = x[:, [link.centre]] if isinstance(link.centre, int) else link.centre
                x[:, self.own :] = self.start[self.own :]
                if isinstance(link.spread, int):
                    x[:, link.spread] = self.start[link.spread]
            elif link.columns.size > MOST_APART:
                x[:, link.columns.ravel()] = x[:, link.columns[0, :1]]
        return x

    def vectors(self, x: Any) -> Floats:
        """One vector or one row a member, from numbers in order, or from values by name with the start for the rest."""
        x = x.values if isinstance(x, PointEstimate) else x
        keys = list(x.keys()) if hasattr(x, "keys") else []
        if isinstance(x, Mapping) or any(isinstance(key, str) for key in keys):
            x = self._from_names(dict(x.items()))
        try:
            x = np.asarray(x, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"x must be numbers for {', '.join(self.names)}, not {x!r:.60}") from None
        if x.ndim not in (1, 2) or x.shape[-1] != len(self.names):
            raise InputError(f"x must have {len(self.names)} values ({', '.join(self.names)}), not shape {x.shape}")
        return x

    def _from_names(self, given: dict[str, Any]) -> Any:
        values = values_by_element(self.layout, given)
        if not self.shared:
            # A varying parameter's plain name gives all of its values, but for those that are named themselves.
            for name in self.links.keys() & values.keys():
                value = values[name] if name in self.parameters else values.pop(name)
                values = {self.names[column]: value for column in self.links[name].columns.ravel()} | values
        if unknown_names := values.keys() - set(self.names):
            raise unknown("free parameter", min(unknown_names, key=str), self.names)
        columns = [
            finite_array(values.get(name, start), name) for name, start in zip(self.names, self.start, strict=True)
        ]
        return np.stack(np.broadcast_arrays(*columns), axis=-1) if columns else ()

    def vector(self, x: Any) -> Floats:
        x = self.vectors(x)
        if x.ndim != 1:
            raise InputError(f"x must be one vector of {len(self.names)} values, not shape {x.shape}")
        return finite_array(x, "x")

    def check_inside(self, x: Floats) -> Floats:
        """`x`, if it can be a start."""
        is_inside = (x >= self.lower) & (x <= self.upper) & np.isfinite(x)
        if not is_inside.all():
            place = tuple(np.argwhere(~is_inside)[0])
            column = place[-1]
            raise InputError(
                f"{self.names[column]} starts at {x[place]:g}, outside its bounds {self.lower[column]:g} to "
                f"{self.upper[column]:g}; change the start or the bounds"
            )
        return x

    def sizes(self, x: Floats) -> Floats:
        """Scales for steps about `x`."""
        return step_sizes(x, np.where(self.lower > 0, 0.0, 1e-2 * self.typical), self.lower, self.upper, widened=False)

    def describe(self, x: Floats) -> str:
        pairs = zip(self.names, x[:MOST_DESCRIBED], strict=False)
        described = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
        return f"{described}, ..." if len(x) > MOST_DESCRIBED else described


def _unknown_name(card: Card, name: str) -> InputError:
    if str(name).startswith(("factor.", "offset.", "forcing.")) or name in card.forcing:
        return unknown("error of the forcing called", name, forcing_errors(card))
    return unknown_setting(card, name)


def _as_parameter(name: str, given: Any) -> Parameter:
    """From an entry of `free`."""
    if isinstance(given, Variation):
        return Parameter(vary=given)
    parameter = given or Parameter()
    if not isinstance(parameter, Parameter):
        raise InputError(f"free[{name!r}] must be like pt.Parameter(start=0.7, bounds=(0.1, 3)), not {given!r}")
    return parameter


def _checked_variation(name: str, parameter: Parameter) -> Variation:
    variation = parameter.vary or Shared()
    if not isinstance(variation, Variation):
        raise InputError(f"{name}: `vary` must be like pt.vary.ByExperiment(), not {variation!r:.60}")
    if variation.knots is not None and name.startswith("initial."):
        raise InputError(f"{name} cannot vary in time")
    return variation


def _bounds_within(prior: Prior, name: str, parameter: Parameter, are_given: bool) -> tuple[float, float]:
    """The parameter's bounds, inside the support. A prior with two ends replaces bounds that are only the model's."""
    bounds = parameter.bounds or prior.support
    if not are_given and np.isfinite(prior.support).all():
        bounds = prior.support
    lower = max(bounds[0], prior.support[0])
    upper = min(bounds[1], prior.support[1])
    if not lower < upper:
        raise InputError(f"the prior of {name}, {prior}, is 0 within its bounds {bounds[0]:g} to {bounds[1]:g}")
    if not are_given and not lower <= prior.centre <= upper:
        raise InputError(
            f"the prior of {name}, {prior}, is centred outside the model's range, {lower:g} to {upper:g}, which "
            "would cut it off; give bounds too"
        )
    return lower, upper


def _typical(parameter: Parameter) -> float:
    lower, upper = parameter.bounds or (-np.inf, np.inf)
    return abs(parameter.start or 0) or min((upper - lower) / 2, 1.0)
