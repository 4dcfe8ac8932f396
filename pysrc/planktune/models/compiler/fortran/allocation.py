"""Local allocatable arrays, whose sizes must not depend on the run."""

from dataclasses import dataclass, field

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import Positions, Shape, Type, Variable


@dataclass
class Allocatable:
    """`number` counts among `arrays` from 1, or is 0. As it is in memory, it follows branches like any variable."""

    machine: Machine
    type: Type
    rank: int
    number: Variable
    scope_cells: list[Positions]
    arrays: list[Variable] = field(default_factory=list)

    @property
    def current(self) -> Variable | None:
        role = f"an allocation of `{self.number.name}`"
        number = arithmetic.known_integer(self.machine, self.machine.load(self.number), role)
        return self.arrays[number - 1] if number else None

    @property
    def variable(self) -> Variable:
        if (array := self.current) is None:
            raise Unsupported(f"a use of `{self.number.name}`, where it is not allocated")
        return array

    def allocate(self, lower: Shape, shape: Shape) -> None:
        name = self.number.name
        if len(shape) != self.rank:
            raise BuildError(f"`{name}` has {self.rank} dimensions, not {len(shape)}")
        cells = self.machine.allocate(self.type, shape, name)
        self.scope_cells.append(cells)
        self.arrays.append(Variable(self.type, cells, name, lower=lower))
        self.machine.store(self.number, arithmetic.integer(self.machine, len(self.arrays)).nodes)

    def deallocate(self) -> None:
        self.machine.store(self.number, arithmetic.integer(self.machine, 0).nodes)
