"""Generates the built-in models' kernels for host programs. Run it with `python -S`.

generate_link.py FOLDER CARD...     writes kernels.F90, planktune_kernels.f90 and planktune_kernels.h
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import generate  # noqa: F401  (makes the package's sources importable)

from planktune.models.card import Card, read_card
from planktune.models.kernels.gfortran import codegen

MODES = {"": "", "_d": "_tangent", "_b": "_adjoint"}  # Tapenade's suffix, and ours
ABOUT = """The built-in models' routines, on n cells at once. Generated from their cards.
States x, forcing f and results have a column of n values for each name; all cells share the parameters p.
A tangent takes the changes xd, pd and fd. An adjoint takes weights on the results, and adds to xb, pb and fb."""


@dataclass
class Array:
    """An argument, and the derived type that carries one cell's share of it."""

    name: str
    kind: str
    intent: str
    components: list[str]

    def element(self, column: int) -> str:
        return f"{self.name}({'i, ' * (self.kind != 'parameters')}{column})"

    def declaration(self) -> str:
        return f"real(c_double), intent({self.intent}) :: {self.element(len(self.components)).replace('(i,', '(n,')}"


class Kernel:
    """One exported routine: a loop over cells around a model's scalar routine, its tangent or its adjoint."""

    def __init__(self, card: Card, routine: str, mode: str) -> None:
        self.model, self.routine, self.mode = card.name, routine, mode
        self.name = f"pt_{card.name}_{routine}{MODES[mode]}"
        self.scalars: list[Array] = []
        for name, kind, intent in codegen.ARGUMENTS[routine]:
            components = codegen.components(card)[kind]
            self.scalars.append(Array(name, kind, "" if (mode, intent) == ("_b", "out") else intent, components))
            if mode:
                backward = "inout" if intent == "in" else "in"
                self.scalars.append(Array(name + mode[1], kind, intent if mode == "_d" else backward, components))
        self.arrays = [array for array in self.scalars if array.intent]  # an adjoint does not compute the results

    def head(self) -> list[str]:
        return [
            f"subroutine {self.name}(n, t, {', '.join(array.name for array in self.arrays)})",
            "use, intrinsic :: iso_c_binding, only: c_double, c_int",
            "implicit none",
            "integer(c_int), intent(in) :: n",
            "real(c_double), intent(in) :: t",
            *(array.declaration() for array in self.arrays),
        ]

    def interface(self) -> list[str]:
        first, *rest = self.head()
        return [f"    {first}", *(f"      {line}" for line in rest), "    end subroutine"]

    def definition(self) -> list[str]:
        first, *declarations = self.head()
        pairs = [
            (array.intent, f"one_{array.name}%{component}", array.element(column))
            for array in self.arrays
            for column, component in enumerate(array.components, 1)
        ]
        return [
            first,
            f"use {self.model}_types{self.mode}, only: {', '.join(codegen.SECTIONS)}",
            f"use {self.model}_model{self.mode}, only: {self.routine}{self.mode}",
            *declarations,
            *(f"type({array.kind}) :: one_{array.name}" for array in self.scalars),
            "integer :: i",
            "do i = 1, n",
            *(f"{one} = {'0' if intent == 'out' else element}" for intent, one, element in pairs),
            f"call {self.routine}{self.mode}(t, {', '.join(f'one_{array.name}' for array in self.scalars)})",
            *(f"{element} = {one}" for intent, one, element in pairs if intent != "in"),
            "end do",
            "end subroutine",
        ]

    def in_c(self) -> list[str]:
        typed = ", ".join(f"{'const ' * (array.intent == 'in')}double *{array.name}" for array in self.arrays)
        return [
            f"void {self.name}_(const int *n, const double *t, {typed});",
            f"static inline void {self.name}(int n, double t, {typed}) {{",
            f"  {self.name}_(&n, &t, {', '.join(array.name for array in self.arrays)});",
            "}",
        ]


def positions(card: Card) -> list[tuple[str, int, bool]]:
    """Named constants: each array's length, and the position of each name in it, counted from 0."""
    found = []
    for letter, (kind, names) in zip("xpfy", codegen.components(card).items(), strict=True):
        found.append((f"{card.name}_n_{kind.replace('state', 'states')}", len(names), False))
        found += [(f"{card.name}_{letter}_{name}", index, True) for index, name in enumerate(names)]
    return found


def main(folder: str, *paths: str) -> None:
    unit, constants, interfaces, header = ['#include "table/math.f90"'], [], [], []
    for path in map(Path, paths):
        card = read_card(path)
        # A host may well have a module called npzd_model of its own.
        modules = [f"{card.name}_{part}{mode}" for part in ("types", "model") for mode in MODES]
        unit += [f"#define {spelling} pt_{name}" for name in modules for spelling in (name, name.upper())]
        unit += [codegen.types_module(card), f'#include "models/{card.name}/{card.source}"', "#define INTRINSIC !"]
        unit += [f'#include "{card.name}/{name}.f90"' for name in ("tangent_d", "adjoint_b")] + ["#undef INTRINSIC"]
        for name, number, is_position in positions(card):
            constants.append(f"  integer, parameter :: {name} = {number + is_position}")
            header.append(f"enum {{ {name} = {number} }};")
        values = [repr(parameter.start) for parameter in card.parameters.values()]
        constants.append(f"  real(c_double), parameter :: {card.name}_defaults({len(values)}) = [ &")
        constants.append(", &\n".join(f"    {value}_c_double" for value in values) + "]")
        header.append(f"static const double {card.name}_defaults[] = {{{', '.join(values)}}};")
        for routine in ["rates"] + ["observe"] * bool(card.observables):
            for kernel in (Kernel(card, routine, mode) for mode in MODES):
                unit += kernel.definition()
                interfaces += kernel.interface()
                header += kernel.in_c()
    module = [
        *(f"! {line}" for line in ABOUT.splitlines()),
        *("module planktune_kernels", "  use, intrinsic :: iso_c_binding, only: c_double", "  implicit none"),
        *("  private :: c_double", *constants, "  interface", *interfaces, "  end interface", "end module"),
    ]
    header = [
        *(f"/* {ABOUT} */", "#ifndef PLANKTUNE_KERNELS_H", "#define PLANKTUNE_KERNELS_H"),
        *("#ifdef __cplusplus", 'extern "C" {', "#endif", *header, "#ifdef __cplusplus", "}", "#endif", "#endif"),
    ]
    for name, lines in {"kernels.F90": unit, "planktune_kernels.f90": module, "planktune_kernels.h": header}.items():
        Path(folder, name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
