"""The water column: a biology in each of its levels, with light, sinking and diffusion between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from planktune.core.arrays import Floats, finite_array
from planktune.core.exceptions import InputError, finite_number, whole_number
from planktune.models.capabilities import Capabilities
from planktune.models.card import GEOMETRY
from planktune.models.hosts.biology import Biology
from planktune.models.hosts.cards import column_card
from planktune.models.hosts.column_runs import Differentiated, Runs
from planktune.models.hosts.profiles import Profiles
from planktune.models.interface import Plan, Prepared
from planktune.models.model import Model

MOST_LEVELS = 1000


class Column(Model):
    """The arguments are those of `load_model`."""

    def __init__(
        self,
        biology: Biology,
        name: str,
        levels: int | Sequence[float] = 40,
        depth: float | None = None,
        step: float = 0.125,
        profiles: Any = None,
        period: float | None = None,
        default_depth: float | None = None,
    ) -> None:
        self.biology, self.faces, self.step = biology, _faces(levels, depth), finite_number(step, "the step")
        self.origin = biology.origin
        self.capabilities = Capabilities.of_kernels(biology.has_derivatives)
        self.default_depth = np.nan if default_depth is None else finite_number(default_depth, "default_depth")
        self.default_place = "" if default_depth is None else f"at {self.default_depth:g} m"
        if self.step <= 0:
            raise InputError(f"the step must be a positive number of days, not {step}")
        self.depths = (self.faces[1:] + self.faces[:-1]) / 2
        whole = column_card(biology.card, name, ())
        scalars = {*GEOMETRY, "light", "mixed_layer", *biology.needs.below.values()}
        units = {key: driver.unit for key, driver in biology.card.forcing.items() if key not in scalars}
        units |= {f"lateral_{state}": whole.parameters[f"lateral_{state}"].unit for state in whole.states}
        self.profiles = Profiles(profiles, {"diffusivity": "m2 d-1"} | units, self.faces, period)
        self.card = column_card(biology.card, name, self.profiles.names)

    def prepare(self, plan: Plan) -> Prepared:
        place = np.full(len(plan.time), np.nan) if plan.place is None else plan.place
        place = np.where(np.isnan(place), self.default_depth, place)
        return (Differentiated if self.biology.has_derivatives else Runs)(self, replace(plan, place=place))

    def advance(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(f"the states of {self.card.name} are profiles, which `advance` cannot carry")


def _faces(levels: Any, depth: float | None) -> Floats:
    if np.ndim(levels) == 0:
        bottom = 400.0 if depth is None else finite_number(depth, "the depth")
        faces = np.linspace(0, bottom, whole_number(levels, "levels", 2, MOST_LEVELS) + 1)
    elif depth is None and np.ndim(levels) == 1 and 2 <= len(levels) <= MOST_LEVELS:
        faces = np.concatenate([[0.0], finite_array(levels, "levels")])
    else:
        raise InputError(f"a list of `levels` has the depths of 2 to {MOST_LEVELS} lower faces, and takes no `depth`")
    if (np.diff(faces) <= 0).any():
        raise InputError("the lower faces of the levels must lie below the surface, each deeper than the one before")
    return faces
