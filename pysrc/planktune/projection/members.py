"""The parameter sets that a projection runs."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from planktune.core.arrays import finite_array
from planktune.core.exceptions import InputError
from planktune.core.notes import TOO_NARROW, Note, with_codes
from planktune.core.result import Draws
from planktune.fitting.draws import LACKS_PROBLEM, draws_about
from planktune.fitting.result import Fit
from planktune.problem.problem import Problem
from planktune.sampling.sample import sample
from planktune.uncertainty.effort import MOST_STEPS, quick_to_sample

if TYPE_CHECKING:
    import pandas as pd

MEMBERS = 1000
MOST_MEMBERS = 10**6


class Members(NamedTuple):
    table: "pd.DataFrame"  # one a row, with the index that it has in its source
    origin: str  # in words
    notes: list[Note]


def choose(problem: object, source: Any, count: int | None, random: np.random.Generator) -> Members:
    """By default all rows of a table, and MEMBERS draws of a result."""
    import pandas as pd

    notes: list[Note] = []
    if isinstance(source, Fit):
        if not isinstance(problem, Problem):
            raise InputError("draws about a fit are checked against its cost, so give its pt.Problem, not a model")
        rows, doubts, _ = draws_about(problem, source, count or MEMBERS, random)
        if doubts and not quick_to_sample(problem):
            raise InputError(
                f"the fit's covariance would give wrong bands; project pt.sample(problem, best). {doubts[0]}"
            )
        if doubts:
            if (fitted := source.fitted_problem(problem)) is None:
                raise InputError(LACKS_PROBLEM.format(purpose="sample the posterior"))
            posterior = sample(fitted, source, seed=int(random.integers(2**32)), max_steps=MOST_STEPS)
            members = choose(problem, posterior, count, random)
            members.notes.append(
                Note.info(
                    "sampled_instead", "The fit's covariance does not describe the posterior, so that was sampled."
                )
            )
            return members
        notes += with_codes(source.notes, TOO_NARROW)
        return Members(pd.DataFrame(rows, columns=source.names), "draws from the covariance of the fit", notes)
    if isinstance(source, str | os.PathLike):
        from planktune.data.numbers import measurements
        from planktune.data.table import read_table

        read = read_table(source, "the parameter sets")
        source = {name: measurements(read, name)[0] for name in read.columns}
    if isinstance(source, pd.DataFrame | Mapping):
        columns = {str(name): finite_array(values, f"the column {name}") for name, values in source.items()}
        if len({values.shape for values in columns.values()}) != 1 or next(iter(columns.values())).ndim != 1:
            raise InputError("the table needs a column for each parameter, all of one length")
        index = source.index.to_flat_index() if isinstance(source, pd.DataFrame) else None
        table, origin = pd.DataFrame(columns, index), "parameter sets from a table"
    elif isinstance(source, Draws):
        table = source.samples
        kind = re.sub(r"\B(?=[A-Z])", " ", type(source).__name__).lower().replace("adjules", "adJULES")
        count, origin = count or MEMBERS, f"draws from the {kind}"
        if not source.ok:
            notes.append(
                Note.error(
                    "source_not_ok",
                    f"The {kind} has not converged or has failed another check, so the bands may be wrong.",
                )
            )
        notes += with_codes(source.notes, TOO_NARROW)
    else:
        raise InputError(f"pt.project takes a posterior, a bootstrap, a fit or a table, not {source!r:.60}")
    if count and count < len(table):
        table = table.iloc[np.sort(random.choice(len(table), count, replace=False))]
    if not 2 <= len(table) <= MOST_MEMBERS:
        raise InputError(f"a projection takes 2 to {MOST_MEMBERS:,} members, not {len(table):,}")
    return Members(table, origin, notes)
