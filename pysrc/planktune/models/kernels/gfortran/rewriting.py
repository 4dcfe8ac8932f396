"""Reads free-form Fortran as statements, and rewrites them into what Tapenade does well with."""

import re

from planktune.models.source import formulations_file

MOST_CHARACTERS = 20_000  # of a statement; nested calls could otherwise grow without bound
FUNCTION = re.compile(r"function (\w+)\((.*?)\) result\((\w+)\).*?\b\3 = ([^\n]*)", re.DOTALL)


def statements(text: str) -> list[str]:
    """Free-form Fortran without its comments, and with continued lines joined. Tapenade's directives stay."""
    joined: list[str] = []
    pending = ""
    for line in text.split("\n"):
        if not pending and line.lstrip().upper().startswith("!$AD"):
            joined.append(line.strip())
        if line.lstrip().startswith("!") or not line.strip():
            continue
        line = pending + line.lstrip()[1:] if line.lstrip().startswith("&") else f"{pending} {line.lstrip()}"
        code = re.sub(r"""("[^"]*(?:"|$)|'[^']*(?:'|$))|!.*""", r"\1", line).strip()
        pending = code[:-1] if code.endswith("&") else ""
        if not pending:
            joined.append(code)
    return joined


def for_tapenade(text: str) -> str:
    """The same program, without what Tapenade is known to trip over."""
    lines = []
    for statement in _with_formulas(statements(text)):
        if re.match(r"use\b.*\bonly\s*:", statement, re.IGNORECASE):
            statement = re.sub(r"(?i),\s*exp\s*(?=,|$)|(?<=:)\s*exp\s*(,|$)", "", statement)
        # Its adjoint of an elemental function does not compile.
        if re.match(r"[\w\s(),=*]*\belemental\b[\w\s(),=*]*\b(function|subroutine)\s", statement, re.IGNORECASE):
            statement = re.sub(r"(?i)\b(pure\s+)?elemental(\s+pure)?\b", "pure", statement)
        # It stops reading at column 132. Lines break between tokens where they can.
        lines.append("&\n&".join(re.findall(r".{1,120}$|.{1,119}[ ,(]|.{120}", statement)))
    return "\n".join(lines) + "\n"


def _with_formulas(program: list[str]) -> list[str]:
    """Each call of a standard formulation becomes its formula.

    Tapenade would keep the results of calls on the stack, and an adjoint that uses the stack does not vectorise.
    """
    if "end module pt_formulations" not in program:
        return program
    own = program[program.index("end module pt_formulations") + 1 :]
    # A name that the user declares or renames may mean something else.
    taken = {
        name.lower()
        for statement in own
        if re.search(r"(?i)=>|\bfunction\b|^(real|double|integer|dimension|interface|type)\b", statement)
        for name in re.findall(r"\w+", statement)
    }
    library = re.sub(r"(\d)_dp\b", r"\1d0", formulations_file().read_text(encoding="utf-8"))
    formulas = {name: (dummies.split(", "), formula) for name, dummies, _, formula in FUNCTION.findall(library)}
    calls = re.compile(rf"(?i)(?<![\w%])({'|'.join(formulas)})\s*\(")

    def expanded(statement: str) -> str:
        # From the last to the first, so that inner calls come first, and the places of the others hold.
        for call in reversed(list(calls.finditer(statement))):
            dummies, formula = formulas[call[1].lower()]
            actuals, end = _actual_arguments(statement, call.end())
            if call[1].lower() in taken or len(actuals) != len(dummies) or "=" in "".join(actuals):
                continue
            given = {dummy: f"({actual.strip()})" for dummy, actual in zip(dummies, actuals, strict=True)}
            formula = "".join(given.get(word, word) for word in re.split(r"(\w+)", formula))
            if len(statement) + len(formula) < MOST_CHARACTERS:
                statement = f"{statement[: call.start()]}({formula}){statement[end:]}"
        return statement

    return program[: len(program) - len(own)] + [expanded(statement) for statement in own]


def _actual_arguments(statement: str, start: int) -> tuple[list[str], int]:
    """Those of the call whose bracket opens before `start`, and where the call ends."""
    actuals, depth = [], 0
    for position in range(start, len(statement)):
        character = statement[position]
        depth += (character in "([") - (character in ")]")
        if depth < 0 or (character == "," and not depth):
            actuals.append(statement[start:position])
            start = position + 1
        if depth < 0:
            break
    return actuals, start
