"""The global ocean: time stepping against SciPy, the cost of an equilibrium and of a gradient, and a large fit.

python benchmarks/ocean.py          stepping up to 200,000 boxes, and the repeating year
python benchmarks/ocean.py --fit    only the fit on 50,000 boxes
"""

import os
import resource
import sys
import time
import tracemalloc

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from scipy import sparse

import planktune as pt
from timing import timed

STEPS = 24  # as many as the three months that the baseline holds will serve


def scipy_stepper(circulation):
    """Tuned: CSR with 32-bit indices, the biology only where there is light, and the Martin curve as a matrix."""
    grid, steps = circulation.grid, circulation.steps
    levels, columns = grid.levels[0], len(grid.tops)
    explicit = sparse.csr_array(sparse.eye_array(grid.size) + circulation.rates() / steps)
    months = {}
    for month in 11, 0, 1:
        blocks = circulation.implicit[month][: columns * levels**2].reshape(columns, levels, levels).transpose(0, 2, 1)
        months[month] = sparse.bsr_array((blocks, np.arange(columns), np.arange(columns + 1))).tocsr()
    for matrix in explicit, *months.values():
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    depth, thickness, north = grid.depth[:levels], grid.thickness[:levels], np.radians(grid.latitude[grid.tops])
    lit = np.count_nonzero(depth < 120)
    passing = np.append((np.cumsum(thickness)[lit - 1 : -1] / 120) ** -0.858, 0)
    martin = np.outer(0.33 * thickness[:lit], -np.diff(passing) / thickness[lit:])

    def run(x):
        P, DOP = x
        for n in range(STEPS):
            surface = 100 * np.cos(north) * (1 - np.sin(north) * np.cos(2 * np.pi * n / steps))
            light, top = np.outer(surface, np.exp(-0.02 * depth[:lit])), P.reshape(columns, levels)[:, :lit]
            made = 2 / steps * top * light / ((0.5 + top) * (30 + light))
            decay = 0.5 / steps * DOP
            P, DOP = (explicit @ P + decay).reshape(columns, levels), (explicit @ DOP - decay).reshape(columns, levels)
            P[:, :lit] -= made
            P[:, lit:] += made @ martin
            DOP[:, :lit] += 0.67 * made
            month, share = divmod(12 * n / steps - 0.5, 1)
            early, late = months[int(month) % 12], months[int(month) + 1]
            P, DOP = ((1 - share) * (early @ c.ravel()) + share * (late @ c.ravel()) for c in (P, DOP))
        return np.array([P, DOP])

    return run


def stepping():
    print("boxes      ns a box and step   SciPy's   ratio (target 2)   bytes a box   at the peak")
    for ny, nx in (25, 20), (50, 40), (100, 80):
        tracemalloc.start()
        model = pt.ocean.Ocean("phosphate", pt.ocean.synthetic_circulation(ny, 4, 21, 192, nx=nx))
        size, (held, peak) = model.host.grid.size, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        p = [each.start for each in model.card.parameters.values()]
        x = np.array([[2.17], [0.1]]) * np.random.default_rng(0).uniform(0.5, 1, (2, size))
        peer = scipy_stepper(model.circulation)
        found, ours = timed(lambda model=model, p=p, x=x: model.host.advance(p, x, STEPS)[0], 3)
        expected, theirs = timed(lambda peer=peer, x=x: peer(x), 3)
        assert np.abs(found - expected).max() < 1e-12
        per = 1e9 / size / STEPS
        print(f"{size:>7,} {ours * per:>20.1f} {theirs * per:>9.1f} {theirs / ours:>18.1f}", end="")
        print(f" {held / size:>13,.0f} {peak / size:>13,.0f}")


def repeating_year():
    model = pt.ocean.Ocean("phosphate", pt.ocean.synthetic_circulation(24, 4, 16, 48))
    found = pt.ocean.equilibrium(model)
    plain, years = pt.ocean.equilibrium(model, years=0), 0
    while plain.drift > max(found.drift, 1e-12):
        plain, years = pt.ocean.equilibrium(model, years=1000, state=plain), years + 1000
    print(f"\nRepeating year, 480 boxes: {found.model_years:.0f} model years to a drift of {found.drift:.1g};", end=" ")
    print(f"plain spin-up {years:,} to {plain.drift:.1g}: {years / found.model_years:.0f} times as many (target 20)")

    model = pt.ocean.Ocean("phosphate", pt.ocean.synthetic_circulation(20, 3, 12, nx=10))
    truth, solve = timed(lambda: pt.ocean.equilibrium(model, parameters={"b": 1.2}), 3)
    problem = pt.Problem(model, pt.ocean.observations(model, truth.mean[["P"]], 0.1), free=list(model.card.parameters))
    x = problem.free.start * 1.2
    problem.cost(problem.free.start)
    _, warm = timed(lambda: problem.cost(x))
    _, gradient = timed(lambda: problem.gradient(x), 3)
    print(f"Repeating year, 3,000 boxes: {solve:.2f} s from rest, {warm:.2f} s within a fit;", end=" ")
    print(f"the gradient adds {gradient:.2f} s, {gradient / warm:.2f} of the latter (target below 1)")


def large_fit():
    wall, start, truth = time.perf_counter(), time.process_time(), {"b": 1.1, "mu": 3.0, "lambda": 0.8}
    model = pt.ocean.Ocean("phosphate", pt.ocean.synthetic_circulation(50, 4, 21, nx=40, seasons=False))
    observed = pt.ocean.observations(model, pt.ocean.equilibrium(model, parameters=truth).mean[["P"]], 0.05)
    print(f"One equilibrium on {model.circulation}: {time.process_time() - start:.0f} s of CPU", flush=True)
    observed["value"] += observed["sigma"] * np.random.default_rng(0).standard_normal(len(observed))
    best = pt.fit(pt.Problem(model, observed, free=list(truth)), start={"b": 0.6, "mu": 1.5, "lambda": 0.3})
    print(f"Fitted after {time.process_time() - start:.0f} s of CPU, in {best.evaluations} evaluations", flush=True)
    print(f"{best}\n\nThe truth is {truth}.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)
    print(f"With standard errors: {time.perf_counter() - wall:.0f} s (target 600),", end=" ")
    print(f"{time.process_time() - start:.0f} s of CPU, {peak:.1f} GiB (target 4)")


if __name__ == "__main__":
    if "--fit" in sys.argv:
        large_fit()
    else:
        stepping()
        repeating_year()
