"""The table of intrinsic functions."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fparser.two.Fortran2008 import Intrinsic_Name

from planktune.core.exceptions import BuildError
from planktune.models.compiler.fortran import arithmetic, arrays, elemental
from planktune.models.compiler.fortran.elemental import conversion, of_numbers, of_reals, operation, rounding
from planktune.models.compiler.fortran.machine import Machine
from planktune.models.compiler.fortran.refusals import Unsupported
from planktune.models.compiler.fortran.values import INTEGER, LOGICAL, REAL, Value, Variable, scalar
from planktune.models.compiler.graph import Graph

# Those of gfortran that fparser's list may lack. Any other name that is not declared is a mistake.
OTHERS = """
    access acosd algama and asind atan2d atand besj0 besj1 besjn besy0 besy1 besyn bessel_j0 bessel_j1 bessel_jn
    bessel_y0 bessel_y1 bessel_yn bge bgt ble blt cdabs chdir chmod complex cosd cotan cotand ctime dacosd dasind
    datan2d datand dbesj0 dbesj1 dbesjn dbesy0 dbesy1 dbesyn dcmplx dconjg dcosd dcotan dcotand dimag dlgama dreal
    dshiftl dshiftr dsind dtand dtime erfc_scaled etime fdate findloc fnum getcwd getgid getpid getuid hostnm iall iany
    iargc ierrno imag imagpart int2 int8 iparity is_contiguous isatty kill leadz lgamma lnblnk loc long lshift malloc
    maskl maskr mclock mclock8 merge_bits num_images or parity popcnt poppar rank realpart rshift secnds second shifta
    shiftl shiftr short sind sizeof stat storage_size system tand this_image time time8 trailz xor zabs
""".split()  # noqa: SIM905


class Function(NamedTuple):
    """`function` takes the machine, then each argument or None. An inquiry is given variables, not their values."""

    keywords: str
    function: Callable[..., Value]
    required: int = 1
    is_inquiry: bool = False

    def names(self, count: int) -> list[str]:
        """Those of its arguments, in a call that has `count`."""
        return self.keywords.split() or [f"a{number}" for number in range(1, max(count, 2) + 1)]


def exists(name: str) -> bool:
    return name.upper() in Intrinsic_Name.function_names or name in OTHERS


def _property(name: str, of_real: float, of_integer: int | None = None) -> Function:
    """A constant of the argument's type."""

    def inquire(machine: Machine, x: Value | Variable) -> Value:
        if x.type is REAL:
            return scalar(REAL if isinstance(of_real, float) else INTEGER, machine.graph.constant(of_real))
        if x.type is INTEGER and of_integer is not None:
            return arithmetic.integer(machine, of_integer)
        raise Unsupported(f"`{name}` of the type {x.type.name}")

    return Function("x", inquire, is_inquiry=True)


def _kind(machine: Machine, x: Value | Variable) -> Value:
    return arithmetic.integer(machine, x.type.kind)


def _selected_real_kind(machine: Machine, p: Value | None, r: Value | None) -> Value:
    digits, decades = (0 if value is None else arithmetic.known_integer(machine, value, "a kind") for value in (p, r))
    if digits > 15 or decades > 307:
        raise Unsupported("more than double precision")
    return arithmetic.integer(machine, 4 if digits <= 6 and decades <= 37 else 8)


def _selected_int_kind(machine: Machine, r: Value) -> Value:
    digits = arithmetic.known_integer(machine, r, "a kind")
    return arithmetic.integer(machine, next((kind for kind, most in INTEGER_DIGITS.items() if digits <= most), 16))


def _arctangent(machine: Machine, y: Value | None, x: Value | None) -> Value:
    """`atan(x)` or `atan(y, x)`."""
    values = [value for value in (y, x) if value is not None]
    if not values:
        raise BuildError("`atan` needs its argument `x`")
    return of_reals(operation("arctan2" if len(values) == 2 else "arctan"))(machine, *values)


INTEGER_DIGITS = {1: 2, 2: 4, 4: 9, 8: 18}
SMOOTH = {name: name for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc")}
SMOOTH |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "sinh", "cosh", "tanh")}

FUNCTIONS = {
    **{name: Function("x", of_reals(operation(meaning))) for name, meaning in SMOOTH.items()},
    "atan": Function("y x", _arctangent, 0),
    "atan2": Function("y x", _arctangent, 2),
    "log10": Function("x", of_reals(elemental.log10)),
    "hypot": Function("x y", of_reals(elemental.hypot), 2),
    "gamma": Function("x", of_reals(elemental.of_constants("gamma", math.gamma))),
    "log_gamma": Function("x", of_reals(elemental.of_constants("log_gamma", math.lgamma))),
    "isnan": Function("x", of_reals(elemental.is_nan, LOGICAL)),
    "ieee_arithmetic.ieee_is_nan": Function("x", of_reals(elemental.is_nan, LOGICAL)),
    "ieee_arithmetic.ieee_is_finite": Function("x", of_reals(elemental.is_finite, LOGICAL)),
    "abs": Function("a", of_numbers(Graph.absolute)),
    "min": Function("", of_numbers(elemental.least), sys.maxsize),
    "max": Function("", of_numbers(elemental.greatest), sys.maxsize),
    "dim": Function("x y", of_numbers(elemental.positive_difference), 2),
    "sign": Function("a b", of_numbers(elemental.real_sign, elemental.integer_sign), 2),
    "mod": Function("a p", of_numbers(elemental.mod), 2),
    "modulo": Function("a p", of_numbers(elemental.modulo), 2),
    "merge": Function("tsource fsource mask", elemental.merge, 3),
    "real": Function("a kind", conversion(REAL)),
    "dble": Function("a", conversion(REAL)),
    "int": Function("a kind", conversion(INTEGER)),
    "aint": Function("a kind", rounding(Graph.truncate, REAL)),
    "anint": Function("a kind", rounding(elemental.nearest_whole, REAL)),
    "nint": Function("a kind", rounding(elemental.nearest_whole, INTEGER)),
    "floor": Function("a kind", rounding(operation("floor"), INTEGER)),
    "ceiling": Function("a kind", rounding(Graph.ceiling, INTEGER)),
    "sum": Function("array dim mask", arrays.total),
    "product": Function("array dim mask", arrays.product),
    "minval": Function("array dim mask", arrays.minval),
    "maxval": Function("array dim mask", arrays.maxval),
    "minloc": Function("array dim mask", partial(arrays.location, "<")),
    "maxloc": Function("array dim mask", partial(arrays.location, ">")),
    "any": Function("mask dim", arrays.any_true),
    "all": Function("mask dim", arrays.all_true),
    "count": Function("mask dim", arrays.count),
    "norm2": Function("x dim", arrays.norm2),
    "dot_product": Function("vector_a vector_b", arrays.dot_product, 2),
    "matmul": Function("matrix_a matrix_b", arrays.matmul, 2),
    "transpose": Function("matrix", arrays.transpose),
    "reshape": Function("source shape pad order", arrays.reshape, 2),
    "spread": Function("source dim ncopies", arrays.spread, 3),
    "cshift": Function("array shift dim", arrays.cshift, 2),
    "eoshift": Function("array shift boundary dim", arrays.eoshift, 2),
    "pack": Function("array mask vector", arrays.pack, 2),
    "size": Function("array dim", arrays.size, is_inquiry=True),
    "shape": Function("source", arrays.shape_of, is_inquiry=True),
    "lbound": Function("array dim", arrays.lbound, is_inquiry=True),
    "ubound": Function("array dim", arrays.ubound, is_inquiry=True),
    "kind": Function("x", _kind, is_inquiry=True),
    "selected_real_kind": Function("p r", _selected_real_kind, 0),
    "selected_int_kind": Function("r", _selected_int_kind),
    "epsilon": _property("epsilon", sys.float_info.epsilon),
    "tiny": _property("tiny", sys.float_info.min),
    "huge": _property("huge", sys.float_info.max, 2**31 - 1),
    "precision": _property("precision", 15),
    "range": _property("range", 307, 9),
    "digits": _property("digits", 53, 31),
}

# The names of FORTRAN 77, one for each type.
SPECIFIC = {f"d{name}": name for name in (*SMOOTH, "atan", "atan2", "log10", "abs", "sign", "mod", "dim", "gamma")}
SPECIFIC |= {"alog": "log", "alog10": "log10", "amod": "mod", "iabs": "abs", "isign": "sign", "idim": "dim"}
SPECIFIC |= {"dmax1": "max", "amax1": "max", "max0": "max", "dmin1": "min", "amin1": "min", "min0": "min"}
SPECIFIC |= {"float": "dble", "dfloat": "dble", "sngl": "dble", "ifix": "int", "idint": "int", "idnint": "nint"}
SPECIFIC |= {"dint": "aint", "dnint": "anint"}
FUNCTIONS |= {specific: FUNCTIONS[generic] for specific, generic in SPECIFIC.items()}
