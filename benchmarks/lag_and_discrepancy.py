"""The CPU time of one cost and gradient of the lag and discrepancy terms, as the rows grow. The model is left out."""

import numpy as np

import planktune as pt
from timing import timed

MODEL = pt.FunctionModel(lambda times, a: {"y": 2 + a * np.sin(times / 20)}, {"a": 1.0})
CASES = {
    "discrepancy": (pt.errors.Discrepancy(pt.errors.LogNormal()), (10**4, 10**5, 10**6)),
    "marginal, 101 lags": (pt.lag.Marginal(pt.errors.LogNormal(), 10, window=50, spacing=1), (10**3, 10**4, 10**5)),
    "published, 101 lags": (pt.lag.Published(pt.errors.LogNormal(), 10, window=50, spacing=1), (10**3, 10**4, 10**5)),
}


def microseconds_a_row(errors, rows):
    table = {"time": np.arange(rows), "y": np.random.default_rng(0).lognormal(0.7, 0.3, rows)}
    problem = pt.Problem(MODEL, table, errors=errors)
    values = problem.likelihood_values(problem.free.start)[None]
    _, seconds = timed(lambda: problem.likelihood.cost_and_slope(values), 3)
    return seconds / rows * 1e6


if __name__ == "__main__":
    for name, (errors, sizes) in CASES.items():
        print(f"{name:<20}", *(f"{rows:>9,} rows: {microseconds_a_row(errors, rows):.2f} µs each" for rows in sizes))
