"""Kernels from a user's compiled code. They show no switches, so they are probed for what they do in time."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats
from planktune.models.card import Card
from planktune.models.kernels.libraries import LibraryKernels, address_of
from planktune.models.kernels.table import Form, Routine, Sizes, Usage
from planktune.models.trial_points import sample_points

SAMPLES = 16_384  # times in a scan
AT_ONCE = 1024  # of them in one call of a kernel
TRIAL_POINTS = 3  # the card's values, and others about them
ZOOM = 61  # a second scan covers this much less, in case the first is too coarse
LEAST_STEPS = 256  # over a run whose equations depend on time
STEPS_PER_PULSE = 3
LEAST_PROMINENCE = 1e-3  # of a pulse, as a share of its result's range
SERIAL_KERNEL = "pt_one_at_a_time_kernel"
KERNEL = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_void_p
)


class OpaqueKernels(LibraryKernels):
    """The library may have the one kernel of fortran/foreign/one_at_a_time.f90 in place of the usual ones."""

    is_opaque = True

    def __init__(self, library: ctypes.CDLL, card: Card, context: Sequence[int] = ()) -> None:
        super().__init__(library, Sizes.of(card))
        self.card = card
        self.context = context
        self.is_serial = bool(address_of(library, SERIAL_KERNEL))
        self._longest_step = functools.lru_cache(256)(self._probe)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a loaded library cannot leave its process")

    def address(self, routine: Routine, form: Form) -> int:
        if self.is_serial and form in (Form.SCALAR, Form.VECTOR):
            return address_of(self.library, SERIAL_KERNEL)
        return super().address(routine, form)

    def longest_step(self, start: float, end: float) -> float:
        """A third of the narrowest pulse or trough in time, at fixed states; infinite if time plays no part."""
        if self.card.step or end <= start:
            return math.inf
        return self._longest_step(start, end)

    def _probe(self, start: float, end: float) -> float:
        span = end - start
        longest = math.inf
        for point in _probed_points(self.card):
            course = self._course(point, np.linspace(start, end, SAMPLES))
            if course is None:
                continue
            longest = min(longest, span / LEAST_STEPS, span * _narrowest_pulse(course) / STEPS_PER_PULSE)
            close_up = self._course(point, np.linspace(start, start + span / ZOOM, SAMPLES))
            if close_up is not None:
                longest = min(longest, span / ZOOM * _narrowest_pulse(close_up) / STEPS_PER_PULSE)
        return longest

    def _course(self, point: Floats, times: Floats) -> Floats | None:
        """A mixture of the rates and observables that change with time, each scaled to its range; None if none does."""
        routines = [Routine.RATES, Routine.OBSERVE] if self.card.observables else [Routine.RATES]
        results = np.vstack([self._scan(routine, point, times) for routine in routines])
        results[~np.isfinite(results)] = 0.0
        ranges = np.ptp(results, axis=1)
        changing = np.flatnonzero(ranges > 0)
        if not len(changing):
            return None
        # The weights are unequal, so that the two ends of a flux do not cancel.
        weights = np.random.default_rng(0).uniform(0.2, 1.0, len(changing))
        return weights @ (results[changing] / ranges[changing, None])

    def _scan(self, routine: Routine, point: Floats, times: Floats) -> Floats:
        """A routine's results (results, times) for the states, parameters and forcing in `point`."""
        sizes = self.sizes
        lanes = Form.VECTOR.lanes
        n_results = sizes.states if routine == Routine.RATES else sizes.variables
        # Each group of lanes has rows for t, x, p, f and y, in that order.
        first_rows = np.cumsum([0, 1, sizes.states, sizes.parameters, sizes.forcing])
        memory = np.zeros((AT_ONCE // lanes, first_rows[-1] + n_results, lanes))
        memory[:, 1 : first_rows[-1]] = point[:, None]
        t, x, p, f, y = (memory.ctypes.data + int(row) * memory.strides[1] for row in first_rows)
        operands = np.array([t, x, p, f, 0, 0, y] * 2, np.uintp)
        kernel = KERNEL(self.address(routine, Form.VECTOR))
        table = self.table(Usage())
        results = np.empty((n_results, len(times)))
        for first in range(0, len(times), AT_ONCE):
            memory[:, 0] = times[first : first + AT_ONCE].reshape(-1, lanes)
            kernel(table.address, routine, Form.VECTOR, len(memory), memory[0].size, operands.ctypes.data)
            results[:, first : first + AT_ONCE] = memory[:, first_rows[-1] :].swapaxes(0, 1).reshape(n_results, -1)
        return results


def _probed_points(card: Card) -> Floats:
    """Rows of states, parameters and forcing. The first has the card's own parameters; in the others, none is 0."""
    own_values = sample_points(card, 1, reach=0.5, settled=True)
    points = np.vstack([own_values, sample_points(card, TRIAL_POINTS - 1, reach=0.5)])
    first_forcing = 1 + len(card.states) + max(len(card.parameters), 1)
    states_and_parameters = points[:, 1 : 1 + len(card.states) + len(card.parameters)]
    return np.hstack([states_and_parameters, points[:, first_forcing : first_forcing + len(card.forcing)]])


def _narrowest_pulse(course: Floats) -> float:
    """The least width of a peak or trough at half its prominence, as a share of the scan; infinite without any."""
    from scipy.signal import find_peaks

    widths = [find_peaks(sign * course, prominence=LEAST_PROMINENCE, width=0)[1]["widths"] for sign in (1, -1)]
    return float(np.concatenate(widths).min(initial=np.inf)) / len(course)
