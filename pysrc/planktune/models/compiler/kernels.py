"""Writes one routine, in one of its forms, as a kernel of fortran/table/table.f90 in LLVM's language."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

from planktune.models.compiler.assembly import Code, Register
from planktune.models.compiler.derivatives import ChainRule
from planktune.models.compiler.elementary import INLINED
from planktune.models.compiler.graph import INPUTS, Graph
from planktune.models.kernels.table import Form, Routine, Sizes

# The fields of `operands`: those of the values, then those of their tangents or adjoints.
FIELDS = ("t", "x", "p", "f", "constants", "modes", "y", "td", "xd", "pd", "fd", "constantsd", "modesd", "yd")
DIFFERENTIABLE = ("x", "p", "f", "constants")
PREDICATES = {"less": "olt", "less_equal": "ole", "equal": "oeq"}
ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "magnitude": "fabs"}
MOST_INLINED = 40  # calls of elementary functions; more would slow the compiler, and gain a run little
ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'


class Store(NamedTuple):
    """A node's value goes to a row of one of FIELDS, or is added to it."""

    node: int
    field: str
    row: int
    adds: bool = False


def stores_of(graph: Graph, results: list[int], routine: Routine, form: Form, sizes: Sizes) -> list[Store]:
    """All that a kernel writes. The derivatives are added to the graph."""
    values = [Store(node, "y", row) for row, node in enumerate(results)]
    if not (form.is_tangent or form.is_adjoint):
        return values
    varied = [kind for kind in DIFFERENTIABLE if not (kind == "f" and form.is_shared)]
    inputs = graph.inputs(*varied)
    rule = ChainRule(graph, results, inputs)
    if form.is_tangent:
        seeds = {node: graph.input(f"{graph.nodes[node].operation}d", int(graph.nodes[node].detail)) for node in inputs}
        return values + [Store(node, "yd", row) for row, node in enumerate(rule.tangent(seeds))]

    weights = [graph.input("yd", row) for row in range(len(results))]
    adjoints = rule.adjoint(weights, all_needed=routine == Routine.RATES)
    stores = []
    for node in inputs:
        kind, _, row = graph.nodes[node]
        if kind in ("p", "constants") and node in adjoints:
            stores.append(Store(adjoints[node], f"{kind}d", int(row), adds=True))
    for kind, count in (("x", sizes.states), ("f", sizes.forcing)) if routine != Routine.SETUP else ():
        for row in range(count):
            stores.append(Store(adjoints.get(graph.input(kind, row), graph.constant(0)), f"{kind}d", row))
    return stores


class Module:
    """Kernels that are compiled together."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.names: dict[tuple[Routine, Form], str] = {}
        self.declarations: set[str] = set()
        self._functions: dict[str, str] = {}

    def add(self, graph: Graph, results: list[int], routine: Routine, form: Form) -> None:
        graph = copy.copy(graph)
        name = self.names[routine, form] = f"{routine.name}_{form.name}".lower()
        # A margin must have the sign of its own comparison, so neither is rounded in another way.
        code = Code(self.declarations, fused=routine not in (Routine.MARGINS, Routine.MODES, Routine.RESET))
        is_hot = routine in (Routine.RATES, Routine.MARGINS, Routine.INTEGRANDS)
        _Kernel(self, graph, form, code, is_hot).write(stores_of(graph, results, routine, form, self.sizes))
        head = f"define void @{name}(ptr %table, i32 %routine, i32 %form, i32 %groups, i64 %stride, ptr %arrays) #0"
        self._functions[name] = "\n".join([head + " {", "start:", *code.lines, "}"])

    def outlined(self, operation: str, operands: list[Register]) -> str:
        """The name of a function that does one of INLINED."""
        name = f"{operation}_in_{operands[0].lanes}"
        if name not in self._functions:
            code = Code(self.declarations)
            dummies = [operand._replace(code=code, name=f"%a{place}") for place, operand in enumerate(operands)]
            result = INLINED[operation](*dummies)
            listed = ", ".join(f"{dummy.type} {dummy.name}" for dummy in dummies)
            head = f"define internal {result.type} @{name}({listed}) #0 {{"
            self._functions[name] = "\n".join([head, *code.lines, f"ret {result.type} {result.name}", "}"])
        return name

    def text(self) -> str:
        return "\n".join([*self._functions.values(), *sorted(self.declarations), ATTRIBUTES, ""])


@dataclass
class _Kernel:
    """What all lanes share is computed first, once. A loop over the groups does the rest."""

    module: Module
    graph: Graph
    form: Form
    code: Code
    is_hot: bool

    def write(self, stores: list[Store]) -> None:
        graph, code = self.graph, self.code
        needed = sorted(graph.behind(store.node for store in stores))
        self.inlines = self.is_hot and sum(graph.nodes[node].operation in INLINED for node in needed) <= MOST_INLINED
        self.values: dict[int, Register] = {}
        self.wide: dict[int, Register] = {}
        self.by_lane = graph.following(graph.inputs(*self._inputs_by_lane()))
        fields = {graph.nodes[node].operation for node in needed} | {store.field for store in stores}
        self.first = {field: self._field(field) for field in FIELDS if field in fields}
        self.pointers = self.first
        for node in needed:
            if node not in self.by_lane and graph.nodes[node].operands:
                self._compute(node, 1)

        loops = self.form.lanes > 1 and not self.form.is_adjoint
        if loops:
            code.lines += ["br label %group", "group:", "%done = phi i32 [0, %start], [%next, %group]"]
            code.lines += ["%offset = phi i64 [0, %start], [%further, %group]"]
            self.pointers = {field: code.address(pointer, "%offset") for field, pointer in self.first.items()}
        self._store_all(stores, [node for node in needed if node in self.by_lane and graph.nodes[node].operands])
        if loops:
            code.lines += ["%next = add i32 %done, 1", "%further = add i64 %offset, %stride"]
            code.lines += ["%more = icmp slt i32 %next, %groups", "br i1 %more, label %group, label %end", "end:"]
        code.lines.append("ret void")

    def _inputs_by_lane(self) -> list[str]:
        if self.form == Form.SHARED_TANGENT:
            return ["xd", "pd", "constantsd"]
        return [kind for kind in INPUTS if not (self.form.is_shared and kind in ("t", "f"))]

    def _field(self, field: str) -> str:
        address = self.code.write(f"getelementptr ptr, ptr %arrays, i64 {FIELDS.index(field)}", "ptr", 1)
        return self.code.write(f"load ptr, ptr {address.name}", "ptr", 1).name

    def _store_all(self, stores: list[Store], computed: list[int]) -> None:
        """Each result is stored as soon as it is known, which frees its register."""
        waiting: dict[int, list[Store]] = {}
        for store in stores:
            waiting.setdefault(store.node, []).append(store)
        for node in computed:
            self._compute(node, self.form.lanes)
            for store in waiting.pop(node, []):
                self._store(store)
        for rest in waiting.values():
            for store in rest:
                self._store(store)

    def _store(self, store: Store) -> None:
        lanes = self.form.lanes
        value = self._number(store.node, lanes)
        if store.adds:
            value = self.code.load(self.pointers[store.field], store.row * lanes, lanes) + value
        self.code.store(value, self.pointers[store.field], store.row * lanes)

    def _value(self, node: int, lanes: int) -> Register:
        """An input is loaded where it is first used."""
        operation, _, detail = self.graph.nodes[node]
        if (number := self.graph.value_of(node)) is not None:
            return self.code.constant(number, "double", lanes)
        if node not in self.values:
            offset = int(detail) * self.form.lanes
            if node in self.by_lane:
                self.values[node] = self.code.load(self.pointers[operation], offset, lanes)
            else:
                self.values[node] = self.code.load(self.first[operation], offset, 1)
        if self.values[node].lanes == lanes:
            return self.values[node]
        if node not in self.wide:
            self.wide[node] = self.code.widened(self.values[node], lanes)
        return self.wide[node]

    def _number(self, node: int, lanes: int) -> Register:
        value = self._value(node, lanes)
        return self.code.select(value, 1.0, 0.0) if value.element == "i1" else value

    def _truth(self, node: int, lanes: int) -> Register:
        value = self._value(node, lanes)
        return value if value.element == "i1" else self.code.compare(value, "une", 0.0)

    def _compute(self, node: int, lanes: int) -> None:
        operation, nodes, _ = self.graph.nodes[node]
        if operation == "where":
            condition = self._truth(nodes[0], lanes)
            self.values[node] = self.code.select(condition, *(self._number(branch, lanes) for branch in nodes[1:]))
        else:
            self.values[node] = self._applied(operation, [self._number(operand, lanes) for operand in nodes])

    def _applied(self, operation: str, operands: list[Register]) -> Register:
        code = self.code
        if operation in ARITHMETIC:
            return code.arithmetic(ARITHMETIC[operation], *operands)
        if operation in PREDICATES:
            return code.compare(operands[0], PREDICATES[operation], operands[1])
        if operation == "negative":
            return code.negative(*operands)
        if operation in INTRINSICS:
            return code.intrinsic(INTRINSICS[operation], *operands)
        if operation not in INLINED:
            return code.call_in_each_lane(operation.replace("arc", "a"), *operands)
        if not self.inlines:
            return code.call(self.module.outlined(operation, operands), *operands, declare=False)
        # Within these, a product and a sum are fused wherever they stand, so that all routines agree.
        flags, code.flags = code.flags, " contract"
        result = INLINED[operation](*operands)
        code.flags = flags
        return result
