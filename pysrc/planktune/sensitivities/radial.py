"""Sobol's indices and Morris's effects. Both change one parameter at a time, from each of many base points.

Runs are reduced to sums at once, so memory does not grow with their number. The sums of each block of base points
are kept apart, and a jackknife over the blocks gives the confidence intervals.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats, Indices, Mask
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.problem.evaluator import VALUES_AT_ONCE
from planktune.sensitivities.estimate import Estimate
from planktune.sensitivities.ranges import Ranges
from planktune.sensitivities.targets import Cost, Target

BLOCKS = 16  # at least, and at most twice that
ROUNDING = 1e-12  # relative changes below this are no change
LISTED = 5  # failed runs, in the error
NEVER_NEGATIVE = ("total", "mu_star", "sigma")


class Method(ABC):
    """Sums have the shape (sums, parameters, values). The first is of squared changes."""

    indices: tuple[str, ...]
    extra: int  # runs for each base point, beside one for each parameter
    points: int  # base points by default

    @abstractmethod
    def moved(self, base: Floats, other: Floats) -> Floats:
        """Where each parameter moves to from the `base` points, as probabilities; `other` is independent of them."""

    @abstractmethod
    def sums(self, values: Floats, changes: Floats, steps: Floats) -> Floats:
        """From values (extra, points, values) at the base points and the moved ones, and changes (parameters, points,
        values) by single steps (parameters, points)."""

    @abstractmethod
    def ratios(self, means: Floats) -> tuple[Floats, Floats]:
        """Numerators (indices, parameters, values), and denominators (values)."""


class Sobol(Method):
    """The estimators of Saltelli et al. (2010) for the first order, and of Jansen (1999) for the total."""

    indices = ("first", "total")
    extra = 2
    points = 2048

    def moved(self, base: Floats, other: Floats) -> Floats:
        return other

    def sums(self, values: Floats, changes: Floats, steps: Floats) -> Floats:
        squared_changes = np.einsum("pnv,pnv->pv", changes, changes)
        products = np.einsum("pnv,nv->pv", changes, values[1])
        first_moment = values.sum(axis=(0, 1)) / 2
        second_moment = np.einsum("env,env->v", values, values) / 2
        return np.stack(np.broadcast_arrays(squared_changes, products, changes.sum(1), first_moment, second_moment))

    def ratios(self, means: Floats) -> tuple[Floats, Floats]:
        squared_changes, products, changes, first_moment, second_moment = means
        first_order = products - first_moment * changes
        total = squared_changes / 2
        variance = second_moment[0] - first_moment[0] ** 2
        return np.stack([first_order, total]), variance


class Morris(Method):
    """Elementary effects in a radial design (Campolongo et al. 2011), for a step across the whole range."""

    indices = ("mu_star", "mu", "sigma")
    extra = 1
    points = 64

    def moved(self, base: Floats, other: Floats) -> Floats:
        """By a third to two thirds: a fixed step would miss a periodic effect, and a short one magnifies noise."""
        return (base + (1 + other) / 3) % 1

    def sums(self, values: Floats, changes: Floats, steps: Floats) -> Floats:
        effects = changes / steps[..., None]
        return np.stack([(effects**2).sum(axis=1), np.abs(effects).sum(axis=1), effects.sum(axis=1)])

    def ratios(self, means: Floats) -> tuple[Floats, Floats]:
        mean_square, mu_star, mu = means
        sigma = np.sqrt(np.maximum(mean_square - mu**2, 0))
        return np.stack([mu_star, mu, sigma]), np.ones(means.shape[-1])


class _Block(NamedTuple):
    means: Floats  # of the method's sums, over the block's base points
    failed: list[Floats]  # rows of x
    reasons: list[str]


def design(method: Method, parameters: int, runs: int, seed: int | None) -> Floats:
    """A scrambled Sobol sequence (blocks, points, 2 × parameters). A block has 2^n points, and so is even by itself."""
    from scipy.stats import qmc

    points = max(math.ceil(runs / (parameters + method.extra)), BLOCKS)
    size = 2 ** ((points // BLOCKS).bit_length() - 1)
    sequence = qmc.Sobol(2 * parameters, seed=np.random.default_rng(seed))
    return np.stack([sequence.random(size) for _ in range(math.ceil(points / size))])


def analyse(
    method: Method, target: Target, ranges: Ranges, blocks: Floats, level: float, impute: float | None, parallel: bool
) -> Estimate:
    """Run the `blocks` of a design, and estimate the method's indices with their intervals."""
    count = len(ranges.columns)
    # Sums of squares keep their digits if values are measured from a typical one.
    medians = ranges.values(np.full((1, count), 0.5))
    reference = np.nan_to_num(target.run(medians).values[0], posinf=0, neginf=0)
    work = partial(_run_block, method, target, ranges, reference, impute)
    outcomes = map_units(work, list(blocks), parallel=parallel, label="Sensitivity")

    runs = blocks[..., 0].size * (count + method.extra)
    notes = []
    if reasons := [reason for block in outcomes for reason in block.reasons]:
        if impute is None:
            failed = np.array([row for block in outcomes for row in block.failed])
            raise _failure(target, ranges, failed, reasons, runs)
        sentence = f"{len(reasons):,} of {runs:,} runs failed, and were given the value {impute:g}, as asked."
        notes.append(Note.warning("runs_failed", sentence))

    block_means = [block.means for block in outcomes]
    mean_squared_change = sum(means[0] for means in block_means) / len(block_means)
    constant = np.max(mean_squared_change, axis=0) <= (ROUNDING * reference) ** 2
    starts = target.edges[:-1]
    estimates, half_widths = _jackknife(partial(_indices, method, constant, starts), block_means, level)
    columns: dict[str, Floats] = {}
    for name, value, half_width in zip(method.indices, estimates, half_widths, strict=True):
        least = 0.0 if name in NEVER_NEGATIVE else -np.inf
        columns[name] = value
        columns[f"{name}_lower"] = np.maximum(value - half_width, least)
        columns[f"{name}_upper"] = value + half_width
    return Estimate(columns, np.append(constant, np.logical_and.reduceat(constant, starts)), runs, notes)


def _radial_points(method: Method, ranges: Ranges, base: Floats, moved: Floats) -> Floats:
    """Rows of x. For each base point: itself, for Sobol the point with all moved, and one with each single one moved.

    Runs about one base point stand together: they need like steps, and a batch waits for its slowest run.
    """
    count = len(ranges.columns)
    start = ranges.values(base)
    end = ranges.values(moved)
    x = np.repeat(start[:, None], count + method.extra, axis=1)
    x[:, 1 : method.extra] = end[:, None]
    x[:, method.extra + np.arange(count), ranges.columns] = end[:, ranges.columns]
    return x.reshape(-1, x.shape[-1])


def _run_block(
    method: Method, target: Target, ranges: Ranges, reference: Floats, impute: float | None, block: Floats
) -> _Block:
    runs_per_point = len(ranges.columns) + method.extra
    at_once = max(1, VALUES_AT_ONCE // 4 // (runs_per_point * (target.footprint + len(ranges.centre))))
    sums = np.zeros(1)
    failed: list[Floats] = []
    reasons = []
    for first in range(0, len(block), at_once):
        base, other = np.hsplit(block[first : first + at_once], 2)
        moved = method.moved(base, other)
        x = _radial_points(method, ranges, base, moved)
        values, failures = target.run(x)
        failed += list(x[sorted(failures)])
        reasons += [failures[member] for member in sorted(failures)]
        values[list(failures)] = impute or 0.0
        values -= reference
        by_run = values.reshape(len(base), runs_per_point, -1).swapaxes(0, 1)
        ends, changes = np.split(by_run, [method.extra])
        changes -= ends[0]
        sums = sums + method.sums(ends, changes, (moved - base).T)
    return _Block(sums / len(block), failed, reasons)


def _indices(method: Method, constant: Mask, starts: Indices, means: Floats) -> Floats:
    """For each value, and then for each quantity, whose values begin at `starts` (Lamboni et al. 2011)."""

    def with_pooled(terms: Floats) -> Floats:
        terms = terms * ~constant
        return np.concatenate([terms, np.add.reduceat(terms, starts, axis=-1)], axis=-1)

    numerators, denominators = map(with_pooled, method.ratios(means))
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _jackknife(statistic: Callable[[Floats], Floats], block_means: list[Floats], level: float) -> tuple[Floats, Floats]:
    """The statistic of the mean of all blocks, and half the width of its interval by Tukey's (1958) jackknife."""
    from scipy.special import stdtrit

    count = len(block_means)
    total = sum(block_means, np.zeros(1))
    with np.errstate(all="ignore"):
        estimates = statistic(total / count)
        squares = sum((statistic((total - means) / (count - 1)) - estimates) ** 2 for means in block_means)
    if not np.isfinite(squares).all():
        raise ModelFailure("some runs give values too large to square; narrow the ranges, or analyse a logarithm")
    standard_errors = np.sqrt(squares * (1 - 1 / count))
    return estimates, stdtrit(count - 1, (1 + level) / 2) * standard_errors


def _where_runs_fail(ranges: Ranges, varied: Floats) -> str:
    """A sentence on the limit beyond which all failures lie, if chance would hardly give that."""
    shares = np.array(
        [
            np.interp(values, quantiles, probabilities)
            for values, (probabilities, quantiles) in zip(varied.T, ranges.tables, strict=True)
        ]
    )
    clear = np.stack([shares.min(axis=1), 1 - shares.max(axis=1)])  # of each range, below and above all failures
    independent = len(varied) / len(shares)  # runs about one base point are alike
    chance = clear.size * (1 - clear.max()) ** independent
    if chance >= 0.05:
        return ""
    above, which = np.unravel_index(clear.argmax(), clear.shape)
    limit = f"≤ {varied[:, which].max():.4g}" if above else f"≥ {varied[:, which].min():.4g}"
    return f" All have {ranges.names[which]} {limit}."


def _failure(target: Target, ranges: Ranges, x: Floats, reasons: list[str], runs: int) -> ModelFailure:
    """The error lists a few failed sets, and holds all of them as the DataFrame `failed`."""
    import pandas as pd

    free = target.problem.free if isinstance(target, Cost) else target.scenario.free
    lines = []
    for row, reason in zip(x[:LISTED], reasons, strict=False):
        if isinstance(target, Cost) and target.problem.cost(row) == np.inf:
            lines.append(target.problem.failures.last)
        else:
            lines.append(f"{reason}, with {free.describe(row)}")
    varied = x[:, ranges.columns]
    hint = _where_runs_fail(ranges, varied)
    error = ModelFailure(
        f"{len(x):,} of {runs:,} runs failed, and indices from the rest would be biased.{hint} Narrow the ranges with "
        "`bounds` or `spread`, or give failed runs a value with `impute`. This error's `failed` is a table of them "
        "all; the first are:\n- " + "\n- ".join(lines)
    )
    vars(error)["failed"] = pd.DataFrame(varied, columns=ranges.names).assign(failure=reasons)
    return error
