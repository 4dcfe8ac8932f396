import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import planktune as pt
from cases import NPZD, REFERENCE, central_differences, npzd_problem
from planktune.models.interface import Each


def npzd_rates(t, x, p, f):
    most = p.mu * np.exp(0.0639 * f.temperature)
    light = p.alpha * f.light * np.exp(-p.k_c * x.P)
    uptake = most * light / np.sqrt(most**2 + light**2) * x.N / (p.k_N + x.N) * x.P
    grazing = p.g * p.epsilon * x.P**2 / (p.g + p.epsilon * x.P**2) * x.Z
    return {
        "N": -uptake + p.excretion * x.Z + p.remineralisation * x.D + f.mixing * (8 - x.N),
        "P": uptake - grazing - (p.m_P + f.mixing) * x.P,
        "Z": p.beta * grazing - (p.excretion + p.m_Z * x.Z + f.mixing) * x.Z,
        "D": (1 - p.beta) * grazing + p.m_P * x.P + p.m_Z * x.Z**2 - (p.remineralisation + p.sinking + f.mixing) * x.D,
    }


@pytest.fixture(scope="module")
def written(npzd):
    states = {name: state.initial for name, state in npzd.card.states.items()}
    return pt.EquationModel(npzd_rates, states, npzd.card.parameters, list(npzd.card.forcing))


def test_npzd_has_the_cost_derivatives_and_fit_of_the_built_in_model(written, npzd):
    ours, theirs = npzd_problem(written), npzd_problem(npzd)
    x = REFERENCE["point"]
    assert ours.cost(x) == pytest.approx(REFERENCE["cost"], rel=1e-5)
    assert_allclose(ours.gradient(x), theirs.gradient(x), rtol=1e-9)
    assert_allclose(ours.linearise(x).tangents, theirs.linearise(x).tangents, rtol=1e-7, atol=1e-9)
    best = pt.fit(ours, start=x)
    assert best.converged
    assert_allclose(best.x, pt.fit(theirs, start=x).x, rtol=1e-6)


def test_derivatives_for_every_input_match_tapenade(written, npzd):
    found = []
    for model in written, npzd:
        prepared = npzd_problem(model, events=[pt.Addition(50, {"N": 1.0})]).prepared
        outputs, pull = prepared.pullback(prepared.defaults)
        found.append(pull(np.ones_like(outputs.values), Each(*(np.arange(a.size) for a in prepared.defaults))))
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9 * np.abs(theirs).max())


def test_npzd_as_a_batched_function_has_the_same_cost_and_fit(npzd):
    table = np.genfromtxt(NPZD / "forcing.csv", delimiter=",", names=True)
    knots, h = table[table.dtype.names[0]], 0.25

    def runge_kutta(times, **values):
        def change(t, y):
            f = SimpleNamespace(**{name: np.interp(t, knots, table[name]) for name in npzd.card.forcing})
            x = SimpleNamespace(**dict(zip("NPZD", y, strict=True)))
            return np.array(list(npzd_rates(t, x, SimpleNamespace(**values), f).values()))

        path = [np.multiply.outer([8, 0.1, 0.05, 0.05], np.ones_like(values["mu"]))]
        for t in np.arange(0, times[-1], h):
            slopes = [change(t, path[-1])]
            for part in h / 2, h / 2, h:
                slopes.append(change(t + part, path[-1] + part * slopes[-1]))
            path.append(path[-1] + h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]))
        return dict(zip("NPZD", np.concatenate(path, axis=2)[:, :, (times / h).astype(int)], strict=True))

    model = pt.FunctionModel(runge_kutta, npzd.card.parameters, variables=list("NPZD"), batched=True)
    problem = pt.Problem(model, NPZD / "observations.csv", None, list(npzd.card.parameters), pt.errors.LogNormal(0.1))
    x = REFERENCE["point"]
    assert problem.cost(x) == pytest.approx(REFERENCE["cost"], rel=1e-5)
    assert_allclose(pt.fit(problem, start=x).x, pt.fit(npzd_problem(npzd), start=x).x, rtol=1e-4)


MATHS = {
    "arithmetic": lambda a, b: -(a - 2) * b / (3 - a) + 1 / (b + 2) - (+a),
    "whole powers": lambda a, b: a**5 + (b + 2) ** -3 + a**0 + b**1.0 + np.square(a),
    "powers": lambda a, b: (a + 1) ** b + 2**a + (b + 2) ** 1.5 + (a + 1) ** 0.5 + np.cbrt(b),
    "logarithms": lambda a, b: np.log(a + 1) + np.log10(b + 2) * np.log2(a + 3) + np.exp2(b),
    "near zero": lambda a, b: np.expm1(a) + np.log1p(b) + 1e12 * np.expm1(1e-12 * a) * np.log1p(1e-12 * b) * 1e12,
    "circular": lambda a, b: np.sin(a) * np.cos(b) + np.tan(np.deg2rad(40 * a)) + np.arctan2(a, b) + np.hypot(a, b),
    "inverses": lambda a, b: np.arcsin(a) * np.arccos(b) + np.arctan(a) + np.arcsinh(b) * np.arccosh(a + 2),
    "hyperbolic": lambda a, b: np.sinh(a) * np.cosh(b) + np.tanh(a * b) + np.tanh(900 * b),
    "special": lambda a, b: special.erf(a) * special.erfc(b) + special.expit(a) + special.expit(2000 * b),
    "limits": lambda a, b: np.minimum(a, b) + 2 * np.maximum(0.1, a) + abs(a * b) + np.clip(b, -0.3, np.inf),
    "where": lambda a, b: np.where(a > 0, np.log(a) * b, np.sqrt(-a)) + np.where((a < b) & ~(b >= 0.5), a, 2),
    "select": lambda a, b: np.select([a > 0.5, (b <= 0) | (a == b)], [a * b, b], -a) + (a != b) * b,
    "steps": lambda a, b: (5 * a) % 2 + np.ceil(3 * b) * a + np.sign(a) * b + np.heaviside(b, 0.5) + (a // 0.3),
    "arrays": lambda a, b: np.exp(np.array([a, b])) @ [1, 2] + np.max(np.maximum(np.array([1, -2]) * a, b)),
    "sums": lambda a, b: np.sum(np.where(np.arange(3) * a > b, a, b) ** 2) + np.mean(np.cumsum(np.arange(3) * b)),
    "constant": lambda a, b: 1.5,
}


def zoo_observe(t, x, p, f):
    return {name: function(p.a, p.b) for name, function in MATHS.items()} | {
        "sympy": sympy.Max(sympy.exp(p.a), 1) * p.b + sympy.Piecewise((p.a, sympy.Gt(p.b, 0)), (0, True)),
        "hill": x.empty**p.h + np.sqrt(p.a**2 * x.empty),
        "root": np.sqrt(p.root),
        "not a number": np.maximum(np.log(p.h), 0) + np.minimum(p.a, np.log(p.h)),
        "switch": np.where(t > p.onset, 1, 0),
    }


ODD = "'); stop ! λ\n"


@pytest.fixture(scope="module")
def zoo():
    """One model for many purposes."""
    return pt.EquationModel(
        lambda t, x, p, f: {"N": -p[ODD] * x.N, "n": f.supply * t, "empty": -(x.empty**p.h)},
        states={"N": 1, "n": {"initial": 3, "unit": "m"}, "empty": 0},
        parameters={"a": 0.3, "b": 0.4, "h": 1.5, ODD: 0.5, "N0": pt.Parameter(2, (1, 9)), "root": 1, "onset": 1},
        forcing={"supply": 2},
        observe=zoo_observe,
        initialise=lambda p: {"N": p.N0**2},
        name="../a name",
    )


def slopes(model, variables, free, x, **options):
    """Of the variables at time 1, by the tangent and by the adjoint: (free, variables)."""
    table = {"time": [1.0]} | {name: [0.0] for name in variables}
    problem = pt.Problem(model, table, free=free, errors=pt.errors.Normal(1), **options)
    x = np.array(x, dtype=float)
    values, linear = problem.predict(x), problem.linearise(x)
    assert_allclose(problem.gradient(x), 2 * linear.tangents @ linear.residuals, rtol=1e-11, atol=1e-12)
    return values, linear.tangents


@given(st.integers(0, 2**32))
def test_maths_agrees_with_numpy(zoo, seed):
    x = np.random.default_rng(seed).uniform(-0.9, 0.9, 2)

    def expected(x):
        with np.errstate(all="ignore"):
            through_sympy = max(np.exp(x[0]), 1) * x[1] + x[0] * (x[1] > 0)
            return np.array([*(function(*x) for function in MATHS.values()), through_sympy])

    values, tangents = slopes(zoo, [*MATHS, "sympy"], ["a", "b"], x)
    assert_allclose(values, expected(x), rtol=1e-12)
    assert_allclose(tangents, central_differences(expected, x), rtol=1e-6, atol=1e-7)


def test_any_text_is_a_name_and_initial_values_follow_from_parameters(zoo):
    values, tangents = slopes(zoo, ["N", "n"], [ODD, "N0", "initial.n"], [0.5, 3, 4])
    decay = math.exp(-0.5)
    assert_allclose(values, [9 * decay, 5], rtol=1e-6)
    assert_allclose(tangents, [[-9 * decay, 0], [6 * decay, 0], [0, 1]], rtol=1e-5)
    assert zoo.simulate([0], parameters={"initial.N": 7}).N.item() == 7


@pytest.mark.parametrize(("h", "slope"), [(1.0, math.exp(-1)), (1.5, 0.0), (2.0, 0.0)])
def test_a_power_of_an_empty_pool_has_its_limiting_derivative(zoo, h, slope):
    _, tangents = slopes(zoo, ["hill", "N"], ["h", "a", "initial.empty"], [h, 0.3, 0], parameters={ODD: 5})
    assert_allclose(tangents[:, 0], [0, 0, slope], rtol=1e-4)


def test_an_infinite_derivative_for_a_parameter_is_named(zoo):
    problem = pt.Problem(zoo, {"time": [1], "root": [1]}, free=["a", "root"], errors=pt.errors.Normal(1))
    for derivative in problem.gradient, problem.linearise:
        with pytest.raises(pt.ModelFailure, match="derivative for root is not"):
            derivative(np.array([0.3, 0.0]))


def test_a_limit_does_not_hide_nan(zoo):
    with pytest.raises(pt.ModelFailure, match="not a number is not finite"):
        zoo.simulate([0], parameters={"h": -2, "initial.empty": 1}, variables="not a number")


def test_a_parameter_that_only_moves_a_jump_has_no_derivative(zoo):
    problem = pt.Problem(zoo, {"time": [2], "switch": [0]}, free=["onset"], errors=pt.errors.Normal(1))
    assert problem.cost([[1], [3]]).tolist() == [1, 0]
    with pytest.raises(pt.InputError, match="no derivative for onset"):
        pt.fit(problem)


def test_a_model_of_lambdas_goes_to_a_spawned_process(zoo):
    problem = pt.Problem(zoo, {"time": [1], "N": [1]}, free=["N0"], errors=pt.errors.Normal(1))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(problem.cost_and_gradient, [2.5]).result() == problem.cost_and_gradient([2.5])


RICKER = """
import sys, numpy as np, planktune as pt
def ricker(K):
    return pt.EquationModel(lambda t, x, p, f: {"N": x.N * np.exp(p.r * (1 - x.N / K))}, {"N": 1}, {"r": 2}, step=1)
"""


def test_a_constant_from_outside_the_function_is_never_stale():
    exec(RICKER, scope := {})
    for capacity in 4.25, 5.25:
        assert scope["ricker"](capacity).simulate([1]).N.item() == pytest.approx(math.exp(2 - 2 / capacity), rel=1e-14)


def test_discrete_steps_and_loading_without_sympy():
    exec(RICKER, scope := {})
    first = math.exp(1.5)
    assert_allclose(scope["ricker"](4).simulate([1, 2]).N, [first, first * math.exp(2 - first / 2)], rtol=1e-14)
    subprocess.run([sys.executable, "-c", RICKER + "ricker(4); assert 'sympy' not in sys.modules"], check=True)


def into_floats(t, x, p, f):
    change = np.zeros(1)
    change[0] = x.N
    return {"N": change[0]}


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        (lambda t, x, p, f: {"N": 1 if x.N > 0 else 0}, r"test_equations.py, line \d+: .*np.where"),
        (lambda t, x, p, f: {"N": max(x.N, 0)}, "np.maximum"),
        (lambda t, x, p, f: {"N": math.exp(x.N)}, r"line \d+: .*np.exp for math.exp"),
        (lambda t, x, p, f: {"N": special.gamma(x.N)}, "gamma cannot be traced"),
        (lambda t, x, p, f: {"N": np.interp(t, [0, 1], [0, 1])}, r"line \d+"),
        (into_floats, "arrays of floats"),
        (lambda t, x, p, f: {"N": p.mue}, "no parameter 'mue'; did you mean 'mu'"),
        (lambda t, x, p, f: {"N": 0}, "no rate for P"),
        (lambda t, x, p, f: {"N": 0, "P": 0, "Q": 0}, "no state 'Q'"),
        (lambda t, x, p, f: {"N": "x%N", "P": 0}, "for N: .* not one real number"),
        (lambda t, x, p, f: {"N": x[["N", "P"]], "P": 0}, "N is one number, not an array"),
        (lambda t, x, p, f: {"N": sympy.Symbol("k") * x.N, "P": 0}, "symbol k"),
        (lambda t, x, p, f: [0, 0], "must return a dict"),
        (lambda t, x: {}, r"function of \(t, x, p, f\)"),
        (lambda t, x, p, f: {"N": sum(x.N * k for k in range(10**9))}, "at most 20,000 operations"),
    ],
)
def test_what_cannot_be_traced_is_named(rates, message, monkeypatch):
    monkeypatch.setattr("planktune.models.compiler.graph.MOST_NODES", 20_000)
    with pytest.raises(pt.InputError, match=message):
        pt.EquationModel(rates, {"N": 1, "P": 1}, {"mu": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": {}}, "no states"),
        ({"states": ["N"]}, "states.N needs `initial`"),
        ({"states": {"N": {"intial": 1}}}, "did you mean 'initial'"),
        ({"parameters": {"k": "fast"}}, "parameters.k.value must be a finite number"),
        ({"parameters": {"k": pt.Parameter(5, (0, 1))}}, "outside the range"),
        ({"parameters": {"initial.N": 1}}, "kept for initial states"),
        ({"observe": lambda t, x, p, f: {"N": x.N}}, "which is a state"),
        ({"observables": ["Chl"]}, "no value for Chl"),
        ({"initialise": lambda p: {"n": 1}}, "no state 'n'"),
        ({"step": -1}, "positive"),
    ],
)
def test_bad_declarations_are_named(options, message):
    with pytest.raises(pt.InputError, match=message):
        pt.EquationModel(lambda t, x, p, f: {"N": 0}, **{"states": {"N": 1}} | options)


@pytest.mark.parametrize("is_array", [False, True])
def test_a_state_keeps_its_prior(is_array):
    initial = pt.Parameter(2, prior=pt.priors.Normal(2, 0.5))
    model = pt.EquationModel(lambda t, x, p, f: {"N": 0 * x.N}, {"N": [1, initial] if is_array else initial})
    name = "N(2)" if is_array else "N"
    problem = pt.Problem(model, {"time": [1], name: 4}, free=[f"initial.{name}"], errors=pt.errors.Normal(0.5))
    assert pt.fit(problem, {}).x == pytest.approx([3])
