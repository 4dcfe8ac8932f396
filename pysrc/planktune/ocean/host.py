"""A biology on a circulation: the bridge to fortran/ocean/, whose ocean_types.f90 documents each field.

States are (states, boxes), and parameters those of the biology and then Martin's exponent. Where `parts` come first,
they are the values and then, if there is one, their tangent.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from planktune.core import differences
from planktune.core.arrays import Floats
from planktune.core.exceptions import InputError
from planktune.core.executor import check_stop
from planktune.data.clock import SECONDS
from planktune.models.hosts.biology import Biology
from planktune.models.kernels.libraries import installed_library
from planktune.models.kernels.table import Routine
from planktune.ocean.circulation import Circulation
from planktune.ocean.forcing import Records

FLUX, RATES, VARIABLES = 0, Routine.RATES, Routine.OBSERVE
BLEND = np.dtype([("early", np.uintp), ("late", np.uintp), ("share", float)])
TAPE = 2**25  # values that are stored at once; a longer year is run again from checkpoints
STRETCH = 2**24  # values times steps in one call, so that Ctrl-C is heard
STEP = differences.relative_step(1e-15)  # for the tangent's stand-in; rounding adds up over a period
_ADDRESSES = "biology first lit rows neighbours blends volume thickness opening fall shading sinking export"
_INTEGERS = "boxes columns steps states variables forcing parameters attenuation light optical_depth"


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ADDRESSES.split()),
        ("dt", ctypes.c_double),
        *((name, ctypes.c_int) for name in _INTEGERS.split()),
    )


class Host:
    """`steps` make one period: a year or, if nothing changes with time, a single step. `period` is that in years."""

    def __init__(self, biology: Biology, circulation: Circulation, forcing: list[Records], export_depth: float) -> None:
        card, needs, grid = biology.card, biology.needs, circulation.grid
        if card.time_unit not in SECONDS:
            raise InputError(f"the ocean counts time in one of {', '.join(SECONDS)}, not in {card.time_unit!r}")
        self.biology, self.circulation, self.grid = biology, circulation, grid
        self.year = 1.0 if card.time_unit == "year" else circulation.days * SECONDS["day"] / SECONDS[card.time_unit]
        self.scale = np.array([state.scale for state in card.states.values()])
        self.seasonal = circulation.seasonal or any(len(each.values) > 1 for each in forcing) or self._reads_time()
        self.steps = circulation.steps if self.seasonal else 1
        self.period = self.steps / circulation.steps
        self.lit = (grid.depth <= export_depth) | (grid.level == 0)

        below = np.append(grid.area[1:] * (grid.level[1:] > 0), 0.0)
        explicit = circulation.explicit if self.year == 1 else [month / self.year for month in circulation.explicit]
        self._records = [Records(explicit), Records(circulation.implicit), *forcing]
        parameters, drivers = (
            {name: at for at, name in enumerate(each, 1)} for each in (card.parameters, card.forcing)
        )
        integers = {
            "first": np.append(grid.tops, grid.size),
            "lit": np.bincount(grid.column[self.lit]),
            "rows": circulation.pattern.indptr,
            "neighbours": circulation.pattern.indices,
            "shading": [parameters.get(needs.shading.get(state, ""), 0) for state in card.states],
            "sinking": [parameters.get(needs.sinking.get(state, ""), 0) for state in card.states],
        }
        self._arrays = {name: np.ascontiguousarray(values, np.intc) for name, values in integers.items()} | {
            "blends": np.stack([self._blends(each) for each in self._records], axis=1),
            "volume": grid.volume,
            "thickness": grid.thickness,
            "opening": np.minimum(grid.area, below),
            "fall": np.log1p(grid.thickness / np.where(self.lit, np.inf, grid.top)),
            # A unit of the state that returns may count for more or less than one in the sum that was lost.
            "export": biology.export / [[needs.exported.get(state, {}).get(state) or 1.0] for state in card.states],
        }
        self._job = _Job(
            biology.table_for_cells().address, **{name: array.ctypes.data for name, array in self._arrays.items()},
            dt=self.year / circulation.steps, boxes=grid.size, columns=len(grid.tops), steps=self.steps,
            states=len(card.states), variables=len(card.variables), forcing=len(drivers),
            parameters=len(parameters) + 1, attenuation=parameters.get(needs.attenuation, 0),
            light=drivers.get("light", 0), optical_depth=drivers.get("optical_depth", 0),
        )  # fmt: skip
        self._library = installed_library("ocean")

    def _reads_time(self) -> bool:
        card = self.biology.card
        p = np.array([each.start for each in card.parameters.values()], float)
        cell = self.scale[:, None], p, np.ones((len(card.forcing), 1))
        first, *later = (self.biology.observe(t, *cell).tobytes() + self.biology.rates(t, *cell).tobytes()
                         for t in np.arange(48) / 48 * self.year)  # fmt: skip
        return any(each != first for each in later)

    def _blends(self, records: Records) -> Any:
        addresses = np.array([each.ctypes.data for each in records.values], np.uintp)
        earlier, share = np.divmod(np.arange(self.steps) * len(addresses) / self.steps - records.offset, 1)
        early, late = (addresses.take(earlier.astype(int) + later, mode="wrap") for later in (0, 1))
        return np.rec.fromarrays([early, late, share], dtype=BLEND)

    def _call(self, name: str, *arguments: Any) -> None:
        """Arrays are contiguous doubles, which this module makes itself."""
        passed = [
            ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else int(each) for each in arguments
        ]
        self._library[f"pt_ocean_{name}"](ctypes.byref(self._job), *passed)

    def _own(self, p: Any, x: Any) -> tuple[Floats, Floats]:
        """Copies, with parts first. The Fortran trusts these shapes."""
        p = np.array(p, float, order="C").reshape(-1, self._job.parameters)
        return p, np.array(x, float, order="C").reshape(len(p), len(self.scale), self.grid.size)

    def advance(self, p: Any, x: Any, count: int, first: int = 0, tape: Floats | None = None) -> Floats:
        """(parts, states, boxes) after `count` steps. A tape gets the same before each step."""
        p, x = self._own(p, x)
        if len(p) == 2 and not self.biology.has_derivatives:
            return self._differenced(lambda p, x: self.advance(p, x, count, first), p, x)
        stretch = max(1, STRETCH // x.size)
        for done in range(0, count, stretch):
            check_stop()
            some, rest = min(stretch, count - done), x if tape is None else tape[done:]
            self._call("advance", len(p), p, x, (first + done) % self.steps, some, some * (tape is not None), rest)
        return x

    def evaluate(self, routine: int, p: Any, x: Any, step: int) -> Floats:
        """(parts, states or variables, boxes)."""
        p, x = self._own(p, x)
        if len(p) == 2 and not self.biology.has_derivatives:
            return self._differenced(lambda p, x: self.evaluate(routine, p, x, step), p, x)
        y = np.empty((len(p), self._job.variables if routine == VARIABLES else len(self.scale), self.grid.size))
        self._call("evaluate", len(p), p, x, step, routine, y.shape[1], y)
        return y

    def _differenced(self, function: Callable[[Floats, Floats], Floats], p: Floats, x: Floats) -> Floats:
        """For directions in the states alone."""
        step = STEP / (np.abs(x[1] / self.scale[:, None]).max() or 1.0)
        low, high = (function(p[0], x[0] + sign * step * x[1]) for sign in (-1, 1))
        return np.concatenate([(low + high) / 2, differences.central(high, low, step)])

    def stretches(self, p: Any, x: Any) -> Iterator[tuple[int, Floats]]:
        """The period from x, as tapes (steps, parts, states, boxes), each with the number of its first step."""
        p, x = self._own(p, x)
        stride = max(TAPE // x.size, int(self.steps**0.5))
        for first in range(0, self.steps, stride):
            tape = np.empty((min(stride, self.steps - first), *x.shape))
            x = self.advance(p, x, len(tape), first, tape)
            yield first, tape

    def retreat(self, p: Floats, weights: Floats, first: int, tape: Floats, whole: bool) -> tuple[Floats, Floats]:
        """The derivatives of sum(weights × the state after a tape) for its first state and, if `whole`, for p."""
        both, weights = np.stack([p, np.zeros(len(p))]), self._own(p, weights)[1]
        self._call("retreat", whole, both, weights, first, len(tape), tape)
        return weights[0], both[1]

    def observe_back(self, p: Floats, x: Floats, step: int, weights: Floats) -> tuple[Floats, Floats]:
        """The derivatives of sum(weights × variables) for x and p."""
        p, x = self._own([p, 0 * p], [x, 0 * x])
        self._call(
            "observe_back", p, x, step, np.array(weights, float, order="C").reshape(self._job.variables, x.shape[2])
        )
        return x[1], p[1]
