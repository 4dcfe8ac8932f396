"""Arrays that carry their own derivatives, so that a density is written once, in plain NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from planktune.core.exceptions import InputError


def scipy_special() -> Any:
    """Imported when it is first needed, since Gaussian errors do without it."""
    from scipy import special

    return special


def _normal_density(x: Any, log_divisor: Any = 0.0) -> Any:
    return np.exp(-0.5 * x * x - log_divisor) / np.sqrt(2 * np.pi)


# By the name of a ufunc: its derivative for each argument, from its result f and its arguments a and b.
RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda f, a, b: 1.0, lambda f, a, b: 1.0),
    "subtract": (lambda f, a, b: 1.0, lambda f, a, b: -1.0),
    "multiply": (lambda f, a, b: b, lambda f, a, b: a),
    "divide": (lambda f, a, b: 1 / b, lambda f, a, b: -f / b),
    "power": (lambda f, a, b: b * a ** (b - 1.0), lambda f, a, b: f * np.log(np.where(a == 0, 1.0, a))),
    "hypot": (lambda f, a, b: a / np.maximum(f, 1e-300), lambda f, a, b: b / np.maximum(f, 1e-300)),
    "maximum": (lambda f, a, b: a >= b, lambda f, a, b: a < b),
    "minimum": (lambda f, a, b: a <= b, lambda f, a, b: a > b),
    "logaddexp": (lambda f, a, b: np.exp(a - f), lambda f, a, b: np.exp(b - f)),
    "negative": (lambda f, a: -1.0,),
    "absolute": (lambda f, a: np.sign(a),),
    "square": (lambda f, a: 2 * a,),
    "sqrt": (lambda f, a: 0.5 / f,),
    "exp": (lambda f, a: f,),
    "expm1": (lambda f, a: f + 1,),
    "log": (lambda f, a: 1 / a,),
    "log1p": (lambda f, a: 1 / (1 + a),),
    "arctan": (lambda f, a: 1 / (1 + a * a),),
    "arcsinh": (lambda f, a: 1 / np.hypot(1, a),),
    "tanh": (lambda f, a: 1 - f * f,),
    "gammaln": (lambda f, a: scipy_special().digamma(a),),
    "ndtr": (lambda f, a: _normal_density(a),),
    "log_ndtr": (lambda f, a: _normal_density(a, f),),
}


class Dual(NDArrayOperatorsMixin):
    """Values with their partial derivatives, by the name of what they are taken for. All work is element by element."""

    def __init__(self, value: Any, partials: dict[str, Any]) -> None:
        self.value = value
        self.partials = partials

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> "Dual":
        if method != "__call__" or ufunc.__name__ not in RULES or set(options) - {"out"}:
            raise _no_rule(ufunc.__name__)
        return chain(ufunc, RULES[ufunc.__name__], *arguments)

    def __array_function__(self, function: Any, *_: Any) -> Any:
        raise _no_rule(function.__name__)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _no_rule("a function that makes arrays, as those of scipy.stats do")


def _no_rule(name: str) -> InputError:
    return InputError(f"a density cannot be differentiated through {name}. Write it with {', '.join(RULES)}")


def plain(array: Any) -> Any:
    """The values alone."""
    return array.value if isinstance(array, Dual) else array


def partials(array: Any) -> dict[str, Any]:
    return array.partials if isinstance(array, Dual) else {}


def chain(function: Callable[..., Any], rules: tuple[Callable[..., Any], ...], *arguments: Any) -> Any:
    """`function` of plain or dual arguments, with a rule for each as in RULES."""
    values = [plain(argument) for argument in arguments]
    result = function(*values)
    if not any(isinstance(argument, Dual) for argument in arguments):
        return result
    total: dict[str, Any] = {}
    for rule, argument in zip(rules, arguments, strict=True):
        if isinstance(argument, Dual):
            rate = rule(result, *values)
            for name, partial in argument.partials.items():
                total[name] = total[name] + rate * partial if name in total else rate * partial
    return Dual(result, total)


def shape_rule(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """For the shape of an incomplete gamma or beta function, whose derivative has no closed form: differences."""

    def rule(_: Any, shape: Any, x: Any) -> Any:
        step = 2e-3 * shape / np.sqrt(1 + shape)
        near, middle, far = (function(shape + k * step, x) - function(shape - k * step, x) for k in (1, 2, 3))
        return (45 * near - 9 * middle + far) / (60 * step)

    return rule
