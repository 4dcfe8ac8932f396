"""Profiles, the bootstrap and the verdicts on the 12-parameter npzd benchmark, on all cores.

The floor is the engine's own time for as many Jacobians as each method takes, on one core.
"""

import json
import time
from pathlib import Path

import planktune as pt
from timing import timed

NPZD = Path(__file__).parent / "npzd"
REFERENCE = json.loads((NPZD / "reference.json").read_text())


def main():
    tables, errors = (NPZD / "observations.csv", NPZD / "forcing.csv"), pt.errors.LogNormal(sigma=0.1)
    problem = pt.Problem(pt.load_model("npzd"), *tables, REFERENCE["names"], errors)
    best = pt.fit(problem, REFERENCE["point"])
    jacobian, calls = problem.prepared.jacobian, []
    problem.prepared.jacobian = lambda *arguments: calls.append(arguments) or jacobian(*arguments)
    tasks = {
        "all profiles, with a search for other minima": (lambda: pt.profile(problem, best), 2),
        "1,000 bootstrap refits": (lambda: pt.bootstrap(problem, best, 1000, seed=0), 4),
        "identify, with a posterior": (lambda: pt.identify(problem, best, True), None),
        "design": (lambda: pt.design(problem, best), None),
    }
    for name, (task, target) in tasks.items():
        calls.clear()
        task()
        once = calls.copy()
        _, seconds = timed(task, 3 if target else 1, time.perf_counter)
        line = f"{name:<46}{seconds:6.2f} s"
        if target:
            _, floor = timed(
                lambda once=once: [jacobian(*arguments) and None for arguments in once], clock=time.perf_counter
            )
            line += f"   target {target} s; {len(once):,} Jacobians alone take {floor:.2f} s"
        print(line)


if __name__ == "__main__":
    main()
