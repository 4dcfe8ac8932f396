"""`pt.EquationModel`."""

from typing import Any, NoReturn

from planktune.core import text
from planktune.core.exceptions import InputError, whole_number
from planktune.models.card import TOLERANCE, Card, checked_tolerance
from planktune.models.compiled.model import CompiledModel
from planktune.models.equations import declarations
from planktune.models.equations.declarations import Declared
from planktune.models.equations.library import library_of
from planktune.models.equations.program import Program
from planktune.models.equations.trace import Equations, Trace
from planktune.models.interface import Plan, Prepared


class EquationModel(CompiledModel):
    """Differential equations in Python, compiled to Fortran with exact derivatives.

    `rates(t, x, p, f)` returns `{state: rate}`, from the states `x.N`, parameters `p.mu` and forcing `f.light`.
    `observe(t, x, p, f)` returns further variables, and `initialise(p)` the initial values that follow from
    parameters. Each is called once, here, with stand-ins for numbers: use NumPy's functions, and np.where for `if`.

    `states` and `parameters` map names to a number, a pt.Parameter, or a dict with the keys of a card's entry.
    A list or NumPy array declares an array: `x.P` is then one, and its rate is an array, or one value for all.
    `forcing` is a list of names, or such a dict. `observables` may give units for what `observe` returns.
    With `step`, the model moves in steps of that length, and `rates` returns the next states.
    `tolerance` and `max_steps` are those of pt.load_model.
    """

    def __init__(
        self,
        rates: Equations,
        states: Declared,
        parameters: Declared = (),
        forcing: Declared = (),
        *,
        observe: Equations | None = None,
        initialise: Equations | None = None,
        observables: Declared = (),
        step: float | None = None,
        name: str = "",
        time_unit: str = "day",
        tolerance: float = TOLERANCE,
        max_steps: int = 100_000,
    ) -> None:
        card = Card(
            name or getattr(rates, "__name__", "equations"),
            {},
            time_unit=time_unit,
            tolerance=checked_tolerance(tolerance),
            step=declarations.step(step),
        )
        card = declarations.with_inputs(card, states, parameters, forcing)
        if not card.states:
            raise InputError("the model has no states; for a plain formula, use pt.FunctionModel")
        layout = card.layout("states")
        program = Trace("rates", rates, card).program(layout)
        programs = {"step" if card.step else "rates": program}
        if missing := [state for position, state in enumerate(card.states) if position not in program.results]:
            what = "next value" if card.step else "rate"
            raise InputError(f"rates gives no {what} for {text.listing(missing)}; even a constant state needs one")

        traced = Trace("observe", observe or (lambda t, x, p, f: {}), card)
        card = declarations.with_observables(card, observables, traced.results)
        if traced.results:
            programs["observe"] = traced.program(card.layout("observables"))
        if initialise is not None:
            programs["initialise"] = Trace("initialise", initialise, card, ("p",)).program(layout)
        self.__setstate__((card, programs, whole_number(max_steps, "max_steps", 1, 10**9)))

    def __reduce__(self) -> tuple[Any, ...]:
        """The trace is pickled, not the functions, so those may be lambdas or live in a notebook."""
        return object.__new__, (type(self),), (self.card, self.programs, self.max_steps)

    def __setstate__(self, state: tuple[Card, dict[str, Program], int]) -> None:
        card, self.programs, max_steps = state
        super().__init__(card, library_of(card, self.programs), card.name, None, max_steps)
        used, smooth = (
            {position for program in self.programs.values() for position in program.parameters_used(smoothly)}
            for smoothly in (False, True)
        )
        self._switches = [name for position, name in enumerate(card.parameters) if position in used - smooth]

    def prepare(self, plan: Plan) -> Prepared:
        prepared = super().prepare(plan)
        if switches := [name for name in self._switches if name in plan.bounds]:

            def refuse(*_: Any, **__: Any) -> NoReturn:
                raise InputError(
                    f"there is no derivative for {text.listing(switches)}, which only sets where the equations jump. "
                    "To fit it, make the switch smooth, as in (1 + np.tanh((t - p.onset) / width)) / 2"
                )

            vars(prepared).update(jacobian=refuse, pullback=refuse)
        return prepared
