"""Generates code for a built-in model. Run it with `python -S`, so that no installed planktune is in the way.

generate.py unit NAME OUTPUT     the translation unit that the build compiles
generate.py join OUTPUT FILE...  several sources as one translation unit
generate.py flags BUILD          the compiler flags of one instruction set
generate.py adjoint CARD...      Tapenade's output, into adjoint/
"""

import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
# The package's own __init__.py needs libraries that the build lacks, so an empty package takes its place.
sys.modules["planktune"] = ModuleType("planktune")
sys.modules["planktune"].__path__ = [str(ROOT / "pysrc" / "planktune")]
sys.dont_write_bytecode = True

from planktune.core.exceptions import PlanktuneError  # noqa: E402
from planktune.models.card import Card, read_card  # noqa: E402
from planktune.models.kernels.gfortran import codegen, flags, tapenade  # noqa: E402


def built_in(name: str) -> tuple[Card, str]:
    """Its card and its source."""
    folder = ROOT / "fortran" / "models" / name
    card = read_card(folder / "model.toml")
    return card, (folder / card.source).read_text(encoding="utf-8")


def main(task: str, *arguments: str) -> None:
    if task == "flags":
        print(*flags.FLAGS, flags.inlining(), *flags.X86_BUILDS[arguments[0]])
    elif task == "join":
        texts = [Path(path).read_text(encoding="utf-8") for path in arguments[1:]]
        Path(arguments[0]).write_text("\n".join(texts), encoding="utf-8")
    elif task == "unit":
        card, source = built_in(arguments[0])
        unit = codegen.translation_unit(card, codegen.routines_in(card, source), True, len(card.states) <= 8)
        Path(arguments[1]).write_text(unit.replace('include "rates.f90"', source), encoding="utf-8")
    else:
        for name in (Path(path).parent.name for path in arguments):
            tapenade.differentiate(*built_in(name), ROOT / "adjoint" / name)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except PlanktuneError as error:
        sys.exit(str(error))
