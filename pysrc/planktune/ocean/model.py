"""A biology in a global ocean, at equilibrium, as a model like any other."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.core.exceptions import InputError, ModelFailure, finite_number, unknown, whole_number
from planktune.core.parameter import Parameter
from planktune.models.capabilities import Capabilities
from planktune.models.hosts.biology import Biology
from planktune.models.interface import Plan, Prepared
from planktune.models.loading import load_model
from planktune.models.model import Model
from planktune.ocean.circulation import Circulation
from planktune.ocean.files import read_ocim
from planktune.ocean.forcing import forcing_records
from planktune.ocean.host import Host
from planktune.ocean.newton import Solution
from planktune.ocean.runs import Differentiated, Runs
from planktune.ocean.synthetic import synthetic_circulation
from planktune.ocean.totals import Totals

MARTIN = Parameter(0.858, (0.3, 1.8), unit="1", about="exponent of the Martin curve")
MOST_YEARS = 10**6


class Ocean(Model):
    """A card that holds biology alone, on a circulation. Its variables are those of the year that repeats.

    `circulation` may also be the path of an OCIM file, or a dict of arguments for `synthetic_circulation`. `forcing`
    has a number, a NetCDF file or a DataArray for each name, on the grid unless it is to be interpolated. Boxes down
    to `export_depth` get light, and the Martin curve starts below them. With `years`, the variables are instead those
    of the last of so many years of plain spin-up.
    """

    default_place = "(global mean)"

    def __init__(
        self,
        biology: Any,
        circulation: Any,
        forcing: Mapping[str, Any] | None = None,
        *,
        export_depth: float = 120.0,
        interpolate: bool = False,
        years: int | None = None,
    ) -> None:
        biology = load_model(biology) if isinstance(biology, str | os.PathLike) else biology
        if not isinstance(biology, Model):
            raise InputError(f"the ocean takes a card or equations, loaded without a host, not {biology!r:.60}")
        self.biology = biology = Biology.of(biology)
        self.circulation, self.origin, own = _circulation(circulation), biology.origin, biology.card
        self.years = None if years is None else whole_number(years, "years", 1, MOST_YEARS)
        has_adjoint = biology.has_derivatives and not self.years
        self.capabilities = Capabilities(
            has_adjoint, gradient_noise=1e-9 if has_adjoint else 1e-8, spins_up=True, may_read_files=False
        )
        self.export_depth = finite_number(export_depth, "export_depth")
        if self.export_depth <= 0:
            raise InputError(f"export_depth is in metres below the surface, not {export_depth}")
        self.forcing = forcing_records(own, self.circulation, forcing, interpolate)
        when = f"after {self.years} years" if self.years else "at equilibrium"
        martin = "b_martin" if "b" in own.parameters else "b"
        self.card = replace(
            own,
            about=f"{own.about or own.name}, {when} on {self.circulation}",
            parameters=own.parameters | {martin: MARTIN},
            forcing={},
            biology=None,
        )
        self._open()
        self.card = replace(self.card, spin_up=self.host.year)

    def _open(self) -> None:
        self.host = Host(self.biology, self.circulation, self.forcing, self.export_depth)
        self.totals = Totals(self.host)
        self._lock, self._references = threading.Lock(), list[Solution | None]()
        self._remembered = lru_cache(maxsize=2)(lambda p, start: self._solve(np.array(p), np.array(start)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("host", "totals") and name[0] != "_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def prepare(self, plan: Plan) -> Prepared:
        return (Differentiated if self.capabilities.has_adjoint else Runs)(self, plan)

    def advance(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(f"the states of {self.card.name} are fields, which `advance` and the filters cannot carry")

    def start(self, p: Floats, initial: Floats, given: Mask) -> Floats:
        """The uniform initial state. The card's `initialise` sets the values that are not given."""
        cell = initial[:, None], p[:-1], np.zeros((len(self.forcing), 1))
        return np.where(given, initial, self.biology.initialise(0.0, *cell)[:, 0])

    def begun(self, p: Floats, start: Floats) -> Solution:
        """At `start`, which is uniform or by box."""
        x = np.broadcast_to(start.reshape(len(start), -1), (len(start), self.host.grid.size)).copy()
        return Solution(self.host, self.totals, p, self.totals.of(x), x)

    def solve(self, p: Floats, start: Floats, near: Solution | None = None) -> Solution:
        """The state at the start of the year that the variables come from."""
        return self._remembered(tuple(p), tuple(start)) if near is None else self._solve(p, start, near)

    def _solve(self, p: Floats, start: Floats, near: Solution | None = None) -> Solution:
        """Every solve starts from the same equilibrium, and with its factors, so none depends on those before it."""
        if self.years:
            (solution := self.begun(p, start)).spin(self.years - 1)
            return solution
        if near := near or self._reference():
            with suppress(ModelFailure):
                return Solution(self.host, self.totals, p, self.totals.weights @ start, near.x, near.inverse).solve()
        return self._from_rest(p, start)

    def _from_rest(self, p: Floats, start: Floats) -> Solution:
        self.totals.check(p)
        return self.begun(p, start).relax().solve()

    def _reference(self) -> Solution | None:
        """The equilibrium at the card's values, if there is one."""
        with self._lock:
            if not self._references:
                values = np.array([setting.start for setting in self.card.settings.values()])
                p, initial = np.split(values, [len(self.card.parameters)])
                try:
                    self._references.append(self._from_rest(p, self.start(p, initial, np.zeros(len(initial), bool))))
                except (InputError, ModelFailure):
                    self._references.append(None)
            return self._references[0]


def _circulation(given: Any) -> Circulation:
    if isinstance(given, Mapping):
        valid = [name for name in synthetic_circulation.__annotations__ if name != "return"]
        for name in set(given) - set(valid):
            raise unknown("argument of the synthetic circulation called", name, valid)
        return synthetic_circulation(**given)
    if isinstance(given, str | os.PathLike):
        return read_ocim(given)
    if not isinstance(given, Circulation):
        raise InputError(f"the circulation must be a pt.ocean.Circulation, not {given!r:.60}")
    return given
