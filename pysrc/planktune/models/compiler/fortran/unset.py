"""Finds results that come from no value, and gives a graph without the nodes that stand for none.

Each node that follows from such a gap gets a condition on which it lacks a value. Most of these are shown never to
hold. The rest are tried at sample points; where one holds in a run after all, the result is NaN.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Mask
from planktune.models.card import Card
from planktune.models.compiler.graph import COMPARISONS, MEANINGS, Graph
from planktune.models.trial_points import sample_points

UNSET = "unset"  # the kind of input that stands for no value
TRIAL_POINTS = 64
MOST_UNKNOWNS = 5  # in a condition whose cases are all gone through
MOST_TERMS = 100  # in such a condition


class Gap(NamedTuple):
    """A variable with no value yet or, with a line, what lies outside an array whose index is known only in a run."""

    name: str
    line: int = 0


class Trials:
    """Points around the card's values."""

    def __init__(self, card: Card) -> None:
        self._card = card

    def _inputs(self, reach: float) -> dict[str, Floats]:
        card = self._card
        columns = sample_points(card, TRIAL_POINTS, reach).T
        ends = np.cumsum([1, len(card.states), max(len(card.parameters), 1)])
        return dict(zip("txpf", np.split(columns, ends), strict=True))

    def where_true(self, graph: Graph, conditions: list[int], reach: float = 1.0) -> Mask:
        """Of shape (conditions, points)."""
        if all(graph.value_of(condition) == 0 for condition in conditions):
            return np.zeros((len(conditions), TRIAL_POINTS), dtype=bool)
        inputs = self._inputs(reach)
        values: dict[int, Floats] = {}
        with np.errstate(all="ignore"):
            for position in sorted(graph.behind(conditions)):
                operation, operands, detail = graph.nodes[position]
                if operation in inputs:
                    values[position] = inputs[operation][int(detail)]
                elif operands:
                    values[position] = _for_arrays(operation)(*(values[operand] for operand in operands)).astype(float)
                else:
                    values[position] = np.full(TRIAL_POINTS, np.nan if operation == UNSET else graph.value_of(position))
        return np.array([values[condition] != 0 for condition in conditions])


@functools.cache
def _for_arrays(operation: str) -> np.ufunc | np.vectorize:
    meaning = MEANINGS[operation]
    return meaning if isinstance(meaning, np.ufunc) else np.vectorize(meaning, otypes=[float])


def lacking(graph: Graph, results: list[int], gaps: set[int]) -> list[int]:
    """For each result, the condition on which it comes from one of these gaps."""
    never = graph.constant(0)
    needed = graph.behind(results)
    conditions = dict.fromkeys(gaps & needed, graph.constant(1))
    for position in sorted(needed) if conditions else ():
        operation, operands, _ = graph.nodes[position]
        if conditions.keys().isdisjoint(operands):
            continue
        parts = [conditions.get(operand, never) for operand in operands]
        if operation == "where":
            chosen = graph.where(operands[0], parts[1], parts[2])
            parts = [parts[0], chosen if _can_hold(graph, chosen) else never]
        if parts := [part for part in dict.fromkeys(parts) if part != never]:
            conditions[position] = functools.reduce(graph.logical_or, parts)
    return [conditions.get(result, never) for result in results]


def _can_hold(graph: Graph, condition: int) -> bool:
    """False if it fails however each pair of numbers that it compares is ordered. NaN is left aside."""
    terms: set[int] = set()
    pairs: set[tuple[int, ...]] = set()
    pending = [condition]
    while pending:
        position = pending.pop()
        if position in terms:
            continue
        terms.add(position)
        operation, operands, _ = graph.nodes[position]
        if operation == "where" or _is_negation(graph, position):
            pending += operands
        elif operation in COMPARISONS:
            pairs.add(tuple(sorted(operands)))
        elif operation != "constant":
            return True
        if len(pairs) > MOST_UNKNOWNS or len(terms) > MOST_TERMS:
            return True

    cases = np.array(list(itertools.product((-1, 0, 1), repeat=len(pairs))))
    signs = dict(zip(pairs, cases.T, strict=True))  # of the first less the second
    truth = {}
    for position in sorted(terms):
        operation, operands, _ = graph.nodes[position]
        if operation == "constant":
            truth[position] = np.array(graph.value_of(position) != 0)
        elif operation == "where":
            truth[position] = np.where(*(truth[operand] for operand in operands))
        elif _is_negation(graph, position):
            truth[position] = ~truth[operands[0]]
        else:
            sign = signs[operands] if operands in signs else -signs[operands[::-1]]
            truth[position] = MEANINGS[operation](sign, 0)
    return bool(truth[condition].any())


def _is_negation(graph: Graph, position: int) -> bool:
    operation, operands, _ = graph.nodes[position]
    return operation == "equal" and graph.value_of(operands[1]) == 0 and _is_truth(graph, operands[0])


def _is_truth(graph: Graph, position: int) -> bool:
    """Whether it can only be 0 or 1."""
    pending = [position]
    for _ in range(MOST_TERMS):
        if not pending:
            return True
        position = pending.pop()
        operation, operands, _detail = graph.nodes[position]
        if operation == "where":
            pending += operands[1:]
        elif operation not in COMPARISONS and graph.value_of(position) not in (0, 1):
            return False
    return False


def without_gaps(graph: Graph, results: list[int]) -> tuple[Graph, list[int]]:
    """A graph of only what these results need, and their nodes in it. A choice of a value or none is the value."""
    kept = Graph()
    moved: dict[int, int] = {}
    for position in sorted(graph.behind(results)):
        node = graph.nodes[position]
        kept.place = graph.places.get(position, "")
        if node.operation == UNSET:
            continue
        operands = [moved[operand] for operand in node.operands if operand in moved]
        if len(operands) == len(node.operands):
            moved[position] = kept.adopt(node, operands)
        elif node.operation == "where" and (sides := [side for side in node.operands[1:] if side in moved]):
            moved[position] = moved[sides[-1]]
    return kept, [moved[result] for result in results]
