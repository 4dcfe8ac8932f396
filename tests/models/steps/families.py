"""Families of models that switch, crash and rest, each with its solution from a closed form or from SciPy.

The rates are written in Fortran, which Python can read too. Parameters with a capital are amounts, and carry the unit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import gammainc, wrightomega

import planktune as pt
from models.compiler.fortran_cases import write

TIMES = np.array([0.7, 3.0, 7.0, 14.0])
FORTRAN = {name: getattr(np, name) for name in ("exp", "sin", "sqrt", "abs", "floor")} | {
    "merge": lambda chosen, other, condition: np.where(condition, chosen, other),
    "min": np.minimum,
    "max": np.maximum,
    "modulo": np.mod,
}


@dataclass
class Family:
    """`solution(t, p)` is that of P. A parameter such as P0 is an initial value; other states start at 0."""

    name: str
    rates: dict[str, str]
    ranges: dict[str, tuple[float, float]]
    solution: Callable
    conditions: dict = field(default_factory=dict)  # for pt.Problem
    same: dict[str, str] = field(default_factory=dict)  # parameters that are drawn equal to others
    depth: float = 0.0  # the share of its largest value below which P has no relative accuracy

    def draw(self, random, count):
        unit = 10 ** random.uniform(-15, 12, count)
        values = {
            name: np.exp(random.uniform(*np.log(span), count)) * (unit if name[0].isupper() else 1)
            for name, span in self.ranges.items()
        }
        return np.column_stack([values[self.same.get(name, name)] for name in self.ranges])

    def exact(self, t, x):
        return self.solution(t, SimpleNamespace(**dict(zip(self.ranges, x, strict=True))))

    @property
    def free(self):
        return {re.sub(r"^(\w)0$", r"initial.\1", name): pt.Parameter(1, (-np.inf, np.inf)) for name in self.ranges}

    def model(self, language, folder):
        """With a state F that follows P at the rate `fast`, which makes the equations stiff."""
        rates = self.rates | {"F": "p%fast*(x%P - x%F)"}
        states = {name: float(f"{name}0" in self.ranges) for name in rates}
        parameters = dict.fromkeys(re.findall(r"p%(\w+)", " ".join(rates.values())), 0.0)
        if language == "equations":

            def in_python(t, x, p, f):
                names = FORTRAN | {"t": t, "x": x, "p": p, "f": f}
                translated = {name: text.replace("%", ".").replace(".and.", "&") for name, text in rates.items()}
                return {name: eval(text, names) for name, text in translated.items()}

            return pt.EquationModel(in_python, states, parameters, {"T": 0.0})
        card = ["[states]", *(f"{name} = {{ initial = {value} }}" for name, value in states.items())]
        card += ["[parameters]", *(f"{name} = {{ value = 0.0 }}" for name in parameters)]
        card += ["[forcing]", "T = { value = 0.0 }"]
        body = "\n".join(f"dx%{name} = " + re.sub(r"(\d\.\d+)", r"\1_dp", text) for name, text in rates.items())
        return pt.load_model(write(folder, body, card="\n".join(card)))


def light_and_dark(t, p):
    return p.P0 * np.exp(p.mu * (np.floor(t) * p.day + np.minimum(t % 1, p.day)) - p.m * t)


def clipped_sine(t, p):
    def light(angle):
        dawn = np.arcsin(p.c)
        since = np.clip(angle % (2 * np.pi), dawn, np.pi - dawn)
        whole_days = angle // (2 * np.pi) * (2 * np.cos(dawn) - p.c * (np.pi - 2 * dawn))
        return (whole_days + np.cos(dawn) - np.cos(since) - p.c * (since - dawn)) / (2 * np.pi)

    return p.P0 * np.exp(p.mu * (light(2 * np.pi * t + p.phase) - light(p.phase)))


def lagged_dose(t, p):
    since = np.maximum(t - p.lag, 0)
    return p.Dose * p.a / (p.a - p.m) * (np.exp(-p.m * since) - np.exp(-p.a * since))


def two_lags(t, p):
    return p.P0 * np.exp(p.mu * np.maximum(t - p.lag, 0) - p.m * np.maximum(t - p.onset, 0))


def pulse(t, p):
    fed = np.clip(t - p.onset, 0, p.width)
    return p.Dose / p.width / p.m * -np.expm1(-p.m * fed) * np.exp(-p.m * np.maximum(t - p.onset - p.width, 0))


def stopped_uptake(t, p):
    growth = p.mu - p.m
    stop = np.log1p((p.N0 - p.Least) * growth / (p.mu * p.P0)) / growth
    return p.P0 * np.exp(p.mu * np.minimum(t, stop) - p.m * t)


def twin_thresholds(t, p):
    return p.P0 * np.exp(
        np.maximum(t - np.log(p.Level / p.A0) / p.a, 0) * p.mu - np.maximum(t - np.log(p.Level / p.B0) / p.b, 0) * p.m
    )


def liebig(t, p):
    turn = np.log(p.Supply / (p.mu * p.P0)) / (p.mu - p.m)
    limited = p.Supply / p.m + (p.Supply / p.mu - p.Supply / p.m) * np.exp(-p.m * (t - turn))
    return np.where(t < turn, p.P0 * np.exp((p.mu - p.m) * t), limited)


def treated(t, p):
    response = -np.expm1(-p.a * np.maximum(t - 12, 0))
    return p.Supply + (p.P0 - p.Supply) * np.exp(-p.a * t) + (p.Treated - p.Supply) * response


def monod(t, p):
    return p.K * wrightomega(np.log(p.P0 / p.K) + (p.P0 - p.V * t) / p.K)


def spent_nutrient(t, p):
    return (p.N0 + p.P0 - p.K * wrightomega(np.log(p.N0 / p.K) + (p.N0 - p.V * t) / p.K)) * np.exp(-p.m * t)


def predator_and_prey(t, p):
    def in_logarithms(_, logs):
        prey, predator = np.exp(logs)
        return [1 - prey / p.room - predator / (0.5 + prey), 0.5 * prey / (0.5 + prey) - p.m]

    start = np.log([p.N0 / p.Unit, p.P0 / p.Unit])
    run = solve_ivp(in_logarithms, (0, 10 * t.max()), start, "DOP853", dense_output=True, rtol=1e-11, atol=1e-11)
    return p.Unit * np.exp(run.sol(10 * t.ravel())[1]).reshape(t.shape)


def warm_spells(t, p):
    """T rises from 0 to 4 by day 4, and falls back to 0 by day 12."""
    return p.P0 * np.exp(p.mu * (np.clip(t, p.least, 12 - 2 * p.least) - p.least) - p.m * t)


def emptied_and_refilled(t, p):
    """The pool lasts for less than 5 days, and is filled again on day 5."""
    return np.minimum(p.V * t, p.N0) + np.clip(p.V * (t - 5), 0, p.Dose) + p.P0


def turbidostat(t, p):
    grown = np.log(p.P0 / p.Level) + p.mu * t
    fall = -np.log1p(-p.share)
    return p.Level * np.exp(np.where(grown < 0, grown, grown % fall - fall))


def dosed_and_diluted(t, p):
    dose = np.where(t > p.when, p.Dose * np.exp(-p.m * (t - p.when)), 0)
    return (p.P0 * np.exp(-p.m * t) + dose) * (1 - p.share) ** ((t > 7).astype(int) + (t > 10))


START = {"P0": (0.5, 2)}
LOSS = {"m": (0.05, 0.3)}
GROWTH = {"mu": (0.5, 1.5)}
CHAIN = {"A1": "p%Supply - p%a*x%A1"} | {f"A{i}": f"p%a*(x%A{i - 1} - x%A{i})" for i in range(2, 12)}
SPELL = pt.TimeSeries([0, 4, 12, 20], [0, 4, 0, 0])
SHIFTS = pt.TimeSeries([0, 2, 3, 9, 20], [0, 5, 0, 5, 5], "step")
FAMILIES = [
    Family(
        "light and dark",
        {"P": "(merge(p%mu, 0.0, modulo(t, 1.0) < p%day) - p%m)*x%P"},
        START | GROWTH | LOSS | {"day": (0.05, 0.65)},
        light_and_dark,
    ),
    Family(
        "clipped sine",
        {"P": "p%mu*max(0.0, sin(6.283185307179586*t + p%phase) - p%c)*x%P"},
        START | GROWTH | {"phase": (0.1, 6), "c": (0.05, 0.99)},
        clipped_sine,
    ),
    Family(
        "lagged dose",
        {"P": "merge(p%Dose*p%a*exp(-p%a*(t - p%lag)), 0.0, t > p%lag) - p%m*x%P"},
        LOSS | {"Dose": (1, 9), "a": (0.5, 3), "lag": (0.1, 6)},
        lagged_dose,
    ),
    Family(
        "two equal lags",
        {"P": "(merge(p%mu, 0.0, t > p%lag) - merge(p%m, 0.0, t >= p%onset))*x%P"},
        START | GROWTH | LOSS | {"lag": (0.1, 6), "onset": (0.1, 6)},
        two_lags,
        same={"onset": "lag"},
    ),
    Family(
        "short pulse",
        {"P": "merge(p%Dose/p%width, 0.0, (t > p%onset) .and. (t < p%onset + p%width)) - p%m*x%P"},
        LOSS | {"Dose": (1, 9), "onset": (1, 12), "width": (1e-3, 1)},
        pulse,
    ),
    Family(
        "stopped uptake",
        {
            "N": "-merge(p%mu*x%P, 0.0, x%N > p%Least)",
            "P": "merge(p%mu*x%P, 0.0, x%N - p%Least > 0) - p%m*x%P",
        },
        START | GROWTH | LOSS | {"N0": (10, 100), "Least": (1e-3, 5)},
        stopped_uptake,
    ),
    Family(
        "twin thresholds",
        {
            "A": "p%a*x%A",
            "B": "p%b*x%B",
            "P": "(merge(p%mu, 0.0, x%A > p%Level) - merge(p%m, 0.0, x%B > p%Level))*x%P",
        },
        START | GROWTH | LOSS | {"A0": (1, 2), "B0": (1, 2), "a": (0.3, 1), "b": (0.3, 1), "Level": (3, 20)},
        twin_thresholds,
        same={"B0": "A0", "b": "a"},
    ),
    Family(
        "Liebig",
        {"P": "min(p%mu*x%P, p%Supply) - p%m*x%P"},
        START | GROWTH | LOSS | {"Supply": (4, 100)},
        liebig,
    ),
    Family(
        "crash",
        {"P": "p%a*(t - p%low)*x%P"},
        START | {"a": (1, 3), "low": (6, 8)},
        lambda t, p: p.P0 * np.exp(p.a * t * (t / 2 - p.low)),
    ),
    Family(
        "predator and prey",
        {
            "N": "10*x%N*(1 - x%N/(p%room*p%Unit) - x%P/(0.5*p%Unit + x%N))",
            "P": "10*x%P*(0.5*x%N/(0.5*p%Unit + x%N) - p%m)",
        },
        {"N0": (0.5, 2), "P0": (0.5, 2), "Unit": (1, 1), "room": (3, 5), "m": (0.08, 0.12)},
        predator_and_prey,
    ),
    Family(
        "rest",
        {"P": "p%a*(p%Supply - x%P)"},
        START | {"Supply": (1, 1), "a": (0.03, 300)},
        lambda t, p: p.Supply + (p.P0 - p.Supply) * np.exp(-p.a * t),
        same={"Supply": "P0"},
    ),
    Family(
        "treatment without effect",
        {"P": "p%a*(p%Supply + merge(p%Treated - p%Supply, 0.0, f%T > 1) - x%P)"},
        START | {"Supply": (1, 1), "Treated": (1, 1), "a": (0.03, 30)},
        treated,
        {"forcing": {"T": pt.TimeSeries([0, 12, 20], [0, 5, 5], "step")}},
        same={"Supply": "P0", "Treated": "P0"},
    ),
    Family(
        "Monod's tail",
        {"P": "-p%V*x%P/(p%K + x%P)"},
        START | {"V": (0.1, 0.3), "K": (0.05, 1)},
        monod,
    ),
    Family(
        "spent nutrient",
        {"N": "-p%V*x%N/(p%K + x%N)", "P": "p%V*x%N/(p%K + x%N)*exp(-p%m*t) - p%m*x%P"},
        START | LOSS | {"N0": (1, 5), "V": (0.5, 3), "K": (1e-7, 0.1)},
        spent_nutrient,
    ),
    Family(
        "extinction by a root",
        {"P": "-p%a*sqrt(p%Unit*max(x%P, 0.0))"},
        START | {"a": (0.15, 0.9), "Unit": (1, 1)},
        lambda t, p: np.maximum(np.sqrt(p.P0) - p.a * np.sqrt(p.Unit) * t / 2, 0) ** 2,
        depth=1e-3,
    ),
    Family(
        "extinction by a power",
        {"P": "-p%a*p%Unit*(max(x%P, 0.0)/p%Unit)**p%h"},
        START | {"a": (0.15, 0.9), "h": (0.1, 0.9), "Unit": (1, 1)},
        lambda t, p: p.Unit * np.maximum((p.P0 / p.Unit) ** (1 - p.h) - p.a * (1 - p.h) * t, 0) ** (1 / (1 - p.h)),
        depth=1e-3,
    ),
    Family(
        "chain from zero",
        CHAIN | {"P": "p%a*(x%A11 - x%P)"},
        {"Supply": (1, 9), "a": (0.3, 3)},
        lambda t, p: p.Supply / p.a * gammainc(12, p.a * t),
    ),
    Family(
        "rounding noise",
        {"A": "p%mu*x%P*(0.1 + 0.2) - 0.3*x%P*p%mu - p%m*x%A", "P": "p%mu*x%P"},
        START | GROWTH | LOSS,
        lambda t, p: p.P0 * np.exp(p.mu * t),
    ),
    Family(
        "threshold of a forcing",
        {"P": "(merge(p%mu, 0.0, f%T > p%least) - p%m)*x%P"},
        START | GROWTH | LOSS | {"least": (0.2, 3.9)},
        warm_spells,
        {"forcing": {"T": SPELL}},
    ),
    Family(
        "threshold of a varying parameter",
        {"P": "(merge(p%mu, 0.0, p%warmth > p%least) - p%m)*x%P"},
        START | GROWTH | LOSS | {"least": (0.2, 3.9)},
        warm_spells,
        {"parameters": {"warmth": SPELL}},
    ),
    Family(
        "forcing that jumps",
        {"P": "(min(p%mu, f%T) - p%m)*x%P"},
        START | GROWTH | LOSS,
        lambda t, p: p.P0 * np.exp(p.mu * (np.clip(t - 2, 0, 1) + np.maximum(t - 9, 0)) - p.m * t),
        {"forcing": {"T": SHIFTS}},
    ),
    Family(
        "emptied and refilled",
        {"N": "-merge(p%V, 0.0, x%N > 0)", "P": "merge(p%V, 0.0, x%N > 0)"},
        START | {"N0": (1, 4), "V": (1, 2), "Dose": (1, 9)},
        emptied_and_refilled,
        {"events": [pt.Addition(5, {"N": "Dose"})]},
    ),
    Family(
        "turbidostat",
        {"P": "p%mu*x%P"},
        START | GROWTH | {"Level": (3, 9), "share": (0.2, 0.8)},
        turbidostat,
        {"events": [pt.Dilution(pt.Above("P", "Level"), "share")]},
    ),
    Family(
        "dosed and diluted",
        {"P": "-p%m*x%P"},
        START | LOSS | {"when": (0.1, 6), "Dose": (1, 9), "share": (0.2, 0.8)},
        dosed_and_diluted,
        {"events": [pt.Addition("when", {"P": "Dose"}), pt.Dilution(7, "share"), pt.Dilution(10, "share")]},
    ),
]
