"""A Droop model of a batch culture, written in Python and fitted to synthetic data."""

import numpy as np

import planktune as pt


def rates(t, x, p, f):
    light = f.noon_light * np.maximum(-np.cos(2 * np.pi * t), 0)
    growth = p.mu * (1 - p.least_quota * x.C / x.N) * np.tanh(light / p.I_k)
    uptake = p.v_max * x.nitrate / (p.k_N + x.nitrate) * x.C
    return {"nitrate": -uptake, "N": uptake, "C": growth * x.C}


def observe(t, x, p, f):
    return {"Chl": p.chl_per_N * x.N, "POC": 12.011 * x.C}


def initialise(p):
    return {"C": p.inoculum, "N": 0.15 * p.inoculum}


model = pt.EquationModel(
    rates,
    states={"nitrate": pt.Parameter(30, unit="mmol m-3"), "N": 0.3, "C": 2},
    parameters={
        "mu": pt.Parameter(1.5, (0.3, 6), unit="d-1"),
        "v_max": pt.Parameter(0.15, (0.02, 1), unit="mol N (mol C)-1 d-1"),
        "least_quota": pt.Parameter(0.06, (0.01, 0.12), unit="mol N (mol C)-1"),
        "inoculum": pt.Parameter(1, (0.1, 10), unit="mmol C m-3"),
        "k_N": 5,
        "I_k": 60,
        "chl_per_N": 1.6,
    },
    forcing={"noon_light": {"value": 150, "unit": "W m-2"}},
    observe=observe,
    observables={"Chl": {"unit": "mg m-3"}, "POC": {"unit": "mg m-3"}},
    initialise=initialise,
    name="droop",
)

truth = {"mu": 2.0, "v_max": 0.1, "least_quota": 0.045, "inoculum": 2.0}
exact = model.simulate(np.arange(0.5, 14), parameters=truth, variables=["Chl", "POC"]).to_dataframe()
samples = exact * np.random.default_rng(1).lognormal(0, 0.05, exact.shape)

problem = pt.Problem(model, samples.reset_index(), free=list(truth), errors=pt.errors.LogNormal(sigma=0.05))
best = pt.fit(problem)
print(best)
print("\nThe synthetic data came from", ", ".join(f"{name} = {value}" for name, value in truth.items()))
with pt.writing("own_equations.png") as draft:
    best.plot(draft)
