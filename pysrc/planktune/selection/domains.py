"""`pt.split_domain`: the groups of sites that should share parameters (after Hemmings et al. 2004)."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core import text
from planktune.core.arrays import Floats, Mask, finite_array
from planktune.core.exceptions import InputError, unknown
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.core.options import options
from planktune.core.result import REVIEW, Procedure, Record
from planktune.problem.problem import Problem
from planktune.selection.criteria import CLOSE, log_likelihood, parameter_count
from planktune.selection.cross import check_fitting, check_problem, unconverged_note
from planktune.selection.folds import rows_of, time_blocks
from planktune.selection.portability import check_separable
from planktune.selection.predictive import Fitter, score
from planktune.selection.trained import Training

if TYPE_CHECKING:
    import pandas as pd

MOST_UNPLACED = 8  # sites, for which every way to split them is tried
BLOCKS = 6
HEMMINGS = (
    "Hemmings, J. C., Srokosz, M. A., Challenor, P. and Fasham, M. J. (2004). Split-domain calibration of an "
    "ecosystem model using satellite ocean colour data. J. Mar. Syst. 50, 141–179."
)
Sites = tuple[str, ...]


@dataclass(repr=False, eq=False)
class Domains(Record):
    """Groups of sites, each of which is best served by parameters of its own."""

    model: str
    groups: dict[str, list[str]]  # as pt.vary.ByGroup takes them
    splits: "pd.DataFrame"  # the best split of each group that was examined
    parameters: "pd.DataFrame"  # of each group, from all of its data
    validation: str
    notes: list[Note]

    def heading(self) -> str:
        count = len(self.groups)
        return f"Split-domain search for {self.model}: {count} group{'s' * (count > 1)} of sites"

    def findings(self) -> list[str]:
        if len(self.groups) == 1:
            return ["No split of the sites is supported by both the calibration and the validation data."]
        gain = self.splits["validation_gain"][self.splits["accepted"]].sum()
        found = [f"{name.capitalize()} is {text.listing(sites)}." for name, sites in self.groups.items()]
        return [
            *found,
            f"With parameters for each group, the predictive cost is lower by {gain:.5g} than with one set.",
        ]

    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {"splits": self.splits, "parameters": self.parameters}

    def procedure(self) -> Procedure:
        return Procedure(
            f"The model was calibrated for all sites together, with {self.validation} held out for validation. The "
            "sites were then split in two, in the way that fitted the calibration data best. A split was kept, and its "
            "parts examined in turn, if it lowered BIC for the calibration data, and the predictive cost of the "
            f"validation data by more than {CLOSE:g} (after Hemmings et al. 2004; Schartau et al. 2017).",
            (HEMMINGS, REVIEW),
        )


class _Group(NamedTuple):
    sites: Sites
    training: Training
    fitted: float  # -2 ln(likelihood) of the calibration data
    predicted: float  # and of the validation data


def _check_sites(problem: Problem, positions: Any, validation: Any, method: str, starts: int | None) -> None:
    _Search(problem, positions, validation, Fitter(method, starts, None))


@options(check_separable, _check_sites, check_fitting)
def split_domain(
    problem: Problem,
    positions: Mapping[str, Any] | None = None,
    validation: Sequence[str] | None = None,
    *,
    method: str = "least_squares",
    starts: int | None = None,
    seed: int | None = 0,
) -> Domains:
    """Split the sites in two, again and again, for as long as that improves the prediction of held-out data.

    `positions` gives each site one or more numbers, such as its latitude and longitude or its temperature, and splits
    are then cuts across one of those. Without, all splits of up to 8 sites are tried. `validation` lists the sites to
    hold out, which needs `positions`; by default, every second of six blocks of time is held out at each site.
    The other arguments are those of pt.cross_validate.
    """
    import pandas as pd

    check_problem(problem, "split_domain")
    check_separable(problem)
    search = _Search(problem, positions, validation, Fitter(method, starts, seed))
    waiting, final, splits = [search.group(tuple(problem.data.experiments))], [], []
    while waiting:
        whole = waiting.pop(0)
        if not (parts := search.best_split(whole)):
            final.append(whole.sites)
            continue
        fitted, predicted = (
            getattr(whole, key) - sum(getattr(part, key) for part in parts) for key in ("fitted", "predicted")
        )
        added = sum(parameter_count(part.training.fit.problem) for part in parts)
        needed = (added - parameter_count(whole.training.fit.problem)) * np.log(whole.training.rows.sum())
        accepted = bool(fitted > max(needed, 0) and predicted > CLOSE)
        splits.append([*(", ".join(part.sites) for part in parts), fitted, needed, predicted, accepted])
        waiting += parts * accepted
        final += [whole.sites] * (not accepted)
    final.sort(key=lambda sites: problem.data.experiments.index(sites[0]))
    groups = {f"group {place + 1}": list(sites) for place, sites in enumerate(final)}
    fits = [search.fitter.train(problem, rows_of(problem, sites), f"to {text.listing(sites)}").fit for sites in final]
    search.unconverged += [f"to {name}" for name, best in zip(groups, fits, strict=True) if not best.converged]
    return Domains(
        problem.card.name,
        groups,
        pd.DataFrame(splits, columns=["first", "second", "calibration_gain", "needed", "validation_gain", "accepted"]),
        pd.DataFrame([best.values for best in fits], pd.Index(list(groups), name="group")),
        "every second block of time" if validation is None else f"the sites {text.listing(search.held_sites)}",
        unconverged_note(search.unconverged),
    )


class _Search:
    def __init__(self, problem: Problem, positions: Any, validation: Any, fitter: Fitter) -> None:
        self.problem, self.fitter, sites = problem, fitter, problem.data.experiments
        self.positions = None if positions is None else _positions(positions, sites)
        self.held_sites = [validation] if isinstance(validation, str) else [str(site) for site in validation or ()]
        self.unconverged: list[str] = []
        for site in set(self.held_sites) - set(sites):
            raise unknown("site", site, sites, "validation")
        if len(set(sites) - set(self.held_sites)) < 2:
            raise InputError("a split needs two or more sites to calibrate")
        if positions is None and (self.held_sites or len(sites) > MOST_UNPLACED):
            reason = "to place the validation sites" if self.held_sites else f"for more than {MOST_UNPLACED} sites"
            raise InputError(f'`positions` are needed {reason}, as in {{"{sites[0]}": [latitude, longitude], ...}}')
        self.held: Mask = rows_of(problem, self.held_sites)
        for site in sites if validation is None else ():
            own = rows_of(problem, [site])
            self.held[own] = time_blocks(problem.data.time[own], BLOCKS)[1] % 2 == 1
        if not self.held.any():
            raise InputError("no data are left for validation; list some sites in `validation`")

    def train(self, sites: Sites, start: Training | None = None) -> Training:
        rows = rows_of(self.problem, sites) & ~self.held
        return self.fitter.train(self.problem, rows, f"to {text.listing(sites)}", start)

    def group(self, sites: Sites, start: Training | None = None) -> _Group:
        """With the better of a search and a local fit from `start`."""
        training = min((self.train(sites, each) for each in [None, start][: 1 + bool(start)]), key=_fitted)
        self.unconverged += [f"to {text.listing(sites)}"] * (not training.fit.converged)
        held = rows_of(self.problem, sites) & self.held
        predicted = -2 * score(self.problem, training, held).log_score if held.any() else 0.0
        return _Group(sites, training, _fitted(training), predicted)

    def best_split(self, whole: _Group) -> list[_Group]:
        """It is chosen on the calibration data alone, so the validation data are a fair test of it."""
        splits = self._splits(whole.sites)
        if not splits:
            return []
        halves = list(dict.fromkeys(half for split in splits for half in split))
        costs = map_units(
            lambda sites: _fitted(self.train(sites, whole.training)),
            halves,
            parallel=self.problem.prepared.threadsafe,
            label="Splitting",
        )
        cost = dict(zip(halves, costs, strict=True))
        return [self.group(half, whole.training) for half in min(splits, key=lambda two: cost[two[0]] + cost[two[1]])]

    def _splits(self, sites: Sites) -> list[tuple[Sites, Sites]]:
        if self.positions is None:
            sides = [(False, *side) for side in itertools.product((False, True), repeat=len(sites) - 1) if any(side)]
        else:
            sides = []
            for axis in np.array([self.positions[site] for site in sites]).T:
                calibrated = np.unique(axis[~np.isin(sites, self.held_sites)])
                sides += [tuple(axis > cut) for cut in (calibrated[1:] + calibrated[:-1]) / 2]
        return [
            (tuple(itertools.compress(sites, ~np.array(side))), tuple(itertools.compress(sites, side)))
            for side in sides
        ]


def _fitted(training: Training) -> float:
    return -2 * log_likelihood(training.fit)


def _positions(given: Any, sites: list[str]) -> dict[str, Floats]:
    if not hasattr(given, "items"):
        raise InputError(f'positions must be like {{"{sites[0]}": [latitude, longitude], ...}}, not {given!r:.60}')
    found = {str(site): finite_array(place, f"the position of {site}").ravel() for site, place in given.items()}
    for site in set(sites) - set(found):
        raise unknown("position for", site, found)
    if len({len(place) for place in found.values()}) > 1:
        raise InputError("every site needs as many numbers in `positions` as the others")
    return found
