"""Calls a user's function once, with stand-ins for its arguments, and keeps what it computes."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError
from planktune.core.layout import Layout
from planktune.models.card import Card
from planktune.models.compiler.graph import Graph
from planktune.models.equations.values import Tape, Value, Values, users_line

Function = Callable[..., Mapping[str, Any]]


class Named:
    """States, parameters or forcing: x.P or x["P"], and one array from x[["P", "Z"]]. It unpacks in order."""

    def __init__(self, layout: Layout, elements: list[Value]) -> None:
        self.__layout = layout
        self.__elements = elements

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list | tuple):
            chosen = [self.__elements[position] for position in self.__layout.positions(name)]
            return np.array(chosen, dtype=object).view(Values)
        if name in self.__layout.arrays:
            return self[[name]]
        return self.__elements[self.__layout.position(name)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        return (self[name] for name in self.__layout.entries)


class Trace:
    """What `function` returns, by name. `inputs` are the letters of its arguments."""

    def __init__(self, role: str, function: Function, card: Card, graph: Graph, inputs: str = "txpf") -> None:
        self.role = role
        self.tape = Tape(graph)
        arguments = {
            "t": Value(self.tape, graph.input("t")),
            "x": self._named("x", card.layout("states")),
            "p": self._named("p", card.layout("parameters")),
            "f": self._named("f", card.layout("forcing")),
        }
        try:
            inspect.signature(function).bind(*inputs)
        except (TypeError, ValueError):
            raise InputError(f"{role} must be a function of ({', '.join(inputs)})") from None
        try:
            returned = function(*(arguments[name] for name in inputs))
        except (InputError, TypeError) as error:
            place = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise InputError(f"{place or role}: {error}") from error
        if not isinstance(returned, Mapping):
            raise InputError(f"{role} must return a dict by name, not {returned!r:.60}")
        self.results: dict[str, int | list[int]] = {}  # a node, or one for each element of an array
        for name, result in returned.items():
            try:
                self.results[name] = self._nodes(result)
            except InputError as error:
                raise InputError(f"{role}, for {name}: {error}") from None

    def _nodes(self, result: Any) -> int | list[int]:
        if isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.ndim):
            return [self.tape.lift(element).index for element in result]
        return self.tape.lift(result).index

    def _named(self, operation: str, layout: Layout) -> Named:
        return Named(layout, [Value(self.tape, self.tape.graph.input(operation, i)) for i in range(len(layout))])

    def nodes(self, layout: Layout) -> dict[int, int]:
        """The results, by their positions in `layout`. One value stands for all the elements of an array."""
        results = layout.spread(self.results, f"what {self.role} returns")
        return {layout.position(name): node for name, node in results.items()}
