"""The methods of `pt.fit`, in words."""

from planktune.core.result import Procedure

_MARQUARDT = (
    "Marquardt, D. W. (1963). An algorithm for least-squares estimation of nonlinear parameters. Journal of the "
    "Society for Industrial and Applied Mathematics 11, 431–441."
)
_LEAST_SQUARES = "Levenberg–Marquardt steps on the Jacobian (Marquardt 1963)"
_BFGS = Procedure(
    "damped quasi-Newton steps, with BFGS updates from the gradient (Nocedal and Wright 2006)",
    ("Nocedal, J. and Wright, S. J. (2006). Numerical Optimization, 2nd edition. Springer.",),
)
_SEARCHES = {
    "annealing": Procedure(
        "chains of simulated annealing (Kirkpatrick et al. 1983)",
        (
            "Kirkpatrick, S., Gelatt, C. D. and Vecchi, M. P. (1983). Optimization by simulated annealing. Science "
            "220, 671–680.",
        ),
    ),
    "genetic": Procedure(
        "populations of a micro-genetic algorithm (Krishnakumar 1990)",
        (
            "Krishnakumar, K. (1990). Micro-genetic algorithms for stationary and non-stationary function "
            "optimization. Proceedings of SPIE 1196, 289–296.",
        ),
    ),
    "differential_evolution": Procedure(
        "populations of SciPy's differential evolution (Storn and Price 1997)",
        (
            "Storn, R. and Price, K. (1997). Differential evolution – a simple and efficient heuristic for global "
            "optimization over continuous spaces. Journal of Global Optimization 11, 341–359.",
        ),
    ),
}
METHODS = ("least_squares", "bfgs", *_SEARCHES, "annealing+bfgs")
TITLES = {"genetic": "a micro-genetic algorithm", "annealing+bfgs": "annealing and BFGS"}
_COSTS = {
    "": "−2 ln(likelihood)",
    "ml": "−2 ln(likelihood), without the priors,",
    "map": "−2 ln(likelihood × prior)",
    "log_map": "−2 ln(likelihood × prior), with the priors of positive parameters as densities of their logarithms,",
}


def stages(method: str) -> tuple[str, str]:
    """The global search of a method, or "" if it has none, and its local method."""
    search = method.removesuffix("+bfgs")
    return search if search in _SEARCHES else "", "bfgs" if method.endswith("bfgs") else "least_squares"


def describe(method: str, estimate: str, starts: int, scattered: int, windows: bool) -> Procedure:
    search_name, local_name = stages(method)
    local = _BFGS if local_name == "bfgs" else Procedure(_LEAST_SQUARES, (_MARQUARDT,))
    search = _SEARCHES.get(search_name, Procedure(""))
    if search.text:
        origin = f"from the best point of each of {starts - scattered} independent {search.text}"
        if scattered:
            origin += f", and from {scattered} starts in a screened Latin hypercube over the bounds"
    elif starts > 1:
        origin = f"from {starts} starts: the stated one, and others from a screened Latin hypercube over the bounds"
    else:
        origin = "from one start, so the minimum may be a local one"
    continuation = " Starts were first fitted to growing windows of the data, from the earliest on." if windows else ""
    return Procedure(
        f"The cost J = {_COSTS[estimate]} was minimised within the bounds by {local.text}, {origin}.{continuation} "
        "Convergence was checked on the projected gradient.",
        local.references + search.references,
    )
