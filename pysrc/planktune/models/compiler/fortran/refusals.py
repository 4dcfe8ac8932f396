"""Why a source is not read. Within the reader, errors are raised with no place; `read_fortran` adds it."""

from collections.abc import Iterable
from difflib import get_close_matches

from planktune.core.exceptions import BuildError, InputError

LEGACY = "Code that cannot be changed runs as a pt.LegacyModel"


class Unsupported(BuildError):
    """The source may be right, but only a Fortran compiler can take it. The message has the file, line and cause."""


def no_such(description: str, name: str, valid: Iterable[str]) -> BuildError:
    nearest = get_close_matches(name, list(valid), n=1)
    return BuildError(f"{description}; did you mean `{nearest[0]}`?" if nearest else description)


def saved_state(name: str) -> InputError:
    return InputError(
        f"`{name}` can keep a value from one call to the next, and would mix up the runs that go side by side. That "
        "holds for SAVE, module variables, and any variable that is given a value where it is declared. Make it a "
        f"`parameter`, a plain local variable or a state. {LEGACY}"
    )


def stop() -> InputError:
    return InputError(
        "the source has a STOP, which would end Python too. Remove it: a run fails by itself where a rate is not "
        f"finite. {LEGACY}"
    )


def random_numbers(name: str) -> InputError:
    return InputError(f"`{name}` gives different results for the same arguments; a model may not be random")
