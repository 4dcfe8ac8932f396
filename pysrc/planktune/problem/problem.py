"""A model and its data, described once. Every method works on this."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core import differences, text
from planktune.core.arrays import Floats, finite_array
from planktune.core.exceptions import InputError, ModelFailure, unknown, whole_number
from planktune.core.executor import check_stop, map_units
from planktune.core.holds_code import HoldsCode
from planktune.data.clock import Clock
from planktune.data.events import Event
from planktune.data.observations import Observations, load_observations
from planktune.models.conditions import Conditions
from planktune.models.elements import values_by_element
from planktune.models.interface import Outputs, count_members
from planktune.models.model import MOST_VALUES, Model
from planktune.problem import display, runs, snapshots
from planktune.problem.errors import Normal
from planktune.problem.free import Free, FreeParameters, free_elements
from planktune.problem.inputs import InputMap, VaryingMap
from planktune.problem.laplace import Laplace
from planktune.problem.likelihood.approximate import SIZE, ApproximateLikelihood
from planktune.problem.likelihood.total import Errors, Likelihood, errors_by_element
from planktune.problem.penalty import Penalty
from planktune.problem.priors import Correlated
from planktune.problem.start import check_default_start

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

RUNS_AT_ONCE = 256  # in one unit of work, where the outputs are few
GRADIENTS_AT_ONCE = 32
VALUES_AT_ONCE = 2**21
_counting = threading.Lock()


@dataclass
class Failures:
    """The runs of a problem that failed."""

    count: int = 0
    last: str = ""  # the latest reason, with its parameters


class Linearisation(NamedTuple):
    """The cost, with whitened residuals r and their derivatives T (free, observations). The gradient is 2 T r."""

    cost: float
    residuals: Floats
    tangents: Floats


class Problem(HoldsCode):
    """A model, observations and their errors, and the parameters to estimate.

    `observations` and `forcing` are paths, DataFrames, Datasets or dicts of columns. `free` lists names, with
    `initial.NAME` for initial states, or maps them to pt.Parameter. `parameters` changes other values. Runs begin at
    `start`, or else at time 0, unless that is far before all their data. `origin` is the date of time 0. `priors` holds
    correlated priors.

    `x` is in natural units, in the order of `free`, or a dict by name. The cost is J = -2 ln(likelihood × prior),
    less its constant terms. Bounds hold for fits and samplers; the methods here evaluate any `x`.

    An array's name stands for all its elements, and one of them goes by a name such as "mu(3)", counted from 1.
    """

    is_frozen = False  # whether the user's code in it is a snapshot, as in a result

    def __init__(
        self,
        model: Model,
        observations: Any,
        forcing: Any = None,
        free: Free = (),
        errors: Errors = None,
        parameters: Mapping[str, Any] | None = None,
        *,
        priors: Correlated | Iterable[Correlated] = (),
        events: Iterable[Event] = (),
        start: float | Mapping[str, float] | None = None,
        origin: Any = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"the model must come from pt.load_model or pt.FunctionModel, not be {model!r:.60}")
        self.clock = clock = Clock(model.card.time_unit, origin)
        data = observations if isinstance(observations, Observations) else load_observations(observations, clock)
        self.model, self.card = model, model.card_for(data.time)
        self.data = data.for_model({name: variable.unit for name, variable in self.card.variables.items()})
        settings = self.card.layout("settings")
        free = free_elements(settings, free)
        parameters = values_by_element(settings, parameters)
        errors = errors_by_element(self.card.layout("variables"), errors)
        self.conditions = Conditions(self.card, clock, forcing, events, parameters, 0.0 if start is None else start)
        self.conditions.check_experiments(self.data.experiments)
        if start is None:
            check_default_start(model, self.conditions, self.data)
            start = 0.0
        joint: list[Any] = list(priors) if isinstance(priors, list | tuple) else [priors]
        if not all(isinstance(prior, Correlated) for prior in joint):
            raise InputError("`priors` takes pt.priors.Correlated; other priors go into pt.Parameter(prior=...)")
        self.free = FreeParameters(self.card, free, self.conditions.values, self.data.experiments, joint)
        self.likelihood = self._likelihood(self.data, errors)
        self.free.finish(self.likelihood.parameters)
        self.penalty = Penalty(self.free)
        if self.likelihood.rescale and self.penalty.parts:
            raise InputError("`rescale` cannot weigh the data against a prior; estimate σ as a pt.Parameter instead")
        self.failures = Failures()
        self.description: dict[str, Any] = {
            "model": model,
            "observations": self.data,
            "forcing": self.conditions.forcing,
            "free": free,
            "errors": errors,
            "parameters": parameters,
            "priors": joint,
            "events": list(self.conditions.events),
            "start": start,
            "origin": origin,
        }
        self._prepare()

    def _likelihood(self, data: Observations, errors: Errors) -> Likelihood:
        # The marginal likelihood depends on σ through more than the residuals, so σ has no closed form there.
        errors = Normal() if errors is None else errors
        arguments = data, errors, self.card.variables, self.clock, not self.free.random
        approximation = self.model.approximation(data)
        return Likelihood(*arguments) if approximation is None else ApproximateLikelihood(approximation, *arguments)

    def replace(self, **changes: Any) -> "Problem":
        """A problem like this one, with other values for some of the arguments that made it."""
        for name in changes.keys() - self.description.keys():
            raise unknown("argument of pt.Problem called", name, self.description)
        return Problem(**self.description | changes)

    def observing(self, values: Floats) -> "Problem":
        """This problem with other values for its observations, such as a row of `resample`, and the same `x`."""
        data = self.data.with_values(values)
        likelihood = self._likelihood(data, self.description["errors"])
        if list(likelihood.parameters) != list(self.likelihood.parameters):
            raise InputError("other values fall below the detection limit, which changes how σ is estimated; state σ")
        description = self.description | {"observations": data}
        return self.sharing(data=data, likelihood=likelihood, failures=Failures(), description=description)

    def sharing(self, **attributes: Any) -> "Problem":
        """A copy that shares the prepared model, and all else but these attributes."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other

    def _prepare(self) -> None:
        data, free = self.data, self.free
        variable = np.array(self.card.layout("variables").positions(data.variables))[data.variable]
        sized = np.zeros(int(self.likelihood.approximate), dtype=np.intp)
        like = np.concatenate([np.arange(len(data)), self.likelihood.extra.like, sized])
        time = np.concatenate([data.time, self.likelihood.extra.time, data.time[sized]])
        until = None if data.until is None else data.until[like] + (time - data.time[like])
        plan = self.conditions.plan(data.experiments, data.experiment[like], time, variable[like], free.links, until)
        plan.variable[len(like) - len(sized) :] = SIZE
        plan.place = None if data.depth is None else data.depth[like]
        plan.bounds = {name: link.bounds for name, link in free.links.items()}
        if all(link.variation.by is None for link in free.links.values()):
            self.model.check_alike(self.conditions.without_own_values(data.experiments))
        self.plan = plan
        self._map: InputMap | VaryingMap
        if free.shared:
            self.prepared = self.model.prepare(plan)
            base = self.conditions.fill(plan, self.prepared.defaults)
            self._map = InputMap(self.card, list(free.links), base)
        else:
            self._map = VaryingMap(self.model, self.conditions, free, plan)
            self.prepared, base = self._map.prepared, self._map.base
        if count_members(base) > 1:
            raise InputError("in a Problem, `parameters` takes one number for each name, or a dict by experiment")
        self._by_forcing = self._map.seeds.forcing is not None
        # After it has freed a block this large, glibc keeps smaller ones for reuse (see M_MMAP_THRESHOLD in
        # mallopt(3)). Otherwise every unit of an ensemble pays for fresh pages.
        np.empty(VALUES_AT_ONCE)
        self._room = max(1, VALUES_AT_ONCE // (len(time) + base.parameters.size + base.forcing.size * self._by_forcing))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("plan", "prepared", "_map")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    @property
    def holds_code(self) -> bool:
        return snapshots.holds_code(self)

    @property
    def input_map(self) -> InputMap | VaryingMap:
        """From `x` to the model's inputs, for methods that run the model in pieces."""
        return self._map

    @property
    def names(self) -> list[str]:
        """The free parameters, in the order of `x`."""
        return list(self.free.names)

    @property
    def squares(self) -> bool:
        """Whether J is a sum of squares of the data's residuals, and nothing else."""
        return self.likelihood.squares and not self.penalty.parts

    @property
    def has_priors(self) -> bool:
        return bool(self.free.joint) or any(p.prior is not None for p in self.free.parameters.values())

    def for_estimate(self, estimate: str, about: Floats | None = None) -> "Problem":
        """This problem, with the cost that an estimate of pt.fit minimises, or with that of the "posterior".

        With `about`, random values are integrated out, by Laplace's approximation about that point.
        """
        if estimate == self.penalty.estimate and not self.free.random:
            return self
        penalty = Penalty(self.free, estimate)
        if not (penalty.parts or self.penalty.parts):
            return self
        if about is not None:
            self.likelihood_values(about)  # raises if the model fails there
            _, values, along = self._jacobian(about)
            self._check_derivatives(along, about)
            penalty.parts.append(Laplace(penalty.populations, self.free, self.likelihood, about, values, along))
        return self.sharing(penalty=penalty)

    def cost(self, x: Any = ()) -> Any:
        """J for one vector, or for each row. A failed run costs inf, and is counted in `failures`."""
        return self._in_rows(Problem._costs, x)

    def _in_rows(self, costs: Callable[["Problem", Floats], Floats], x: Any) -> Any:
        x = self.free.vectors(x)
        if x.ndim == 1:
            return float(costs(self, x[None])[0])
        return np.concatenate(self._in_units(costs, x, RUNS_AT_ONCE) or [np.empty(0)])

    def log_likelihood(self, x: Any = ()) -> Any:
        """ln(likelihood), with every term."""
        data_alone = self._in_rows(lambda own, rows: own._costs(rows, with_priors=False), x)
        return -0.5 * (data_alone + self.likelihood.constant)

    def log_prior(self, x: Any = ()) -> Any:
        """ln(density) of the stated priors and of random values, with every term, as if there were no bounds."""
        return self._in_rows(lambda own, rows: own.penalty.log_density(rows), x)

    def cost_and_gradient(self, x: Any) -> tuple[Any, Floats]:
        """J and its gradient, from the adjoint. A failed run gives inf and NaN."""
        x = self.free.vectors(x)
        if x.ndim == 2:
            parts = self._in_units(Problem._gradients, x, GRADIENTS_AT_ONCE) or [(np.empty(0), x)]
            return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        costs, gradients = self._gradients(x[None])
        if not math.isfinite(sum(gradients[0].tolist())) and costs[0] < np.inf:
            self._check_derivatives(gradients.T, x)
        return float(costs[0]), gradients[0]

    def gradient(self, x: Any) -> Floats:
        """The gradient of J, for one vector or for each row. A single run that fails raises ModelFailure."""
        cost, gradient = self.cost_and_gradient(x)
        if gradient.ndim == 1 and cost == np.inf:
            raise ModelFailure(self.failures.last)
        return gradient

    def hessian(self, x: Any) -> Floats:
        """The second derivatives of J, by differences of the adjoint, good to about 1e-6 of their size."""
        matrix = self.gradient_slopes(self.free.vector(x), second_order=self.prepared.gradient_noise > 1e-14)
        return (matrix + matrix.T) / 2

    def gradient_slopes(self, x: Floats, second_order: bool) -> Floats:
        """The Hessian before it is made symmetric; its asymmetry shows its error. All runs take the steps of `x`."""
        if not len(x):
            return np.empty((0, 0))
        noise = self.prepared.gradient_noise
        step = self.free.sizes(x) * differences.relative_step(noise, second_order)
        near, far = differences.offsets(step, np.abs(x - self.free.lower), np.abs(self.free.upper - x))
        points = x + (np.vstack([np.diag(near), np.diag(far)]) if second_order else np.diag(near))

        def changes(own: Problem, rows: Floats) -> Floats:
            costs, gradients = own._gradients(np.concatenate([x[None], rows]), follow=True)
            if costs.max() == np.inf:
                own.cost(x)  # if the centre fails, its reason is the one to give
                raise ModelFailure(f"there is no Hessian, since {own.failures.last}")
            return gradients[1:] - gradients[0]

        rises = np.concatenate(self._in_units(changes, points, GRADIENTS_AT_ONCE - 1))
        self._check_derivatives(rises.T, x)
        if second_order:
            return differences.slopes(near, far, rises)
        return rises / (points.diagonal() - x)[:, None]

    def linearise(self, x: Floats) -> Linearisation:
        """The cost as a sum of squares, from the tangent. A failed run costs inf."""
        outputs, values, along = self._jacobian(x)
        with np.errstate(all="ignore"):
            costs, (residuals, tangents) = self.likelihood.cost(values[None]), self.likelihood.linearise(values, along)
            if self.penalty.parts:
                costs, (more, changes) = costs + self.penalty.cost(x[None]), self.penalty.linearise(x)
                residuals, tangents = np.concatenate([residuals, more]), np.hstack([tangents, changes])
            cost = self._judged(costs, outputs, x[None])[0]
        linear = Linearisation(float(cost), residuals, tangents)
        if cost < np.inf:
            self._check_derivatives(linear.tangents, x)
        return linear

    def _jacobian(self, x: Floats) -> tuple[Outputs, Floats, Floats]:
        """Also the likelihood's values, and their derivatives (free, values)."""
        check_stop()
        if self.free.own:
            outputs, tangents = self.prepared.jacobian(self._map.inputs(x[None]), self._map.seeds)
        else:
            outputs, tangents = self.prepared.run(self._map.inputs(x[None])), np.empty((1, 0, self.likelihood.outputs))
        along = self._map.tangents(tangents[0])
        if others := len(x) - self.free.own:
            along = np.pad(along, (0, others))
            along[-others:, -others:] = np.eye(others)
        return outputs, self._values(outputs, x[None])[0], along

    def outputs(self, x: Floats) -> Outputs:
        """The model's outputs for rows of `x`, the observations' first. Failed runs are not counted."""
        check_stop()
        return self.prepared.run(self._map.inputs(x))

    def output_tangents(self, x: Floats) -> Floats:
        """The derivatives of `predict` for the model's free values: (free, observations)."""
        return self._jacobian(x)[2][: self.free.own, : len(self.data)]

    def predict(self, x: Any = ()) -> Floats:
        """The model's value for each observation."""
        return self.likelihood_values(x)[: len(self.data)]

    def likelihood_values(self, x: Any = ()) -> Floats:
        """All that the likelihood depends on: `predict`, then the error models' extra outputs and parameters."""
        x = self.free.vector(x)[None]
        outputs = self.prepared.run(self._map.inputs(x))
        values = self._values(outputs, x)
        with np.errstate(all="ignore"):
            if self._judged(self.likelihood.cost(values), outputs, x)[0] == np.inf:
                raise ModelFailure(self.failures.last)
        return values[0]

    def _values(self, outputs: Outputs, x: Floats) -> Floats:
        return np.hstack([outputs.values, x[:, self.free.own :]]) if self.likelihood.parameters else outputs.values

    def residuals(self, x: Any = ()) -> "pd.DataFrame":
        """The observations in the order of their table, with `model`, `sigma` and the standardised `residual`."""
        import pandas as pd

        values = self.likelihood_values(x)
        sigma, residuals = self.likelihood.standardised(values)
        model = values[: len(self.data)]
        return pd.DataFrame(self.data.columns() | {"model": model, "sigma": sigma, "residual": residuals})

    def resample(self, x: Any = (), size: int = 1, seed: int | None = 0) -> Floats:
        """Synthetic observations about the model at `x`, from the error models: (size, observations)."""
        size = whole_number(size, "size", 1, MOST_VALUES // 10 // len(self.data))
        return self.likelihood.draw(self.likelihood_values(x), np.random.default_rng(seed), size)

    def simulate(self, x: Any = (), times: Any = None, variables: Sequence[str] | None = None) -> "xr.Dataset":
        """The model at `x`, or at each of its rows, under this problem's conditions.

        Without `times`, each experiment runs from its start to its last observation, and is NaN outside.
        """
        return runs.simulate_at(self, self.free.vectors(x), times, variables)

    def map_units(self, work: Callable[["Problem", Any], Any], units: Sequence[Any], label: str | None) -> list[Any]:
        """`work(problem, unit)` for each unit. Failed runs are counted here, in order, wherever the unit ran."""

        def counted(unit: Any) -> tuple[Any, Failures]:
            own = self.sharing(failures=Failures())
            return work(own, unit), own.failures

        parts = map_units(counted, units, parallel=self.prepared.threadsafe, label=label, portable=True)
        with _counting:
            for _, failures in parts:
                self.failures.count += failures.count
                self.failures.last = failures.last or self.failures.last
        return [outcome for outcome, _ in parts]

    def _in_units(self, work: Callable[["Problem", Floats], Any], x: Floats, most: int) -> list[Any]:
        size = min(most, self._room)
        if 0 < len(x) <= size:
            return [work(self, x)]
        rows = [x[first : first + size] for first in range(0, len(x), size)]
        if len(rows) <= 100 and self.prepared.slow:
            return [work(self, each) for each in rows]
        return self.map_units(work, rows, "Running" if len(rows) > 100 else None)

    @np.errstate(all="ignore")
    def _costs(self, x: Floats, with_priors: bool = True) -> Floats:
        outputs = self.outputs(x)
        costs = self.likelihood.cost(self._values(outputs, x))
        return self._judged(costs + self.penalty.cost(x) if self.penalty.parts and with_priors else costs, outputs, x)

    @np.errstate(all="ignore")
    def _gradients(self, x: Floats, follow: bool = False) -> tuple[Floats, Floats]:
        check_stop()
        outputs, pull = self.prepared.pullback(self._map.inputs(x), follow)
        costs, slopes = self.likelihood.cost_and_slope(self._values(outputs, x))
        if self.likelihood.parameters:
            slopes, others = (np.ascontiguousarray(each) for each in np.hsplit(slopes, [self.likelihood.outputs]))
        if self._by_forcing and self.prepared.gradient_noise > 1e-14:
            # Differences would take two runs for each entry of the forcing; the seeds are far fewer.
            tangents = self.prepared.jacobian(self._map.inputs(x), self._map.seeds)[1]
            gradients = np.array([self._map.tangents(each) @ own for each, own in zip(tangents, slopes, strict=True)])
        else:
            gradients = self._map.pull(pull(slopes, self._map.wanted), len(x))
        if self.likelihood.parameters:
            gradients = np.hstack([gradients, others])
        if self.penalty.parts:
            costs = costs + self.penalty.cost(x, gradients)
        return self._judged(costs, outputs, x, gradients), gradients

    def _judged(self, costs: Floats, outputs: Outputs, x: Floats, gradients: Floats | None = None) -> Floats:
        """The costs, with inf for every run that failed; those are counted."""
        if not outputs.failures and (costs[0] if len(costs) == 1 else costs.sum()) < np.inf:
            return costs
        finite_array(x, "x")
        failed = np.union1d(np.flatnonzero(~(costs < np.inf)), list(outputs.failures)).astype(np.intp)
        costs[failed] = np.inf
        if gradients is not None:
            gradients[failed] = np.nan
        for member in failed[-1:]:
            barred = "the prior is zero" * bool(self.penalty.cost(x[[member]])[0] == np.inf)
            reason = barred or outputs.failures.get(member) or self.likelihood.explain(self._values(outputs, x)[member])
            self._count(len(failed), reason, x[member])
        return costs

    def _count(self, count: int, reason: str, x: Floats) -> None:
        with _counting:
            self.failures.count += count
            self.failures.last = f"{reason}, with {self.free.describe(x)}" if len(x) else reason

    def _check_derivatives(self, derivatives: Floats, x: Floats) -> None:
        """`derivatives` has a row for each free parameter."""
        if np.isfinite(derivatives).all():
            return
        names = [name for name, row in zip(self.free.names, derivatives, strict=True) if not np.isfinite(row).all()]
        reason = f"the cost is finite, but its derivative for {text.listing(names)} is not (as for sqrt or log at 0)"
        self._count(1, reason, x)
        raise ModelFailure(self.failures.last)

    def _repr_html_(self) -> str:
        from planktune.output.reporting.notebook import problem_html

        return problem_html(self)

    def __repr__(self) -> str:
        return display.describe(self)
