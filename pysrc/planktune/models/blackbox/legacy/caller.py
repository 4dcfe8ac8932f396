"""The Fortran that stands between f2py and a user's routine. Only names that the compiler has listed go into it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from planktune.core.exceptions import InputError
from planktune.models.blackbox.legacy.symbols import Routine, Symbol

NUMBERS = {("REAL", 4): "f4", ("REAL", 8): "f8", **{("INTEGER", kind): f"i{kind}" for kind in (1, 2, 4, 8)}}


def dtype(symbol: Symbol) -> "np.dtype[Any]":
    """How a variable's values travel. Logical ones go as integers, and text as bytes."""
    if not symbol.explicit or any(word in symbol.attributes for word in ("PROCEDURE", "POINTER", "ALLOCATABLE")):
        raise InputError(
            f"{symbol.name} is a procedure, a pointer, or an array declared with (:), and cannot be passed"
        )
    if (symbol.type, symbol.kind) in NUMBERS:
        return np.dtype(NUMBERS[symbol.type, symbol.kind])
    if symbol.type in ("LOGICAL", "CHARACTER") and not symbol.bounds:
        return np.dtype("i1")
    array = " array" if symbol.bounds else ""
    raise InputError(f"{symbol.name} is {symbol.type}({symbol.kind}){array}, and cannot be passed")


def unset(symbol: Symbol, routine: Routine) -> float:
    """What fills the part of an array that is not given. A shared variable keeps its own values there."""
    if symbol in routine.arguments:
        return 0
    return np.nan if symbol.type == "REAL" else np.iinfo(dtype(symbol)).min


def caller(
    routine: Routine, symbols: Sequence[Symbol], lengths: dict[int, int], cleared: Collection[Symbol]
) -> list[str]:
    """The texts of what calls the routine, and of `pt_call`, which has a flat array for each symbol.

    Shared variables are set, except where the array holds `unset`, and are read back.
    `lengths` are those of texts. In the `cleared` ones, zeros become NaN, so that what is left unfilled shows.
    """
    arrays = [f"pt_array{index}" for index in range(len(symbols))]
    dummies = [f"{_travels(symbol)}, intent(inout) :: {name}(*)" for symbol, name in zip(symbols, arrays, strict=True)]
    declarations = []
    before = []  # the statements ahead of the call
    after = []
    actuals = {}  # what is passed for each argument
    sharing = []
    for index, (symbol, array) in enumerate(zip(symbols, arrays, strict=True)):
        if symbol not in routine.arguments:
            # Each is seen through a routine of its own, since users' routines may divide a block differently.
            sharing += _sharing(symbol, index, lengths.get(index), symbol in cleared)
            before.append(f"call pt_share{index}({array}, .true.)")
            if symbol.type in ("REAL", "INTEGER"):
                after.append(f"call pt_share{index}({array}, .false.)")
        elif "VALUE" in symbol.attributes and not routine.module:
            raise InputError(f"{symbol.name} has the VALUE attribute, so {routine.name} has to be in a module")
        elif symbol.type in ("REAL", "INTEGER"):
            actuals[symbol.name] = array if symbol.bounds else f"{array}(1)"
        else:
            local = f"pt_own{index}"
            actuals[symbol.name] = local
            declarations.append(_declaration(symbol, local, lengths.get(index)))
            if symbol.type == "CHARACTER":
                before.append(f"{local} = transfer({array}(:{lengths.get(index)}), {local})")
            else:
                before.append(f"{local} = {array}(1) /= 0")
    names = ", ".join(arrays)
    reach = f"use {routine.module}, only: {routine.name}" if routine.module else f"external {routine.name}"
    call = f"call {routine.name}({', '.join(actuals[argument.name] for argument in routine.arguments)})"
    inner = [f"subroutine pt_inner({names})", reach, *dummies, *declarations, *before, call, *after, "end subroutine"]
    outer = [f"subroutine pt_call({names})", *dummies, f"call pt_inner({names})", "end subroutine"]
    return ["\n".join([*inner, *sharing, ""]), "\n".join([*outer, ""])]


def _travels(symbol: Symbol) -> str:
    return f"{'real' if dtype(symbol).kind == 'f' else 'integer'}({dtype(symbol).itemsize})"


def _declaration(symbol: Symbol, name: str, length: int | None = None) -> str:
    if symbol.type not in ("REAL", "INTEGER", "LOGICAL", "COMPLEX", "CHARACTER"):
        raise InputError(f"{symbol.name} has a derived type, so what follows it in its COMMON block cannot be reached")
    kind = f"len={length or symbol.length}" if symbol.type == "CHARACTER" else symbol.kind
    extent = f"({symbol.count})" if symbol.bounds else ""
    return f"{symbol.type.lower()}({kind}) :: {name}{extent}"


def _sharing(symbol: Symbol, index: int, length: int | None, cleared: bool) -> list[str]:
    size = length or symbol.count
    if symbol.module:
        lines = [f"use {symbol.module}, only: own => {symbol.name}"]
    else:
        names = [*(f"before{place}" for place in range(len(symbol.before))), "own"]
        lines = [_declaration(*pair) for pair in zip([*symbol.before, symbol], names, strict=True)]
        lines.append(f"common /{symbol.block}/ {', '.join(names)}")
    lines += [f"{_travels(symbol)} :: array({size})", "logical :: sets"]
    if symbol.type in ("LOGICAL", "CHARACTER"):
        lines.append("own = array(1) /= 0" if symbol.type == "LOGICAL" else "own = transfer(array, own)")
    else:
        flat = "reshape([own], shape(array))"
        kept = "array /= array" if symbol.type == "REAL" else "array < -huge(array)"
        if cleared:
            kept += f" .and. {flat} /= 0"
        lines.append(f"array = merge({flat}, array, .not. sets .or. {kept})")
        lines.append(f"own = {'reshape(array, shape(own))' if symbol.bounds else 'array(1)'}")
    return [f"subroutine pt_share{index}(array, sets)", *lines, "end subroutine"]
