"""What a module, procedure, block or derived type declares, with its expressions still to be worked out."""

import itertools
import string
from dataclasses import dataclass, field

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.parsing import Syntax, kind, line_of, listed, name_of, quoted
from planktune.models.compiler.fortran.refusals import Unsupported

ATTRIBUTES = {
    *("parameter", "save", "optional", "value", "target", "contiguous", "protected", "intrinsic", "external"),
    *("intent(in)", "intent(out)", "intent(inout)", "allocatable"),
}
CONTAINERS = {"Specification_Part", "Implicit_Part", "Component_Part", "Module_Subprogram_Part"}
CONTAINERS |= {"Internal_Subprogram_Part"}
WITHOUT_EFFECT = {"Contains_Stmt", "Sequence_Stmt", "Private_Components_Stmt", "Format_Stmt"}


@dataclass
class Declaration:
    """All that is said of a name.

    `initial` is an expression, or the list of values from a DATA statement. For an enumerator, it is the last value
    that was stated, if any, and the distance from there.
    """

    line: int
    type: Syntax = None
    dimensions: Syntax = None
    initial: Syntax = None
    attributes: set[str] = field(default_factory=set)


@dataclass
class Use:
    """`names` maps local names to the module's."""

    line: int
    module: str
    only: bool
    names: dict[str, str]


@dataclass
class Outline:
    """The contents of a scope, by name."""

    name: str = ""
    declarations: dict[str, Declaration] = field(default_factory=dict)
    types: dict[str, Syntax] = field(default_factory=dict)
    procedures: dict[str, Syntax] = field(default_factory=dict)
    generics: dict[str, list[str]] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)
    implicit: dict[str, Syntax] = field(default_factory=dict)  # the type for each first letter; None if there is none
    public: dict[str, bool] = field(default_factory=dict)  # "" has the default
    saves_all: bool = False
    body: list[Syntax] = field(default_factory=list)
    # Of a procedure.
    dummies: list[str] = field(default_factory=list)
    result: str = ""
    elemental: bool = False

    def is_public(self, name: str) -> bool:
        return self.public.get(name, self.public.get("", True))


def outline_of(machine: Machine, unit: Syntax) -> Outline:
    """It is made once, and kept on the tree."""
    if not hasattr(unit, "outline"):
        line = machine.line
        unit.outline = _Outliner(machine).read(unit)
        machine.move_to(line)
    return unit.outline


class _Outliner:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.outline = Outline()

    def read(self, unit: Syntax) -> Outline:
        head, *parts, _ = unit.content
        self.machine.move_to(line_of(head))
        if kind(head) in ("Function_Stmt", "Subroutine_Stmt"):
            self._procedure_head(head)
        for earlier, later in itertools.pairwise(parts):  # fparser takes them in any order
            if kind(earlier).endswith("Subprogram_Part") or kind(later) == "Specification_Part":
                self.machine.move_to(line_of(later))
                raise BuildError("declarations must come before other statements, and those before `contains`")
        for part in parts:
            if kind(part) == "Execution_Part":
                self.outline.body = part.content
            elif kind(unit) == "Block_Construct" and kind(part) != "Specification_Part":
                self.outline.body.append(part)
            else:
                self._statement(part)
        for statement in self.outline.body:
            if kind(statement) in ("Data_Stmt", "Entry_Stmt"):  # these count even if they are not reached
                self._statement(statement)
        return self.outline

    def _procedure_head(self, head: Syntax) -> None:
        prefix, name, dummies, suffix = head.items
        outline = self.outline
        outline.name = name_of(name)
        outline.dummies = [name_of(dummy) for dummy in listed(dummies)]
        if "*" in outline.dummies:
            raise Unsupported("an alternate return")
        if kind(head) == "Function_Stmt":
            outline.result = name_of(suffix.items[0]) if kind(suffix) == "Suffix" else outline.name
            self._declaration(outline.result)
        for dummy in outline.dummies:
            self._declaration(dummy)
        for word in prefix.items if prefix else ():
            if kind(word) != "Prefix_Spec":
                self._declaration(outline.result).type = word
            elif name_of(word) == "elemental":
                outline.elemental = True

    def _declaration(self, name: Syntax) -> Declaration:
        return self.outline.declarations.setdefault(name_of(name), Declaration(self.machine.line))

    def _statement(self, statement: Syntax) -> None:
        rule = kind(statement)
        if rule in CONTAINERS:
            for part in statement.content:
                self._statement(part)
            return
        self.machine.move_to(line_of(statement))
        match rule:
            case "Type_Declaration_Stmt" | "Data_Component_Def_Stmt":
                self._variables(*statement.items)
            case "Function_Subprogram" | "Subroutine_Subprogram":
                self._define(self.outline.procedures, statement)
            case "Derived_Type_Def":
                self._derived_type(statement)
            case "Interface_Block":
                self._interface(*statement.content[:-1])
            case "Enum_Def":
                self._enumeration(statement.content[1:-1])
            case "Use_Stmt":
                self._use(*statement.items[2:])
            case "Implicit_Stmt":
                self._implicit(statement.items[0])
            case "Access_Stmt":
                access, names = statement.items
                for name in listed(names) or [""]:
                    self.outline.public[name_of(name)] = access == "PUBLIC"
            case "Parameter_Stmt":
                for definition in listed(statement.items[1]):
                    self._declaration(definition.items[0]).initial = definition.items[1]
                    self._give("parameter", [definition.items[0]])
            case "Dimension_Stmt":
                for name, dimensions in statement.items[0]:
                    self._declaration(name).dimensions = dimensions
            case "Data_Stmt":
                for data in statement.items:
                    self._data(*map(listed, data.items))
            case "Save_Stmt" if statement.items[1] is None:
                self.outline.saves_all = True
            case "Save_Stmt" | "Optional_Stmt" | "Intrinsic_Stmt" | "External_Stmt" | "Value_Stmt":
                self._give(statement.items[0].lower(), listed(statement.items[1]))
            case "Intent_Stmt":
                self._give(f"intent({name_of(statement.items[0]).replace(' ', '')})", listed(statement.items[1]))
            case "Procedure_Declaration_Stmt" if "POINTER" not in str(statement.items[1]):
                self._give("external", listed(statement.items[2]))
                if "OPTIONAL" in str(statement.items[1]):
                    self._give("optional", listed(statement.items[2]))
            case "Common_Stmt":
                raise Unsupported(f"the COMMON block {statement.items[0][0][0] or 'with no name'}")
            case _ if rule not in WITHOUT_EFFECT:
                raise Unsupported(quoted(statement))

    def _give(self, attribute: str, names: list[Syntax]) -> None:
        for name in names:
            self._declaration(name).attributes.add(attribute)

    def _define(self, table: dict[str, Syntax], definition: Syntax) -> str:
        name = name_of(definition.content[0].items[1])
        if name in table or name in self.outline.declarations:
            raise BuildError(f"`{name}` is defined twice")
        table[name] = definition
        return name

    def _variables(self, type_: Syntax, attributes: Syntax, entities: Syntax) -> None:
        for entity in listed(entities):
            name, dimensions, length, initialisation = entity.items
            declaration = self._declaration(name)
            if declaration.type is not None:
                raise BuildError(f"`{name}` is declared twice; Fortran does not tell capitals from small letters")
            if length is not None and type_.items[0] != "CHARACTER":
                raise Unsupported(quoted(entity))
            declaration.line = self.machine.line
            declaration.type = type_
            for attribute in listed(attributes):
                word = name_of(attribute).replace(" ", "")
                if word.startswith("dimension"):
                    declaration.dimensions = attribute.items[1]
                elif word in ("public", "private"):
                    self.outline.public[name_of(name)] = word == "public"
                else:
                    declaration.attributes.add(word)
            if dimensions is not None:
                declaration.dimensions = dimensions
            if initialisation is not None:
                declaration.initial = initialisation.items[1]

    def _data(self, names: list[Syntax], values: list[Syntax]) -> None:
        if any(kind(name) != "Name" for name in names):
            raise Unsupported("DATA for a part of a variable")
        if len(names) == 1:
            self._declaration(names[0]).initial = values
        elif len(names) == len(values):
            for name, value in zip(names, values, strict=True):
                self._declaration(name).initial = [value]
        else:
            raise Unsupported("one list of DATA for several arrays")

    def _derived_type(self, definition: Syntax) -> None:
        name = self._define(self.outline.types, definition)
        for attribute in listed(definition.content[0].items[0]):
            if kind(attribute) == "Access_Spec":
                self.outline.public[name] = name_of(attribute) == "public"

    def _interface(self, head: Syntax, *members: Syntax) -> None:
        name = head.items[0]
        if name == "ABSTRACT":
            return
        if name is not None and kind(name) != "Name":
            raise Unsupported(quoted(head))
        specifics = []
        for member in members:
            if kind(member) == "Procedure_Stmt":
                specifics += listed(member.items[0])
            else:
                specifics.append(member.content[0].items[1])
                self._give("external", specifics[-1:])
        if name is not None:
            self.outline.generics.setdefault(name_of(name), []).extend(map(name_of, specifics))

    def _enumeration(self, statements: list[Syntax]) -> None:
        start = None
        distance = 0
        for entry in (entry for statement in statements for entry in listed(statement.items[1])):
            name = entry
            if kind(entry) != "Name":
                name, _, start = entry.items
                distance = 0
            self._declaration(name).initial = (start, distance)
            self._give("enumerator", [name])
            distance += 1

    def _use(self, module: Syntax, only: str, entries: Syntax) -> None:
        names = {}
        for entry in listed(entries):
            local, remote = entry.items[1:] if kind(entry) == "Rename" else (entry, entry)
            names[name_of(local)] = name_of(remote)
        self.outline.uses.append(Use(self.machine.line, name_of(module), "ONLY" in only.upper(), names))

    def _implicit(self, rules: Syntax) -> None:
        if rules == "NONE":
            self.outline.implicit = dict.fromkeys(string.ascii_lowercase)
            return
        for rule in listed(rules):
            type_, ranges = rule.items
            for first, last in (letters.items for letters in listed(ranges)):
                for code in range(ord(first.lower()), ord((last or first).lower()) + 1):
                    self.outline.implicit[chr(code)] = type_
