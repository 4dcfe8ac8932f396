"""Results and problems in a notebook. They take its colours and fonts, and draw no figure unasked."""

from planktune.core.notes import as_notes
from planktune.core.result import MOST_PRINTED, Result
from planktune.output.reporting import methods
from planktune.output.reporting.markup import render
from planktune.output.reporting.tables import TONES, shown
from planktune.problem.problem import Problem


def result_html(result: Result) -> str:
    """The heading, findings, main table and notes."""
    return render(
        "notebook.html",
        heading=result.heading(),
        failed=not result.ok,
        findings=result.findings(),
        tables=[shown(name, frame, MOST_PRINTED) for name, frame in list(result.tables().items())[:1]],
        notes=as_notes(result.notes),
        tones=TONES,
    )


def problem_html(problem: Problem) -> str:
    """The data with their error models, and the free parameters with their priors."""
    return render(
        "notebook.html",
        heading=" · ".join(methods.facts(problem)),
        failed=False,
        findings=[],
        tables=[shown(name, frame, MOST_PRINTED) for name, frame in methods.problem_tables(problem).items()],
        notes=methods.problem_notes(problem),
        tones=TONES,
    )
