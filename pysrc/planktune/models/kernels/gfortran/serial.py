"""Libraries whose kernel is that of fortran/foreign/one_at_a_time.f90."""

from pathlib import Path

from planktune.models.kernels.gfortran import toolchain
from planktune.models.kernels.gfortran.program import Program

TABLE = "table/table.f90"
KERNEL = "foreign/one_at_a_time.f90"
# By a model's routine: the case of the kernel, and the statements around the call.
CASES = {
    "rates": ["case (of_rates)", "call rates(t, one_x, one_p, one_f, one_dx)", "y = transfer(one_dx, y)"],
    "step": ["case (of_rates)", "call step(t, one_x, one_p, one_f, one_dx)", "y = transfer(one_dx, y)"],
    "observe": [
        "case (of_observe, of_integrands)",
        "call observe(t, one_x, one_p, one_f, one_y)",
        "y(:size(x)) = x",
        "y(size(x) + 1:) = transfer(one_y, y)",
    ],
    "initialise": ["case (of_initialise)", "call initialise(one_p, one_x)", "y = transfer(one_x, y)"],
}


def serial_units(program: Program) -> dict[str, str]:
    """All the files of a card's library, in the order of compiling. The kernel comes last."""
    ours = toolchain.our_fortran(TABLE) | {"foreign.f90": _foreign_module(program)} | toolchain.our_fortran(KERNEL)
    return program.units | ours


def compile_serial(folder: Path, units: list[str], options: list[str], library: Path) -> None:
    """Only the kernel is compiled with OpenMP, which would otherwise wake the directives in a user's comments."""
    *earlier, kernel = units
    toolchain.gfortran(folder, *options, "-c", *earlier)
    objects = [Path(name).with_suffix(".o") for name in earlier]
    toolchain.gfortran(folder, "-fopenmp", "-fstack-arrays", "-shared", kernel, *objects, *options, "-o", library)


def _foreign_module(program: Program) -> str:
    """`setup` comes before every call, since the last lane's values are still in the COMMON blocks."""
    card = program.card
    called = [*program.routines, "setup"] if program.has_setup else program.routines
    lines = [
        "module pt_foreign",
        "contains",
        "subroutine evaluate(table, routine, t, x, p, f, y)",
        "use pt_table",
        f"use {card.name}_types, only: dp, state, parameters, forcing, observables",
        f"use {card.name}_model, only: {', '.join(called)}",
        "type(kernel_table), intent(in) :: table",
        "integer, intent(in) :: routine",
        "real(dp), intent(in) :: t, x(:), p(:), f(:)",
        "real(dp), intent(out) :: y(:)",
        "type(state) :: one_x, one_dx",
        "type(parameters) :: one_p",
        "type(forcing) :: one_f",
        "type(observables) :: one_y",
        "one_x = transfer(x, one_x)",
        "one_p = transfer(p, one_p)",
        "one_f = transfer(f, one_f)",
        "call setup(one_p)" if program.has_setup else "",
        "select case (routine)",
        *(line for routine in program.routines for line in CASES[routine]),
        "case default",
        "y = x",
        "end select",
        "end subroutine",
        "end module",
    ]
    return "\n".join(lines) + "\n"
