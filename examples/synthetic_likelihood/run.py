"""A chaotic Ricker population, where the ordinary likelihood fails and the synthetic one works (Wood 2010)."""

import numpy as np

import planktune as pt

YEARS, SETTLING = 50, 10
TRUTH = {"log_r": 3.8, "noise": 0.3, "effort": 10.0}
FREE = {
    "log_r": pt.Parameter(3.5, (2.8, 5.0)),
    "noise": pt.Parameter(0.4, (0.05, 0.8)),
    "effort": pt.Parameter(9.0, (4.0, 20.0)),
}


def population(log_r, shocks):
    """N → r N exp(-N + shock), from N = 1. `shocks` is (years, series)."""
    sizes, size = np.empty(shocks.shape), 1.0
    for year, growth in enumerate(log_r + shocks):
        size = sizes[year] = size * np.exp(growth - size)
    return sizes[SETTLING:].T


def ricker(random, size, log_r, noise, effort):
    """Synthetic counts: (size, years)."""
    return random.poisson(effort * population(log_r, noise * random.standard_normal((SETTLING + YEARS, size))))


def statistics(counts):
    """They describe the dynamics, but not the timing of the peaks, which chaos scrambles."""
    roots = counts**0.3
    now, then = roots[:, :-1], roots[:, 1:]
    return {
        "mean": counts.mean(axis=1),
        "zeros": (counts == 0).mean(axis=1),
        "log sd": np.log(counts.std(axis=1) + 1),
        "mean root": roots.mean(axis=1),
        "lag 1": (now * then).mean(axis=1),
        "lag 2": (roots[:, :-2] * roots[:, 2:]).mean(axis=1),
    }


def skeleton(times, log_r, effort):
    """The model without its noise, for the ordinary likelihood."""
    return {"count": effort * population(log_r, np.zeros((SETTLING + YEARS, 1)))[0, times.astype(int)]}


def main():
    pt.check_outputs("ricker_posterior.png")
    counts = ricker(np.random.default_rng(1), 1, **TRUTH)[0]
    print(f"Synthetic counts over {YEARS} years, from {TRUTH}\n\n== Matching the trajectory ==\n")
    model = pt.FunctionModel(skeleton, {name: FREE[name] for name in ("log_r", "effort")})
    ordinary = pt.Problem(model, {"time": np.arange(YEARS), "count": counts}, free=["log_r", "effort"])
    costs = ordinary.cost({"log_r": np.linspace(2.8, 5.0, 2001), "effort": TRUTH["effort"]})
    dips = np.count_nonzero((costs[1:-1] < costs[:-2]) & (costs[1:-1] < costs[2:]))
    print(f"The cost has {dips} local minima among 2,001 values of log_r.\n\n{pt.fit(ordinary, starts=4)}\n")

    print("== Matching the statistics ==\n")
    problem = pt.synthetic_problem(ricker, FREE, counts, statistics, replicates=100)
    posterior = pt.sample(problem, start={}, walkers=16, seed=1)
    print(posterior, pt.predictive_check(problem, posterior), sep="\n\n")
    with pt.writing("ricker_posterior.png") as draft:
        posterior.plot(draft)


if __name__ == "__main__":
    main()
