"""How often default 95% intervals hold the truth in synthetic twins, with errors as stated and otherwise.

python benchmarks/intervals.py [twins] [kinds, of hessian,profile,bootstrap,projection,posterior] [words of a case]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.signal import lfilter

import planktune as pt

RATE = 0.3
LAST_DAY = 6.0
DECAY = pt.EquationModel(
    lambda t, x, p, f: {"y": -p.k * x.y}, {"y": pt.Parameter(10, (0.1, 1000))}, {"k": pt.Parameter(RATE, (0.001, 10))}
)


def twin(
    random: np.random.Generator,
    tanks: int = 1,
    samples: int = 60,
    size: float = 1.0,
    memory: float = 0.0,
    scatter: float = 0.0,
    hierarchy: bool = False,
    censored: bool = False,
) -> pt.Problem:
    """Decay with a stated error of 10%. The true one is `size` times that, with a lag-one correlation of `memory`."""
    times = np.linspace(0, LAST_DAY, samples + 1)[1:]
    rates = RATE * random.lognormal(0, scatter, (tanks, 1))
    noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=(tanks, 50 + samples)))[:, 50:]
    values = (10 * np.exp(-rates * times + 0.1 * size * noise)).ravel()
    limit = 10 * np.exp(-RATE * LAST_DAY / 2)
    table = {
        "experiment": np.repeat(range(tanks), samples),
        "time": np.tile(times, tanks),
        "y": [str(value) if value > limit else f"<{limit}" for value in values] if censored else values,
    }
    free = {"k": pt.vary.Hierarchical() if hierarchy else None, "initial.y": None}
    return pt.Problem(DECAY, table, free=free, errors=pt.errors.LogNormal(0.1))


CASES: dict[str, Callable[[np.random.Generator], pt.Problem]] = {
    "as stated": twin,
    "as stated, 6 tanks": partial(twin, tanks=6, samples=10),
    "σ understated threefold": partial(twin, size=3),
    "lag-one correlation 0.7": partial(twin, memory=0.7),
    "lag-one correlation 0.7, 6 tanks": partial(twin, tanks=6, samples=10, memory=0.7),
    "6 tanks differ by 5%": partial(twin, tanks=6, samples=10, scatter=0.05),
    "6 tanks differ by 10%": partial(twin, tanks=6, samples=10, scatter=0.1),
    "6 tanks differ by 30%": partial(twin, tanks=6, samples=10, scatter=0.3),
    "3 tanks differ by 5%": partial(twin, tanks=3, samples=10, scatter=0.05),
    "3 tanks differ by 10%": partial(twin, tanks=3, samples=10, scatter=0.1),
    "3 tanks differ by 30%": partial(twin, tanks=3, samples=10, scatter=0.3),
    "half censored": partial(twin, censored=True),
    "half censored, σ understated threefold": partial(twin, censored=True, size=3),
    "hierarchy of 3 tanks, 20%": partial(twin, tanks=3, samples=6, scatter=0.2, hierarchy=True),
    "hierarchy of 6 tanks, 5%": partial(twin, tanks=6, samples=10, scatter=0.05, hierarchy=True),
}


def limits(kind: str, problem: pt.Problem, best: pt.Fit, seed: int) -> np.ndarray:
    """Of the rate. They are NaN for a posterior that is not `ok`."""
    if kind == "hessian":
        return best.curvature.intervals().loc["k"].to_numpy()
    if kind == "profile":
        return pt.profile(problem, best, "k", search=False).intervals.loc["k", ["lower", "upper"]].to_numpy()
    if kind == "bootstrap":
        return pt.bootstrap(problem, best, 200, seed=seed).intervals.loc["k", ["lower", "upper"]].to_numpy()
    if kind == "projection":
        return pt.project(problem, best, [LAST_DAY], seed=seed).members["k"].quantile([0.025, 0.975]).to_numpy()
    posterior = pt.sample(problem, best, seed=seed)
    return posterior.samples["k"].quantile([0.025, 0.975]).to_numpy() if posterior.ok else np.full(2, np.nan)


def measure(case: str, twins: int, kinds: list[str]) -> dict[str, float]:
    """The share of twins that each kind covers, and the share whose errors were adjusted."""
    random = np.random.default_rng(0)
    hits = dict.fromkeys([*kinds, "adjusted"], 0)
    for seed in range(twins):
        problem = CASES[case](random)
        best = pt.fit(problem, {})
        hits["adjusted"] += bool(best.curvature.adjustment)
        for kind in kinds:
            lower, upper = limits(kind, problem, best, seed)
            hits[kind] += lower <= RATE <= upper
    return {kind: count / twins for kind, count in hits.items()}


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    chosen = sys.argv[2].split(",") if sys.argv[2:] else ["hessian", "profile"]
    for name in CASES:
        if not sys.argv[3:] or any(words in name for words in sys.argv[3:]):
            shares = measure(name, count, chosen)
            print(f"{name:40}", "  ".join(f"{kind} {share:.1%}" for kind, share in shares.items()), flush=True)
