"""The speed and coverage of emulators, and the runs that a calibration takes. Times are CPU times on one thread.

python benchmarks/emulators.py      (the direct methods need `pip install DFO-LS Py-BOBYQA`)
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import contextlib
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import dfols
import numpy as np
import pybobyqa
from scipy import optimize
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

import planktune as pt
from planktune.emulators.surface import regression
from timing import timed

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "budget"))
import station

NEAR = 0.1  # in J: a third of a standard error
MOST_RUNS = 150


def borehole(units):
    lower = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    upper = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, hu, tl, hl, length, kw = (lower + units * (upper - lower)).T
    ratio = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))


def ishigami(units):
    a, b, c = np.pi * (2 * units.T - 1)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def smooth(units):
    a, b, c = units.T
    return np.exp(a - b * c) + np.sin(3 * b)


def speed():
    fresh = np.random.default_rng(0).random((100_000, 8))
    print("Borehole function: seconds to fit (target: 60 for 1,000 runs) and to predict 100,000 points (target: 1)")
    for runs in 100, 300, 1000:
        x = qmc.LatinHypercube(8, seed=0).random(runs)
        for name, model in ("kriging", pt.emulators.Kriging()), ("chaos", pt.emulators.Chaos()):
            fitting = timed(partial(model.fit, x, borehole(x)))[1]
            (mean, _), seconds = timed(partial(model.predict, fresh))
            alone, error = timed(partial(model.evaluate, fresh, sized=False))[1], np.std(mean - borehole(fresh))
            print(
                f"  {runs:4} runs, {name:12} {fitting:5.2f} {seconds:5.2f}, mean alone {alone:.2f}; error {error:.2g}"
            )
            if runs == 1000:
                with threadpool_limits(2):
                    start = time.perf_counter()
                    model.predict(fresh)
                    print(f"    by the clock, on two threads: {time.perf_counter() - start:.2f}")
        if runs < 1000:
            kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(8), (0.1, 2)) + kernels.DotProduct()
            with warnings.catch_warnings(action="ignore"):
                peer, fitting = timed(
                    partial(GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit, x, borehole(x))
                )
                parts, seconds = timed(
                    partial(list, (peer.predict(part, return_std=True) for part in np.split(fresh, 50)))
                )
            error = np.std(np.hstack(parts)[0] - borehole(fresh))
            print(f"  {runs:4} runs, scikit-learn {fitting:5.2f} {seconds:5.2f}; error {error:.2g}")


def coverage():
    print("Share of fresh points within the 95% intervals, over 30 designs (target: about 0.95)")
    random = np.random.default_rng(0)
    for function, count, runs in (borehole, 8, 80), (ishigami, 3, 100), (smooth, 3, 12):
        shares = np.zeros(3)
        for _ in range(30):
            x, fresh = qmc.LatinHypercube(count, seed=random).random(runs), random.random((1000, count))
            for index, model in enumerate([pt.emulators.Kriging(), regression("kriging"), pt.emulators.Chaos()]):
                mean, sd = model.fit(x, function(x)).predict(fresh)
                shares[index] += np.mean(np.abs(mean - function(fresh)) < 1.96 * sd) / 30
        print(
            "  {}, {} runs: kriging {:.3f}, pt.emulate's {:.3f}, chaos {:.3f}".format(function.__name__, runs, *shares)
        )


class Reached(Exception):
    pass


def direct(problem, goal):
    """The runs that each method takes from the model's own values, on the logarithms scaled to the unit cube."""
    lower, upper = np.log([problem.free.lower, problem.free.upper])
    start, costs = (np.log(problem.free.start) - lower) / (upper - lower), []
    cube = np.zeros(len(start)), np.ones(len(start))

    def residuals(units):
        found = problem.residuals(np.exp(lower + units * (upper - lower)))["residual"].to_numpy()
        costs.append(found @ found)
        if costs[-1] < goal or len(costs) == MOST_RUNS:
            raise Reached
        return found

    def cost(units):
        return np.sum(residuals(units) ** 2)

    methods = {
        "DFO-LS": lambda: dfols.solve(residuals, start, bounds=cube, rhobeg=0.1),
        "Gauss-Newton by differences": lambda: optimize.least_squares(residuals, start, bounds=cube, diff_step=1e-4),
        "BOBYQA": lambda: pybobyqa.solve(cost, start, bounds=cube, rhobeg=0.1),
        "Nelder-Mead": lambda: optimize.minimize(cost, start, method="Nelder-Mead", bounds=optimize.Bounds(*cube)),
    }
    for name, method in methods.items():
        costs.clear()
        with contextlib.suppress(Reached):
            method()
        yield name, first_below(costs, goal)


def first_below(costs, goal):
    return next((run for run, cost in enumerate(costs, 1) if cost < goal), f"over {len(costs)}")


def budget():
    print(f"Fine runs of the column to come within {NEAR} of the least J (target: 5 times fewer than the best direct)")
    found = {}
    for seed in range(2):
        problem = station.problem(seed)
        goal = pt.fit(problem, start=station.TRUTH).cost + NEAR
        for name, options in {"dynamic": {"coarse": station.coarse()}, "adaptive": {}}.items():
            costs = pt.calibrate(problem, **options).history["cost"]
            found.setdefault(name, []).append(f"{first_below(costs, goal)} ({len(costs)} with the check)")
        for name, runs in direct(problem, goal):
            found.setdefault(name, []).append(str(runs))
    for name, runs in found.items():
        print(f"  {name}: {', '.join(runs)}")


if __name__ == "__main__":
    pt.set_threads(1)
    for part in sys.argv[1:] or ["speed", "coverage", "budget"]:
        {"speed": speed, "coverage": coverage, "budget": budget}[part]()
