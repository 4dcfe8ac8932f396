"""What each name means. A declaration is worked out when its name is first needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import declarations
from planktune.models.compiler.fortran.allocation import Allocatable
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.outline import Declaration, Outline, Use
from planktune.models.compiler.fortran.parsing import Syntax
from planktune.models.compiler.fortran.refusals import Unsupported, no_such
from planktune.models.compiler.fortran.values import Positions, Type, Value, Variable


class Procedure(NamedTuple):
    """A function or subroutine of the source, and the scope that contains it."""

    unit: Syntax
    host: "Scope"


class Generic(NamedTuple):
    """A name for several procedures."""

    name: str
    specifics: list[str]
    host: "Scope"


@dataclass(frozen=True)
class Intrinsic:
    name: str


@dataclass(frozen=True)
class Foreign:
    """What the source may name, but the reader cannot use."""

    description: str


@dataclass(frozen=True)
class Absent:
    """An optional argument that was left out."""

    name: str


Entity = Variable | Allocatable | Type | Procedure | Generic | Intrinsic | Foreign | Absent
Argument = Entity | Value


class Scope:
    """A module, one call of a procedure, or a construct with names of its own."""

    def __init__(self, machine: Machine, outline: Outline, host: "Scope | None", modules: dict[str, "Scope"]) -> None:
        self.machine = machine
        self.outline = outline
        self.host = host
        self.modules = modules
        self.entities: dict[str, Entity] = {}
        self.arguments: dict[str, Argument] = {}
        self.cells: list[Positions] = []  # those that end with it
        self.is_partial = False  # a standard module, of which only some names are known
        self._pending: set[str] = set()
        for use in outline.uses:
            self._check(use)

    def inner(self, outline: Outline | None = None) -> "Scope":
        return Scope(self.machine, outline or Outline(), self, self.modules)

    def end(self) -> None:
        for cells in self.cells:
            self.machine.free(cells)

    def _outward(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.host

    def find(self, name: str) -> Entity | None:
        entity = self.entities.get(name)
        if entity is None:
            entity = self._local(name)
        if entity is None and self.host is not None:
            return self.host.find(name)
        return entity

    def _local(self, name: str) -> Entity | None:
        outline = self.outline
        entity: Entity | None
        if name in outline.generics:
            entity = Generic(name, outline.generics[name], self)
        elif name in outline.procedures:
            entity = Procedure(outline.procedures[name], self)
        elif name in outline.declarations or name in outline.types:
            entity = self._declare(name)
        else:
            entity = self._imported(name)
        if entity is not None:
            self.entities[name] = entity
        return entity

    def _declare(self, name: str) -> Entity:
        if name in self._pending:
            raise Unsupported(f"a declaration of `{name}` that refers to itself")
        self._pending.add(name)
        line = self.machine.line
        if name in self.outline.types:
            entity: Entity = declarations.derived_type(self, name, self.outline.types[name])
        else:
            entity = declarations.declare(self, name, self.outline.declarations[name])
        self.machine.move_to(line)
        return entity

    def _check(self, use: Use) -> None:
        line = self.machine.line
        self.machine.move_to(use.line)
        if use.module not in self.modules:
            raise Unsupported(f"the module `{use.module}`, which the source does not hold before this line")
        module = self.modules[use.module]
        for name in use.names.values():
            if not module.is_partial and module.exported(name) is None:
                raise no_such(f"the module `{use.module}` has no public `{name}`", name, module.names())
        self.machine.move_to(line)

    def exported(self, name: str) -> Entity | None:
        return self.find(name) if self.outline.is_public(name) else None

    def _imported(self, name: str) -> Entity | None:
        entities: list[Entity] = []
        for use in self.outline.uses:
            module = self.modules[use.module]
            entity = None
            if name in use.names:
                entity = module.exported(use.names[name]) or Foreign(f"`{use.names[name]}` of `{use.module}`")
            elif not use.only and not self._is_renamed(use.module, name):
                entity = module.exported(name)
            if entity is not None and not any(entity is other for other in entities):
                entities.append(entity)
        if len(entities) > 1:
            raise Unsupported(f"the name `{name}`, which comes from more than one module")
        return entities[0] if entities else None

    def _is_renamed(self, module: str, name: str) -> bool:
        pairs = (pair for use in self.outline.uses if use.module == module for pair in use.names.items())
        return any(remote == name != local for local, remote in pairs)

    def implicit_rule(self, name: str) -> Syntax:
        """The type that its first letter gives it: a specification, "default", or None under `implicit none`."""
        for scope in self._outward():
            if name[0] in scope.outline.implicit:
                return scope.outline.implicit[name[0]]
        return "default"

    def resolve(self, name: str) -> Entity:
        """As `find`, but gives an allocatable's array. A name that is not declared is a new variable, or an error."""
        entity = self.find(name)
        if isinstance(entity, Allocatable):
            return entity.variable
        if entity is not None:
            return entity
        if self.implicit_rule(name) is None or self._uses_partial_module():
            raise self.undeclared(name)
        procedures = [scope for scope in self._outward() if scope.outline.name]
        if len(procedures) != 1:  # it might be the host's
            raise Unsupported(f"`{name}`, which is not declared")
        entity = declarations.declare(procedures[0], name, Declaration(self.machine.line))
        procedures[0].entities[name] = entity
        return entity

    def undeclared(self, name: str) -> BuildError:
        if self._uses_partial_module():
            return Unsupported(f"`{name}`, which is not declared in the source")
        names = [known for scope in self._outward() for known in scope.names()]
        return no_such(f"`{name}` is not declared", name, names)

    def _used_whole(self) -> list["Scope"]:
        return [self.modules[use.module] for use in self.outline.uses if not use.only]

    def _uses_partial_module(self) -> bool:
        modules = {module for scope in self._outward() for module in scope._used_whole()}
        return self.is_partial or any(module._uses_partial_module() for module in modules)

    def names(self) -> list[str]:
        """For suggestions."""
        return [*self.entities, *self.outline.declarations, *self.outline.procedures]
