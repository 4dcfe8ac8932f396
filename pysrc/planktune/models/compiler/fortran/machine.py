"""The memory and the flow of control of a routine that runs on nodes.

Every change of a cell is journalled. So each side of a branch can be run and undone, and the two merged by `where`.
A jump (`exit`, `cycle` or `return`) leaves its changes with its target, which merges all that arrive there.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import refusals
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.unset import UNSET, Gap, Trials
from planktune.models.compiler.fortran.values import Access, Positions, Shape, Type, Value, Variable
from planktune.models.compiler.graph import Graph
from planktune.models.source import Source

MOST_STATEMENTS = 100_000  # that are run, with loops unrolled and calls inlined
MOST_ELEMENTS = 3_000_000  # of arrays, that are made, read, written or computed
FREED = -1


class Outcome(NamedTuple):
    """The condition on which a path is taken, and what it leaves in the cells that it changes."""

    condition: int
    changes: dict[int, int]


@dataclass
class Target:
    """The end of a construct, to which statements within it may jump."""

    jump: str  # "exit", "cycle", "return", or "leave" for a construct that only a named `exit` leaves
    name: str | None
    journal_length: int
    path_length: int
    arrivals: list[Outcome] = field(default_factory=list)
    bypassed: bool = False  # by a jump to a target further out


class Machine:
    """Holds the state of one reading."""

    def __init__(self, source: Source, trials: Trials) -> None:
        self.source = source
        self.trials = trials
        self.graph = Graph()
        self.false = self.graph.constant(0)
        self.true = self.graph.constant(1)
        self.line = 0  # of the source's text
        self.gaps: dict[Gap, int] = {}  # the nodes that stand for no value
        self.path: list[int] = []  # the conditions on which the present statement is reached
        self.targets: list[Target] = []
        self.repeats = 1  # the product of the lengths of the loops that are running
        self._memory: list[int] = []
        self._journal: list[tuple[int, int]] = []  # cells, with what they held before
        self._statements = 0
        self._elements = 0

    def move_to(self, line: int) -> None:
        self.line = min(line, len(self.source.places))
        path, number = self.source.places[self.line - 1]
        self.graph.place = f"{path}:{number}"

    def count_statement(self) -> None:
        self._statements += 1
        self.expect_statements(self._statements)

    def expect_statements(self, count: int) -> None:
        if count > MOST_STATEMENTS:
            raise Unsupported(f"loops and calls that unroll to more than {MOST_STATEMENTS:,} statements")

    def count_elements(self, count: int) -> None:
        self._elements += count
        if self._elements > MOST_ELEMENTS:
            raise Unsupported(f"work on more than {MOST_ELEMENTS:,} elements of arrays in all")

    def gap(self, gap: Gap) -> int:
        if gap not in self.gaps:
            self.gaps[gap] = self.graph.input(UNSET, len(self.gaps))
        return self.gaps[gap]

    def fault(self, message: str) -> BuildError:
        """The error for what is wrong only if a run gets here. It is left to a compiler if no trial point does."""
        if self.trials.where_true(self.graph, [self._all(self.path)]).any():
            return BuildError(message)
        return Unsupported(f"a branch in which {message}")

    # Memory

    def allocate(self, type_: Type, shape: Shape, name: str) -> Positions:
        """Cells that hold no value yet, or the defaults of a derived type."""
        count = math.prod(shape + type_.axis)
        self.count_elements(count)
        start = len(self._memory)
        self._memory += self._blank(type_, name) * math.prod(shape)
        return np.arange(start, start + count).reshape(shape + type_.axis)

    def hold(self, value: Value, name: str, access: Access) -> Variable:
        """A new variable with this value, whichever path is taken."""
        self.count_elements(value.nodes.size)
        start = len(self._memory)
        self._memory += value.nodes.ravel().tolist()
        return Variable(value.type, np.arange(start, len(self._memory)).reshape(value.nodes.shape), name, access)

    def free(self, cells: Positions) -> None:
        """No branch merges them from now on."""
        for cell in cells.ravel().tolist():
            self._memory[cell] = FREED

    def clear(self, variable: Variable) -> None:
        """Makes it as new."""
        blank = self._blank(variable.type, variable.name) * math.prod(variable.shape)
        self.store(variable, np.array(blank, dtype=np.int64).reshape(variable.cells.shape))

    def _blank(self, type_: Type, name: str) -> list[int]:
        unset = self.gap(Gap(name))
        return [unset if default is None else default for default in type_.defaults or [None]]

    def load(self, operand: Value | Variable) -> Value:
        if isinstance(operand, Value):
            return operand
        cells = operand.cells
        if not cells.ndim:
            return Value(operand.type, np.array(self._memory[cells.item()]))
        self.count_elements(cells.size)
        nodes = [self._memory[cell] for cell in cells.ravel().tolist()]
        return Value(operand.type, np.array(nodes, dtype=np.int64).reshape(cells.shape))

    def store(self, variable: Variable, nodes: Positions) -> None:
        """`nodes` has the shape of its cells."""
        if variable.access is Access.SAVED:
            raise refusals.saved_state(variable.name)
        if variable.access in (Access.CHOSEN, Access.EXPRESSION):
            raise Unsupported(f"a change to `{variable.name}`, which is here {variable.access.value}")
        if variable.access is not Access.FREE:
            raise BuildError(f"`{variable.name}` is {variable.access.value}, and cannot be changed")
        self.count_elements(nodes.size)
        self._write(dict(zip(variable.cells.ravel().tolist(), nodes.ravel().tolist(), strict=True)))

    def _write(self, changes: dict[int, int]) -> None:
        for cell, node in changes.items():
            self._journal.append((cell, self._memory[cell]))
            self._memory[cell] = node

    def _changes(self, journal_length: int) -> dict[int, int]:
        self.count_elements(len(self._journal) - journal_length)
        memory = self._memory
        return {cell: memory[cell] for cell, _ in self._journal[journal_length:] if memory[cell] != FREED}

    def _undo(self, journal_length: int) -> None:
        while len(self._journal) > journal_length:
            cell, node = self._journal.pop()
            if self._memory[cell] != FREED:
                self._memory[cell] = node

    # Control

    @property
    def has_jumped(self) -> bool:
        """Whether no path reaches the next statement."""
        return bool(self.path) and self.path[-1] == self.false

    def branch(self, condition: int, chosen: Callable[[], None], other: Callable[[], None]) -> None:
        """Runs an `if`."""
        if condition == self.true:
            return chosen()
        if condition == self.false:
            return other()
        line = self.line
        first = self._try(condition, chosen)
        self.move_to(line)
        second = self._try(self.graph.logical_not(condition), other)
        sides = [Outcome(condition, side.changes) for side in (first, second) if side.condition != self.false]
        self._merge(sides)
        self._narrow(self.graph.where(condition, first.condition, second.condition))

    def _try(self, condition: int, side: Callable[[], None]) -> Outcome:
        """The outcome's condition is that on which this side comes to its end."""
        journal_length = len(self._journal)
        path_length = len(self.path)
        self.path.append(condition)
        side()
        outcome = Outcome(self._all(self.path[path_length + 1 :]), self._changes(journal_length))
        del self.path[path_length:]
        self._undo(journal_length)
        return outcome

    def _merge(self, outcomes: list[Outcome]) -> None:
        """The last holds where no other's condition does."""
        merged = {}
        for cell in {cell: None for outcome in outcomes for cell in outcome.changes}:
            before = self._memory[cell]
            if before == FREED:
                continue
            self.count_elements(len(outcomes))
            node = outcomes[-1].changes.get(cell, before)
            for condition, changes in outcomes[-2::-1]:
                node = self.graph.where(condition, changes.get(cell, before), node)
            merged[cell] = node
        self._write(merged)

    def _all(self, conditions: list[int]) -> int:
        return functools.reduce(self.graph.logical_and, conditions) if conditions else self.true

    def _narrow(self, condition: int) -> None:
        if condition != self.true:
            self.path.append(condition)

    def open(self, jump: str, name: str | None = None) -> Target:
        """Starts a construct."""
        self.targets.append(Target(jump, name, len(self._journal), len(self.path)))
        return self.targets[-1]

    def jump(self, target: Target) -> None:
        target.arrivals.append(self._arrival(target))
        for inner in reversed(self.targets):
            if inner is target:
                break
            inner.bypassed = True
        self.path.append(self.false)

    def _arrival(self, target: Target) -> Outcome:
        return Outcome(self._all(self.path[target.path_length :]), self._changes(target.journal_length))

    def is_certain(self, target: Target) -> bool:
        """Whether every path that entered the construct is still in it. It keeps the path of a long loop short."""
        condition = self._all(self.path[target.path_length :])
        del self.path[target.path_length :]
        self._narrow(condition)
        return condition == self.true

    def close(self) -> None:
        """Ends the innermost construct."""
        target = self.targets.pop()
        if not target.arrivals:
            return
        if not self.has_jumped:
            target.arrivals.append(self._arrival(target))
        del self.path[target.path_length :]
        self._undo(target.journal_length)
        self._merge(target.arrivals)
        if target.bypassed:
            self._narrow(functools.reduce(self.graph.logical_or, [arrival.condition for arrival in target.arrivals]))
