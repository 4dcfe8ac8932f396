"""A photosynthesis-irradiance curve, written as a NumPy function and fitted to synthetic data."""

import numpy as np

import planktune as pt


def curve(light, P_s, alpha, beta):
    return {"production": -P_s * np.expm1(-alpha * light / P_s) * np.exp(-beta * light / P_s)}


parameters = {
    "P_s": pt.Parameter(5, (0.5, 50), about="the plateau without inhibition"),
    "alpha": pt.Parameter(0.02, (0.001, 1), about="the initial slope"),
    "beta": pt.Parameter(0.001, (0, 0.05), about="photoinhibition"),
}
model = pt.FunctionModel(curve, parameters, batched=True, time_unit="µmol photons m-2 s-1")

light = np.geomspace(5, 2000, 24)
truth = {"P_s": 8.0, "alpha": 0.05, "beta": 0.003}
measured = curve(light, **truth)["production"] + np.random.default_rng(1).normal(0, 0.2, len(light))

problem = pt.Problem(model, {"time": light, "production": measured}, free=list(truth), errors=pt.errors.Normal(0.2))
best = pt.fit(problem)
print(best, pt.sample(problem, start=best, seed=1), sep="\n\n")
print("\nThe synthetic data came from", ", ".join(f"{name} = {value}" for name, value in truth.items()))
figure = best.plot()
for axes in figure.axes:
    if axes.get_xlabel():
        axes.set_xlabel(f"irradiance ({model.card.time_unit})")
with pt.writing("own_function.png") as draft:
    figure.savefig(draft)
