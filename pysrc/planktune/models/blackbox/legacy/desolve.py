"""A routine that was written for R's deSolve."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Floats, finite_array
from planktune.core.exceptions import InputError, finite_number
from planktune.core.parameter import Parameter
from planktune.data.forcing import MOST_KNOTS, TimeSeries
from planktune.models.blackbox import opaque, process
from planktune.models.blackbox.legacy.runs import Call, WrappedModel, forcing_at
from planktune.models.blackbox.legacy.symbols import Routine, Sources
from planktune.models.blackbox.legacy.wrap import wrap
from planktune.models.blackbox.process import Where
from planktune.models.card import Card, Driver, State, checked_tolerance
from planktune.models.interface import Experiment
from planktune.models.kernels.libraries import installed

SMALL = 1e-4  # of a state's initial value; below that, its error is no longer relative
# What R offers to Fortran for errors and printing.
R_ROUTINES = {
    "rexit": "(text)\ncharacter(*) text\nprint '(a)', text\nstop 1",
    "rwarn": "(text)\ncharacter(*) text\nprint '(a)', text",
    "dblepr": "(text, length, x, n)\ncharacter(*) text\ndouble precision x(n)\nprint *, text, x",
    "intpr": "(text, length, i, n)\ncharacter(*) text\ninteger i(n)\nprint *, text, i",
    "rchkusr": "()",
}


class DeSolveModel(WrappedModel):
    """Fortran in the convention of R's deSolve: `func(neq, t, y, ydot, yout, ip)`, with `initfunc` and `initforc`.

    `states` gives the initial values in the order of `y`. `initfunc` receives the `parameters` in their order, and
    then the `constants`. `forcing` names what `initforc` receives, and `outputs` what `func` puts into `yout`.

    Steps are Dormand-Prince ones, within `tolerance`, and no longer than `max_step`; a run that proves stiff is
    repeated with LSODA. Each run starts from a freshly loaded routine, in another process, among copies of `files`.
    """

    solver = True
    is_from_r = True

    def __init__(
        self,
        sources: Where | Sequence[Where],
        states: Mapping[str, Parameter | float],
        parameters: Mapping[str, Parameter | float],
        *,
        forcing: Sequence[str] = (),
        outputs: Sequence[str] = (),
        func: str = "derivs",
        initfunc: str | None = "initmod",
        initforc: str = "initforc",
        constants: Any = (),
        rpar: Any = (),
        ipar: Any = (),
        tolerance: float = 1e-8,
        max_step: float | None = None,
        files: Where | Iterable[Where] = (),
        flags: Sequence[str] = (),
        time_limit: float = 600.0,
        time_unit: str = "day",
    ) -> None:
        self.files, self.time_limit = process.existing(files), process.checked_limit(time_limit)
        initial, extra = opaque.declared(states), opaque.observables(outputs)
        opaque.observables([*initial, *extra])
        self.constants, self.rpar, self.ipar = (
            finite_array(values, name).ravel()
            for name, values in {"constants": constants, "rpar": rpar, "ipar": ipar}.items()
        )
        if not initial or (self.ipar % 1).any() or (max_step is not None and finite_number(max_step, "max_step") <= 0):
            raise InputError("a model needs a state, ipar takes whole numbers, and max_step must be positive")
        if initfunc is None and (parameters or len(self.constants)):
            raise InputError("without initfunc, the routine cannot receive parameters")
        self.max_step, self.precision = max_step, None
        self.card = Card(
            str(func),
            opaque.declared(parameters),
            {name: State(value, abs(value.start) or 1.0) for name, value in initial.items()},
            dict.fromkeys(opaque.observables(forcing), Driver()),
            extra,
            time_unit,
            tolerance=checked_tolerance(tolerance),
        )

        code = Sources(process.existing(sources), flags)
        derivs = code.routine(func)
        kinds = [(argument.type, argument.kind) for argument in derivs.arguments]
        if not 4 <= len(kinds) <= 6 or kinds[:4] != [("INTEGER", 4), *[("REAL", 8)] * 3]:
            raise InputError(f"{func} must take (neq, t, y, ydot, yout, ip), with t, y and ydot in double precision")
        if not forcing and initforc.lower() in code.routines:
            raise InputError(f"there is a routine {initforc}, so name what it receives in `forcing`")
        glue = [
            _forwarding("pt_derivs", derivs, "integer n, ip(*)\nreal(8) t, y(*), dy(*), out(*)", "n t y dy out ip"),
            _forwarding("pt_initfunc", code.routine(initfunc) if initfunc else None, "external give", "give"),
            _forwarding("pt_initforc", code.routine(initforc) if forcing else None, "external give", "give"),
            *(f"subroutine {name}{body}\nend\n" for name, body in R_ROUTINES.items() if name not in code.routines),
        ]
        solver, entry = (
            installed("share", "fortran", "link", f"desolve{part}.f90").read_text() for part in ("", "_entry")
        )
        self.library = wrap(code, ["".join(glue), solver, entry], ["pt_call", "pt_rates"])

    def lay_out(self, experiment: Experiment, wanted: Floats) -> Call:
        card, start = self.card, experiment.start
        end = max(wanted[-1], start)
        series = [experiment.drivers[name] for name in card.forcing]
        cuts = [each.covering(start, end)[0] for each in series if isinstance(each, TimeSeries)]
        if self.max_step is not None:
            if (end - start) / self.max_step > MOST_KNOTS:
                raise InputError(f"a max_step of {self.max_step:g} makes more than {MOST_KNOTS:,} steps")
            cuts.append(np.arange(start, end, self.max_step))
        stops = np.unique(np.clip(np.concatenate([[start], wanted, *cuts]), start, end))
        stops = np.append(stops, np.nextafter(end, np.inf)) if len(stops) == 1 else stops
        ends = [[forcing_at(each, at, stops[:-1]) for each in series] for at in (stops[:-1], stops[1:])]
        states, parameters = np.arange(len(card.states)), np.arange(len(card.parameters))
        values = np.concatenate([np.zeros(len(parameters)), self.constants])
        table = np.full(len(stops) * len(card.variables), np.nan)
        counts = (
            len(states),
            len(card.observables),
            len(values),
            len(stops),
            len(series),
            len(self.rpar),
            len(self.ipar),
        )
        arrays = [
            np.zeros(1, np.int32),
            np.array(counts, np.int32),
            values,
            table,
            stops,
            np.reshape(ends, (2, len(series), len(stops) - 1)).transpose(2, 0, 1).ravel(),
            SMALL * np.array([state.scale for state in card.states.values()]),
            np.array([card.tolerance]),
            self.rpar,
            self.ipar.astype(np.int32),
        ]
        kept = np.unique(np.searchsorted(stops, np.clip(wanted, start, end)))
        reads = (np.arange(len(card.variables))[:, None] * len(stops) + kept).ravel()
        writes = [(2, parameters, parameters), (3, states * len(stops), len(parameters) + states)]
        return Call(stops[kept], arrays, writes, [(3, reads)], 0)


def _forwarding(name: str, routine: Routine | None, declarations: str, dummies: str) -> str:
    """A subroutine of a fixed name that calls the user's."""
    lines = [f"subroutine {name}({', '.join(dummies.split())})", declarations]
    if routine is not None:
        if not 0 < len(routine.arguments) <= len(dummies.split()):
            raise InputError(f"{routine.name} does not have the arguments that deSolve passes to it")
        lines[1:1] = [f"use {routine.module}, only: {routine.name}"] * bool(routine.module)
        lines.append(f"call {routine.name}({', '.join(dummies.split()[: len(routine.arguments)])})")
    return "\n".join([*lines, "end\n"])
