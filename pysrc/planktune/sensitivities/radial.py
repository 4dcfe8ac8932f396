"""Sobol's indices and Morris's effects. Both change one parameter at a time, from each of many base points.

Runs are reduced to sums at once, so memory does not grow with their number. The sums of each block of base points
are kept apart, and a jackknife over the blocks gives the confidence intervals.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from planktune.core.arrays import Floats
from planktune.core.exceptions import ModelFailure
from planktune.core.executor import map_units
from planktune.core.notes import Note
from planktune.problem.evaluator import VALUES_AT_ONCE
from planktune.sensitivities.estimate import Estimate
from planktune.sensitivities.ranges import Ranges
from planktune.sensitivities.targets import Cost, Target

BLOCKS = 16  # at least, and at most twice that
ROUNDING = 1e-12  # relative changes below this are no change
LISTED = 5


class Method(ABC):
    """Sums have the shape (sums, parameters, values)."""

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

    indices, extra, points = ("first", "total"), 2, 2048

    def moved(self, base: Floats, other: Floats) -> Floats:
        return other

    def sums(self, values: Floats, changes: Floats, steps: Floats) -> Floats:
        parts = np.einsum("pnv,pnv->pv", changes, changes), np.einsum("pnv,nv->pv", changes, values[1]), changes.sum(1)
        moments = values.sum(axis=(0, 1)) / 2, np.einsum("env,env->v", values, values) / 2
        return np.stack(np.broadcast_arrays(*parts, *moments))

    def ratios(self, means: Floats) -> tuple[Floats, Floats]:
        squares, products, changes, mean, square = means
        return np.stack([products - mean * changes, squares / 2]), square[0] - mean[0] ** 2


class Morris(Method):
    """Elementary effects in a radial design (Campolongo et al. 2011), for a step across the whole range."""

    indices, extra, points = ("mu_star", "mu", "sigma"), 1, 64

    def moved(self, base: Floats, other: Floats) -> Floats:
        """By a third to two thirds: a fixed step would miss a periodic effect, and a short one magnifies noise."""
        return (base + (1 + other) / 3) % 1

    def sums(self, values: Floats, changes: Floats, steps: Floats) -> Floats:
        effects = changes / steps[..., None]
        return np.stack([(effects**2).sum(axis=1), np.abs(effects).sum(axis=1), effects.sum(axis=1)])

    def ratios(self, means: Floats) -> tuple[Floats, Floats]:
        squares, size, mean = means
        return np.stack([size, mean, np.sqrt(np.maximum(squares - mean**2, 0))]), np.ones(means.shape[-1])


class _Block(NamedTuple):
    sums: Floats
    failed: list[Floats]  # rows of x
    reasons: list[str]


def design(method: Method, parameters: int, runs: int, seed: int | None) -> Floats:
    """A scrambled Sobol sequence (blocks, points, 2 × parameters). A block has 2^n points, and so is even by itself."""
    from scipy.stats import qmc

    points = max(-(-runs // (parameters + method.extra)), BLOCKS)
    size = 2 ** ((points // BLOCKS).bit_length() - 1)
    sequence = qmc.Sobol(2 * parameters, seed=np.random.default_rng(seed))
    return np.stack([sequence.random(size) for _ in range(-(-points // size))])


def analyse(
    method: Method, target: Target, ranges: Ranges, blocks: Floats, level: float, impute: float | None, parallel: bool
) -> Estimate:
    from scipy.special import stdtrit

    count, each = len(ranges.columns), np.arange(len(ranges.columns))
    # Sums of squares keep their digits if values are measured from a typical one.
    reference = np.nan_to_num(target.run(ranges.values(np.full((1, count), 0.5))).values[0], posinf=0, neginf=0)
    at_once = max(1, VALUES_AT_ONCE // 4 // ((count + method.extra) * (target.footprint + len(ranges.centre))))

    def work(block: Floats) -> _Block:
        sums, failed, reasons = np.zeros(1), [], []
        for first in range(0, len(block), at_once):
            base, other = np.hsplit(block[first : first + at_once], 2)
            moved = method.moved(base, other)
            start, end = ranges.values(base), ranges.values(moved)
            # Runs about one base point stand together: they need like steps, and a batch waits for its slowest run.
            x = np.repeat(start[:, None], count + method.extra, axis=1)
            x[:, 1 : method.extra] = end[:, None]
            x[:, method.extra + each, ranges.columns] = end[:, ranges.columns]
            x = x.reshape(-1, x.shape[-1])
            values, failures = target.run(x)
            failed += list(x[sorted(failures)])
            reasons += [failures[member] for member in sorted(failures)]
            values[list(failures)] = impute or 0.0
            values -= reference
            ends, changes = np.split(values.reshape(len(base), count + method.extra, -1).swapaxes(0, 1), [method.extra])
            changes -= ends[0]
            sums = sums + method.sums(ends, changes, (moved - base).T)
        return _Block(sums / len(block), failed, reasons)

    done = map_units(work, list(blocks), parallel=parallel, label="Sensitivity")
    runs, notes = blocks[..., 0].size * (count + method.extra), []
    if reasons := [reason for block in done for reason in block.reasons]:
        if impute is None:
            raise _failure(target, ranges, np.array([row for block in done for row in block.failed]), reasons, runs)
        notes.append(
            Note.warning(
                "runs_failed",
                f"{len(reasons):,} of {runs:,} runs failed, and were given the value {impute:g}, as asked.",
            )
        )

    total = sum((block.sums for block in done), np.zeros(1))
    constant = total[0].max(axis=0) / len(done) <= (ROUNDING * reference) ** 2

    def indices(means: Floats) -> Floats:
        ratios = (part * ~constant for part in method.ratios(means))
        above, below = (np.concatenate([p, np.add.reduceat(p, target.edges[:-1], axis=-1)], axis=-1) for p in ratios)
        return above / np.where(below > 0, below, np.inf)

    with np.errstate(all="ignore"):
        estimates = indices(total / len(done))
        squares = sum((indices((total - block.sums) / (len(done) - 1)) - estimates) ** 2 for block in done)
    if not np.isfinite(squares).all():
        raise ModelFailure("some runs give values too large to square; narrow the ranges, or analyse a logarithm")
    halves = stdtrit(len(done) - 1, (1 + level) / 2) * np.sqrt(squares * (1 - 1 / len(done)))
    columns: dict[str, Floats] = {}
    for name, value, half in zip(method.indices, estimates, halves, strict=True):
        least = 0.0 if name in ("total", "mu_star", "sigma") else -np.inf
        columns |= {name: value, f"{name}_lower": np.maximum(value - half, least), f"{name}_upper": value + half}
    return Estimate(columns, np.append(constant, np.logical_and.reduceat(constant, target.edges[:-1])), runs, notes)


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
    varied, hint = x[:, ranges.columns], ""
    shares = np.array([np.interp(own, *table[::-1]) for own, table in zip(varied.T, ranges.tables, strict=True)])
    room = np.stack([shares.min(axis=1), 1 - shares.max(axis=1)])  # of each range, below and above all failures
    side, which = np.unravel_index(room.argmax(), room.shape)
    if room.size * (1 - room.max()) ** (len(x) / len(shares)) < 0.05:  # runs about one base point are alike
        limit = f"≤ {varied[:, which].max():.4g}" if side else f"≥ {varied[:, which].min():.4g}"
        hint = f" All have {ranges.names[which]} {limit}."
    error = ModelFailure(
        f"{len(x):,} of {runs:,} runs failed, and indices from the rest would be biased.{hint} Narrow the ranges with "
        "`bounds` or `spread`, or give failed runs a value with `impute`. This error's `failed` is a table of them "
        "all; the first are:\n- " + "\n- ".join(lines)
    )
    vars(error)["failed"] = pd.DataFrame(varied, columns=ranges.names).assign(failure=reasons)
    return error
