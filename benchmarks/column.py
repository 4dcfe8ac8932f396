"""Times the water column beside the same scheme in JAX, and measures how it grows. All times are CPU times.

python benchmarks/column.py [--jax PYTHON]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import planktune as pt

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "lag_fit"))
from twin import seasons

DEPTHS = np.arange(5, 150, 20)
DAYS = np.arange(365)
FORCING = seasons(DAYS) | {"time": DAYS, "deep_nitrate": np.full(365, 10.0)}


def problem(levels=40, years=1, **options):
    """Synthetic nitrate and chlorophyll at eight depths every five days; parameters with a finite range are free."""
    model, forcing = pt.load_model("column", levels=levels, step=1 / 8, **options), pt.read_forcing(FORCING, period=365)
    run = model.simulate(range(5, 365 * years + 1, 5), forcing, {"g": 1.1}, variables=["N", "Chl"], depths=DEPTHS)
    free = [name for name, p in model.card.parameters.items() if p.bounds and np.isfinite(p.bounds).all()]
    return pt.Problem(model, run, forcing, free, pt.errors.LogNormal(sigma=0.1)), run


def seconds(own, repeats, batch=1):
    """For the cost, and for the cost with its gradient."""
    times = np.empty((repeats, 2))
    for row in times:
        for column, function in enumerate([own.cost, own.cost_and_gradient]):
            start = time.process_time()
            for _ in range(batch):
                function(own.free.start)
            row[column] = (time.process_time() - start) / batch
    return times.min(axis=0)


def in_jax(own, run, python):
    """Its least times, once its cost and gradient agree with ours."""
    steps, x = np.arange(2920) / 8, own.free.start
    names = "mixed_layer", "temperature", "light", "day_length"
    fixed = {name: parameter.start for name, parameter in own.card.parameters.items() if name not in own.names}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "problem.npz"),
            forcing=np.transpose([np.interp(steps, DAYS, FORCING[name], period=365) for name in names]),
            observed=run.to_array().transpose("time", "variable", "depth"),
            **{"levels": DEPTHS // 10, "x": x, "free": own.names, "fixed": [*fixed], "fixed_values": [*fixed.values()]},
        )
        done = subprocess.run([python, Path(__file__).with_name("column_jax.py"), path], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"JAX did not run: {done.stderr[-2000:]}")
    ways = json.loads(done.stdout)
    for way in ways:
        np.testing.assert_allclose([way["cost"], *way["gradient"]], [own.cost(x), *own.gradient(x)], rtol=1e-7)
    return np.min([way["seconds"] for way in ways], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax", default=sys.executable, help="a Python that has JAX")
    python = parser.parse_args().jax
    pt.set_threads(1)
    own, run = problem()
    ours, theirs = seconds(own, 4, 8), in_jax(own, run, python)
    print(f"40 levels, one year, {len(own.names)} parameters")
    for task, our, their in zip(["cost", "cost and gradient"], ours, theirs, strict=True):
        print(f"  {task}: {1e3 * our:.2f} ms, JAX {1e3 * their:.2f} ms: {their / our:.1f} times as fast (target: 2)")
    print(f"  the gradient costs {ours[1] / ours[0]:.1f} runs (target: under 5)")
    spun = seconds(problem(spin_up=True)[0], 3)
    print(f"  with spin-up: {1e3 * spun[0]:.0f} ms, and {1e3 * spun[1]:.0f} ms with the gradient")
    print("ns for one level and step: cost, and cost with gradient (target: they do not grow)")
    for levels, years in (40, 1), (100, 1), (200, 1), (100, 10), (100, 30):
        times = seconds(problem(levels, years)[0], 3) * 1e9 / (levels * years * 2920)
        print(f"  {levels:3} levels, {years:2} years: {times[0]:.1f}, {times[1]:.1f}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"Peak memory of the whole process: {peak:.0f} MiB (target: under 500)")


if __name__ == "__main__":
    main()
