"""Experiments in groups: treatments, regions or replicates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from planktune.core.arrays import Indices
from planktune.core.exceptions import InputError, unknown
from planktune.data.columns import label
from planktune.data.names import folded

Groups = str | Mapping[Any, Any] | None


def assign(groups: Groups, experiments: Sequence[str]) -> tuple[list[str], Indices]:
    """The groups that have experiments, and the group of each experiment.

    `groups` is None for one group, "experiment" for one each, {group: [experiments]} or {experiment: group}.
    """
    if groups is None:
        return [""], np.zeros(len(experiments), dtype=np.intp)
    if not any(experiments):
        raise InputError("the observations have no `experiment` column, so there are no experiments to tell apart")
    if isinstance(groups, str) and groups == "experiment":
        return list(experiments), np.arange(len(experiments))
    if isinstance(groups, str) or not hasattr(groups, "items"):
        raise InputError(f'groups must be "experiment", or like {{"warm": ["tank1", "tank2"]}}, not {groups!r:.60}')
    group_of = _group_by_experiment(groups, experiments)
    if ungrouped := [experiment for experiment in experiments if experiment not in group_of]:
        raise unknown("group for the experiment", ungrouped[0], group_of)
    used = {group_of[experiment] for experiment in experiments}
    names = [name for name in dict.fromkeys(group_of.values()) if name in used]
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places[group_of[experiment]] for experiment in experiments])


def _group_by_experiment(groups: Mapping[Any, Any], experiments: Sequence[str]) -> dict[str, str]:
    """From either form of dict, with the experiments spelt as in the observations."""
    pairs = []
    for key, value in groups.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            pairs += [(experiment, key) for experiment in value]
        else:
            pairs.append((key, value))
    spellings = {folded(name): name for name in experiments}
    group_of: dict[str, str] = {}
    for experiment, group in pairs:
        name = spellings.get(folded(label(experiment)), label(experiment))
        if group_of.setdefault(name, label(group)) != label(group):
            raise InputError(f"the experiment {experiment} is in two groups, {group_of[name]} and {group}")
    return group_of
