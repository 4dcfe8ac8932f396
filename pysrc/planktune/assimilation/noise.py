"""Random changes of the state: the process noise, and the spread of the initial state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from planktune.assimilation.course import count_levels, depths_of
from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import InputError, finite_number
from planktune.core.parameter import Parameter
from planktune.core.result import PointEstimate
from planktune.problem.problem import Problem
from planktune.problem.settings import positive, positive_number

Sizes = Mapping[str, float | Parameter | Mapping[str, float | Parameter]]
DEPTH_SCALE = 20.0  # m


@dataclass(frozen=True)
class Noise:
    """Additive, or relative: x exp(σ W - σ² t / 2), which keeps the mean and the sign. Arrays follow `columns`."""

    kind: str
    names: list[str]
    columns: Indices  # in the state vector
    relative: Mask
    sizes: Floats  # (filters, columns)
    root: Floats | None  # of the correlation between levels
    free: dict[str, Parameter]  # the sizes that are to be estimated

    @classmethod
    def read(
        cls,
        problem: Problem,
        given: Sizes | None,
        kind: str,
        depth_scale: float = DEPTH_SCALE,
        free: bool = False,
        fitted: Mapping[str, float] | None = None,
    ) -> Self:
        given, states, levels = {} if given is None else given, list(problem.card.states), count_levels(problem)
        if not isinstance(given, Mapping):
            raise InputError(f"`{kind}` must be like {{'{states[0]}': 0.1}} or {{'{states[0]}': {{'relative': 0.1}}}}")
        given = problem.card.layout("states").spread(given, kind)
        found, estimated = {}, dict[str, Any]()
        for name in (name for name in states if name in given):
            value, what = given[name], f"the {kind} of {name}"
            if isinstance(value, Mapping) and list(value) != ["relative"]:
                raise InputError(f"{what} must be a number, or like {{'relative': 0.1}}, not {value!r:.60}")
            size: Any = value["relative"] if isinstance(value, Mapping) else value
            if isinstance(size, Parameter):
                size = (fitted or {}).get(f"{kind}.{name}", size)
            if isinstance(size, Parameter):
                if not free:
                    raise InputError(f"{what} must be a number here, or be in `x`; pt.filter_problem estimates it")
                size = estimated[f"{kind}.{name}"] = positive_number(size, what)
                size = size.start
            if finite_number(size, what):
                found[name] = isinstance(value, Mapping), positive(size, what)
        relative, sizes = np.array(list(found.values())).reshape(-1, 2).repeat(levels, axis=0).T
        columns = np.flatnonzero(np.isin(states, list(found)).repeat(levels))
        root: Any = None
        if (depths := depths_of(problem)) is not None:
            correlation = np.exp(-np.abs(depths - depths[:, None]) / positive(depth_scale, "depth_scale"))
            root = np.kron(np.eye(len(found)), np.linalg.cholesky(correlation).T)
        return cls(kind, list(found), columns, relative > 0, sizes[None], root, estimated)

    def __bool__(self) -> bool:
        return bool(self.names)

    def at(self, values: Mapping[str, Floats], filters: int) -> Self:
        """With a value of each free size for each filter."""
        sizes = np.repeat(self.sizes, filters, axis=0)
        for name, own in zip(self.names, np.hsplit(sizes, len(self.names) or 1), strict=False):
            if (key := f"{self.kind}.{name}") in self.free:
                own[:] = values[key][:, None]
        return replace(self, sizes=sizes)

    def shocks(self, deviates: Floats, duration: float) -> Floats:
        """From standard normal deviates (..., filters, members, columns): amounts, or factors where it is relative."""
        deviates = deviates if self.root is None else deviates @ self.root
        # NumPy is slow to broadcast along a short last axis.
        scale = np.repeat(self.sizes[:, None] * duration**0.5, deviates.shape[-2], axis=1)
        shocks = deviates * scale
        if self.relative.all():
            shocks -= scale * scale / 2
            return np.exp(shocks, out=shocks)
        shocks[..., self.relative] = np.exp((shocks - scale * scale / 2)[..., self.relative])
        return shocks

    def apply(self, states: Floats, shocks: Floats) -> None:
        """In place."""
        own = slice(None) if len(self.columns) == states.shape[-1] else self.columns
        if self.relative.all():
            states[..., own] *= shocks
        else:
            states[..., own] = np.where(self.relative, states[..., own] * shocks, states[..., own] + shocks)

    def covariance(self, duration: float) -> Floats:
        """(filters, columns, columns); of the logarithms where it is relative."""
        correlation = np.eye(len(self.columns)) if self.root is None else self.root.T @ self.root
        return correlation * self.sizes[:, None] * self.sizes[:, :, None] * duration

    def stated(self) -> dict[str, tuple[float, str]]:
        """By state: the size, and the form."""
        levels = len(self.columns) // (len(self.names) or 1)
        return {
            name: (float(self.sizes[0, i * levels]), "relative" if self.relative[i * levels] else "additive")
            for i, name in enumerate(self.names)
        }


def read_with_values(
    problem: Problem, x: Any, noise: Sizes | None, spread: Sizes | None, depth_scale: float
) -> tuple[Floats, list[Noise]]:
    """The vector `x`, the noise and the spread. A fit to a filter's likelihood also gives the sizes it found."""
    x = {} if x is None else x.values if isinstance(x, PointEstimate) else x
    named = dict(x.items()) if hasattr(x, "items") and all(isinstance(key, str) for key, _ in x.items()) else {}
    kinds = {"noise": noise, "spread": spread}
    noises = [Noise.read(problem, sizes, kind, depth_scale, fitted=named) for kind, sizes in kinds.items()]
    states = problem.card.layout("states")
    sizes = {f"{kind}.{name}" for kind, given in kinds.items() for name in states.expand(given or ())}
    return problem.free.vector({key: named[key] for key in named if key not in sizes} if named else x), noises
